"""`tallygram.kenlm`, checked against a reference implementation and KenLM's own module."""

import copy
import gc
import itertools
import math
import multiprocessing
import pickle
import random
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import reference_kenlm
import reference_model
from hypothesis import given
from hypothesis import strategies as st
from model_files import ARPA_PATH, LAYOUTS, SENTENCES, get_binary_path
from peer_process import call_peer
from samples import SAMPLE_ARPA, SAMPLE_ARPA_SCORES, make_zipf_lines

import tallygram as tg
from tallygram import kenlm
from tallygram.lm.scoring.lines import score_pretokenized_line

BOS_EOS_FLAGS = list(itertools.product([True, False], repeat=2))
EDGE_CASE_SENTENCES = [
    "<s> w1 </s> <s> w2",
    " w1\tw2\nw1\vw1\fw3\r",
    "w1\xa0w2 <UNK>",
    "\ufeffw1",
    "w1 w2\0x \0 w1",
]


def score_with_states(module, path, words, bos=True):
    """Return each word's result, and for each state the index of the first state equal to it."""
    model, states, results = module.Model(path), [module.State()], []
    (model.BeginSentenceWrite if bos else model.NullContextWrite)(states[0])
    for word in words:
        states.append(module.State())
        full_score = model.BaseFullScore(states[-2], word, states[-1])
        assert model.BaseScore(states[-2], word, module.State()) == full_score.log_prob
        results.append((full_score.log_prob, full_score.ngram_length, full_score.oov))
    first_indices = {}
    return results, [first_indices.setdefault(state, i) for i, state in enumerate(states)]


def query_model(module, path, sentences, words, flag_pairs):
    """Return the results of every stateless method of `module.Model`."""
    model = module.Model(path)
    return {
        "attributes": (model.order, model.path, repr(model)),
        "perplexity": [model.perplexity(text) for text in sentences],
        "score": [model.score(text, *flags) for text in sentences for flags in flag_pairs],
        "full_scores": [
            list(model.full_scores(text, *flags)) for text in sentences for flags in flag_pairs
        ],
        "contains": [word in model for word in words],
    }


def describe_interface(module):
    """Return the public names and default values of `module`."""

    def list_public_names(value):
        return sorted(name for name in dir(value) if not name.startswith("_"))

    description = {
        "module": set(getattr(module, "__all__", list_public_names(module))) - {"os"},
        "repr": repr(module.FullScoreReturn(-0.5, 1, False)),
    }
    for name in ("Model", "LanguageModel", "State", "FullScoreReturn"):
        description[name] = list_public_names(getattr(module, name))
    for name in ("Config", "LoadMethod", "ARPALoadComplain"):
        instance = getattr(module, name)()
        description[name] = {key: getattr(instance, key) for key in list_public_names(instance)}
    return description


def sort_states(module, path, words):
    """Return the indices that sort the states reached after each of `words`."""
    model, states = module.Model(path), [module.State()]
    for word in words:
        states.append(module.State())
        model.BaseScore(states[-2], word, states[-1])
    return sorted(range(len(states)), key=states.__getitem__)


def assert_equal_to_kenlm(function, *arguments):
    """Assert that `function(module, *arguments)` is equal for our module and KenLM's."""
    assert function(kenlm, *arguments) == call_peer("kenlm", function, *arguments)


def assert_scores_close(actual, expected):
    """Compare (log10 probability, match length, OOV flag) rows, the first approximately."""
    actual, expected = list(actual), list(expected)
    assert [row[1:] for row in actual] == [row[1:] for row in expected]
    assert [row[0] for row in actual] == pytest.approx([row[0] for row in expected], 1e-6, 1e-6)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_binary_models_match_kenlm_exactly(layout):
    path = str(get_binary_path(layout))
    sentences = [*SENTENCES, *EDGE_CASE_SENTENCES, b"w1 \xff w2"]
    words = [*" ".join(SENTENCES + EDGE_CASE_SENTENCES).split(), "", "w1 w2", "w1\n", "</s>", "w1"]
    assert_equal_to_kenlm(query_model, path, sentences, words, BOS_EOS_FLAGS)
    for bos in (True, False):
        assert_equal_to_kenlm(score_with_states, path, words, bos)


@pytest.mark.parametrize("name", ["m.arpa", "m.tgm", "m.bin"])
def test_scores_match_the_reference_implementation(tmp_path, name):
    entries = reference_model.parse_arpa(ARPA_PATH.read_text("utf-8"))
    tg.load(ARPA_PATH).save(tmp_path / name)
    model = kenlm.Model(tmp_path / name)
    for text, (bos, eos) in itertools.product([*SENTENCES, EDGE_CASE_SENTENCES[0]], BOS_EOS_FLAGS):
        expected = list(reference_kenlm.compute_full_scores(entries, 4, text.split(), bos, eos))
        assert_scores_close(model.full_scores(text, bos, eos), expected)
        words = text.split() + (["</s>"] if eos else [])
        scores, _ = score_with_states(kenlm, tmp_path / name, words, bos)
        assert_scores_close(scores, expected)
        assert model.score(text, bos, eos) == pytest.approx(sum(row[0] for row in expected), 1e-5)


@given(st.integers(0, 10**6), st.integers(2, 5))
def test_irregular_models_match_kenlm_scores_and_states(tmp_path_factory, seed, order):
    """The models lack suffixes and possibly `<unk>`, and have arbitrary markers and weights."""
    rng, directory = random.Random(seed), tmp_path_factory.mktemp("irregular")
    words = ["a", "b", "</s>", "c", "<s>", *(["<unk>"] if rng.randrange(2) else [])]
    ngrams = level = [(word,) for word in words]
    for _ in range(order - 1):
        level = [(*ngram, word) for ngram in level for word in words if rng.random() < 0.35]
        ngrams = ngrams + level
    # Enlarges the hash tables, so that KenLM has buckets for the suffixes it adds.
    filler_words = [f"f{i}" for i in range(500)]
    ngrams += [(word,) * length for word in filler_words for length in range(1, order + 1)]
    weights = [0, 0, 0.125, -0.5, -99]
    entries = {ngram: (-1 - rng.randrange(99) / 32, rng.choice(weights)) for ngram in ngrams}
    (directory / "m.arpa").write_text(reference_model.format_arpa(entries, order))
    tg.load(directory / "m.arpa").save(directory / "m.bin")

    text = rng.choices([*words, "owl"], k=150)
    arpa_path, binary_path = str(directory / "m.arpa"), str(directory / "m.bin")
    expected_scores, expected_states = call_peer("kenlm", score_with_states, arpa_path, text)
    for scores, states in [
        score_with_states(kenlm, arpa_path, text),
        score_with_states(kenlm, binary_path, text),
        call_peer("kenlm", score_with_states, binary_path, text),
    ]:
        assert scores == expected_scores
        # If the file lacks `<unk>`, KenLM's states retain that word and ours do not.
        assert states == expected_states or "<unk>" not in words
    for path in (arpa_path, binary_path):
        assert list(kenlm.Model(path).full_scores(" ".join(text), eos=False)) == expected_scores


@pytest.mark.filterwarnings("ignore:.*probability above one")
def test_arpa_files_that_kenlm_loads_match_kenlm(data_directory):
    loaded_count = 0
    for path in map(
        str, [*(data_directory / "arpa").iterdir(), *(data_directory / "republic").glob("*.arpa")]
    ):
        try:
            call_peer("kenlm", score_with_states, path, [])
        except OSError:
            continue
        loaded_count += 1
        words = random.Random(0).choices([*tg.load(path).vocabulary[:40], "zzz"], k=2000)
        scores, states = score_with_states(kenlm, path, words)
        expected_scores, expected_states = call_peer("kenlm", score_with_states, path, words)
        assert_scores_close(scores, expected_scores)
        assert states == expected_states or tg.load(path).prob("<unk>") == 0, path
    assert loaded_count >= 7


def test_interface_matches_kenlm():
    assert_equal_to_kenlm(describe_interface)


def test_state_ordering_matches_kenlm():
    assert_equal_to_kenlm(sort_states, str(get_binary_path("probing")), SENTENCES[-1].split()[:200])


def test_states_can_be_copied_and_used_with_another_model(sample_arpa_path):
    small, large = kenlm.Model(sample_arpa_path), kenlm.Model(get_binary_path("probing"))
    state = kenlm.State()
    large.BaseScore(state, "語", state)
    copies = [copy.copy(state), copy.deepcopy(state), pickle.loads(pickle.dumps(state))]
    assert copies == [state] * 3
    assert small.BaseScore(state, "x", state) == pytest.approx(-0.39794)
    assert state not in [*copies, None]


def test_log10_prob_of_minus_99_is_finite_as_in_kenlm(write_file, tmp_path):
    path = write_file(
        "m.arpa",
        SAMPLE_ARPA.replace("-1\t<unk>\n", "").replace("1=5", "1=4").replace("-0.39794", "-99"),
    )
    tg.load(path).save(tmp_path / "m.tgm")
    tg.load(path).save(tmp_path / "m.bin")
    for name in ("m.arpa", "m.tgm", "m.bin"):
        model = kenlm.Model(tmp_path / name)
        assert [model.score(word, bos=False, eos=False) for word in "xq"] == [-99, -100]
        assert [tg.load(tmp_path / name).score(text) for text in ("y x", "q")] == [-math.inf] * 2


@pytest.mark.filterwarnings("ignore:The model's order is 32")
@pytest.mark.parametrize("name", ["m.tgm", "m.bin"])
def test_maximum_order_scores_correctly(tmp_path, name):
    words = [f"w{i % 50}" for i in range(2000)]
    trained = tg.train([words], 32)
    trained.save(tmp_path / name)
    model = kenlm.Model(tmp_path / name)
    expected = [(word.log10_prob, *word[3:]) for word in trained.score_words(words)]
    assert expected[-2][1] == 32
    assert_scores_close(model.full_scores(" ".join(words)), expected)
    scores, _ = score_with_states(kenlm, tmp_path / name, [*words, "</s>"])
    assert_scores_close(scores, expected)


def test_kernel_bound_as_builtin_keeps_its_model_alive():
    model = tg.load(get_binary_path("trie"))
    expected = model.score("w1 w2")
    score = score_pretokenized_line.bind_as_builtin(model._loaded.stored.model)
    del model
    gc.collect()
    assert score(b"w1 w2\n") == expected
    with pytest.raises((TypeError, AttributeError)):
        score("w1 w2\n")


def test_tokenizer_stored_in_a_native_file_is_applied(tmp_path):
    model = tg.train(["The fox, the hen."] * 2, 1, tokenizer="words", lowercase=True)
    model.save(tmp_path / "m.tgm")
    kenlm_model = kenlm.Model(tmp_path / "m.tgm")
    assert kenlm_model.score("THE hen, Fox!") == pytest.approx(model.score("THE hen, Fox!"))
    assert kenlm_model.perplexity("Fox,hen") == pytest.approx(
        model.perplexity(["Fox,hen"]).perplexity
    )
    assert ("FOX" in kenlm_model, kenlm_model.order) == (True, 2)


def test_invalid_files_and_arguments_raise(
    sample_arpa_path, sample_text_path, write_file, tmp_path
):
    unmarked = write_file("no.arpa", SAMPLE_ARPA.replace("</s>", "z"))
    for path, cause in [
        (tmp_path / "no", "No such"),
        (sample_text_path, "not a model"),
        (unmarked, "no </s>"),
    ]:
        with pytest.raises(OSError, match=rf"^Cannot read model '{path}' \(.*{cause}"):
            kenlm.Model(str(path))
    with pytest.raises(FileNotFoundError):
        kenlm.Model(tmp_path / "no")
    model, state = kenlm.Model(bytes(sample_arpa_path), kenlm.Config()), kenlm.State()
    for invalid_call in [
        lambda: model.score(["x"]),
        lambda: next(model.full_scores(None)),
        lambda: 1 in model,
        lambda: model.BaseScore(state, 1, state),
        lambda: model.BaseScore(state, "x", None),
        lambda: model.BaseFullScore(None, "x", state),
        lambda: model.BeginSentenceWrite([]),
        lambda: state < 1,
    ]:
        with pytest.raises(TypeError):
            invalid_call()
    with pytest.raises(AttributeError):
        model.order = 3


def test_threads_share_a_model():
    model, lines = kenlm.Model(get_binary_path("trie")), make_zipf_lines(3000, 50)

    def score_lines(_):
        results, state = [], kenlm.State()
        for line in lines:
            results.append((model.score(line), [*model.full_scores(line)]))
            for word in line.split():
                previous_state, state = state, kenlm.State()
                results.append(model.BaseFullScore(previous_state, word, kenlm.State()))
                results.append((model.BaseScore(previous_state, word, state), state))
        return results

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(score_lines, range(6))) == [score_lines(0)] * 6


@pytest.mark.process
@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_model_works_in_a_process_pool(sample_arpa_path, method):
    model = kenlm.LanguageModel(sample_arpa_path)
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.map(model.score, ["x y", "y x", "x q"]) == pytest.approx(SAMPLE_ARPA_SCORES)


def test_distribution_installs_no_kenlm_module_or_command():
    root = Path(__file__).parents[2]
    project = tomllib.loads((root / "pyproject.toml").read_text("utf-8"))["project"]
    assert list(project["scripts"]) == ["tallygram"]
    assert not list((root / "src").glob("kenlm*"))

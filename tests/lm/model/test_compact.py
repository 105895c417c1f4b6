"""The native file's compact layout, and quantization."""

import json
import math
import pickle
import random
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import reference_compact
import reference_model
from hypothesis import given, settings
from hypothesis import strategies as st
from model_files import update_checksum, update_header
from samples import (
    SAMPLE_ARPA_SCORES,
    SAMPLE_ARPA_SENTENCES,
    WORDS,
    corpus_strategy,
    make_zipf_lines,
)
from scipy import special

import tallygram as tg
from tallygram import kenlm
from tallygram.lm.formats.model_access import convert_to_trie
from tallygram.lm.formats.native import file as native
from tallygram.lm.model.compact.quantization import quantize

pytestmark = pytest.mark.filterwarnings("ignore::tallygram.TallygramWarning")

MODEL_DIRECTORY = Path(__file__).parents[2] / "models"
LINES, TEST_LINES = make_zipf_lines(8000, 400), make_zipf_lines(3000, 450, seed=1)

query_strategy = st.lists(st.sampled_from([*WORDS, "new"]), max_size=10)


@pytest.fixture(scope="module")
def model():
    return tg.train(LINES, 4)


@pytest.fixture(scope="module")
def save_compact(tmp_path_factory):
    """A function that saves a model as a compact file and loads it."""
    directory, names = tmp_path_factory.mktemp("compact"), map(str, range(10**6))

    def save_and_load(model, **options):
        model.save(path := directory / next(names), compact=True, **options)
        return tg.load(path)

    return save_and_load


def unpack_stored_model(model):
    return convert_to_trie(model._loaded.stored, model._loaded.storage.file, thread_count=2)


def get_array_bytes(model):
    return [array.tobytes() for array in native._iterate_arrays(unpack_stored_model(model))]


def read_file_bytes(model):
    return model._loaded.storage.file.data.tobytes()


def assert_equivalent(compact, model, texts):
    assert (compact.compact, model.compact) == (True, False)
    assert get_array_bytes(compact) == get_array_bytes(model)
    assert compact.score_batch(texts).tolist() == model.score_batch(texts).tolist()
    for words in texts[:8]:
        assert compact.score_words(words) == model.score_words(words)
        contexts = [words, ["<s>", *words[:2]], words[:1] * 5, [*words[:2], "<s>", *words[:1]]]
        assert np.array_equal(compact.distributions(contexts), model.distributions(contexts))


def get_log10_values(model):
    return [
        (level.log10_probs, level.log10_backoffs) for level in unpack_stored_model(model).levels
    ]


@settings(max_examples=60)
@given(
    corpus_strategy,
    st.integers(1, 6),
    st.sampled_from(["kneser-ney", "mle"]),
    st.lists(query_strategy),
)
def test_compact_layout_is_lossless(save_compact, sentences, order, method, query_sentences):
    model = tg.train(sentences, order, method=method)
    assert_equivalent(save_compact(model), model, [*query_sentences[:4], *sentences])


@settings(max_examples=60)
@given(corpus_strategy, st.integers(2, 5), st.integers(), st.lists(query_strategy, max_size=4))
def test_compact_layout_is_lossless_without_suffixes(
    save_compact, tmp_path_factory, sentences, order, seed, query_sentences
):
    rng, path = random.Random(seed), tmp_path_factory.getbasetemp() / "sparse.arpa"
    entries = reference_model.train_kneser_ney(sentences, order)
    entries = {
        ngram: pair for ngram, pair in entries.items() if len(ngram) == 1 or rng.random() < 0.6
    }
    path.write_text(reference_model.format_arpa(entries, order), encoding="utf-8")
    model = tg.load(path)
    assert_equivalent(save_compact(model), model, [*query_sentences, *sentences])


@pytest.mark.parametrize(
    ("vocabulary_size", "order", "prune"), [(50_000, 3, 0), (50_000, 4, [0, 1]), (6, 12, 0)]
)
def test_compact_layout_is_lossless_for_wide_child_ranges_and_many_chunks(
    save_compact, vocabulary_size, order, prune
):
    lines = make_zipf_lines(200_000 if order < 12 else 8000, vocabulary_size, exponent=1.15)
    model = tg.train(lines, order, prune=prune)
    texts = [*lines[::20], *make_zipf_lines(10_000, vocabulary_size, seed=1), " ".join(lines[:300])]
    compact = save_compact(model, threads=3)
    assert_equivalent(compact, model, [text.split() for text in texts])
    assert read_file_bytes(compact) == read_file_bytes(save_compact(model, threads=1))


def test_srilm_models_are_preserved(data_directory, save_compact):
    """These models include pruning, zero probabilities and back-off weights above one."""
    texts = [
        line.split() for line in (data_directory / "austen/test.txt").read_text("utf-8").split("\n")
    ]
    suffix_flags = set()
    for name in ("srilm-katz.arpa", "srilm-katz-pruned.arpa"):
        model = tg.load(data_directory / "republic" / name)
        assert_equivalent(compact := save_compact(model), model, texts[:300])
        assert model.check().normalized == save_compact(model, quantize=6).check().normalized
        suffix_flags.add(compact._loaded.stored.model.has_all_suffixes)
    assert suffix_flags == {True, False}


@pytest.mark.parametrize("options", [{}, {"quantize": 3}])
@pytest.mark.parametrize("variant", ["full", "pruned", "missing-suffixes"])
def test_file_matches_the_documented_layout(model, save_compact, write_file, variant, options):
    """The reference reader decodes the same n-grams and values."""
    if variant == "pruned":
        model = tg.train(LINES, 4, prune=[0, 1])
    elif variant == "missing-suffixes":
        entries = {
            ngram: pair
            for ngram, pair in reference_model.extract_entries(model).items()
            if ngram[:1] != ("w2",) or not ngram[1:]
        }
        model = tg.load(write_file("sparse.arpa", reference_model.format_arpa(entries, 4)))
    compact = save_compact(model, **options)
    expected = [
        (
            level.words.tolist(),
            level.child_offsets.tolist(),
            *(array.tobytes() for array in level[1:3]),
        )
        for level in unpack_stored_model(compact if options else model).levels
    ]
    assert reference_compact.read_levels(read_file_bytes(compact)) == expected
    assert compact._loaded.stored.model.has_all_suffixes == (variant != "missing-suffixes")


def test_compact_model_converts_to_every_format(model, save_compact, tmp_path):
    compact = save_compact(model)
    for name in ("m.tgm", "m.arpa", "m.bin"):
        model.save(tmp_path / name)
        compact.save(tmp_path / f"again-{name}")
        assert (tmp_path / f"again-{name}").read_bytes() == (tmp_path / name).read_bytes()
    assert len(read_file_bytes(compact)) < 0.6 * (tmp_path / "m.tgm").stat().st_size
    assert read_file_bytes(save_compact(compact)) == read_file_bytes(compact)
    model.save(tmp_path / "m.tgm.gz", compact=True)
    assert read_file_bytes(tg.load(tmp_path / "m.tgm.gz")) == read_file_bytes(compact)


def test_prediction_generation_and_pruning_match_the_unpacked_model(model, save_compact):
    compact = save_compact(model)
    assert compact.vocabulary == model.vocabulary
    assert compact.predict("w1 w2") == model.predict("w1 w2")
    assert compact.generate(5) == model.generate(5)
    assert get_array_bytes(tg.prune(compact, 1e-4)) == get_array_bytes(tg.prune(model, 1e-4))


def test_the_kenlm_module_keeps_the_same_states(model, tmp_path):
    def iterate_scores_and_states(path):
        module, state = kenlm.Model(path), kenlm.State()
        for word in " ".join(TEST_LINES[:40]).split():
            previous_state, state = state, kenlm.State()
            yield module.BaseScore(previous_state, word, state), hash(state)

    model.save(tmp_path / "unpacked")
    model.save(tmp_path / "compact", compact=True)
    assert list(iterate_scores_and_states(tmp_path / "compact")) == list(
        iterate_scores_and_states(tmp_path / "unpacked")
    )


def test_pickles_stay_compact(sample_arpa_path, tmp_path):
    tg.load(sample_arpa_path).save(tmp_path / "m.tgm", quantize=8)
    pickled = pickle.dumps(tg.load(tmp_path / "m.tgm", lowercase=True))
    (tmp_path / "m.tgm").unlink()
    model = pickle.loads(pickled)
    assert (model.compact, model.settings["quantized"]) == (True, {"bits": 8, "log10_error": 0})
    assert model.score_batch([s.upper() for s in SAMPLE_ARPA_SENTENCES]) == pytest.approx(
        SAMPLE_ARPA_SCORES
    )


@pytest.mark.parametrize("bits", [2, 5, 8, 16])
def test_quantization_error_matches_the_recorded_bound(model, save_compact, bits):
    quantized = save_compact(model, quantize=bits)
    before, after = get_log10_values(model), get_log10_values(quantized)
    assert np.array_equal(before[0], after[0])
    pairs = [pair for n in (1, 2, 3) for pair in zip(before[n], after[n], strict=True)]
    assert max(len(set(new)) for _, new in pairs) <= 2**bits
    error = max(abs(new - old).max(initial=0) for old, new in pairs)
    assert quantized.settings["quantized"] == {
        "bits": bits,
        "log10_error": pytest.approx(error, 1e-5),
    }
    assert (error == 0) == (bits == 16)
    # The header grows by the record of the quantization.
    assert len(read_file_bytes(quantized)) <= len(read_file_bytes(save_compact(model))) + 64
    assert quantized.check().normalized
    perplexities = [candidate.perplexity(TEST_LINES).perplexity for candidate in (quantized, model)]
    assert perplexities[0] == pytest.approx(perplexities[1], rel=2.0**-bits)


def test_quantizing_twice_adds_up_the_errors(model, save_compact):
    once = save_compact(model, quantize=6)
    assert read_file_bytes(save_compact(once, quantize=8)) == read_file_bytes(
        save_compact(once, quantize=6)
    )
    assert save_compact(once, quantize=8).settings == save_compact(once).settings == once.settings
    twice = save_compact(once, quantize=3)
    max_change = abs(get_log10_values(twice)[3][0] - get_log10_values(model)[3][0]).max()
    assert twice.settings["quantized"]["log10_error"] >= max_change
    assert twice.settings["quantized"]["bits"] == 3


def test_zeros_and_ones_stay_exact(model, save_compact, write_file):
    rng = random.Random(0)

    def perturb_value(value):
        return rng.choice([value] * 6 + [0.0, -0.0, -99, -120, -98.9, -1e-9])

    entries = {
        ngram: tuple(map(perturb_value, pair))
        for ngram, pair in reference_model.extract_entries(model).items()
    }
    original = tg.load(write_file("m", reference_model.format_arpa(entries, 4)))
    for bits in (2, 8):
        for old, new in zip(
            get_log10_values(original),
            get_log10_values(save_compact(original, quantize=bits)),
            strict=True,
        ):
            for before, after in zip(old, new, strict=True):
                assert np.array_equal(before <= -99, after <= -99)
                assert np.array_equal(before == 0, after == 0)


@given(
    st.lists(st.floats(-98, 9, width=32).filter(bool), min_size=1, max_size=60, unique=True),
    st.integers(2, 5),
    st.randoms(use_true_random=False),
)
def test_quantized_value_is_the_weighted_mean_of_its_cell(points, bits, rng):
    points = np.sort(np.array(points, np.float32).view(np.uint32)).view(np.float32)
    counts = np.array([rng.choice([1, 2, 1000]) for _ in points])
    quantized, error = quantize(points, counts, bits)
    assert len(set(quantized)) <= 2**bits
    assert (np.diff(quantized[np.argsort(points)]) >= 0).all()
    assert error == pytest.approx(abs(quantized.astype(float) - points).max())
    for value in set(quantized):
        cell = quantized == value
        assert value == pytest.approx(np.average(points[cell], weights=counts[cell]), abs=1e-5)


def test_quantization_error_is_near_the_optimum():
    """The optimum for 16 levels comes from Lloyd's algorithm on the exact normal distribution."""
    levels = np.linspace(-2, 2, 16)
    for _ in range(1000):
        edges = np.concatenate(([-np.inf], (levels[1:] + levels[:-1]) / 2, [np.inf]))
        masses = np.diff(special.ndtr(edges))
        levels = -np.diff(np.exp(-(edges**2) / 2)) / np.sqrt(2 * np.pi) / masses
    points = np.unique(np.random.default_rng(0).normal(-20, 1, 100_000).astype(np.float32))[::-1]
    quantized, _ = quantize(points, np.ones(len(points), np.int64), 4)
    assert np.mean((quantized - points) ** 2) == pytest.approx(1 - masses @ levels**2, rel=0.1)


def test_check_tolerates_only_quantization_error(model, save_compact, write_file, tmp_path):
    quantized = save_compact(model, quantize=6)
    quantized.save(tmp_path / "unpacked.tgm")
    assert quantized.check() == tg.load(tmp_path / "unpacked.tgm").check()
    assert quantized.check().normalized
    assert abs(quantized.check().worst_sum - 1) > 0.01
    entries = reference_model.extract_entries(model)
    entries["w1", "w2"] = (entries["w1", "w2"][0], 0.0)
    failed_check = save_compact(
        tg.load(write_file("wrong", reference_model.format_arpa(entries, 4))), quantize=8
    ).check()
    assert (failed_check.normalized, failed_check.worst_context) == (False, "w1 w2")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("m.arpa", {"compact": True}, "Only a native file or a KenLM trie can be compact"),
        ("m.bin", {"quantize": 8}, "Only a native file or a KenLM trie can be quantized"),
        *(("m", {"quantize": bits}, "from 2 to 16") for bits in (0, 1, 17, 8.0, "8", True)),
    ],
)
def test_invalid_options_are_rejected(model, tmp_path, name, options, message):
    with pytest.raises(tg.OptionError, match=message):
        model.save(tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_commands_accept_compact_and_quantize(cli, write_file, tmp_path):
    text, full, small = write_file("t", "\n".join(LINES)), tmp_path / "full", tmp_path / "small"
    assert cli("train", text, "-o", full, "--compact").status == 0
    for command in (["convert", full], ["prune", full, "--threshold", 1e-5], ["mix", full, full]):
        options = ["--weights", 0.5, 0.5] if command[0] == "mix" else []
        assert cli(*command, *options, "-o", small, "--quantize", 7).status == 0
        metadata = json.loads(cli("inspect", small, "--json", "--check").stdout)
        assert (metadata["compact"], metadata["settings"]["quantized"]["bits"]) == (True, 7)
        assert metadata["check"]["normalized"]
    output = " ".join(cli("inspect", small).stdout.split())
    assert "layout compact" in output
    assert "quantized bits 7" in output
    assert cli("convert", full, "-o", small).status == 0
    assert not json.loads(cli("inspect", small, "--json").stdout)["compact"]
    # The option is rejected before the invalid text is read.
    failed_result = cli("train", write_file("bad", b"\xff"), "-o", "-", "--compact")
    assert (failed_result.status, "Only a native file" in failed_result.messages[0]) == (1, True)


@pytest.mark.parametrize(
    ("name", "scores"),
    [
        ("compact", [-4.3754752, -12.3393903, -6.6460145]),
        ("quantized", [-4.2471102, -12.4194311, -6.6733793]),
    ],
)
def test_files_of_format_version_1_keep_their_scores(name, scores):
    """Never regenerate these files: they represent models that users have saved."""
    model = tg.load(MODEL_DIRECTORY / f"version-1-{name}.tgm")
    lines = ["w1 w2 w1 w1", "w3 w1 new w17 w5 w1 w2", "w1 w1 w1 w1 w4 w2"]
    assert model.score_batch(lines) == pytest.approx(scores, abs=1e-6)
    assert model.compact
    assert model.check().normalized


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda packing: None,
        lambda packing: packing[:-1],
        lambda packing: [shapes[:3] for shapes in packing],
        lambda packing: [[[0]] * 4] * 4,
        lambda packing: [[[0, 33, 0]] * 4] * 4,
        lambda packing: [[[0, 0, -1]] * 4] * 4,
        lambda packing: [[[0, 0, 0.5]] * 4] * 4,
        lambda packing: [[[0] * 7] * 4] * 4,
        lambda packing: ["four"] * 4,
    ],
)
def test_invalid_packing_headers_are_rejected(model, save_compact, write_file, corrupt):
    data = read_file_bytes(save_compact(model))
    packing = reference_compact.read_header(data)["packing"]
    assert tg.load(write_file("same", update_header(data, packing=packing))).compact
    with pytest.raises(tg.ModelError, match="header is invalid"):
        tg.load(write_file("m", update_header(data, packing=corrupt(packing))))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_corrupt_file_with_a_valid_checksum_gives_scores_or_model_errors(
    model, save_compact, write_file, tmp_path
):
    """CI also runs this with bounds checking enabled."""
    rng, outcomes = random.Random(0), set()
    saved = [read_file_bytes(save_compact(model)), read_file_bytes(save_compact(model, quantize=4))]
    for _ in range(200):
        data = rng.choice(saved)
        if rng.random() < 0.3:
            packing = reference_compact.read_header(data)["packing"]
            shape = rng.choice(rng.choice(packing))
            shape[1], shape[3], shape[4] = (
                rng.randrange(33),
                1 - shape[3],
                rng.getrandbits(32),
            )
            data = update_header(data, packing=packing, has_all_suffixes=rng.random() < 0.5)
        data = bytearray(data)
        for _ in range(rng.choice([0, 1, 30, 1000])):
            byte_offset = rng.randrange(2048, len(data) - 16)
            data[byte_offset : byte_offset + 4] = rng.choice(
                [b"\xff" * 4, bytes(4), rng.randbytes(4)]
            )
        damaged = tg.load(path := write_file("m", update_checksum(data)))
        assert not any(map(math.isnan, damaged.score_batch(LINES)))
        assert damaged.distributions(LINES[:4]).shape == (4, model.ngram_counts[0])
        try:
            outcomes.add(save_compact(damaged, quantize=3).ngram_counts == model.ngram_counts)
        except tg.ModelError:
            outcomes.add("error")
        path.unlink()
    assert outcomes == {True, "error"}


def test_smaller_than_the_tries_built_from_lmplz(data_directory, save_compact, tmp_path):
    if not (shutil.which("lmplz") and shutil.which("build_binary")):
        pytest.skip("lmplz is not on PATH")
    arpa, trie, test = tmp_path / "m.arpa", tmp_path / "trie", data_directory / "austen/test.txt"
    command = [
        "lmplz",
        "-o4",
        "-S100M",
        "--text",
        data_directory / "austen/train.txt",
        "--arpa",
        arpa,
    ]
    subprocess.run(command, check=True, capture_output=True)
    model = tg.load(arpa)
    for options, flags in [({}, []), ({"quantize": 8}, ["-q8", "-b8", "-a22"])]:
        command = ["build_binary", "-S100M", *flags, "trie", arpa, trie]
        subprocess.run(command, check=True, capture_output=True)
        compact = save_compact(model, **options)
        assert len(read_file_bytes(compact)) < trie.stat().st_size
        perplexities = [candidate.perplexity(test).perplexity for candidate in (compact, model)]
        assert perplexities[0] == pytest.approx(perplexities[1], rel=0.002)

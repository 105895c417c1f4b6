"""`mix` and `prune`."""

import json
import math

import numpy as np
import pytest
import reference_model
from hypothesis import given
from hypothesis import strategies as st
from samples import SAMPLE_ARPA, corpus_strategy, make_zipf_lines

import tallygram as tg
from tallygram.lm.editing import histories
from tallygram.lm.editing.unknown_words import count_unk_types
from tallygram.lm.model.linked_model import link_levels

TEXT = make_zipf_lines(6000, 200)
method_strategy = st.sampled_from(["kneser-ney", "katz", "mle", "witten-bell"])
model_strategy = st.builds(
    lambda sentences, order, method: tg.train(sentences, order, method=method),
    corpus_strategy,
    st.integers(1, 4),
    method_strategy,
)


def compute_component_prob(entries, order, unk_types, union_size, ngram):
    """Return the probability that one component of a mixture contributes to `ngram`."""
    if ngram[-1] == "<s>":
        return 0.0
    mapped = tuple(word if (word,) in entries else "<unk>" for word in ngram)
    prob = 10 ** reference_model.score_ngram(entries, mapped[-order:])[0]
    if mapped[-1] != "<unk>":
        return prob
    missing_count = union_size - sum(len(key) == 1 for key in entries)
    return prob * (unk_types if ngram[-1] == "<unk>" else 1) / (unk_types + missing_count)


def assert_valid_model(model):
    entries = reference_model.extract_entries(model)
    assert len(entries) == sum(model.ngram_counts)  # Writing found no prefix or suffix to add.
    assert all(math.isfinite(value) for pair in entries.values() for value in pair)
    assert abs(model.check().worst_sum - 1) < 1e-4
    return entries


@given(st.lists(st.tuples(model_strategy, st.integers(1, 9)), min_size=1, max_size=3))
def test_mix_stores_all_ngrams_with_weighted_mean_probs(weighted_models):
    components, weights = zip(*weighted_models, strict=True)
    entries = assert_valid_model(tg.mix(components, weights))
    component_entries = [reference_model.extract_entries(component) for component in components]
    assert entries.keys() == set().union(*component_entries)
    union_size = sum(len(ngram) == 1 for ngram in entries)
    type_counts = [count_unk_types(component._loaded) for component in components]
    for ngram, (log10_prob, _) in entries.items():
        probs = [
            compute_component_prob(model_entries, component.order, type_count, union_size, ngram)
            for model_entries, component, type_count in zip(
                component_entries, components, type_counts, strict=True
            )
        ]
        assert 10**log10_prob == pytest.approx(np.average(probs, weights=weights), rel=1e-5)


@pytest.mark.parametrize("is_explicit", [True, False])
def test_mix_preserves_tiny_probabilities(write_file, is_explicit):
    def load_model(eos_prob):
        entries = {("<s>",): (-99, 0), ("</s>",): (math.log10(eos_prob), 0), ("rare",): (-10, 0)}
        entries |= {("a",): (math.log10(1 - eos_prob - 1e-10), 0)}
        entries |= {("a", "a"): (math.log10(0.3), 0), ("a", "</s>"): (math.log10(0.7 - 1e-10), 0)}
        entries |= {("a", "rare"): (-10, 0)} if is_explicit else {}
        return tg.load(write_file("m.arpa", reference_model.format_arpa(entries, 2)))

    mixed = tg.mix([load_model(0.2), load_model(0.37)])
    for context in ([], ["a"], ["<s>"]):
        assert mixed.prob("rare", context) == pytest.approx(1e-10, rel=1e-3, abs=0)
        assert mixed.distribution(context).min() >= 0


def test_fitted_weights_maximize_likelihood():
    texts = make_zipf_lines(6000, 200, 1), make_zipf_lines(6000, 200, 2, exponent=2)
    components = [tg.train(text, 1, vocab=[f"w{i}" for i in range(200)]) for text in texts]
    dev = make_zipf_lines(3000, 200, 3) + make_zipf_lines(1000, 200, 4, exponent=2)
    fitted = tg.mix(components, dev=dev)
    first_weight = fitted.settings["mix"]["weights"][0]
    for weight in (first_weight - 0.01, first_weight + 0.01):
        nearby = tg.mix(components, [weight, 1 - weight])
        assert fitted.perplexity(dev).perplexity < nearby.perplexity(dev).perplexity


def test_mix_has_lower_perplexity_than_its_components(data_directory):
    novels = tg.train(data_directory / "austen/train.txt", 4)
    republic_splits = tg.split(data_directory / "republic/republic.txt", (9, 1, 0))
    components = [novels, tg.train(republic_splits.train, 3)]
    dev = (
        republic_splits.dev
        + (data_directory / "austen/dev.txt").read_text("utf-8").splitlines()[:700]
    )
    mixed = tg.mix(components, dev=dev)
    assert abs(mixed.check().worst_sum - 1) < 1e-5
    measured = [model.perplexity(dev).perplexity for model in [*components, mixed]]
    assert mixed.settings["mix"]["perplexity"] == pytest.approx(measured)
    for perplexities in (measured, mixed.settings["mix"]["shared_perplexity"]):
        assert perplexities[2] < min(perplexities[:2])


def test_other_tools_models_mix_and_prune(data_directory):
    names = json.loads((data_directory / "expected-scores.json").read_text("utf-8"))
    components = [tg.load(data_directory / name) for name in names if name.endswith(".arpa")]
    mixed = tg.mix(components)
    assert mixed.check().normalized
    assert tg.prune(mixed, 1e-5).check().normalized


def test_srilm_rule_reproduces_srilm_model(data_directory, cli, tmp_path):
    options = ["--threshold", 1e-5, "--rule", "srilm", "-o", tmp_path / "actual.arpa"]
    assert cli("prune", data_directory / "republic/srilm-katz.arpa", *options).status == 0
    paths = tmp_path / "actual.arpa", data_directory / "republic/srilm-katz-pruned.arpa"
    actual, expected = (reference_model.parse_arpa(path.read_text("utf-8")) for path in paths)
    assert actual.keys() == {*expected, *(key[1:] for key in expected if len(key) > 1)}
    models = [tg.load(path) for path in paths]
    for line in (data_directory / "republic/republic.txt").read_text("utf-8").splitlines()[::5]:
        actual_scores, expected_scores = (
            [word.log10_prob for word in model.score_words(line)] for model in models
        )
        assert actual_scores == pytest.approx(expected_scores, abs=1e-5)


def test_stationary_rule_has_lower_perplexity_on_kneser_ney(data_directory):
    model, target = tg.train(data_directory / "austen/train.txt", 4), 130_156
    pruned = [tg.prune(model, target_ngrams=target, rule=rule) for rule in ("stationary", "srilm")]
    assert all(0.99 * target <= sum(pruned_model.ngram_counts) <= target for pruned_model in pruned)
    stationary, srilm = (
        model.perplexity(data_directory / "austen/test.txt").perplexity_without_oov
        for model in pruned
    )
    assert stationary <= 0.97 * srilm


@given(
    model_strategy, st.sampled_from([0, 1e-4, 1e-2, 1e9]), st.sampled_from(["stationary", "srilm"])
)
def test_pruned_model_is_valid(model, threshold, rule):
    before = reference_model.extract_entries(model)
    after = assert_valid_model(tg.prune(model, threshold, rule=rule))
    assert {key for key in before if len(key) == 1} <= after.keys() <= before.keys()
    assert threshold or after.keys() == before.keys()
    assert rule == "srilm" or all(after[key][0] == before[key][0] for key in after)


@pytest.mark.parametrize("rule", ["stationary", "srilm"])
def test_ngram_is_dropped_when_threshold_exceeds_its_relative_entropy(rule):
    model = tg.train(TEXT[:30], 2)
    entries, levels = reference_model.extract_entries(model), model._loaded.stored.model.levels
    estimators = {
        "srilm": histories.compute_chain_rule_probs,
        "stationary": lambda linked: histories.compute_stationary_probs(linked, levels, 1),
    }
    history_probs = dict(
        zip(model.vocabulary, estimators[rule](link_levels(levels, 1))[1], strict=True)
    )
    for ngram in [key for key in entries if len(key) == 2][::9]:
        before = model.distribution(ngram[:1])
        is_kept = np.array(
            [(ngram[0], word) in entries and word != ngram[1] for word in model.vocabulary]
        )
        unigram_probs = model.distribution()
        after = np.where(
            is_kept, before, unigram_probs * before[~is_kept].sum() / unigram_probs[~is_kept].sum()
        )
        entropy = (
            before * np.log10(np.divide(before, after, where=after > 0, out=np.ones(len(after))))
        ).sum()
        perplexity_increase = 10 ** (history_probs[ngram[0]] * entropy) - 1
        assert ngram in reference_model.extract_entries(
            tg.prune(model, 0.9 * perplexity_increase, rule=rule)
        )
        assert ngram not in reference_model.extract_entries(
            tg.prune(model, 1.1 * perplexity_increase, rule=rule)
        )


@pytest.mark.parametrize("method", ["kneser-ney", "katz"])
def test_stationary_probs_match_explicit_markov_chain(method, monkeypatch):
    monkeypatch.setattr(histories, "_EXTRA_ITERATIONS", 100)
    model = tg.train(make_zipf_lines(400, 5), 4, method=method)
    history_probs = {("<s>",): 1.0}
    for _ in range(150):
        contexts, next_probs = list(history_probs), {}
        for context, probs in zip(contexts, model.distributions(contexts), strict=True):
            for word, prob in zip(model.vocabulary, probs, strict=True):
                state = ("<s>",) if word == "</s>" else (*context, word)[-3:]
                if prob:
                    next_probs[state] = next_probs.get(state, 0) + history_probs[context] * prob
        history_probs = next_probs
    levels = model._loaded.stored.model.levels
    actual = np.concatenate(
        histories.compute_stationary_probs(link_levels(levels, 1), levels, 1)[1:]
    )
    stored_histories = [key for key in reference_model.extract_entries(model) if len(key) < 4]
    expected = [
        sum(prob for state, prob in history_probs.items() if state[-len(key) :] == key)
        for key in stored_histories
    ]
    assert actual == pytest.approx(expected, rel=1e-4)


def test_target_ngrams_is_met_despite_tied_costs():
    model = tg.train([f"a{i} b{i} c{i}" for i in range(2000)], 3)
    for target in (7000, 12_000, 19_000, 10**9):
        size = sum(tg.prune(model, target_ngrams=target).ngram_counts)
        assert 0.99 * min(target, sum(model.ngram_counts)) <= size <= target


def test_pruning_to_unigrams_writes_valid_arpa(cli, tmp_path):
    tg.train(TEXT, 4).save(tmp_path / "m.tgm")
    assert cli("prune", tmp_path / "m.tgm", "--threshold", 1, "-o", tmp_path / "m.arpa").status == 0
    model = tg.load(tmp_path / "m.arpa")  # Loading checks the header against the body.
    assert (model.ngram_counts[1:], model.vocabulary[:3]) == ((0, 0, 0), ("<unk>", "<s>", "</s>"))
    assert model.check().normalized


def test_output_is_independent_of_thread_count():
    components = [tg.train(make_zipf_lines(200_000, 5000, seed), 3) for seed in (0, 1)]
    texts = [
        reference_model.export_arpa_text(
            tg.prune(tg.mix(components, threads=thread_count), threads=thread_count)
        )
        for thread_count in (1, 3)
    ]
    assert texts[0] == texts[1]


def test_mix_command_reports_weights(cli, sample_arpa_path, sample_text_path, tmp_path, write_file):
    other_path, output = (
        write_file("other.arpa", SAMPLE_ARPA.replace("y", "fox")),
        tmp_path / "mix.tgm",
    )
    out = cli("mix", sample_arpa_path, other_path, "--dev", sample_text_path, "-o", output).stdout
    assert [line.split()[1] for line in out.splitlines()[1:4]] == ["0.0000", "1.0000", "mix"]
    result = json.loads(
        cli("mix", sample_arpa_path, other_path, "--weights", 1, 3, "-o", output, "--json").stdout
    )
    assert result["settings"]["mix"] == {"weights": [0.25, 0.75]}
    assert "mix weights" in cli("inspect", output).stdout
    assert "also an input" in cli("mix", sample_arpa_path, other_path, "-o", other_path).messages[0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: tg.mix([]), "list of models"),
        (lambda model: tg.mix(["a.arpa"]), "list of models"),
        (lambda model: tg.mix([model, model], [1]), "length 2 .* got 1"),
        (lambda model: tg.mix([model, model], [1, 0]), "above 0"),
        (lambda model: tg.mix([model, model], [1, 1], dev=["a"]), "not both"),
        (lambda model: tg.mix([model, tg.train(["a"], lowercase=True)]), "differ in tokenizer"),
        (lambda model: tg.mix([model, tg.train(["a"], method="laplace")]), "cannot be mixed"),
        (lambda model: tg.prune(tg.train(["a"], method="laplace")), "cannot be pruned"),
        (lambda model: tg.prune(model, -1), "non-negative"),
        (lambda model: tg.prune(model, 1e-5, target_ngrams=9), "not both"),
        (lambda model: tg.prune(model, target_ngrams=3), "at least 4"),
        (lambda model: tg.prune(model, rule="other"), "rule must be one of"),
    ],
)
def test_invalid_arguments_are_rejected(call, message):
    with pytest.raises(tg.OptionError, match=message):
        call(tg.train(["a"]))


@pytest.mark.parametrize("order", [1, 3])
def test_results_do_not_share_arrays_with_a_mapped_input(order, tmp_path):
    tg.train(TEXT, order).save(path := tmp_path / "model.tgm")
    model = tg.load(path)
    file_data = model._loaded.storage.file.data
    for result in (tg.prune(model, 0), tg.mix([model]), tg.convert(model, order=order)):
        vocabulary, levels, _ = result._loaded.stored.model
        level_arrays = [array for level in levels for array in (*level[:-1], *level.skip_index)]
        assert not any(np.shares_memory(array, file_data) for array in (*vocabulary, *level_arrays))

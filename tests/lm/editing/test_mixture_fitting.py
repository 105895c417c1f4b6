"""`mix` with `by_context` and `min_weight`."""

import json
import math

import numpy as np
import pytest
import reference_model
from samples import make_zipf_lines

import tallygram as tg
from tallygram.lm.editing import mixture_fitting
from tallygram.lm.editing.mixing import MixtureWeights

pytestmark = pytest.mark.filterwarnings("ignore:.* unknown to the model")

WORDS = [f"w{index}" for index in range(40)]


def make_text(word_count, seed, is_reversed):
    """Return text of one of two domains: in the second, the frequent words are the first's rare."""
    replacements = dict(zip(WORDS, WORDS[::-1] if is_reversed else WORDS, strict=True))
    lines = make_zipf_lines(word_count, len(WORDS), seed)
    return [" ".join(map(replacements.get, line.split())) for line in lines]


DEV = make_text(1500, 2, is_reversed=False) + make_text(500, 3, is_reversed=True)


@pytest.fixture(scope="module")
def components():
    return [
        tg.train(make_text(1500, 0, is_reversed=False), 3, vocab=WORDS),
        tg.train(make_text(1500, 1, is_reversed=True), 2, vocab=WORDS),
    ]


@pytest.mark.parametrize("min_weight", [None, 0.1])
def test_stored_ngrams_have_the_weights_of_their_history(components, min_weight):
    mixed, floor = tg.mix(components, dev=DEV, min_weight=min_weight), min_weight or 0
    settings = mixed.settings["mix"]
    assert settings["context_exponent"] > 0.1
    for ngram, (log10_prob, _) in list(reference_model.extract_entries(mixed).items())[2::7]:
        history_probs = [
            math.prod(
                1 if word == "<s>" else component.prob(word, ngram[:index])
                for index, word in enumerate(ngram[:-1])
            )
            for component in components
        ]
        weights = np.subtract(settings["weights"], floor)
        weights *= np.power(history_probs, settings["context_exponent"])
        weights = floor + (1 - 2 * floor) * weights / weights.sum()
        probs = [component.prob(ngram[-1], ngram[:-1]) for component in components]
        assert 10**log10_prob == pytest.approx(weights @ probs, rel=1e-5)
    assert mixed.check().worst_sum == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("min_weight", [0.0, 0.1])
def test_parameters_maximize_the_likelihood_of_the_backoff_model(monkeypatch, min_weight):
    models = [tg.train(make_text(600, seed, is_reversed=seed == 1), 3) for seed in range(2)]
    fitted = tg.mix(models, dev=DEV, min_weight=min_weight)
    weights, exponent = (fitted.settings["mix"][key] for key in ("weights", "context_exponent"))
    assert 0 < exponent < 1  # At a bound, a step beyond it could be an improvement.
    for weight_step, exponent_step in [(0.01, 0), (-0.01, 0), (0, 0.01), (0, -0.01)]:
        nearby_weights = MixtureWeights(
            np.add(weights, [weight_step, -weight_step]), exponent + exponent_step, min_weight
        )
        monkeypatch.setattr(
            "tallygram.api.editing.fit_context_weights", lambda *_, result=nearby_weights: result
        )
        nearby = tg.mix(models, dev=DEV, min_weight=min_weight)
        assert (
            fitted.perplexity(DEV).perplexity_without_oov
            < nearby.perplexity(DEV).perplexity_without_oov
        )


def test_context_helps_on_two_domains_and_does_not_harm_on_one(data_directory):
    novels, speeches = (
        [
            (data_directory / f"austen/{prefix}{name}.txt").read_text("utf-8").splitlines()[:1200]
            for name in ("dev", "test")
        ]
        for prefix in ("", "speeches-")
    )
    models = [tg.train(text[0], 4) for text in (novels, speeches)]
    for text, max_ratio in [(novels[1] + speeches[1], 0.99), (novels[1], 1.005)]:
        by_context, linear = (
            tg.mix(models, dev=text[::2], by_context=option).perplexity(text[1::2])
            for option in (None, False)
        )
        assert by_context.perplexity_without_oov < max_ratio * linear.perplexity_without_oov


@pytest.mark.parametrize("flag", ["--by-context", "--no-by-context"])
def test_min_weight_keeps_a_phrase_list_effective(cli, components, write_file, tmp_path, flag):
    models = [*components, tg.train(["acme rocket skates"], 3)]
    paths = [tmp_path / f"{index}.tgm" for index in range(3)]
    for model, path in zip(models, paths, strict=True):
        model.save(path)
    command = ["mix", *paths, "--dev", write_file("dev", "\n".join(DEV)), flag, "--json"]
    command += ["-o", tmp_path / "mixed.tgm"]
    assert json.loads(cli(*command).stdout)["settings"]["mix"]["weights"][2] < 0.01
    settings = json.loads(cli(*command, "--min-weight", 0.05).stdout)["settings"]["mix"]
    assert settings["weights"][2] == pytest.approx(0.05, abs=1e-4)
    assert min(settings["weights"]) >= settings["min_weight"] == 0.05
    assert ("context_exponent" in settings) == (flag == "--by-context")
    mixed = tg.load(tmp_path / "mixed.tgm")
    assert mixed.prob("acme", "<s>") >= 0.05 * models[2].prob("acme", "<s>")


def test_floor_is_applied_repeatedly():
    weights = mixture_fitting._normalize_with_floor(np.array([0, 21, 79.0]), 0.2)
    assert weights == pytest.approx([0.2, 0.2, 0.6])


@pytest.mark.parametrize("dev", [["w1"], ["w1 other"], DEV])
@pytest.mark.parametrize("min_weight", [None, 1 / 3])
def test_degenerate_components_give_a_normalized_mixture(dev, min_weight):
    models = [tg.train(["w1 w2"], order, method="mle") for order in (1, 2)]
    mixed = tg.mix([*models, tg.train(["w3"], 4, method="mle")], dev=dev, min_weight=min_weight)
    assert mixed.check().normalized


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by_context": True}, "by_context .* requires dev"),
        ({"min_weight": 0.1}, "min_weight .* requires dev"),
        *(({"min_weight": value, "dev": DEV}, "from 0 to 1/2") for value in (0.6, -1, math.nan)),
    ],
)
def test_invalid_options_are_rejected(components, options, message):
    with pytest.raises(tg.OptionError, match=message):
        tg.mix(components, **options)

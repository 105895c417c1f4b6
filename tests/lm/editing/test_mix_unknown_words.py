"""`mix` divides a model's probability of `<unk>` among the words that the model lacks."""

import pytest
from samples import make_zipf_lines

import tallygram as tg

# Five of these words do not occur in the output of `make_zipf_lines`.
PHRASES = ["call w1 now", "play w2", "stop w3 now", "call home"]


@pytest.mark.parametrize("method", ["kneser-ney", "witten-bell", "good-turing"])
def test_small_component_does_not_inflate_unk(method):
    large, small = tg.train(make_zipf_lines(20_000, 2000), 3), tg.train(PHRASES, 3, method=method)
    mixed = tg.mix([large, small], [0.95, 0.05])
    assert mixed.prob("<unk>", []) < 2 * large.prob("<unk>", [])
    for context in ([], ["<s>"], ["call"], ["call", "w1"], ["w1", "w2"], ["zzz"]):
        assert mixed.distribution(context).sum() == pytest.approx(1, abs=1e-5)


def test_command_mixes_four_phrases_into_a_novel(cli, data_directory, tmp_path):
    large = tg.train(data_directory / "austen/train.txt", 2)
    small = tg.train(["call mr darcy", "play the harp", "reboot the router", "go home"], 2)
    paths = [tmp_path / name for name in ("large.tgm", "small.arpa", "mixed.tgm")]
    large.save(paths[0])
    small.save(paths[1])
    assert cli("mix", *paths[:2], "--weights", 0.95, 0.05, "-o", paths[2]).status == 0
    mixed = tg.load(paths[2])
    expected = sum(
        weight
        * component.prob("<unk>", [])
        / (1 + len(mixed.vocabulary) - len(component.vocabulary))
        for weight, component in [(0.95, large), (0.05, small)]
    )
    assert mixed.prob("<unk>", []) == pytest.approx(expected, rel=1e-5)
    assert mixed.check().normalized


def test_trained_unk_keeps_the_mass_of_the_words_it_replaced():
    large, small = tg.train(make_zipf_lines(20_000, 2000), 2, min_count=3), tg.train(PHRASES, 2)
    mixed, unk_types = tg.mix([large, small], [0.95, 0.05]), large.settings["unk_types"]
    large_word_prob = large.prob("<unk>", []) / (unk_types + 5)
    assert mixed.prob("home", []) == pytest.approx(
        0.95 * large_word_prob + 0.05 * small.prob("home", []), rel=1e-5
    )
    assert mixed.prob("<unk>", []) == pytest.approx(0.95 * large.prob("<unk>", []), rel=0.02)


def test_fitted_weights_are_the_most_likely_with_different_vocabularies():
    components = [tg.train(["a a a b c"], 1), tg.train(["a d d e", "e f"], 1)]
    dev = ["a b d", "a c e a"]
    fitted = tg.mix(components, dev=dev)
    weight = fitted.settings["mix"]["weights"][0]
    for other_weight in (weight - 0.01, weight + 0.01):
        other = tg.mix(components, [other_weight, 1 - other_weight])
        assert fitted.perplexity(dev).perplexity < other.perplexity(dev).perplexity


def test_mix_keeps_the_upper_case_form_of_unk(cli, sample_arpa_path, write_file, tmp_path):
    other_path = write_file("other.arpa", sample_arpa_path.read_text().replace("<unk>", "<UNK>"))
    assert cli("mix", sample_arpa_path, other_path, "-o", tmp_path / "mixed.arpa").status == 0
    assert "\t<UNK>" in (tmp_path / "mixed.arpa").read_text()

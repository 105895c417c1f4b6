"""Expected results on real corpora, and on files that other toolkits wrote."""

import json

import numpy as np
import pytest
import reference_model

import tallygram as tg
from tallygram.stats.ratio import RatioSums, compute_ratio_interval


def test_english_ngram_counts_and_perplexity(data_directory):
    model = tg.train(data_directory / "english/train.txt.xz", 5)
    assert model.ngram_counts == (278_342, 2_126_781, 5_175_862, 7_420_646, 8_415_952)
    result = model.perplexity(data_directory / "english/test.txt.xz")
    assert result.perplexity == pytest.approx(53.68065, abs=1e-5)
    assert result.perplexity_without_oov == pytest.approx(46.05868, abs=1e-5)
    assert (result.oov, result.tokens) == (17_845, 1_468_248)


def test_republic_equals_the_reference_model(data_directory, cli, tmp_path):
    options = ["--prune", 0, 1, 1, "--keep-blank-lines", "-o", tmp_path / "m.arpa"]
    assert cli("train", data_directory / "republic/republic.txt", *options).status == 0
    actual = reference_model.parse_arpa((tmp_path / "m.arpa").read_text())
    expected = reference_model.parse_arpa(
        (data_directory / "republic/lmplz-prune-0-1-1.arpa").read_text()
    )
    assert reference_model.compute_max_difference(actual, expected) < 2e-6


@pytest.mark.filterwarnings("ignore:.*probability above one")
def test_arpa_files_from_other_toolkits_score_as_expected(data_directory, tmp_path):
    expected = json.loads((data_directory / "expected-scores.json").read_text())
    names = [name for name in expected if ".arpa" in name]
    assert len(names) == 14
    for name in names:
        texts = [case["text"] for case in expected[name]]
        scores = pytest.approx([case["log10_prob"] for case in expected[name]], abs=1e-5)
        model = tg.load(data_directory / name)
        assert [model.score(text) for text in texts] == scores, name
        for copy_path in (tmp_path / "copy.tgm", tmp_path / "copy.arpa"):
            model.save(copy_path)
            assert tg.load(copy_path).score_batch(texts).tolist() == scores, name


@pytest.mark.parametrize(("name", "format_name"), [("ikn.iarpa", "iARPA"), ("wb.qarpa", "qARPA")])
def test_irstlm_formats_are_named_in_the_error(data_directory, name, format_name):
    with pytest.raises(tg.ModelError, match=format_name):
        tg.load(data_directory / "arpa" / name)


@pytest.mark.parametrize("name", ["srilm-katz.arpa", "srilm-katz-pruned.arpa"])
def test_srilm_models_are_normalized(data_directory, name):
    assert tg.load(data_directory / "republic" / name).check().worst_sum == pytest.approx(
        1, abs=1e-4
    )


def test_ratio_interval_has_nominal_coverage(data_directory):
    lines = (data_directory / "austen/test.txt").read_text().splitlines()
    losses = -tg.train(data_directory / "austen/train.txt").score_batch(lines)
    lengths = np.array([len(line.split()) + 1 for line in lines])
    population_mean, covered_count = losses.sum() / lengths.sum(), 0
    for sample in np.random.default_rng(0).integers(len(lines), size=(4000, 200)):
        low, high = compute_ratio_interval(
            RatioSums.from_arrays(losses[sample], lengths[sample]), 0.95
        )
        covered_count += low <= population_mean <= high
    assert 0.935 < covered_count / 4000 < 0.965

"""`prune` with `target_size`: the file fits, and nearly fills the target."""

import pytest
from samples import make_zipf_lines

import tallygram as tg


@pytest.fixture(scope="module")
def model():
    return tg.train(make_zipf_lines(20_000, 300), 4, min_count=2)


@pytest.mark.parametrize(
    "output_options",
    [
        "m.arpa",
        "m.arpa.gz",
        "m.arpa --closed-vocabulary",
        "m.tgm --rule srilm",
        "m.tgm --compact",
        "m.tgm --quantize 8",
        "m.bin",
        "m.trie",
        "m --format kenlm-trie --quantize 4 --compact",
    ],
)
def test_file_is_within_two_percent_below_the_target(cli, model, tmp_path, output_options):
    name, *options = output_options.split()
    model.save(source_path := tmp_path / "source.tgm")
    for size, byte_count in [("30K", 30_000), ("64KiB", 65_536)]:
        result = cli("prune", source_path, "--target-size", size, "-o", tmp_path / name, *options)
        assert result.status == 0
        assert 0.98 * byte_count <= (tmp_path / name).stat().st_size <= byte_count


def test_result_is_the_model_of_the_same_ngram_count(model, tmp_path):
    pruned = tg.prune(model, target_size=100_000)
    pruned.save(tmp_path / "m.tgm")
    assert 98_000 <= (tmp_path / "m.tgm").stat().st_size <= 100_000
    expected = tg.prune(model, target_ngrams=sum(pruned.ngram_counts))
    assert pruned.ngram_counts == expected.ngram_counts
    assert pruned.check().normalized


@pytest.mark.parametrize("order", [1, 3])
def test_model_that_fits_keeps_every_ngram(order):
    small_model = tg.train(["a b c"], order)
    assert tg.prune(small_model, target_size="1M").ngram_counts == small_model.ngram_counts


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target_size": "1K"}, "unigrams alone take"),
        *(({"target_size": size}, "target_size must be a size") for size in ("50%", 0, "big")),
        ({"target_size": "1M", "threshold": 0}, "threshold or target_size, not both"),
        ({"quantize": 8}, "require output or target_size"),
    ],
)
def test_invalid_options_are_rejected(model, options, message):
    with pytest.raises(tg.OptionError, match=message):
        tg.prune(model, **options)

"""The ranking of `filter`: ties, infinite scores, and contrast models of other vocabularies."""

import json
import math
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import SAMPLE_ARPA

import tallygram as tg
from tallygram.corpus.filtering import checkpoints, score_ranges

pytestmark = pytest.mark.filterwarnings("ignore:.* unknown to the model")

# A closed-vocabulary model: without <unk>, an unknown word has probability zero.
CLOSED_ARPA = SAMPLE_ARPA.replace("-1\t<unk>\n", "").replace("1=5", "1=4")


def format_records(texts, first_id=0):
    records = ({"id": index, "text": text} for index, text in enumerate(texts, first_id))
    return "".join(json.dumps(record) + "\n" for record in records)


def read_field(field, *paths):
    return [json.loads(line)[field] for path in paths for line in path.read_bytes().splitlines()]


def read_long_lines(path):
    return [line for line in path.read_text("utf-8").splitlines() if len(line.split()) > 7]


@settings(max_examples=60)
@given(
    st.lists(st.lists(st.floats() | st.sampled_from([0.0, -0.0, 2.0]), max_size=30), min_size=1),
    st.floats(0, 0.5),
    st.floats(0.5, 1),
)
def test_quantiles_select_a_slice_of_a_stable_sort(tmp_path_factory, shards, low, high):
    paths = [tmp_path_factory.getbasetemp() / f"{index}.scores" for index in range(len(shards))]
    for path, scores in zip(paths, shards, strict=True):
        np.array([(score, 0.0) for score in scores]).tofile(path)
    ranking = sorted(
        (score, shard_index, row_index)
        for shard_index, scores in enumerate(shards)
        for row_index, score in enumerate(scores)
        if not math.isnan(score)
    )
    ranks = [int(round(quantile * len(ranking), 14)) for quantile in (low, high)]
    if any(0 < rank < len(ranking) and ranking[rank - 1][0] == math.inf for rank in ranks):
        with pytest.raises(tg.ModelError, match="cannot be ranked"):
            score_ranges.compute_quantile_range(paths, 2, low, high)
        return
    score_range = score_ranges.compute_quantile_range(paths, 2, low, high)
    actual = [
        (scores[row_index], shard_index, row_index)
        for shard_index, scores in enumerate(shards)
        for row_index in np.flatnonzero(
            score_range.select_documents(
                np.array(scores), score_ranges.get_shard_position(shard_index)
            )
        )
    ]
    assert sorted(actual) == ranking[slice(*ranks)]


def test_quantile_among_infinite_scores_is_rejected(cli, data_directory, tmp_path):
    model_path, output_path = data_directory / "republic/srilm-katz.arpa", tmp_path / "kept.txt"
    arguments = ("filter", model_path, data_directory / "austen/test.txt", "-o", output_path)
    status, _, [message] = cli(*arguments, "--quantiles", 0, 0.3)
    assert (status, output_path.exists()) == (1, False)
    assert all(part in message for part in ("of 1,785 documents", "<unk>", "--max 1e308"))
    model = tg.load(model_path)
    lines = (data_directory / "austen/test.txt").read_text("utf-8").splitlines()
    expected = [line for line in lines if all(word in model for word in line.split())]
    assert cli(*arguments, "--max", "1e308").status == 0
    assert output_path.read_text("utf-8").splitlines() == expected
    assert message.endswith(f"the other {len(expected)}.")


@pytest.mark.parametrize("quantiles", [(0, 0.5), (0.5, 1), (0.4, 0.6)])
@pytest.mark.parametrize("closed_role", ["model", "contrast"])
def test_either_model_can_cause_infinite_scores(
    sample_arpa_path, write_file, tmp_path, quantiles, closed_role
):
    options = {"model": sample_arpa_path, closed_role: write_file("closed.arpa", CLOSED_ARPA)}
    options["documents"] = write_file("in.jsonl", format_records(["q"] * 8 + ["x y", "y x"]))
    options["output"] = tmp_path / "out.jsonl"
    with pytest.raises(tg.ModelError, match="zero to 8 of 10 documents"):
        tg.filter(**options, quantiles=quantiles)
    with pytest.warns(tg.TallygramWarning, match="zero to 8 of the documents"):
        tg.filter(**options, quantiles=(0, 0.2))
    assert read_field("id", options["output"]) == [8, 9]


def test_ties_are_ranked_in_input_order_across_files(cli, sample_arpa_path, write_file, tmp_path):
    paths = [write_file(f"{start}.jsonl", format_records(["x y"] * 5, start)) for start in (0, 5)]
    output_paths = [tmp_path / "kept" / path.name for path in paths]
    for low, high, expected in [
        (0, 0.3, range(3)),
        (0.3, 0.7, range(3, 7)),
        (0.7, 1, range(7, 10)),
    ]:
        out = cli(
            "filter", sample_arpa_path, *paths, "-o", tmp_path / "kept", "--quantiles", low, high
        ).stdout
        assert read_field("id", *output_paths) == list(expected)
        assert f"though equal to a limit {10 - len(expected)}" in " ".join(out.split())


def test_resumed_run_splits_ties_at_the_same_document(
    sample_arpa_path, write_file, tmp_path, monkeypatch
):
    paths = [write_file(f"{start}.jsonl", format_records(["x y"] * 5, start)) for start in (0, 5)]
    filter_shard = checkpoints.filter_shard

    def interrupt_second_shard(job, shard, *arguments):
        if shard.input_path == str(paths[1]):
            raise KeyboardInterrupt
        return filter_shard(job, shard, *arguments)

    monkeypatch.setattr(checkpoints, "filter_shard", interrupt_second_shard)
    with pytest.raises(KeyboardInterrupt):
        tg.filter(sample_arpa_path, paths, tmp_path / "kept", quantiles=(0, 0.7))
    monkeypatch.undo()
    with pytest.warns(tg.TallygramWarning, match="Skipped 1 file"):
        result = tg.filter(sample_arpa_path, paths, tmp_path / "kept", quantiles=(0, 0.7))
    assert (result.kept, result.rejected_ties) == (7, 3)
    assert read_field("id", *(tmp_path / "kept" / path.name for path in paths)) == list(range(7))


def test_contrast_scores_follow_the_documented_formula(write_file, tmp_path):
    primary = tg.train(["red fox", "red hen"], 2)  # Lacks old, cat and owl.
    contrast = tg.train(["red fox", "old cat", "old owl"], 2)  # Lacks hen.
    texts = ["red hen", "old cat", "zzz red\n\nqqq old zzz"]
    output_path = tmp_path / "out.jsonl"
    input_path = write_file("in.jsonl", format_records(texts))
    assert tg.filter(primary, input_path, output_path, contrast=contrast).unk_types == (4, 2)
    penalty = math.log10(1e6 * (primary.prob("<unk>", []) / 4) / (contrast.prob("<unk>", []) / 2))

    def compute_perplexities(model, extra_losses):
        return [
            10 ** ((loss - sum(map(model.score, filter(None, text.split("\n"))))) / token_count)
            for text, loss, token_count in zip(texts, extra_losses, (3, 3, 7), strict=True)
        ]

    expected = (
        compute_perplexities(primary, [0, 2 * math.log10(4), 4 * math.log10(4) + 3 * penalty]),
        compute_perplexities(contrast, [math.log10(2), 0, 3 * math.log10(2)]),
    )
    assert read_field("perplexity", output_path) == pytest.approx(expected[0], rel=1e-5)
    assert read_field("contrast_perplexity", output_path) == pytest.approx(expected[1], rel=1e-5)
    assert read_field("cross_entropy_difference_bits", output_path) == pytest.approx(
        np.log2(np.divide(*expected)), abs=1e-5
    )


@pytest.mark.parametrize(
    ("line_count", "options", "suffix"),
    [
        (20, {}, "tgm"),
        (1000, {}, "tgm"),
        (1000, {}, "bin"),
        (1000, {"min_count": 2}, "arpa"),
        (300, {"method": "good-turing"}, "tgm"),
    ],
)
def test_random_letters_rank_below_prose(
    data_directory, write_file, tmp_path, line_count, options, suffix
):
    rng = random.Random(0)
    plato_lines = read_long_lines(data_directory / "republic/republic.txt")
    rng.shuffle(plato_lines)
    paths = [tmp_path / f"{name}.{suffix}" for name in ("small", "large")]
    tg.train(plato_lines[200 : 200 + line_count], 3, **options).save(paths[0])
    tg.train(read_long_lines(data_directory / "austen/train.txt")[:8000], 3, **options).save(
        paths[1]
    )
    random_letters = [
        " ".join("".join(rng.choices("bcdfghjklmnpqrstvwxz", k=6)) for _ in range(12))
        for _ in range(20)
    ]
    texts = [
        *random_letters,
        *plato_lines[:100],
        *read_long_lines(data_directory / "austen/test.txt")[:100],
    ]
    input_path, output_path = write_file("in.jsonl", format_records(texts)), tmp_path / "out.jsonl"
    tg.filter(paths[0], input_path, output_path, contrast=paths[1])
    ranking = np.argsort(read_field("cross_entropy_difference_bits", output_path))
    assert set(ranking[-20:]) == set(range(20))
    assert np.isin(ranking[:100], range(20, 120)).mean() > 0.9


@pytest.mark.parametrize(
    ("document_count", "quantile", "expected"), [(1785, 0.3, 535), (100, 0.29, 29), (3, 1 / 3, 1)]
)
def test_quantile_ranks_are_rounded_down(
    sample_arpa_path, write_file, tmp_path, document_count, quantile, expected
):
    path = write_file("documents.txt", "x y\n" * document_count)
    kept_counts = [
        tg.filter(sample_arpa_path, path, tmp_path / "kept.txt", quantiles=quantiles).kept
        for quantiles in [(0, quantile), (quantile, 1)]
    ]
    assert kept_counts == [expected, document_count - expected]

"""A system's score and intervals are invariant to row order, format, and unrelated columns."""

import csv
import json
import random

import pytest

import tallygram as tg

WORDS = ["red", "fox", "hen", "owl", "the", "runs"]
TAGS = ["O", "B-X", "I-X", "B-Y"]


def make_text(rng):
    return " ".join(rng.choices(WORDS, k=rng.randint(4, 9)))


ITEM_FACTORIES = {
    "accuracy": lambda rng: rng.choice(WORDS[:3]),
    "f1": lambda rng: rng.randrange(4),
    "wer": make_text,
    "bleu": make_text,
    "spans": lambda rng: " ".join(rng.choices(TAGS, k=5)),
    "mean": lambda rng: round(rng.random(), 3),
}


def make_rows(metric, rng):
    """Return 40 rows. With probability 0.5, each id occurs in two rows."""
    id_count, template = rng.choice([40, 20]), rng.choice(["utt_{}", "{}"])
    rows = []
    for index in range(40):
        gold, output = ITEM_FACTORIES[metric](rng), ITEM_FACTORIES[metric](rng)
        row = {"id": template.format(index % id_count * 7), "gold": gold}
        rows.append(row | {"pred": gold if rng.random() < 0.6 else output})
        if metric == "mean":
            del rows[-1]["gold"]
    return rows


def save_rows(rows, format, directory):
    path = directory / f"table.{format}"
    if format == "jsonl":
        path.write_text("\n".join(map(json.dumps, rows)))
    elif format in ("csv", "tsv"):
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0], delimiter="," if format == "csv" else "\t")
            writer.writeheader()
            writer.writerows(rows)
    else:
        frame = pytest.importorskip("pandas").DataFrame(rows)
        if format != "parquet":
            return frame.set_index("id") if format == "indexed frame" else frame
        pytest.importorskip("pyarrow")
        frame.to_parquet(path)
    return path


def compute_result(metric, *sources):
    """Return the score and both kinds of interval of the first system."""
    systems = [
        tg.evaluate(metric, *sources, interval=interval, resamples=200).systems[0]
        for interval in ("jackknife", "bootstrap")
    ]
    return [systems[0].score, *systems[0].interval, *systems[1].interval]


@pytest.fixture(params=[(metric, seed) for metric in ITEM_FACTORIES for seed in range(4)], ids=str)
def sample(request, tmp_path):
    metric, seed = request.param
    rows = make_rows(metric, rng := random.Random(f"{metric} {seed}"))
    expected = compute_result(metric, save_rows(rows, "csv", tmp_path))
    return metric, rows, rng, pytest.approx(expected, rel=1e-12)


def test_result_is_invariant_to_row_order(sample, tmp_path):
    metric, rows, rng, expected = sample
    rng.shuffle(rows)
    assert compute_result(metric, save_rows(rows, "csv", tmp_path)) == expected


@pytest.mark.parametrize("format", ["tsv", "jsonl", "parquet", "frame", "indexed frame"])
def test_result_is_invariant_to_the_format(sample, tmp_path, format):
    metric, rows, rng, expected = sample
    rng.shuffle(rows)
    assert compute_result(metric, save_rows(rows, format, tmp_path)) == expected


@pytest.mark.filterwarnings("ignore:.*not scored")
def test_result_is_invariant_to_an_unrelated_column(sample, tmp_path):
    metric, rows, rng, expected = sample
    for name in ("city", "length", "speaker_id", "note", "seed"):
        cells = range(100, 999) if name in ("length", "seed") else ["Rome", "Oslo", "Lima"]
        wide_rows = [{name: rng.choice(cells)} | row for row in rows]
        assert compute_result(metric, save_rows(wide_rows, "csv", tmp_path)) == expected


def test_result_is_invariant_to_an_added_system(sample, tmp_path):
    metric, rows, rng, expected = sample
    others = [ITEM_FACTORIES[metric](rng) for _ in rows]
    wide_rows = [row | {"other": item} for row, item in zip(rows, others, strict=True)]
    assert compute_result(metric, save_rows(wide_rows, "csv", tmp_path)) == expected
    long_rows = [row | {"model": "first"} for row in rows]
    long_rows += [row | {"pred": row.pop("other"), "model": "second"} for row in wide_rows]
    assert compute_result(metric, save_rows(long_rows, "csv", tmp_path)) == expected


@pytest.mark.parametrize("metric", ["f1", "wer", "bleu"])
def test_result_is_invariant_to_the_line_order_of_each_file(metric, write_file):
    rng = random.Random(metric)
    files = [
        [f"utt_{index} {ITEM_FACTORIES[metric](rng)}\n" for index in range(40)] for _ in range(2)
    ]
    results = []
    for _ in range(3):
        paths = [
            write_file(name, "".join(lines))
            for name, lines in zip(["gold", "output"], files, strict=True)
        ]
        results.append(compute_result(metric, *paths))
        for lines in files:
            rng.shuffle(lines)
    assert results[0] == results[1] == results[2]

"""`filter --summary`, and `Model.score_documents`."""

import json
import math

import numpy as np
import pytest
from samples import make_zipf_lines

import tallygram as tg
from tallygram.files import reading

LINES = make_zipf_lines(8000, 80, seed=1)
RECORDS = [
    {"text": "\n".join(LINES[index : index + 1 + index % 3]), "source": f"<b>{index % 2}"}
    for index in range(300)
]


@pytest.fixture(scope="module")
def model():
    return tg.train(make_zipf_lines(8000, 70), order=2)


@pytest.fixture
def shard_paths(write_file, monkeypatch):
    monkeypatch.setattr(reading, "BLOCK_BYTES", 4096)
    return [
        write_file(f"{index}.jsonl", "".join(f"{json.dumps(record)}\n" for record in records))
        for index, records in enumerate([RECORDS[:100], RECORDS[100:]])
    ]


def test_quantiles_match_numpy_and_samples_have_their_scores(model, shard_paths):
    scores = model.score_documents(RECORDS)["perplexity"]
    result = tg.filter(model, shard_paths, summary=True, by="source")
    assert [(group.name, group.documents) for group in result.groups] == [
        ("<b>0", 150),
        ("<b>1", 150),
    ]
    for row in result.quantiles:
        assert row.score == np.quantile(scores, max(row.quantile - 1e-9, 0), method="inverted_cdf")
        assert len({(sample.file, sample.document) for sample in row.samples}) == 3
        for sample in row.samples:
            index = sample.document - 1 + 100 * (sample.file == str(shard_paths[1]))
            assert sample.score == scores[index]
            assert sample.text == " ".join(RECORDS[index]["text"].split())[:300]
    for parity, group in enumerate(result.groups):
        median = next(row.score for row in group.quantiles if row.quantile == 0.5)
        assert median == np.sort(scores[parity::2])[74]


def test_summary_omits_what_the_rules_reject(model, shard_paths, tmp_path):
    summary = tg.filter(model, shard_paths, summary=True, min_words=20)
    kept = tg.filter(model, shard_paths, tmp_path / "kept", min_words=20, quantiles=(0, 0.25))
    assert summary.reasons["too_short"] == kept.reasons["too_short"] > 0
    assert next(row.score for row in summary.quantiles if row.quantile == 0.25) == kept.band[1]


def test_summary_of_stored_scores_from_a_pipe(cli):
    lines = [json.dumps({"text": f"w{score}", "perplexity": score}) for score in range(100, 0, -1)]
    result = cli("filter", "none", "-", "--summary", stdin="\n".join(lines).encode())
    assert ["75%", "75", "w75"] in [line.split() for line in result.stdout.splitlines()]


def test_summary_without_scored_documents_has_no_quantiles(model, write_file, tmp_path):
    source = write_file("in.jsonl", '{"text": "", "source": null}\n')
    result = tg.filter(model, source, summary=True, by="source", report=tmp_path / "report.html")
    assert (result.quantiles, result.empty, result.groups[0].name) == ((), 1, "null")


def test_report_shows_documents_as_text(model, shard_paths, tmp_path, browser):
    tg.filter(model, shard_paths, summary=True, by="source", report=tmp_path / "report.html")
    page = browser(tmp_path / "report.html")
    assert (page.locator("svg").count(), page.locator("b").count()) == (1, 0)
    assert "Documents of <b>1" in page.inner_text("main")
    assert "$" not in page.inner_html("svg")


def test_report_may_not_replace_an_input(model, shard_paths):
    with pytest.raises(tg.FileError, match="also an input"):
        tg.filter(model, shard_paths, summary=True, report=shard_paths[0])


def test_score_documents_gives_the_fields_of_filter(model, shard_paths, tmp_path):
    contrast = tg.train(make_zipf_lines(2000, 90, seed=2), order=2)
    for options in ({}, {"contrast": contrast}, {}):
        tg.filter(model, shard_paths[0], tmp_path / "out.jsonl", **options)
        rows = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
        actual = model.score_documents([row["text"] for row in rows], **options)
        assert list(actual) == list(rows[0])[2:]
        for name, values in actual.items():
            assert values == pytest.approx([row[name] for row in rows], abs=1e-6)


def test_score_documents_accepts_token_lists_and_missing_cells(model):
    pandas = pytest.importorskip("pandas")
    expected = pytest.approx(model.score_documents(["w1 w2", ""])["perplexity"], nan_ok=True)
    for texts in ([["w1", "w2"], []], pandas.Series(["w1 w2", None])):
        assert model.score_documents(texts)["perplexity"] == expected


def test_score_documents_accepts_empty_input(model):
    assert all(map(math.isnan, model.score_documents([None, " "])["perplexity"]))
    assert model.score_documents([])["perplexity"].shape == (0,)
    with pytest.raises(tg.TextError, match=r"texts\[1\]"):
        model.score_documents(["w1", 3])


@pytest.mark.parametrize("tokenizer", ["whitespace", "words", "chars"])
def test_tokenize_returns_the_scored_tokens(tokenizer):
    model = tg.train(["Red fox, red hen."], order=2, tokenizer=tokenizer, lowercase=True)
    for text in ("Red OWL, isn't it? ", "<s> red </s>", ""):
        assert model.tokenize(text) == [score.word for score in model.score_words(text)][:-1]

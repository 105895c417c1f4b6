"""The commands of docs/curation.md, on shards of novels with planted documents."""

import json
import random
import re
import shlex
from pathlib import Path

import pytest

import tallygram as tg

GUIDE_PATH = Path(__file__).parents[3] / "docs/curation.md"


def read_paragraphs(path):
    paragraphs = re.split(r"\n\s*\n", path.read_text("utf-8"))
    return [paragraph for paragraph in paragraphs if len(paragraph.split()) >= 8]


def read_records(directory):
    paths = sorted(Path(directory).glob("*.jsonl"))
    return [json.loads(line) for path in paths for line in path.read_text("utf-8").splitlines()]


def test_guide_rejects_the_planted_documents(cli, data_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, novels = random.Random(0), data_directory / "austen/novels"
    Path("reference.txt").write_bytes((novels / "sensesensibility.txt").read_bytes())
    test_paragraphs = read_paragraphs(novels / "persuasion.txt")
    test_lines = [" ".join(paragraph.split()) for paragraph in test_paragraphs]
    Path("test.txt").write_text("\n".join(test_lines), "utf-8")
    prose = [
        paragraph
        for name in ("emma", "northangerabbey")
        for paragraph in read_paragraphs(novels / f"{name}.txt")
    ]
    words = " ".join(prose).split()
    long_paragraphs = [paragraph for paragraph in test_paragraphs if len(paragraph.split()) > 13]
    texts_by_kind = {
        "prose": prose,
        "repetitive": [
            " ".join(words[start : start + rng.randint(1, 8)] * rng.randint(10, 50))
            for start in rng.sample(range(len(words) - 8), 100)
        ],
        "too_short": rng.sample(words, 100),
        "overlap": [  # Hard-wrapped, in upper case and inside other text.
            f"{rng.choice(prose)} {paragraph.upper()}" for paragraph in long_paragraphs[:100]
        ],
    }
    records = [
        {"kind": kind, "text": text} for kind, texts in texts_by_kind.items() for text in texts
    ]
    rng.shuffle(records)
    Path("raw").mkdir()
    for index in range(3):
        Path(f"raw/{index}.jsonl").write_text("\n".join(map(json.dumps, records[index::3])))

    blocks = re.findall(r"```sh\n(.*?)```", GUIDE_PATH.read_text("utf-8"), re.S)
    for command in "".join(blocks).replace("\\\n", "").splitlines():
        assert cli(*shlex.split(command)[1:]).status == 0, command
    kept_kinds = [record["kind"] for record in read_records("kept")]
    assert set(kept_kinds) == {"prose"}
    assert len(kept_kinds) >= 0.95 * len(prose)
    planted = [record for record in read_records("rejects") if record["kind"] != "prose"]
    assert len(planted) == 300
    assert [record["reject_reason"] for record in planted] == [record["kind"] for record in planted]


@pytest.mark.parametrize(("length", "expected"), [(3, "a b\nc d\n"), (4, "a b\nx a b c\nc d\n")])
def test_overlap_rejects_runs_of_the_given_length(write_file, tmp_path, length, expected):
    source, index = write_file("in.txt", "a b\nx a b c\nc d\n"), tg.build_index(["a b c", "d"])
    tg.filter(None, source, tmp_path / "out.txt", exclude_overlap=index, length=length)
    assert (tmp_path / "out.txt").read_text() == expected


@pytest.mark.parametrize("length", [13, 20])
def test_overlap_rule_equals_brute_force(write_file, tmp_path, length):
    rng = random.Random(length)
    items = [[f"w{rng.randrange(30)}" for _ in range(size)] for size in range(24) for _ in range(3)]
    rng.shuffle(items)

    def make_line():
        item = rng.choice(items)
        part = rng.choice([item, item, item[1:], item[:-1]])
        return rng.choice([[], [], ["unseen"], ["w1"]]) + part + rng.choice([[], [], ["w2"]])

    def contains(tokens, part):
        return any(tokens[start : start + len(part)] == part for start in range(len(tokens)))

    def find_reason(lines):
        tokens = [token for line in lines for token in line]
        runs = (item[i : i + length] for item in items for i in range(len(item) - length + 1))
        if any(contains(tokens, run) for run in runs):
            return "overlap"
        has_item = any(
            item == tokens
            or (len(item) >= {13: 4, 20: 5}[length] and item in lines)
            or (len(item) >= {13: 8, 20: 10}[length] and contains(tokens, item))
            for item in items
            if item
        )
        return "short_overlap" if has_item else None

    documents = [[make_line() for _ in range(rng.choice([1, 1, 2, 3]))] for _ in range(600)]
    records = [
        {"id": index, "text": rng.choice(["\n", "\r\n"]).join(map(" ".join, lines))}
        for index, lines in enumerate(documents)
    ]
    result = tg.filter(
        None,
        write_file("in.jsonl", "\n".join(map(json.dumps, records))),
        tmp_path / "kept.jsonl",
        rejects=f"{tmp_path}/rejects/",
        exclude_overlap=tg.build_index(map(" ".join, items)),
        length=length,
    )
    reasons = {row["id"]: row["reject_reason"] for row in read_records(tmp_path / "rejects")}
    assert list(map(reasons.get, range(600))) == list(map(find_reason, documents))
    assert set(result.reasons) == {"overlap", "short_overlap"}
    assert result.short_items == 3 * (length - 1)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"length": 50}, "--length 50 requires --exclude-overlap"),
        ({"score_field": "quality"}, "--score-field quality requires --min"),
        ({"lowercase": True}, "--lowercase requires a model"),
    ],
)
def test_options_without_effect_are_rejected(write_file, tmp_path, options, expected_message):
    with pytest.raises(tg.OptionError, match=expected_message):
        tg.filter(None, write_file("in.txt", "a\n"), tmp_path / "out.txt", min_words=1, **options)


def test_rerun_with_another_index_does_not_reuse_checkpoints(write_file, tmp_path):
    paths = [write_file("a.jsonl", '{"text": "a b"}\n'), write_file("b.jsonl", "{}\n")]
    options = {"output": tmp_path / "kept", "length": 2}
    with pytest.raises(tg.TextError):
        tg.filter(None, paths, exclude_overlap=tg.build_index(["c d"]), **options)
    paths[1].write_text('{"text": "c d"}\n')
    tg.filter(None, paths, exclude_overlap=tg.build_index(["a b"]), **options)
    assert read_records(tmp_path / "kept") == [{"text": "c d"}]


def test_output_may_not_replace_the_index(write_file, tmp_path):
    tg.build_index(["a b"]).save(index_path := tmp_path / "test.tgi")
    with pytest.raises(tg.FileError, match="also an input"):
        tg.filter(None, write_file("in.txt", "a\n"), index_path, exclude_overlap=index_path)

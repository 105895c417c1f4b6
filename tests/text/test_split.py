"""`split`: training, development and test sets."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import make_zipf_lines

import tallygram as tg
from tallygram.files import reading

LINES = [f"line {i}" for i in range(1000)]


@given(st.integers(0, 1000), st.integers(1, 7))
def test_each_line_and_its_duplicates_are_in_exactly_one_split(seed, block):
    lines = make_zipf_lines(4000, 4, seed)
    splits = tg.split(lines, (2, 1, 1), block=block, seed=seed)
    for split_lines in splits:
        distinct_lines = set(split_lines)
        assert split_lines == [line for line in lines if line in distinct_lines]
    assert sum(map(len, splits)) == len(lines)


def test_shares_set_the_sizes_and_seed_sets_the_assignment():
    assert [len(lines) for lines in tg.split(LINES, (90, 0, 10))] == [900, 0, 100]
    assert tg.split(LINES) == tg.split(LINES, threads=3) != tg.split(LINES, seed=1)


def test_lines_of_a_block_are_assigned_to_one_split():
    test_lines = tg.split(LINES, block=50).test
    assert len({int(line.split()[1]) // 50 for line in test_lines}) == 2 == len(test_lines) // 50


def test_very_frequent_line_is_assigned_to_the_largest_split():
    for seed in range(20):
        assert "yes" in tg.split(LINES + ["yes"] * 500, seed=seed).train


def test_duplicates_are_compared_by_tokens_and_output_verbatim():
    lines = LINES + [f"LINE  {i} " for i in range(1000)]
    test_lines = tg.split(lines, lowercase=True).test
    assert [line.lower().split() for line in test_lines[100:]] == [
        line.split() for line in test_lines[:100]
    ]
    assert set(test_lines) < set(lines)


def test_assignment_is_independent_of_read_block_size(write_file, monkeypatch):
    lines = [*LINES, "long " * 9000, *LINES[::3], "long " * 9000]
    expected = tg.split(lines, seed=3)
    assert expected.test[:3] == ["line 8", "line 10", "line 14"]
    monkeypatch.setattr(reading, "_HEAD_BYTES", 256)
    monkeypatch.setattr(reading, "BLOCK_BYTES", 2048)
    assert tg.split(write_file("t", "\n".join(lines)), seed=3) == expected


def test_split_command_writes_files_and_never_overwrites(cli, write_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = write_file("corpus.txt", "\ufeff" + "\r\n\r\n".join(LINES))
    result = json.loads(cli("split", text, "--json").stdout)
    assert result["dev"] == {"path": "corpus.dev.txt", "lines": 100}
    for name, lines in tg.split(LINES)._asdict().items():
        assert (tmp_path / f"corpus.{name}.txt").read_bytes().decode() == "\n".join([*lines, ""])
    assert "the file exists" in cli("split", text, "--seed", 1).messages[0]
    assert cli("split", text, "-o", tmp_path, "--shares", 9, 0, 1).status == 0
    assert [(tmp_path / f"{name}.txt").exists() for name in ("train", "dev")] == [True, False]
    assert "also an input" in cli("split", tmp_path / "train.txt", "-o", tmp_path).messages[0]


@pytest.mark.parametrize(
    ("lines", "options", "message"),
    [
        (["same"] * 100, {}, "too few distinct lines"),
        (LINES, {"block": 900}, "too few distinct blocks"),
        ([""], {}, "no words"),
        (LINES, {"shares": (1, 1)}, "three shares"),
        (LINES, {"shares": (0, 1, 1)}, "share of train"),
        (LINES, {"shares": (1, -1, 1)}, "share of dev"),
    ],
)
def test_invalid_arguments_are_rejected(lines, options, message):
    with pytest.raises(tg.TallygramError, match=message):
        tg.split(lines, **options)

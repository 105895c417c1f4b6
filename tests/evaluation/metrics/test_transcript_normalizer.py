"""Ignored words, replacements, hyphens and the user's function, in WER and CER."""

import json
import re

import pytest
from fuzzing import fuzz_parser

import tallygram as tg


def get_normalized_text(text, **options):
    """Return `text` as WER scores it, and check that the faster path without alignment agrees."""
    result = tg.evaluate(
        "wer", [f"{text} end"], {"a": [""], "b": [f"{text} end"]}, error_analysis=True, **options
    )
    normalized_text = result.differing_items[0].output_a
    plain_options = {"remove_markers": False, "normalize": None}
    expected = tg.evaluate("wer", [normalized_text], [""], **plain_options).systems[0].details
    assert tg.evaluate("wer", [f"{text} end"], [""], **options).systems[0].details == expected
    return normalized_text.removesuffix("end").strip()


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("uh well-known Um", {}, "uh well-known Um"),
        ("uh huh um, Uh", {"ignore_words": {"uh", "um"}}, "huh um, Uh"),
        ("Uh a", {"ignore_words": ["UH"], "lowercase": True}, "a"),
        (
            "um, [noise]. noise",
            {"ignore_words": ["um", "[noise]"], "remove_punctuation": True},
            "noise",
        ),
        ("e\u0301h a", {"ignore_words": ["éh"]}, "a"),
        ("a-b th- 4-5 -3 x\u2011y", {"split_hyphens": True}, "a b th 4 5 -3 x y"),
        ("uh-huh huh", {"ignore_words": ["uh-huh"], "split_hyphens": True}, "huh"),
        ("gonna gonnas", {"replacements": {"gonna": "going to"}}, "going to gonnas"),
        ("a b a", {"replacements": {"a": "b", "b": "a"}}, "b a b"),
        ("a b c a", {"replacements": {"a": "1", "a b": "2", "b c": "3"}}, "2 c 1"),
        ("you know you", {"replacements": {"you know": ""}}, "you"),
        (
            "we're, were",
            {"replacements": {"we're": "we are"}, "remove_punctuation": True},
            "we are were",
        ),
        ("umm a", {"replacements": {"umm": "um"}, "ignore_words": ["um"]}, "a"),
        (
            "a_b uh",
            {"normalize": lambda line: line.replace("_", " "), "ignore_words": ["b"]},
            "a uh",
        ),
    ],
)
def test_normalization_steps(text, options, expected):
    assert get_normalized_text(text, **options) == expected


def test_a_table_may_have_only_deletions(write_file):
    assert (
        get_normalized_text("you know a", replacements=write_file("r.tsv", "you know\t\n")) == "a"
    )


def test_cer_counts_no_space_for_a_deleted_word():
    (system,) = tg.evaluate(
        "cer", ["a uh b-c"], ["a b d"], ignore_words=["uh"], split_hyphens=True
    ).systems
    assert system.details == {"errors": 1, "characters": 5}


def test_function_may_resolve_a_difference_in_case():
    result = tg.evaluate("wer", ["RED FOX"], ["red fox"], normalize=str.casefold)
    assert (result.systems[0].score, result.settings["normalize"]) == (0, "casefold")


def test_alternatives_are_normalized_once():
    options = {
        "alternatives": True,
        "replacements": {"a": "a a", "o k": "ok"},
        "ignore_words": ["uh"],
    }
    result = tg.evaluate("wer", ["a { o k / fine } { uh / x }", "a"], ["a ok", "a"], **options)
    assert result.systems[0].details == {"errors": 0, "words": 5}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("r.txt", "ok\tokay\nall right\talright\nyou know\t\n"),
        ("r.csv", "\ufeffFrom;To\r\nok;okay\r\n;\r\nall right;alright\r\nyou know;\r\n"),
        ("r.csv", "ok,okay\nall right,alright\nyou know,\n"),
        ("r.csv", "Title,,\nto,from,note\nokay,ok,a\nalright,all right,b\n,you know,c\n"),
        ("r.json", '{"ok": "okay", "all right": "alright", "you know": ""}'),
    ],
)
def test_rules_are_read_from_files_and_recorded(cli, write_file, name, content):
    texts = (
        write_file("ref", "uh okay all right re-do\n"),
        write_file("hyp", "ok you know alright re do\n"),
    )
    options = ["--replacements", write_file(name, content), "--split-hyphens"]
    options += ["--ignore-words", write_file("fillers.txt", "\ufeffum\r\n\r\nuh \r\n")]
    result = json.loads(cli("evaluate", "wer", *texts, *options, "--json").stdout)
    assert result["systems"][0]["details"] == {"errors": 0, "words": 4}
    assert [
        result["settings"][key] for key in ("ignore_words", "replacements", "split_hyphens")
    ] == [
        ["uh", "um"],
        {"ok": "okay", "all right": "alright", "you know": ""},
        True,
    ]
    assert "ignore words 'uh', 'um'" in cli("evaluate", "wer", *texts, *options).stdout


@pytest.mark.parametrize(
    ("option", "name", "content", "expected_message"),
    [
        ("ignore_words", "w.txt", "uh\nyou know\n", "line 2: 'you know' is more than one word"),
        ("ignore_words", "w.txt", "uh,um\n", "more than one word"),
        ("ignore_words", "w.csv", "uh,3\num,4\n", "has 2 columns"),
        ("replacements", "r.txt", "ok okay\ngonna going to\n", "line 2: .* not a pair of words"),
        ("replacements", "r.txt", "gonna,going to\n", "suffix .csv"),
        ("replacements", "r.tsv", "a\tb\na\tc\n", "line 2: 'a' has two different"),
        ("replacements", "r.tsv", "a\tb\tc\n", "expected 2 columns, found 3"),
        ("replacements", "r.json", '["a"]', "must map each word"),
        ("replacements", "r.json", "{", "not valid JSON"),
    ],
)
def test_ambiguous_rule_files_are_rejected(write_file, option, name, content, expected_message):
    with pytest.raises(tg.TallygramError, match=expected_message):
        tg.evaluate("wer", ["a"], ["a"], **{option: write_file(name, content)})


@pytest.mark.parametrize(
    ("metric", "options", "expected_message"),
    [
        ("wer", {"normalize": str.split}, "normalize must return a string"),
        ("wer", {"normalize": "whisper"}, "normalize must be a function"),
        ("wer", {"replacements": {"A": "x", "a": "y"}, "lowercase": True}, "to both 'x' and 'y'"),
        ("wer", {"ignore_words": ["a"]}, "normalization leaves some text"),
        ("bleu", {"split_hyphens": True}, "wer, cer"),
    ],
)
def test_invalid_options_are_rejected(metric, options, expected_message):
    with pytest.raises(tg.TallygramError, match=expected_message):
        tg.evaluate(metric, ["a"], ["a"], **options)


@pytest.mark.fuzz
@pytest.mark.parametrize("name", ["rules.txt", "rules.csv", "rules.json", "rules.jsonl"])
def test_fuzz_rule_files(write_file, name):
    def parse(data):
        option = "replacements" if len(data) % 3 else "ignore_words"
        tg.evaluate("cer", ["a"], ["a"], **{option: write_file(name, data)})

    fuzz_parser(
        parse, ["uh\num\n", "from,to\nb c,d\n", "b\tc d\ne\t\n", '{"from": "c", "to": "d"}']
    )


def test_normalized_published_transcripts_match_jiwer(data_directory):
    jiwer = pytest.importorskip("jiwer")
    paths = [
        data_directory / f"eval/asr/{name}.txt" for name in ("ref", "hyp.google", "hyp.amazon")
    ]
    ignored_words = {
        "uh",
        "um",
        *re.findall(r"<\w+>", " ".join(path.read_text() for path in paths)),
    }

    def read_normalized_lines(path):
        rows = (
            line.replace("-", " ").split()[1:] for line in sorted(path.read_text().splitlines())
        )
        return [" ".join(word for word in row if word not in ignored_words) for row in rows]

    gold, *outputs = map(read_normalized_lines, paths)
    result = tg.evaluate("wer", paths[0], paths[1:], ignore_words=ignored_words, split_hyphens=True)
    expected = [jiwer.wer(gold, output) for output in outputs]
    assert [system.score for system in result.systems] == pytest.approx(expected)
    assert [system.rank for system in result.systems] == [1, 2]
    assert [system.rank for system in tg.evaluate("wer", paths[0], paths[1:]).systems] == [2, 1]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("rules.csv", "Replacements,\nok,okay\n"),
        ("rules.csv", "spelling rules,\n,\nok,okay\n"),
        ("rules.tsv", "# my rules\t\nok\tokay\n"),
    ],
)
def test_a_title_is_not_read_as_a_deletion(write_file, name, content):
    with pytest.raises(tg.TextError, match="may be a title or a phrase to delete"):
        get_normalized_text("ok", replacements=write_file(name, content))


def test_the_first_rule_may_be_a_deletion(write_file):
    path = write_file("rules.csv", "uh,\nok,okay\n")
    assert get_normalized_text("uh ok", replacements=path) == "okay"


def test_rules_in_a_code_fence_are_not_read_as_deletions(write_file):
    path = write_file("rules.csv", "```csv\nfrom,to\ngonna,going to\nok,okay\nuh,\n```\n")
    with pytest.raises(tg.TextError, match="expected 2 columns"):
        get_normalized_text("ok", replacements=path)

"""Markers, subwords, case, scripts and alternatives in the input of WER, CER, BLEU and chrF."""

import json
import random
import re
import shutil
import signal
import subprocess
from functools import cache
from itertools import product

import pytest
import sacrebleu
from fuzzing import fuzz_parser
from pytest import approx  # noqa: PT013

import tallygram as tg
from tallygram.evaluation.metrics import edit_distance
from tallygram.evaluation.metrics.alternatives import resolve_alternatives
from tallygram.evaluation.readers.items import Items


def compute_score(metric, gold, output, **options):
    return tg.evaluate(metric, gold, output, **options).systems[0].score


@pytest.mark.parametrize("metric", ["wer", "cer"])
@pytest.mark.parametrize(
    "line", ["<s> red fox </s>", "<S>red fox</S>", "<|en|> red fox<|endoftext|> <pad> [PAD]"]
)
def test_error_rates_remove_markers(write_file, metric, line):
    gold, output = write_file("r", f"{line} (u1)\n"), write_file("h", "red fox (u1 -310)\n")
    result = tg.evaluate(metric, gold, output)
    assert (result.systems[0].score, result.settings["remove_markers"]) == (0, True)
    assert compute_score(metric, ["red fox"], [line]) == 0
    assert compute_score(metric, gold, output, remove_markers=False) > 0


def test_bleu_requires_an_explicit_option_for_markers():
    gold, output = ["the red fox ran off"], ["<s> the red fox ran off </s>"]
    with pytest.raises(tg.TextError, match=r"--remove-markers.*--no-remove-markers"):
        compute_score("bleu", gold, output)
    assert compute_score("bleu", gold, output, remove_markers=True) == approx(100)
    expected = sacrebleu.corpus_bleu(output, [gold]).score
    assert compute_score("bleu", gold, output, remove_markers=False) == approx(expected)


@pytest.mark.parametrize(("metric", "perfect_score"), [("bleu", 100), ("chrf", 100), ("wer", 0)])
@pytest.mark.parametrize(
    "line",
    [
        "the night@@ ingale sings caf@@ é .",
        "▁the ▁night ingale ▁sings ▁caf é ▁.",
        "the night ##ingale sings caf ##é .",
        "the Ġnight ingale Ġsings Ġcaf Ã© Ġ.",
    ],
)
def test_subwords_require_an_explicit_option(metric, perfect_score, line):
    gold = ["the nightingale sings café ."]
    with pytest.raises(tg.TextError, match=r"--merge-subwords.*--no-merge-subwords"):
        compute_score(metric, gold, [line])
    assert compute_score(metric, gold, [line], merge_subwords=True) == approx(perfect_score)
    assert compute_score(metric, gold, [line], merge_subwords=False) != approx(perfect_score)


@pytest.mark.parametrize(
    "line",
    [
        "@@ -1,3 +1,4 @@ def main",
        "see ## Usage and ### Notes",
        "Jien mort il-belt ma Ġanni dalgħodu kmieni",
        "He wrote 今天天气很好 on the board",
        "今天 天气 很 好",
        "วันนี้ อากาศ ดี มาก",
        "ありがとう ござい ます",
        "오늘은 날씨가 좋습니다",
    ],
)
def test_ordinary_text_requires_no_option(line):
    assert compute_score("wer", [line], [line]) == 0


@pytest.mark.parametrize(
    ("metric", "gold", "output", "perfect_score"),
    [
        ("wer", "RED FOX", "red fox", 0),
        ("cer", "Рыжая лиса", "РЫЖАЯ ЛИСА", 0),
        ("bleu", "THE RED FOX RAN", "the red fox ran", 100),
    ],
)
def test_upper_case_in_one_input_requires_an_explicit_option(metric, gold, output, perfect_score):
    with pytest.raises(tg.TextError, match=r"--lowercase.*--no-lowercase"):
        compute_score(metric, [gold], [output])
    assert compute_score(metric, [gold], [output], lowercase=True) == approx(perfect_score)
    assert compute_score(metric, [gold], [output], lowercase=False) != approx(perfect_score)


@pytest.mark.parametrize(
    ("metric", "language", "perfect_score"),
    [("wer", "tr", 0), ("cer", "az", 0), ("chrf", "tr-TR", 100), ("accuracy", "TUR", 1)],
)
def test_turkic_lowercasing_requires_a_language(metric, language, perfect_score):
    gold, output = ["Işık İzmir", "I\u0307ki"], ["ışık izmir", "iki"]
    with pytest.raises(tg.TextError, match=r"--language tr.*--language en"):
        compute_score(metric, gold, output, lowercase=True)
    result = tg.evaluate(metric, gold, output, lowercase=True, language=language)
    assert (result.systems[0].score, result.settings["language"]) == (
        approx(perfect_score),
        language,
    )


def test_language_must_be_a_valid_code_and_requires_lowercase():
    assert compute_score("wer", ["Işık"], ["ışık"], lowercase=True, language="en") == 1
    with pytest.raises(tg.OptionError, match="ISO 639"):
        compute_score("wer", ["a"], ["a"], lowercase=True, language="turkish")
    with pytest.raises(tg.OptionError, match="Pass --lowercase too"):
        compute_score("wer", ["a"], ["a"], language="tr")


@pytest.mark.parametrize(
    ("gold", "output", "expected"),
    [
        ("up 3.5% to -2", "up 35 to 2", 0.5),
        ("at 10:30, add 1/2", "at 1030 add 12", 0.5),
        ("by .5 or 4-5", "by 5 or 45", 0.5),
        ("(-2), 3.5. COVID-19 ...7 - 8!", "-2 3.5 COVID19 7 8", 0),
    ],
)
def test_punctuation_in_numbers_is_kept(gold, output, expected):
    assert compute_score("wer", [gold], [output], remove_punctuation=True) == expected


@pytest.mark.parametrize(
    "lines",
    [
        ["今天天气很好", "他每天上班", "我们去公园"],
        ["วันนี้อากาศดีมาก ฉันไปตลาดทุกวัน"],
        ["ខ្ញុំស្រឡាញ់ភាសាខ្មែរ"],
        ["ຂ້ອຍໄປຕະຫຼາດທຸກມື້"],
        ["ကျွန်တော်ကျောင်းသွားတယ်"],
        ["今日はとてもいい天気ですね"],
        ["我们今天去看 NBA 比赛了"],
        ["an english line here"] * 300 + ["我们今天下午去图书馆"] * 300,
    ],
    ids=["zh", "th", "km", "lo", "my", "ja", "code switching", "late in the file"],
)
def test_text_without_spaces_requires_an_explicit_option(lines):
    with pytest.raises(tg.TextError, match=r"--tokenizer zh.*char.*--tokenizer 13a"):
        compute_score("bleu", lines, lines)
    assert compute_score("bleu", lines, lines, tokenizer="char") == approx(100)
    expected = sacrebleu.corpus_bleu(lines, [lines]).score
    assert compute_score("bleu", lines, lines, tokenizer="13a") == approx(expected)
    with pytest.raises(tg.TextError, match=r"cer with --ignore-spaces.*--allow unsegmented"):
        compute_score("wer", lines, lines)
    assert compute_score("wer", lines, lines, allow="unsegmented") == 0


def test_cer_with_one_input_segmented_requires_an_explicit_option(cli, write_file):
    paths = (
        write_file("r", "今天天气很好\n他每天上班\n"),
        write_file("h", "今天 天气 很 好\n他\u3000每天 下班\n"),
    )
    assert re.search(
        "--ignore-spaces.*--no-ignore-spaces", cli("evaluate", "cer", *paths).messages[0]
    )
    result = json.loads(cli("evaluate", "cer", *paths, "--ignore-spaces", "--json").stdout)
    assert (result["systems"][0]["score"], result["settings"]["ignore_spaces"]) == (1 / 11, True)
    assert compute_score("cer", *paths, ignore_spaces=False) == 6 / 11
    with pytest.raises(tg.TextError, match="no spaces between words"):
        compute_score("wer", *reversed(paths))


def test_blank_references_are_treated_as_missing(write_file):
    first = ["the grey owl sleeps in the old barn all day", "a brown wren sings on the wall"]
    first.append("the old fox runs to the wood at night")
    second = [None, "a small wren sings on the stone wall", None]
    output = ["the grey owl sleeps", "a brown wren sings on the stone wall", "the old fox"]
    paths = write_file("r1", "\n".join(first)), write_file("r2", f"\n{second[1]}\n \n")
    for gold, other in (paths, reversed(paths)):
        assert compute_score("bleu", gold, output, references=[other]) == approx(44.93, abs=0.005)
    expected = sacrebleu.corpus_chrf(output, [first, second]).score
    assert compute_score("chrf", paths[0], output, references=[paths[1]]) == approx(expected)


@pytest.mark.parametrize("metric", ["bleu", "chrf"])
def test_empty_references_require_the_allow_option(metric):
    with pytest.raises(tg.TextError, match="--allow empty-references"):
        compute_score(metric, ["", " "], ["a", "b"])
    result = tg.evaluate(metric, ["", " "], ["a", "b"], allow=["empty-references"])
    assert (result.systems[0].score, result.settings["allow"]) == (0, ["empty-references"])


@pytest.mark.parametrize(
    ("gold", "output", "expected"),  # sclite's numbers of errors and reference words
    [
        ("we { okay / ok } go", "we ok go", (0, 3)),
        ("x { a / @ } y", "x y", (0, 2)),
        ("x { a / @ } y", "x z y", (1, 2)),
        ("x {a/b} y", "x b y", (0, 3)),
        ("x @ y", "x y", (0, 2)),
        ("x { c / a b } y", "x a y", (1, 4)),
        ("x { @ / a b } y", "x a y", (1, 4)),
        ("x { a / { b / c d } } y", "x c d y", (0, 4)),
        ("x a y", "x { b / a } y", (0, 3)),
        ("x {laugh} a / b y", "x laugh a / b y", (0, 6)),
        ("x { a / } y", "x y", (1, 3)),
    ],
)
def test_alternatives_in_trn(write_file, gold, output, expected):
    paths = write_file("r.trn", f"{gold} (s_1)\n"), write_file("h.trn", f"{output} (s_1)\n")
    details = tg.evaluate("wer", *paths).systems[0].details
    assert (details["errors"], details["words"]) == expected


def test_alternatives_outside_trn_require_an_explicit_option():
    gold, output = ["we { Okay / OK } go"], ["we ok go"]
    with pytest.raises(tg.TextError, match=r"--alternatives.*--no-alternatives"):
        compute_score("wer", gold, output)
    assert compute_score("cer", gold, output, alternatives=True, lowercase=True) == 0
    assert compute_score("wer", gold, output, alternatives=False) == 5 / 7
    with pytest.raises(tg.TextError, match=r"item 1: .* has a \{ without a \}"):
        compute_score("wer", ["a { b"], output, alternatives=True)
    with pytest.raises(tg.TextError, match="exceeds the limit"):
        compute_score("wer", ["@" + " a" * 9000], ["a " * 9000], alternatives=True)


def generate_alternatives(seed):
    """Return random slots (lists of alternatives), their sclite notation, and a hypothesis."""
    rng = random.Random(seed)

    def generate_phrase(min_length):
        return " ".join(rng.choices("abcdefgh", k=rng.randint(min_length, 2))) or "@"

    slots = [[generate_phrase(0) for _ in range(rng.randint(2, 3))] for _ in range(3)]
    slots.insert(rng.randrange(4), [generate_phrase(1)])
    words = " ".join(map(rng.choice, slots)).replace("@", "").split()
    edited = (word if rng.random() < 0.7 else generate_phrase(0) for word in words)
    reference = " ".join(f"{{ {' / '.join(slot)} }}" for slot in slots)
    return slots, reference, " ".join(edited).replace("@", "")


@cache
def compute_sclite_cost(reference, hypothesis):
    """Return the edit cost with sclite's weights: 4 per substitution and 3 per gap."""
    if not (reference and hypothesis):
        return 3 * (len(reference) + len(hypothesis))
    return min(
        compute_sclite_cost(reference[1:], hypothesis[1:]) + 4 * (reference[0] != hypothesis[0]),
        compute_sclite_cost(reference[1:], hypothesis) + 3,
        compute_sclite_cost(reference, hypothesis[1:]) + 3,
    )


def test_alternatives_equal_exhaustive_search():
    for seed in range(100):
        slots, reference, hypothesis = generate_alternatives(seed)
        inputs = Items("reference", [reference]), Items("hypothesis", [hypothesis])
        actual = resolve_alternatives(*inputs, str)[0].values[0].replace(" ", "")
        paths = (re.sub("[@ ]", "", "".join(path)) for path in product(*slots))
        costs = {path: compute_sclite_cost(path, hypothesis.replace(" ", "")) for path in paths}
        assert costs[actual] == min(costs.values())


def test_alternatives_equal_sclite(write_file):
    if not shutil.which("sctk"):
        pytest.skip("sctk is not on PATH")
    pairs = [generate_alternatives(seed)[1:] for seed in range(200)]
    gold, output = (
        write_file(
            name, "".join(f"{pair[input_index]} (s_{index})\n" for index, pair in enumerate(pairs))
        )
        for input_index, name in enumerate(["r.trn", "h.trn"])
    )
    command = ["sctk", "sclite", "-r", gold, "trn", "-h", output, "trn", "-i", "spu_id"]
    report = subprocess.check_output([*command, "-o", "pra", "stdout"], text=True)
    # Each row counts the correct words, substitutions, deletions and insertions.
    rows = [list(map(int, row.split())) for row in re.findall(r"#I\) (.*)", report)]
    expected = [(sum(row[1:]), sum(row[:3])) for row in rows]
    actual = []
    for reference, hypothesis in pairs:
        details = (
            tg.evaluate("wer", [reference], [hypothesis], alternatives=True).systems[0].details
        )
        actual.append((details["errors"], details["words"]))
    assert actual == expected


@pytest.mark.fuzz
def test_fuzz_alternatives_and_subwords(write_file):
    def parse(data):
        path = write_file("r", data)
        options = {"merge_subwords": True, "remove_punctuation": True, "format": "lines"}
        tg.evaluate("wer", path, ["a b c", "d"], alternatives=True, **options)

    fuzz_parser(parse, ["a { b / { c d / @ } } -3.5%\n<s> d </s>\n", "a@@ b {c/@}\n▁d ##e Ġf\n"])


def test_child_process_gives_the_same_edits(monkeypatch):
    arguments = "cer", ["kitten", "abc"], ["sitting", "b"]
    expected = tg.evaluate(*arguments, error_types=True).systems
    monkeypatch.setattr(edit_distance, "_MAX_IN_PROCESS_CELLS", 0)
    assert tg.evaluate(*arguments, error_types=True).systems == expected


@pytest.mark.parametrize("error_types", [False, True])
def test_interrupt_kills_a_long_alignment(monkeypatch, error_types):
    processes = []

    class InterruptingPopen(subprocess.Popen):
        def communicate(self, *arguments):
            processes.append(self)
            if len(processes) == 10:
                raise KeyboardInterrupt  # A background job ignores a real SIGINT.
            return super().communicate(*arguments)

    monkeypatch.setattr(subprocess, "Popen", InterruptingPopen)
    gold, output = (random.Random(seed).randbytes(1_000_000).hex() for seed in (0, 1))
    with pytest.raises(KeyboardInterrupt):
        compute_score("cer", [gold], [output], error_types=error_types)
    assert processes[0].returncode == -signal.SIGKILL

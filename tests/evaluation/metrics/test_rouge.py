"""ROUGE, compared with rouge-score and with manual counts in other scripts."""

import json
import random
import sys

import numpy as np
import pytest
from pytest import approx  # noqa: PT013
from rapidfuzz.distance import LCSseq

import tallygram as tg
from tallygram.evaluation.metrics import rouge
from tallygram.evaluation.metrics.subsequences import compute_lcs_lengths
from tallygram.evaluation.sequences import encode_words

METRICS = ("rouge1", "rouge2", "rougeL")
WORDS = "The cats cat was running runs; dying die, U.S. 3.5 don't skies sky _a_ generously - is"


def make_lines(seed, words=WORDS, max_length=12, line_count=60):
    rng = random.Random(seed)
    return [
        " ".join(rng.choices(words.split(), k=rng.randrange(max_length))) for _ in range(line_count)
    ]


def compute_score(metric, gold, output, **options):
    return tg.evaluate(metric, gold, output, **options).systems[0].score


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    ("words", "options"),
    [
        (WORDS, {}),
        (WORDS, {"stem": True}),
        (f"{WORDS} Café naïve İs 猫", {"tokenizer": "ascii", "language": "en"}),
    ],
)
def test_scores_match_rouge_score(metric, words, options):
    rouge_scorer = pytest.importorskip("rouge_score.rouge_scorer")
    scorer = rouge_scorer.RougeScorer([metric], use_stemmer=options.get("stem", False))
    gold, output = make_lines(0, words), make_lines(1, words)
    expected = np.mean([scorer.score(*pair)[metric] for pair in zip(gold, output, strict=True)], 0)
    (system,) = tg.evaluate(metric, gold, output, **options).systems
    assert (system.details["precision"], system.details["recall"], system.score) == approx(expected)
    assert system.interval[0] < system.score < system.interval[1]


@pytest.mark.parametrize("metric", METRICS)
def test_the_best_of_several_references_counts(metric):
    scorer = pytest.importorskip("rouge_score.rouge_scorer").RougeScorer([metric])
    first, second, output = map(make_lines, range(3))
    rows = zip(first, second, output, strict=True)
    expected = np.mean([scorer.score_multi(row[:2], row[2])[metric].fmeasure for row in rows])
    assert compute_score(metric, first, output, references=[second]) == approx(expected)


def test_subsequence_lengths_match_rapidfuzz_across_blocks():
    first, second = (make_lines(seed, "a b c d", 400) for seed in (0, 1))
    expected = [LCSseq.similarity(a.split(), b.split()) for a, b in zip(first, second, strict=True)]
    assert compute_lcs_lengths(*encode_words([first, second])).tolist() == expected


@pytest.mark.parametrize(
    ("gold", "output", "options", "expected"),
    [
        ("Кошка спит.", "КОШКА «ест»", {}, 1 / 2),
        ("我喜欢GPT4。", "我 爱 gpt4", {}, 4 / 7),
        ("हिन्दी भाषा।", "हिन्दी बोली", {}, 1 / 2),
        ("กินข้าว", "กินน้ำ", {}, 2 * 2 / (5 + 4)),
        ("한국어 문장", "한국어 단어", {}, 1 / 2),
        ("Cafe\u0301 soft\u00adly", "café\u00a0softly", {}, 1),
        ("ISI İz", "ısı iz", {"language": "tr"}, 1),
        ("Die Katzen", "die Katze", {"language": "de", "stem": True}, 1),
        ("Red fox", "red fox", {"lowercase": False}, 1 / 2),
        ("喜欢 猫 .", "喜欢 狗 .", {"tokenizer": "none"}, 2 / 3),
    ],
)
def test_any_script_is_tokenized(gold, output, options, expected):
    if options.get("stem"):
        pytest.importorskip("nltk")
    assert compute_score("rouge1", [gold], [output], **options) == approx(expected)


def test_command_compares_systems_and_records_settings(cli, write_file):
    pytest.importorskip("nltk")
    gold = [f"a {line}" for line in make_lines(0)]
    paths = [
        write_file(name, "\n".join(lines))
        for name, lines in [("gold", gold), ("same", gold), ("other", ["a cat"] * 60)]
    ]
    result = json.loads(cli("evaluate", "rougel", *paths, "--stem", "--json").stdout)
    assert (result["metric"], result["settings"]["stem"]) == ("rougeL", True)
    assert (result["systems"][0]["score"], result["comparisons"][0]["significant"]) == (1, True)


def test_invalid_input_is_rejected(monkeypatch):
    with pytest.raises(tg.OptionError, match="no stemmer for language='zh'"):
        compute_score("rouge1", ["a"], ["a"], stem=True, language="zh")
    monkeypatch.setattr(rouge, "_MAX_LENGTH_PRODUCT", 3)
    with pytest.raises(tg.TextError, match="rougeL limits their product"):
        compute_score("rougeL", ["a b"], ["a b"])


def test_stemming_without_nltk_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "nltk.stem", None)
    with pytest.raises(tg.TallygramError, match=r"\[stem\]"):
        compute_score("rouge1", ["cats"], ["cats"], stem=True)

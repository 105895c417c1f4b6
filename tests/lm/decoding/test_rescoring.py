"""`rescore`, compared with the formula applied to `Model.score`."""

import json
import math
import random

import pytest
from fuzzing import fuzz_parser
from samples import make_zipf_lines

import tallygram as tg
from tallygram.lm.decoding.tuning import fit_weights

ROWS = [("u1", -1.0, "y x"), ("u2", -0.5, "x"), ("u1", -1.5, "x y"), ("u2", -9.0, "")]
EXPECTED_TEXTS = {"u1": "x y", "u2": "x"}


def format_rows(delimiter, line_end="\n"):
    return "".join(delimiter.join(map(str, row)) + line_end for row in ROWS)


def test_best_total_wins_in_each_list():
    rng, lines = random.Random(0), make_zipf_lines(3000, 30)
    model = tg.train(lines, 3)
    rows = [
        (rng.randrange(20), rng.gauss(0, 20), f"{line} {rng.choice(['', 'new'])}".strip())
        for line in lines
    ]

    def compute_total(row):
        _, score, text = row
        words = text.split()
        return (
            score + 0.4 * math.log(10) * model.score(text) + 2 * len(words) - 3 * ("new" in words)
        )

    expected = {str(key): text for key, _, text in sorted(rows, key=compute_total)}
    assert tg.rescore(model, rows, alpha=0.4, beta=2, oov_penalty=3).texts == expected
    costs = [(key, -score, text) for key, score, text in rows]
    result = tg.rescore(model, costs, alpha=0.4, beta=2, oov_penalty=3, lower_is_better=True)
    assert result.texts == expected


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("nbest.tsv", format_rows("\t")),
        ("nbest", "id\tscore\ttext\n" + format_rows("\t")),
        ("nbest.csv", "\ufeffA title\r\n\r\nID,Score,Text\r\n" + format_rows(",", "\r\n")),
        ("nbest.csv", "id;score;text\n" + format_rows(";").replace(".", ",")),
        (
            "nbest.jsonl",
            "".join(
                json.dumps({"text": text, "id": key, "score": score}) + "\n"
                for key, score, text in ROWS
            ),
        ),
    ],
)
def test_table_formats_give_the_same_result(sample_arpa_path, write_file, name, content):
    result = tg.rescore(sample_arpa_path, write_file(name, content), alpha=1)
    assert (result.texts, result.hypotheses, result.changed) == (EXPECTED_TEXTS, 4, 1)


@pytest.mark.parametrize("score_scale", [0.01, 1, 10])
def test_tuning_finds_weights_for_scores_of_any_scale(sample_arpa_path, score_scale):
    # The model must outweigh a score difference of 1, but not one of 8.
    rows, references = [], {}
    for index in range(20):
        difference, references[f"u{index}"] = (1, "x y") if index % 2 else (8, "y x")
        rows += [(f"u{index}", 0, "y x"), (f"u{index}", -difference * score_scale, "x y")]
    result = tg.rescore(sample_arpa_path, rows, tune=(rows, references), beta=0)
    assert (result.texts, result.beta) == (references, 0)
    assert [system.score for system in result.tuning.evaluation.systems] == [0.5, 0]


@pytest.mark.parametrize(
    ("sentence", "tokenizer", "scored_text"),
    [
        ("SIR WALTER DIDN'T GO", "whitespace", "SIR WALTER DIDN'T GO"),
        ("sir walter , didn't go", "whitespace", "sir walter , didn't go"),
        ("sir walter didn't go.", "words", "sir walter didn't go."),
        ("SIR WALTER DIDN'T GO", "chars", "SIR WALTER DIDN'T GO"),
    ],
)
def test_hypotheses_are_scored_in_the_case_and_punctuation_of_the_model(
    sentence, tokenizer, scored_text
):
    model = tg.train([sentence], 2, method="witten-bell", tokenizer=tokenizer)
    written_text = "“Sir Walter, didn't go.”"
    # The acoustic scores differ by 0.01, so the winner changes unless the model's scores are equal.
    for difference, expected in [(-0.01, written_text), (0.01, scored_text)]:
        rows = [("u1", 0, written_text), ("u1", difference, scored_text)]
        result = tg.rescore(model, rows, alpha=1, beta=1)
        assert (result.texts, result.normalized) == ({"u1": expected}, 1)


@pytest.mark.parametrize(
    ("reference", "hypothesis", "expected_metric", "expected_error_rate"),
    [
        ("X Y", "X, y.", "wer", 0),
        ("X, y.", "x y", "wer", 0),
        ("X, y.", "x, y!", "wer", 0.5),
        ("x y's", "x ys", "wer", 0.5),
        ("我们 去 北京", "我们去背京", "cer", 0.2),
    ],
)
def test_tuning_ignores_punctuation_and_segmentation_that_only_one_side_has(
    reference, hypothesis, expected_metric, expected_error_rate
):
    model = tg.train([hypothesis], 2, method="witten-bell")
    rows = [(index, 0, hypothesis) for index in range(3)]
    references = dict.fromkeys(["0", "1", "2"], reference)
    evaluation = tg.rescore(model, rows, tune=(rows, references)).tuning.evaluation
    assert evaluation.metric == expected_metric
    assert [system.score for system in evaluation.systems] == [expected_error_rate] * 2


def test_removing_punctuation_keeps_chinese_words_whole():
    model = tg.train(["我们 去 北京"], 2, method="witten-bell")
    rows = [("u1", 0, "我们 去 北京"), ("u1", 0.01, "我们 去 北京。")]
    assert tg.rescore(model, rows, alpha=1).texts == {"u1": "我们 去 北京。"}


def test_tuning_rejects_references_of_other_utterances():
    texts = [f"a{index} b{index} c{index}" for index in range(12)]
    model = tg.train(texts, 2, method="witten-bell")
    rows = [(index, 0, text) for index, text in enumerate(texts)]
    assert tg.rescore(model, rows, tune=(rows, texts)).changed == 0
    with pytest.raises(tg.TextError, match="WER without a model is 100%"):
        tg.rescore(model, rows, tune=(rows, texts[::-1]))
    with pytest.raises(tg.TextError, match="must have the same ids") as error_info:
        tg.rescore(model, rows, tune=(rows, {str(key): "a0" for key in range(13)}))
    assert "--missing" not in str(error_info.value)


def test_fit_weights_descends_to_a_minimum_between_coarse_points():
    axes = [range(15), range(11)]
    assert fit_weights(lambda x, y: (x - 11) ** 2 + (y - 3) ** 2, axes, (3, 3)) == (11, 3)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (format_rows("\t"), {}, "--alpha"),
        ("u1\t-1\tx\nu1\tnan\ty\n", {"alpha": 1}, "line 2: expected an id, a finite score"),
        ("u1\tx y\t-1\n", {"alpha": 1}, "line 1: expected an id, a finite score"),
        ("id\tcost\ttext\nu1\t1\tx\n", {"alpha": 1}, "columns named id, score and text"),
        ("u1\t-1\tother words\n", {"alpha": 1}, "unknown to the model"),
    ],
)
def test_invalid_input_is_rejected(sample_arpa_path, write_file, content, options, message):
    with pytest.raises(tg.TallygramError, match=message):
        tg.rescore(sample_arpa_path, write_file("nbest.tsv", content), **options)


def test_command_tunes_and_writes_lines_or_json(cli, sample_arpa_path, write_file):
    nbest, references = write_file("n.tsv", format_rows("\t")), write_file("ref", "u1 x y\nu2 x\n")
    arguments = ("rescore", sample_arpa_path, "-", "--tune", nbest, references)
    assert cli(*arguments, stdin=nbest.read_bytes()).stdout == "u1 x y\nu2 x\n"
    summary = json.loads(cli(*arguments, "--json", stdin=nbest.read_bytes()).stdout)
    assert summary["transcripts"][0] == {"id": "u1", "text": "x y"}
    assert summary["tuning"]["systems"][1]["score"] == 0


def test_fuzzed_tables_give_texts_or_errors(sample_arpa_path, write_file):
    model = tg.load(sample_arpa_path)
    seeds = [format_rows("\t"), '{"id": 1, "score": -2, "text": "x"}\n']
    fuzz_parser(
        lambda data: tg.rescore(model, write_file("nbest", data), alpha=1, threads=1), seeds
    )

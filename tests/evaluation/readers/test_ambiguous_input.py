"""Ambiguous input gives the right score, or an error naming an option per interpretation."""

import codecs
import gzip
import json
import re
import shlex
import subprocess
import sys
import zipfile
lazy import resource

import pytest
from pytest import approx  # noqa: PT013

import tallygram as tg
from tallygram.evaluation.metrics.registry import METRICS


@pytest.fixture
def evaluate(cli, write_file):
    """Evaluate files, given as paths or as names and contents. Return the JSON or the error."""

    def run_command(metric, files, options=""):
        paths = [write_file(*file) for file in files.items()] if isinstance(files, dict) else files
        status, out, messages = cli("evaluate", metric, *paths, "--json", *shlex.split(options))
        return messages[-1] if status else json.loads(out)

    return run_command


def get_scores(result):
    assert isinstance(result, dict), result
    return [system["score"] for system in result["systems"]]


def format_numbered_lines(labels, template="{} {}\n", start=0, step=1):
    return "".join(template.format(start + step * n, label) for n, label in enumerate(labels))


TEN_ONES, ZEROS = [1] * 10 + [0] * 90, [0] * 100
REFERENCES = ["the owl sleeps in a barn", "an owl sleeps in the barn"]

# A metric, its files and their scores.
UNAMBIGUOUS = {
    "numbered labels": (
        "f1",
        {"gold": format_numbered_lines(TEN_ONES), "output": format_numbered_lines(ZEROS)},
        [9 / 19],
    ),
    "numbered labels with commas": (
        "f1",
        {
            "gold": format_numbered_lines(TEN_ONES, "{},{}\n"),
            "output.csv": format_numbered_lines(ZEROS, "{},{}\n"),
        },
        [9 / 19],
    ),
    "numbered scores": ("mean", {"s": format_numbered_lines([0.5, 1, 0], "{}\t{}\n", 1)}, [0.5]),
    "numbers on one side": ("wer", {"ref": "15 elm\n50 oak\n", "hyp": "ten elm\nsix oak\n"}, [0.5]),
    "no spaces": ("chrf", dict.fromkeys(["ref", "hyp"], "第1天很好\n第2天 下雨\n第三天\n"), [100]),
    "ordinals": ("wer", {"ref": "1st row\n2nd row\n", "hyp": "first row\n2nd row\n"}, [0.25]),
    "series": ("accuracy", {"gold.csv": ",0\n0,a\n1,b\n", "output.csv": ",0\n1,b\n0,b\n"}, [0.5]),
    "series of numbers": (
        "accuracy",
        {"gold.csv": ",0\n0,0\n1,1\n", "output.csv": ",0\n0,1\n1,1\n"},
        [0.5],
    ),
    "series of scores": ("mean", {"s.csv": ",0\n0,0.9\n1,0.8\n"}, [0.85]),
    "quoted empty cells": (
        "wer",
        {"ref.csv": 'text\na b\n""\nc d\n', "hyp.csv": 'text\na b\nc d\n""\n'},
        [1],
    ),
    "quoted empty first cell": ("wer", {"ref.csv": 'ref\n""\na b\n', "hyp": "x\na b\n"}, [0.5]),
    "weak system": (
        "accuracy",
        {"table.csv": "gold,bert,weak\na,a,a\nb,b,x\na,a,x\nb,b,x\na,b,x\n"},
        [0.8, 0.2],
    ),
    "weak system beside a baseline": (
        "accuracy",
        {"table.csv": "gold,baseline,weak,city\na,a,b,Rome\nb,b,x,Oslo\n"},
        [1, 0],
    ),
    "low-accuracy transcripts": (
        "wer",
        {"table.csv": "ref,big,tiny\na b c d,a b c d,a x y z\n"},
        [0, 0.75],
    ),
    "labels named like columns": (
        "accuracy",
        {"gold": "reference\nbaseline\nreference\n", "output": "baseline\nbaseline\nreference\n"},
        [2 / 3],
    ),
    "long table": (
        "mean",
        {"table.csv": "model,id,score\nx,1,1\ny,2,0\nx,2,1\ny,1,1\n"},
        [1, 0.5],
    ),
    "long table of labels": (
        "accuracy",
        {"table.csv": "id,model,gold,pred\n1,x,a,a\n2,x,b,b\n2,y,b,a\n1,y,a,a\n"},
        [1, 0.5],
    ),
    "one object of ids": ("mean", {"s.json": '{"q1": 1, "q2": 0}'}, [0.5]),
    "sizes beside the output": ("accuracy", {"table.csv": "gold,pred,output_tokens\n1,1,1\n"}, [1]),
    "repeated ids on lines": ("mean", {"s": "u1 1\nu1 1\nu1 1\nu2 0\n"}, [0.5]),
    "unequal repeats": (
        "mean",
        {"table.csv": "id,epoch,score\na,1,1\na,2,1\na,3,1\nb,1,0\n"},
        [0.5],
    ),
    "sclite scores": ("wer", {"ref": "red fox (u1)\n", "hyp": "red fox (u1 -310)\n"}, [0]),
    "sclite comments and case": (
        "wer",
        {
            "ref.trn": ";; note (x)\na b (SPK_1)\nc d (spk_2)\n",
            "hyp": "c x (SPK_2 -1.5)\na b (spk_1)\n",
        },
        [0.25],
    ),
    "ids and spaces in a csv file": (
        "f1",
        {"gold.csv": format_numbered_lines(TEN_ONES), "output.csv": format_numbered_lines(ZEROS)},
        [9 / 19],
    ),
    "kaldi lines in a tsv file": (
        "wer",
        {"ref.tsv": "utt1 a b c d\nutt2 e f g h\n", "hyp.tsv": "utt2 e f g h\nutt1 a b c x\n"},
        [1 / 8],
    ),
    "series in a txt file": (
        "accuracy",
        {"gold.txt": ",0\n0,a\n1,b\n", "output.txt": ",0\n0,a\n1,a\n"},
        [0.5],
    ),
    "first words with digits": (
        "wer",
        {"ref": "mp3 files play\nb12 is good\n", "hyp": "mp4 files play\nb6 is good\n"},
        [1 / 3],
    ),
    "repeated first word with a digit": (
        "wer",
        {"ref": "mp3 files play\nmp3 is old\n", "hyp": "mp3 files play\nmp3 is cold\n"},
        [1 / 6],
    ),
    "words in parentheses": (
        "wer",
        {
            "ref": "he left (again)\nhi (laughs)\nso on\n",
            "hyp": "he left (again)\nhi (laughs)\nso\n",
        },
        [1 / 7],
    ),
    "short ids before tabs": ("wer", {"ref": "s10\ta\ns25\tb\n", "hyp": "s25\tb\ns10\tx\n"}, [0.5]),
    "integer answers": ("accuracy", {"table.csv": "gold,weak\n18,18\n3,4\n70,7\n5,9\n"}, [0.25]),
    "integer scores beside ids": (
        "mean",
        {"table.csv": "id,a,b\nx,2,40\ny,3,40\nz,4,40\n"},
        [3, 40],
    ),
    "short trn lines in a csv file": (
        "wer",
        {"ref.csv": "a (u1)\nb (u2)\n", "hyp": "x (u2)\na (u1)\n"},
        [0.5],
    ),
    "mean as a word": ("mean", {"table.csv": "word,score\ncat,1\nmean,2\ndog,6\n"}, [3]),
    "average as a category": (
        "mean",
        {"table.csv": "level,score\naverage,1\nhard,0\nhard,0\naverage,1\n"},
        [0.5],
    ),
    "distinct integer scores": (
        "mean",
        {"table.csv": "big,tiny\n71,64\n68,65\n80,59\n"},
        [73, 188 / 3],
    ),
    "utf-16": (
        "wer",
        {"ref": "é b\n", "hyp": codecs.BOM_UTF16_LE + "é x\r\n".encode("utf-16-le")},
        [0.5],
    ),
    "utf-16 table": ("accuracy", {"table.csv": "gold\tpred\r\né\té\r\n".encode("utf-16")}, [1]),
    "utf-16 ids": ("wer", {"ref": "u1 é\nu2 b\n".encode("utf-16"), "hyp": "u2 b\nu1 é\n"}, [0]),
}


@pytest.mark.parametrize(("metric", "files", "expected"), UNAMBIGUOUS.values(), ids=UNAMBIGUOUS)
def test_unambiguous_input_requires_no_option(evaluate, metric, files, expected):
    assert get_scores(evaluate(metric, files)) == approx(expected)


# A metric, its files, and the scores under each option that the error must name.
AMBIGUOUS = {
    "house numbers": (
        "wer",
        {
            "ref": "15 elm road\n50 elm road\n10 oak road\n",
            "hyp": "50 elm road\n15 elm road\n10 oak road\n",
        },
        {"--format lines": [2 / 9], "--format ids": [0]},
    ),
    "ratings": (
        "accuracy",
        {"gold": "1 star\n2 stars\n3 stars\n", "output": "1 star\n3 stars\n2 stars\n"},
        {"--format lines": [1 / 3]},
    ),
    "numeric ids with gaps": (
        "f1",
        {
            "gold": format_numbered_lines(TEN_ONES, step=7),
            "output": format_numbered_lines(ZEROS, step=7),
        },
        {"--format ids": [9 / 19]},
    ),
    "years in parentheses": (
        "wer",
        {"ref": "see Ng (1999)\nsee Li (2004)\n", "hyp": "see Ng (2004)\nsee Li (1999)\n"},
        {"--format lines": [1 / 3], "--format trn": [0.5]},
    ),
    "pandas header": (
        "mean",
        {"s.csv": "0\n0.9\n0.8\n0.85\n"},
        {"--header": [0.85], "--no-header": [0.6375]},
    ),
    "pandas header without a suffix": ("mean", {"s": "0\n0.9\n0.8\n"}, {"--header": [0.85]}),
    "pandas header over integers": (
        "accuracy",
        {"gold.csv": "0\n1\n0\n", "output.csv": "0\n1\n1\n"},
        {"--header": [0.5], "--no-header": [2 / 3]},
    ),
    "first labels named like columns": (
        "accuracy",
        {"gold": "reference\nother\nother\n", "output": "baseline\nother\nother\n"},
        {"--header": [1], "--no-header": [2 / 3]},
    ),
    "first texts named like columns": (
        "wer",
        {"ref": "reference\na b c\n", "hyp": "hypothesis\na b c\n"},
        {"--header": [0], "--no-header": [0.25]},
    ),
    "column without a gold label": (
        "accuracy",
        {"table.csv": "gold,bert,city\na,a,Rome\nb,a,Oslo\n"},
        {"--system-column bert": [0.5]},
    ),
    "two columns without a header": (
        "precision",
        {"table.csv": "a,a\nb,a\na,a\nb,b\n"},
        {"--gold-column 1 --system-column 2": [5 / 6]},
    ),
    "copy of the gold": (
        "accuracy",
        {"a.csv": "target,reply\nx,x\ny,x\n", "b.csv": "target,reply\nx,y\ny,y\n"},
        {"--system-column reply": [0.5, 0.5]},
    ),
    "conditions": (
        "mean",
        {"table.csv": "id,shots,score\na,0,0\nb,0,1\na,5,1\nb,5,1\n"},
        {"--where shots=0": [0.5], "--by shots": [0.5, 1], "--id id": [0.75]},
    ),
    "segments numbered in each document": (
        "mean",
        {"table.csv": "doc,seg_id,score\nx,1,0\nx,2,0\nx,3,1\ny,1,1\n"},
        {"--id seg_id --id doc": [0.5]},
    ),
    "numeric column that shares a class number": (
        "accuracy",
        {"table.csv": "gold,pred,age\n" + "".join(f"{n % 2},1,{n % 15}\n" for n in range(20))},
        {"--system-column pred": [0.5]},
    ),
    "columns with different scales": (
        "mean",
        {"table.csv": "acc,latency\n" + "1,2.5\n0,0.5\n1,7.5\n0,3.5\n" * 3},
        {"--value acc": [0.5]},
    ),
    "shared key": (
        "mean",
        {"table.csv": "story_id,score\na,1\na,1\nb,0\n"},
        {"--id story_id": [0.5], "--groups story_id": [2 / 3], "--no-id": [2 / 3]},
    ),
    "crossed columns": (
        "mean",
        {"table.csv": "q,prompt,bleu\na,x,1\nb,x,2\na,y,5\nb,y,6\n"},
        {"--by prompt --id q": [1.5, 5.5], "--no-id": [3.5]},
    ),
    "file names as ids": (
        "wer",
        {"ref": "a.wav x y\nb.wav z z\n", "hyp": "a.wav x y\nb.wav z y\n"},
        {"--format ids": [1 / 4], "--format lines": [1 / 6]},
    ),
    "repeated numeric ids": (
        "f1",
        {"gold": "7 0\n7 0\n9 1\n9 1\n", "output": "7 0\n7 1\n9 1\n9 1\n"},
        {"--format ids": [11 / 15]},
    ),
    "summary without a known name": (
        "mean",
        {"table.csv": "id,score\n1,1\n2,0\n3,0.5\nSumme,1.5\n"},
        {"--where id!=Summe": [0.5]},
    ),
    "two ids": (
        "mean",
        {"table.csv": "id,task_id,score\n1,a,1\n2,a,1\n3,b,0\n"},
        {"--id task_id": [0.5], "--id id": [2 / 3]},
    ),
    "long table without ids": (
        "mean",
        {"table.csv": "model,name,score\nx,a,1\nx,b,1\ny,b,0\ny,a,1\n"},
        {"--id name": [1, 0.5], "--no-id": [1, 0.5]},
    ),
    "rows in another order": (
        "accuracy",
        {"gold.csv": "text,label\nhi,a\nho,b\n", "output.csv": "text,pred\nho,b\nhi,a\n"},
        {"--id text": [1], "--no-id": [0]},
    ),
    "disjoint ids": (
        "mean",
        {"a.csv": "task_id,score\na,1\nb,0\n", "b.csv": "task_id,score\nc,1\nd,1\n"},
        {"--no-id": [0.5, 1]},
    ),
    "total": ("mean", {"table.csv": "id,score\na,1\nb,2\nTotal,3\n"}, {"--where id!=Total": [1.5]}),
    "total in the middle": (
        "mean",
        {"table.csv": "id,score\na,1\nb,2\nTotal,3\nc,6\nd,3\n"},
        {"--where id!=Total": [3], "--allow summary-rows": [3]},
    ),
    "subtotals": (
        "mean",
        {"table.csv": "name,score\na,1\nb,2\nSubtotal,3\nc,6\nSubtotal,6\nd,3\n"},
        {"--where name!=Subtotal": [3], "--allow summary-rows": [3.5]},
    ),
    "mean of each system": (
        "mean",
        {"table.csv": "model,id,score\nx,Mean,9\nx,a,1\nx,b,0\ny,Mean,9\ny,a,1\ny,b,1\n"},
        {"--where id!=Mean": [0.5, 1]},
    ),
    "total among labels": (
        "accuracy",
        {"table.csv": "id,gold,pred\n1,a,a\nTotal,1,1\n2,a,b\n"},
        {"--where id!=Total": [0.5]},
    ),
    "few integer ids with gaps": (
        "mean",
        {"table.csv": "Aufgabe,bert\n17,0.5\n4,1\n230,0\n"},
        {"--id Aufgabe": [0.5], "--value bert": [0.5]},
    ),
    "integer ids in the last column": (
        "accuracy",
        {"table.csv": "gold,pred,Zeile\n1,1,1\n0,1,2\n0,0,3\n1,1,4\n"},
        {"--id Zeile": [0.75]},
    ),
    "row numbers beside ids": (
        "mean",
        {"table.csv": "id,bert,Zeile\na,1,1\nb,0,2\nc,0,3\nd,1,4\n"},
        {"--value bert": [0.5]},
    ),
    "first words like ids": (
        "wer",
        {"ref": "mp3 files play\nb12 is good\n", "hyp": "mp3 files play\nb12 is food\n"},
        {"--format lines": [1 / 6], "--format ids": [1 / 4]},
    ),
    "identifiers first": (
        "wer",
        {"ref": "my_file is open\nos_path is set\n", "hyp": "my_file is open\nos_path is wet\n"},
        {"--format lines": [1 / 6], "--format ids": [1 / 4]},
    ),
    "round numbers first": (
        "wer",
        {"ref": "100000 men came\n250000 men left\n", "hyp": "100000 men came\n250000 men let\n"},
        {"--format lines": [1 / 6], "--format ids": [1 / 4]},
    ),
    "text header in a txt file": (
        "wer",
        {"ref.txt": 'text\na b\n""\nc d\n', "hyp.txt": 'text\na b\nc d\n""\n'},
        {"--header": [1]},
    ),
    "header that may be a label": (
        "accuracy",
        {"gold.csv": "reference\na\nb\n", "output.csv": "baseline\na\nb\n"},
        {"--no-header": [2 / 3], "--header": [1]},
    ),
    "system with every word wrong": (
        "wer",
        {"table.csv": "reference,big,tiny\nred fox,red fox,bed box\n"},
        {"--system-column big --system-column tiny": [0, 1]},
    ),
    "average first": (
        "mean",
        {"table.csv": "Name;bleu\nAVERAGE;1,5\na;1\nb;2\n"},
        {"--where Name!=AVERAGE": [1.5]},
    ),
    "row numbers with an unknown name": (
        "mean",
        {"table.csv": "Satz,bleu\n1,4\n2,5\n3,9\n"},
        {"--id Satz": [6]},
    ),
    "tab-separated references": (
        "bleu",
        {"ref": "\t".join(REFERENCES), "output": REFERENCES[1]},
        {"--no-header --gold-column 1 --gold-column 2": [100]},
    ),
    "tab-separated references with ids": (
        "chrf",
        {"ref": "\t".join(["u1", *REFERENCES]), "output": f"u1 {REFERENCES[1]}"},
        {"--no-header --id 1 --gold-column 2 --gold-column 3": [100]},
    ),
    "speaker before a tab": (
        "wer",
        {"ref": "ann\ta b\nann\tc d\n", "hyp": "ann\ta x\nann\tc d\n"},
        {"--format lines": [1 / 6]},
    ),
}


@pytest.mark.parametrize(
    ("metric", "files", "expected_by_option"), AMBIGUOUS.values(), ids=AMBIGUOUS
)
def test_ambiguous_input_names_an_option_for_each_interpretation(
    evaluate, metric, files, expected_by_option
):
    message = evaluate(metric, files)
    assert isinstance(message, str), get_scores(message)
    for options, expected in expected_by_option.items():
        assert options.split()[0] in message
        assert get_scores(evaluate(metric, files, options)) == approx(expected)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("hyp.ctm", "call1 A 0.50 0.20 red\n", "CTM"),
        ("hyp.stm.gz", gzip.compress(b"call1 A ann 0 2 red fox\n"), "STM"),
        ("hyp", ";; note\ncall1 1 0.50 0.20 red 0.9\ncall1 1 0.70 0.20 fox 0.8\n", "CTM"),
        ("hyp", "call1 A ann 0.00 2.10 <o,f0,male> red fox\n", "STM"),
    ],
)
def test_time_marked_transcripts_are_rejected(evaluate, name, content, expected):
    assert f"is a {expected} file" in evaluate("wer", {"ref": "red fox\n", name: content})


@pytest.mark.parametrize(
    ("metric", "content", "name"),
    [
        ("accuracy", "gold,pred,weak\na,a,x\nb,b,y\n", "weak"),
        ("accuracy", "gold,pred,judge\na,a,b\nb,b,b\n", "judge"),
        ("wer", "reference,hypothesis,tiny\nred fox,red fox,bed box\n", "tiny"),
        ("mean", "score,gpt\n0.5,0.25\n1,0.5\n", "gpt"),
    ],
)
def test_an_unscored_column_that_may_be_a_system_is_reported(
    cli, write_file, metric, content, name
):
    status, _, messages = cli("evaluate", metric, write_file("table.csv", content))
    assert status == 0
    assert f"'{name}' not scored" in messages[0]


def test_metrics_with_a_gold_standard_reject_directories_and_inspect_logs(evaluate, tmp_path):
    assert "is a directory" in evaluate("accuracy", [tmp_path])
    with zipfile.ZipFile(path := tmp_path / "run.eval", "w") as archive:
        archive.writestr("header.json", "{}")
    assert "Inspect .eval log" in evaluate("accuracy", [path])
    assert get_scores(evaluate("mean", {"scores.eval": "1\n2\n"})) == [1.5]


@pytest.mark.parametrize("metric", ["f1", "spans", "brackets", "wer", "bleu", "mean", "perplexity"])
def test_allow_is_recorded_for_each_item_type(metric):
    items = {"spans": ["B-X O"], "brackets": ["(S (X a))"], "mean": [1], "perplexity": [[-1.0]]}
    sources = [items.get(metric, ["a b c d"]) * 2] * (1 + METRICS[metric].needs_gold)
    options = {"log_base": 2} if metric == "perplexity" else {}
    result = tg.evaluate(metric, *sources, allow="group-spelling", **options)
    assert result.settings["allow"] == ["group-spelling"]


@pytest.mark.parametrize(("metric", "expected"), [("cer", 0), ("chrf", 100)])
def test_chinese_text_has_no_ids(evaluate, data_directory, metric, expected):
    assert get_scores(evaluate(metric, [data_directory / "multilingual/zh.raw.txt"] * 2)) == [
        expected
    ]


@pytest.mark.parametrize("first_line", ["text", "the red fox ran"])
def test_blank_lines_in_single_columns_must_agree(evaluate, first_line):
    files = {"ref.csv": f"{first_line}\na b\n\nc d\n", "hyp.csv": f"{first_line}\na b\nc d\n\n"}
    assert "blank lines at different positions" in evaluate("wer", files)


def test_ids_pair_the_rows_of_two_files(evaluate):
    rows = [json.dumps({"task_id": f"t/{n}", "passed": n < 5}) for n in range(20)]
    result = evaluate("mean", {"a.jsonl": "\n".join(rows), "b.jsonl": "\n".join(rows[::-1])})
    files = dict.fromkeys(["a.jsonl", "b.jsonl"], "\n".join(rows))
    assert result["comparisons"] == evaluate("mean", files)["comparisons"]
    files["b.jsonl"] = "\n".join(rows[::-1])
    assert evaluate("mean", files, "--groups task_id")["comparisons"] == result["comparisons"]


def test_rows_that_share_an_id_are_one_unit(evaluate):
    result = evaluate("accuracy", {"table.csv": "id,gold,pred\n1,a,a\n2,b,a\n1,a,a\n2,b,a\n"})
    assert (result["items"], result["units"]) == (4, 2)


@pytest.mark.parametrize("groups", [["Ann", "ann", "Bob"], ["1", "1.", "2"], ["a", "\uff41", "b"]])
def test_a_group_spelled_two_ways_is_rejected(groups):
    with pytest.raises(tg.TextError, match=r"item 2: .* use one spelling.*--allow group-spelling"):
        tg.evaluate("mean", [1, 2, 3], groups=groups)
    assert tg.evaluate("mean", [1, 2, 3], groups=groups, allow="group-spelling").units == 3


def test_the_result_accounts_for_every_row_and_column(cli, write_file):
    content = "Run 7,,,,\nid,split,gold,pred,note\n1,dev,a,a,x\n\n2,test,a,a,x\n3,test,b,a,x\n"
    command = [
        "evaluate",
        "accuracy",
        path := write_file("table.csv", content),
        "--where",
        "split=test",
    ]
    assert json.loads(cli(*command, "--json").stdout)["inputs"] == [
        {
            "source": str(path),
            "format": "table",
            "rows": 2,
            "columns": {"where": ["split"], "id": ["id"], "gold": ["gold"], "systems": ["pred"]},
            "unused_columns": ["note"],
            "skipped_rows": {"title": 1, "empty": 1, "filtered": 1},
        }
    ]
    assert (
        "format table, 2 rows; where: 'split'; id: 'id'; gold: 'gold'; systems: 'pred'; "
        "unused columns: 'note'; skipped rows: 1 title, 1 empty, 1 filtered."
    ) in cli(*command).stdout
    assert "has no column 'part'" in cli(*command, "--where", "part=1").messages[0]
    assert "'dev', 'test'" in cli(*command[:-1], "split=train").messages[0]


def test_estimate_accepts_the_header_option(cli, write_file):
    path = write_file("s.csv", "0\n0.9\n0.8\n0.85\n")
    assert "--header" in cli("estimate", "--sample", path).messages[0]
    result = json.loads(cli("estimate", "--sample", path, "--header", "--json").stdout)
    assert (result["mean"], result["inputs"][0]["rows"]) == (approx(0.85), 3)


def test_series_are_paired_by_index():
    pd = pytest.importorskip("pandas")
    texts = pd.Series(["a b", "c d", "e f", "g h"])
    assert tg.evaluate("wer", texts, texts[::-1]).systems[0].score == 0
    assert tg.evaluate("wer", texts, texts[::-1], id=False).systems[0].score == 1
    assert tg.evaluate("wer", texts[::-1], texts[::-1].tolist()).systems[0].score == 0
    frame = pd.DataFrame({"old": texts[::-1], "new": "a b"})[::-1]
    scores = {system.name: system.score for system in tg.evaluate("wer", texts, frame).systems}
    assert scores == {"old": 0, "new": 0.75}
    with pytest.raises(tg.TextError, match=r"id '0' is not in system.*id=False"):
        tg.evaluate("wer", texts, texts.set_axis([5, 6, 7, 8]))
    with pytest.raises(tg.TextError, match="index has repeated values"):
        tg.evaluate("wer", pd.concat([texts, texts]), pd.concat([texts, texts]))
    with pytest.raises(tg.TextError, match="in another order"):
        tg.evaluate("wer", texts.tolist(), {"a": texts, "b": texts[::-1]})


def test_groups_are_paired_by_index():
    pd = pytest.importorskip("pandas")
    scores, groups = pd.Series([0.1, 0.2, 0.8, 0.9] * 3), pd.Series(list("aabbccddeeff"))
    expected = tg.evaluate("mean", scores.tolist(), groups=groups.tolist()).systems
    assert (
        tg.evaluate("mean", scores, groups=groups.sample(frac=1, random_state=0)).systems
        == expected
    )
    frame = pd.DataFrame({"score": scores, "speaker": groups}).sample(frac=1, random_state=0)
    assert tg.evaluate("mean", frame, groups="speaker", names="system").systems == expected


def test_a_default_index_is_not_matched_with_ids(write_file):
    pd = pytest.importorskip("pandas")
    output = pd.Series(["a", "b"])
    assert tg.evaluate("wer", write_file("ref", "u2 a\nu1 b\n"), output).systems[0].score == 0
    with pytest.raises(tg.TextError, match="default pandas index"):
        tg.evaluate("wer", {1: "a", 0: "b"}, output)


def test_mappings_of_items_and_of_columns(write_file):
    texts = {"u1": "a b", "u2": "c d"}
    for gold in (texts, write_file("ref", "u2 c d\nu1 a b\n")):
        assert tg.evaluate("wer", gold, texts).systems[0].score == 0
    tags = {"s1": ["B-X", "O"], "s2": ["B-Y"]}
    assert tg.evaluate("spans", tags, dict(reversed(tags.items()))).systems[0].score == 1
    assert tg.evaluate("mean", {"u1": 1, "u2": 0.5}).systems[0].score == 0.75
    (system,) = tg.evaluate("mean", {"id": [7, 9], "score": [1, 0.5]}).systems
    assert system.score == 0.75
    assert tg.evaluate("accuracy", {"gold": [1, 0], "pred": [1, 1]}).systems[0].score == 0.5
    assert tg.evaluate("accuracy", [{"gold": 1, "pred": 1}]).systems[0].score == 1
    with pytest.raises(tg.FileError, match=r"missing\.txt"):
        tg.evaluate("wer", texts, {"new": "missing.txt"})


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces RLIMIT_DATA.")
def test_a_line_over_the_size_limit_is_rejected_while_reading(write_file):
    path = write_file("token.gz", gzip.compress(b"x" * 9_000_000) * 100)
    process = subprocess.run(
        [sys.executable, "-m", "tallygram", "evaluate", "wer", path, path, "--threads=1"],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (600 << 20, 600 << 20)),
        check=False,
    )
    assert (process.returncode, "the limit of 128 MiB" in process.stderr) == (1, True)


@pytest.mark.parametrize(
    ("metric", "patterns", "options", "expected"),
    [
        ("bleu", "mt/ref.txt mt/sys?.txt", "", [21.7106, 23.0512]),
        ("chrf", "mt/ref.txt mt/sys?.txt", "", [48.3360, 45.5839]),
        ("wer", "asr/ref.txt asr/hyp.*", "", [n / 96681 for n in (18601, 19154, 19854)]),
        ("spans", "ner/*.conll", "", [0.404208, 0.407777, 0.418632]),
        ("f1", "classify/20news.tsv", "", [0.922201]),
        ("f1", "classify/imdb.tsv", "", [0.895759]),
        ("f1", "classify/cifar10.tsv", "", [0.929491]),
        (
            "brackets",
            "parse/sample.gld parse/sample.tst",
            "--parameters {}/parse/sample.prm",
            [172 / 193],
        ),
        ("perplexity", "loglik/*.txt", "--log-base e", [736.7641, 429.8883]),
    ],
)
def test_published_outputs_require_no_format_option(
    evaluate, data_directory, metric, patterns, options, expected
):
    paths = [
        path
        for pattern in patterns.split()
        for path in sorted((data_directory / "eval").glob(pattern))
    ]
    result = evaluate(metric, paths, f"--resamples 9 {options.format(data_directory / 'eval')}")
    assert get_scores(result) == approx(expected, rel=1e-5)


def test_harness_logs_require_a_filter_and_a_metric(evaluate, data_directory):
    paths = sorted(data_directory.glob("results/lm-eval-pyfade/gsm8k/samples*"))
    assert "`evaluate mean`" in evaluate("accuracy", paths)
    assert get_scores(evaluate("mean", paths)) == approx([1 / 3, 2 / 3])
    paths = sorted(data_directory.glob("results/lm-eval/*/samples_copy_number*"))
    for name, counts in [("strict-match", [21, 24]), ("flexible-extract", [30, 32])]:
        assert (option := f"--where filter={name}") in evaluate("mean", paths)
        assert get_scores(evaluate("mean", paths, option)) == approx([n / 60 for n in counts])
    paths = sorted(data_directory.glob("results/lm-eval/*/samples_arith_mul*"))
    assert "--value acc or --value acc_norm" in evaluate("mean", paths)


def test_mqm_long_table_gives_the_published_means(evaluate, data_directory):
    result = evaluate("mean", data_directory.glob("results/mqm/*.xz"), "--resamples 9")
    scores = {system["name"]: system["score"] for system in result["systems"]}
    assert (len(scores), result["units"]) == (10, 1418)
    assert [scores["Human-B.0"], scores["Online-A.1574"]] == approx([-0.7459, -2.9871], abs=1e-4)


def test_suggested_filters_exclude_summary_rows(evaluate, data_directory):
    paths, option = list(data_directory.glob("results/seeds/*.xz")), "--value 'MNLI dev acc.'"
    filters = " ".join(re.findall(r"--where '[^']*'", evaluate("mean", paths, option)))
    result = evaluate("mean", paths, f"{option} {filters}")
    assert (get_scores(result), result["units"]) == ([approx(0.843393, abs=1e-6)], 100)


def test_numeric_metadata_is_not_scored(evaluate, data_directory):
    assert "holds the scores" in evaluate("mean", [data_directory / "results/votes/llmfao.csv.xz"])

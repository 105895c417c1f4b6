"""Each input format of `evaluate` gives the same score, and malformed input a precise error."""

import gzip
import inspect
import json
from typing import get_args

import pytest
from pytest import approx  # noqa: PT013

import tallygram as tg
from tallygram.evaluation.metrics.registry import METRICS, MetricName

GOLD, OUTPUT = (
    ["cat", "dog", "cat", "bird", "dog", "cat"],
    ["cat", "cat", "cat", "bird", "dog", "dog"],
)
PAIRS = list(zip(GOLD, OUTPUT, strict=True))
MACRO_F1 = (2 / 3 + 1 / 2 + 1) / 3


def format_table(header, row, end="\n"):
    """Return the `header` lines, then `row` formatted with each of `PAIRS` and its index n."""
    return end.join([*header, *(row.format(*pair, n=n) for n, pair in enumerate(PAIRS)), ""])


@pytest.fixture
def evaluate_files(cli, write_file):
    """Evaluate files, given as names and contents. Return the JSON or the error message."""

    def run_command(metric, files, *options):
        paths = [write_file(name, content) for name, content in files.items()]
        status, out, messages = cli("evaluate", metric, *paths, "--json", *options)
        if status:
            (message,) = messages
            return message.replace(f"{paths[0].parent}/", "")
        return json.loads(out)

    return run_command


def get_scores(result):
    assert isinstance(result, dict), result
    return [system["score"] for system in result["systems"]]


LABELS = {
    "lines": {"gold": format_table([], "{0}"), "output": format_table([], "{1}")},
    "windows": {
        "gold": "\ufeff" + format_table([], "{0} ", "\r\n"),
        "output": format_table([], "{1}").rstrip(),
    },
    "compressed": {"t.csv.gz": gzip.compress(format_table(["gold,pred"], "{},{}").encode())},
    "lines with a header": {
        "gold": format_table(["label"], "{0}"),
        "output": format_table(["Prediction"], "{1}"),
    },
    "id lines": {
        "gold": format_table([], "d{n} {0}"),
        "output": "\n".join(format_table([], "d{n}\t{1}").split("\n")[::-1]),
    },
    "tsv": {"table.tsv": format_table(["gold\tpredicted"], "{}\t{}")},
    "reversed columns": {"table.csv": format_table(["Y Pred;Y True"], "{1};{0}")},
    "no header": {"table.csv": format_table([], "{},{}")},
    "spaces": {"table.txt": format_table([], "{}  {}")},
    "spaces after commas": {"table.csv": format_table(["gold, pred"], '{}, "{}"')},
    "more columns": {
        "table.csv": format_table(
            [",text,genre,label,bert,pred_prob"], '{n},"a, ""b""\nc",x,{},{},0.9'
        )
    },
    "title": {"table.csv": format_table(["sep=;", "Results;", ";", "gold;output"], "{};{}\n;")},
    "title that could name a column": {
        "table.csv": format_table(["Predictions,", "gold,pred"], "{},{}")
    },
    "json after a blank line": {
        "table.json": "\n" + json.dumps([{"y": g, "pred": o} for g, o in PAIRS])
    },
    "trailing delimiter": {"table.csv": format_table(["gold,pred,"], "{},{},")},
    "json lines": {
        "table.jsonl": format_table([""], '{{"id": {n}, "label": "{}", "prediction": "{}"}}')
    },
    "json": {"table.json": json.dumps([{"gold": g, "pred": o} for g, o in PAIRS], indent=1)},
    "two tables": {
        "gold.csv": format_table(["id,text,label"], "{n},words,{0}"),
        "output.jsonl": "\n".join(
            format_table([], '{{"id": {n}, "label": "{1}"}}').split("\n")[::-1]
        ),
    },
    "rows in another order": {
        "gold.csv": format_table(["file,label"], "{n}.png,{0}"),
        "output.csv": "file,label" + "\n".join(format_table([], "{n}.png,{1}").split("\n")[::-1]),
    },
    "two tables without headers": {
        "gold.csv": format_table([], "{n},{0}"),
        "output.csv": format_table([], "{n},{1}"),
    },
    **{
        f"unnamed tables with {delimiter!r} after {key}": {
            "gold": "".join(
                f"{key}{k}{delimiter}{g}\n" for k, g in zip("123456", GOLD, strict=True)
            ),
            "output": "".join(
                f"{key}{k}{delimiter}{o}\n" for k, o in zip("654321", OUTPUT[::-1], strict=True)
            ),
        }
        for delimiter in ",\t;|"
        for key in ("q", "")
    },
    "named and unnamed tables": {
        "gold.csv": format_table(["id,label"], "{n},{0}"),
        "output": "\n".join(format_table([], "{n},{1}").split("\n")[::-1]),
    },
    "table and lines": {
        "gold.csv": format_table(["id,label"], "{n},{0}"),
        "output": format_table([], "{1}"),
    },
}


@pytest.mark.parametrize("files", LABELS.values(), ids=LABELS)
def test_label_formats_give_the_same_score(evaluate_files, files):
    assert get_scores(evaluate_files("f1", files)) == [approx(MACRO_F1)]


@pytest.mark.parametrize(
    ("gold", "output"),
    [
        ("1\n0\n", "1.0\n0.00\n"),
        ("1.000e+00\n-2E+01\n", "1\n-20\n"),
        ("é\ne\u0301\n", "e\u0301\né\n"),
    ],
)
def test_equivalent_number_and_unicode_forms_are_one_label(evaluate_files, gold, output):
    files = {"gold": gold, "output": output}
    assert get_scores(evaluate_files("f1", files)) + get_scores(
        evaluate_files("f1", files, "--no-lowercase")
    ) == [1, 0]


@pytest.mark.parametrize("metric", ["wer", "cer"])
def test_nfc_and_nfd_text_are_equal(evaluate_files, metric):
    files = {"ref": "café au\ncafe\u0301\n한\n", "hyp": "cafe\u0301 au\ncafé\n\u1112\u1161\u11ab\n"}
    assert get_scores(evaluate_files(metric, files)) == [0]


@pytest.mark.parametrize(
    ("metric", "content"),
    [
        ("mean", "1\n2\n"),
        ("brackets", "(S (N a))\n(S (N b))\n"),
        ("spans", "B-X O\nO O O\n"),
        *((metric, "a\nb\n") for metric in ("wer", "chrf", "accuracy", "f1")),
    ],
)
def test_trailing_blank_lines_are_ignored(evaluate_files, metric, content):
    for ends in [("", "\n \n"), ("\n \n", ""), ("\n", "\n"), ("\n", "\n\n")]:
        assert (
            evaluate_files(metric, {"a": content + ends[0], "b": content + ends[1]})["items"] == 2
        )


def test_isolated_case_differences_do_not_require_the_lowercase_option():
    assert (
        tg.evaluate("wer", ["HELLO THERE WORLD"], ["HELLO <unk> WORLD"]).systems[0].score == 1 / 3
    )
    gold = "我们今天去看NBA比赛了"
    assert tg.evaluate("cer", [gold], [f"{gold}ok"]).systems[0].details["errors"] == 2


def test_trailing_blank_lines_are_items_if_another_input_has_text_there(evaluate_files, write_file):
    silence = evaluate_files("wer", {"ref": "a b\n\n", "quiet": "a b\n\n", "noisy": "a b\nuh\n"})
    assert (silence["items"], get_scores(silence)) == (2, [0, 1 / 2])
    assert get_scores(evaluate_files("wer", {"ref": "a\nb c\n", "hyp": "a\n\n\n"})) == [2 / 3]
    assert evaluate_files("wer", {"ref": "a\n\nb\n\n\n", "hyp": "a\n\nb\n\n"})["items"] == 3
    files = {"ref": "a\nb\n\n", "hyp": "a\nc\n\n"}
    assert (
        evaluate_files("chrf", files, "--reference", write_file("other", "a\nb\nc\n"))["items"] == 3
    )
    assert tg.evaluate("wer", write_file("ref", files["ref"]), ["a", "c", ""]).items == 3


@pytest.mark.parametrize("comment", ["# id = 7", "# id 7", "# id 7a-b\tdomain=en"])
def test_a_comment_is_neither_a_header_nor_a_token(evaluate_files, comment):
    content = f"{comment}\nAl _ _ B-PER\nran _ _ O\n\nno _ _ O\n"
    assert (
        evaluate_files("tagging", {"gold": content, "output": content})["systems"][0]["details"][
            "tokens"
        ]
        == 3
    )


def test_thousands_separators_in_tables(evaluate_files):
    content = "id;old;new\na;1\u202f200,5;1\nb;1\xa0100,5;2\n"
    assert get_scores(evaluate_files("mean", {"n.csv": content})) == [1150.5, 1.5]
    content = 'log10_prob,tokens\n"-1,000.0",500\n'
    assert get_scores(evaluate_files("perplexity", {"s.csv": content})) == [approx(100)]


def test_systems_are_named_after_their_columns_or_files(evaluate_files):
    def get_system_names(files, *options):
        return [system["name"] for system in evaluate_files("accuracy", files, *options)["systems"]]

    wide = {"table.csv": format_table(["id,gold,old,new"], "{n},{0},{1},{0}")}
    assert get_system_names(wide) == ["old", "new"]
    assert get_system_names(wide, "--gold-column", "new", "--system-column", "3") == ["old"]
    content = format_table(["gold,pred"], "{},{}")
    assert get_system_names({"a.csv": content, "b.csv": content}) == ["a.csv", "b.csv"]
    separate_files = {
        "a.csv": format_table(["label,bert"], "{},{}"),
        "b.csv": format_table(["label,gpt"], "{},{}"),
    }
    assert get_system_names(separate_files, "--system-column=bert", "--system-column=gpt") == [
        "a.csv",
        "b.csv",
    ]
    assert get_system_names(wide, "--name", "Old", "--name", "Ours", "--baseline", "Old") == [
        "Old",
        "Ours",
    ]
    assert "a --name of its own" in evaluate_files("accuracy", wide, "--name", "Ours")
    assert get_system_names({"gold": "x\n", "a.txt": "x\n", "b.txt": "x\n"}, "--baseline=b") == [
        "a.txt",
        "b.txt",
    ]
    assert get_system_names({"gold": "x\n", "a.txt": "x\n", "b.txt": "x\n"}) == ["a.txt", "b.txt"]


def test_a_repeated_file_gets_a_numbered_system_name(cli, write_file):
    path = write_file("out", "a\nb\n")
    result = json.loads(
        cli("evaluate", "accuracy", "-", path, path, "--json", stdin=b"a\nc\n").stdout
    )
    assert [result["comparisons"][0][key] for key in ("a", "b", "p_value")] == ["out", "out (2)", 1]


TRANSCRIPTS = {
    "lines": {"ref": "the cat sat\nhello\n", "hyp": "the cap sat\n\n"},
    "ids": {"ref": "u1 the cat sat\nu2 hello\n", "hyp": "u2\n\nu1\tthe cap  sat\n"},
    "numeric ids": {"ref": "001 the cat sat\n002 hello\n", "hyp": "002 \n001 the cap sat\n"},
    "trn": {"ref": "the cat sat (s_1)\nhello (s_2)\n", "hyp": " (s_2)\nthe cap sat (s_1 -512)\n"},
    "trn by name": {"ref.trn": "the cat sat (a)\nhello (b)\n", "hyp.trn": "(b)\nthe cap sat (a)\n"},
    "ids and trn": {"ref": "u1 the cat sat\nu2 hello\n", "hyp": "(u2)\nthe cap sat (u1)\n"},
    "no-break spaces": {"ref": "the\xa0cat sat\nhello\n", "hyp": "the cap\u3000sat\n\n"},
    "more columns": {"table.csv": "ref,city,whisper\nthe cat sat,Rome,the cap sat\nhello,Oslo,\n"},
    "numbers as words": {"ref": "1 2 3\n4\n", "hyp": "1 5 3\n\n"},
    "line separators": {"ref": "the\u2028 cat sat\nhello\n", "hyp": "the\u2028 cap\fsat\n\n"},
    "csv": {"table.csv": 'reference,hypothesis\n"the cat, sat",the cap sat\nhello,\n'},
    "tsv with bare quotes": {"table.tsv": 'ref\thyp\n"the cat sat\t"the cap sat\nhello"\t\n'},
    "quoted tsv": {"table.tsv": '"ref"\t"hyp"\n"the\ncat sat"\tthe cap sat\nhello\t""\n'},
    "manifest": {
        "table.json": '{"audio_filepath": "a.wav", "text": "the cat sat", '
        '"pred_text": "the cap sat"}\n'
        '{"audio_filepath": "b.wav", "text": "hello", "pred_text": ""}\n'
    },
}


@pytest.mark.parametrize("files", TRANSCRIPTS.values(), ids=TRANSCRIPTS)
def test_transcript_formats_give_the_same_score(evaluate_files, files):
    assert get_scores(evaluate_files("wer", files)) == [0.5]


def test_multiple_references(evaluate_files, write_file):
    first, second, output = "a b c d x", "y b c d e", "a b c d e"
    expected = approx([tg.evaluate("bleu", [[first, second]], [output]).systems[0].score])
    assert get_scores(evaluate_files("bleu", {"ref": first, "output": output})) != expected
    assert (
        get_scores(
            evaluate_files(
                "bleu", {"ref": first, "output": output}, "--reference", write_file("r2", second)
            )
        )
        == expected
    )
    assert (
        get_scores(
            evaluate_files("bleu", {"table.csv": f"ref1,ref2,hyp\n{first},{second},{output}"})
        )
        == expected
    )
    assert (
        get_scores(
            evaluate_files(
                "bleu", {"table.jsonl": json.dumps({"refs": [first, second], "hyp": output})}
            )
        )
        == expected
    )


SENTENCES = [
    [("Ann", "B-PER", "B-PER"), ("Lee", "I-PER", "O")],
    [("#", "O", "O"), ("Rome", "B-LOC", "I-LOC")],
]


def format_conll(row, prefix="", sentence_separator="\n"):
    """Return `SENTENCES`, with `row` formatted for each token; n numbers tokens, s sentences."""
    lines = (
        "".join(row.format(*token, n=n, s=s) + "\n" for n, token in enumerate(tokens, 1))
        for s, tokens in enumerate(SENTENCES)
    )
    return prefix + sentence_separator.join(lines)


def format_conllu(tag):
    row = "{n}\t{0} x\t_\t" + tag + "\t_\t_\t0\tdep\t_\t_"
    return format_conll(
        row, "# newdoc\n# text = a\n1-2\tab" + "\t_" * 8 + "\n", "2.1\tc" + "\t_" * 8 + "\n\n"
    )


TAGS = {
    "conlleval": {"t": format_conll("{} {} {}")},
    "tabs and blank lines": {"table.tsv": format_conll("{}\tNN\t{}\t{}", "\n", " \n\n")},
    "two files": {"gold": format_conll("{0} {1}"), "output": format_conll("{0} {2}")},
    "tags alone": {"gold": format_conll("{0} {1}"), "output": format_conll("{2}")},
    "gold and conlleval": {"gold": format_conll("{0} {1}"), "output": format_conll("{} {} {}")},
    "conll 2003": {
        "gold": format_conll("{0} NNP B-NP {1}", "-DOCSTART- -X- -X- O\n\n"),
        "output": format_conll("{0} NNP B-NP {2}", "# sent_id = 1\n"),
    },
    "conllu": {"gold": format_conllu("{1}"), "output": format_conllu("{2}")},
    "header": {"t": format_conll("{} {} {}", "token gold predicted\n")},
    "rows with sentence ids": {
        "table.csv": format_conll("{s},{},{},{}", "sentence_id,word,tag,pred\n", "")
    },
    "one sentence per line": {"gold": "B-PER I-PER\nO B-LOC\n", "output": "B-PER O\nO I-LOC\n"},
    "json": {
        "table.jsonl": '{"tags": ["B-PER", "I-PER"], "pred": ["B-PER", "O"]}\n'
        '{"tags": ["O", "B-LOC"], "pred": ["O", "I-LOC"]}'
    },
}


@pytest.mark.parametrize("files", TAGS.values(), ids=TAGS)
def test_tag_formats_give_the_same_score(evaluate_files, files):
    for metric in ("tagging", "spans"):
        result = evaluate_files(metric, files)
        assert (get_scores(result), result["units"]) == ([0.5], 2)


def test_conll_column_options_and_document_groups(evaluate_files):
    assert get_scores(evaluate_files("tagging", TAGS["conllu"], "--gold-column", "deprel")) == [1]
    assert get_scores(
        evaluate_files(
            "tagging", {"t": format_conll("{2} {1} {0}")}, "--gold-column=2", "--system-column=1"
        )
    ) == [0.5]
    documents = format_conll("{} {} {}", "-DOCSTART- O O\n\n")
    result = evaluate_files(
        "spans", {"t": f"{documents}\n{documents}\n{documents}"}, "--groups", "document"
    )
    assert (result["items"], result["units"]) == (6, 3)


@pytest.mark.parametrize(
    ("gold", "output", "format"),
    [
        ("DT NN VBZ\nPRP VBD RB\nNNS VBP JJ", "DT VB VBZ\nPRP NN RB\nNNS NN JJ", "lines"),
        ("the/DT cat/NN sat/VB", "the/DT cat/VB sat/VB", "lines"),
        ("DT NN VBZ RB\n\nPRP VBD", "DT VB VBZ RB\n\nNN VBD", "lines"),
        ("New York NNP\nis VBZ\nbig JJ", "New York NNP\nis VBZ\nbig NN", "conll"),
        ("the det\ncat noun\n\nsat verb", "the det\ncat verb\n\nsat verb", "conll"),
        ("the DT X\ncat NN Y\nsat VB Z", "the NN X\ncat NN Y\nsat VB Y", "conll"),
    ],
)
def test_tag_layout_is_detected(cli, write_file, gold, output, format):
    out = cli(
        "evaluate", "tagging", write_file("gold", gold), "-", "--json", stdin=output.encode()
    ).stdout
    result = json.loads(out)
    assert (get_scores(result), result["settings"]["format"]) == ([2 / 3], format)


def test_an_ambiguous_tag_layout_requires_the_format_option(evaluate_files):
    files = {"gold": "DT NN VBZ\nPRP VBD RB\n", "output": "DT NN VBZ\nPRP VBD JJ\n"}
    assert "Pass --format conll" in evaluate_files("tagging", files)
    assert get_scores(evaluate_files("tagging", files, "--format=conll")) == [1 / 2]
    assert get_scores(evaluate_files("tagging", files, "--format=lines")) == [5 / 6]


def test_every_system_column_is_read(evaluate_files):
    wide, column_options = (
        format_conll("{0} {1} {2} {1}"),
        ["--system-column=3", "--system-column=4"],
    )
    for result in [
        evaluate_files("tagging", {"t": wide}, "--gold-column=2", *column_options),
        evaluate_files("spans", {"gold": format_conll("{0} {1}"), "t": wide}, *column_options),
    ]:
        assert get_scores(result) == [0.5, 1]
        assert [system["name"] for system in result["systems"]] == ["t:3", "t:4"]
    assert "gold column is also a system column" in evaluate_files(
        "tagging", {"t": wide}, "--gold-column=3", *column_options
    )
    assert "No table has the column 'typo'" in evaluate_files(
        "f1", LABELS["two tables"], "--system-column=label", "--system-column=typo"
    )


def test_labels_with_possible_ids_require_the_format_option(evaluate_files):
    city_files = {"gold": "Paris, France\nRome, Italy\n", "output": "Paris, France\nRome\n"}
    assert get_scores(evaluate_files("accuracy", city_files)) == [0.5]
    for separator in " ,\t":
        text = "a x\nb w\nc x\n".replace(" ", separator)
        files = {"gold": text, "output": "\n".join(reversed(text.splitlines()))}
        assert "--format ids" in evaluate_files("accuracy", files)
        assert get_scores(evaluate_files("accuracy", files, "--format=ids")) == [1]
    wide = {"gold": "a,1,x\nb,1,w\n", "output": "b,1,w\na,1,x\n"}
    assert get_scores(
        evaluate_files("accuracy", wide, "--id=1", "--gold-column=3", "--system-column=3")
    ) == [1]


@pytest.mark.parametrize(
    ("header", "systems", "unused_columns"),
    [
        ("id,score,baseline", {"score": 2, "baseline": 5}, []),
        ("id,score,new_score", {"score": 2, "new_score": 5}, []),
        ("id,score,weight", {"score": 2}, ["weight"]),
        ("id,seed,bleu", {"bleu": 5}, ["seed"]),
        ("Epoch,length,bleu", {"bleu": 5}, ["Epoch", "length"]),
        ("fold,run_a,run_b", {"run_a": 2, "run_b": 5}, ["fold"]),
        ("id,step,length", {"length": 5}, ["step"]),
    ],
)
def test_mean_selects_the_score_columns(evaluate_files, header, systems, unused_columns):
    result = evaluate_files("mean", {"table.csv": f"{header}\n7,1,4\n9,3,6\n"})
    assert {system["name"]: system["score"] for system in result["systems"]} == systems
    assert result["inputs"][0]["unused_columns"] == unused_columns


def test_multiline_trees_are_joined(evaluate_files):
    flat = "(S (NP (N a)) (VP (V b)))\n(S (N c))\n"
    assert get_scores(
        evaluate_files(
            "brackets", {"gold": flat, "output": "(S\n  (N a)\n  (VP (V b)))\n\n(S\n (N c))\n"}
        )
    ) == [6 / 7]


NUMBERS = {
    "lines": "1.5\n\n-2\n 5e0\n\n",
    "header": "BLEURT\n1.5\n−2\n5\n",
    "ids": "seg_1 1.5\nseg_2 -2\nseg_3 5\n",
    "table": "id,text,score\n1,a,1.5\n2,b,-2\n3,c,5\n",
    "decimal commas": "Item;Wert\n1;1,5\n2;-2\n3;5\n",
    "thousands": 'score,id\n"1,001.5",a\n"-1 002,0",b\n5,c\n',
    "json": '{"score": 1.5}\n{"score": -2}\n{"score": 5}\n',
}


@pytest.mark.parametrize("content", NUMBERS.values(), ids=NUMBERS)
def test_number_formats_give_the_same_mean(evaluate_files, write_file, content):
    result = evaluate_files("mean", {"n": content})
    assert (get_scores(result), result["items"]) == ([1.5], 3)
    assert tg.estimate(sample=write_file("n", content)).size == 3


def test_group_formats_give_the_same_interval(evaluate_files, write_file):
    files = {"ref": "u1 a\nu2 b\nu3 c\n", "hyp": "u3 c\nu2 x\nu1 x\n"}
    expected = tg.evaluate("wer", list("abc"), list("xxc"), groups=[0, 0, 1]).to_dict()["systems"][
        0
    ]
    for name, content in [
        ("lines", "ann\nann\nbob\n"),
        ("utt2spk", "u3 bob\nu9 cy\nu1 ann\nu2 ann\n"),
        ("groups.csv", "id,speaker\nu3,bob\nu1,ann\nu2,ann\n"),
        ("groups.csv", "id,age,Speaker\nu3,4,bob\nu1,5,Zoë\nu2,6,Zoe\u0308\n"),
        ("lines", "ann\nann\nbob\n\n"),
    ]:
        result = evaluate_files("wer", files, "--groups", write_file(name, content))
        assert (result["units"], result["systems"][0]["interval"]) == (2, expected["interval"])
    in_table = {"table.csv": format_table(["gold,pred,Batch"], "{0},{1},{0}")}
    result = evaluate_files("accuracy", in_table, "--groups", "batch")
    assert (result["units"], len(result["systems"])) == (3, 1)
    options = ["--groups", "doc", "--system-column", "pred"]
    assert "neither a file nor a column" in evaluate_files("accuracy", in_table, *options)
    assert "line 2: '' is not a group" in evaluate_files(
        "wer", files, "--groups", write_file("groups", "a\n\nb\n")
    )


INVALID_INPUTS = [
    (
        "wer",
        {"ref": "a\nb\nc\n", "hyp": "a\nb\n"},
        "ref, line 3: the item has no counterpart, as hyp has 2 items",
    ),
    ("wer", {"ref": "a\n\n", "hyp": "a\n\nb\n"}, "hyp, line 3: the item has no counterpart"),
    (
        "wer",
        {"ref": "a\nb\n\n\n", "hyp": "Loading\na\nb\n"},
        "ref, line 4: the item has no counterpart",
    ),
    (
        "wer",
        {"ref": "a\nb\n\n", "hyp": "Loading\na\nb\n\n"},
        "hyp, line 4: the item has no counterpart",
    ),
    ("wer", {"ref": "a\nb\n\n", "hyp": "a\n"}, "ref, line 2: the item has no counterpart"),
    ("wer", {"ref": "u1 a\nu2 b\n", "hyp": "u1 a\n"}, "ref, line 2: the id 'u2' is not in hyp"),
    ("wer", {"ref": "u1 a\n", "hyp": "u1 a\nu2 b\n"}, "hyp, line 2: the id 'u2' is not in ref"),
    (
        "wer",
        {"ref": "u1 a\nu2 b\n", "hyp": "u1 a\nu2 b\nu1 c\n"},
        "hyp, line 3: the id 'u1' already occurs",
    ),
    ("wer", {"ref": "u1 a\nu2 b\n", "hyp": "a\nb\n"}, "not all those of hyp do"),
    ("wer", {"ref": "a\nb\nc\n", "hyp": "u1 a\nu2 b\nu3 c\n"}, "seem to have ids"),
    (
        "wer",
        {"ref": "x a\ny b\nz c\n", "hyp": "z c\nx a\ny b\n"},
        "Pass --format ids to pair",
    ),
    (
        "wer",
        {"ref.trn": "a (u1)\nb\n", "hyp.trn": "a (u1)\n"},
        "ref.trn, line 2: 'b' does not end with an id",
    ),
    ("wer", {"ref": "a\n", "hyp": b"\xff\n"}, "hyp, line 1: byte 0xff"),
    ("wer", {"ref": "", "hyp": ""}, "ref: the file is empty"),
    ("wer", {"ref": "just some more text\nand more\n"}, "--system-column, or pass its file too"),
    (
        "wer",
        {"table.jsonl": '{"ref": "a", "hyp": "a"}\n{"ref": "a"}\n'},
        "line 2: None is not text",
    ),
    (
        "wer",
        {"table.jsonl": '{"ref": "a", "hyp": "a"}\n{"ref"\n'},
        "line 2: the record is not valid JSON",
    ),
    ("f1", {"table.csv": "gold,pred\na,a\nb,b\nb,b,c\n"}, "table.csv, line 4: the row has 3 cells"),
    ("f1", {"table.csv": 'gold,pred\na,"a\nb,b\n'}, "table.csv, line 2: the row is not valid CSV"),
    ("f1", {"table.csv": format_table(["left,right"], "{},{}")}, "'left, right' may be a header"),
    ("f1", {"gold": "Klasse\n" + "a\nb\n" * 5, "output": "x\n"}, "'Klasse' may be a header"),
    (
        "f1",
        {
            "a.csv": format_table(["label,bert"], "{},{}"),
            "b.csv": format_table(["label,gpt"], "{},{}"),
        },
        "which of 'label', 'gpt' holds the output",
    ),
    (
        "f1",
        dict.fromkeys(["gold.tsv", "output.tsv"], format_table(["Satz\tKlasse"], "s{n}\t{0}")),
        "--header",
    ),
    ("f1", {"table.csv": "gold,pred\n"}, "there are no rows"),
    ("f1", {"gold": "a\n\nb\n", "output": "a\n\na\n"}, "gold, line 2: the gold label is blank"),
    ("f1", {"gold": "pos\nneg\n", "output": "POS\nNEG\n"}, "or pass --lowercase"),
    (
        "f1",
        {"gold": "a\nA\nb\na\n", "output": "a\na\nb\na\n"},
        "gold, line 2: 'A' is written 'a' elsewhere",
    ),
    ("f1", {"gold": "a\nb\nc\n", "output": "a\nb\nc.\n"}, "output, line 3: 'c.' is written 'c'"),
    ("f1", {"gold": "a\n", "output": "\uff41\n"}, r"'\uff41' is written 'a'"),
    (
        "f1",
        {"table.json": json.dumps([{"gold": 1, "pred": 1}, {"gold": 1}], indent=1)},
        "row 2: None",
    ),
    (
        "f1",
        {"table.jsonl": "".join(f'{{"q{n}": 1}}\n' for n in range(5001))},
        "5,000 columns or keys",
    ),
    ("perplexity", {"s.tsv": "-1\t" * 4000}, "is not specified"),
    ("mean", {"n.csv": "0.5," * 100_000}, "over 5,000 columns"),
    ("mean", {"n.csv": ",".join(["0.5"] * 1200)}, "There are 1,200 systems"),
    ("perplexity", {"s.csv": "log10_prob,tokens\n-1,2\n,5\n"}, "line 3: cannot read ''"),
    ("spans", {"t": "a O O\nb B-PER B-per\n"}, "t, line 2: 'per' is written 'PER'"),
    ("f1", {"gold": "1\n0\n", "output": "0.93\n0.2\n"}, "looks like a probability"),
    (
        "f1",
        {"a.csv": "gold,pred\nx,x\ny,x\n", "b.csv": "gold,pred\ny,x\nx,x\n"},
        "b.csv, line 2: 'y' is not the gold",
    ),
    (
        "spans",
        {"gold": "a O\nb O\n\nc O\n", "output": "a O\nx O\n\nc O\n"},
        "output, line 2: the token is 'x', but 'b'",
    ),
    (
        "spans",
        {"gold": "a O\n\nb O\nc O\n", "output": "O\n\n\nO\n"},
        "output, line 4: the sentence has 1 token, but 2 at gold, line 3",
    ),
    (
        "spans",
        {"gold": "a O\n\nb O\n", "output": "a O\n"},
        "gold, line 3: this sentence has no counterpart",
    ),
    ("spans", {"t": "a O O\nb O\nc O O\n"}, "t, line 2: there are 2 columns"),
    ("spans", {"t": "a O O\nb NN O\n"}, "t, line 2: 'NN' is not a tag"),
    (
        "spans",
        {"a": "x B-X B-X\n\ny O O\n", "b": "x B-X B-X\n\ny B-X O\n"},
        "b, line 3: the gold tag differs",
    ),
    ("tagging", {"t": "the DT\ndog NN\n\nran VBD\n"}, "Pass the system's file too"),
    ("mean", {"n": "1\n2\nn/a\n"}, "n, line 3: 'n/a' is not a number"),
    ("mean", {"n": "1\nnan\n"}, "n, line 2: 'nan' is not a number"),
    ("mean", {"n": "0,5\n1,5\n"}, "Use the format 1234.5"),
    ("mean", {"n.csv": "id;score\na;1,234\nb;2,500\n"}, "line 2: '1,234' is not a number"),
    ("mean", {"a": "1\n\n3\n", "b": "1\n2\n\n"}, "b, line 2: either this or a, line 2 is blank"),
    ("mean", {"n.csv": "id,score\na,1\nb,2\nTotal,3\n"}, "line 4: 'Total' looks like a summary"),
]


@pytest.mark.parametrize(
    ("metric", "files", "message"), INVALID_INPUTS, ids=[case[2] for case in INVALID_INPUTS]
)
def test_invalid_input_gives_a_precise_error(evaluate_files, metric, files, message):
    assert message in evaluate_files(metric, files)


@pytest.mark.parametrize(
    ("metric", "content"),
    [
        ("accuracy", "true\nfalse\nfalse\n"),
        ("accuracy", "model\ncar\nmodel\n"),
        ("wer", "reference text\nand more\nof it\n"),
        ("tagging", "Gold\tO\n\nis\tO\n\nup\tO\n"),
    ],
)
def test_a_first_item_is_not_read_as_a_header(evaluate_files, metric, content):
    assert evaluate_files(metric, {"gold": content, "output": content})["items"] == 3


def test_headers_without_a_known_column_name(evaluate_files):
    assert evaluate_files("f1", {"gold.csv": "Klasse\n0\n1\n", "output": "1\n0\n"})["items"] == 2
    files = dict.fromkeys(["gold", "output"], "Klasse\n" + "a\nb\n" * 5)
    assert [evaluate_files("f1", files, flag)["items"] for flag in ("--header", "--no-header")] == [
        10,
        11,
    ]
    transcripts = {"ref.tsv": "u1\tno\nu2\tthank you\n", "hyp.tsv": "u1\tno\nu2\tthank her\n"}
    assert get_scores(evaluate_files("wer", transcripts)) == [1 / 3]


def test_labels_that_the_gold_standard_lacks(evaluate_files):
    files = {"gold": "a\nb\nb\n", "output": "a\nB\nb\n"}
    assert get_scores(evaluate_files("f1", files, "--lowercase")) == [1]
    (system,) = evaluate_files("f1", files, "--no-lowercase")["systems"]
    assert (system["score"], "such as 'B'" in system["note"]) == (approx(5 / 9), True)
    with pytest.warns(tg.TallygramWarning, match="item 1: 'paris' is written 'Paris'"):
        answers = tg.evaluate("accuracy", ["Paris", "1789"], ["paris", "1789"])
    assert answers.systems[0].score == 0.5


def test_python_inputs(write_file):
    gold, output = {"u1": "a b", "u2": "c"}, {"u2": "c", "u1": "a x"}
    assert tg.evaluate("wer", gold, {"new": output}).systems[0].score == 1 / 3
    assert (
        tg.evaluate("accuracy", write_file("gold", "1\n0\n"), iter([True, 1.0])).systems[0].score
        == 0.5
    )
    for arguments, options, message in [
        (("f1", [1, None], [1, 1]), {}, "item 2: None is not a label"),
        (("f1", [1, 0], [[1], [0]]), {}, r"item 1: \[1\] is not a label"),
        (("f1", [1, 0], [1, 0]), {"positive": 2}, "one of '0', '1'"),
        (("f1", [], []), {}, "there are no items"),
        (("f1", [1]), {}, "no system"),
        (("wer", ["a"], [["a"]]), {}, "is not text"),
        (("wer", ["a"], [str(write_file("hyp", "a"))]), {}, "pass pathlib.Path"),
        (("wer", ["a"], ["a"]), {"average": "macro"}, "average is for precision"),
        (("rouge", ["a"], ["a"]), {}, "Choose from accuracy"),
        (("mean", [1], [1]), {}, "takes no gold"),
    ]:
        with pytest.raises(tg.TallygramError, match=message):
            tg.evaluate(*arguments, **options)


def test_an_unknown_keyword_is_a_type_error():
    with pytest.raises(TypeError, match="unexpected keyword argument 'lower'"):
        tg.evaluate("wer", ["a"], ["a"], lower=True)


def test_the_signature_types_and_docstring_cover_every_option():
    parameters = inspect.signature(tg.evaluate).parameters
    assert set(get_args(MetricName.__value__)) == set(METRICS)
    assert {option for spec in METRICS.values() for option in spec.options} <= set(parameters)
    assert [name for name in parameters if f" {name}: " not in tg.evaluate.__doc__] == []

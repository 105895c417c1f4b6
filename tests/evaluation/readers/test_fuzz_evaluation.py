"""Fuzzed files of outputs, scores and settings give a result or a TallygramError."""

import itertools
import json
from argparse import ArgumentTypeError

import pytest
from fuzzing import fuzz_parser

import tallygram as tg
from tallygram.api.results_table import table
from tallygram.cli import value_parsers

pytestmark = pytest.mark.fuzz

TREES = "(S (NP (DT a) (NN dog)) (VP (VBD ran)) (. .))\n(TOP (NP-SBJ (NN it) (POS ')))\n"
CONLL = "-DOCSTART- O\n\nAl B-PER\nBo I-PER\nran O\n\n# id = 2\nin O\nRome B-LOC\n"
CONLLU = (
    "# newdoc\n1-2\tdu\t_\t_\t_\t_\t_\t_\t_\t_\n1\tde\tde\tADP\t_\t_\t2\tcase\t_\t_\n"
    "2\tle\tle\tDET\t_\t_\t0\troot\t_\t_\n\n1\tva\taller\tVERB\t_\t_\t0\troot\t_\t_\n"
)
SCORES = "log10_prob\ttokens\toov\n-4.5\t3\t0\n0\t0\t0\n-7.25\t4\t1\n"


@pytest.fixture
def fuzz_files(write_file):
    """Fuzz jobs, each a file name, valid content, and a function that takes the file's path."""

    def fuzz_jobs(*jobs):
        for name, content, job in jobs:
            job(write_file(name, content))
        job_cycle = itertools.cycle(jobs)

        def parse(data):
            name, _, job = next(job_cycle)
            job(write_file(name, data))

        fuzz_parser(parse, [content for _, content, _ in jobs])

    return fuzz_jobs


def make_single_file_job(metric, **options):
    return lambda path: tg.evaluate(metric, path, resamples=9, **options)


def make_output_file_job(metric, gold, **options):
    return lambda path: tg.evaluate(metric, gold, path, resamples=9, **options)


def test_fuzz_tables(fuzz_files, write_file):
    gold = write_file("gold.csv", "id,label\n1,a\n2,b\n3,a\n")
    fuzz_files(
        (
            "table.csv",
            'Title\n\nid,gold,pred\n1,a,a\n2,"b, ""c""",a\n3,a,a\n',
            make_single_file_job("f1"),
        ),
        ("table.txt", "a;a\nb;a\nb;b\n", make_single_file_job("accuracy")),
        ("table.tsv", 'ref\thyp\n"a b\t"a c\nd\t\n', make_single_file_job("wer")),
        ("output.csv", "label,id\nb,3\na,1\nb,2\n", make_output_file_job("accuracy", gold)),
        ("output.txt", "3,b\n1,a\n2,b\n", make_output_file_job("accuracy", gold)),
        (
            "table.csv",
            "x|y|doc\na|a|1\nb|a|2\n",
            make_single_file_job("f1", gold_column="x", system_columns=[2]),
        ),
    )


def test_fuzz_long_tables(fuzz_files):
    content = "model,id,trial,part,score\nx,a,1,u,1\nx,a,2,u,0\nx,b,1,u,1\ny,b,1,u,0\ny,a,1,u,1\n"
    labels = "id,system,gold,pred\n1,x,a,a\n2,x,b,a\n2,y,b,b\n1,y,a,b\n"
    fuzz_files(
        ("table.csv", content, make_single_file_job("mean")),
        (
            "table.csv",
            f"{content}x,Mean,,v,1\n",
            make_single_file_job("mean", where="part!=v", id="id", by="model"),
        ),
        ("table.csv", labels, make_single_file_job("accuracy", groups="id")),
        ("table.csv", ",0\n0,0.5\n1,1\n", make_single_file_job("mean")),
    )


def test_fuzz_json(fuzz_files):
    fuzz_files(
        (
            "table.jsonl",
            '{"gold": "a", "pred": "a"}\n{"n": 2, "gold": 1, "pred": 1.5}\n',
            make_single_file_job("f1"),
        ),
        (
            "table.json",
            '[\n{"refs": ["a b", null], "hyp": "a \\u00e9"}\n]',
            make_single_file_job("chrf"),
        ),
        (
            "table.jsonl",
            '{"tags": ["B-X", "O"], "pred": ["O", "O"]}\n',
            make_single_file_job("spans"),
        ),
        ("table.jsonl", '{"score": 1.5}\n{"score": true}\n', make_single_file_job("mean")),
        (
            "table.jsonl",
            '{"logprobs": [-1, -2.5], "oov": [0, 1]}\n',
            make_single_file_job("perplexity", log_base=2),
        ),
    )


def test_fuzz_transcripts(fuzz_files, write_file):
    gold, lines = (
        write_file("gold", "u1 a b\nu2 c\nu3 d é\n"),
        write_file("lines", "a b.\nc\nd é\n"),
    )
    fuzz_files(
        ("output", "u3 d\nu1 a b\nu2\n", make_output_file_job("wer", gold, error_types=True)),
        ("output", "a b (u1 -5)\n(u2)\nd (u3)\n", make_output_file_job("cer", gold)),
        ("output", "a b\n\nd é\n", make_output_file_job("bleu", lines)),
        ("gold", "a b\nc\nd\n\n\n", lambda path: tg.evaluate("wer", path, lines, resamples=9)),
        ("gold", "u1 a b\nu2 c\n", lambda path: tg.evaluate("cer", path, path)),
    )


def test_fuzz_tags(fuzz_files, write_file):
    conll, conllu = write_file("gold.conll", CONLL), write_file("gold.conllu", CONLLU)
    fuzz_files(
        (
            "t",
            "Al B-PER B-PER\nBo I-PER O\n\nin O O\nRome B-LOC B-LOC\n",
            make_single_file_job("spans"),
        ),
        ("output", CONLL, make_output_file_job("spans", conll, strict=True, groups="document")),
        ("output.conllu", CONLLU, make_output_file_job("tagging", conllu)),
        ("gold", "DT NN VB\nNN VB\nVB\n", lambda path: tg.evaluate("tagging", path, path)),
        (
            "table.csv",
            "sent_id,gold,pred\n1,B-X,B-X\n1,O,O\n2,S-Y,O\n",
            make_single_file_job("spans"),
        ),
    )


def test_fuzz_trees(fuzz_files, write_file):
    gold = write_file("gold", TREES)
    fuzz_files(
        ("output", TREES, make_output_file_job("brackets", gold)),
        ("gold", TREES.replace(" (", "\n  ("), lambda path: tg.evaluate("brackets", path, gold)),
    )


def test_fuzz_evalb_parameters(fuzz_files):
    settings = "# Rules\nMAX_ERROR 10\nCUTOFF_LEN 40\nLABELED 1\nDELETE_LABEL .\nEQ_LABEL S NP\n"
    trees = TREES.splitlines()[1:]
    fuzz_files(
        (
            "p.prm",
            f"{settings}QUOTE_LABEL POS\nEQ_WORD a b\nDELETE_LABEL_FOR_LENGTH NN\n",
            lambda path: tg.evaluate("brackets", trees, trees, parameters=path),
        )
    )


def test_fuzz_numbers(fuzz_files):
    fuzz_files(
        ("n", "BLEURT\n1.5\n\n-2\n5e0\n", lambda path: tg.estimate(sample=path)),
        ("n", "s_1 1.5\ns_2 0\ns_3 1\n", make_single_file_job("mean", bounds=(0, 2))),
        ("n.csv", "id;old;new\na;1,5;1\nb;-1.002,5;0\nc;3;1\n", make_single_file_job("mean")),
    )


def test_fuzz_log_probabilities(fuzz_files):
    words = "line\tword\tlog10_prob\toov\n1\ta\t-1.5\t0\n1\t</s>\t-1\t0\n2\t</s>\t-2\t1\n"
    fuzz_files(
        ("s.tsv", SCORES, make_single_file_job("perplexity")),
        ("s", words, make_single_file_job("perplexity")),
        ("s", "-1.5 -2\n\n-3, -0.25\n", make_single_file_job("perplexity", log_base="e")),
    )


def test_fuzz_groups(fuzz_files):
    def evaluate_with_groups(path):
        tg.evaluate("mean", {"a": {"u1": 1.5, "u2": 2, "u3": 0}}, groups=path)

    fuzz_files(
        ("groups", "ann\nann\nbob\n", evaluate_with_groups),
        ("groups", "u3 bob\nu1 ann\nu9 cy\nu2 ann\n", evaluate_with_groups),
        ("groups.csv", "id,speaker,age\nu3,bob,4\nu1,ann,5\nu2,ann,5\n", evaluate_with_groups),
        ("groups.json", '[{"doc": 1}, {"doc": 1}, {"doc": "b"}]', evaluate_with_groups),
    )


def test_fuzz_results(fuzz_files):
    result = tg.evaluate("accuracy", [1] * 9, {"a": [1] * 9, "b": [0] * 9}, baseline="a")
    fuzz_files(("ref.json", json.dumps(result.to_dict()), lambda path: table(path).to_latex()))


def test_numbers_on_the_command_line():
    def parse(data):
        parser_name, _, text = data.decode(errors="surrogateescape").partition(" ")
        if parser_name == "count":
            tg.estimate(0, value_parsers.parse_count(text))
        else:
            tg.binomial(
                5,
                (
                    value_parsers.parse_fraction
                    if parser_name == "fraction"
                    else value_parsers.parse_number_list
                )(text),
            )

    samples = ["count 1,173,766", "count 1.5e6", "fraction 5%", "fraction 1/20", "list 0.5,1"]
    fuzz_parser(parse, samples, expected_errors=(tg.TallygramError, ArgumentTypeError))

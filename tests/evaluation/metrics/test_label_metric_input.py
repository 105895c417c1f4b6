"""Ignored, blank and misspelled labels, and the columns and tags of CoNLL files."""

import json
import random
import re

import pytest
from fuzzing import fuzz_parser
from pytest import approx  # noqa: PT013

import tallygram as tg


def compute_score(metric, gold, output=None, **options):
    (system,) = tg.evaluate(metric, gold, output, **options).systems
    return system.score


@pytest.mark.parametrize("cells", [["['a', 'b']", "a"], ["a|b", "a"]])
def test_cells_that_may_be_lists_of_labels_require_an_option(cells):
    with pytest.raises(tg.TextError, match=r"item 1: .*multi-label.*--allow label-lists"):
        compute_score("f1", cells, cells)
    assert compute_score("f1", cells, cells, allow="label-lists") == 1


def test_labels_with_brackets_or_commas_need_no_option():
    labels = ["[MASK]", "Arts, Culture", "Sports (indoor)", "-1"]
    assert compute_score("f1", labels, labels) == 1


def test_padding_tags_require_an_explicit_option(cli, write_file):
    path = write_file("t.jsonl", '{"labels": [-100, 1, 0, -100], "predictions": [0, 1, 0, 0]}\n')
    (message,) = cli("evaluate", "tagging", path).messages
    assert re.search("--ignore-label -100.*--allow padding", message)
    result = json.loads(cli("evaluate", "tagging", path, "--ignore-label", "-100", "--json").stdout)
    assert (result["systems"][0]["score"], result["settings"]["ignore_label"]) == (1, ["-100"])
    assert result["inputs"][0]["skipped_rows"] == {"tokens with an ignored label": 2}
    assert compute_score("tagging", path, allow="padding") == 0.5
    printed_lists_path = write_file("t.csv", 'gold,pred\n"[-100, 1, 0, -100]","[0, 1, 0, 0]"\n')
    assert compute_score("tagging", printed_lists_path, ignore_label=-100) == 1


def test_ignored_tokens_do_not_split_spans():
    gold = [["[PAD]", "B-PER", "X", "I-PER", "O"], ["[PAD]"], ["B-LOC"]]
    output = [["B-ORG", "B-PER", "O", "I-PER", "O"], ["O"], ["O"]]
    with pytest.raises(tg.TextError, match="usually marks padding"):
        compute_score("spans", gold, output)
    assert compute_score("spans", gold, output, ignore_label=["[PAD]", "X"]) == approx(2 / 3)


@pytest.mark.parametrize("metric", ["accuracy", "f1", "recall"])
def test_ignoring_a_label_equals_deleting_its_items(metric):
    gold, output = [0, -100.0, 1, 1, -100, 0, 1], [0, None, 1, 0, 7, 0, 1]
    with pytest.raises(tg.TextError, match="item 2: the gold label '-100'"):
        compute_score(metric, gold, output)
    actual = tg.evaluate(metric, gold, output, ignore_label=[-100], groups=list("axabybc"))
    expected = tg.evaluate(metric, [0, 1, 1, 0, 1], [0, 1, 0, 0, 1], groups=list("aabbc"))
    assert (actual.systems, actual.items, actual.units) == (expected.systems, 5, 3)
    assert (actual.inputs[0].rows, actual.inputs[0].skipped_rows) == (
        5,
        {"with an ignored label": 2},
    )


def test_invalid_ignore_label_values_are_reported():
    labels = ["a", "Other"]
    with pytest.raises(tg.OptionError, match="but one is 'Other'"):
        compute_score("accuracy", labels, labels, ignore_label="other")
    with pytest.raises(tg.OptionError, match="skips every gold label"):
        compute_score("accuracy", labels, labels, ignore_label=labels)
    with pytest.warns(tg.TallygramWarning, match="has no effect"):
        assert compute_score("accuracy", labels, labels, ignore_label=-100) == 1
    with pytest.raises(tg.OptionError, match="label-lists"):
        compute_score("accuracy", labels, labels, allow="everything")


@pytest.mark.parametrize("metric", ["accuracy", "error-rate", "tagging"])
@pytest.mark.parametrize("variant", ["NEGATIVE", "negative.", "'negative'"])
def test_a_variant_among_gold_labels_requires_an_explicit_option(metric, variant):
    output = ["negative"] * 8 + ["positive"] * 2
    gold = [variant, *output[1:]]
    with pytest.raises(tg.TextError, match=r"is written 'negative' elsewhere.*--no-lowercase"):
        compute_score(metric, gold, output)
    expected = 0.1 if metric == "error-rate" else 0.9
    assert compute_score(metric, gold, output, lowercase=False) == expected
    assert compute_score(metric, gold, output, allow="label-variants") == expected
    if variant.isupper():
        assert compute_score(metric, gold, output, lowercase=True) == round(expected)


@pytest.mark.parametrize(
    ("metric", "gold", "output"),
    [
        ("accuracy", ["neg", "pos"], ["LABEL_0", "LABEL_1"]),
        ("f1", ["neg", "pos"], [0, 0]),
        ("tagging", [["DT", "NN"]], [["DET", "NOUN"]]),
        ("spans", [["B-PER", "O"]], [["B-PERSON", "O"]]),
    ],
)
def test_disjoint_labels_require_the_allow_option(metric, gold, output):
    with pytest.raises(tg.TextError, match="--allow disjoint-labels"):
        compute_score(metric, gold, output)
    assert compute_score(metric, gold, output, allow="disjoint-labels") == 0


@pytest.mark.parametrize("blank", ["", " ", "\t"])
def test_blank_gold_labels_require_an_explicit_option(blank):
    gold, output = ["a", blank, "b", "a"], ["a", "a", "b", "a"]
    with pytest.raises(tg.TextError, match=r"item 2: .*--ignore-label ''.*--allow blank-labels"):
        compute_score("accuracy", gold, output)
    assert compute_score("accuracy", gold, output, ignore_label="") == 1
    assert compute_score("accuracy", gold, output, allow="blank-labels") == 0.75


@pytest.mark.parametrize("tag", ["[SEP]", "<pad>", "X"])
def test_an_invalid_predicted_tag_is_outside_any_span(tag):
    gold, output = [["B-PER", "I-PER", "O", "B-LOC"]], [["B-PER", tag, "O", "B-LOC"]]
    (system,) = tg.evaluate("spans", gold, output).systems
    assert (system.score, system.details["invalid_tags"]) == (0.5, 1)
    assert repr(tag) in system.note


def test_mostly_invalid_tags_require_the_allow_option():
    gold, output = [["B-PER", "O", "B-LOC"]], [["PER", "O", "LOC"]]
    for inputs in ((gold, output), (output, gold)):
        with pytest.raises(tg.TextError, match=r"is not a tag.*--allow invalid-tags"):
            compute_score("spans", *inputs)
        assert compute_score("spans", *inputs, allow="invalid-tags") == 0


@pytest.mark.parametrize(
    "tags", ["LOC-B LOC-I O E-MAIL-B", "LOC_B LOC_E O E-MAIL_S", "LOC-B LOC-L O E-MAIL-U"]
)
def test_suffix_tags_equal_prefix_tags(tags):
    assert compute_score("spans", [["B-LOC", "I-LOC", "O", "B-E-MAIL"]], [tags.split()]) == 1


@pytest.mark.parametrize(
    ("form", "misc"), [("a", "Gloss=a b"), ("New York", "Gloss=a b c|X=d e "), ("#", "T=a  b")]
)
def test_conllu_is_split_at_tabs_only(write_file, form, misc):
    template = f"# text = a b\n1\t{form}\t_\t{{}}\t_\t_\t0\troot\t_\t{misc}\n"
    template += "2\tb\t_\tVERB\t_\t_\t1\tdep\t_\t_\n"
    gold, output = write_file("g", template.format("NOUN")), write_file("o", template.format("ADJ"))
    assert compute_score("tagging", gold, output) == 0.5


def test_tab_separated_tags_may_contain_spaces(write_file):
    template = "New York\tB-big city\nis\tO\n\nRome\tB-{} city\n"
    gold, output = write_file("g", template.format("old")), write_file("o", template.format("big"))
    assert compute_score("spans", gold, output) == 0.5


# GermEval 2014 format: index, word, outer span tag, nested span tag.
GERMEVAL_TEXT = "1\tAda\t{}\tO\n2\tbesucht\tO\tO\n3\tUni\tB-ORG\tO\n4\tBonn\tI-ORG\tB-LOC\n"


@pytest.mark.parametrize(
    ("template", "outer_column"),
    [
        (GERMEVAL_TEXT, 3),
        (
            f"#\thttp://example.org [2009-10-17]\n{GERMEVAL_TEXT}\n# text\n{GERMEVAL_TEXT}\n",
            3,
        ),
        (re.sub(r"\d\t", "", GERMEVAL_TEXT), 2),
        (GERMEVAL_TEXT.replace("B-LOC", "O"), 3),
        (GERMEVAL_TEXT.replace("besucht\tO\tO", "besucht\tO\tB-EVENT"), 3),
    ],
    ids=["one sentence", "comments", "no index", "no nested span", "independent layers"],
)
def test_nested_columns_require_an_explicit_option(write_file, template, outer_column):
    gold, output = (
        write_file(name, template.replace("{}", tag)) for name, tag in [("g", "B-PER"), ("o", "O")]
    )
    with pytest.raises(
        tg.OptionError, match=f"--gold-column {outer_column} --system-column {outer_column}"
    ):
        compute_score("spans", gold, output)
    with pytest.raises(tg.OptionError, match="--system-column"):
        compute_score("spans", gold, output, gold_column=outer_column)
    assert compute_score(
        "spans", gold, output, gold_column=outer_column, system_columns=outer_column
    ) == approx(2 / 3)


def test_conll_files_are_summarized(write_file):
    path = write_file("g", "# text\n" + GERMEVAL_TEXT.format("B-PER"))
    result = tg.evaluate("spans", path, path, gold_column=3, system_columns=3, ignore_label="O")
    assert result.inputs[0].describe() == (
        f"Read {path}: format conll, 3 rows; gold: '3'; unused columns: '1', '2', '4'; "
        "skipped rows: 1 comment, 1 with an ignored label."
    )
    assert result.inputs[1].columns == {"systems": ["3"]}


def test_errors_only_in_an_unscored_column_require_an_explicit_option(write_file):
    template = "Ann NNP B-NP B-PER\nran {} B-VP O\n\n"
    gold, output = write_file("g", template.format("VBD")), write_file("o", template.format("NN"))
    with pytest.raises(tg.OptionError, match="--gold-column 2 --system-column 2"):
        compute_score("tagging", gold, output)
    assert compute_score("tagging", gold, output, gold_column=2, system_columns=2) == 0.5


def test_three_columns_of_tags_require_an_explicit_option(write_file):
    path = write_file("t", "Ann B-PER B-PER O\nran O O O\nRome B-LOC O B-LOC\n")
    with pytest.raises(tg.OptionError, match="--gold-column 2 --system-column 4"):
        compute_score("spans", path)
    assert compute_score("spans", path, gold_column=2, system_columns=4) == approx(2 / 3)


@pytest.mark.parametrize(
    "comment", ["# text", "# text = Ann O", "# Ann ran home", "#begin document (a)"]
)
@pytest.mark.parametrize("separator", [" ", "\t"])
def test_comments_are_skipped_and_hash_tokens_are_not(write_file, comment, separator):
    tokens = "Ann B-PER\n# O\n#love B-TAG\n\nran O\n".replace(" ", separator)
    path = write_file("g", f"{comment}\n{tokens}")
    assert tg.evaluate("tagging", path, path).systems[0].details["tokens"] == 4


@pytest.mark.fuzz
def test_fuzz_tag_columns(write_file):
    gold = write_file("gold", GERMEVAL_TEXT.format("B-PER"))

    def parse(data):
        path = write_file("tags", data)
        if len(data) % 2:
            tg.evaluate("spans", gold, path, gold_column=3, system_columns=3)
        else:
            tg.evaluate("spans", path, path, ignore_label="X", resamples=9)

    samples = ["# text\n" + GERMEVAL_TEXT.format("PER-B"), "New York\tB-LOC\n#\tX\n\nis\tO\n"]
    fuzz_parser(parse, [*samples, "['B-X', 'O']\n[-100, \"X\"]\n", "a NN O\nb VB B-X\n"])


def generate_items(metric, rng, extra_label_count):
    """Return 30 items of `metric`. `extra_label_count` enlarges the label set."""
    labels = "abcdefghijklmn"[: 9 + extra_label_count]
    if metric == "mean":
        return rng.choices([0, 1, 0.5, 7][: 2 + extra_label_count], k=30)
    if metric in ("spans", "tagging"):
        return [[rng.choice(["O", f"B-{rng.choice(labels)}"]) for _ in range(4)] for _ in range(30)]
    if metric == "brackets":
        return [
            f"(S ({rng.choice(labels)} (N a)) (V b))" for _ in range(30 - extra_label_count)
        ] + [""] * extra_label_count
    word_count = 6 if metric in ("wer", "cer", "bleu", "chrf") else 1
    return [" ".join(rng.choices(labels, k=word_count)) for _ in range(30)]


@pytest.mark.parametrize("interval", ["jackknife", "bootstrap"])
@pytest.mark.parametrize(
    ("metric", "options"),
    [
        *((metric, {}) for metric in ("accuracy", "f1", "tagging", "wer", "cer", "bleu", "chrf")),
        ("precision", {"average": "weighted"}),
        ("recall", {"positive": "a"}),
        ("spans", {"average": "macro"}),
        ("brackets", {"unparsed": "miss"}),
        ("mean", {}),
    ],
)
def test_another_system_changes_no_score_or_interval(metric, options, interval):
    rng = random.Random(0)
    gold, output, other = (
        generate_items(metric, rng, extra_label_count) for extra_label_count in (0, 1, 2)
    )
    if metric == "mean":
        gold, output = None, gold
    options |= {"interval": interval, "resamples": 500}
    (expected,) = tg.evaluate(metric, gold, {"a": output}, **options).systems
    actual = tg.evaluate(metric, gold, {"b": other, "a": output}, **options).systems[1]
    assert (actual.score, *actual.interval) == approx((expected.score, *expected.interval), 1e-12)

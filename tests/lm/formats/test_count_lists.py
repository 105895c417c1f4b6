"""Published frequency lists: ambiguous layouts, large counts and missing n-grams."""

import json
import math
from collections import Counter
from functools import partial

import pytest
import reference_model
from hypothesis import given
from hypothesis import strategies as st
from samples import corpus_strategy

import tallygram as tg
from tallygram.lm.training.methods.registry import METHODS

WORD_COUNTS = {"red": 5000, "fox": 2500, "hen": 1500}
LONG_LIST = {f"word{rank}": 5000 // rank for rank in range(1, 500)}


def format_list(template, counts):
    return "".join(template.format(word=word, count=count) + "\n" for word, count in counts.items())


def get_counts(counts):
    orders = range(1, counts.order + 1)
    return {" ".join(ngram): count for order in orders for ngram, count in counts.items(order)}


@pytest.mark.parametrize("expected", [WORD_COUNTS, LONG_LIST])
@pytest.mark.parametrize(
    "template",
    ["{word} {count}", "{word}, {count}", "{count:7} {word}", "{count}\t{word}", "{count},{word}"],
)
def test_ambiguous_list_needs_an_option(write_file, template, expected):
    path = write_file("list.txt", format_list(template, expected))
    with pytest.raises(tg.TextError, match=r"--counts to read them as counts, or --no-counts"):
        tg.count(path, 1)
    assert get_counts(tg.count(path, 1, counts=True)) == expected
    assert tg.count(path, 1, counts=False)["</s>"] == len(expected)


@pytest.mark.parametrize(
    "content",
    [
        "Apfel\t1,50\nBirne\t2,30\n",
        "good\t1\nbad\t0\nfine\t1\n",
        "这家酒店很好，服务不错。,5\n房间太小了。,2\n早餐很好吃。,4\n",
        "red 2\nfox 1\nred fox 1\n",
    ],
)
def test_labelled_words_are_not_assumed_to_be_counts(write_file, content):
    with pytest.raises(tg.TextError, match="--no-counts"):
        tg.train(write_file("list.txt", content), 1)


@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("list.txt", "{word}\t{count}"),
        ("list.tsv", "{word}\t{count}"),
        ("list.csv", "{word},{count}"),
        ("list.csv", '"{word}";"{count}"'),
        ("list.counts", "{word} {count}"),
    ],
)
def test_two_column_list_is_reported_as_counts(cli, write_file, tmp_path, name, template):
    arguments = ("train", write_file(name, format_list(template, WORD_COUNTS)), "--order", 1)
    settings = json.loads(cli(*arguments, "-o", tmp_path / "m.tgm", "--json").stdout)["settings"]
    assert settings["words"] == 9000
    assert settings["counts"] == {"rows": 3, "rows_used": 3, "ngrams_added": 0}
    lines = cli(*arguments, "-o", tmp_path / "m.tgm").stdout.splitlines()
    assert ["counts", "rows", "3"] in map(str.split, lines)


@pytest.mark.parametrize("cell", ["n/a", "NaN", "", "about 9", "25.000", "25 000", "25,000"])
@pytest.mark.parametrize("delimiter", ["\t", ";"])
def test_invalid_count_in_the_first_row_is_not_a_header(write_file, delimiter, cell):
    content = f"red@{cell}\nfox@25\nhen@15\nowl@3\n".replace("@", delimiter)
    with pytest.raises(tg.TextError, match=r"--counts|line 1"):
        tg.count(write_file("list", content), 1)
    with pytest.raises(tg.TextError, match="line 1"):
        tg.count(write_file("list", content), 1, counts=True)


@pytest.mark.parametrize("header", ["Wort\tAnzahl\n", "Top words\t\n\t\n", "Report 2024\n"])
def test_title_or_unknown_header_is_reported(write_file, header):
    path = write_file("list.tsv", header + "red\t5e+03\nfox\t2500.0\nhen\t1500\nNew York\t9\n")
    with pytest.warns(tg.TallygramWarning, match="as a header"):
        assert get_counts(tg.count(path, 1)) == WORD_COUNTS


def test_count_and_compare_report_count_files(cli, write_file, sample_text_path):
    path = write_file("list", "red\t2\nfox\t1\nred fox\t1\n")
    for arguments in (("count", "--summary", "--order", 2), ("compare", "--orders", 2)):
        command = (arguments[0], path, "--test", sample_text_path, *arguments[1:])
        assert "as counts: 3 lines" in cli(*command).stdout
        assert json.loads(cli(*command, "--json").stdout)["inputs"][0]["format"] == "counts"


def test_rows_above_the_order_are_reported(write_file):
    counts = tg.count(write_file("list", "red\t2\nfox\t1\nred fox\t1\n"), 1)
    assert counts.input_counts == {"rows": 3, "rows_used": 2, "ngrams_added": 0}
    assert tg.count(["red fox"]).input_counts is None


def test_counts_above_32_bits(write_file, tmp_path):
    expected = {"red": 24_000_000_000, "fox": 2**32, "hen": 999_000_000_000_001, "owl": 7}
    path = write_file("list", format_list("{word}\t{count}", expected))
    counts = tg.count(path, 1)
    counts.save(tmp_path / "saved")
    assert (tmp_path / "saved").read_text() == path.read_text()
    assert counts.most_common(1, 2) == [(("hen",), expected["hen"]), (("red",), expected["red"])]
    assert counts.summary().orders[0].total == (total := sum(expected.values()))
    assert tg.train(path, 1, method="mle").prob("red") == pytest.approx(24e9 / total, rel=1e-5)
    assert tg.train(path, 1, vocab_size=2).vocabulary[3:] == ("red", "hen")
    assert tg.train(path, 1, prune=2**32).vocabulary[3:] == ("red", "hen")
    assert (
        tg.count(write_file("twice", "<s>\t1\n" + "red\t4000000000\n" * 2), 1)["red"] == 8 * 10**9
    )


@pytest.mark.parametrize("method", sorted(set(METHODS) - {"deleted"}))
@pytest.mark.filterwarnings("ignore:The development text was not used")
def test_every_method_accepts_counts_above_32_bits(write_file, method):
    """With counts this large, every method gives the relative frequencies."""
    text_counts = get_counts(tg.count(["red fox", "red fox", "red hen", "owl"], 3))
    scaled_counts = {ngram: count << 32 for ngram, count in text_counts.items()}
    path = write_file("list", format_list("{word}\t{count}", scaled_counts))
    options = {"held-out": {"dev": ["red owl"]}, "jelinek-mercer": {"lambda_": 0.999999}}
    model = tg.train(path, 3, method=method, **options.get(method, {}))
    assert model.check().normalized
    assert model.prob("red", ["<s>"]) == pytest.approx(3 / 4, rel=1e-4)
    assert model.prob("fox", ["<s>", "red"]) == pytest.approx(2 / 3, rel=1e-4)
    assert math.isfinite(model.score("red hen"))


@pytest.mark.parametrize("options", [{}, {"min_count": 2}, {"vocab": ["the", "of", "owl", "a"]}])
def test_unlisted_words_of_bigrams_are_added(write_file, options):
    unigrams = write_file("1gram.txt", "the\t900\nof\t500\n")
    bigrams = write_file("2gram.txt", "of the\t300\nthe owl\t20\nof owl\t5\nowl of\t8\n")
    with pytest.warns(tg.TallygramWarning, match="added 1 unlisted n-gram"):
        counts = tg.count([unigrams, bigrams], 2, **options)
    assert (counts["owl"], counts["the"], counts["the owl"]) == (25, 900, 20)
    assert counts.input_counts == {"rows": 6, "rows_used": 6, "ngrams_added": 1}
    assert tg.train(counts, 2).check().normalized


@given(corpus_strategy, st.integers(2, 4), st.randoms())
@pytest.mark.filterwarnings("ignore:.*unlisted n-gram")
def test_missing_ngrams_get_the_lowest_consistent_count(tmp_path, sentences, order, rng):
    all_counts = reference_model.count_ngrams([["a"] * 4, *sentences], order)
    explicit_counts = {
        ngram: count
        for ngram, count in all_counts.items()
        if set(ngram) == {"a"} or rng.random() < 0.6
    }
    expected = dict(explicit_counts)
    for length in range(order, 1, -1):
        prefix_sums, suffix_sums = Counter(), Counter()
        for ngram, count in expected.items():
            if len(ngram) == length:
                prefix_sums[ngram[:-1]] += count
                suffix_sums[ngram[1:]] += count
        expected = {**(prefix_sums | suffix_sums), **expected}
    path = tmp_path / "list.counts"
    path.write_text(
        "".join(f"{' '.join(ngram)}\t{count}\n" for ngram, count in explicit_counts.items()),
        "utf-8",
    )
    counts = tg.count(path, order)
    assert get_counts(counts) == {" ".join(ngram): count for ngram, count in expected.items()}
    assert counts.input_counts["ngrams_added"] == len(expected) - len(explicit_counts)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", None])
def test_tables_in_every_format_give_the_same_counts(tmp_path, suffix):
    pandas = pytest.importorskip("pandas")
    pytest.importorskip("pyarrow")
    expected = {"red": 24_000_000_000, "fox": 7, "red fox": 5}
    source = frame = pandas.DataFrame({"Count": expected.values(), "ngram": list(expected)})
    if suffix:
        source = tmp_path / f"counts.{suffix}"
        write_jsonl = partial(frame.to_json, orient="records", lines=True)
        {"csv": frame.to_csv, "jsonl": write_jsonl, "parquet": frame.to_parquet}[suffix](source)
    assert get_counts(tg.count(source, 2)) == expected
    with pytest.raises(tg.TextError, match="no field 'text'"):
        tg.count(source, 2, split_sentences=True)


@pytest.mark.parametrize("content", ["101\t7592\t102\n101\t102\n", "101\t7\n101\t9\n"])
def test_token_ids_in_a_tsv_file_are_text(write_file, content):
    path = write_file("ids.tsv", content)
    assert get_counts(tg.count(path, 2)) == get_counts(tg.count(content.splitlines(), 2))
    assert tg.train(path).perplexity(path).oov == 0


@pytest.mark.parametrize(("name", "delimiter"), [("reviews.tsv", "\t"), ("reviews.csv", ",")])
def test_labelled_sentences_in_a_table_need_a_field(write_file, name, delimiter):
    path = write_file(name, "a fine film@1\ndull@0\nnot so dull at all@1\n".replace("@", delimiter))
    with pytest.raises(tg.TextError, match="--field"):
        tg.count(path, 1)
    assert tg.count(path, 1, field="1")["dull"] == 2

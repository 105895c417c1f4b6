"""`count`, count files and their summaries."""

import csv
import gzip
import io
import json
import random
from collections import Counter

import pytest
import reference_methods
import reference_model
from hypothesis import example, given, settings
from hypothesis import strategies as st
from samples import SAMPLE_TEXT, corpus_strategy, make_zipf_lines

import tallygram as tg
from tallygram.lm.training.methods.registry import METHODS

TEXT = make_zipf_lines(3000, 60)
# The unigram and bigram counts of `SAMPLE_TEXT`.
SAMPLE_COUNTS = (
    "<s>\t2\n<s> red\t2\n</s>\t2\nred\t2\nred fox\t1\nred hen\t1\n"
    "fox\t1\nfox </s>\t1\nhen\t1\nhen </s>\t1\n"
)


def parse_counts(text):
    rows = [line.split("\t") for line in text.splitlines()]
    return [(tuple(words.split(" ")), int(count)) for words, count in rows]


@pytest.fixture
def counts_file(tmp_path):
    tg.count(TEXT, 4).save(tmp_path / "text.counts")
    return tmp_path / "text.counts"


@given(corpus_strategy, st.integers(1, 5))
@example([line.split() for line in make_zipf_lines(80_000, 50_000)], 3)
def test_count_file_lists_each_ngram_once_in_depth_first_order(tmp_path, sentences, order):
    counts, expected = tg.count(sentences, order), reference_model.count_ngrams(sentences, order)
    counts.save(tmp_path / "counts")
    words = dict.fromkeys(
        ["<unk>", "<s>", "</s>", *(word for sentence in sentences for word in sentence)]
    )
    ids = {word: i for i, word in enumerate(words)}
    expected_rows = sorted(expected.items(), key=lambda item: [ids[word] for word in item[0]])
    assert parse_counts((tmp_path / "counts").read_text("utf-8")) == expected_rows
    assert dict(counts.items(order)) == {
        ngram: count for ngram, count in expected.items() if len(ngram) == order
    }
    assert all(counts[ngram] == count for ngram, count in expected_rows[:50])


def test_count_command_writes_to_stdout(cli, sample_text_path):
    assert cli("count", sample_text_path, "--order", 2) == (0, SAMPLE_COUNTS, [])


def test_count_lookup():
    counts = tg.count(["Red fox.", "red hen"], 2, tokenizer="words", lowercase=True)
    assert (counts["RED"], counts["fox."], counts["fox red"], counts["owl"]) == (2, 1, 0, 0)
    assert ("red fox" in counts, "owl" in counts) == (True, False)
    assert counts.most_common(2, 1) == [(("<s>", "red"), 2)]
    assert counts.table(1).mle().prob(("red",)) == 2 / 7
    assert tg.train(counts, 2).score("RED fox.") == tg.train(counts, 2).score(["red", "fox", "."])
    with pytest.raises(tg.OptionError, match="from 1 to 2"):
        counts["red fox ."]


@settings(max_examples=50)
@given(
    corpus_strategy,
    st.integers(1, 5),
    st.sampled_from(
        [{}, {"min_count": 2}, {"vocab_size": 2}, {"vocab": ["b", "new"]}, {"prune": 1}]
    ),
)
@pytest.mark.filterwarnings("ignore:.*not in the vocabulary list")
def test_counts_and_their_text_train_the_same_model(tmp_path, sentences, order, options):
    counts, expected = tg.count(sentences, 5), tg.train(sentences, order, **options)
    counts.save(tmp_path / "counts.gz")
    for source in (tmp_path / "counts.gz", counts):
        model = tg.train(source, order, **options)
        assert reference_model.export_arpa_text(model) == reference_model.export_arpa_text(expected)
        assert {**model.settings, "counts": None} == {**expected.settings, "counts": None}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.filterwarnings("ignore:The development text was not used")
def test_methods_accept_counts_or_raise_option_error(method, counts_file):
    for dev in (None, make_zipf_lines(400, 60, seed=1)):
        if method == "deleted" or (method in ("held-out", "jelinek-mercer") and not dev):
            with pytest.raises(tg.OptionError, match="cannot be split into sentences"):
                tg.train(counts_file, method=method, dev=dev)
        else:
            actual, expected = (
                tg.train(source, method=method, dev=dev) for source in (counts_file, TEXT)
            )
            assert reference_model.export_arpa_text(actual) == reference_model.export_arpa_text(
                expected
            )


def shuffle_lines(text):
    lines = text.splitlines(keepends=True)
    random.Random(0).shuffle(lines)
    return "".join(lines)


@pytest.mark.parametrize(
    "transform",
    [
        shuffle_lines,
        lambda text: "\ufeff" + text.replace("\n", "\r\n").rstrip(),
        lambda text: text.replace("\t", "  "),
        lambda text: text.replace("\n", ".00\n"),
        lambda text: text.replace(" ", "\t").replace("\n", " \n\n"),
        lambda text: "## made in 2020\n" + text + "## 12\n",
        lambda text: "My counts\n\nngram\tcount\n" + text,
        lambda text: "My counts,\n,\nngram,count\n" + text.replace("\t", ",") + ",\n",
        lambda text: text.replace("\t", ",").replace("\n", ",\n"),
        lambda text: text.replace("\t", "; ").replace("\n", "\r\n"),
        lambda text: "".join(
            f'"{" ".join(ngram)}"\t"{count}"\n' for ngram, count in parse_counts(text)
        ),
        lambda text: text + "w1 w1 w1 w1 w1 w1\t3\nw1 w59 w58\t0\n",
        lambda text: "".join(
            f"{' '.join(ngram)}\t1\n" * count for ngram, count in parse_counts(text)
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:.*skipped the lines before line 4 as a header")
def test_count_file_format_variants_train_the_same_model(transform, counts_file, write_file):
    transformed_path = write_file("changed", transform(counts_file.read_text("utf-8")))
    actual, expected = (
        reference_model.extract_entries(tg.train(text)) for text in (transformed_path, TEXT)
    )
    assert reference_model.compute_max_difference(actual, expected) < 1e-6


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC, csv.QUOTE_ALL])
def test_counts_are_unchanged_by_a_csv_round_trip(delimiter, quoting, cli, write_file):
    text = write_file("text", '" yes , " he said ; 1,000 times\n" no "\n' + "a b c d e f g h i\n")
    expected = cli("count", text, "--order", 2).stdout
    rows = [(" ".join(ngram), count) for ngram, count in parse_counts(expected)]
    csv.writer(csv_buffer := io.StringIO(), delimiter=delimiter, quoting=quoting).writerows(rows)
    assert (
        cli("count", write_file("csv_buffer", csv_buffer.getvalue()), "--order", 2).stdout
        == expected
    )


@pytest.mark.parametrize(
    "text", ['"a" "b" "c" "d" "e" "f" "g"', '"" """" x"', "a, b, c; d, , e,", 'he said "no," then']
)
@pytest.mark.parametrize("order", [1, 2])
def test_quotes_and_commas_in_words_are_preserved(text, order, cli, write_file):
    counts = cli("count", write_file("text", text), "--order", order).stdout
    assert cli("count", write_file("counts", counts), "--order", order).stdout == counts


@pytest.mark.filterwarnings("ignore:.*as a header")
@pytest.mark.parametrize(
    ("text", "word", "count"),
    [
        ("species,count\ncarp,10\nperch,3\neel,1\n", "carp", 10),
        ("word;Freq\ncod;2\neel;0\n", "cod", 2),
        ("carp;10\n3,5;3\neel;1\n", "3,5", 3),
        ("<s> 2\n</s> 2\nyes, 1\nno, 1\nwell, 1\n", "yes,", 1),
        ('<s>\t1\n</s>\t1\nyes\t1\n","\t4\n', ",", 4),
        ('<s>\t1\n</s>\t1\nno,\t1\n"yes,"\t4\n', '"yes,"', 4),
        ("## made on May 5, 2020\n<s>,1\n</s>,1\na,7\n", "a", 7),
        ('"<s>" 1\n"</s>" 1\n"a" 7\n', "a", 7),
    ],
)
def test_unigram_tables_are_detected_as_counts(text, word, count, write_file):
    assert tg.count(write_file("table", text), 1)[word] == count


def test_count_files_are_summed_and_lowercased(write_file, cli):
    uppercase_path = write_file(
        "uppercase_path.gz", gzip.compress(SAMPLE_COUNTS.replace("red", "RED").encode())
    )
    out = cli(
        "count", uppercase_path, "-", "--order", 2, "--lowercase", stdin=SAMPLE_COUNTS.encode()
    ).stdout
    assert parse_counts(out) == [(ngram, 2 * count) for ngram, count in parse_counts(SAMPLE_COUNTS)]


def test_tokens_starting_with_hashes_are_not_comments(tmp_path):
    tg.count(["walk ##ing", "##"], 2).save(tmp_path / "counts")
    assert tg.count(tmp_path / "counts", 2)["##ing </s>"] == 1


@pytest.mark.parametrize(
    "text",
    [
        "a fine film\t1\ndull\t0\nnot so dull at all\t1\n",
        "12 7 9\n12 7\n12 7 9 4\n",
        "see page 12\nborn in 1984\n",
        "<s> 12\n<s> 13 14\n",
        "Alice\tMay 5, 2005\nBob\tJune 7, 2006\n",
        "word, count\nand count again\n",
        "1 red\n2 fox\n",
        "red,fox,1\nred,hen,0\n",
        "volume 5\nset volume 5\nvolume 7\nset volume 9\n",
        "channel 12\nchannel 4\nswitch to channel 4\nchannel 4\n",
        "101\t7592\t102\n101\t2088\t999\t102\n101\t102\n",
        "464\t3290\n464\t3290\t318\n464\t3797\n",
        "12\t7\n13\t9\n14\t2\n",
        "turn\tleft\t90\nwait\t5\nturn\tleft\t45\n",
        "<s> a fine film </s>\t1\n<s> dull </s>\t0\n",
        "we sold 1,200\n",
        "Each word, token, or phrase has a rank, frequency, and length.\nOn May 5, 1999, he left\n",
        "<s>,60,62,</s>\n<s>,61,</s>\n",
        "May, 2005\nJune, 2006\n",
        "a fine film,1\ndull,0\n",
    ],
)
@pytest.mark.filterwarnings("ignore:Dropped 2 sentence markers")
def test_lines_ending_in_numbers_are_not_detected_as_counts(text, write_file):
    assert tg.train(write_file("text", text)).settings == tg.train(text.splitlines()).settings


@pytest.mark.filterwarnings("ignore:Dropped 3 sentence markers")
def test_counts_option_overrides_detection(write_file):
    assert (
        tg.train(write_file("sample.counts", SAMPLE_COUNTS), counts=False).settings["sentences"]
        == 10
    )
    assert tg.count(["fox 2", "hen 1"], 1, counts=True)["fox"] == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("p q r\t1\nq r s\t2\n", "no counts of single words"),
        (SAMPLE_COUNTS, "no counts of order 3. Pass --order 2"),
        (SAMPLE_COUNTS + "red fox\t2\n", "`red fox` has a higher count than `red`"),
        (SAMPLE_COUNTS + "red fox\t1\n", "`red fox` has a higher count than `fox`"),
        (SAMPLE_COUNTS + "</s> <s>\t1\n", "from one sentence into the next"),
        (SAMPLE_COUNTS + "owl\t0.5\n", "line 11: `owl 0.5` is not"),
        (SAMPLE_COUNTS + "owl\t-1\n", "line 11"),
        (SAMPLE_COUNTS + "owl\n", "line 11"),
        (SAMPLE_COUNTS + "7\n", "line 11"),
        (SAMPLE_COUNTS + f"owl\t{10**30}\n", "up to 999,999,999,999,999"),
        (SAMPLE_COUNTS + f"owl\t{6 * 10**14}\n" * 2, "order 1 add up to over"),
        (SAMPLE_COUNTS.replace("\t", ",") + "0,owl,1\n", "line 11: the row has 3 cells"),
        ("</s>;100\nthe;12,345\ncat;999\n", "line 2: .* got 'the' and '12,345'"),
        ('the,"1,200"\n</s>,900\nand,800\ncat,3\n', "line 1: .* got 'the' and '1,200'"),
        ("w1,w2,count\nred,fox,1\nred,hen,1\n", "no counts of single words"),
        ("<s>\t0\n</s>\t0\n", "no word has a count"),
        ("SRILM_BINARY_COUNTS_001\n\0", "SRILM's binary format"),
    ],
)
def test_invalid_count_files_are_rejected(text, message, write_file):
    with pytest.raises(tg.TextError, match=message):
        tg.train(write_file("bad.counts", text))


def test_counts_are_rejected_where_sentences_are_required(counts_file):
    for call in (
        lambda: tg.train(TEXT, dev=counts_file),
        lambda: tg.compare(counts_file, folds=3),
        lambda: tg.compare(TEXT, counts_file),
        lambda: tg.split(counts_file),
    ):
        with pytest.raises(tg.TextError, match="this is a count file"):
            call()


@pytest.mark.parametrize("tokenizer", ["words", "chars"])
def test_counts_from_another_tokenizer_are_rejected(tokenizer, tmp_path):
    text, path = ["Don't pay $3.50, Zoë!"], tmp_path / "counts"
    tg.count(text, tokenizer=tokenizer).save(path)
    assert tg.train(path, tokenizer=tokenizer).perplexity(text).oov == 0
    tg.count(text).save(path)
    with pytest.raises(tg.TextError, match="counted with another"):
        tg.train(path, tokenizer=tokenizer)


def test_mixed_text_and_count_inputs_are_rejected(write_file, sample_text_path):
    counts = write_file("sample.counts", SAMPLE_COUNTS)
    with pytest.raises(tg.TextError, match=r"holds text, but .* holds counts"):
        tg.train([sample_text_path, counts], 2)
    with pytest.raises(tg.TextError, match=r"sample\.counts holds counts, but .*t\.txt holds text"):
        tg.train([counts, sample_text_path], 2)
    with pytest.raises(tg.TextError, match="no field 'text'"):
        tg.train(Counter(SAMPLE_TEXT.split()))


@given(corpus_strategy, corpus_strategy, st.integers(1, 4))
def test_summary_matches_the_reference_implementation(sentences, test_sentences, order):
    summary = tg.count(sentences, order).summary(test_sentences)
    words = {word for sentence in sentences for word in sentence} | {"<unk>", "</s>"}
    test_sentences = [
        [word if word in words else "<unk>" for word in sentence] for sentence in test_sentences
    ]
    for row in summary.orders:
        table = reference_methods.tabulate_held_out(sentences, test_sentences, row.order)
        counts_of_counts = {r: type_count for r, (type_count, _) in table.items() if r}
        total = sum(r * type_count for r, type_count in counts_of_counts.items())
        test_total = sum(held_out_count for _, held_out_count in table.values())
        assert (row.total, row.bins, row.counts_of_counts) == (
            total,
            len(words) ** row.order,
            counts_of_counts,
        )
        assert row.unseen_share == (table[0][1] / test_total if test_total else None)
        for r in set(counts_of_counts) & set(range(10)) if test_total else ():
            expected = table[r][1] / counts_of_counts[r] * total / test_total
            assert row.r_star["empirical"][r] == pytest.approx(expected)


def test_estimators_predict_held_out_counts_on_austen(data_directory, cli):
    out = cli(
        "count", data_directory / "austen/train.txt", "--order", 2, "--summary", "--json"
    ).stdout
    r_star = json.loads(out)["orders"][1]["r_star"]
    for name, tolerance in [("held-out", 0.1), ("good-turing", 0.1), ("deleted", 0.15)]:
        for r in "12345":
            assert r_star[name][r] == pytest.approx(r_star["empirical"][r], rel=tolerance)
    assert r_star["held-out"] != r_star["empirical"]


def test_count_command_prints_summary_table(cli, sample_text_path, write_file):
    lines = cli("count", sample_text_path, "--summary", "--order", 6).stdout.splitlines()
    assert lines[2].split()[:4] == ["2", "6", "25", "5"]
    from_counts = cli(
        "count", write_file("sample.counts", SAMPLE_COUNTS), "--summary", "--order", 2
    ).stdout
    assert "good-turing" in from_counts
    assert "empirical" not in from_counts


@pytest.mark.parametrize(
    "table",
    [
        "Word\tFreq\tTag\nred\t2\tADJ\nfox\t1\tN\n",
        "count,word\r\n2,red\r\n,\r\n1,fox\r\n",
        ',word,count\n0,"red",2\n1,"fox",1\n',
        'My words\nword;note;count\nred;"a;b";2\nfox;;1\n',
        "word,count\n,\nred,2\n,\n,\nfox,1\n,\n",
        "word count\nred 2\nfox 1\n",
        ",count\nred,2\nfox,1\n",
        "word|pos|count\nred|ADJ|1\nred|N|1\nfox|N|1\n",
    ],
)
@pytest.mark.filterwarnings("ignore:.*(as a header|without the columns)")
def test_header_selects_word_and_count_columns(table, write_file):
    counts = tg.count(write_file("table", table), 1)
    assert dict(counts.items(1)) == {("red",): 2, ("fox",): 1}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("word,count\nred,n/a\nfox,1\n", "line 2: .* got 'red' and 'n/a'"),
        ("word,count\nred,2 times\nfox,1\n", "line 2: .* got 'red' and '2 times'"),
        ("word,count\nfox,1\nred,about 2\n", "line 3: .* got 'red' and 'about 2'"),
        ("word\tcount\trank\nred\t2\t1\nfox\t\t2\n", "line 3: .* got 'fox' and ''"),
        ("word,count\n,2\nfox,1\n", "line 2: .* got '' and '2'"),
        ("context,word,count\nred,fox,2\nsly,fox,1\n", "no counts of single words"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*without the columns")
def test_invalid_rows_under_a_header_are_rejected(table, message, write_file):
    with pytest.raises(tg.TextError, match=message):
        tg.count(write_file("table", table), 1)

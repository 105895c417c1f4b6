"""`vocab` as a plain list, a table or a pronunciation dictionary."""

import pytest

import tallygram as tg

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(not in the vocabulary list|read the vocabulary from|as a header)"
)


def train_vocabulary(vocab, **options):
    """Return the non-special words of a model trained with `vocab`, joined by spaces."""
    counts = tg.count(["red fox", "red hen"], 1, vocab=vocab, **options)
    return " ".join(tg.train(counts, 1).vocabulary[3:])


@pytest.mark.parametrize(
    "content",
    [
        "red\nfox\nhen\nowl\n",
        "red fox hen owl",
        "\ufeffRed fox\r\n\r\nhen\r\nowl",
        "red 3\nfox 4\nhen 5\nowl 6\n",
        "  2 red\n  1 fox\n  1 hen\n  0 owl\n",
        "word\tcount\nred\t2\nfox\t1\nhen\t1\nowl\t0\n",
        "word count\nred 2\nfox 1\nhen 1\nowl 0\n",
        "Wort\tAnzahl\nred\t2\nfox\t1\nhen\t1\nowl\t0\n",
        "word,count\nred,2\nfox,1\nhen,1\nowl,0\n",
        "tag,word\nADJ,red\nN,fox\nN,hen\nN,owl\n",
        "red;2\nfox;1\nhen;1\nowl;0\n",
        "Animals\nword,count\nred,2\n,\nfox,1\nhen,1\nowl,0\n",
        '"red",2\n"fox",1\nhen,1\nowl,0\n',
        '"red","2"\n"fox","1"\n"hen","1"\n"owl","0"\n',
        "red, 2\nfox , 1\nhen, 1,\n,,\nowl, 0 \n",
        "red;0,5\nfox;0,25\nhen;0,25\nowl;0\n",
        "red\t0,5\nfox\t0,25\nhen\t0,25\nowl\t0\n",
        "2,red\n1,fox\n1,hen\n0,owl\n",
        ",word,count\n0,red,2\n1,fox,1\n2,hen,1\n3,owl,0\n",
        "1 red 2\n2 fox 1\n3 hen 1\n4 owl 0\n",
        "red 2 0.5\nfox 1 0.25\nhen 1 0.25\nowl 0 0\n",
        "red\t-2.5\nfox\t-1e-05\nhen\t0\nowl\t0.5\n",
        ";;; Birds\nRED  R EH1 D\nFOX  F AA1 K S\nFOX(2)  F AO1 K S\nHEN  HH EH1 N\nOWL  AW1 L\n",
        "red 1.0 R EH D\nred(2) 0.4 R IY D\nfox 1 F AA K S\nhen 1 HH EH N\nowl 1 AW L\n",
        '{"word": "red"}\n{"word": "fox"}\n{"word": "hen"}\n{"word": "owl"}\n',
    ],
)
def test_unambiguous_lists_need_no_option(write_file, content):
    assert train_vocabulary(write_file("words", content), lowercase=True) == "red fox hen owl"


@pytest.mark.parametrize(
    ("content", "first_column", "all_fields"),
    [
        ("red r ɛ d\nfox f ɒ k s\nhen h ɛ n\n", "red fox hen", "red r ɛ d fox f ɒ k s hen h n"),
        ("red\tr e d\nred(2)\tr i d\nhen\th e n\n", "red hen", "red r e d red(2) i hen h n"),
        ("4 5\n17 6\n", "4 17", "4 5 17 6"),
        ("4\t5\n17\t6\n", "4 17", "4 5 17 6"),
        ("red ADJ\nfox N\n", "red fox", "red ADJ fox N"),
        ("red,ADJ,2\nfox,N,1\n", "red fox", "red,ADJ,2 fox,N,1"),
        ("red 2\nfox 1\nowl\nhen 1\n", "red fox owl hen", "red 2 fox 1 owl hen"),
    ],
)
def test_ambiguous_lists_need_vocab_column(write_file, content, first_column, all_fields):
    path = write_file("words", content)
    with pytest.raises(tg.TextError, match=r"--vocab-column with one of '1'.*--vocab-column all"):
        train_vocabulary(path)
    assert train_vocabulary(path, vocab_column=1) == first_column
    assert train_vocabulary(path, vocab_column="all") == all_fields


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("1,red,90\n2,fox,80\n3,100,70\n", "red fox 100"),
        ("red;90\nfox;80\n3,5;12\n", "red fox 3,5"),
        ("red,90\nfox,80\nhen,70\n&amp;,12\n;),11\n", "red fox hen &amp; ;)"),
        ('red,9\nfox,8\n",",7\n"1,000",5\n', "red fox , 1,000"),
        ('red\t9\n"\t8\n,\t7\n;\t6\n1,000\t5\n', 'red " , ; 1,000'),
        ("red 9\n, 7\n; 6\n", "red , ;"),
        ("word\t9\ncount\t7\nred\t6\n", "word count red"),
        ("word\ncount\n,\n;\nred\n", "word count , ; red"),
        ("red 12\nread(2) 7\n", "red read(2)"),
        ("! 0 1 fox red", "! 0 1 fox red"),
        ("4\n17\n", "4 17"),
    ],
)
def test_punctuation_numbers_and_column_names_can_be_words(write_file, content, expected):
    assert train_vocabulary(write_file("words", content)) == expected


def test_column_is_selected_by_name(write_file):
    path = write_file("words.csv", "form,lemma\nfoxes,fox\nredder,red\n")
    with pytest.raises(tg.TextError, match="--vocab-column"):
        train_vocabulary(path)
    with pytest.warns(tg.TallygramWarning, match="column 'lemma' of 2 rows"):
        assert train_vocabulary(path, vocab_column="lemma") == "fox red"
    with pytest.raises(tg.OptionError, match="no column 'stem'"):
        train_vocabulary(path, vocab_column="stem")


def test_single_column_csv_has_a_header(write_file):
    assert train_vocabulary(write_file("words.csv", 'word\nred\n"a,b"\n')) == "red a,b"


def test_data_frames_and_parquet_give_their_word_column(tmp_path):
    pandas = pytest.importorskip("pandas")
    pytest.importorskip("pyarrow")
    frame = pandas.DataFrame({"count": [2, 1], "word": ["red", "owl"]})
    frame.to_parquet(tmp_path / "words.parquet")
    assert train_vocabulary(frame) == train_vocabulary(tmp_path / "words.parquet") == "red owl"


@pytest.mark.parametrize("vocab", [None, ["red"]])
def test_vocab_column_requires_a_table(vocab):
    with pytest.raises(tg.OptionError, match=r"vocab_column=.*requires vocab"):
        train_vocabulary(vocab, vocab_column=1)


def test_list_in_another_letter_case_is_rejected():
    with pytest.raises(tg.TextError, match=r"75% .* another letter case.*--lowercase"):
        train_vocabulary(["RED", "FOX"])
    assert train_vocabulary(["RED", "FOX"], lowercase=True) == "red fox"

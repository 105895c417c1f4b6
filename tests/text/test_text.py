"""Reading text: file variants, input types, vocabularies, tokenizers and sentence splitting."""

import bz2
import gzip
import io
import lzma
import re
import unicodedata
import warnings
from pathlib import Path

import numpy as np
import pytest
import reference_model
from hypothesis import given
from hypothesis import strategies as st
from samples import SAMPLE_ARPA, SAMPLE_TEXT, make_zipf_lines
from xopen import xopen

import tallygram as tg
from tallygram.files import reading
from tallygram.text import sentences
from tallygram.text.blocks import TextOptions
from tallygram.text.scanning import TEXT_SEPARATORS
from tallygram.text.sources import Source
from tallygram.text.tokenizer import Tokenizer
from tallygram.text.vocabulary import LINE_END, VocabularyBuilder


def compress_zstd(data):
    buffer = io.BytesIO()
    with xopen(buffer, "wb", threads=0, format="zst") as file:
        file.write(data)
    return buffer.getvalue()


COMPRESSORS = [gzip.compress, bz2.compress, lzma.compress, compress_zstd]


def matches_sample_model(text, **options):
    """Return whether training on `text` gives the same model as training on `SAMPLE_TEXT`."""
    return reference_model.export_arpa_text(
        tg.train(text, **options)
    ) == reference_model.export_arpa_text(tg.train(SAMPLE_TEXT.splitlines()))


@pytest.mark.parametrize(
    "content",
    [
        SAMPLE_TEXT,
        SAMPLE_TEXT[:-1],
        "\ufeff" + SAMPLE_TEXT,
        SAMPLE_TEXT.replace("\n", "\r\n"),
        SAMPLE_TEXT.replace("\n", "\r"),
        "\n \n  red \t fox \n\r\n\vred\fhen\n\n",
        "\ufeffred fox\n\ufeffred hen\n",
        "<s> red fox </s>\n<s> red hen\n",
    ],
)
def test_line_endings_spacing_and_bom_do_not_change_the_model(write_file, content):
    assert matches_sample_model(write_file("t", content))


@pytest.mark.parametrize("compress", COMPRESSORS)
def test_compression_is_recognized_by_content(write_file, compress):
    assert matches_sample_model(write_file("t.txt", compress(SAMPLE_TEXT.encode())))
    assert matches_sample_model(
        write_file(
            "joined", compress(SAMPLE_TEXT[:8].encode()) + compress(SAMPLE_TEXT[8:].encode())
        )
    )
    assert matches_sample_model(write_file("plain.gz", SAMPLE_TEXT))


@pytest.mark.parametrize("compress", COMPRESSORS)
@pytest.mark.parametrize("kept_fraction", [0.5, 0.9999])
def test_truncated_compressed_files_are_rejected(write_file, compress, kept_fraction):
    data = compress("\n".join(make_zipf_lines(30_000, 1000)).encode())
    with pytest.raises(tg.FileError, match=r"truncated: .*truncated or corrupt"):
        tg.train(write_file("truncated", data[: int(len(data) * kept_fraction)]))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-32", "cp1252", "utf-8-sig"])
def test_encoding_option_decodes_the_file(write_file, encoding):
    model = tg.train(write_file("t", "café noir\r\nthé\r\n".encode(encoding)), encoding=encoding)
    assert model.vocabulary[3:] == ("café", "noir", "thé")


@pytest.mark.parametrize("tokenizer", ["whitespace", "words"])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"good\ncaf\xe9\n", "line 2: byte 0xe9 is not valid UTF-8.*--encoding"),
        (b"red fox\n" * 100_000 + b"red \xff\n", "line 100001: byte 0xff"),
        (b"good\n\xc5", "line 2: byte 0xc5"),
        (SAMPLE_TEXT.encode("utf-16-le"), "line 1: there is a NUL byte"),
        (b"a\nb\nred\0 d\n", "line 3: there is a NUL byte"),
        (SAMPLE_ARPA.encode(), "this is a model"),
        (gzip.compress(SAMPLE_ARPA.encode(), mtime=0), "this is a model"),
        (b"", "there are no"),
        (b"\n \n\r\n", "there are no"),
    ],
    ids=lambda value: str(value[:20]),
)
def test_non_text_input_is_rejected(write_file, tokenizer, content, message):
    path = write_file("bad", content)
    with pytest.raises(tg.TextError, match=f"bad.*{message}"):
        tg.train(path, tokenizer=tokenizer)
    with pytest.raises(tg.TextError, match=f"bad.*{message}"):
        tg.train(["red fox"], tokenizer=tokenizer).perplexity(path)


def test_wrong_encoding_error_names_the_line(write_file):
    with pytest.raises(tg.TextError, match="line 3: the text is not valid ascii"):
        tg.train(write_file("t", "a\nb\né\n"), encoding="ascii")


def test_line_over_the_size_limit_is_rejected_unless_splittable(write_file, monkeypatch):
    monkeypatch.setattr(reading, "MAX_LINE_BYTES", 1 << 20)
    with pytest.raises(tg.TextError, match="a line is longer"):
        tg.train(write_file("t", "a" * (2 << 20)))
    path_with_spaces = write_file("t", "a " * (1 << 20))
    model = tg.train(path_with_spaces)  # A line that has spaces is read in parts.
    assert model.perplexity(path_with_spaces).tokens == (1 << 20) + 1
    with pytest.raises(tg.TextError, match="a line is longer"):
        model.perplexity(write_file("t", "a" * (2 << 20)))


def test_all_input_types_give_the_same_model(write_file, sample_text_path):
    assert matches_sample_model(str(sample_text_path))
    assert matches_sample_model([write_file("1", "red fox"), write_file("2", "red hen")])
    assert matches_sample_model(line for line in ["red fox\n", "", "red\nhen"])
    assert matches_sample_model([["red", "fox"], [], ("red", "hen")])
    assert matches_sample_model([iter(["red", "fox"]), np.array(["red", "hen"])])
    assert matches_sample_model(["red fox", ["red", "hen"]])
    assert matches_sample_model(np.array(["red fox", "red hen"]))
    with open(sample_text_path) as file:
        assert matches_sample_model(file)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ([__file__], "pathlib.Path"),
        ([Path(__file__), "a b"], "only Paths"),
        (["a", None], "item 2: None is neither"),
        ([b"a b"], "item 1: b'a b' is neither"),
        ([["a"], ["New York"]], "item 2: the token 'New York'"),
        ([["a", ""]], "the token '' is empty"),
        ([["a\n"]], "contains white space"),
        ([[1, 2]], "the token 1 is not a string"),
        (["a", "\ud800"], "item 2: .* lone surrogate"),
        (["a", {"text": "a b"}], r'item 2: .* row\["text"\]'),
        (["a", {"b", "c"}], "item 2: .* is neither"),
        ([], "no words"),
        (7, "not int"),
        ("no such file", "No such file"),
    ],
)
def test_invalid_inputs_are_rejected(text, message):
    with pytest.raises(tg.TallygramError, match=message):
        tg.train(text)


fragment_strategy = st.sampled_from(
    ["a", "b", "é", "\x01", "0123456789", " ", " ", "\t", "\r", "\f", "\n"]
)


@given(st.lists(st.lists(fragment_strategy, max_size=40).map("".join), max_size=40))
def test_word_ids_follow_first_appearance(parts):
    text = "".join([*parts, *parts, "\n"]).encode()
    ids = {b"<unk>": 0, b"<s>": 1, b"</s>": 2}
    expected = [
        LINE_END if word == b"\n" else ids.setdefault(word, len(ids))
        for word in re.findall(rb"\S+|\n", text)
    ]
    builder = VocabularyBuilder()
    assert builder.add_words(text, TEXT_SEPARATORS).tolist() == expected
    vocabulary = builder.build_vocabulary()
    assert vocabulary.look_up_words(text, TEXT_SEPARATORS).tolist() == expected
    assert vocabulary.decode_words() == [word.decode() for word in ids]


def test_large_vocabulary_has_no_key_collisions():
    words = [f"{i:0{width}}" for width in (7, 11, 12, 17, 40) for i in range(20_000)]
    model = tg.train([" ".join(words[start : start + 50]) for start in range(0, len(words), 50)], 1)
    assert model.vocabulary[3:] == tuple(words)
    assert model.perplexity([*words, *(f"{word}x" for word in words[::2])]).oov == len(words) // 2


marked_line_strategy = st.lists(st.sampled_from(["a", "b", "<s>", "</s>", "c " * 20]), max_size=6)


@given(st.lists(marked_line_strategy.map(" ".join), max_size=8), st.booleans())
def test_markers_and_blank_lines_match_the_reference_model(lines, keep_blank_lines):
    lines = ["a b", *lines]
    marked_sentences = [
        reference_model.strip_sentence_markers(line) for line in lines if line or keep_blank_lines
    ]
    misplaced_count = sum(count for _, count in marked_sentences)
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.filterwarnings("always", "Dropped")
        model = tg.train(lines, keep_blank_lines=keep_blank_lines)
        result = model.perplexity(lines, keep_blank_lines=keep_blank_lines)
    expected = reference_model.train_kneser_ney([words for words, _ in marked_sentences], 3)
    assert (
        reference_model.compute_max_difference(reference_model.extract_entries(model), expected)
        < 1e-6
    )
    assert result.tokens == sum(len(words) + 1 for words, _ in marked_sentences)
    assert [str(warning.message).split()[1] for warning in caught_warnings] == [
        str(misplaced_count)
    ] * (2 if misplaced_count else 0)


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("whitespace", "a\u00a0b, É\u2003c", "a\u00a0b,|É\u2003c"),
        ("words", '"Don\'t," she said--twice...', '"|Don\'t|,|"|she|said|-|-|twice|.|.|.'),
        ("words", "'tis $3.14, or 1,000.", "'|tis|$|3.14|,|or|1,000|."),
        ("words", "cafe\u0301\u00a0au\u2003lait\u200bx soft\u00adly", "café|au|lait|x|softly"),
        ("words", "हिन्दी में। 我们B2B", "हिन्दी|में|।|我|们|B2B"),
        ("words", "<s> a<unk>, <b> </s>", "<s>|a|<unk>|,|<|b|>|</s>"),
        ("words", "👍🏽!", "👍🏽|!"),
        ("chars", " ab \u00a0c'e\u0301 ", "a|b|▁|c|'|é|▁"),
        ("chars", "<s> a <unk> </s>", "<s>|a|▁|<unk>|</s>"),
    ],
)
def test_builtin_tokenizers_give_the_expected_tokens(name, text, expected):
    assert Tokenizer(name).split(text) == expected.split("|")


prose_strategy = st.text("ab1é\u0301'’.,-< \t\u00a0我😀", max_size=30)


@given(prose_strategy)
def test_tokenizers_match_reference_regular_expressions(text):
    composed = unicodedata.normalize("NFC", text)
    letter, mark = "[abéá]", "\u0301*"
    word_start = f"(?:{letter}|\u0301)"
    word_part = f"{word_start}{mark}(?:['’](?={letter}))?|1{mark}(?:[.,](?=1))?"
    assert Tokenizer("words").split(text) == re.findall(f"(?:{word_part})+|\\S{mark}", composed)
    assert Tokenizer("chars").split(text.strip()) == list("▁".join(composed.split()))


def test_lowercase_setting_is_saved_with_the_model(tmp_path):
    tg.train(["The ÉCOLE, <UNK>"], tokenizer="words", lowercase=True).save(tmp_path / "m")
    model = tg.load(tmp_path / "m")
    assert model.vocabulary[3:] == ("the", "école", ",")
    assert model.score("THE École,") == model.score(["the", "ÉCOLE", ","])
    assert model.prob("École", "THE") == model.prob("école", ["the"]) > model.prob("unknown")
    assert "THE" not in tg.load(tmp_path / "m", lowercase=False)


def test_character_model_treats_a_space_as_a_token():
    model = tg.train(["ab cd"], 2, tokenizer="chars")
    assert model.prob(" ", "ab") == model.prob("▁", ["b"]) > 0.5
    assert model.prob("c", "ab ") == model.prob("c", ["▁"]) > 0.5


def split_into_sentences(text):
    blocks = Source(text).iterate_blocks(TextOptions(split_sentences=True))
    return b"".join(block.lines.data for block in blocks).decode().splitlines()


def test_sentence_splitting_handles_wrapping_quotes_and_chinese(write_file):
    text = (
        'A TITLE\r\n \r\nMr. Smith came\r\n  home. "Stop!" said he. "Go away. Now."\r\n\r\n'
        'A stray " mark.\u2028It ends.\n\n我们\n走了。“好。”他说。\n'
    )
    assert split_into_sentences(write_file("t", text)) == [
        "A TITLE",
        "Mr. Smith came home.",
        '"Stop!" said he.',
        '"Go away.',
        'Now."',
        'A stray " mark.',
        "It ends.",
        "我们走了。",
        "“好。”",
        "他说。",
    ]


@pytest.mark.parametrize("brackets", ["()", "[]", "{}", "<>", "（）"])
def test_unmatched_brackets_do_not_merge_sentences(brackets):
    lines = [f"One {brackets[0]} is stray.", "Two is here.", f"Three {brackets[1]} too."]
    lines += [f"{brackets[0]}Four is aside.{brackets[1]}", "Five ends."]
    assert split_into_sentences([" ".join(lines)]) == lines


def test_language_codes_are_normalized_and_validated():
    def count_sentences(language):
        text = ["Das gilt z.B. am 3. Oktober bzw. Montag. Gut."]
        return tg.train(text, split_sentences=True, language=language).settings["sentences"]

    assert (
        count_sentences("de")
        == count_sentences("DE")
        == count_sentences("de_AT")
        < count_sentences("en")
    )
    for language in ("German", None):
        with pytest.raises(tg.OptionError, match="not a language code"):
            count_sentences(language)


@pytest.mark.parametrize("separator", ["\n", "\n\n"])
def test_sentences_that_cross_blocks_are_rejoined(write_file, monkeypatch, separator):
    monkeypatch.setattr(reading, "BLOCK_BYTES", 1 << 16)
    monkeypatch.setattr(sentences, "BLOCK_BYTES", 1 << 12)
    text = separator.join(f"Number {i} is\nwrapped here." for i in range(20_000))
    assert split_into_sentences(write_file("t", text)) == [
        f"Number {i} is wrapped here." for i in range(20_000)
    ]


@pytest.mark.parametrize("language", ["ar", "de", "hi", "zh"])
def test_sentence_splitting_finds_the_treebank_sentences(data_directory, language):
    path = data_directory / "multilingual" / f"{language}.raw.txt"
    expected = path.read_text(encoding="utf-8").splitlines()
    assert len(set(split_into_sentences(path)) & set(expected)) > 0.85 * len(expected)


def test_sentence_splitting_preserves_all_characters(data_directory):
    path = data_directory / "austen/novels/persuasion.txt"
    assert "".join("".join(split_into_sentences(path)).split()) == "".join(path.read_text().split())

"""Text in several languages, language codes, and sentence markers attached to words."""

import json
import math
import re
from collections import Counter

import pytest

import tallygram as tg
from tallygram.text import sentences

GERMAN_TEXT_WITH_ABBREVIATIONS = ["Das gilt bzw. Galt für ca. Zehn Leute. Er kam."]


@pytest.mark.parametrize("form", ["raw", "tok"])
@pytest.mark.parametrize("language", ["ar", "de", "hi", "zh"])
def test_real_text_needs_no_option(data_directory, cli, tmp_path, language, form):
    path, model_path = (
        data_directory / f"multilingual/{language}.{form}.txt",
        tmp_path / "model.tgm",
    )
    expected = Counter(re.findall(r"[^ \t\r\n]+", path.read_text("utf-8")))
    settings = json.loads(cli("train", path, "-o", model_path, "--json").stdout)["settings"]
    assert (settings["sentences"], settings["words"]) == (1000, expected.total())
    result = tg.load(model_path).perplexity(path)
    assert (result.sentences, result.tokens, result.oov) == (1000, expected.total() + 1000, 0)
    expected["</s>"] = 1000
    actual = {word: count for (word,), count in tg.count(path, 1).items(1) if word != "<s>"}
    assert actual == expected
    total = expected.total()
    perplexity = math.exp(
        -sum(count * math.log(count / total) for count in expected.values()) / total
    )
    unigram_model = tg.train(path, 1, method="mle")
    assert unigram_model.perplexity(path).perplexity == pytest.approx(perplexity, rel=1e-5)


@pytest.mark.parametrize(("language", "expected"), [("de", 2), ("de-AT", 2), ("DE_de", 2)])
def test_language_selects_its_abbreviations(language, expected):
    assert (
        tg.count(GERMAN_TEXT_WITH_ABBREVIATIONS, 1, split_sentences=True, language=language)["</s>"]
        == expected
    )
    assert (
        tg.count(GERMAN_TEXT_WITH_ABBREVIATIONS, 1, split_sentences=True, language="en")["</s>"]
        > expected
    )


@pytest.mark.parametrize("language", ["deu", "ger", "german", "sv", "xx", "", None])
def test_language_without_rules_is_rejected(language):
    with pytest.raises(tg.OptionError, match=r"--language .* da, de, el"):
        tg.count(GERMAN_TEXT_WITH_ABBREVIATIONS, 1, split_sentences=True, language=language)


@pytest.mark.parametrize("lowercase", [False, True])
@pytest.mark.parametrize("line", ["<s>red fox</s>", "<s> red fox</s>\r", "<s>red fox"])
def test_markers_attached_to_words_are_recognized(write_file, line, lowercase):
    path = write_file("text", f"{line}\nred hen\n")
    model = tg.train(path, 2, lowercase=lowercase)
    assert model.vocabulary[3:] == ("red", "fox", "hen")
    assert model.score(line) == model.score_batch([line])[0] == model.score("red fox")
    assert [score.word for score in model.score_words(line)] == ["red", "fox", "</s>"]
    assert model.prob("fox", "<s>red") == model.prob("fox", ["<s>", "red"])
    assert model.perplexity(path).oov == 0


def test_warning_is_attributed_to_the_caller():
    with pytest.warns(tg.TallygramWarning, match="Dropped 1 sentence marker") as caught_warnings:
        tg.train(["red <s> fox"])
    assert {warning.filename for warning in caught_warnings} == {__file__}


def test_markers_inside_a_line_warn_and_token_lists_are_not_split():
    with pytest.warns(tg.TallygramWarning, match="Dropped 2 sentence markers"):
        assert tg.train(["<s>red</s><s>fox</s>"]).vocabulary[3:] == ("red", "fox")
    assert tg.train([["<s>red"]]).vocabulary[3:] == ("<s>red",)


def test_sentence_splitting_masks_all_white_space_other_than_the_space():
    white_space = "".join(filter(str.isspace, map(chr, range(0x10000))))
    assert sentences._MASKED_CHARACTER.sub("", white_space) == " "

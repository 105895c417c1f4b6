"""Sentence splitting of running text, including hard-wrapped paragraphs."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise

import sentencex

from tallygram.errors import OptionError
from tallygram.files.reading import BLOCK_BYTES, Lines
from tallygram.files.rows import decode_lines
from tallygram.text.blocks import Block

_PARAGRAPH_BREAK = re.compile(r"\n[^\S\n]*\n")
# Chinese and Japanese, which are written without spaces.
_CJK_RANGES = "\u3000-\u30ff\u3400-\u9fff\uff00-\uffef"
_CJK_LINE_BREAK = re.compile(rf"\n(?<=[{_CJK_RANGES}]\n)(?=[{_CJK_RANGES}])")
_QUOTES = "\"“”„«»「」『』‘’'`"
_BRACKETS = r"()\[\]{}<>（）【】《》〈〉"
# All white space but U+0020. A single class of literal characters is much faster to search for.
_UNUSUAL_SPACES = "\t-\r\x1c-\x1f\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"
# Quotes, brackets and unusual spaces, except for an apostrophe inside a word.
_MASKED_CHARACTER = re.compile(rf"[{_QUOTES}{_BRACKETS}{_UNUSUAL_SPACES}](?!(?<=\w['’])\w)")
_OPENING_MARKS = "“‘「『([{<（【《〈"

# The languages that sentencex has rules for, and Chinese, which needs only its punctuation rules.
# The library does not export this list, and applies another language's rules to any other code.
LANGUAGES = (
    "am, ar, bg, bn, ca, da, de, el, en, es, fi, fr, gu, hi, hy, it, ja, kk, kn, ml, mr, my, nl, "
    "pa, pl, pt, ru, sk, ta, te, uk, zh"
)


def split_sentences(blocks: Iterable[Block], language: str) -> Iterator[Block]:
    """Convert one input's running text to one sentence per line. Blank lines end paragraphs."""
    language, pending_text, source, first_line = _parse_language(language), "", "", 1

    def make_block(sentences: list[str]) -> Block:
        data = "\n".join([*sentences, ""]).encode()
        return Block(Lines(data, source, first_line, len(sentences)), tokenized=False, is_utf8=True)

    for block in blocks:
        if block.tokenized:
            raise OptionError("split_sentences needs raw text. Pass strings, not lists of tokens.")
        source, first_line = block.lines.source, block.lines.first_line
        text = pending_text + decode_lines(block.lines).replace("\r\n", "\n").replace("\ufeff", "")
        *paragraphs, pending_text = _PARAGRAPH_BREAK.split(text)
        sentences = [
            sentence
            for paragraph in paragraphs
            for sentence in _split_paragraph(paragraph, language)
        ]
        if len(pending_text) > BLOCK_BYTES:  # Keep only the last sentence of a long paragraph.
            sentences += _split_paragraph(pending_text, language)
            pending_text = sentences.pop() if sentences and len(sentences[-1]) < BLOCK_BYTES else ""
        if not pending_text.endswith("\n"):
            pending_text += "\n"
        if sentences:
            yield make_block(sentences)
    if sentences := _split_paragraph(pending_text, language):
        yield make_block(sentences)


def _parse_language(language: str) -> str:
    """Return the primary subtag of a language tag such as `pt-BR`, if it is in `LANGUAGES`."""
    code = re.split("[-_]", str(language).lower())[0]
    if code not in LANGUAGES.split(", "):
        raise OptionError(
            f"language={language!r:.60} is not a language code with sentence splitting rules. Set "
            f"--language to the two-letter code of this or a similar language: "
            f"{LANGUAGES}."
        )
    return code


def _split_paragraph(paragraph: str, language: str) -> list[str]:
    """Join the wrapped lines of `paragraph`, and return its sentences."""
    lines = "\n".join(map(str.strip, paragraph.split("\n")))
    text = _CJK_LINE_BREAK.sub("", lines).replace("\n", " ").strip()
    boundaries = [0, *_find_sentence_starts(text, language), len(text)]
    return [
        sentence for start, stop in pairwise(boundaries) if (sentence := text[start:stop].strip())
    ]


def _find_sentence_starts(text: str, language: str) -> Iterator[int]:
    """Yield the start offset of each sentence after the first.

    sentencex never splits inside quotation marks or brackets, so an unmatched one would merge all
    later sentences. They are replaced with spaces in its input, as is other white space, on which
    it can fail.
    """
    masked_text = _MASKED_CHARACTER.sub(" ", text)
    end = 0
    for segment_text in sentencex.segment(language, masked_text):
        if sentence := segment_text.strip():
            start = masked_text.index(sentence, end)
            gap = text[end:start]
            is_continuation = sentence[0].islower() or sentence[0] in ",;:"  # As in: "No!" he said
            if end and not (gap.strip() and is_continuation):
                closing_marks = gap[: gap.rfind(" ") + 1] or gap.rstrip(_OPENING_MARKS)
                yield end + len(closing_marks)
            end = start + len(sentence)

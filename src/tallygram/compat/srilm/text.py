"""Reading text as SRILM does: any bytes, one sentence per line, without blank or `##` lines."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tallygram.compat.srilm.memory import make_memory_error
from tallygram.compat.srilm.words import WordOptions
from tallygram.errors import TextError
from tallygram.execution.memory import MemoryBudget
from tallygram.files.reading import open_input, read_lines
from tallygram.kernels.arrays import Mask
from tallygram.lm.training.memory_estimates import may_fit_in_memory
from tallygram.text.blocks import Block
from tallygram.text.corpus import MAX_TOKENS, Corpus, TokenStream
from tallygram.text.framing import warn_misplaced_markers
from tallygram.text.scanning import ARPA_SEPARATORS
from tallygram.text.tokenizer import WHITESPACE_TOKENIZER
from tallygram.text.vocabulary import VocabularyBuilder

_COMMENT_LINE = re.compile(rb"\n##[^\n]*")
_WORD = re.compile(rb"[^ \t\r\n]+")


class MarkerOptions(NamedTuple):
    """The flags that stop `<s>` or `</s>` from being added to the lines that lack it."""

    no_sos: bool = False
    no_eos: bool = False


class SrilmText(NamedTuple):
    """A text in memory. In `corpus`, every sentence has both markers."""

    corpus: Corpus
    # For each sentence, whether SRILM would use its `<s>`, and its `</s>`.
    has_bos: Mask
    has_eos: Mask
    lines: list[bytes]  # If requested, each sentence as in the file, with single spaces.


def read_text(
    path: str,
    word_options: WordOptions,
    marker_options: MarkerOptions,
    builder: VocabularyBuilder,
    budget: MemoryBudget,
    thread_count: int,
    *,
    keep_lines: bool = False,
) -> SrilmText:
    """Read the text at `path`, and add its words to `builder`. Stop if it exceeds `budget`."""
    lines: list[bytes] = []
    has_bos: list[bool] = []
    has_eos: list[bool] = []

    def convert_blocks() -> Iterator[Block]:
        for block in iterate_blocks(path):
            data = block.lines.data
            if b"#" in data:
                data = _COMMENT_LINE.sub(b"\n", b"\n" + data)[1:]
            if keep_lines:
                lines.extend(map(b" ".join, _split_sentences(data)))
            data = word_options.convert_input(data)
            if any(marker_options):
                for words in _split_sentences(data):
                    has_bos.append(words[0] == b"<s>")
                    has_eos.append(words[-1] == b"</s>")
            yield block._replace(lines=block.lines._replace(data=data))

    stream = TokenStream(
        convert_blocks(),
        keep_blank_lines=False,
        tokenizer=WHITESPACE_TOKENIZER,
        builder=builder,
        threads=thread_count,
        separators=ARPA_SEPARATORS,
    )
    # Order 1 budgets only for the tokens, since the number of distinct n-grams is not yet known.
    tokens = stream.read_tokens(
        0, lambda token_count: may_fit_in_memory(budget, stream, order=1, token_count=token_count)
    )
    if not stream.is_exhausted:
        if len(tokens) <= MAX_TOKENS:
            raise make_memory_error(budget, f"the text in {path}")
        raise TextError(
            f"{path}: there are over {MAX_TOKENS:,} words and sentence markers, the limit for "
            "text that is held in memory. Use `tallygram train` or `tallygram perplexity`."
        )
    warn_misplaced_markers(stream.misplaced_marker_count)
    all_sentences = np.ones(stream.sentence_count, np.bool_)
    return SrilmText(
        Corpus(tokens, stream.build_vocabulary(), stream.sentence_count),
        np.array(has_bos, np.bool_) if marker_options.no_sos else all_sentences,
        np.array(has_eos, np.bool_) if marker_options.no_eos else all_sentences,
        lines,
    )


def iterate_blocks(path: str) -> Iterator[Block]:
    """Yield the lines of a file as blocks that are neither tokenized further nor validated."""
    with open_input(path) as source:
        for lines in read_lines(source, "utf-8"):
            yield Block(lines, tokenized=True, is_utf8=True)


def _split_sentences(data: bytes) -> Iterator[list[bytes]]:
    """Return an iterator over the words of each line that has any."""
    return filter(None, map(_WORD.findall, data.split(b"\n")))

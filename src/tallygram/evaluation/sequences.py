"""Lines of text encoded as flat integer arrays of word ids or code points."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from tallygram.execution.threads import map_ranges, split_range
from tallygram.kernels.arrays import Array, Int32s, Int64s
from tallygram.text.scanning import LF, TEXT_SEPARATORS
from tallygram.text.sources import iterate_sentence_blocks
from tallygram.text.vocabulary import LINE_END, VocabularyBuilder

# Text is processed in chunks of these sizes, which bounds the size of temporary arrays.
_CHUNK_LINES = 1 << 13
_CHUNK_BYTES = 1 << 20
# White space, such as a no-break space, that the scanning kernels do not split at.
_UNICODE_SPACE = re.compile(r"[^\S ]")


class EncodedLines(Sequence[str]):
    """A file's lines as undecoded UTF-8, which takes half the memory of a list of strings.

    Line i is `data[starts[i] : starts[i + 1]]`, including its final LF.
    """

    def __init__(self, data: bytes, starts: Array) -> None:
        self.data, self.starts = data, starts

    @classmethod
    def from_bytes(cls, data: bytes) -> EncodedLines:
        """Index the lines of `data`, each of which must end with LF."""
        text = np.frombuffer(data, np.uint8)
        ends = (
            np.flatnonzero(text[start:stop] == LF) + start + 1
            for start, stop in pairwise(split_range(len(text), _CHUNK_BYTES))
        )
        return cls(data, np.concatenate([np.zeros(1, np.int64), *ends]))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, index: Any) -> Any:
        selection = range(len(self))[index]
        if isinstance(selection, int):
            return self.data[self.starts[selection] : self.starts[selection + 1] - 1].decode()
        starts = self.starts[selection.start : max(selection.start, selection.stop) + 1]
        return EncodedLines(self.data[starts[0] : starts[-1]], starts - starts[0])

    def __iter__(self) -> Iterator[str]:
        chunks = pairwise(self.starts[split_range(len(self), _CHUNK_LINES)])
        return chain.from_iterable(
            self.data[start : stop - 1].decode().split("\n") for start, stop in chunks
        )


class SymbolSequences(NamedTuple):
    """Integer sequences in CSR layout: sequence i is `symbols[starts[i] : starts[i + 1]]`."""

    symbols: Int32s
    starts: Int64s

    @classmethod
    def from_terminated(cls, symbols: Array, terminator: int) -> SymbolSequences:
        """Split `symbols` into sequences, each of which is followed by `terminator`."""
        is_end = symbols == terminator
        ends = np.flatnonzero(is_end)
        return cls(symbols[~is_end], np.concatenate(([0], ends - np.arange(len(ends)))))

    @property
    def lengths(self) -> Array:
        return np.diff(self.starts)

    def expand_symbols(self, lines: SymbolSequences) -> SymbolSequences:
        """Return `lines` with each symbol i replaced by sequence i of `self`."""
        lengths = self.lengths[lines.symbols]
        starts = np.concatenate(([0], lengths.cumsum()))
        source_offsets = np.repeat(self.starts[lines.symbols] - starts[:-1], lengths)
        return SymbolSequences(
            self.symbols[source_offsets + np.arange(len(source_offsets))], starts[lines.starts]
        )


def count_in_chunks(
    count_chunk: Callable[[list[Sequence[str]]], Array],
    texts: Sequence[Sequence[str]],
    threads: int,
) -> Array:
    """Apply `count_chunk` to chunks of the parallel `texts`, which bounds memory.

    Return the concatenated results as int32, shaped (statistics, lines).
    """

    def count_range(start: int, stop: int) -> Array:
        return count_chunk([text[start:stop] for text in texts]).astype(np.int32)

    return np.hstack(map_ranges(count_range, split_range(len(texts[0]), _CHUNK_LINES), threads))


def encode_words(
    texts: Sequence[Sequence[str]], rewrite: Callable[[str], str] | None = None
) -> list[SymbolSequences]:
    """Split each text at white space, and return word ids from one shared vocabulary.

    `rewrite` maps a word to zero or more space-separated words. It is called once per distinct
    word.
    """
    vocabulary = VocabularyBuilder()
    encoded_texts = [
        SymbolSequences.from_terminated(_encode_lines(text, vocabulary), LINE_END) for text in texts
    ]
    vocabulary_text = vocabulary.build_vocabulary().word_bytes.tobytes().decode()
    if rewrite is None and not _UNICODE_SPACE.search(vocabulary_text):
        return encoded_texts
    distinct_words = map(rewrite or str, vocabulary_text.split(" ")[:-1])
    (rewritten,) = encode_words([[" ".join(word.split()) for word in distinct_words]])
    return [rewritten.expand_symbols(text) for text in encoded_texts]


def _encode_lines(lines: Sequence[str], vocabulary: VocabularyBuilder) -> Array:
    """Return the word ids of `lines`, with `LINE_END` after each line."""
    if isinstance(lines, EncodedLines):
        # Words from earlier blocks are looked up faster than new ones, so the blocks are small.
        byte_offsets = lines.starts[split_range(len(lines), _CHUNK_LINES // 8)]
        blocks: Iterator[bytes] = (lines.data[start:stop] for start, stop in pairwise(byte_offsets))
    else:
        blocks = (block.lines.data for block in iterate_sentence_blocks(lines))
    return np.concatenate([vocabulary.add_words(block, TEXT_SEPARATORS) for block in blocks])


def find_longest_line(lines: Sequence[str]) -> int:
    """Return the index of the longest line. `EncodedLines` are measured in bytes."""
    if isinstance(lines, EncodedLines):
        return int(np.diff(lines.starts).argmax())
    return int(np.fromiter(map(len, lines), np.int64, len(lines)).argmax())


def encode_characters(lines: Sequence[str]) -> SymbolSequences:
    """Return each line's code points, without white space."""
    text = "\n".join([*("".join(line.split()) for line in lines), ""])
    return SymbolSequences.from_terminated(
        np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<i4"), LF
    )

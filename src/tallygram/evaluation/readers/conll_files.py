"""The columns of one CoNLL or CoNLL-U file."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tallygram.errors import OptionError, TextError, format_quantity
from tallygram.evaluation.readers.item_files import ItemFile
from tallygram.evaluation.readers.tag_layouts import SPAN_TAG
from tallygram.evaluation.sequences import SymbolSequences
from tallygram.kernels.arrays import Array
from tallygram.text.scanning import TEXT_SEPARATORS
from tallygram.text.vocabulary import LINE_END, VocabularyBuilder

CONLLU_COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")

# Markers replace the lines that are not tokens, which preserves the line numbers of the others.
_MARKERS = _NEW_DOCUMENT, _COMMENT, _BLANK, _MULTIWORD = b"-DOCSTART-", b"\0", b"-X-", b"\0-"
_NEWDOC = re.compile(rb"# ?newdoc\b")
_KEYED_COMMENT = re.compile(rb"# (?:[\w.]+ ?= |id \S+[ \t]+\w+=|id \S+$)")
_HASH_LINE = re.compile(rb"^#.*", re.MULTILINE)
_CONLLU_NON_TOKEN = re.compile(rb"^(?:#|\d+[-.]\d+\t).*", re.MULTILINE)
_MULTIWORD_RANGE = re.compile(rb"\d+-")
_CELL_SPACE = "\xa0"  # Replaces a space inside a cell, since the scanner splits at spaces.


class TaggedSentences(NamedTuple):
    """The tags of one input, as a flat array with sentence offsets."""

    source: str
    tags: Array  # For each token, an index into `names`.
    names: list[str]
    starts: Array  # Sentence i is the tokens from starts[i] up to starts[i + 1].
    get_line: Callable[[int], int] | None = None  # Maps a token index to its line number.
    words: Array | None = None  # Each token's word id, if the input has the words.

    def locate_token(self, token_index: int) -> str:
        if self.get_line:
            return f"{self.source}, line {self.get_line(token_index)}"
        return f"{self.source}, sentence {self.starts.searchsorted(token_index, 'right')}"

    def locate_tag(self, text: str) -> str:
        """Return where the tag `text` first occurs, or else a tag that contains it."""
        is_match = [name == text for name in self.names]
        if not any(is_match):
            is_match = [text in name for name in self.names]
        return self.locate_token(int(np.array(is_match)[self.tags].argmax()))


class ConllFile:
    """A CoNLL or CoNLL-U file.

    Column indices are negative, counted from the end of the line, since a token may contain a
    space.
    """

    def __init__(self, file: ItemFile, format: str) -> None:
        self.name, self._file, self.is_conllu = file.name, file, format == "conllu"
        if not file.head:
            raise TextError(
                f"{file.name} is not a {format} file. All files must have the same format."
            )
        lines = [line.strip() for line in file.head if not line.startswith(("#", "-DOCSTART-"))]
        lines = list(filter(None, lines))
        rows = [line.split() for line in lines] or [[""]]
        # The first column numbers the tokens, as in GermEval.
        self.has_token_numbers = all(row[0].isdecimal() and len(row) > 2 for row in rows) and (
            [row[0] for row in rows[:2]] in (["0", "1"], ["1", "2"])
        )
        self._multiword_lines: list[bytes] = []
        self._known_tags = {row[-1] for row in rows}
        # Spaces separate columns too if a line has no tab, or if every line has a space.
        self._splits_at_tabs = all("\t" in line for line in lines) and (
            self.is_conllu or not all(" " in line for line in lines)
        )
        widths = Counter(len(self._split_cells(line.encode())) for line in lines or [" x"])
        # The column count: the most frequent one, and the smallest among ties.
        self.width = (
            len(CONLLU_COLUMNS)
            if self.is_conllu
            else max(widths, key=lambda count: (widths[count], -count))
        )
        marked = self._replace_non_token_lines("\n".join(file.head).encode()).split(b"\n")
        cells = [row for line in marked if (row := line.split())]
        tokens = [row for row in cells if row[0] not in _MARKERS]
        self.has_marker_lines = len(tokens) < len(cells)
        self._rows = [row for row in tokens if len(row) >= self.width]
        self.skipped_rows: dict[str, int] = {}  # Set by `read_columns`, as is the next attribute.
        # Each multiword token of CoNLL-U, as the index of its first word and its line.
        self.multiword_lines: list[tuple[int, bytes]] = []

    def get_cells(self, column: int) -> list[str]:
        """Return the column's cells in the first lines; [] if the file has no such column."""
        return [row[column].decode() for row in self._rows] if -column <= self.width else []

    def get_column_name(self, column: int) -> str:
        return CONLLU_COLUMNS[column] if self.is_conllu else str(self.width + column + 1)

    def find_column(self, name: str | None) -> int:
        """Return the index of a column given by name or number; by default, that of the tags."""
        if self.is_conllu and (name or "upos").lower() in CONLLU_COLUMNS:
            return CONLLU_COLUMNS.index((name or "upos").lower()) - self.width
        if name is None:
            return -1
        if not (name.isdecimal() and 1 <= int(name) <= self.width):
            names = f", or one of {', '.join(CONLLU_COLUMNS)}" if self.is_conllu else ""
            raise OptionError(
                f"{self.name} has no column {name!r}. Pass a number from 1 to {self.width}{names}."
            )
        return int(name) - 1 - self.width

    def read_columns(
        self, columns: Sequence[int], vocabulary: VocabularyBuilder
    ) -> tuple[list[TaggedSentences], Array]:
        """Read the file, and return the given columns and each sentence's document index."""
        markers = vocabulary.add_words(b" ".join([*_MARKERS, b""]), TEXT_SEPARATORS)
        document_id, comment_id, blank_id, multiword_id = markers
        self._multiword_lines = []
        word_offset = int(self.is_conllu or self.has_token_numbers)
        parts: list[list[Array]] = [[] for _ in range(len(columns) + 1)]
        marker_lines, marker_ids, line = [], [], 1
        for block in self._file.blocks:
            ids = vocabulary.add_words(self._replace_non_token_lines(block), TEXT_SEPARATORS)
            cells = SymbolSequences.from_terminated(ids, LINE_END)
            padded, lengths = np.append(cells.symbols, -1), cells.lengths
            first_ids = np.where(lengths > 0, padded[cells.starts[:-1]], blank_id)
            is_marker = np.isin(first_ids, markers)
            rows = np.flatnonzero(~is_marker)
            is_too_long = (lengths[rows] > self.width) & (self._splits_at_tabs or self.is_conllu)
            if len(invalid_rows := rows[(lengths[rows] < self.width) | is_too_long]):
                raise TextError(
                    f"{self.name}, line {line + invalid_rows[0]}: there "
                    f"{'is' if lengths[invalid_rows[0]] == 1 else 'are'} "
                    f"{format_quantity(lengths[invalid_rows[0]], 'column')}, where other lines "
                    f"have {self.width}. Every token needs all columns; write _ in an empty one."
                )
            values = [cells.symbols[cells.starts[rows + 1] + column] for column in columns]
            values.append(cells.symbols[cells.starts[rows] + word_offset])
            for part, column_ids in zip(parts, values, strict=True):
                part.append(column_ids)
            marker_lines.append(line + np.flatnonzero(is_marker))
            marker_ids.append(first_ids[is_marker])
            line += len(lengths)
        words, marker = np.concatenate(parts.pop()), np.concatenate(marker_ids)
        if not len(words):
            raise TextError(f"{self.name}: there are no tokens. Expected one token per line.")
        marker_token_offsets = np.concatenate(marker_lines) - np.arange(1, len(marker) + 1)
        multiword_offsets = marker_token_offsets[marker == multiword_id].tolist()
        self.multiword_lines = list(zip(multiword_offsets, self._multiword_lines, strict=True))
        marker[marker == multiword_id] = comment_id
        starts = np.unique(
            np.concatenate([[0], marker_token_offsets[marker != comment_id], [len(words)]])
        )
        reasons = (
            "document marker",
            "comment, multiword or empty node" if self.is_conllu else "comment",
        )
        for reason, marker_id in zip(reasons, markers, strict=False):
            if count := int(np.count_nonzero(marker == marker_id)):
                self.skipped_rows[reason] = count

        def get_line(token_index: int) -> int:
            return token_index + 1 + int(marker_token_offsets.searchsorted(token_index, "right"))

        word_ids = None if word_offset - self.width in columns else words
        all_words = vocabulary.create_snapshot().decode_words()
        tagged = [
            TaggedSentences(
                self.name, *_decode_tags(parts.pop(0), all_words), starts, get_line, word_ids
            )
            for _ in columns
        ]
        return tagged, marker_token_offsets[marker == document_id].searchsorted(
            starts[:-1], "right"
        )

    def _split_cells(self, line: bytes) -> list[bytes]:
        return self._escape_cell_spaces(line).split()

    def _escape_cell_spaces(self, block: bytes) -> bytes:
        if not self._splits_at_tabs or b" " not in block:
            return block
        # A run of spaces is inside a cell if neither neighbour is a tab or a line end.
        return re.sub(rb" (?<=\S ) *+(?=\S)", _CELL_SPACE.encode(), block)

    def _replace_non_token_lines(self, block: bytes) -> bytes:
        if self.is_conllu or b"#" in block:
            block = (_CONLLU_NON_TOKEN if self.is_conllu else _HASH_LINE).sub(
                self._replace_comment, block
            )
        if self._splits_at_tabs and _NEW_DOCUMENT in block:
            block = block.replace(_NEW_DOCUMENT + b" ", _NEW_DOCUMENT + b"\t")
        return self._escape_cell_spaces(block)

    def _replace_comment(self, match: re.Match[bytes]) -> bytes:
        """Replace a comment by its marker. A line whose token is # or a hashtag is unchanged."""
        line = match[0]
        if _NEWDOC.match(line):
            return _NEW_DOCUMENT
        if self.is_conllu and _MULTIWORD_RANGE.match(line):
            self._multiword_lines.append(line)
            return _MULTIWORD
        if self.is_conllu or self.has_token_numbers or _KEYED_COMMENT.match(line):
            return _COMMENT
        cells = self._split_cells(line)
        tag = cells[-1].decode()
        if len(cells) == self.width:
            expects_span_tag = line[:2] == b"# " and all(map(SPAN_TAG.fullmatch, self._known_tags))
            is_token = not expects_span_tag or SPAN_TAG.fullmatch(tag) is not None
        else:
            is_token = tag in self._known_tags
        return line if is_token else _COMMENT


def _decode_tags(blocks: list[Array], words: list[str]) -> tuple[Array, list[str]]:
    """Return vocabulary ids as indices into the list of the distinct tags, and that list."""
    is_used = np.zeros(len(words), np.bool_)
    for ids in blocks:
        is_used[ids] = True
    indices = (is_used.cumsum() - 1).astype(np.min_scalar_type(is_used.sum()))
    names = [words[i].replace(_CELL_SPACE, " ") for i in np.flatnonzero(is_used).tolist()]
    return np.concatenate([indices[ids] for ids in blocks]), names


def is_conllu(file: ItemFile) -> bool:
    rows = [line.split("\t") for line in file.head if line.strip() and not line.startswith("#")]
    has_grammar = bool(rows) and all(
        len(row) == len(CONLLU_COLUMNS) and row[0][:1].isdecimal() for row in rows[:20]
    )
    return has_grammar or file.suffix == ".conllu"

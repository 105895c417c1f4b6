"""The overlap of test items with an index: each item's longest match, and its novel n-grams."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any, Literal, NamedTuple, cast

import numpy as np

from tallygram.corpus.index.searcher import (
    Match,
    Searcher,
    find_document_bounds,
    remove_sentence_markers,
)
from tallygram.errors import OptionError, TextError
from tallygram.execution.threads import map_in_order
from tallygram.files import rows
from tallygram.files.reading import is_shareable, open_input
from tallygram.files.table import RowOptions, normalize_column_name
from tallygram.kernels.arrays import Array, Int32s, Int64s
from tallygram.lm.formats.counts.detection import reject_count_files
from tallygram.text.blocks import DEFAULT_FIELD, Block, TextOptions
from tallygram.text.input_formats import detect_input_format
from tallygram.text.sources import Source

type OverlapCategory = Literal["overlapping", "clean", "short_found", "short_clean", "empty"]

CATEGORIES: tuple[OverlapCategory, ...] = (
    "overlapping",
    "clean",
    "short_found",
    "short_clean",
    "empty",
)

_MAX_CONSECUTIVE_LENGTH = 20  # Beyond this, the lengths in the novelty table double.


class ItemOverlap(NamedTuple):
    """One test item's overlap with an index, and a row of the file that `overlap` writes.

    Attributes:
        task: `overlapping` or `clean`, for an item of at least `length` tokens. A shorter one is
            `short_found` if the corpus contains all of it, `short_clean` if not, or `empty`.
        item_file: The input that holds the item.
        item_line: The number of its line or record there, from 1.
        tokens: The number of its tokens.
        longest_match: The length of its longest n-gram that occurs in the corpus.
        matched_tokens: The number of its tokens that lie in matches of at least `length` tokens.
        corpus_file: Where the longest match first occurs. This and the next two are None unless
            `task` is `overlapping` or `short_found`.
        corpus_line: The number of that document's line or record.
        match: The text of the longest match.
    """

    task: OverlapCategory
    item_file: str
    item_line: int
    tokens: int
    longest_match: int
    matched_tokens: int
    corpus_file: str | None
    corpus_line: int | None
    match: str | None


class ItemMatches(NamedTuple):
    """The matches of all items. The arrays other than `ids` and `lengths` have one row per item."""

    ids: Int32s  # A query as `search` describes it, with one document per item.
    lengths: Int32s  # The longest match that ends at each id.
    starts: Int64s  # The index of each item's first id.
    token_counts: Int64s
    longest_matches: Int32s
    files: list[tuple[str, int]]  # Each input's name and item count.

    def categorize(self, min_length: int) -> Int64s:
        """Return each item's index into `CATEGORIES`."""
        is_long = self.token_counts >= min_length
        is_found = self.longest_matches >= np.minimum(self.token_counts, min_length)
        categories: Int64s = np.select(
            [is_long & is_found, is_long, self.token_counts == 0, is_found],
            [CATEGORIES.index(name) for name in ("overlapping", "clean", "empty", "short_found")],
            CATEGORIES.index("short_clean"),
        )
        return categories

    def count_novel_ngrams(self, length: int) -> tuple[Array, Array]:
        """Return each item's number of n-grams of `length` that the corpus lacks, and of all."""
        ngram_counts = np.maximum(self.token_counts - length + 1, 0)
        found_counts = np.add.reduceat(self.lengths >= length, self.starts, dtype=np.int64)
        return ngram_counts - found_counts, ngram_counts


def match_items(
    searcher: Searcher, source: Source, text_options: TextOptions, thread_count: int
) -> ItemMatches:
    """Find the matches of each line or record. Trailing blank lines of plain text are skipped."""

    def match_block(block: Block) -> tuple[Int32s, Int32s]:
        ids = remove_sentence_markers(searcher.look_up_block(block))
        return ids, searcher.find_match_lengths(ids)

    first_summary = len(source.summaries)
    blocks = source.iterate_blocks(text_options._replace(join_record_lines=True))
    results = list(map_in_order(match_block, reject_count_files(blocks), thread_count))
    no_ids = np.empty(0, np.int32)
    ids, lengths = map(np.concatenate, zip((no_ids, no_ids), *results, strict=True))
    bounds = find_document_bounds(ids)
    if not len(nonempty_indices := np.flatnonzero(np.diff(bounds) > 1)):
        raise TextError(f"{source.name}: there are no words. Expected one item per line or record.")
    summaries = source.summaries[first_summary:]
    if summaries and summaries[-1].format == "text":  # As `evaluate` reads a file of lines.
        bounds = bounds[: nonempty_indices[-1] + 2]
    files = [(summary.source, summary.document_count) for summary in summaries]
    return ItemMatches(
        ids,
        lengths,
        bounds[:-1],
        np.diff(bounds) - 1,
        np.maximum.reduceat(lengths, bounds[:-1]),
        files or [(source.name, len(bounds) - 1)],
    )


def describe_items(
    searcher: Searcher, matches: ItemMatches, min_length: int
) -> Iterator[ItemOverlap]:
    """Yield each item's row, in input order."""

    @cache  # Finding the first occurrence visits all, and short items often repeat.
    def find_first_match(id_bytes: bytes) -> Match:
        return searcher.find_first_match(np.frombuffer(id_bytes, np.int32))

    locations = ((name, line) for name, count in matches.files for line in range(1, count + 1))
    columns = (
        matches.categorize(min_length),
        matches.starts,
        matches.token_counts,
        matches.longest_matches,
    )
    for category, start, token_count, longest_match in np.stack(columns, axis=1).tolist():
        make_row = partial(
            ItemOverlap, CATEGORIES[category], *next(locations), token_count, longest_match
        )
        if CATEGORIES[category] not in ("overlapping", "short_found"):
            yield make_row(0, None, None, None)
            continue
        lengths = matches.lengths[start : start + token_count]
        stop = start + int(lengths.argmax()) + 1
        match = find_first_match(matches.ids[stop - longest_match : stop].tobytes())
        yield make_row(
            _count_matched_tokens(lengths, min_length), match.file, match.line, match.text
        )


def list_novelty_lengths(max_length: int) -> list[int]:
    """Return the n-gram lengths of the novelty table, which end with `max_length`."""
    lengths = list(range(1, min(max_length, _MAX_CONSECUTIVE_LENGTH) + 1))
    while lengths[-1] < max_length:
        lengths.append(min(2 * lengths[-1], max_length))
    return lengths


def read_item_ids(source: Source, column_name: str, text_options: TextOptions) -> list[Any]:
    """Return the cells of a column in all of the files of `source`, which are read again."""
    names = set(map(normalize_column_name, [column_name, text_options.field or DEFAULT_FIELD]))
    options = RowOptions(
        text_options.encoding, is_column_name=lambda cell: normalize_column_name(cell) in names
    )
    ids = []
    for path in source.paths or ["-"]:
        if not is_shareable(path):
            raise OptionError(f"id={column_name!r} requires the items to be in regular files.")
        with open_input(path) as stream:
            input_format = detect_input_format(stream, text_options)
            if input_format == "text":
                raise OptionError(f"{path}: plain text has no column {column_name!r}. Omit --id.")
            table = rows.read_table(stream, cast(rows.RowFormat, input_format), options)
        ids += table.columns[table.require_column(column_name)]
    return ids


def _count_matched_tokens(lengths: Int32s, min_length: int) -> int:
    """Count the tokens in matches of at least `min_length`, given the longest that ends at each."""
    last_indices = np.flatnonzero(lengths >= min_length)
    return int(np.minimum(np.diff(last_indices, prepend=-min_length), min_length).sum())

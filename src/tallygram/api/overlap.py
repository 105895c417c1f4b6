"""`Overlap`: how much of a test set occurs in an indexed corpus."""

from collections.abc import Callable
from dataclasses import InitVar, dataclass
from functools import cached_property, partial

import numpy as np

from tallygram.api.results import Result
from tallygram.corpus.index import overlap
from tallygram.corpus.index.overlap import CATEGORIES, ItemMatches, ItemOverlap
from tallygram.corpus.index.searcher import Searcher
from tallygram.errors import format_quantity
from tallygram.report.layout import (
    ReportLayout,
    ReportTable,
    format_decimals,
    format_interval,
    format_percent,
)
from tallygram.stats.intervals import compute_score_interval
from tallygram.stats.proportions import compute_interval
from tallygram.stats.sufficient_statistics import PROPORTION, SufficientStatistics

_DECIMAL_COUNT = 4


@dataclass(frozen=True)
class Novelty:
    """The fraction of a text's n-grams of one length that a corpus lacks.

    Attributes:
        length: The number of tokens in an n-gram.
        ngrams: The number of n-grams in the text, including repeats.
        fraction: The fraction of them that do not occur in the corpus.
        interval: Its confidence interval, which takes each item as independent, not each n-gram.
            None if there is only one item.
    """

    length: int
    ngrams: int
    fraction: float
    interval: tuple[float, float] | None


@dataclass(frozen=True)
class Overlap(Result):
    """The result of `Index.overlap`.

    Attributes:
        length: The number of consecutive tokens that count as an overlap.
        tokenizer: The name of the index's tokenizer, which determines what a token is.
        lowercase: Whether the index ignores case.
        items: The number of lines or records that have tokens.
        too_short: How many of them have fewer than `length` tokens.
        too_short_found: How many of those occur whole in the corpus, possibly by chance.
        empty: The number of lines or records without tokens, which are not among `items`.
        overlapping: The number of items that share `length` consecutive tokens with a document.
        fraction: `overlapping / (items - too_short)`, or None if every item is too short.
        interval: The exact (Clopper-Pearson) interval of `fraction`, or None likewise.
        confidence: The confidence level of all intervals.
        novelty: The novelty of n-grams, from unigrams up to `length`.
    """

    length: int
    tokenizer: str
    lowercase: bool
    items: int
    too_short: int
    too_short_found: int
    empty: int
    overlapping: int
    fraction: float | None
    interval: tuple[float, float] | None
    confidence: float
    novelty: tuple[Novelty, ...]
    describe_items: InitVar[Callable[[], list[ItemOverlap]]]

    def __post_init__(self, describe_items: Callable[[], list[ItemOverlap]]) -> None:
        vars(self)["_describe_items"] = describe_items

    @cached_property
    def rows(self) -> list[ItemOverlap]:
        """One row for each line or record, including empty ones. `pandas.DataFrame` accepts it."""
        rows: list[ItemOverlap] = vars(self)["_describe_items"]()
        return rows

    @property
    def tasks(self) -> list[str]:
        """Each row's `task`, for the parameter `tasks` of `evaluate`."""
        return [row.task for row in self.rows]

    def layout(self) -> ReportLayout:
        level = format_percent(self.confidence)
        long_count, tokens = self.items - self.too_short, format_quantity(self.length, "token")
        headings = ["items", "count", "found", "fraction", f"{level} interval"]
        summary_rows = [
            headings,
            [
                f"{tokens} or more",
                f"{long_count:,}",
                f"{self.overlapping:,}",
                *_format_fraction(self.fraction, self.interval),
            ],
            ["shorter", f"{self.too_short:,}", f"{self.too_short_found:,}", "", ""],
        ]
        novelty_rows = [["length", "n-grams", "novel", f"{level} interval"]] + [
            [str(row.length), f"{row.ngrams:,}", *_format_fraction(row.fraction, row.interval)]
            for row in self.novelty
        ]
        case_handling = "ignoring case" if self.lowercase else "case-sensitive"
        sentences = [
            f"An item is found if it shares {tokens} in a row with a document of the corpus.",
            "A shorter item is found if a document contains all of it, possibly by chance.",
            f"Tokenizer: {self.tokenizer}, {case_handling}.",
            "Intervals take each item as independent.",
        ]
        if self.empty:
            sentences.append(f"Not counted: {format_quantity(self.empty, 'empty item')}.")
        tables = [ReportTable(summary_rows, "<>>>>"), ReportTable(novelty_rows, ">>>>")]
        return ReportLayout("Overlap with the corpus", tables, sentences)


def summarize_overlap(
    searcher: Searcher, matches: ItemMatches, length: int, confidence: float
) -> Overlap:
    category_counts = np.bincount(matches.categorize(length), minlength=len(CATEGORIES))
    counts = dict(zip(CATEGORIES, category_counts.tolist(), strict=True))
    long_count = counts["overlapping"] + counts["clean"]
    short_count = counts["short_found"] + counts["short_clean"]
    fraction = interval = None
    if long_count:
        low, high = compute_interval("exact", counts["overlapping"], long_count, confidence)
        fraction, interval = counts["overlapping"] / long_count, (float(low), float(high))
    novelty_lengths = overlap.list_novelty_lengths(min(length, int(matches.token_counts.max())))
    return Overlap(
        length,
        searcher.stored.tokenizer.name,
        searcher.stored.tokenizer.lowercase,
        long_count + short_count,
        short_count,
        counts["short_found"],
        counts["empty"],
        counts["overlapping"],
        fraction,
        interval,
        confidence,
        tuple(
            _compute_novelty(matches, ngram_length, confidence) for ngram_length in novelty_lengths
        ),
        partial(_list_rows, searcher, matches, length),
    )


def _list_rows(searcher: Searcher, matches: ItemMatches, length: int) -> list[ItemOverlap]:
    return list(overlap.describe_items(searcher, matches, length))


def _compute_novelty(matches: ItemMatches, length: int, confidence: float) -> Novelty:
    novel_counts, ngram_counts = matches.count_novel_ngrams(length)
    statistics = SufficientStatistics.from_columns([novel_counts, ngram_counts])
    limits = compute_score_interval(PROPORTION, statistics, confidence).limits
    ngram_count = int(ngram_counts.sum())
    return Novelty(length, ngram_count, int(novel_counts.sum()) / ngram_count, limits)


def _format_fraction(fraction: float | None, interval: tuple[float, float] | None) -> list[str]:
    return [
        "none" if fraction is None else f"{fraction:.{_DECIMAL_COUNT}f}",
        format_interval(interval, _DECIMAL_COUNT, format_decimals),
    ]

"""The rules that reject a document whatever its score, and the reasons for a rejection."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from tallygram.kernels.arrays import Bytes
from tallygram.text.blocks import Block
lazy from tallygram.corpus.filtering.text_statistics import compute_repetition, find_document_words
lazy from tallygram.corpus.index.excluded_items import ExcludedItems


class RejectReason(IntEnum):
    """Why a document is rejected. If several reasons apply, the first is reported."""

    NONE = 0
    TOO_SHORT = 1
    REPETITIVE = 2
    OVERLAP = 3
    SHORT_OVERLAP = 4
    EMPTY = 5
    BELOW_RANGE = 6
    ABOVE_RANGE = 7


REASON_NAMES = tuple(reason.name.lower() for reason in RejectReason)


def count_by_reason(reason_counts: Sequence[int]) -> dict[str, int]:
    """Return the nonzero counts of rejections by name, from counts indexed by `RejectReason`."""
    pairs = zip(REASON_NAMES[1:], reason_counts[1:], strict=True)
    return {name: count for name, count in pairs if count}


@dataclass(frozen=True)
class DocumentRules:
    """Limits on a document's text. None disables a rule."""

    min_words: int | None = None
    max_repetition: float | None = None
    excluded_items: ExcludedItems | None = None

    @property
    def is_enabled(self) -> bool:
        return (self.min_words, self.max_repetition, self.excluded_items) != (None, None, None)

    def apply(self, block: Block, document_count: int) -> Bytes:
        """Return each document's `RejectReason`."""
        reasons = np.zeros(document_count, np.uint8)
        # The rules run in reverse order, so that an earlier reason overwrites a later one.
        if self.excluded_items is not None:
            overlaps = self.excluded_items.find_overlaps(block)
            reasons[overlaps.has_short_item] = RejectReason.SHORT_OVERLAP
            reasons[overlaps.has_long_match] = RejectReason.OVERLAP
        if self.min_words is not None or self.max_repetition is not None:
            words = find_document_words(block)
            if self.max_repetition is not None:
                reasons[compute_repetition(words) > self.max_repetition] = RejectReason.REPETITIVE
            if self.min_words is not None:
                reasons[words.word_counts < self.min_words] = RejectReason.TOO_SHORT
        return reasons

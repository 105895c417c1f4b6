"""Repairs made while parsing an ARPA file. The caller decides whether to warn or to raise."""

from typing import NamedTuple

from tallygram.errors import emit_warning, format_quantity
from tallygram.text.vocabulary import EOS


class ArpaRepairs(NamedTuple):
    missing_special_ids: tuple[int, ...] = ()  # Added with probability zero.
    clamped_count: int = 0  # Number of positive log probabilities replaced by 0.
    duplicates: tuple[str, ...] = ()  # The first repeated n-gram of each order that has one.

    def emit_warnings(self, source_name: str) -> None:
        if EOS in self.missing_special_ids:
            emit_warning(
                f"{source_name} has no </s>, so it gives every complete sentence probability zero."
            )
        if self.clamped_count:
            emit_warning(
                f"{source_name} has {format_quantity(self.clamped_count, 'n-gram')} of "
                "probability above one, which was clamped to one."
            )
        if self.duplicates:
            emit_warning(
                f"{source_name} lists {' and '.join(self.duplicates)} more than once. As in "
                "KenLM, the first entry of an n-gram is used, and the last unigram entry of <unk>."
            )

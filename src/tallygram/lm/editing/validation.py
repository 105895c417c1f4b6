"""The preconditions of editing: enough memory, and lower orders that are usable estimates."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import zip_longest
from typing import Literal

from tallygram.errors import OptionError
from tallygram.lm.formats.model_access import convert_to_trie, guard_against_overwrite
from tallygram.lm.model.linked_model import EDITING_BYTES_PER_NGRAM, reserve_level_bytes
from tallygram.lm.model.trie import MAX_ORDER, BackoffModel
from tallygram.lm.scoring.loaded_model import LoadedModel


@contextmanager
def open_editable_trie(
    model: LoadedModel, operation: Literal["mixed", "pruned", "restricted"], thread_count: int
) -> Iterator[BackoffModel]:
    """Yield `model` as a trie, or raise `OptionError` if it uses additive smoothing.

    Mixing and pruning replace every array above the unigrams. So for those, the trie may use the
    arrays of a mapped file, which must not change during the block.
    """
    if model.settings.get("needs_full_history"):
        method = model.settings.get("method", "additive")
        raise OptionError(
            f"A model of method {method} cannot be {operation}: its lower orders are uniform, so "
            "there is no estimate to back off to. Train with another method."
        )
    copied_order = MAX_ORDER if operation == "restricted" else 1
    with guard_against_overwrite(file := model.storage.file):
        yield convert_to_trie(model.stored, file, thread_count, copied_order)


def reserve_editing_bytes(models: list[LoadedModel], purpose: str) -> None:
    """Raise `OptionError` unless the memory limit suffices to edit the union of `models`."""
    counts_by_order = zip_longest(*(model.storage.ngram_counts for model in models), fillvalue=0)
    reserve_level_bytes(list(map(sum, counts_by_order)), EDITING_BYTES_PER_NGRAM, purpose)

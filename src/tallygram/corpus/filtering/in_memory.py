"""Documents that are given as Python strings or token lists."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from types import NoneType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from tallygram.corpus.filtering.document_scores import (
    CONTRAST_COLUMNS,
    SCORE_COLUMNS,
    resolve_unk_types,
    score_documents,
)
from tallygram.errors import OptionError, TextError
from tallygram.execution.threads import map_in_order
from tallygram.files.frames import convert_column
from tallygram.kernels.arrays import Float64s
from tallygram.lm.scoring.loaded_model import LoadedModel, get_common_tokenizer
from tallygram.text.blocks import DEFAULT_FIELD, Block
from tallygram.text.input_formats import is_records
from tallygram.text.records import join_texts
from tallygram.text.sources import get_sentences, iterate_sentence_blocks

_BLOCK_BYTES = 1 << 18
_MAX_BLOCK_DOCUMENT_COUNT = 1 << 14

type _UnkTypes = tuple[tuple[int, ...], float]  # A result of `resolve_unk_types`.
# By primary model, then by contrast model. Without a contrast, the primary model is also that key.
_cached_unk_types: WeakKeyDictionary[LoadedModel, WeakKeyDictionary[LoadedModel, _UnkTypes]] = (
    WeakKeyDictionary()
)


def iterate_documents(texts: Any, field: str | None) -> Iterator[Any]:
    """Iterate over a column or another iterable of documents, or over the `field` of records.

    A missing value of a pandas, Polars or Arrow column becomes None.
    """
    if isinstance(texts, str | bytes):
        raise OptionError("texts must be a list of documents, got one string. Pass [text].")
    if not isinstance(texts, Iterable) and not is_records(texts):
        raise OptionError(f"texts must be a list of documents, got {type(texts).__name__}.")
    if isinstance(texts, np.ndarray) and texts.shape[1:] == (1,):
        texts = texts[:, 0]
    return iter(get_sentences(texts if is_records(texts) else convert_column(texts), field))


def iterate_document_blocks(documents: Iterator[Any]) -> Iterator[Block]:
    """Yield blocks of whole documents: strings and Nones, or token lists of one sentence each."""
    first_documents = list(islice(documents, 1))
    documents = chain(first_documents, documents)
    if first_documents and is_token_list(first_documents[0]):
        yield from iterate_sentence_blocks(documents)
        return
    first_index, batch_size = 0, 16
    while batch := list(islice(documents, batch_size)):
        validate_strings(batch, first_index)

        def format_location(index: int, first_index: int = first_index) -> str:
            return f"texts[{first_index + index}]"

        yield (block := join_texts(batch, "texts", DEFAULT_FIELD, format_location))
        first_index += len(batch)
        fitting_count = _BLOCK_BYTES * len(batch) // len(block.lines.data)
        batch_size = max(1, min(8 * batch_size, fitting_count, _MAX_BLOCK_DOCUMENT_COUNT))


def is_token_list(document: object) -> bool:
    return isinstance(document, list | tuple | np.ndarray)


def validate_strings(documents: Sequence[Any], first_index: int = 0) -> None:
    """Raise a `TextError` for the first document that is neither a string nor None."""
    if set(map(type, documents)) <= {str, NoneType}:
        return
    for index, document in enumerate(documents, first_index):
        if not isinstance(document, str | None):
            raise TextError(
                f"texts[{index}] is {document!r:.40}, not a string. Pass only strings, with None "
                "for a missing one, or only lists of tokens."
            )


def score_document_blocks(
    models: list[LoadedModel],
    blocks: Iterable[Block],
    unk_types: int | list[int] | None,
    thread_count: int,
) -> dict[str, Float64s]:
    """Return the fields that `filter` would add, each of shape (document_count,)."""
    get_common_tokenizer(models)  # Raises an error if the models' tokenizers differ.
    scorers = [model.scorer for model in models]
    type_counts, unknown_penalty = (
        _get_default_unk_types(models)
        if unk_types is None
        else resolve_unk_types(models, unk_types)
    )
    names = SCORE_COLUMNS if len(models) == 1 else SCORE_COLUMNS + CONTRAST_COLUMNS

    def score_block(block: Block) -> Float64s:
        return score_documents(
            block, scorers, type_counts, unknown_penalty, keep_blank_lines=False
        )[0]

    parts = map_in_order(score_block, blocks, thread_count)
    columns = np.concatenate([np.empty((0, len(names))), *parts]).T
    return dict(zip(names, map(np.ascontiguousarray, columns), strict=True))


def _get_default_unk_types(models: list[LoadedModel]) -> _UnkTypes:
    """Cache `resolve_unk_types`, which scores the whole vocabulary, for calls on small batches."""
    if len(models) == 2 and models[0] is models[1]:
        return resolve_unk_types(models, None)
    by_contrast = _cached_unk_types.setdefault(models[0], WeakKeyDictionary())
    if models[-1] not in by_contrast:
        by_contrast[models[-1]] = resolve_unk_types(models, None)
    return by_contrast[models[-1]]

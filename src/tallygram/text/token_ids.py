"""Sentences given as a subword tokenizer's integer ids."""

import io
import os
from collections.abc import Iterable, Iterator, Sequence
from numbers import Integral
from typing import Any

from tallygram.errors import TextError
from tallygram.text.input_formats import is_records
from tallygram.text.tokenizer import Tokenizer


def convert_token_ids(text: Any, tokenizer: Tokenizer) -> Any:
    """Return `text` with each sequence of ids replaced by its tokens. Other input is unchanged."""
    if (
        tokenizer.subwords is None
        or isinstance(text, str | bytes | os.PathLike | io.IOBase)
        or not isinstance(text, Iterable)
        or is_records(text)
        or (isinstance(text, list | tuple) and text and isinstance(text[0], str))
    ):
        return text
    items = text.to_pylist() if hasattr(text, "to_pylist") else text
    return _iterate_sentences(items, tokenizer.subwords.words_by_id)


def _iterate_sentences(items: Iterable[Any], words_by_id: Sequence[str]) -> Iterator[Any]:
    for item_number, item in enumerate(items, 1):
        ids = item.tolist() if hasattr(item, "tolist") else item
        if not (isinstance(ids, list | tuple) and ids and isinstance(ids[0], Integral)):
            yield item
            continue
        try:
            tokens = [words_by_id[token_id] for token_id in ids] if min(ids) >= 0 else None
        except IndexError, TypeError:
            tokens = None
        if tokens is None:
            invalid_id = next(
                value
                for value in ids
                if not (isinstance(value, Integral) and 0 <= int(value) < len(words_by_id))
            )
            raise TextError(
                f"Sequence {item_number} has {invalid_id!r:.40}, but the tokenizer's ids are the "
                f"integers from 0 to {len(words_by_id) - 1:,}. Remove any padding, and pass the "
                "tokenizer that produced the ids."
            )
        yield tokens

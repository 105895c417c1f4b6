"""Reading an acoustic model's labels from a list, a mapping, a tokenizer or a file."""

import json
import operator
import os
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any, Protocol

from tallygram.errors import OptionError, TextError
from tallygram.files.reading import open_input, read_lines
from tallygram.files.rows import decode_lines, get_suffix
from tallygram.files.table import format_names
from tallygram.text.sources import FilePath
lazy from tallygram.text.subwords import read_subword_tokenizer


class HasVocabulary(Protocol):
    """A tokenizer of the `transformers` or `tokenizers` package."""

    def get_vocab(self) -> Mapping[str, int]: ...


type LabelSource = Sequence[str] | Mapping[str, int] | HasVocabulary | FilePath


def read_labels(source: LabelSource) -> list[str]:
    """Return the labels in the order of the logits' columns."""
    content: Any = getattr(source, "tokenizer", source)  # A `transformers` processor has one.
    name = "labels"
    if isinstance(content, str | os.PathLike):
        content = _read_label_file(name := os.fsdecode(content))
    elif hasattr(content, "get_vocab"):
        content = content.get_vocab()
    if isinstance(content, Mapping):
        content = _sort_by_id(content.items(), name)
    if isinstance(content, str | bytes | Set) or not isinstance(content, Iterable):
        raise OptionError(
            f"{name} must be a list of strings, a mapping from strings to ids, a tokenizer or a "
            f"path, got {type(content).__name__}."
        )
    labels = list(content)
    for index, label in enumerate(labels):
        if not isinstance(label, str) or any("\ud800" <= char <= "\udfff" for char in label):
            raise OptionError(f"{name}: label {index} must be a valid string, got {label!r:.60}.")
    if not labels:
        raise OptionError(f"{name}: there are no labels. Pass one for each column of the logits.")
    return list(map(str, labels))


def _read_label_file(path: str) -> object:
    """Return a list of labels, or a mapping from labels to ids."""
    if get_suffix(path) == ".model":
        return read_subword_tokenizer(path).list_pieces()
    text = _read_text(path)
    lines = text.replace("\r\n", "\n").rstrip("\n").split("\n")
    # `[PAD]` may start a list of lines.
    if get_suffix(path) != ".json" and not "".join(text[:200].split()).startswith(('{"', '["')):
        rows = [line.rpartition("\t" if "\t" in line else " ") for line in lines]
        if all(label and label_id.isdecimal() for label, _, label_id in rows):
            return _sort_by_id(((label, int(label_id)) for label, _, label_id in rows), path)
        return lines
    match content := _parse_json(text, path):
        case {"model": {"vocab": vocabulary}}:  # A `tokenizer.json`.
            return _read_tokenizer_vocabulary(vocabulary, content.get("added_tokens") or [], path)
        case {"labels": list(labels)}:  # pyctcdecode's `alphabet.json`.
            return labels
        case dict() if os.path.basename(path) == "vocab.json":
            # `transformers` saves the labels that it added to a vocabulary in a separate file.
            added_path = os.path.join(os.path.dirname(path), "added_tokens.json")
            if os.path.isfile(added_path):
                added_labels = _parse_json(_read_text(added_path), added_path)
                return content | added_labels if isinstance(added_labels, dict) else content
    return content


def _read_tokenizer_vocabulary(vocabulary: Any, added_tokens: Any, path: str) -> dict[str, int]:
    try:
        if isinstance(vocabulary, list):  # A unigram model lists [piece, score] pairs.
            vocabulary = {piece: index for index, (piece, _) in enumerate(vocabulary)}
        return {**vocabulary, **{token["content"]: token["id"] for token in added_tokens}}
    except (TypeError, ValueError, LookupError) as error:
        raise TextError(f"{path}: the tokenizer's vocabulary is malformed ({error}).") from None


def _read_text(path: str) -> str:
    with open_input(path) as source:
        return "".join(map(decode_lines, read_lines(source, "utf-8"))).removeprefix("\ufeff")


def _parse_json(text: str, path: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise TextError(f"{path}: this is not valid JSON ({error}).") from None


def _sort_by_id(items: Iterable[tuple[Any, Any]], name: str) -> list[Any]:
    """Return the labels of (label, id) pairs, whose ids must be 0 to n - 1."""
    items = list(items)
    if languages := [str(key) for key, value in items if isinstance(value, Mapping)]:
        raise OptionError(
            f"{name}: there is a vocabulary for each of {format_names(languages)}. Pass only one "
            "of them, or the tokenizer after setting its language."
        )
    if all(isinstance(label, str) for _, label in items):  # A mapping from ids to labels.
        items = [(label, int(key) if str(key).isdecimal() else key) for key, label in items]
    try:
        labels_by_id = {operator.index(label_id): label for label, label_id in items}
        return [labels_by_id[label_id] for label_id in range(len(items))]
    except TypeError, KeyError:
        raise OptionError(
            f"{name}: the ids of the {len(items):,} labels must be the integers from 0 to "
            f"{len(items) - 1:,}, each once. Pass the acoustic model's complete vocabulary."
        ) from None

"""The dependency trees of a CoNLL-U file, with each word's position in the underlying text."""

import os
import re
from typing import NamedTuple

import numpy as np

from tallygram.errors import OptionError, TextError
from tallygram.evaluation.readers.conll_files import ConllFile, TaggedSentences, is_conllu
from tallygram.evaluation.readers.item_files import ItemFile
from tallygram.evaluation.readers.request import EvaluationRequest, ItemSource, is_path
from tallygram.evaluation.readers.summaries import EvaluationInputSummary
from tallygram.kernels.arrays import Array
from tallygram.text.vocabulary import VocabularyBuilder

ROOT = -1  # The head of a sentence's root word.

_COLUMNS = ("id", "form", "head", "deprel")
_SPACE_SEPARATOR = re.compile("[ \xa0\u1680\u2000-\u200a\u202f\u205f\u3000]")  # Unicode's Zs.


class DependencyTrees(NamedTuple):
    """All sentences of a file. The arrays have one element per word, in file order."""

    forms: TaggedSentences  # Also has the sentence offsets and the line numbers.
    heads: Array  # Word indices within the file, or `ROOT`.
    relations: TaggedSentences
    text: str  # The concatenated surface tokens, without spaces.
    # Each word's span in `text`. The words of a multiword token all have that token's span.
    start_offsets: Array
    stop_offsets: Array
    is_in_multiword: Array
    document_indices: Array  # One per sentence.


def read_dependency_trees(
    source: ItemSource, name: str, request: EvaluationRequest
) -> DependencyTrees:
    """Read and validate a CoNLL-U file, and append its summary to `request.inputs`."""
    if not is_path(source):
        raise OptionError(
            f"{name} must be the path of a CoNLL-U file, got {type(source).__name__}."
        )
    item_file = ItemFile(os.fspath(source), request.encoding)
    if not (is_conllu(item_file) or request.format == "conllu"):
        raise TextError(
            f"{item_file.name} is not a CoNLL-U file. Each word needs a line of 10 tab-separated "
            "columns that starts with its number."
        )
    file = ConllFile(item_file, "conllu")
    (numbers, forms, heads, relations), document_indices = file.read_columns(
        list(map(file.find_column, _COLUMNS)), VocabularyBuilder()
    )
    head_indices = _resolve_heads(numbers, heads)
    if "invalid-trees" not in request.disabled_checks:
        _validate_trees(heads, head_indices)
    tokens = np.array([_SPACE_SEPARATOR.sub("", form) for form in forms.names], object)[forms.tags]
    is_in_multiword, is_token_start = (
        np.zeros(len(tokens), np.bool_),
        np.ones(len(tokens), np.bool_),
    )
    for index, line in file.multiword_lines:
        number_range, form, *_ = line.decode().split("\t")
        first, last = (_parse_index(number) for number in number_range.split("-"))
        stop = index + last - first + 1
        sentence_index = min(int(forms.starts.searchsorted(index, "right")), len(forms.starts) - 1)
        is_valid = index < stop <= forms.starts[sentence_index] and not is_in_multiword[index]
        if not is_valid or first != index - forms.starts[sentence_index - 1] + 1:
            raise TextError(
                f"{forms.locate_token(min(index, len(tokens) - 1))}: the multiword token "
                f"{number_range:.40} must be followed by the words that its range lists."
            )
        tokens[index:stop], is_in_multiword[index:stop] = "", True
        tokens[index], is_token_start[index + 1 : stop] = _SPACE_SEPARATOR.sub("", form), False
    lengths = np.fromiter(map(len, tokens), np.int64, len(tokens))
    stop_offsets = lengths.cumsum()
    start_offsets = (stop_offsets - lengths)[is_token_start][is_token_start.cumsum() - 1]
    request.inputs.append(
        EvaluationInputSummary(
            file.name, "conllu", len(tokens), {"trees": _COLUMNS}, skipped_rows=file.skipped_rows
        )
    )
    return DependencyTrees(
        forms,
        head_indices,
        relations,
        "".join(tokens.tolist()),
        start_offsets,
        stop_offsets,
        is_in_multiword,
        document_indices,
    )


def _parse_index(text: str) -> int:
    """Return a non-negative integer of up to nine digits, or -1 for any other text."""
    return int(text) if text.isdecimal() and len(text) < 10 else -1


def _resolve_heads(numbers: TaggedSentences, heads: TaggedSentences) -> Array:
    """Return each word's head as an index into the file's words, or `ROOT`."""
    word_numbers, head_numbers = (
        np.array(list(map(_parse_index, column.names)))[column.tags] for column in (numbers, heads)
    )
    lengths = np.diff(heads.starts)
    sentence_starts = heads.starts[:-1].repeat(lengths)
    expected_numbers = np.arange(1, len(word_numbers) + 1) - sentence_starts
    if (is_invalid := word_numbers != expected_numbers).any():
        index = int(is_invalid.argmax())
        raise TextError(
            f"{numbers.locate_token(index)}: the word's ID must be {expected_numbers[index]}, got "
            f"{numbers.names[numbers.tags[index]]!r:.40}. A blank line must end each sentence."
        )
    if (is_invalid := (head_numbers < 0) | (head_numbers > lengths.repeat(lengths))).any():
        index = int(is_invalid.argmax())
        raise TextError(
            f"{heads.locate_token(index)}: HEAD must be 0 or the ID of a word of the sentence, got "
            f"{heads.names[heads.tags[index]]!r:.40}."
        )
    return np.where(head_numbers == 0, ROOT, sentence_starts + head_numbers - 1)


def _validate_trees(heads: TaggedSentences, head_indices: Array) -> None:
    """Raise if a sentence has a cycle or several roots, which the CoNLL 2018 rules forbid."""
    remedy = "Repair the tree, or pass --allow invalid-trees to score its words anyway."
    ancestors = np.append(head_indices, ROOT)  # Index `ROOT` selects this extra element.
    for _ in range(int(np.diff(heads.starts).max()).bit_length()):
        ancestors = ancestors[ancestors]  # Doubles the distance to each word's ancestor.
    if (is_in_cycle := ancestors != ROOT).any():
        location = heads.locate_token(int(is_in_cycle.argmax()))
        raise TextError(f"{location}: following HEAD from this word leads to a cycle. {remedy}")
    root_counts = np.add.reduceat(head_indices == ROOT, heads.starts[:-1], dtype=np.int64)
    if (root_counts > 1).any():
        location = heads.locate_token(int(heads.starts[(root_counts > 1).argmax()]))
        raise TextError(f"{location}: several words of this sentence have HEAD 0. {remedy}")

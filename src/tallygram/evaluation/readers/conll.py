"""Tagged sentences: from CoNLL and CoNLL-U columns, from tables, or from Python."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

import numpy as np

from tallygram.errors import OptionError, TextError, format_quantity
from tallygram.evaluation.readers.aligned_inputs import AlignedInputs
from tallygram.evaluation.readers.conll_files import ConllFile, TaggedSentences, is_conllu
from tallygram.evaluation.readers.formats import detect_table_format
from tallygram.evaluation.readers.groups import read_groups
from tallygram.evaluation.readers.ids import ItemAligner
from tallygram.evaluation.readers.item_files import ItemFile
from tallygram.evaluation.readers.items import Items, factorize_values
from tallygram.evaluation.readers.request import EvaluationRequest, is_path
from tallygram.evaluation.readers.summaries import EvaluationInputSummary
from tallygram.evaluation.readers.tag_layouts import SPAN_TAG, detect_tag_layout
from tallygram.kernels.arrays import Array
from tallygram.text.vocabulary import VocabularyBuilder

_LIST_ELEMENT = re.compile(r"""'[^']*+'|"[^"]*+"|-?\d++""")
_PRINTED_LIST = re.compile(rf"\[(?:\s*+(?:{_LIST_ELEMENT.pattern})\s*+,?+)*+\]")

# Column indices count from the end of the line. conlleval reads gold from -2 and output from -1.


class TagReader:
    """Reads the gold tags and each system's tags, and checks that their sentences align."""

    def __init__(self, request: EvaluationRequest) -> None:
        self._request, self._vocabulary = request, VocabularyBuilder()
        self._aligned_inputs: AlignedInputs | None = None
        self._files = {
            name: ItemFile(os.fspath(source), request.encoding)
            for name, source in request.systems.items()
            if is_path(source)
        }
        file = (
            ItemFile(os.fspath(request.gold), request.encoding) if is_path(request.gold) else None
        )
        self.format = self._detect_format(file) if file else "python"
        if file is None or not self.format.startswith("conll"):
            self._aligned_inputs = AlignedInputs(request, "tags", file, self._files)
            self.gold, self._first_rows = _convert_items(self._aligned_inputs.gold)
            return
        self._gold_file = gold_file = ConllFile(file, self.format)
        self._gold_column = gold_file.find_column(request.gold_column)
        self._has_predictions = request.gold_column is None and self._detect_predictions(gold_file)
        system_columns: dict[str, int] = {}
        if self._has_predictions or not request.systems:
            self._gold_column = self._gold_column if request.gold_column else -2
            system_columns = _find_system_columns(
                gold_file, request.gold_file_system_name, request.system_columns
            )
            if self._gold_column in system_columns.values():
                raise OptionError(
                    f"{file.name}: the gold column is also a system column. "
                    "Pass different values for --gold-column and --system-column."
                )
        roles = {"gold": [self._gold_column], "systems": list(system_columns.values())}
        (self.gold, *outputs), self._documents = self._read_file(gold_file, roles)
        self._gold_file_outputs = dict(zip(system_columns, outputs, strict=True))

    def iterate_outputs(self) -> Iterator[tuple[str, TaggedSentences]]:
        if self._aligned_inputs:
            for name, items in self._aligned_inputs.iterate_outputs():
                yield name, self._validate_alignment(_convert_items(items)[0])
            return
        for name in list(self._gold_file_outputs):
            yield name, self._gold_file_outputs.pop(name)
        for name, source in self._request.systems.items():
            if not is_path(source):
                items = Items.from_object(name, source)
                self._request.inputs.append(
                    EvaluationInputSummary(name, "python", len(items.values))
                )
                yield name, self._validate_alignment(_convert_items(items)[0])
                continue
            file = ConllFile(self._files.pop(name), self.format)
            names: Sequence[str | None] = self._request.system_columns
            if not names and file.is_conllu:
                names = [self._request.gold_column]
            columns = _find_system_columns(file, name, names)
            has_gold_copy = (
                self._has_predictions
                and -2 not in columns.values()
                and _has_last_column_tag_set(file, -2)
            )
            if not (names or has_gold_copy):
                self._validate_last_column(file)
            roles = {"gold": [-2] if has_gold_copy else [], "systems": list(columns.values())}
            outputs = self._read_file(file, roles)[0]
            if has_gold_copy:
                self._validate_gold_copy(self._validate_alignment(outputs.pop(0)))
            for key in columns:
                yield key, self._validate_alignment(outputs.pop(0))

    def read_groups(self) -> Items | None:
        """Return each sentence's group, or None if there are no groups."""
        if self._aligned_inputs:
            row_groups = self._aligned_inputs.read_groups()
            return row_groups and row_groups._replace(
                values=[row_groups.values[row] for row in self._first_rows], line_numbers=None
            )
        return read_sentence_groups(self._request, self.gold.source, self._documents)

    def get_sentence_rows(self) -> Items | None:
        """Return the first gold row of each sentence, for its id. None for a CoNLL file."""
        inputs = self._aligned_inputs
        return None if inputs is None else inputs.gold.take_items(self._first_rows)

    def get_vocabulary(self) -> list[str]:
        """Return the word of each id in `TaggedSentences.words`."""
        return self._vocabulary.create_snapshot().decode_words()

    def _detect_format(self, file: ItemFile) -> str:
        request = self._request
        if request.format:
            return request.format
        if is_conllu(file):
            return "conllu"
        if table_format := detect_table_format(file, "tags", request.header):
            return table_format
        if not request.systems or request.gold_column or request.system_columns:
            return "conll"
        if ConllFile(file, "conll").has_marker_lines:
            return "conll"
        return detect_tag_layout(file, list(self._files.values()))

    def _detect_predictions(self, file: ConllFile) -> bool:
        """Return whether the last two columns are gold and predicted tags, as for conlleval."""
        is_only_file = not self._request.systems
        if not _has_last_column_tag_set(file, -2):
            if is_only_file and file.width != 3:
                raise OptionError(
                    f"{file.name}: the last two columns do not look like gold and predicted tags. "
                    "Pass the system's file too, or --gold-column and --system-column."
                )
            return False
        if _has_last_column_tag_set(file, -3) and (file.width > 3 or "O" in file.get_cells(-3)):
            raise _make_column_error(file, -3)
        may_be_annotation_layers = (
            file.has_token_numbers or not is_only_file
        ) and not _is_gold_and_prediction(file)
        if may_be_annotation_layers or (file.width == 2 and not is_only_file):
            raise _make_column_error(file, -2)
        return True

    def _validate_last_column(self, file: ConllFile) -> None:
        """Raise if a system's tags may be in another column than the last."""
        gold_file = self._gold_file
        if file.width != gold_file.width or self._has_predictions:
            has_gold_copy = file.get_cells(-2) == gold_file.get_cells(self._gold_column)
            is_conlleval = _is_gold_and_prediction(file) or (
                has_gold_copy and not file.has_token_numbers
            )
            if _has_last_column_tag_set(file, -2) and not is_conlleval:
                raise _make_column_error(file, -2)
            return
        if self._gold_column != -1:
            if not (self._gold_column == -2 and _is_gold_and_prediction(file)):
                raise _make_column_error(file, self._gold_column)
        elif file.get_cells(-1) == gold_file.get_cells(-1):
            for column in range(-2, int(file.has_token_numbers) - file.width, -1):
                cells = file.get_cells(column)
                if cells != gold_file.get_cells(column) and len(set(cells)) > 1:
                    raise _make_column_error(file, column)

    def _read_file(
        self, file: ConllFile, roles: Mapping[str, list[int]]
    ) -> tuple[list[TaggedSentences], Array]:
        """Read the columns that `roles` lists, in that order, and record the file's summary."""
        columns = list(chain.from_iterable(roles.values()))
        tagged, documents = file.read_columns(columns, self._vocabulary)
        unused_columns = (column for column in range(-file.width, 0) if column not in columns)
        summary = EvaluationInputSummary(
            file.name,
            self.format,
            len(tagged[0].tags),
            {role: list(map(file.get_column_name, used)) for role, used in roles.items() if used},
            list(map(file.get_column_name, unused_columns)),
            file.skipped_rows,
        )
        self._request.inputs.append(summary)
        return tagged, documents

    def _validate_alignment(self, output: TaggedSentences) -> TaggedSentences:
        gold, remedy = (
            self.gold,
            "Both inputs must have the same sentences and tokens, in the same order.",
        )
        common_length = min(len(gold.starts), len(output.starts))
        differing_indices = np.flatnonzero(
            gold.starts[:common_length] != output.starts[:common_length]
        )
        sentence_index = int(differing_indices[0] if len(differing_indices) else common_length) - 1
        if gold.words is not None and output.words is not None:
            ends = [
                sentences.starts[min(sentence_index + 1, common_length - 1)]
                for sentences in (gold, output)
            ]
            mismatch_indices = np.flatnonzero(gold.words[: min(ends)] != output.words[: min(ends)])
            if len(mismatch_indices):
                decode_ids = self._vocabulary.create_snapshot().decode_ids
                actual, expected = (
                    decode_ids([output.words[mismatch_indices[0]]]),
                    decode_ids([gold.words[mismatch_indices[0]]]),
                )
                raise TextError(
                    f"{output.locate_token(mismatch_indices[0])}: the token is {actual!r:.60}, but "
                    f"{expected!r:.60} at {gold.locate_token(mismatch_indices[0])}. {remedy}"
                )
        start = int(gold.starts[sentence_index])
        if len(differing_indices):
            counts = [
                int(sentences.starts[sentence_index + 1]) - start for sentences in (gold, output)
            ]
            raise TextError(
                f"{output.locate_token(start)}: the sentence has "
                f"{format_quantity(counts[1], 'token')}, but "
                f"{counts[0]} at {gold.locate_token(start)}. {remedy}"
            )
        if len(gold.starts) != len(output.starts):
            shorter, longer = sorted((gold, output), key=lambda sentences: len(sentences.starts))
            raise TextError(
                f"{longer.locate_token(start)}: this sentence has no counterpart, as "
                f"{shorter.source} ends after {format_quantity(sentence_index, 'sentence')}. "
                f"{remedy}"
            )
        return output._replace(words=None)

    def _validate_gold_copy(self, copy: TaggedSentences) -> None:
        mismatch_indices = np.flatnonzero(remap_tags(copy, self.gold.names) != self.gold.tags)
        if len(mismatch_indices):
            raise TextError(
                f"{copy.locate_token(mismatch_indices[0])}: the gold tag differs from that at "
                f"{self.gold.locate_token(mismatch_indices[0])}. Use files with the same gold "
                "column, or select the columns with --gold-column and --system-column."
            )


def read_sentence_groups(
    request: EvaluationRequest, source: str, document_indices: Array
) -> Items | None:
    """Return each sentence's group in a CoNLL file, given each sentence's document index."""
    groups = request.groups
    if isinstance(groups, str) and groups == "document" and not os.path.exists(groups):
        if not document_indices.any():
            raise TextError(
                f"{source}: no -DOCSTART- or # newdoc line marks a document. "
                "Set --groups to a file with one line per sentence, naming its group."
            )
        return Items(source, document_indices.tolist())
    sentences = Items(f"{source}'s sentences", [None] * len(document_indices))
    sentence_groups = read_groups(request, sentences)
    return sentence_groups and ItemAligner(sentences, sorts_by_id=False).align(sentence_groups)


def remap_tags(tagged: TaggedSentences, names: list[str]) -> Array:
    """Return each token's tag as an index into `names`, or -1 if it is not in `names`."""
    indices = {name: index for index, name in enumerate(names)}
    tags: Array = np.array([indices.get(name, -1) for name in tagged.names], np.int32)[tagged.tags]
    return tags


def _convert_items(items: Items) -> tuple[TaggedSentences, Array]:
    """Convert items that are sentences or tokens to `TaggedSentences`.

    Also return the index of the first item of each sentence.
    """
    try:
        rows = [
            _split_tags(value) if isinstance(value, str) else list(value) for value in items.values
        ]
        tags, names = factorize_values(list(chain.from_iterable(rows)))
    except TypeError:
        index = next(
            (i for i, value in enumerate(items.values) if not hasattr(value, "__len__")), 0
        )
        raise items.make_error(
            index, "is not a sentence. Each item must be a list of tags."
        ) from None
    if not len(tags):
        raise TextError(f"{items.source}: there are no tags. Each token needs one.")
    lengths = np.array(list(map(len, rows)))
    first_rows = np.arange(len(rows))
    if (lengths == 1).all() and isinstance(items.values[0], str):
        # A sentence ends at an empty row, or where an id that its tokens share changes.
        ends = np.diff(first_rows if items.line_numbers is None else items.line_numbers) > 1
        if items.ids is not None and len(set(items.ids)) < len(items.ids):
            ends = np.diff(factorize_values(items.ids)[0]) != 0
        first_rows = np.flatnonzero(np.append(True, ends))
    starts = np.append(0, lengths.cumsum())[np.append(first_rows, len(rows))]
    lines = items.line_numbers or []

    def get_line(token: int) -> int:
        return lines[min(int(lengths.cumsum().searchsorted(token, "right")), len(lines) - 1)]

    tagged = TaggedSentences(
        items.source, tags, list(map(str, names)), starts, get_line if lines else None
    )
    return tagged, first_rows


def _find_system_columns(
    file: ConllFile, name: str, labels: Sequence[str | None]
) -> dict[str, int]:
    """Return the systems' columns by system name: `name`, or `name:label` if there are several."""
    columns = {file.find_column(label): label for label in labels or [None]}
    return {
        name if len(columns) == 1 else f"{name}:{label}": column
        for column, label in columns.items()
    }


def _has_last_column_tag_set(file: ConllFile, column: int) -> bool:
    """Return whether `column` has tags of the same tag set as the last column."""
    tags, last_tags = set(file.get_cells(column)), file.get_cells(-1)
    if file.is_conllu or not tags:
        return False
    if all(map(SPAN_TAG.fullmatch, tags)) and any(map(SPAN_TAG.fullmatch, last_tags)):
        has_chunks = not tags.isdisjoint(("B-NP", "I-NP"))  # CoNLL-2003's chunk column.
        return not has_chunks or any(tag.endswith("-NP") for tag in last_tags)
    return 2 * sum(tag in tags for tag in last_tags) > len(last_tags)


def _is_gold_and_prediction(file: ConllFile) -> bool:
    """Return whether the last two columns are gold and predicted tags, not two layers.

    Annotation layers, such as outer and nested entities, seldom have the same tag on a token.
    """
    pairs = zip(file.get_cells(-2), file.get_cells(-1), strict=False)
    entities = [pair for pair in pairs if pair != ("O", "O")]
    match_count = sum(gold == tag for gold, tag in entities)
    counts = [sum(pair[sentences] != "O" for pair in entities) for sentences in (0, 1)]
    if max(counts) == len(entities):  # One column's spans are all inside the other's.
        return 2 * match_count > min(counts) or not entities
    return match_count > 0


def _make_column_error(file: ConllFile, column: int) -> OptionError:
    other, last = file.get_column_name(column), file.get_column_name(-1)
    return OptionError(
        f"{file.name}: columns {other} and {last} may both hold tags, and it is not clear which to "
        f"score. Pass --gold-column {other} --system-column {other} or --gold-column {last} "
        f"--system-column {last} to compare one layer across files, or --gold-column {other} "
        f"--system-column {last} if the columns are gold and predicted."
    )


def _split_tags(sentence: str) -> list[str]:
    """Split at white space, unless the sentence is a printed list like `['B-PER', 'O']`."""
    if sentence[:1] == "[" and _PRINTED_LIST.fullmatch(sentence):
        return [tag[1:-1] if tag[0] in "'\"" else tag for tag in _LIST_ELEMENT.findall(sentence)]
    return sentence.split()

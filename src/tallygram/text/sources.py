"""Conversion of files, iterables and records to blocks with one sentence per line."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from itertools import chain, groupby, islice
from typing import Any, Protocol

from tallygram.errors import OptionError, TextError, emit_warning, format_quantity
from tallygram.files.byte_ranges import ByteRange
from tallygram.files.reading import (
    MAX_LINE_BYTES,
    InputStream,
    Lines,
    LongLinePolicy,
    count_lines,
)
from tallygram.files.rows import ROW_FORMAT_SUFFIXES, decode_lines, get_suffix
from tallygram.files.signatures import INDEX_MAGIC, detect_model_format
from tallygram.files.table import format_names
from tallygram.text.blocks import DEFAULT_FIELD, Block, TextOptions
from tallygram.text.input_formats import (
    InputSummary,
    is_records,
    read_input_blocks,
    read_python_records,
)
lazy from tallygram.files import frames
lazy from tallygram.files.directories import list_data_files, validate_distinct_files
lazy from tallygram.text import records
lazy from tallygram.text.sentences import split_sentences

type FilePath = str | os.PathLike[str]
type Sentence = str | Sequence[str]
# Records are a data frame, a data set, a mapping of columns or an iterable of mappings.
type TextSource = FilePath | Iterable[os.PathLike[str]] | Iterable[Sentence] | Records | Source

_SENTENCES_SOURCE_NAME = "the sentences given"
_RECORDS_SOURCE_NAME = "the records given"
_BATCH_BYTES = 1 << 18  # The target size of a block of in-memory sentences.
_MAX_BATCH_ITEM_COUNT = 1 << 15


class DataFrame(Protocol):
    """A pandas, Polars or Arrow table, or a Hugging Face data set."""

    def __getitem__(self, name: str, /) -> Any: ...


type Records = DataFrame | Iterable[Mapping[str, Any]]


class Source:
    """The text argument of a public function: files, directories, sentences or records.

    Attributes:
        paths: The files, with each directory replaced by its data files.
        skipped_paths: The other files of those directories.
        summaries: What was read from each input, appended as it is read.
    """

    def __init__(self, text: TextSource) -> None:
        self.paths: list[str] = []
        self.skipped_paths: list[str] = []
        self.summaries: list[InputSummary] = []
        self._sentences: Iterable[Any] = ()
        self._records: Any = None
        if isinstance(text, Source):  # The copy shares `summaries` with the original.
            vars(self).update(vars(text))
            return
        if isinstance(text, str | os.PathLike):
            self._add_paths([os.fspath(text)])
            return
        if is_records(text):
            self._records = text
            return
        if isinstance(text, bytes) or not isinstance(text, Iterable):
            raise OptionError(
                f"text must be a path, sentences or records, not {type(text).__name__}."
            )
        if isinstance(text, list | tuple) and text and all(map(_is_file_path, text)):
            raise OptionError(
                f"A list of strings is a list of sentences, but each of these ({text[0]!r}, ...) "
                "names a file. To read the files, pass pathlib.Path objects."
            )
        items = _iterate_items(text)
        first_items = list(islice(items, 1))
        if first_items and isinstance(first_items[0], os.PathLike):
            self._add_paths([_convert_to_path(item) for item in chain(first_items, items)])
        elif first_items and isinstance(first_items[0], Mapping):
            self._records = chain(first_items, items)
        else:
            self._sentences = chain(first_items, items)

    @property
    def name(self) -> str:
        """The name of the source in messages."""
        names = ["stdin" if path == "-" else path for path in self.paths]
        default_name = _SENTENCES_SOURCE_NAME if self._records is None else _RECORDS_SOURCE_NAME
        return ", ".join([*names[:3], "..."] if len(names) > 3 else names) or default_name

    def sum_file_sizes(self) -> int:
        """Return the total size on disk of the inputs that are regular files."""
        return sum(os.path.getsize(path) for path in self.paths if os.path.isfile(path))

    def iterate_blocks(
        self,
        text_options: TextOptions,
        long_line_policy: LongLinePolicy | None = None,
        counts: bool | None = False,
    ) -> Iterator[Block]:
        """Yield the blocks of all inputs in order.

        `counts` is whether tables hold n-gram counts. If it is None, each table's header decides.
        """
        if len(self.paths) > 1:
            text_options = text_options._replace(is_only_input=False)
        for path in self.paths:
            self.summaries.append(summary := InputSummary("stdin" if path == "-" else path))
            yield from iterate_byte_range_blocks(
                ByteRange(path), text_options, long_line_policy, counts, summary
            )
        if self._records is not None:
            self.summaries.append(summary := InputSummary(_RECORDS_SOURCE_NAME))
            blocks = read_python_records(self._records, text_options, counts, summary)
            yield from _rearrange_lines(blocks, text_options, summary)
        elif not self.paths:
            blocks = iterate_sentence_blocks(self._sentences, text_options.split_sentences)
            yield from _rearrange_lines(blocks, text_options, InputSummary(self.name))

    def _add_paths(self, paths: list[str]) -> None:
        for path in paths:
            if path == "-" or not os.path.isdir(path):
                self.paths.append(path)
                continue
            data_paths, skipped_paths = list_data_files(path)
            self.paths += data_paths
            self.skipped_paths += skipped_paths
        if self.paths != paths:
            validate_distinct_files(self.paths)
        if self.skipped_paths:
            emit_warning(
                f"Skipped {format_quantity(len(self.skipped_paths), 'file')} not named as data: "
                f"{format_names(self.skipped_paths, max_length=200)}."
            )


def get_sentences(data: Any, field: str | None) -> Iterable[Any]:
    """Return `data` if it holds sentences. If it holds records, return each one's `field`."""
    field = field or DEFAULT_FIELD
    if is_records(data):
        keys = frames.get_column_keys(data) or []
        index = records.require_field(list(map(str, keys)), field, _RECORDS_SOURCE_NAME)
        texts = frames.get_column(data, keys[index], _RECORDS_SOURCE_NAME)
        return map(_replace_null, texts)
    items = _iterate_items(data)
    first_items = list(islice(items, 1))
    items = chain(first_items, items)
    if not (first_items and isinstance(first_items[0], Mapping)):
        return items
    return (
        _replace_null(records.get_field(record, field, f"{_RECORDS_SOURCE_NAME}, row {row_number}"))
        for row_number, record in enumerate(items, 1)
    )


def _replace_null(text: Any) -> Any:
    return "" if text is None else text


def _iterate_items(data: Any) -> Iterator[Any]:
    """Iterate over sentences, paths or records. A sequence of data frames yields their rows."""
    name = str(getattr(data, "name", "")) if isinstance(data, io.IOBase) else ""
    if get_suffix(name) in ROW_FORMAT_SUFFIXES:
        raise OptionError(
            f"{name}: an open file is read as lines, so its syntax would become words. "
            "Pass its path to read the records, or list(file) for the lines."
        )
    items = iter(data.to_pylist() if hasattr(data, "to_pylist") else data)
    first_items = list(islice(items, 1))
    items = chain(first_items, items)
    if not any(is_records(item) and not isinstance(item, Mapping) for item in first_items):
        return items
    tables = (frames.convert_to_table(frame, _RECORDS_SOURCE_NAME) for frame in items)
    return (
        dict(zip(table.names, row, strict=True))
        for table in tables
        for row in zip(*table.columns, strict=True)
    )


def iterate_byte_range_blocks(
    byte_range: ByteRange,
    text_options: TextOptions,
    long_line_policy: LongLinePolicy | None,
    counts: bool | None,
    summary: InputSummary,
) -> Iterator[Block]:
    """Yield the blocks of a byte range of one file, and record what is read in `summary`."""
    with byte_range.open() as source:
        validate_not_model(source)
        blocks = read_input_blocks(source, text_options, long_line_policy, counts, summary)
        yield from _rearrange_lines(blocks, text_options, summary)


def _rearrange_lines(
    blocks: Iterator[Block], text_options: TextOptions, summary: InputSummary
) -> Iterator[Block]:
    """Apply the options `split_sentences` and `join_record_lines`."""
    for block in _apply_sentence_splitting(blocks, text_options):
        if text_options.join_record_lines:
            summary.line_count += block.lines.count - block.lines.ends_mid_line
            block = records.join_record_lines(block)
            summary.document_count += block.lines.count - block.lines.ends_mid_line
        yield block


def _apply_sentence_splitting(
    blocks: Iterator[Block], text_options: TextOptions
) -> Iterator[Block]:
    """If enabled, split sentences within each record, or across the running text."""
    if not text_options.split_sentences:
        return blocks

    first_blocks = list(islice(blocks, 1))
    blocks = chain(first_blocks, blocks)
    if first_blocks and first_blocks[0].content == "text":
        return (records.split_record_sentences(block, text_options.language) for block in blocks)
    return split_sentences(blocks, text_options.language)


def validate_not_model(source: InputStream) -> None:
    """Raise a `TextError` if `source` is a model or an index."""
    if source.head.startswith(INDEX_MAGIC):
        raise TextError(
            f"{source.name}: this is an index, where text was expected. "
            "Check the order of the arguments."
        )
    if format_name := detect_model_format(source.head):
        raise TextError(
            f"{source.name}: this is a model ({format_name} format), where text was expected. "
            "Check the order of the arguments."
        )


def iterate_sentence_blocks(
    sentences: Iterable[Any], keep_line_ends: bool = False
) -> Iterator[Block]:
    """Yield blocks with one line per item. With `keep_line_ends`, an item's LFs start new lines."""
    items = iter(sentences)
    item_count, batch_size = 0, 256
    while batch := list(islice(items, batch_size)):
        byte_count = 0
        for block in _join_sentences(batch, item_count + 1, keep_line_ends):
            byte_count += len(block.lines.data)
            yield block
        item_count += len(batch)
        target_item_count = _BATCH_BYTES * len(batch) // byte_count
        batch_size = max(1, min(8 * batch_size, target_item_count, _MAX_BATCH_ITEM_COUNT))


def decode_block(block: Block) -> str:
    """Return the block as a string, or raise a `TextError` with the location of invalid bytes."""
    return decode_lines(block.lines)


def validate_text(block: Block) -> None:
    """Raise a `TextError` if the block contains NUL bytes or invalid UTF-8."""
    data = block.lines.data
    if b"\0" in data or not (block.is_utf8 or data.isascii()):
        decode_lines(block.lines)


def _join_sentences(batch: list[Any], first_line: int, keep_line_ends: bool) -> Iterator[Block]:
    """Yield a block for each run of strings, and for each run of token lists, in `batch`."""
    tokenized = not isinstance(batch[0], str)
    item_types = set(map(type, batch))
    has_strings_and_lists = len({issubclass(item_type, str) for item_type in item_types}) > 1
    if has_strings_and_lists:
        for _, group in groupby(batch, lambda item: isinstance(item, str)):
            group_items = list(group)
            yield from _join_sentences(group_items, first_line, keep_line_ends)
            first_line += len(group_items)
        return
    if tokenized:
        batch = _join_token_lists(batch, first_line, item_types)
    data = _encode_lines(batch, first_line)
    line_count = count_lines(data)
    sentences = None
    if line_count != len(batch):
        batch = [line.removesuffix("\n") for line in batch]
        if not keep_line_ends:
            sentences, batch = batch, [line.replace("\n", " ") for line in batch]
        data = _encode_lines(batch, first_line)
        line_count = count_lines(data)
    lines = Lines(data, _SENTENCES_SOURCE_NAME, first_line, line_count)
    yield Block(lines, tokenized, is_utf8=True, sentences=sentences)


def _join_token_lists(batch: list[Any], first_line: int, item_types: set[type]) -> list[str]:
    """Join each token list with spaces, and validate that splitting restores the tokens."""
    with suppress(TypeError):
        expected_space_count = sum(map(len, batch)) - sum(map(bool, map(len, batch)))
        lines = list(map(" ".join, batch))
        text = "".join(lines)
        if (
            text.count(" ") == expected_space_count
            and not any(issubclass(item_type, Mapping | Set) for item_type in item_types)
            and not any(space in text for space in "\t\n\v\f\r")
            and all(map(all, batch))
        ):
            return lines
    return [
        _validate_and_join_tokens(item, item_number)
        for item_number, item in enumerate(batch, first_line)
    ]


def _validate_and_join_tokens(item: Any, item_number: int) -> str:
    location = f"{_SENTENCES_SOURCE_NAME}, item {item_number}"
    if isinstance(item, Mapping):
        raise TextError(
            f'{location}: {item!r:.60} is a record. Pass its text, such as row["text"].'
        )
    if isinstance(item, bytes | Set) or not isinstance(item, Iterable):
        raise TextError(f"{location}: {item!r:.60} is neither a string nor a list of strings.")
    return " ".join([validate_token(token, location) for token in item])


def validate_token(token: Any, location: str) -> str:
    """Return `token`, or raise a `TextError` unless it is a nonempty string without white space."""
    if not isinstance(token, str):
        raise TextError(
            f"{location}: the token {token!r:.60} is not a string. Convert it with str(). If it "
            "is a subword tokenizer's id, pass that tokenizer to train; score_batch and perplexity "
            "then take ids too."
        )
    try:
        data = token.encode()
    except UnicodeEncodeError as error:
        raise _make_surrogate_error(location, error) from None
    if data.split() != [data]:
        raise TextError(
            f"{location}: the token {token!r:.60} is empty or contains white space, which "
            "separates words. Remove it, or replace the white space with a character such as _."
        )
    return token


def _encode_lines(lines: list[str], first_line: int) -> bytes:
    try:
        data = b"\n".join([*map(str.encode, lines), b""])
    except UnicodeEncodeError as error:
        location = f"{_SENTENCES_SOURCE_NAME}, item {first_line + lines.index(error.object)}"
        raise _make_surrogate_error(location, error) from None
    if len(data) > MAX_LINE_BYTES:
        raise TextError(f"{_SENTENCES_SOURCE_NAME}: a sentence is longer than 1 GiB. Split it.")
    return data


def _make_surrogate_error(location: str, error: UnicodeEncodeError) -> TextError:
    return TextError(
        f"{location}: {error.object[error.start]!r} is a lone surrogate, not text. "
        "Decode the source with its real encoding."
    )


def _is_file_path(item: object) -> bool:
    return isinstance(item, str) and os.path.isfile(item)


def _convert_to_path(item: Any) -> str:
    if not isinstance(item, os.PathLike):
        raise OptionError(
            f"{item!r:.60} is in a list of Paths. Pass only Paths, or only sentences."
        )
    return os.fsdecode(item)

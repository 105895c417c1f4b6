"""`Block`, the batch of sentences that readers yield, and the options for reading text."""

from typing import Literal, NamedTuple

from tallygram.files.reading import Lines
from tallygram.kernels.arrays import Int64s

type InputFormat = Literal["text", "csv", "jsonl", "parquet"]

DEFAULT_FIELD = "text"


class Block(NamedTuple):
    """A batch of consecutive sentences from one input, one on each line."""

    lines: Lines
    tokenized: bool  # The input was lists of tokens, which a tokenizer must not split further.
    is_utf8: bool = False  # True if the bytes need no UTF-8 validation.
    # What the lines contain, if a field or a header determines it. None for a plain text file.
    content: Literal["text", "counts"] | None = None
    sentences: list[str] | None = None  # The original strings, if any had an LF replaced.
    record_starts: Int64s | None = None  # Each record's first line index, if one has several lines.


class TextOptions(NamedTuple):
    """The options that determine how an input is decoded and divided into sentences."""

    encoding: str = "utf-8"
    keep_blank_lines: bool = False
    split_sentences: bool = False
    language: str = "en"
    field: str | None = None  # The field of records that holds the text. None means `text`.
    input_format: str | None = None  # None: detect it from each file's suffix and content.
    is_only_input: bool = True  # If false, plain text is accepted even though `field` is set.
    join_record_lines: bool = False  # Put each record on one line, as a document of an index.

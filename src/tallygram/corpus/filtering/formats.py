"""Opening a file of documents in its format, and choosing the output's format."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

from tallygram.corpus.filtering.documents import AddedFields, DocumentFile
from tallygram.corpus.filtering.lines import JsonLinesDocuments, PlainTextDocuments
from tallygram.errors import OptionError, TextError, require_extra
from tallygram.files.json_rows import is_json_document
from tallygram.files.reading import open_input, read_lines
from tallygram.files.rows import ROW_FORMAT_SUFFIXES, decode_head, get_suffix, parse_tables
from tallygram.files.table import RowOptions, normalize_column_name
from tallygram.text.blocks import DEFAULT_FIELD, TextOptions
from tallygram.text.input_formats import detect_input_format
from tallygram.text.sources import validate_not_model
lazy from tallygram.corpus.filtering.parquet import ParquetDocuments
lazy from tallygram.corpus.filtering.tables import DelimitedDocuments
lazy from tallygram.files.parquet import open_parquet

type DocumentFormat = Literal["jsonl", "parquet", "csv", "tsv", "text"]

# The formats in which each input format can be written.
OUTPUT_FORMATS = {
    "jsonl": ("jsonl",),
    "parquet": ("parquet",),
    "csv": ("csv", "tsv"),
    "tsv": ("tsv", "csv"),
    "text": ("text", "jsonl"),
}

_OUTPUT_SUFFIXES = {
    **ROW_FORMAT_SUFFIXES,
    **{suffix: suffix[1:] for suffix in (".tsv", ".arrow", ".feather", ".xlsx")},
    ".txt": "text",
}


class DocumentOptions(NamedTuple):
    """Options for reading and writing documents. None selects detection or the default field."""

    field: str | None = None
    input_format: str | None = None
    output_format: str | None = None
    encoding: str = "utf-8"


@contextmanager
def open_documents(
    path: str,
    original_path: str,
    options: DocumentOptions,
    added_fields: AddedFields,
    temp_dir: str | None,
) -> Iterator[DocumentFile[Any, Any]]:
    """Open `path`, to whose documents `added_fields` will be added.

    `original_path` appears in messages. It differs from `path` if that is a temporary copy.
    """
    field = DEFAULT_FIELD if options.field is None else options.field
    with open_input(path) as raw_source:
        source = raw_source._replace(name="stdin" if original_path == "-" else original_path)
        validate_not_model(source)
        text_options = TextOptions(
            options.encoding, field=options.field, is_only_input=bool(source.head)
        )
        input_format = options.input_format or detect_input_format(source, text_options)
        if input_format == "parquet":
            require_extra("pyarrow", "parquet", f"{source.name}: Parquet")
            with open_parquet(source, temp_dir) as reader:
                yield ParquetDocuments(reader, field, added_fields)
            return
        blocks = read_lines(source, options.encoding)
        if input_format == "text":
            yield PlainTextDocuments(blocks, field, added_fields)
        elif input_format != "jsonl":
            row_options = make_header_options(field, options.encoding)
            yield DelimitedDocuments(
                parse_tables(blocks, source.name, "csv", row_options), field, added_fields
            )
        elif is_json_document(decode_head(source, options.encoding)):
            raise TextError(
                f"{source.name}, line 1: this is one JSON document, but filter needs JSON Lines. "
                "Put one object on each line, as `jq -c '.[]'` does."
            )
        else:
            yield JsonLinesDocuments(blocks, field, added_fields)


def make_header_options(field: str, encoding: str) -> RowOptions:
    """Return the options for a table whose header is the first row that contains `field`."""
    normalized_field = normalize_column_name(field)
    return RowOptions(
        encoding,
        header=True,
        is_column_name=lambda name: normalize_column_name(name) == normalized_field,
    )


def choose_output_format(path: str, input_format: str, requested_format: str | None) -> str:
    """Return `requested_format`, else the format of the suffix of `path`, else the input's."""
    output_format = requested_format or get_output_format(path) or input_format
    if output_format in OUTPUT_FORMATS[input_format]:
        return output_format
    if output_format == "text" and input_format != "parquet" and requested_format is None:
        return input_format  # A .txt suffix does not force plain text.
    raise OptionError(
        f"{path}: documents in format {input_format} cannot be written as {output_format}. Use "
        f"an output path with the suffix of {' or '.join(OUTPUT_FORMATS[input_format])}, or pass "
        "--output-format."
    )


def get_output_format(path: str) -> str | None:
    """Return the format that the suffix of `path` implies, if any."""
    return _OUTPUT_SUFFIXES.get(get_suffix(path))

"""An input file, with its first lines available for detecting its format."""

import io
import os
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain

from tallygram.errors import OptionError, TextError
from tallygram.evaluation.readers.items import Items
from tallygram.evaluation.sequences import EncodedLines
from tallygram.files import rows
from tallygram.files.reading import InputStream, Lines, open_input, read_lines
from tallygram.files.table import RowOptions, Table
from tallygram.text.blocks import Block
from tallygram.text.sources import validate_not_model, validate_text
from tallygram.text.tokenizer import WHITESPACE_TOKENIZER

HEAD_LINE_COUNT = 1000
MAX_LINE_BYTES = 128 << 20


class ItemFile:
    """An input file that can be read only once, since it may be a pipe.

    `head` holds its first lines, and is empty for a Parquet file. If the caller has opened the
    file already, `open_stream` is its stream and the context that closes it.
    """

    def __init__(
        self, path: str, encoding: str, open_stream: tuple[InputStream, ExitStack] | None = None
    ) -> None:
        self.name = "stdin" if path == "-" else path
        self.suffix = rows.get_suffix(path)
        self.head: list[str] = []
        self.parquet_table: Table | None = None
        blocks, first_blocks = self._read_blocks(path, encoding, open_stream), []
        while len(self.head) < HEAD_LINE_COUNT and (block := next(blocks, None)) is not None:
            first_blocks.append(block)
            lines = block.data.split(b"\n", HEAD_LINE_COUNT - len(self.head))[:-1]
            self.head += map(bytes.decode, lines)
        if not (first_blocks or self.parquet_table):
            raise TextError(f"{self.name}: the file is empty. At least one item is required.")
        self._line_blocks = chain(first_blocks, blocks)
        self.blocks = (block.data for block in self._line_blocks)  # Complete UTF-8 lines.

    def read_items(self) -> Items:
        """Read the file with one item per line."""
        content = io.BytesIO()  # `bytes.join` would keep two copies of the file in memory.
        content.writelines(self.blocks)
        lines = EncodedLines.from_bytes(content.getvalue())
        return Items(self.name, lines, range(1, len(lines) + 1))

    def read_table(self, format: str, options: RowOptions) -> Table:
        """Read the file as `table` (delimited text), `jsonl` or `parquet`."""
        if self.parquet_table:
            return self.parquet_table
        if format == "parquet":
            raise TextError(
                f"{self.name} is not a Parquet file. Check --format and the file's suffix."
            )
        row_format: rows.RowFormat = "jsonl" if format == "jsonl" else "csv"
        tables = rows.parse_tables(self._line_blocks, self.name, row_format, options)
        return rows.concatenate_tables(tables, self.name)

    def _read_blocks(
        self, path: str, encoding: str, open_stream: tuple[InputStream, ExitStack] | None
    ) -> Iterator[Lines]:
        if os.path.isdir(path):
            raise OptionError(
                f"{path} is a directory, which only mean, pass-at-k and pass-all-k read as a "
                "system's input. Pass a file."
            )
        with open_stream[1] if open_stream else ExitStack() as stack:
            source = open_stream[0] if open_stream else stack.enter_context(open_input(path))
            validate_not_model(source)
            if self.suffix == ".eval" and source.head.startswith(b"PK"):
                raise TextError(
                    f"{self.name} is an Inspect .eval log, whose items are already scored. Use the "
                    "metric mean, pass-at-k or pass-all-k, without --format."
                )
            if rows.is_parquet(source):
                self.parquet_table = rows.read_table(source, "parquet", RowOptions())
                return
            for lines in read_lines(
                source, encoding, long_line_policy=rows.make_row_size_policy(MAX_LINE_BYTES)
            ):
                validate_text(block := Block(lines, tokenized=True))
                data = WHITESPACE_TOKENIZER.tokenize_block(block)
                yield lines._replace(data=data.replace(b"\r\n", b"\n") if b"\r" in data else data)

"""The operations that filtering needs on a file of documents, in any format."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import IO, Any, NamedTuple, Protocol

from tallygram.errors import TextError
from tallygram.kernels.arrays import Bytes, Float64s, Mask
from tallygram.text.blocks import Block


class AddedFields(NamedTuple):
    """The names of the fields that filtering adds to documents."""

    score_names: tuple[str, ...] = ()
    reason_name: str | None = None  # Only rejects get this field. None if they are not written.

    def get_names(self, with_reason: bool = True) -> tuple[str, ...]:
        has_reason = with_reason and self.reason_name is not None
        return (*self.score_names, str(self.reason_name)) if has_reason else self.score_names


class DocumentOutput(NamedTuple):
    """How the documents are written to one output file."""

    format: str
    has_reasons: bool  # Whether the output is that of the rejects.


class DocumentFile[Batch, Part](Protocol):
    """An open file of documents.

    A batch is a run of consecutive input documents, and a part is the output built from one batch.
    Batches are read and parts are written in order; the other methods may run on any thread.
    """

    format: str
    field: str
    skipped_row_count: int  # Blank lines, and title and empty rows, in the batches read so far.

    def iterate_batches(self, text_only: bool) -> Iterator[tuple[Batch, int]]:
        """Yield each nonempty batch and its size. If `text_only`, it may lack the other fields."""

    def extract_texts(self, batch: Batch) -> Block:
        """Return the field to score, or raise an error for a malformed record."""

    def extract_values(self, batch: Batch, field: str, option: str) -> Sequence[Any]:
        """Return each document's `field`. If it is missing, the error suggests `option`."""

    def has_field(self, batch: Batch, field: str) -> bool:
        """Return whether the batch's first document has `field`."""

    def format_location(self, batch: Batch, index: int) -> str:
        """Return the file and the line or row of a document, for an error message."""

    def build_part(
        self, batch: Batch, scores: Float64s, reasons: Bytes, mask: Mask, output: DocumentOutput
    ) -> Part:
        """Return the documents in `mask`, each with its row of `scores` added.

        `reasons` holds each document's `RejectReason`, which is added if `output.has_reasons`.
        """

    def open_writer(
        self, file: IO[bytes], output: DocumentOutput
    ) -> AbstractContextManager[Callable[[Part], object]]:
        """Return a context manager for a function that appends a part to `file`."""


def validate_new_fields(new_names: Sequence[str], names: Iterable[str], location: str) -> None:
    """Raise a `TextError` if one of `new_names` would replace one of the input's `names`."""
    if duplicate_names := set(new_names).intersection(names):
        raise TextError(
            f"{location}: there is a field {min(duplicate_names)!r} already, which would be lost. "
            "Rename the new fields with --prefix, such as --prefix new_. To select by the scores "
            "that the documents already have, pass none as the model."
        )

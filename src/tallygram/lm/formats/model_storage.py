"""`ModelStorage`: the location of a model's arrays, with operations to open and save them."""

import io
import os
from dataclasses import dataclass
from typing import Any, NoReturn, Protocol

from tallygram.errors import ModelError, TallygramError
from tallygram.files.writing import write_atomically
from tallygram.lm.formats.metadata import Metadata
from tallygram.lm.formats.model_access import ModelFile, guard_against_overwrite, view_as_trie
from tallygram.lm.formats.model_writer import warn_reserved_words, write_model
from tallygram.lm.formats.native.file import NativeFile, StoredModel, write_native
from tallygram.lm.formats.output_options import OutputOptions
from tallygram.text.tokenizer import Tokenizer
lazy from tallygram.lm.formats.arpa.writer import write_arpa
lazy from tallygram.lm.formats.container import concatenate_chunks
lazy from tallygram.lm.formats.model_reader import read_model, view_model

_MAX_INLINE_PICKLE_BYTES = 1 << 20  # A larger mapped file is pickled as its path and checksum.


class ModelStorage(Protocol):
    """A model in memory, in a mapped file, or in the temporary files of external training."""

    @property
    def metadata(self) -> Metadata: ...

    @property
    def ngram_counts(self) -> tuple[int, ...]: ...

    @property
    def file(self) -> ModelFile | None:
        """The binary file that the model was loaded from, if any."""

    def open(self) -> ResidentStorage:
        """Return the model as arrays that can be searched, building them first if necessary."""

    def write(self, path: str, options: OutputOptions, thread_count: int) -> None:
        """Write the model atomically."""

    def write_commented_arpa(self, path: str, comments: bytes, thread_count: int) -> None:
        """Write an ARPA file atomically, with `comments` in place of the metadata."""

    def close(self) -> None:
        """Delete any temporary files."""


@dataclass(frozen=True, eq=False)
class ResidentStorage:
    """A model whose arrays are in this process's address space."""

    stored: StoredModel
    file: ModelFile | None = None
    mapped_path: str | None = None  # The real path of `file`, if it is memory-mapped.
    training_tokenizer: Tokenizer | None = None  # The file's tokenizer, before any override.

    @property
    def metadata(self) -> Metadata:
        return self.stored.metadata

    @property
    def ngram_counts(self) -> tuple[int, ...]:
        return self.stored.model.ngram_counts

    def open(self) -> ResidentStorage:
        return self

    def write(self, path: str, options: OutputOptions, thread_count: int) -> None:
        write_model(self.stored, self.file, path, options, thread_count)

    def write_commented_arpa(self, path: str, comments: bytes, thread_count: int) -> None:
        with write_atomically(path) as file, guard_against_overwrite(self.file):
            model = view_as_trie(self.stored, self.file, thread_count)
            file.write(comments)
            write_arpa(model, file, thread_count)
        warn_reserved_words(model.vocabulary)

    def close(self) -> None:
        pass

    def __reduce__(self) -> tuple[Any, ...]:
        file, metadata = self.file, self.metadata
        with guard_against_overwrite(file):
            is_reopenable = (
                self.mapped_path and file and file.guard and file.guard.is_at_original_path()
            )
            if file and is_reopenable and len(file.data) > _MAX_INLINE_PICKLE_BYTES:
                return _reopen_file, (self.mapped_path, file.checksum, metadata)
            if file and not isinstance(file, NativeFile):
                return _load_bytes, (file.data.tobytes(), metadata)
            write_native(self.stored, buffer := io.BytesIO())
        return _load_bytes, (buffer.getvalue(), None)


@dataclass(frozen=True)
class UnavailableStorage:
    """An unpickled model whose file is missing or has changed. Any use raises `ModelError`.

    An exception during unpickling would kill a `multiprocessing.Pool` worker and hang the pool.
    """

    message: str

    def _raise_error(self, *_: object) -> NoReturn:
        raise ModelError(self.message)

    metadata = ngram_counts = file = property(_raise_error)
    open = write = write_commented_arpa = _raise_error

    def close(self) -> None:
        pass


def open_model_file(
    path: str,
    *,
    tokenizer: Tokenizer | None = None,
    lowercase: bool | None = None,
    encoding: str = "utf-8",
    clamp_positive: bool = False,
    thread_count: int = 1,
) -> ResidentStorage:
    """Load a model file. `tokenizer` and `lowercase` override what it records, unless None."""
    stored, file, is_mapped, repairs = read_model(
        path, encoding, thread_count, tokenizer=tokenizer, clamp_positive=clamp_positive
    )
    repairs.emit_warnings(path)
    scoring_tokenizer = Tokenizer(
        (tokenizer or stored.tokenizer).specification,
        stored.tokenizer.lowercase if lowercase is None else bool(lowercase),
    )
    return ResidentStorage(
        stored._replace(tokenizer=scoring_tokenizer),
        file,
        os.path.realpath(path) if is_mapped else None,
        stored.tokenizer if "sentences" in stored.settings else None,
    )


def _reopen_file(path: str, checksum: int, metadata: Metadata) -> ModelStorage:
    try:
        stored, file, _, _ = read_model(path, "utf-8", thread_count=1, tokenizer=metadata.tokenizer)
    except TallygramError as error:
        return UnavailableStorage(str(error))
    if file is None or file.checksum != checksum:
        return UnavailableStorage(
            f"{path}: the file changed after this model was pickled. Load it again."
        )
    return ResidentStorage(StoredModel(stored.model, *metadata), file, path)


def _load_bytes(data: bytes, metadata: Metadata | None) -> ResidentStorage:
    stored, file = view_model("the pickled model", concatenate_chunks([data]))
    return ResidentStorage(StoredModel(stored.model, *(metadata or stored.metadata)), file)

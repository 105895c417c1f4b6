"""Reading a model file of any format, which is detected from its content."""

import re
from typing import NamedTuple

from tallygram.errors import ModelError
from tallygram.files.integrity import ALWAYS_HASHED_BYTES, FileGuard
from tallygram.files.reading import open_input
from tallygram.files.signatures import INDEX_MAGIC, NATIVE_MAGIC, detect_model_format
from tallygram.kernels.arrays import Bytes
from tallygram.lm.formats.arpa.repairs import ArpaRepairs
from tallygram.lm.formats.container import map_or_read
from tallygram.lm.formats.metadata import read_kenlm_metadata
from tallygram.lm.formats.model_access import ModelFile, guard_against_overwrite
from tallygram.lm.formats.native.file import NativeFile, StoredModel, read_native
from tallygram.text.tokenizer import WHITESPACE_TOKENIZER, Tokenizer
lazy from tallygram.lm.formats.arpa.reader import read_arpa
lazy from tallygram.lm.formats.kenlm.reader import read_kenlm

_UNSUPPORTED_SIGNATURES = {
    rb"Trie Language Model|(?s:....)Darpa Trigram LM": "one of Sphinx's binary models",
    rb"SRILM_BINARY_": "one of SRILM's binary files",
    rb"\xd6\xfd\xb2\x7e": "an OpenFst file",
}


class ModelReadResult(NamedTuple):
    """A model, the file that backs it, and any repairs made while parsing it."""

    stored: StoredModel
    file: ModelFile | None  # The binary file that the arrays are views of; None for ARPA.
    is_mapped: bool
    repairs: ArpaRepairs = ArpaRepairs()

    @property
    def guard(self) -> FileGuard | None:
        return self.file.guard if self.file else None


def read_model(
    path: str,
    encoding: str,
    thread_count: int,
    *,
    tokenizer: Tokenizer | None = None,
    clamp_positive: bool = False,
    as_kenlm: bool = False,
) -> ModelReadResult:
    """Parse an ARPA file, or memory-map a binary file (reading it into memory if that fails).

    Args:
        tokenizer: The caller's override, which makes a KenLM binary's sidecar file optional.
        clamp_positive: See `read_arpa`.
        as_kenlm: See `read_arpa`.
    """
    with open_input(path) as source:
        if not source.head:
            raise ModelError(
                f"{source.name}: the file is empty. Pass an ARPA, native or KenLM model."
            )
        if source.head.startswith(INDEX_MAGIC):
            raise ModelError(
                f"{source.name}: this is an index, not a model. Use it with find or overlap."
            )
        for signature, description in _UNSUPPORTED_SIGNATURES.items():
            if re.match(signature, source.head):
                raise ModelError(
                    f"{source.name}: this is {description}, which cannot be read. "
                    "Convert the model to an ARPA file."
                )
        if detect_model_format(source.head) not in ("native", "KenLM"):
            stored, repairs = read_arpa(
                source, encoding, thread_count, clamp_positive=clamp_positive, as_kenlm=as_kenlm
            )
            return ModelReadResult(stored, file=None, is_mapped=False, repairs=repairs)
        data, guard = map_or_read(path, source)
    stored, file = view_model(source.name, data, guard)
    with guard_against_overwrite(file):
        if not isinstance(file, NativeFile):
            if guard and len(data) <= ALWAYS_HASHED_BYTES:
                guard.get_digest(data.data)  # Cached, so that a later `touch` is not an error.
            stored = StoredModel(stored.model, *read_kenlm_metadata(path, file, tokenizer))
    return ModelReadResult(stored, file, is_mapped=guard is not None)


def view_model(
    source_name: str, data: Bytes, guard: FileGuard | None = None
) -> tuple[StoredModel, ModelFile]:
    """Return the model in `data`, the bytes of a native or KenLM file, without copying it."""
    if data[: len(NATIVE_MAGIC)].tobytes() == NATIVE_MAGIC:
        native_file = NativeFile(source_name, data, guard)
        return read_native(native_file), native_file
    kenlm_file = read_kenlm(source_name, data, guard)
    return StoredModel(kenlm_file.model, WHITESPACE_TOKENIZER, {}), kenlm_file

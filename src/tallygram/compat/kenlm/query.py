"""`query`: load a model with KenLM's scoring conventions, and score standard input."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from tallygram.compat.kenlm.query_output import QueryVerbosity, write_query
from tallygram.errors import ModelError
from tallygram.execution.threads import resolve_thread_count
from tallygram.files.reading import BLOCK_BYTES, InputStream, open_input, read_lines
from tallygram.files.writing import write_atomically
from tallygram.lm.formats.arpa.repairs import ArpaRepairs
from tallygram.lm.formats.model_reader import read_model
from tallygram.lm.formats.native.file import NativeFile
from tallygram.lm.model.trie import BackoffModel
from tallygram.lm.scoring.kenlm_scorer import KenlmScorer
from tallygram.text.tokenizer import WHITESPACE_TOKENIZER
from tallygram.text.vocabulary import SPECIAL_WORDS, UNK
lazy from tallygram.lm.model.completion import add_missing_suffixes


def open_scorer(path: str) -> KenlmScorer:
    """Load a model. Suffixes missing from an ARPA file are added: KenLM counts them as matches."""
    thread_count = resolve_thread_count(None)
    stored, file, _, repairs = read_model(
        path, "utf-8", thread_count, tokenizer=WHITESPACE_TOKENIZER, as_kenlm=True
    )
    validate_sentence_markers(path, repairs)
    repairs.emit_warnings(path)
    model = stored.model
    if file is None and isinstance(model, BackoffModel):
        model = add_missing_suffixes(model, thread_count)
    # KenLM does not read the tokenizer that an ARPA or binary file records.
    tokenizer = stored.tokenizer if isinstance(file, NativeFile) else WHITESPACE_TOKENIZER
    return KenlmScorer(model, tokenizer, file.guard if file else None)


def validate_sentence_markers(path: str, repairs: ArpaRepairs) -> None:
    """Raise `ModelError` if the model file lacks `<s>` or `</s>`."""
    if missing_markers := [
        SPECIAL_WORDS[word_id] for word_id in repairs.missing_special_ids if word_id != UNK
    ]:
        raise ModelError(
            f"{path}: the model has no {' and no '.join(missing_markers)}. To score missing "
            "markers as <unk>, make a binary file with `build_binary -s`."
        )


def run_query(
    path: str, verbosity: QueryVerbosity, adds_markers: bool, is_unbuffered: bool
) -> None:
    """Score stdin to stdout. If `is_unbuffered`, each line is scored as soon as it arrives."""
    scorer = open_scorer(path)
    stdin = _open_unbuffered_stdin() if is_unbuffered else open_input("-")
    with stdin as source, write_atomically("-") as stdout:
        thread_count = 1 if is_unbuffered else resolve_thread_count(None)
        write_query(
            scorer, read_lines(source, "utf-8"), stdout, verbosity, adds_markers, thread_count
        )


@contextmanager
def _open_unbuffered_stdin() -> Iterator[InputStream]:
    """Open stdin so that a read returns the bytes available, without waiting for more."""
    read_chunk = partial(sys.stdin.buffer.read1, BLOCK_BYTES)  # type: ignore[union-attr]
    yield InputStream("stdin", b"", iter(read_chunk, b""), None)

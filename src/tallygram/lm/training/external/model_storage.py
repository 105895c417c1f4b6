"""A model that was estimated on disk, and can be saved without being held in memory."""

import os
import threading
from typing import Any

from tallygram.errors import ModelError
from tallygram.execution.job import Job
from tallygram.lm.formats.metadata import Metadata, make_header_tag
from tallygram.lm.formats.model_reader import read_model
from tallygram.lm.formats.model_storage import ResidentStorage
from tallygram.lm.formats.model_writer import finalize_kenlm_file, warn_reserved_words
from tallygram.lm.formats.output_options import OutputOptions
from tallygram.lm.formats.unknown_word import changes_ngrams, record_unknown_word
from tallygram.lm.training.external import writing
from tallygram.lm.training.external.counting import ExternalCounts
from tallygram.lm.training.external.estimation import ExternalModel
lazy from tallygram.lm.training.external.kenlm_writer import append_probing


class ExternalStorage:
    """A `ModelStorage` in a job's temporary files. `open` converts it to a mapped native file."""

    file = None

    def __init__(
        self, job: Job, counts: ExternalCounts, trie: ExternalModel, metadata: Metadata
    ) -> None:
        self.metadata = metadata
        self.ngram_counts = tuple(len(level.words) for level in trie.levels)
        self._job, self._trie = job, trie
        self._counts = counts  # Its job may own some of the trie's files.
        self._resident: ResidentStorage | None = None
        self._lock = threading.Lock()

    def open(self) -> ResidentStorage:
        with self._lock:
            if self._resident is None:
                self._validate_files()
                path = self._job.create_files("model").get_path(0)
                self.write(path, OutputOptions("native"), thread_count=1)
                stored = read_model(path, "utf-8", 1).stored
                self._resident = ResidentStorage(stored._replace(tokenizer=self.metadata.tokenizer))
            return self._resident

    def write(self, path: str, options: OutputOptions, thread_count: int) -> None:
        job, trie, file_format = self._job, self._trie, options.file_format
        is_edited = changes_ngrams(trie.vocabulary, options)
        if is_edited or options.compact or file_format == "kenlm-trie":
            with job.limit_memory(thread_count) as thread_count:
                self.open().write(path, options, thread_count)
            return
        metadata = record_unknown_word(self.metadata, options)
        self._validate_files()
        task_bytes = self._counts.task_bytes
        job.limit_concurrency(task_bytes)
        with job.workers.open_output(path, job.spill_directory) as append:
            if file_format == "native":
                writing.append_native(job, trie, metadata.tokenizer, metadata.settings, append)
            elif file_format == "arpa":
                writing.append_arpa(job, trie, append, metadata)
            else:
                append_probing(job, trie, task_bytes, append, make_header_tag(metadata))
        if file_format == "arpa":
            warn_reserved_words(trie.vocabulary)
        elif file_format == "kenlm":
            finalize_kenlm_file(path, len(trie.levels), metadata)

    def close(self) -> None:
        self._resident = None
        self._job.remove_files()

    def __reduce__(self) -> tuple[Any, ...]:
        return self.open().__reduce__()

    def _validate_files(self) -> None:
        """Raise `ModelError` if the temporary files have been deleted."""
        for job in (self._job, self._counts.job):
            if not os.path.isdir(directory := job.spill_directory.path):
                raise ModelError(
                    f"Temporary directory {directory} no longer exists. Call Model.save() before "
                    "Model.close() or Counts.close()."
                )

    def write_commented_arpa(self, path: str, comments: bytes, thread_count: int) -> None:
        """Write an ARPA file that begins with `comments` in place of the metadata."""
        self._validate_files()
        self._job.limit_concurrency(self._counts.task_bytes)
        with self._job.workers.open_output(path, self._job.spill_directory) as append:
            append(comments)
            writing.append_arpa(self._job, self._trie, append)
        warn_reserved_words(self._trie.vocabulary)

"""Filtering many shards (input files), with checkpoints so that a rerun skips the finished ones.

Each finished shard has a checkpoint file in a hidden directory beside its output. A checkpoint is
valid only while the models, the options, the shard's input and its outputs are unchanged.
"""

import json
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import IO, Any, NamedTuple, cast

import xxhash

from tallygram.corpus.filtering.job import FilterJob
from tallygram.corpus.filtering.score_ranges import (
    QuantileRange,
    ScoreRange,
    compute_quantile_range,
)
from tallygram.corpus.filtering.shards import (
    DocumentShard,
    FilterCounts,
    ScoredShard,
    filter_shard,
    score_shard,
    sum_filter_counts,
)
from tallygram.errors import emit_warning, format_quantity
from tallygram.files.writing import translate_write_errors, write_atomically
from tallygram.lm.formats.native.file import write_native
from tallygram.lm.scoring.loaded_model import LoadedModel
from tallygram.version import __version__
lazy from tallygram.corpus.index.file import write_index

_CHECKPOINT_DIRECTORY = ".tallygram-finished"

# Takes (label, task, task_count), and returns [task(0), ..., task(task_count - 1)].
type TaskRunner = Callable[[str, Callable[[int], Any], int], list[Any]]


def filter_shards(
    run_tasks: TaskRunner,
    job: FilterJob,
    shards: list[DocumentShard],
    score_range: ScoreRange | None,
    quantiles: QuantileRange | None,
    is_resumable: bool = True,
) -> tuple[ScoreRange | None, FilterCounts]:
    """Keep the documents in `score_range`, or else those between `quantiles`.

    Return the score range that was applied, and the total counts of all shards. With `quantiles`,
    `job.temp_dir` must be a directory that only this call uses.
    """
    tasks, checkpoints = _ShardTasks(job, shards, None), []
    if is_resumable:
        # The range between quantiles depends on the documents of every shard.
        input_paths = [shard.input_path for shard in shards]
        selection = [quantiles, _get_file_states(input_paths)] if quantiles else score_range
        tasks = tasks._replace(digest=_compute_job_digest(job, selection))
        checkpoints = [
            checkpoint for shard in shards if (checkpoint := tasks.read_checkpoint(shard))
        ]
    scored_shards, pending_indices = None, list(range(len(shards)))
    if checkpoints:
        emit_warning(
            f"Skipped {format_quantity(len(checkpoints), 'file')} that an earlier run finished."
        )
        score_range = checkpoints[0].score_range
        finished_shards = {checkpoint.shard for checkpoint in checkpoints}
        pending_indices = [
            index for index in pending_indices if shards[index] not in finished_shards
        ]
    elif quantiles:
        scored_shards = run_tasks("Scoring", tasks.run_scoring, len(shards))
        score_paths = [scored_shard.score_path for scored_shard in scored_shards]
        score_range = compute_quantile_range(score_paths, job.score_column_count, *quantiles)
    filter_task = partial(tasks.run_filtering, score_range, scored_shards, pending_indices)
    shard_counts = run_tasks("Filtering", filter_task, len(pending_indices))
    finished_counts = [checkpoint.counts for checkpoint in checkpoints]
    return score_range, sum_filter_counts([*shard_counts, *finished_counts])


def remove_checkpoints(shards: Iterable[DocumentShard]) -> None:
    """Delete the shards' checkpoint files, and each checkpoint directory that becomes empty."""
    for path in map(_get_checkpoint_path, shards):
        with suppress(OSError):
            os.unlink(path)
            os.rmdir(os.path.dirname(path))


class _Checkpoint(NamedTuple):
    shard: DocumentShard
    score_range: ScoreRange | None
    counts: FilterCounts


class _ShardTasks(NamedTuple):
    """The per-shard tasks of one call. Its bound methods can be pickled and sent to workers."""

    job: FilterJob
    shards: list[DocumentShard]
    digest: str | None  # From `_compute_job_digest`. None disables checkpoints.

    def run_scoring(self, shard_index: int) -> ScoredShard:
        score_path = os.path.join(str(self.job.temp_dir), f"scores-{shard_index}")
        return score_shard(self.job, self.shards[shard_index], score_path)

    def run_filtering(
        self,
        score_range: ScoreRange | None,
        scored_shards: list[ScoredShard] | None,
        shard_indices: list[int],
        task_index: int,
    ) -> FilterCounts:
        """Filter shard `shard_indices[task_index]`, and write its checkpoint."""
        shard_index = shard_indices[task_index]
        shard = self.shards[shard_index]
        scored_shard = scored_shards[shard_index] if scored_shards else None
        input_states = _get_file_states([shard.input_path]) if self.digest else []
        counts = filter_shard(self.job, shard, score_range, scored_shard, shard_index)
        if self.digest:
            file_states = input_states + _get_file_states(shard.output_paths)
            record = {
                "digest": self.digest,
                "files": file_states,
                "score_range": score_range,
                "counts": counts,
            }
            checkpoint_path = _get_checkpoint_path(shard)
            with translate_write_errors(shard.output_path):
                os.makedirs(os.path.dirname(checkpoint_path), exist_ok=True)
            with write_atomically(checkpoint_path) as file:
                file.write(json.dumps(record).encode())
        return counts

    def read_checkpoint(self, shard: DocumentShard) -> _Checkpoint | None:
        """Return the shard's checkpoint, or None if it is missing, malformed or out of date."""
        with suppress(OSError, ValueError, LookupError, TypeError):
            with open(_get_checkpoint_path(shard), "rb") as file:
                record = json.load(file)
            file_states = _get_file_states([shard.input_path, *shard.output_paths])
            if (record["digest"], record["files"]) == (self.digest, file_states):
                score_range = record["score_range"] and ScoreRange(*record["score_range"])
                return _Checkpoint(shard, score_range, FilterCounts(*record["counts"]))
        return None


def _compute_job_digest(job: FilterJob, selection: object) -> str:
    """Return a hash of everything that determines a shard's outputs, except its own documents."""
    models = [
        (_compute_model_checksum(model), model.stored.tokenizer.to_header()) for model in job.models
    ]
    overlap_rule = None
    if items := job.rules.excluded_items:
        checksum = items.searcher.checksum or _compute_checksum(write_index, items.searcher.stored)
        overlap_rule = checksum, items.length
    rules = replace(job.rules, excluded_items=None)
    options = job._replace(models=(), temp_dir=None, threads=1, rules=rules), overlap_rule
    return xxhash.xxh3_128_hexdigest(repr((__version__, models, options, selection)).encode())


def _compute_model_checksum(model: LoadedModel) -> int:
    if model.storage.file:
        return model.storage.file.checksum
    return _compute_checksum(write_native, model.stored)


def _compute_checksum[Stored](write: Callable[[Stored, IO[bytes]], object], stored: Stored) -> int:
    """Return a hash of the bytes that `write` would write to a file."""
    digest = xxhash.xxh3_64()
    write(stored, cast(IO[bytes], SimpleNamespace(write=digest.update)))
    return digest.intdigest()


def _get_file_states(paths: Iterable[str]) -> list[list[object]]:
    """Return each file's absolute path, size and modification time, as JSON-compatible lists."""
    return [
        [os.path.abspath(path), (status := os.stat(path)).st_size, status.st_mtime_ns]
        for path in paths
    ]


def _get_checkpoint_path(shard: DocumentShard) -> str:
    output_directory, name = os.path.split(shard.output_path)
    return os.path.join(output_directory, _CHECKPOINT_DIRECTORY, f"{name}.done")

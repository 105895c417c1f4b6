"""Filtering shards (input files) in this process, one after another."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from tallygram.corpus.filtering.checkpoints import filter_shards, remove_checkpoints
from tallygram.corpus.filtering.job import FilterJob
from tallygram.corpus.filtering.score_ranges import QuantileRange, ScoreRange
from tallygram.corpus.filtering.shards import DocumentShard, FilterCounts
from tallygram.execution.temporary import open_temporary_directory
from tallygram.files.reading import is_shareable, open_input
from tallygram.files.writing import is_replaced_atomically, write_atomically


def filter_locally(
    job: FilterJob,
    shards: list[DocumentShard],
    score_range: ScoreRange | None,
    quantiles: QuantileRange | None,
) -> tuple[ScoreRange | None, FilterCounts]:
    """Run `filter_shards` in this process, and remove its checkpoints if it succeeds."""
    is_resumable = len(shards) > 1 and all(
        is_shareable(shard.input_path) and all(map(is_replaced_atomically, shard.output_paths))
        for shard in shards
    )
    with allow_two_passes(job, shards) if quantiles else nullcontext((job, shards)) as inputs:
        result = filter_shards(_run_serially, *inputs, score_range, quantiles, is_resumable)
    if is_resumable:
        remove_checkpoints(shards)
    return result


@contextmanager
def allow_two_passes(
    job: FilterJob, shards: list[DocumentShard]
) -> Iterator[tuple[FilterJob, list[DocumentShard]]]:
    """Yield the job with a temporary directory of its own, and shards that can be read twice."""
    with open_temporary_directory(job.temp_dir) as temp_dir:
        yield (
            job._replace(temp_dir=temp_dir),
            [
                _copy_piped_input(shard, os.path.join(temp_dir, f"copy-{index}"))
                for index, shard in enumerate(shards)
            ],
        )


def _run_serially[Result](
    label: str, task: Callable[[int], Result], task_count: int
) -> list[Result]:
    return list(map(task, range(task_count)))


def _copy_piped_input(shard: DocumentShard, copy_path: str) -> DocumentShard:
    """Return a shard that can be read twice, copying its input to `copy_path` if that is a pipe."""
    if shard.input_path != "-" and os.path.isfile(shard.input_path):
        return shard
    with open_input(shard.input_path) as source, write_atomically(copy_path) as file:
        file.writelines(source.chunks)
    return shard._replace(copy_path=copy_path)

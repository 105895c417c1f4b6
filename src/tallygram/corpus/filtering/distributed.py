"""Filtering shards (input files) on a Dask cluster, one task per shard."""

import os
from typing import Any

from tallygram.corpus.filtering.checkpoints import filter_shards
from tallygram.corpus.filtering.job import FilterJob
from tallygram.corpus.filtering.score_ranges import QuantileRange, ScoreRange
from tallygram.corpus.filtering.shards import DocumentShard, FilterCounts
from tallygram.errors import OptionError
from tallygram.execution import job as execution_job
from tallygram.files.reading import is_shareable
from tallygram.files.writing import is_replaced_atomically
from tallygram.lm.formats.model_storage import open_model_file
from tallygram.lm.formats.output_options import OutputOptions
from tallygram.lm.scoring.loaded_model import LoadedModel


def filter_on_cluster(
    client: Any,
    job: FilterJob,
    shards: list[DocumentShard],
    score_range: ScoreRange | None,
    quantiles: QuantileRange | None,
) -> tuple[ScoreRange | None, FilterCounts]:
    """Run `filter_shards` on the workers of `client`, which must share this file system."""
    shards = list(map(_make_paths_absolute, shards))
    output_directories = sorted(
        {os.path.dirname(path) for shard in shards for path in shard.output_paths}
    )
    cluster_job = execution_job.Job(
        None, job.temp_dir or os.path.dirname(shards[0].output_path), client, 1
    )
    try:
        models = tuple(_ensure_mapped(cluster_job, model) for model in job.models)
        job = job._replace(models=models, temp_dir=cluster_job.spill_directory.path, threads=1)
        model_paths = [path for model in models if (path := model.storage.open().mapped_path)]
        if (items := job.rules.excluded_items) and items.searcher.guard:
            model_paths.append(os.path.realpath(items.searcher.guard.path))
        assert cluster_job.cluster is not None
        input_paths = [shard.input_path for shard in shards]
        cluster_job.cluster.validate_shared_paths(
            [*model_paths, *input_paths, *output_directories], "Put it"
        )
        return filter_shards(cluster_job.run_stage, job, shards, score_range, quantiles)
    finally:
        cluster_job.remove_files()


def _make_paths_absolute(shard: DocumentShard) -> DocumentShard:
    """Return the shard with absolute paths, or raise an error if one of them is a pipe."""
    if not is_shareable(shard.input_path) or not all(
        map(is_replaced_atomically, shard.output_paths)
    ):
        raise OptionError("Cluster workers cannot access a pipe. Use files, or omit --scheduler.")
    return DocumentShard(*map(os.path.abspath, [shard.input_path, *shard.output_paths]))


def _ensure_mapped(cluster_job: execution_job.Job, model: LoadedModel) -> LoadedModel:
    """Return a memory-mapped model, which is pickled as its path. Write a file if necessary."""
    if model.storage.open().mapped_path:
        return model
    model.storage.write(
        path := cluster_job.create_files("model").get_path(0),
        OutputOptions("native"),
        thread_count=1,
    )
    return LoadedModel(open_model_file(path))

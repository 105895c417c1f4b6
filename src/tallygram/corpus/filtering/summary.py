"""The distribution of the documents' scores, with sample documents at its quantiles.

The first pass scores every document, and keeps 12 bytes for each in memory. The second reads the
text of the samples.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tallygram.corpus.filtering.job import RANKED_SCORE_INDEX, REASON_INDEX, FilterJob
from tallygram.corpus.filtering.score_ranges import compute_quantile_rank
from tallygram.corpus.filtering.shards import (
    DocumentShard,
    FilterCounts,
    count_documents,
    describe_input,
    open_shard,
    sum_filter_counts,
)
from tallygram.errors import OptionError
from tallygram.execution.threads import map_in_order
from tallygram.kernels.arrays import Float64s, Int32s, Int64s
from tallygram.text.records import find_record_offsets

QUANTILES = (0.0, 0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99, 1.0)
MAX_GROUP_COUNT = 1000

_SAMPLE_COUNT, _GROUP_SAMPLE_COUNT = 3, 1  # For each quantile: overall, and within a group.
_EXCERPT_CHARACTERS = 300


@dataclass(frozen=True)
class SampleDocument:
    """A document whose score is at a quantile.

    Attributes:
        file: The path of its input file.
        document: Its number among that file's documents, counted from 1.
        score: Its score.
        text: Its first 300 characters, with each run of white space replaced by one space.
    """

    file: str
    document: int
    score: float
    text: str


@dataclass(frozen=True)
class ScoreQuantile:
    """One quantile of the documents' scores.

    Attributes:
        quantile: The fraction of the documents that `max=score` keeps, apart from ties.
        score: The score at that quantile.
        samples: The document with that score, and its neighbours in the ranking.
    """

    quantile: float
    score: float
    samples: tuple[SampleDocument, ...]


@dataclass(frozen=True)
class GroupSummary:
    """The scores of the documents that share a value of one field.

    Attributes:
        name: That value, as text.
        documents: The number of those documents that have a score and pass the rules.
        quantiles: The quantiles of their scores.
    """

    name: str
    documents: int
    quantiles: tuple[ScoreQuantile, ...]


class ScoreSummary(NamedTuple):
    counts: FilterCounts
    quantiles: tuple[ScoreQuantile, ...]
    groups: tuple[GroupSummary, ...]
    scores: Float64s  # Of the documents that have a score and pass the rules.


class _CorpusScores(NamedTuple):
    """Per-document values, for all shards in order."""

    scores: Float64s  # NaN if the document has no score, or a rule rejects it.
    group_indices: Int32s  # Indices into `group_names`. Empty if there are no groups.
    group_names: list[str]
    shard_offsets: Int64s  # The index of each shard's first document.
    counts: FilterCounts


def summarize_scores(
    job: FilterJob, shards: Sequence[DocumentShard], group_field: str | None
) -> ScoreSummary:
    """Return the quantiles of all documents, and of each value of `group_field`."""
    corpus = _score_corpus(job, shards, group_field)
    # The indices of the scored documents, best first. NaN sorts last.
    ranking = corpus.scores.argsort(kind="stable")[: np.count_nonzero(~np.isnan(corpus.scores))]
    group_rankings = []
    if corpus.group_names:
        ranked_groups = corpus.group_indices[ranking]
        group_sizes = np.bincount(ranked_groups, minlength=len(corpus.group_names))
        group_rankings = np.split(
            ranking[ranked_groups.argsort(kind="stable")], group_sizes.cumsum()[:-1]
        )
    selections = [
        _select_samples(ranking, _SAMPLE_COUNT),
        *(_select_samples(indices, _GROUP_SAMPLE_COUNT) for indices in group_rankings),
    ]
    sample_indices = {index for selection in selections for row in selection for index in row}
    samples = _read_samples(job, shards, corpus, sample_indices)
    quantiles, *group_quantiles = (
        tuple(
            ScoreQuantile(quantile, samples[row[0]].score, tuple(samples[index] for index in row))
            for quantile, row in zip(QUANTILES, selection, strict=False)
        )
        for selection in selections
    )
    groups = map(
        GroupSummary, corpus.group_names, map(len, group_rankings), group_quantiles, strict=True
    )
    return ScoreSummary(corpus.counts, quantiles, tuple(groups), corpus.scores[ranking])


def _score_corpus(
    job: FilterJob, shards: Sequence[DocumentShard], group_field: str | None
) -> _CorpusScores:
    score_parts, group_parts = [np.empty(0)], [np.empty(0, np.int32)]
    index_by_group_name: dict[str, int] = {}
    shard_offsets, counts = [], FilterCounts()
    for shard in shards:
        shard_offsets.append(counts.document_count)
        with open_shard(job, shard, adds_fields=False) as documents:

            def score_batch(
                task: tuple[Any, int], documents: Any = documents
            ) -> tuple[Float64s, list[str], FilterCounts]:
                scores, word_totals = job.score_batch(documents, *task)
                values = (
                    documents.extract_values(task[0], group_field, "--by") if group_field else []
                )
                reasons = scores[:, REASON_INDEX].astype(np.uint8)
                return (
                    np.where(reasons, math.nan, scores[:, RANKED_SCORE_INDEX]),
                    [
                        value if isinstance(value, str) else json.dumps(value, default=str)
                        for value in values
                    ],
                    count_documents(scores[:, RANKED_SCORE_INDEX], reasons, word_totals),
                )

            batches = documents.iterate_batches(text_only=bool(job.models) and not group_field)
            for scores, names, batch_counts in map_in_order(score_batch, batches, job.threads):
                for name in dict.fromkeys(names):
                    index_by_group_name.setdefault(name, len(index_by_group_name))
                if len(index_by_group_name) > MAX_GROUP_COUNT:
                    raise OptionError(
                        f"by={group_field!r} has over {MAX_GROUP_COUNT:,} distinct values. Choose "
                        "a field with fewer, such as the source or the language."
                    )
                score_parts.append(scores)
                group_parts.append(np.fromiter(map(index_by_group_name.get, names), np.int32))
                counts = sum_filter_counts([counts, batch_counts])
            counts = sum_filter_counts([counts, describe_input(documents)])
    return _CorpusScores(
        np.concatenate(score_parts),
        np.concatenate(group_parts),
        list(index_by_group_name),
        np.array(shard_offsets),
        counts,
    )


def _select_samples(ranking: Int64s, sample_count: int) -> list[list[int]]:
    """Return, for each quantile, the index of its document followed by those of its neighbours."""
    selection = []
    for quantile in QUANTILES if len(ranking) else ():
        rank = max(compute_quantile_rank(quantile, len(ranking)) - 1, 0)
        nearby_ranks = range(max(rank - sample_count, 0), min(rank + sample_count, len(ranking)))
        ranks = sorted(nearby_ranks, key=lambda other_rank: abs(other_rank - rank))
        selection.append(ranking[ranks[:sample_count]].tolist())
    return selection


def _read_samples(
    job: FilterJob, shards: Sequence[DocumentShard], corpus: _CorpusScores, indices: set[int]
) -> dict[int, SampleDocument]:
    """Return the documents with these indices. Each shard is read only up to its last sample."""
    samples = {}
    shard_stops = [*corpus.shard_offsets[1:].tolist(), len(corpus.scores)]
    for shard, shard_start, shard_stop in zip(
        shards, corpus.shard_offsets.tolist(), shard_stops, strict=True
    ):
        pending = sorted((i for i in indices if shard_start <= i < shard_stop), reverse=True)
        if not pending:
            continue
        with open_shard(job, shard, adds_fields=False) as documents:
            batch_start = shard_start
            for batch, document_count in documents.iterate_batches(text_only=True):
                batch_stop = batch_start + document_count
                if pending[-1] < batch_stop:
                    block = documents.extract_texts(batch)
                    offsets = find_record_offsets(block)
                while pending and pending[-1] < batch_stop:
                    index = pending.pop()
                    start, stop = offsets[index - batch_start :][:2]
                    samples[index] = SampleDocument(
                        shard.input_path,
                        index - shard_start + 1,
                        float(corpus.scores[index]),
                        _make_excerpt(block.lines.data[start:stop]),
                    )
                if not pending:
                    break
                batch_start = batch_stop
        if pending:
            raise shard.make_changed_input_error()
    return samples


def _make_excerpt(data: bytes) -> str:
    words = data.decode(errors="replace").split(maxsplit=_EXCERPT_CHARACTERS)
    return " ".join(words[:_EXCERPT_CHARACTERS])[:_EXCERPT_CHARACTERS]

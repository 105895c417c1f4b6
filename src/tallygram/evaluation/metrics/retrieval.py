"""Ranked retrieval: MAP, MRR, nDCG, and precision and recall at k, as trec_eval defines them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tallygram.errors import OptionError, TextError, validate_integer
from tallygram.evaluation.metrics.means import build_mean_measurement
from tallygram.evaluation.metrics.measurement import Measurement, MetricOptions
from tallygram.evaluation.readers.aligned_inputs import AlignedInputs
from tallygram.evaluation.readers.items import Items
from tallygram.evaluation.readers.request import EvaluationRequest, ItemSource
from tallygram.evaluation.readers.summaries import EvaluationInputSummary
from tallygram.evaluation.readers.trec import QRELS_LAYOUT, RUN_LAYOUT, TrecRows, read_trec_rows
from tallygram.kernels.arrays import LOW_32_BITS, Array, Bytes, Int32s, Int64s
from tallygram.kernels.kernel import kernel
from tallygram.stats.sufficient_statistics import divide_or_zero

_TITLES = {
    "map": "MAP",
    "mrr": "MRR",
    "ndcg": "nDCG",
    "precision-at-k": "precision",
    "recall-at-k": "recall",
}
_DEFAULT_CUTOFF = 10  # For precision and recall. The other metrics use the whole ranking.


class _Ranking(NamedTuple):
    """The relevant documents of a ranking, sorted by query and then by rank."""

    query_indices: Array  # Into the queries of the judgments.
    ranks: Array  # From 1, among all documents retrieved for the query.
    grades: Array


def measure_retrieval(
    metric: str, request: EvaluationRequest, options: MetricOptions
) -> Measurement:
    """Score each run on each judged query."""
    cutoff = _DEFAULT_CUTOFF if metric.endswith("-at-k") else None
    if options.k is not None:
        cutoff = validate_integer("k", options.k, 1, 1 << 31)
    min_relevance = 1
    if options.min_relevance is not None:
        min_relevance = validate_integer("min_relevance", options.min_relevance, 1)
    request.reject_table_options(metric)
    qrels = read_trec_rows(
        request.gold, "the judgments", QRELS_LAYOUT, request.encoding, options.threads
    )
    _validate_grades(qrels, min_relevance)
    request.inputs.append(_summarize(qrels, unjudged_row_count=0))
    relevant_rows = np.flatnonzero(qrels.values >= (1 if metric == "ndcg" else min_relevance))
    ideal = _rank_ideally(qrels, relevant_rows)
    query_indices = {name: index for index, name in enumerate(qrels.query_names)}
    systems = {}
    for name, source in _get_runs(request.systems).items():
        run = read_trec_rows(source, name, RUN_LAYOUT, request.encoding, options.threads)
        judged_indices = np.array([query_indices.get(query, -1) for query in run.query_names])
        if (is_unjudged := judged_indices < 0).all():
            raise TextError(
                f"{run.source}: no query, such as {run.query_names[0]!r:.60}, is in "
                f"{qrels.source}, "
                f"which has ids like {qrels.query_names[0]!r:.60}. Use the same query ids in both."
            )
        unjudged_row_count = int(is_unjudged[run.query_indices].sum()) if is_unjudged.any() else 0
        request.inputs.append(_summarize(run, unjudged_row_count))
        ranking = _rank_relevant_documents(run, qrels, relevant_rows)
        scores = _score_queries(metric, ranking, ideal, cutoff, len(query_indices))
        all_scores = Items(
            run.source, scores.tolist(), ids=qrels.query_names, location_unit="query"
        )
        systems[name] = all_scores.take_items(judged_indices[~is_unjudged])
    queries = Items(qrels.source, [0.0] * len(query_indices), ids=qrels.query_names)
    inputs = AlignedInputs(replace(request, gold=queries, systems=systems), "number")
    settings: dict[str, Any] = {"format": qrels.format, "k": cutoff}
    return build_mean_measurement(inputs, bounds=(0, 1))._replace(
        title=_TITLES[metric] + (f"@{cutoff}" if cutoff else ""),
        settings=settings | options.get_settings("min_relevance"),
        unit="query",
        higher_is_better=True,
    )


def _get_runs(systems: Mapping[str, ItemSource]) -> Mapping[str, ItemSource]:
    """Return the runs by name. A mapping `{query: {document: score}}` is one run, not several."""
    if not systems:
        raise OptionError("There is no run to evaluate. Pass it after the relevance judgments.")
    is_one_run = all(isinstance(source, Mapping) for source in systems.values()) and not any(
        isinstance(next(iter(source.values()), None), Mapping) for source in systems.values()
    )
    return {"system": systems} if is_one_run else systems


def _validate_grades(qrels: TrecRows, min_relevance: int) -> None:
    grades = qrels.values
    if len(invalid_rows := np.flatnonzero((grades != grades.round()) | np.isinf(grades))):
        raise TextError(
            f"{qrels.format_location(invalid_rows[0])}: the relevance must be an integer, got "
            f"{grades[invalid_rows[0]]:g}. Pass the relevance judgments first, and then the runs."
        )
    if grades.max() < min_relevance:
        raise TextError(
            f"{qrels.source}: no document has a relevance of at least {min_relevance}, so every "
            f"score would be 0. The highest is {grades.max():g}."
        )


def _summarize(rows: TrecRows, unjudged_row_count: int) -> EvaluationInputSummary:
    counts = {"empty or comment": rows.skipped_line_count, "unjudged query": unjudged_row_count}
    return EvaluationInputSummary(
        rows.source,
        rows.format,
        len(rows.values) - unjudged_row_count,
        skipped_rows={reason: count for reason, count in counts.items() if count},
    )


def _rank_ideally(qrels: TrecRows, relevant_rows: Array) -> _Ranking:
    """Return all relevant documents of each query, with the highest grades first."""
    queries, grades = qrels.query_indices[relevant_rows], qrels.values[relevant_rows]
    order = _compute_sort_keys(queries, grades).argsort()
    return _Ranking(queries[order], _number_within_groups(queries[order]), grades[order])


def _rank_relevant_documents(run: TrecRows, qrels: TrecRows, relevant_rows: Array) -> _Ranking:
    """Rank by descending score, and equal scores by descending document name, like trec_eval."""
    relevant_rows = relevant_rows[qrels.pair_hashes[relevant_rows].argsort()]
    run_rows, match_indices = _find_members(run.pair_hashes, qrels.pair_hashes[relevant_rows])
    keys = _compute_sort_keys(run.query_indices, run.values)
    order = keys[run_rows].argsort()
    run_rows, qrels_rows = run_rows[order], relevant_rows[match_indices[order]]
    is_sorted = (keys[:-1] <= keys[1:]).all()  # As most runs are written.
    sorted_keys, relevant_keys = keys if is_sorted else np.sort(keys), keys[run_rows]
    start_indices = sorted_keys.searchsorted(relevant_keys)
    ranks = 1 + start_indices - sorted_keys.searchsorted(relevant_keys >> 32 << 32)
    is_tied = sorted_keys.searchsorted(relevant_keys, "right") > start_indices + 1
    if is_tied.any():
        tied_rows, group_indices = _find_members(keys, np.unique(relevant_keys[is_tied]))
        documents = np.array(run.get_documents(tied_rows), object)
        order = documents.argsort()[::-1]
        order = order[group_indices[order].argsort(kind="stable")]
        offsets = np.empty(len(order), np.int64)
        offsets[order] = _number_within_groups(group_indices[order]) - 1
        ranks[is_tied] += offsets[tied_rows.searchsorted(run_rows[is_tied])]
    queries = qrels.query_indices[qrels_rows]
    order = (queries.astype(np.int64) << 32 | ranks).argsort()
    return _Ranking(queries[order], ranks[order], qrels.values[qrels_rows[order]])


def _compute_sort_keys(query_indices: Array, values: Array) -> Array:
    """Return int64 keys that sort by query, and then by descending float32 value."""
    keys = np.empty(len(values), np.int64)
    bits = (values + np.float32(0)).view(np.int32)  # The addition turns -0.0 into 0.0.
    _write_sort_keys(query_indices, bits, keys)
    return keys


@kernel
def _write_sort_keys(query_indices: Int32s, value_bits: Int32s, keys: Int64s) -> None:
    for index in range(len(keys)):
        # Negative floats descend as their bits increase. The others need their order reversed.
        bits = value_bits[index]
        descending_bits = bits & LOW_32_BITS if bits < 0 else bits ^ 0x7FFFFFFF
        keys[index] = query_indices[index] << 32 | descending_bits


def _find_members(keys: Array, sorted_set: Array) -> tuple[Array, Array]:
    """Return the indices of the `keys` that are in `sorted_set`, and their indices in that set."""
    # A table indexed by a hash's low bits rejects most keys faster than a binary search.
    mask = (32 << len(sorted_set).bit_length()) - 1
    may_be_member = np.zeros(mask + 1, np.uint8)
    may_be_member[(sorted_set ^ sorted_set >> 32) & mask] = 1
    candidates = np.empty(len(keys), np.int64)
    candidates = candidates[: _find_candidates(keys, may_be_member, candidates)]
    positions = np.minimum(sorted_set.searchsorted(keys[candidates]), len(sorted_set) - 1)
    is_member = sorted_set[positions] == keys[candidates]
    return candidates[is_member], positions[is_member]


@kernel
def _find_candidates(keys: Int64s, may_be_member: Bytes, candidates: Int64s) -> int:
    """Write the indices of the keys whose hash is set in `may_be_member`, and return the count."""
    mask, count = len(may_be_member) - 1, 0
    for index in range(len(keys)):
        candidates[count] = index
        count += may_be_member[(keys[index] ^ keys[index] >> 32) & mask]
    return count


def _number_within_groups(sorted_groups: Array) -> Array:
    """Return 1, 2, 3, ... along each run of equal values."""
    return 1 + np.arange(len(sorted_groups)) - sorted_groups.searchsorted(sorted_groups)


def _score_queries(
    metric: str, ranking: _Ranking, ideal: _Ranking, cutoff: int | None, query_count: int
) -> Array:
    """Return each query's score, which is 0 for a query without relevant documents."""

    def sum_by_query(documents: _Ranking, terms: Array | float) -> Array:
        is_counted = documents.ranks <= (cutoff or np.inf)
        return np.bincount(documents.query_indices, is_counted * terms, query_count)

    relevant_counts = np.bincount(ideal.query_indices, minlength=query_count)
    hit_numbers = _number_within_groups(ranking.query_indices)
    match metric:
        case "map":
            precisions = hit_numbers / ranking.ranks
            return divide_or_zero(sum_by_query(ranking, precisions), relevant_counts)
        case "mrr":
            return sum_by_query(ranking, (hit_numbers == 1) / ranking.ranks)
        case "ndcg":
            gain, ideal_gain = (
                sum_by_query(documents, documents.grades / np.log2(documents.ranks + 1))
                for documents in (ranking, ideal)
            )
            return divide_or_zero(gain, ideal_gain).clip(max=1)
        case "precision-at-k":
            return sum_by_query(ranking, 1.0) / cutoff
        case _:
            return divide_or_zero(sum_by_query(ranking, 1.0), relevant_counts)

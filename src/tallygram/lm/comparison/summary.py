"""Tabulates each estimator's adjusted count r* beside the r* measured on held-out text."""

import math

from tallygram.kernels.arrays import WordIds
from tallygram.lm.comparison.results import CountSummary, OrderSummary
from tallygram.lm.training.smoothing.statistics import HELD_OUT_FRACTION, TrainingStatistics
from tallygram.stats.count_tables import CountTable
from tallygram.stats.frequencies import CountsOfCounts, HeldOutCounts
from tallygram.text.splits import SentenceSample

_MAX_REPORTED_COUNT = 9  # r* is reported for the counts r up to this.

_ESTIMATORS = frozendict(
    {
        "mle": CountTable.mle,
        "laplace": CountTable.laplace,
        "lidstone": CountTable.lidstone,
        "dirichlet": CountTable.dirichlet,
        "good-turing": CountTable.good_turing,
        "katz": CountTable.katz,
        "witten-bell": CountTable.witten_bell,
        "absolute": CountTable.absolute,
    }
)


def summarize_counts(
    statistics: TrainingStatistics, test_tokens: WordIds | None, order: int
) -> CountSummary:
    """Summarize the orders 1 to `order` of `statistics`, the counts of the training text.

    If `test_tokens` is None, the empirical r* is measured on a random 10% of the training
    sentences, disjoint from the 10% that the `held-out` method uses.
    """
    held_out_counts, empirical_source = {}, None
    if statistics.text is not None:
        held_out_counts = {
            "held-out": statistics.held_out_counts,
            "deleted": statistics.deleted_estimation_counts,
        }
    if test_tokens is not None:
        held_out_counts["empirical"] = statistics.count_held_out(test_tokens)
        empirical_source = "the test text"
    elif statistics.text is not None:
        sample = SentenceSample(HELD_OUT_FRACTION, 2 * HELD_OUT_FRACTION, statistics.seed)
        held_out_counts["empirical"] = statistics.count_held_out(sample)
        empirical_source = "a random tenth of the sentences"
    order_summaries = [
        _summarize_order(
            order_index + 1,
            statistics.predicted_word_count ** (order_index + 1),
            statistics.counts_of_counts[order_index],
            {name: by_order[order_index] for name, by_order in held_out_counts.items()},
        )
        for order_index in range(order)
    ]
    return CountSummary(
        statistics.predicted_word_count, order_summaries, empirical_source, statistics.seed
    )


def _summarize_order(
    order: int, bin_count: int, histogram: CountsOfCounts, held_out_counts: dict[str, HeldOutCounts]
) -> OrderSummary:
    # Maps each count r to N_r, the number of distinct n-grams that occur r times.
    type_counts = dict(zip(histogram.r.tolist(), histogram.type_counts.tolist(), strict=True))
    token_count, type_count = histogram.total, sum(type_counts.values())
    r_star = {}
    if type_counts:
        table = CountTable.from_counts_of_counts(type_counts, bin_count)
        for name, estimator in _ESTIMATORS.items():
            r_star[name] = {
                r: value for r, value in estimator(table).r_star.items() if r <= _MAX_REPORTED_COUNT
            }
        for name, held_out in held_out_counts.items():
            measured_r_star = held_out.compute_r_star()
            measured_r_star[0] = (
                held_out.compute_unseen_mass() * token_count / max(bin_count - type_count, 1)
            )
            r_star[name] = {
                r: float(measured_r_star[r])
                for r in r_star["mle"]
                if math.isfinite(measured_r_star[r])
            }
    empirical = held_out_counts.get("empirical")
    return OrderSummary(
        order=order,
        total=token_count,
        bins=bin_count,
        filled=type_count,
        empty_share=1 - type_count / bin_count,
        expected_unseen_share=type_counts.get(1, 0) / token_count if token_count else None,
        unseen_share=empirical.compute_unseen_mass()
        if empirical and empirical.held_out_total
        else None,
        counts_of_counts=type_counts,
        r_star=r_star,
    )

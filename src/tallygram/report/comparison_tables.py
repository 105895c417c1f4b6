"""Formatting of model rankings and count summaries as table rows, for the terminal and HTML."""

import math

from tallygram.errors import format_quantity
from tallygram.lm.comparison.results import CountSummary, OrderSummary, Ranking
from tallygram.report.layout import format_fixed

type TableRows = list[list[str]]


def format_ranking_rows(ranking: Ranking) -> TableRows:
    """Return a header and a row for each model."""
    excludes_oov = ranking.ranked_on == "known words"
    header = [
        "model",
        "perplexity",
        f"{100 * ranking.confidence:g}% interval",
        "vs best",
        "p",
        "with <unk>" if excludes_oov else "known words",
        "unknown",
        "n-grams",
        "seconds",
    ]
    rows = [
        [
            entry.name,
            _format_perplexity(entry.perplexity),
            " to ".join(map(_format_perplexity, entry.interval or ())),
            "" if entry.ratio is None else _format_change(entry.ratio - 1),
            _format_p_value(entry.p_adjusted),
            _format_perplexity(
                entry.perplexity_with_oov if excludes_oov else entry.perplexity_without_oov
            ),
            f"{entry.oov:,}",
            f"{entry.ngrams:,}",
            "" if entry.seconds is None else f"{entry.seconds:.2f}",
        ]
        for entry in ranking.entries
    ]
    # A comparison of trained models has no training time, so the last column is dropped.
    return [row if excludes_oov else row[:-1] for row in [header, *rows]]


def describe_ranking_method(ranking: Ranking) -> list[str]:
    """Return the sentences that explain the ranking table."""
    quantity = format_quantity(ranking.sentences, "sentence")
    test_data = (
        f"{quantity} in {ranking.folds} folds" if ranking.folds else f"the test text's {quantity}"
    )
    oov_handling = (
        "excluding unknown words"
        if ranking.ranked_on == "known words"
        else "on the union of the vocabularies. A model's <unk> probability is divided among the "
        "words that it lacks"
    )
    return [
        f"Perplexity is measured on {test_data}, {oov_handling}.",
        f"Interval: {ranking.interval_method}, taking each {ranking.interval_unit} as independent.",
        f"p, against the best: {ranking.test_method}. Seed: {ranking.seed}.",
    ]


def format_bin_rows(summary: CountSummary) -> TableRows:
    """Return a header and, for each order, how many of the V^n possible n-grams occur.

    Manning and Schütze call the possible n-grams "bins", and those that occur "filled".
    """
    header = ["order", "n-grams N", "bins B", "filled", "share filled", "unseen: N_1/N", "measured"]
    rows = [
        [
            str(order.order),
            f"{order.total:,}",
            f"{order.bins:,}" if order.bins < 1e12 else f"{order.bins:.3g}",
            f"{order.filled:,}",
            f"{order.filled / order.bins:.3g}",
            _format_percentage(order.expected_unseen_share),
            _format_percentage(order.unseen_share),
        ]
        for order in summary.orders
    ]
    return [header, *rows]


def describe_bin_method(summary: CountSummary) -> list[str]:
    """Return the sentences that explain the table of bins."""
    measured = f", and as measured on {summary.empirical_from}" if summary.empirical_from else ""
    return [
        f"B is V^n, for V = {summary.vocabulary_size:,} words.",
        f"Unseen is the fraction of unseen n-grams in new text: by Good-Turing{measured}.",
    ]


def format_r_star_rows(order: OrderSummary) -> TableRows:
    """Return a row per estimator of r*, the expected count of an n-gram that occurred r times."""
    counts = list(order.r_star.get("mle", ()))
    type_counts = {0: order.bins - order.filled, **order.counts_of_counts}
    return [
        ["r", *map(str, counts)],
        [
            "N_r",
            *(
                f"{type_counts[r]:,}" if type_counts[r] < 1e7 else f"{type_counts[r]:.3g}"
                for r in counts
            ),
        ],
        *(
            [name, *(_format_r_star(values[r]) if r in values else "" for r in counts)]
            for name, values in order.r_star.items()
        ),
    ]


def _format_perplexity(value: float) -> str:
    if math.isinf(value):
        return "infinite"
    return f"{value:,.2f}" if value < 1e6 else f"{value:.3g}"


def _format_r_star(value: float) -> str:
    return f"{value:.3g}" if value < 999 else f"{value:,.0f}"


def _format_p_value(p: float | None) -> str:
    return "" if p is None else "<0.001" if p < 0.001 else format_fixed(p, 3)


def _format_change(fraction: float) -> str:
    return f"{'+' if fraction >= 0 else ''}{format_fixed(100 * fraction, 1)}%"


def _format_percentage(fraction: float | None) -> str:
    return "" if fraction is None else f"{format_fixed(100 * fraction, 2)}%"

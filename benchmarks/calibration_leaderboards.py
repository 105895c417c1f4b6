"""Calibration of unequal groups, pass@k, macro averages, unpaired runs and ranks.

`calibration.py` runs this module. Simulated item scores go through the inference of `evaluate`.
"""

import numpy as np
import pyarrow.parquet as pq
from measuring import format_missed_marker, print_markdown_table
from scipy import special, stats

from tallygram.evaluation.design import Partition, SamplingDesign
from tallygram.evaluation.inference import InferenceOptions, run_inference
from tallygram.evaluation.metrics.measurement import Measurement, SystemStatistics
from tallygram.stats.sufficient_statistics import (
    PADDED_PROPORTION,
    PROPORTION,
    Formula,
    SufficientStatistics,
    compute_ratio,
)

# The number of problems from each repository in SWE-bench Verified.
GROUP_SIZES = np.array([231, 75, 44, 34, 32, 22, 22, 19, 10, 8, 2, 1])
PROBLEM_COUNT, SAMPLES_PER_PROBLEM = 164, 10  # As in HumanEval.
DRAWS_PER_RANK_DRAW = 4  # Rank checks are slower, and get a quarter of the draws.
MEAN = Formula(compute_ratio)


def infer_means(system_scores, design=None, formula=MEAN, is_paired=True, **options):
    """Return the scores and comparisons of systems with the given per-item scores."""
    systems = {
        str(index): SystemStatistics(
            SufficientStatistics.from_columns([scores, np.ones(len(scores))]),
            details={},
            formula=PROPORTION if ((scores == 0) | (scores == 1)).all() else None,
        )
        for index, scores in enumerate(system_scores)
    }
    measurement = Measurement("mean", formula, systems, None, {}, is_paired=is_paired)
    return run_inference(measurement, design or SamplingDesign(), InferenceOptions(**options))


def make_partition(sizes):
    return Partition(np.repeat(np.arange(len(sizes)), sizes), list(map(str, range(len(sizes)))))


def is_covered(estimate, true_value):
    return estimate.interval[0] <= true_value <= estimate.interval[1]


def make_row(check, setting, outcomes, minimum=0.0, maximum=1.0):
    """Return a table row for the rate of true `outcomes`, and whether it is within its limits."""
    rate = np.mean(outcomes)
    is_missed = not minimum <= rate <= maximum
    limit = f"at least {minimum:.0%}" if minimum else f"at most {maximum:.0%}"
    return [check, setting, f"{rate:.1%}{format_missed_marker(is_missed)}", limit], not is_missed


def generate_group_rows(rng, draw_count):
    """Two systems' success rates vary by group, with a given intraclass correlation (ICC)."""
    groups = make_partition(GROUP_SIZES)
    for rates, icc in [
        ((0.65, 0.6), 0.05),
        ((0.2, 0.15), 0.2),
        ((0.9, 0.85), 0.2),
        ((0.05, 0.1), 0.05),
    ]:
        concentration, true_rates = 1 / icc - 1, np.array(rates)[:, None]
        outcomes = []
        for _ in range(draw_count):
            group_rates = rng.beta(
                concentration * true_rates, concentration * (1 - true_rates), (2, len(GROUP_SIZES))
            )
            # One difficulty per item makes the two systems' results correlated.
            scores = rng.random(len(groups.indices)) < group_rates[:, groups.indices]
            result = infer_means(scores.astype(float), SamplingDesign(groups))
            (pair,) = result.comparisons
            outcomes.append(
                (
                    is_covered(result.systems[0], rates[0]),
                    is_covered(pair, rates[0] - rates[1]),
                    is_covered(pair, 0) == (pair.p_value > 0.05),
                )
            )
        score_covered, difference_covered, agrees = np.transpose(outcomes)
        setting = f"mean {rates[0]}, ICC {icc}"
        yield make_row("12 unequal groups: mean covers", setting, score_covered, 0.92)
        yield make_row("12 unequal groups: difference covers", setting, difference_covered, 0.92)
        yield make_row("12 unequal groups: interval agrees with p", setting, agrees, 1)


def generate_pass_at_k_rows(rng, draw_count):
    """Each problem's success probability follows Beta(a, b). The second system is a bit weaker."""
    for a, b, k in [(0.3, 0.6, 1), (0.3, 0.6, 5), (2.0, 0.3, 5), (0.02, 3.0, 2)]:
        beta_shapes = np.array([[a], [0.8 * a]])
        true_scores = 1 - special.beta(beta_shapes[:, 0], b + k) / special.beta(
            beta_shapes[:, 0], b
        )
        outcomes = []
        for _ in range(draw_count):
            probabilities = special.betaincinv(beta_shapes, b, rng.random(PROBLEM_COUNT))
            failure_counts = rng.binomial(SAMPLES_PER_PROBLEM, 1 - probabilities)
            scores = 1 - special.comb(failure_counts, k) / special.comb(SAMPLES_PER_PROBLEM, k)
            # Only the intervals are checked, and they do not depend on the permutations.
            result = infer_means(scores, formula=PADDED_PROPORTION, resamples=1)
            outcomes.append(
                (
                    is_covered(result.systems[0], true_scores[0]),
                    is_covered(result.comparisons[0], true_scores[0] - true_scores[1]),
                )
            )
        setting = f"pass@{k} of {true_scores[0]:.3f}"
        for name, covered in zip(("score", "difference"), np.transpose(outcomes), strict=True):
            yield make_row(f"pass@k: {name} covers", setting, covered, 0.94)


def generate_macro_rows(rng, draw_count):
    """Each of 18 tasks has 2 to 10 items, and a fixed success rate near `mean_rate`."""
    for mean_rate in (0.55, 0.8, 0.97):
        tasks = make_partition(rng.integers(2, 11, size=18))
        log_odds = special.logit(mean_rate) + rng.normal(0, 0.7, 18)
        task_rates = special.expit([log_odds, log_odds - 0.3])
        true_scores, design = task_rates.mean(axis=1), SamplingDesign(None, tasks, "macro")
        outcomes = []
        for _ in range(draw_count):
            scores = rng.random((2, len(tasks.indices))) < task_rates[:, tasks.indices]
            result = infer_means(scores.astype(float), design)
            outcomes.append(
                (
                    is_covered(result.systems[0], true_scores[0]),
                    is_covered(result.comparisons[0], true_scores[0] - true_scores[1]),
                )
            )
        setting = f"mean {true_scores[0]:.2f}"
        for name, covered in zip(("score", "difference"), np.transpose(outcomes), strict=True):
            yield make_row(f"18 tasks of 2 to 10 items: {name} covers", setting, covered, 0.94)


def generate_seed_rows(rng, draw_count):
    for setting, deviation in [("equal deviations", 1), ("the five vary 3 times as much", 3)]:
        rejections = [
            infer_means([rng.normal(0, deviation, 5), rng.normal(0, 1, 8)], is_paired=False)
            .comparisons[0]
            .significant
            for _ in range(draw_count)
        ]
        yield make_row("5 seeds against 8: false rejections", setting, rejections, maximum=0.06)


def load_livebench_scores(data):
    """Return the scores, shaped (84, 864), of the models with at least 1,000 questions."""
    table = pq.read_table(data / "results/livebench/livebench_13012025.parquet").sort_by("tstamp")
    model_indices, question_indices = (
        np.unique(table[column].to_numpy(), return_inverse=True)[1]
        for column in ("model", "question_id")
    )
    scores = np.full((model_indices.max() + 1, question_indices.max() + 1), np.nan)
    scores[model_indices, question_indices] = table["score"].to_numpy()
    scores = scores[np.isfinite(scores).sum(axis=1) >= 1000]
    return scores[:, np.isfinite(scores).all(axis=0)]


def generate_rank_rows(rng, draw_count, data):
    """The questions are the population. Shuffling the models on each one makes them all tied."""
    population = load_livebench_scores(data)
    system_count, item_count = population.shape
    true_ranks = stats.rankdata(-population.mean(axis=1), method="min")
    real_outcomes, tied_outcomes = [], []
    for _ in range(draw_count):
        scores = population[:, rng.integers(item_count, size=item_count)]
        best, worst = np.transpose([system.rank_interval for system in infer_means(scores).systems])
        real_outcomes.append(((best <= true_ranks) & (true_ranks <= worst)).all())
        tied_systems = infer_means(rng.permuted(scores, axis=0)).systems
        tied_outcomes.append(
            all(system.rank_interval == (1, system_count) for system in tied_systems)
        )
    check = "All ranks at once are covered"
    yield make_row(check, f"{system_count} LiveBench models", real_outcomes, 0.94)
    yield make_row(check, f"{system_count} tied models", tied_outcomes, 0.94)


def print_tables(data, sample_count):
    """Print the table, and return whether every rate is within its limit."""
    rngs = np.random.default_rng(0).spawn(5)
    rows = [
        *generate_group_rows(rngs[0], sample_count),
        *generate_pass_at_k_rows(rngs[1], sample_count),
        *generate_macro_rows(rngs[2], sample_count),
        *generate_seed_rows(rngs[3], sample_count),
        *generate_rank_rows(rngs[4], sample_count // DRAWS_PER_RANK_DRAW, data),
    ]
    headings = ["Check", "Setting", "Rate", "Limit"]
    print_markdown_table("Leaderboards", headings, [cells for cells, _ in rows], 2)
    return all(passed for _, passed in rows)

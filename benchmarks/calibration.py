"""Coverage of the default intervals, and rejection rates of the paired test, by simulation.

Each real test set is treated as the population, and sampled with replacement. Run:

    python benchmarks/calibration.py DATA [--only PART] [--score NAME]

It prints the tables of docs/calibration.md, and fails if a value misses its limit.
"""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np
from measuring import format_missed_marker

import tallygram as tg
from tallygram.evaluation.design import SamplingDesign
from tallygram.evaluation.inference import InferenceOptions, run_inference
from tallygram.evaluation.metrics.measurement import Measurement, MetricOptions, SystemStatistics
from tallygram.evaluation.metrics.registry import METRICS
from tallygram.evaluation.readers.request import EvaluationRequest
from tallygram.stats.intervals import compute_difference_interval, compute_score_interval
from tallygram.stats.permutation import run_paired_test
from tallygram.stats.resampling import ResamplingOptions
from tallygram.stats.sufficient_statistics import Formula, SufficientStatistics

SIZES = (30, 100, 500)
MIN_COVERAGE = {30: 0.91, 100: 0.925, 200: 0.925, 500: 0.935}
MAX_COVERAGE = {500: 0.97}
MAX_FALSE_REJECTION_RATE = 0.057
TIED_SYSTEM_COUNT = 12
MAX_FAMILY_ERROR_RATE = 0.06
MIN_POWER, POWER_SIZE = 0.78, 1000
TABLES = ("coverage", "differences", "null", "analytic", "power")
# Each names a module `calibration_NAME`, with `print_tables(data, sample_count) -> bool`.
MODULES = (
    "leaderboards",
    "judge",
    "agreement",
)
TABLE_SAMPLE_COUNT, MODULE_SAMPLE_COUNT = 5000, 2000
DRAWS_PER_ANALYTIC_DRAW = 10  # A draw of the analytic table tests many pairs, so it gets fewer.


class Population(NamedTuple):
    """A test set's per-item statistics, computed once. A sample is a selection of their rows."""

    title: str
    formula: Formula
    statistics: dict[str, SufficientStatistics]
    min_size: int = 0  # The smallest sample for which the score is meaningful.

    @classmethod
    def from_inputs(cls, title, metric, gold, systems, min_size=0, **options):
        measure = METRICS[metric].load_function()
        measurement = measure(
            metric,
            EvaluationRequest(gold, systems, gold_file_system_name="uh_ritual"),
            MetricOptions(**options),
        )
        statistics = {name: system.statistics for name, system in measurement.systems.items()}
        return cls(title, measurement.formula, statistics, min_size)

    @property
    def size(self):
        return next(iter(self.statistics.values())).unit_count

    def get_first_pair(self):
        return list(self.statistics.values())[:2]


def load_populations(data):
    mt = {name: data / f"mt/{name}.txt" for name in ("sys1", "sys2")}
    for title in ("WER", "BLEU", "chrF"):
        yield Population.from_inputs(title, title.lower(), data / "mt/ref.txt", mt)
    taggers = {name: data / f"ner/{name}.conll" for name in ("spinningbytes", "sjtu_adapt")}
    yield Population.from_inputs("Span F1", "spans", data / "ner/uh_ritual.conll", taggers)
    for name in ("imdb", "cifar10", "20news"):
        gold, output = np.loadtxt(data / f"classify/{name}.tsv", int, skiprows=1).T
        systems = {name: output, "shuffled": _shuffle_within_classes(gold, output)}
        yield Population.from_inputs(f"Macro F1, {name}", "f1", gold, systems, 10 * len(set(gold)))
    models = {name: data / f"loglik/{name}.loglik.txt" for name in ("sys1", "sys2")}
    yield Population.from_inputs("Perplexity", "perplexity", None, models, log_base="e")


def _shuffle_within_classes(gold, output):
    """Return a second classifier's output: equally accurate, but wrong on other items."""
    shuffled, rng = output.copy(), np.random.default_rng(0)
    for label in set(gold):
        shuffled[gold == label] = rng.permutation(output[gold == label])
    return shuffled


def concatenate_units(a: SufficientStatistics, b: SufficientStatistics):
    """Return statistics with the units of `a`, followed by those of `b`."""
    return SufficientStatistics(
        np.hstack([a.values, b.values]),
        np.concatenate([a.unit_indices, b.unit_indices + a.unit_count]),
        np.concatenate([a.class_indices, b.class_indices]),
        a.unit_count + b.unit_count,
        a.class_count,
    )


def draw_samples(population: Population, size, sample_count):
    return np.random.default_rng(size).integers(population.size, size=(sample_count, size))


def measure_coverage(
    population: Population, statistics: Sequence[SufficientStatistics], size, sample_count
):
    """Return the fraction of intervals that cover one system's score, or the difference of two."""
    formula = population.formula
    samplers = [system_statistics.take_units for system_statistics in statistics]
    compute_interval = (
        compute_score_interval if len(statistics) == 1 else compute_difference_interval
    )
    true_value = formula.score_statistics(statistics[0]) - sum(
        map(formula.score_statistics, statistics[1:])
    )
    covered_count = 0
    for unit_indices in draw_samples(population, size, sample_count):
        limits = compute_interval(
            formula, *(select_units(unit_indices) for select_units in samplers), 0.95
        ).limits
        covered_count += limits is not None and limits[0] <= true_value <= limits[1]
    return covered_count / sample_count


def measure_rejection_rate(population: Population, size, sample_count, resamples, is_null):
    """Return the fraction of samples with p <= 0.05. `is_null` swaps the systems at random."""
    select_units, rng = (
        concatenate_units(*population.get_first_pair()).take_units,
        np.random.default_rng(1),
    )
    rejected_count = 0
    for seed, unit_indices in enumerate(draw_samples(population, size, sample_count)):
        swaps = rng.integers(2, size=size) * is_null
        a, b = (select_units(unit_indices + population.size * side) for side in (swaps, 1 - swaps))
        rejected_count += (
            run_paired_test(population.formula, a, b, ResamplingOptions(resamples, seed)).p_value
            <= 0.05
        )
    return rejected_count / sample_count


def measure_family_error_rate(population: Population, size, sample_count):
    """Return the fraction of samples in which any pair of tied systems differs significantly.

    Each system takes each item's statistics from one of the first two systems, at random. There
    are enough pairs for the tests to be analytic.
    """
    candidates, rng = concatenate_units(*population.get_first_pair()), np.random.default_rng(2)
    error_count = 0
    for unit_indices in draw_samples(population, size, sample_count):
        choices = unit_indices + population.size * rng.integers(2, size=(TIED_SYSTEM_COUNT, size))
        systems = {
            str(index): SystemStatistics(candidates.take_units(indices), details={})
            for index, indices in enumerate(choices)
        }
        measurement = Measurement(population.title, population.formula, systems, None, {})
        result = run_inference(measurement, SamplingDesign(), InferenceOptions())
        error_count += any(pair.significant for pair in result.comparisons)
    return error_count / sample_count


def validate_sampler(population: Population, data):
    """Assert that selecting statistics equals running `evaluate` on the selected text."""
    unit_indices = draw_samples(population, 100, 1)[0]
    gold, *outputs = (
        np.array((data / f"mt/{name}.txt").read_text("utf-8").split("\n"), object)[unit_indices]
        for name in ("ref", "sys1", "sys2")
    )
    result = tg.evaluate("bleu", gold, dict(zip("ab", outputs, strict=True)))
    a, b = (
        system_statistics.take_units(unit_indices)
        for system_statistics in population.get_first_pair()
    )
    assert result.systems[0].interval == compute_score_interval(population.formula, a, 0.95).limits
    assert (
        result.comparisons[0].p_value
        == run_paired_test(population.formula, a, b, ResamplingOptions()).p_value
    )


def print_rate_table(title, sizes, rows):
    """Print rows of (name, minimum size, function from a size to a rate and whether it passes)."""
    print(f"\n### {title}\n\n| Score | {' | '.join(f'{size:,} items' for size in sizes)} |")
    print("|---|" + "--:|" * len(sizes))
    all_passed = True
    for name, min_size, check in rows:
        cells = [""] * len(sizes)
        for column, size in enumerate(sizes):
            if min_size <= 2 * size:  # If it is close, `min_size` is used instead of `size`.
                rate, passed = check(max(size, min_size))
                cells[column] = f"{rate:.1%}{f' at {min_size}' if size < min_size else ''}"
                cells[column] += format_missed_marker(not passed)
                all_passed &= passed
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    return all_passed


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path, help="the directory that holds eval/ and results/")
    parser.add_argument(
        "--samples", type=int, help="draws per figure (default: 5000, or 2000 in the modules)"
    )
    parser.add_argument(
        "--resamples", type=int, default=ResamplingOptions().resample_count, help="for each test"
    )
    parser.add_argument("--only", choices=TABLES + MODULES)
    parser.add_argument("--score", default="", help="only the scores whose names contain this")
    options = parser.parse_args()
    passed = options.only in MODULES or print_tables(options)
    for name in MODULES:
        if options.only == name or not (options.only or options.score):
            module = import_module(f"calibration_{name}")
            passed &= module.print_tables(options.data, options.samples or MODULE_SAMPLE_COUNT)
    sys.exit(not passed)


def print_tables(options):
    """Print the selected `TABLES`, and return whether every rate is within its limit."""
    populations = list(load_populations(options.data / "eval"))
    sample_count = options.samples or TABLE_SAMPLE_COUNT
    bleu = populations[1]
    validate_sampler(bleu, options.data / "eval")
    populations = [population for population in populations if options.score in population.title]

    def make_coverage_check(population: Population, *statistics: SufficientStatistics):
        def check(size):
            rate = measure_coverage(population, statistics, size, sample_count)
            return rate, MIN_COVERAGE[size] <= rate <= MAX_COVERAGE.get(size, 1)

        return population.min_size, check

    def make_rejection_check(population: Population, is_null):
        def check(size):
            rate = measure_rejection_rate(
                population, size, sample_count, options.resamples, is_null
            )
            return rate, rate <= MAX_FALSE_REJECTION_RATE if is_null else rate >= MIN_POWER

        return population.min_size, check

    def make_family_error_check(population: Population):
        def check(size):
            draw_count = sample_count // DRAWS_PER_ANALYTIC_DRAW
            rate = measure_family_error_rate(population, size, draw_count)
            return rate, rate <= MAX_FAMILY_ERROR_RATE

        return population.min_size, check

    scores = [
        (
            population.title if population.min_size else f"{population.title}, {name}",
            *make_coverage_check(population, system_statistics),
        )
        for population in populations
        for name, system_statistics in population.statistics.items()
        if name != "shuffled"
    ]
    tables = {
        "coverage": ("Coverage of scores", SIZES, scores),
        "differences": (
            "Coverage of differences",
            SIZES,
            [
                (population.title, *make_coverage_check(population, *population.get_first_pair()))
                for population in populations
            ],
        ),
        "null": (
            "False rejections",
            SIZES,
            [
                (population.title, *make_rejection_check(population, True))
                for population in populations
            ],
        ),
        "analytic": (
            f"Any false rejection among {TIED_SYSTEM_COUNT} tied systems",
            SIZES,
            [
                (population.title, *make_family_error_check(population))
                for population in populations
            ],
        ),
        "power": ("Power", [POWER_SIZE], [("BLEU", *make_rejection_check(bleu, False))]),
    }
    table_results = [
        print_rate_table(*table) for name, table in tables.items() if options.only in (None, name)
    ]
    return all(table_results)


if __name__ == "__main__":
    main()

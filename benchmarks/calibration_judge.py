"""Calibration of a judge's scores corrected by human labels. `calibration.py` runs this module."""

import numpy as np
from calibration_leaderboards import infer_means, is_covered, make_row
from measuring import format_missed_marker, print_markdown_table
from xopen import xopen

LABEL_COUNTS = (20, 50, 200)
UNLABELLED_COUNT = 1000  # The items that only the judge scores.
POPULATION_SIZE = 200_000
MIN_COVERAGE = 0.94
MAX_WIDTH_RATIO = 0.8  # At a correlation of 0.7.


def make_binary_population(rng, human_rate, sensitivity, specificity):
    """Return the human and the judge's scores, of shape (2, items)."""
    human = rng.random(POPULATION_SIZE) < human_rate
    judge = rng.random(POPULATION_SIZE) < np.where(human, sensitivity, 1 - specificity)
    return np.array([human, judge], np.float64)


def make_graded_population(rng):
    """Return ratings from 1 to 5, of shape (2, items). The judge rates half a point too high."""
    quality = rng.normal(3, 1, POPULATION_SIZE)
    noise = rng.normal(0, 0.545, (2, POPULATION_SIZE))
    return np.clip(np.round(quality + noise + [[0], [0.5]]), 1, 5)


def load_hanna_population(data):
    """Return the mean human and ChatGPT's coherence ratings of HANNA, of shape (2, stories)."""
    with xopen(data / "results/hanna/ratings.csv.xz") as file:
        table = np.genfromtxt(file, delimiter=",", names=True, dtype=None, encoding="utf-8")
    human = np.mean([table[f"coherence_human{slot}"] for slot in (1, 2, 3)], axis=0)
    return np.array([human, table["coherence_chatgpt"]])


def generate_rows(rng, name, population, checks_width, draw_count):
    """Yield the rows of one population. A second system shares half of the first one's items."""
    setting_prefix = f"{name}, r = {np.corrcoef(population)[0, 1]:.2f}"
    for label_count in LABEL_COUNTS:
        item_count, outcomes = label_count + UNLABELLED_COUNT, []
        for _ in range(draw_count):
            indices = rng.integers(population.shape[1], size=(2, item_count))
            indices[1] = np.where(rng.random(item_count) < 0.5, *indices)
            human, judge = population[:, indices]
            human[:, label_count:] = np.nan
            result = infer_means(judge, human_scores={"0": human[0], "1": human[1]})
            (human_only,) = infer_means([human[0, :label_count]]).systems
            outcomes.append(
                (
                    is_covered(result.systems[0], population[0].mean()),
                    is_covered(result.comparisons[0], 0),
                    np.ptp(result.systems[0].interval),
                    np.ptp(human_only.interval),
                )
            )
        score_covered, difference_covered, widths, human_widths = np.transpose(outcomes)
        setting = f"{setting_prefix}, {label_count} labels"
        yield make_row("Score covers", setting, score_covered, MIN_COVERAGE)
        yield make_row("Difference covers", setting, difference_covered, MIN_COVERAGE)
        if checks_width:
            ratio = widths.mean() / human_widths.mean()
            ratio_cell = f"{ratio:.2f}{format_missed_marker(ratio > MAX_WIDTH_RATIO)}"
            cells = ["Width over that of the labels alone", setting, ratio_cell]
            yield [*cells, f"at most {MAX_WIDTH_RATIO}"], ratio <= MAX_WIDTH_RATIO


def print_tables(data, sample_count):
    """Print the table, and return whether every value is within its limit."""
    rng = np.random.default_rng(0)
    populations = [  # The name, the scores, and whether the width is checked.
        ("Binary", make_binary_population(rng, 0.6, sensitivity=0.93, specificity=0.75), True),
        ("Rare", make_binary_population(rng, 0.1, sensitivity=0.7, specificity=0.85), False),
        ("Graded", make_graded_population(rng), True),
        ("HANNA", load_hanna_population(data), False),
    ]
    rows = [row for entry in populations for row in generate_rows(rng, *entry, sample_count)]
    headings = ["Check", "Setting", "Value", "Limit"]
    print_markdown_table("Corrected judge", headings, [cells for cells, _ in rows], 2)
    return all(passed for _, passed in rows)

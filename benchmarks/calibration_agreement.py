"""Calibration of agreement, Bradley-Terry strengths and correlations.

`calibration.py` runs this module. Simulated data go through the public calls.
"""

import numpy as np
from calibration_leaderboards import is_covered, make_row
from measuring import print_markdown_table
from scipy import special

import tallygram as tg
from tallygram.stats.bradley_terry import fit_strengths

MIN_COVERAGE = 0.93
POPULATION_SIZE = 200_000
SYSTEM_COUNT = 10
DRAWS_PER_VOTE_DRAW = 4  # Each draw of votes checks ten intervals, so fewer draws suffice.

# Each entry has the class probabilities, each annotator's accuracy, the rate of missing ratings
# and the level. An annotator who errs chooses a label at random by those probabilities.
RATING_POPULATIONS = {
    "2 equal classes": ([0.5, 0.5], [0.85, 0.75], 0, "nominal"),
    "2 classes, one at 10%": ([0.9, 0.1], [0.9, 0.8], 0, "nominal"),
    "2 classes, one at 5%, low agreement": ([0.95, 0.05], [0.6, 0.5], 0, "nominal"),
    "3 classes, high agreement": ([0.5, 0.3, 0.2], [0.97, 0.95], 0, "nominal"),
    "5 classes, two rare, 3 annotators, gaps": (
        [0.5, 0.3, 0.14, 0.04, 0.02],
        [0.9, 0.8, 0.7],
        0.2,
        "nominal",
    ),
    "5 ordinal grades": ([0.05, 0.15, 0.3, 0.3, 0.2], [0.85, 0.8], 0, "ordinal"),
    "5 interval grades, 3 annotators, gaps": (
        [0.05, 0.1, 0.2, 0.35, 0.3],
        [0.8, 0.7, 0.6],
        0.2,
        "interval",
    ),
}


def make_rating_population(rng, probabilities, accuracies, missing_rate):
    """Return ratings of shape (annotators, items), with NaN for a missing one."""
    shape = (len(accuracies), POPULATION_SIZE)
    true_labels = rng.choice(len(probabilities), POPULATION_SIZE, p=probabilities)
    random_labels = rng.choice(len(probabilities), shape, p=probabilities)
    ratings = np.where(rng.random(shape) < np.c_[accuracies], true_labels, random_labels)
    return np.where(rng.random(shape) < missing_rate, np.nan, ratings)


def generate_agreement_rows(rng, draw_count):
    """Samples with a single label have no coefficient, and are skipped."""
    for name, (*parameters, level) in RATING_POPULATIONS.items():
        population = make_rating_population(rng, *parameters)
        truth = tg.agreement(population, level=level)
        for item_count in (30, 100):
            samples = rng.integers(POPULATION_SIZE, size=(draw_count, item_count))
            results = [tg.agreement(population[:, indices], level=level) for indices in samples]
            for field in ("kappa", "alpha"):
                outcomes = [
                    is_covered(getattr(result, field), getattr(truth, field).score)
                    for result in results
                    if result.alpha.interval
                ]
                setting = f"{name}; {item_count} items"
                yield make_row(f"{field.title()} is covered", setting, outcomes, MIN_COVERAGE)


def draw_votes(rng, strengths, group_sizes, group_deviation, tie_margin):
    """Return a table of votes between random pairs. Each group perturbs the strengths.

    A vote is a tie if the difference of strengths plus logistic noise is within `tie_margin` of 0.
    """
    groups = np.repeat(np.arange(len(group_sizes)), group_sizes)
    group_strengths = rng.normal(strengths, group_deviation, (len(group_sizes), SYSTEM_COUNT))
    first = rng.integers(SYSTEM_COUNT, size=len(groups))
    second = (first + rng.integers(1, SYSTEM_COUNT, len(groups))) % SYSTEM_COUNT
    differences = group_strengths[groups, first] - group_strengths[groups, second]
    differences -= special.logit(rng.random(len(groups)))
    winners = np.select(
        [differences > tie_margin, differences < -tie_margin], ["left", "right"], "tie"
    )
    return {"left": first, "right": second, "winner": winners, "prompt": groups}


def compute_population_strengths(strengths, group_deviation, tie_margin):
    """Return the strengths that fit the win probabilities averaged over all possible groups."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    differences = (strengths[:, None] - strengths)[..., None] + 2**0.5 * group_deviation * nodes
    outcomes = (
        special.expit(differences - tie_margin) + special.expit(differences + tie_margin)
    ) / 2
    return fit_strengths(outcomes @ weights / weights.sum())


def generate_strength_rows(rng, draw_count):
    spread = np.linspace(-1, 1, SYSTEM_COUNT)
    with_leader = np.append(spread[:-1], 3.5)
    voter_sizes = np.maximum(600 / np.arange(1, 21), 1).astype(int)  # Zipf's law.
    for setting, strengths, group_sizes, group_deviation, tie_margin in [
        ("13 prompts", spread, [150] * 13, 0.5, 0),
        ("20 unequal voters", spread, voter_sizes, 0.5, 0),
        ("124 voters", spread, [16] * 124, 0.5, 0),
        ("150 independent votes, a nearly unbeaten leader", with_leader, [1] * 150, 0, 0),
        ("13 prompts, a third ties", spread, [150] * 13, 0.5, 0.9),
        ("150 independent votes, a third ties", spread, [1] * 150, 0, 0.9),
        ("150 independent votes, nine tenths ties", spread, [1] * 150, 0, 3.3),
    ]:
        truth = compute_population_strengths(strengths, group_deviation, tie_margin)
        true_ranks = 1 + (truth > truth[:, None]).sum(axis=1)
        strength_outcomes, rank_outcomes = [], []
        for _ in range(draw_count):
            votes = draw_votes(rng, strengths, group_sizes, group_deviation, tie_margin)
            systems = tg.rank(votes).systems
            systems = sorted(systems, key=lambda system: int(system.name))
            strength_outcomes.append(list(map(is_covered, systems, truth, strict=True)))
            best, worst = np.transpose([system.rank_interval for system in systems])
            rank_outcomes.append(((best <= true_ranks) & (true_ranks <= worst)).all())
        yield make_row("A strength is covered", setting, strength_outcomes, MIN_COVERAGE)
        if strengths is with_leader:
            leader_outcomes = np.array(strength_outcomes)[:, -1]
            yield make_row("The leader is covered", setting, leader_outcomes, MIN_COVERAGE)
        yield make_row("All ranks at once are covered", setting, rank_outcomes, MIN_COVERAGE)


def generate_correlation_rows(rng, draw_count):
    normal = rng.normal(size=POPULATION_SIZE) + 0.6 * rng.normal(size=(2, POPULATION_SIZE))
    for metric, name, population in [
        ("matthews", "2 equal classes", make_rating_population(rng, [0.5, 0.5], [1, 0.7], 0)),
        ("matthews", "2 classes, one at 10%", make_rating_population(rng, [0.9, 0.1], [1, 0.7], 0)),
        ("matthews", "5 classes", make_rating_population(rng, [0.2] * 5, [1, 0.9], 0)),
        ("pearson", "normal", normal),
        ("pearson", "skewed", np.exp(normal / 3)),
    ]:
        truth = tg.evaluate(metric, *population).systems[0].score
        for item_count in (30, 100):
            samples = rng.integers(POPULATION_SIZE, size=(draw_count, item_count))
            outcomes = [
                is_covered(tg.evaluate(metric, *population[:, indices]).systems[0], truth)
                for indices in samples
            ]
            setting = f"{name}; {item_count} items"
            yield make_row(f"{metric.title()} is covered", setting, outcomes, MIN_COVERAGE)


def print_tables(data, sample_count):
    """Print the table, and return whether every rate is within its limit."""
    rngs = np.random.default_rng(0).spawn(3)
    rows = [
        *generate_agreement_rows(rngs[0], sample_count),
        *generate_strength_rows(rngs[1], sample_count // DRAWS_PER_VOTE_DRAW),
        *generate_correlation_rows(rngs[2], sample_count),
    ]
    headings = ["Check", "Setting", "Rate", "Limit"]
    title = "Agreement, strengths and correlations"
    print_markdown_table(title, headings, [cells for cells, _ in rows], 2)
    return all(passed for _, passed in rows)

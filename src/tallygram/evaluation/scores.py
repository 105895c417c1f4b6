"""`SystemScore` and `Comparison`, the components of an `Evaluation`.

This module imports no metric, so that `tallygram table` starts quickly.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from tallygram.evaluation.analysis_results import Confusion, ConfusionMatrix

# A value in `SystemScore.details`: a number, one number per n-gram order, or per-class numbers.
type DetailValue = float | Sequence[float] | Mapping[str, Mapping[str, float]] | None
type SettingValue = str | float | Sequence[str] | Mapping[str, str] | tuple[float, float] | None
type ShownComparisons = Literal["all", "best", "none"]


@dataclass(frozen=True)
class SubsetScore:
    """One system's score on one task or group.

    Attributes:
        name: The name of the task or group.
        score: The metric's value over its items.
        interval: The confidence interval.
        items: The number of its items that the system has.
    """

    name: str
    score: float
    interval: tuple[float, float] | None
    items: int


@dataclass(frozen=True)
class SystemScore:
    """One system's score in an `Evaluation`.

    Attributes:
        name: The system's name.
        score: The metric's value over all items, or its mean over the tasks.
        interval: The confidence interval. None only for perplexity; `note` then gives the reason.
        interval_method: The method that computed `interval`.
        details: Secondary values that depend on the metric, such as precision and recall.
        note: A caveat about the score or its interval.
        rank: 1 plus the number of systems with a better score.
        rank_interval: The best and the worst plausible rank. These intervals contain the true
            ranks of all systems at once, at the confidence level.
        items: The number of items that the system has.
        tasks: Its score on each task that it has.
        groups: With `per_group`, its score on each group.
        confusions: With `confusions`, its most frequent errors, in descending order of count.
        confusion_matrix: With `confusions`, the counts of all pairs of at most 25 classes.
        standard_error: If the score is a mean of independent items or runs, their standard
            deviation over the square root of their number, as harnesses report it. Else None.

    Examples:
        >>> from tallygram import evaluate
        >>> (system,) = evaluate("accuracy", ["a", "b", "a", "b"], ["a", "b", "a", "a"]).systems
        >>> system.score, system.details["correct"]
        (0.75, 3)
    """

    name: str
    score: float
    interval: tuple[float, float] | None
    interval_method: str
    details: Mapping[str, DetailValue]
    note: str | None = None
    rank: int = 1
    rank_interval: tuple[int, int] = (1, 1)
    items: int = 0
    tasks: tuple[SubsetScore, ...] = ()
    groups: tuple[SubsetScore, ...] = ()
    confusions: tuple[Confusion, ...] = ()
    confusion_matrix: ConfusionMatrix | None = None
    standard_error: float | None = None


@dataclass(frozen=True)
class Comparison:
    """The comparison of two systems in an `Evaluation`.

    Attributes:
        a: The first system's name.
        b: The second system's name: the baseline, if there is one.
        difference: The score of `a` minus that of `b`, on the items that both have.
        interval: The confidence interval of `difference`.
        p_value: The two-sided p-value.
        p_adjusted: The p-value after Holm's adjustment over all the comparisons.
        significant: Whether `p_adjusted` is at most 1 - confidence.
        test: The name of the significance test.
        interval_method: The method that computed `interval`.
        standard_error: The standard error of `difference`, or None if the items do not vary.
        items: The number of items that both systems have. None for unpaired runs.
        degrees_of_freedom: Those of Welch's t test, for unpaired runs. Else None.

    Examples:
        >>> from tallygram import evaluate
        >>> systems = {"new": [0, 1] * 10, "old": [0, 0] * 10}
        >>> (comparison,) = evaluate("accuracy", [0, 1] * 10, systems).comparisons
        >>> comparison.a, comparison.difference, comparison.significant
        ('new', 0.5, True)
    """

    a: str
    b: str
    difference: float
    interval: tuple[float, float] | None
    p_value: float
    p_adjusted: float
    significant: bool
    test: str
    interval_method: str
    standard_error: float | None = None
    items: int | None = None
    degrees_of_freedom: float | None = None

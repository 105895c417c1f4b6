"""The result of `evaluate`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from tallygram.api.results import FigureFactories, Result
from tallygram.errors import format_quantity
from tallygram.evaluation.analysis_results import Confusion, ConfusionMatrix, ItemDifference
from tallygram.evaluation.readers.summaries import EvaluationInputSummary
from tallygram.evaluation.scores import (
    Comparison,
    SettingValue,
    ShownComparisons,
    SubsetScore,
    SystemScore,
)
from tallygram.report import analysis_tables
from tallygram.report.evaluations import describe_inputs, format_settings, join_distinct, list_notes
from tallygram.report.layout import ReportLayout
from tallygram.report.leaderboard import Leaderboard, build_comparison_table, build_score_table
lazy from tallygram.evaluation.sample_sizes import estimate_required_items
lazy from tallygram.report import evaluation_figures

__all__ = [
    "Comparison",
    "Confusion",
    "ConfusionMatrix",
    "Evaluation",
    "ItemDifference",
    "SubsetScore",
    "SystemScore",
]

# Unless `per_group` or `confusions` is set, the HTML report analyzes only this many best systems.
_DEFAULT_ANALYZED_SYSTEM_COUNT = 3
_MAX_PLOTTED_PAIRS = 100


@dataclass(frozen=True)
class Evaluation(Result):
    """The scores of one or more systems under one metric, and their pairwise comparisons.

    Attributes:
        metric: The metric's name, such as `f1`.
        title: The metric's name for display, such as `macro F1`.
        systems: Each system's score, in input order.
        comparisons: The tests. A pair with an infinite score or no shared item has none.
        conclusion: The sentences that state which differences are significant.
        higher_is_better: The direction of the metric, or None if it has none.
        items: The number of items scored.
        units: The number of independent units: the groups, or else the items.
        interval_unit: What a unit is, such as `sentence` or `group`.
        confidence: The confidence level of the intervals.
        resamples: The number of resamples of a permutation test.
        seed: The seed of the resampling.
        settings: The options that affect the scores.
        version: The version of tallygram that computed the result.
        inputs: The format, rows and columns that were read from each input.
        paired: Whether the systems were scored on the same items, and not in independent runs.
        task_average: How the tasks' scores were averaged, or None if there are no tasks.
        shown_comparisons: The pairs that are printed. None chooses by the number of systems.
        top: The number of best systems that are printed. None prints all.
        differing_items: With error analysis, the 10 items on which two systems differ most.

    Examples:
        >>> from tallygram import evaluate
        >>> result = evaluate("wer", ["a b", "c d"], ["a b", "c x"])
        >>> result.title, result.items, result.systems[0].score
        ('WER', 2, 0.25)
    """

    metric: str
    title: str
    systems: tuple[SystemScore, ...]
    comparisons: tuple[Comparison, ...]
    conclusion: str
    higher_is_better: bool | None
    items: int
    units: int
    interval_unit: str
    confidence: float
    resamples: int
    seed: int
    settings: Mapping[str, SettingValue]
    version: str
    inputs: tuple[EvaluationInputSummary, ...] = ()
    paired: bool = True
    task_average: Literal["macro", "micro"] | None = None
    shown_comparisons: ShownComparisons | None = None
    top: int | None = None
    differing_items: tuple[ItemDifference, ...] = ()

    def estimate_sample_size(self, a: str, b: str, power: float = 0.8) -> int:
        """Return the total number of items needed to show that two systems differ.

        This assumes that the true difference is the observed one, and that further items are like
        these, in groups and tasks of the same kind. The significance level is divided by the
        number of comparisons. An observed difference that is not significant is imprecise, so
        the result is only a rough guide.

        Args:
            a: One system's name.
            b: The other system's name.
            power: The required probability of a significant result.

        Returns:
            The number of items, including those already scored. For unpaired runs, it is the
            number of runs of each system.

        Raises:
            OptionError: The pair was not compared, or has no difference or no standard error, or
                `power` is not between 0.5 and 1.

        Examples:
            >>> from tallygram import evaluate
            >>> systems = {"new": [1, 1, 1, 0, 0] * 10, "old": [1, 0, 0, 1, 0] * 10}
            >>> evaluate("mean", systems).estimate_sample_size("new", "old")
            112
        """
        return estimate_required_items(
            self.systems, self.comparisons, (a, b), self.confidence, power
        )

    def layout(self) -> ReportLayout:
        layout, leaderboard = self._build_main_layout(), self._build_leaderboard()
        tables, sentences = list(layout.tables), list(layout.sentences)
        if self.settings.get("per_group"):
            tables.append(analysis_tables.build_group_table(leaderboard))
            sentences.insert(-1, analysis_tables.GROUP_NOTE)  # Before the conclusion.
        if self.settings.get("confusions") and any(
            system.confusions for system in leaderboard.systems
        ):
            tables.append(analysis_tables.build_confusion_table(leaderboard.systems))
        return ReportLayout(layout.title, tables, sentences)

    def _build_report_sections(self) -> list[ReportLayout]:
        leaderboard = self._build_leaderboard()
        if not (self.settings.get("per_group") or self.settings.get("confusions")):
            leaderboard = leaderboard.select_top(_DEFAULT_ANALYZED_SYSTEM_COUNT)
        sections = analysis_tables.build_analysis_sections(leaderboard, self.differing_items)
        return [self._build_main_layout(), *sections]

    def _build_leaderboard(self) -> Leaderboard:
        baseline = self.settings.get("baseline")
        return Leaderboard(
            metric=self.metric,
            title=self.title,
            confidence=self.confidence,
            systems=sorted(self.systems, key=lambda system: system.rank),
            total_system_count=len(self.systems),
            comparisons=self.comparisons,
            baseline=None if baseline is None else str(baseline),
        ).select_top(self.top)

    def _build_main_layout(self) -> ReportLayout:
        """Return the scores, the comparisons and their sentences, without the error analysis."""
        leaderboard = self._build_leaderboard()
        tables, omissions = [build_score_table(leaderboard)], []
        if pairs := leaderboard.select_comparisons(self.shown_comparisons):
            tables.append(build_comparison_table(leaderboard, pairs))
        if len(leaderboard.systems) < len(self.systems):
            omissions.append(f"Shown: {len(leaderboard.systems)} of {len(self.systems)} systems.")
        if self.shown_comparisons is None and len(pairs) < len(leaderboard.comparisons):
            omissions.append(
                f"Shown: {len(pairs):,} of {len(self.comparisons):,} pairs. --comparisons best or "
                "--comparisons all selects others."
            )
        sentences = [
            *describe_inputs(self.inputs),
            *self._describe_methods(),
            *list_notes(leaderboard.systems),
            *omissions,
            self.conclusion,
        ]
        title = self.title
        heading = title if title.startswith(("chrF", "nDCG")) else title[:1].upper() + title[1:]
        return ReportLayout(heading, tables, sentences)

    def _describe_methods(self) -> list[str]:
        """Return the sentences that name the average, intervals, tests and settings."""
        sentences = []
        if self.task_average is not None:
            task_names = {task.name for system in self.systems for task in system.tasks}
            tasks = format_quantity(len(task_names), "task") if task_names else "the tasks"
            if isinstance(category_count := self.settings.get("task_categories"), int):
                tasks = f"{category_count:,} task categories, each the mean of its tasks"
            sentences.append(
                f"Average: macro, the unweighted mean over {tasks}."
                if self.task_average == "macro"
                else f"Average: micro, over the pooled items of {tasks}."
            )
        if self.settings.get("missing") == "pairwise":
            sentences.append(
                "Each score uses that system's own items, and each test the pair's shared items."
            )
        methods = join_distinct(system.interval_method for system in self.systems)
        units = format_quantity(self.units, self.interval_unit)
        description = f"Intervals: {methods}, taking {units} as independent."
        if tests := [pair.test for pair in self.comparisons]:
            adjustment = ", with Holm adjustment" if len(tests) > 1 else ""
            description += f" Tests: {join_distinct(tests)}{adjustment}."
        if len(self.systems) > 2:
            description += " The rank intervals hold for all systems at once."
        settings = format_settings(self.settings)
        if "paired permutation" in tests or "bootstrap" in methods:
            settings += [format_quantity(self.resamples, "resample"), f"seed {self.seed}"]
        sentences.append(description)
        return [*sentences, f"Settings: {', '.join(settings)}."] if settings else sentences

    def _get_figure_factories(self) -> FigureFactories:
        leaderboard = self._build_leaderboard()
        best_system = leaderboard.systems[0]
        pairs = leaderboard.select_comparisons(self.shown_comparisons)
        if not 0 < len(pairs) <= _MAX_PLOTTED_PAIRS:
            pairs = leaderboard.select_comparisons("all" if leaderboard.baseline else "best")
        factories = {"systems": lambda: evaluation_figures.make_systems_figure(leaderboard)}
        if pairs:
            factories["differences"] = lambda: evaluation_figures.make_differences_figure(
                leaderboard, pairs
            )
        if best_system.groups:
            factories["groups"] = lambda: evaluation_figures.make_groups_figure(leaderboard)
        if (matrix := best_system.confusion_matrix) is not None:
            factories["confusions"] = lambda: evaluation_figures.make_confusion_figure(
                best_system, matrix
            )
        return factories

"""`agreement`: how far annotators agree, with confidence intervals."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, get_args

from tallygram.api.results import FigureFactories, Result
from tallygram.errors import OptionError, format_quantity
from tallygram.evaluation.arguments import (
    parse_allowed_checks,
    validate_paths,
    validate_unused_options,
)
from tallygram.evaluation.rating_scales import ScaleOptions, encode_ratings
from tallygram.evaluation.readers.ratings import read_rating_cells, resolve_rating_sources
from tallygram.evaluation.readers.request import (
    FORMATS,
    ColumnSelection,
    EvaluationRequest,
    ItemFormat,
    ItemSource,
    list_columns,
    parse_conditions,
)
from tallygram.evaluation.readers.summaries import EvaluationInputSummary
from tallygram.report.layout import (
    ReportLayout,
    ReportTable,
    format_decimals,
    format_interval,
    format_percent,
)
from tallygram.stats import agreement as coefficients
from tallygram.stats.agreement import Distance, Level
from tallygram.stats.arguments import validate_choice
from tallygram.stats.intervals import compute_score_interval
from tallygram.stats.ratio import validate_confidence
from tallygram.stats.sufficient_statistics import PROPORTION
lazy from tallygram.report import figures

type AgreementCheck = Literal["group-spelling", "label-variants", "missing-markers", "summary-rows"]

_DEFAULT_WEIGHTS: Mapping[Level, Distance] = frozendict(
    {"nominal": "none", "ordinal": "linear", "interval": "quadratic"}
)
_DECIMAL_COUNT = 4


@dataclass(frozen=True)
class AgreementScore:
    """One coefficient of an `Agreement`.

    Attributes:
        name: The coefficient and its variant, such as `Cohen's kappa, linear weights`.
        score: Its value. Kappa and alpha are NaN if all ratings have the same label.
        interval: Its confidence interval, or None if `score` is NaN.
        interval_method: The method that computed `interval`.

    Examples:
        >>> agreement(["a", "b", "a", "b"], ["a", "b", "b", "b"]).kappa.name
        "Cohen's kappa"
    """

    name: str
    score: float
    interval: tuple[float, float] | None
    interval_method: str


@dataclass(frozen=True)
class Agreement(Result):
    """The result of `agreement`.

    Attributes:
        observed: The fraction of an item's pairs of ratings that are equal, averaged over items.
        kappa: Cohen's kappa for two identified annotators, and otherwise Fleiss' kappa.
        alpha: Krippendorff's alpha.
        level: The level of measurement of the labels.
        weights: How kappa weights a disagreement.
        annotators: The annotators' names. Empty if a long table does not identify them.
        items: The number of items used: those with at least two ratings.
        ratings: The number of ratings of those items.
        missing_ratings: The number of blank or ignored ratings in the input.
        skipped_items: The number of items with fewer than two ratings.
        units: The number of independent units.
        interval_unit: `item`, or `group` if `groups` was set.
        confidence: The confidence level.
        note: A caveat about the coefficients.
        inputs: The format, rows and columns that were read.

    Examples:
        >>> result = agreement([1, 2, 3, 3], [1, 2, 2, None])
        >>> result.items, result.skipped_items
        (3, 1)
    """

    observed: AgreementScore
    kappa: AgreementScore
    alpha: AgreementScore
    level: Level
    weights: Distance
    annotators: tuple[str, ...]
    items: int
    ratings: int
    missing_ratings: int
    skipped_items: int
    units: int
    interval_unit: Literal["item", "group"]
    confidence: float
    note: str | None
    inputs: tuple[EvaluationInputSummary, ...]

    def layout(self) -> ReportLayout:
        rows = [("coefficient", "score", f"{format_percent(self.confidence)} interval")]
        rows += [
            (
                entry.name,
                format_decimals(entry.score, _DECIMAL_COUNT),
                format_interval(entry.interval, _DECIMAL_COUNT, format_decimals),
            )
            for entry in (self.observed, self.kappa, self.alpha)
        ]
        summary = f"{self.ratings:,} ratings of {self.items:,} items"
        summary += f" by {len(self.annotators):,} annotators." if self.annotators else "."
        if self.missing_ratings or self.skipped_items:
            summary += (
                f" Left out: {format_quantity(self.missing_ratings, 'missing rating')}, and "
                f"{format_quantity(self.skipped_items, 'item')} with fewer than two ratings."
            )
        methods = (
            f"Intervals: {self.observed.interval_method} for observed agreement, and a padded "
            f"jackknife for kappa and alpha. They take each of the {self.units:,} "
            f"{self.interval_unit}s as independent, and the annotators as fixed."
        )
        sentences = [summary, methods, *filter(None, [self.note])]
        sentences += [input_summary.describe() for input_summary in self.inputs]
        return ReportLayout("Agreement of annotators", [ReportTable(rows, "<>>")], sentences)

    def _get_figure_factories(self) -> FigureFactories:
        def make_figure() -> figures.ReportFigure:
            error_bars = [
                figures.ErrorBar(entry.name, entry.score, entry.interval)
                for entry in (self.observed, self.kappa, self.alpha)
            ]
            caption = "Kappa and alpha are 0 at chance agreement, and 1 at perfect agreement."
            return figures.make_error_bar_figure(
                "Agreement", caption, error_bars, "agreement", mark_zero=True
            )

        return {"estimates": make_figure}


def agreement(
    *ratings: ItemSource,
    level: Level | None = None,
    weights: Distance | None = None,
    labels: Sequence[str | float] | None = None,
    ignore_label: str | float | Collection[str | float] | None = None,
    lowercase: bool = False,
    columns: ColumnSelection = (),
    by: str | int | None = None,
    id: ColumnSelection | Literal[False] | None = None,
    groups: str | int | None = None,
    where: Mapping[str, object] | Sequence[str] | str | None = None,
    format: ItemFormat | None = None,
    header: bool | None = None,
    encoding: str = "utf-8",
    allow: AgreementCheck | Collection[AgreementCheck] | None = None,
    confidence: float = 0.95,
    seed: int = 0,
    threads: int | None = None,
) -> Agreement:
    """Compute observed agreement, kappa and Krippendorff's alpha, each with an interval.

    A rating that is blank, None or NaN is missing. Items with fewer than two ratings are skipped.

    Args:
        *ratings: Each annotator's labels, as a path, a sequence, a mapping from ids to labels or a
            pandas Series; or a list of those, or a mapping from names to those. Alternatively one
            table, as a path or a data frame, with a column per annotator or a row per rating.
        level: Whether labels are unordered (`nominal`), ordered (`ordinal`), or numbers whose
            differences are meaningful (`interval`). The default is `nominal`, or `ordinal` if
            `labels` is set. Fractional numbers require an explicit level.
        weights: Kappa's penalty for a disagreement. The default is `none` (1 for any) for nominal
            labels, `linear` in their ranks for ordinal ones, and `quadratic` for interval ones.
        labels: All labels of an ordinal scale, in ascending order. Required if they are words.
        ignore_label: The labels that mark a missing rating.
        lowercase: Whether to convert the labels to lower case.
        columns: The annotators' columns in a wide table. In a long table or in each annotator's
            own table, the column of labels.
        by: The column that names each row's annotator, in a long table.
        id: The columns that identify the item. False pairs the inputs by position.
        groups: The column of each item's group, such as its document, in a single table. Groups
            are then the independent units.
        where: The rows to keep, as in `evaluate`.
        format: The format of the input files. None detects it.
        header: Whether a table's first row names its columns. None detects it.
        encoding: The text encoding of the input files.
        allow: The names of input checks to disable.
        confidence: The confidence level of the intervals.
        seed: Accepted as in `evaluate`. It has no effect, because nothing is resampled.
        threads: Accepted as in `evaluate`. The computation uses one thread.

    Returns:
        The three coefficients, and the numbers of items and ratings that they are based on.

    Raises:
        OptionError: An option is invalid, or is needed to choose between columns.
        TextError: A label is malformed or ambiguous, the inputs do not align, or fewer than two
            items have two ratings.
        FileError: A file cannot be read.

    Examples:
        >>> result = agreement(["yes", "no", "yes", "no"], ["yes", "no", "no", "no"])
        >>> result.observed.score, result.kappa.score
        (0.75, 0.5)
    """
    confidence = validate_confidence(confidence)
    validate_unused_options(seed, threads)
    if level is not None:
        level = validate_choice("level", level, _DEFAULT_WEIGHTS)
    elif labels is not None:
        level = "ordinal"
    resolved_level = level or "nominal"
    weights = validate_choice(
        "weights", weights or _DEFAULT_WEIGHTS[resolved_level], list(_DEFAULT_WEIGHTS.values())
    )
    if resolved_level == "nominal" and weights != "none":
        raise OptionError(
            f"weights={weights!r} requires ordered labels. Pass --level ordinal or interval."
        )
    if labels is not None and level != "ordinal":
        raise OptionError(f"labels defines an ordinal scale, but level={level!r}. Omit one.")
    sources = resolve_rating_sources(ratings, is_table=bool(columns or by or id or groups or where))
    validate_paths(sources.values())
    disabled_checks = parse_allowed_checks(allow, get_args(AgreementCheck.__value__))
    request = EvaluationRequest(
        gold=None,
        systems=sources,
        gold_file_system_name="",
        groups=groups,
        format=format and validate_choice("format", format, FORMATS),
        system_columns=list_columns(columns),
        header=header,
        encoding=encoding,
        id_columns=list_columns(id or None),
        uses_ids=id is not False,
        by_column=None if by is None else str(by),
        conditions=parse_conditions(where),
        disabled_checks=disabled_checks,
    )
    if isinstance(ignore_label, str) or not isinstance(ignore_label, Collection):
        ignore_label = [] if ignore_label is None else [ignore_label]
    scale = labels.split(",") if isinstance(labels, str) else labels
    encoded = encode_ratings(
        read_rating_cells(request),
        ScaleOptions(level, scale, list(ignore_label), lowercase, disabled_checks),
    )

    kappa_name, compute_kappa = "Fleiss' kappa", coefficients.compute_fleiss_kappa
    if len(encoded.annotator_names) == 2:
        kappa_name, compute_kappa = "Cohen's kappa", coefficients.compute_cohen_kappa
    kappa = _estimate_coefficient(
        kappa_name if weights == "none" else f"{kappa_name}, {weights} weights",
        partial(compute_kappa, distance=weights),
        encoded.ratings,
        confidence,
    )
    alpha = _estimate_coefficient(
        f"Krippendorff's alpha, {resolved_level}",
        partial(coefficients.compute_alpha, level=resolved_level),
        encoded.ratings,
        confidence,
    )
    statistics = coefficients.compute_observed_statistics(encoded.ratings)
    interval = compute_score_interval(PROPORTION, statistics, confidence)
    note = interval.note
    if math.isnan(alpha.score):
        note = "All ratings have the same label, so kappa and alpha are undefined."
    elif level is None and encoded.is_numeric and len(encoded.ratings.label_values) > 2:
        note = (
            "The labels are numbers, and were treated as unordered classes. If they are a scale, "
            "pass --level ordinal or --level interval."
        )
    return Agreement(
        observed=AgreementScore(
            "observed agreement",
            PROPORTION.score_statistics(statistics),
            interval.limits,
            interval.method,
        ),
        kappa=kappa,
        alpha=alpha,
        level=resolved_level,
        weights=weights,
        annotators=tuple(encoded.annotator_names),
        items=len(encoded.ratings.item_weights),
        ratings=len(encoded.ratings.item_indices),
        missing_ratings=encoded.missing_count,
        skipped_items=encoded.skipped_item_count,
        units=statistics.unit_count,
        interval_unit="item" if groups is None else "group",
        confidence=confidence,
        note=note,
        inputs=tuple(request.inputs),
    )


def _estimate_coefficient(
    name: str,
    compute_coefficient: coefficients.CoefficientFunction,
    ratings: coefficients.Ratings,
    confidence: float,
) -> AgreementScore:
    score, interval = coefficients.estimate_coefficient(compute_coefficient, ratings, confidence)
    return AgreementScore(name, score, interval.limits, interval.method)

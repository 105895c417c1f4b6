"""Validation of the arguments of `evaluate` that do not depend on how the inputs are read."""

import os
from collections.abc import Collection, Iterable, Sequence

from tallygram.errors import OptionError, validate_integer
from tallygram.evaluation.metrics.measurement import Measurement, MetricOptions
from tallygram.evaluation.metrics.registry import CHECKS, METRICS
from tallygram.evaluation.readers.request import EvaluationRequest, ItemSource, is_path
from tallygram.execution.threads import resolve_thread_count
from tallygram.files.reading import validate_readable
from tallygram.stats.arguments import validate_choice


def validate_metric_options(
    metric: str,
    supported_options: Collection[str],
    options: MetricOptions,
    references: Sequence[ItemSource] | None,
) -> None:
    """Raise if an option of another metric is set, or two options conflict."""
    for option, value in (options._asdict() | {"references": references}).items():
        metrics = [name for name, spec in METRICS.items() if option in spec.options]
        if metrics and option not in supported_options and value is not None:
            raise OptionError(f"{option} is for {', '.join(metrics)}, not {metric}. Omit it.")
    if options.average is not None and options.positive is not None:
        raise OptionError(
            f"positive={options.positive!r} scores one class, so it cannot be combined with "
            f"average={options.average!r}. Omit one of them."
        )


def parse_allowed_checks(
    allow: str | Iterable[str] | None, choices: Collection[str] = CHECKS
) -> list[str]:
    """Return the distinct names of the disabled input checks, sorted."""
    if not allow:
        return []
    checks = [allow] if isinstance(allow, str) else allow
    return sorted({validate_choice("allow", check, choices) for check in checks})


def validate_unused_options(seed: int, threads: int | None) -> None:
    """Validate `seed` and `threads` for a computation that is deterministic and single-threaded."""
    validate_integer("seed", seed, 0)
    resolve_thread_count(threads)


def validate_paths(sources: Iterable[ItemSource]) -> None:
    """Raise unless the paths among `sources` are readable, and `-` occurs at most once."""
    paths = [os.fspath(source) for source in sources if is_path(source)]
    if paths.count("-") > 1:
        raise OptionError("Stdin (-) can be read only once. Pass the other input as a file.")
    for path in paths:
        if not os.path.isdir(path):
            validate_readable(path)


def validate_item_options(metric: str, request: EvaluationRequest) -> None:
    """Raise if `missing`, `repeats` or `unpaired` conflicts with `metric` or another option."""
    if request.is_unpaired:
        if metric != "mean":
            raise OptionError(f"unpaired is for mean, not {metric}. Pass each run's score to mean.")
        for name in ("groups", "tasks", "missing"):
            if getattr(request, name) is not None:
                raise OptionError(f"unpaired runs have no shared items, so omit {name}.")
    score_metrics = [name for name, spec in METRICS.items() if spec.has_score_items]
    for option, is_set in [
        ("missing='zero'", request.missing == "zero"),
        ("repeats", request.repeats),
    ]:
        if is_set and metric not in score_metrics:
            raise OptionError(f"{option} is for {', '.join(score_metrics)}, not {metric}. Omit it.")


def rename_systems(measurement: Measurement, names: Sequence[str]) -> Measurement:
    """Return `measurement` with the systems' names replaced by `names`, in order."""
    systems = measurement.systems
    names = list(map(str, [names] if isinstance(names, str | int) else names))
    if not len(set(names)) == len(names) == len(systems):
        raise OptionError(
            f"The systems are {', '.join(systems)}, but the names are "
            f"{names!r:.200}. Pass each system a --name of its own."
        )
    return measurement._replace(systems=dict(zip(names, systems.values(), strict=True)))


def resolve_system_name(parameter: str, value: str, systems: Collection[str]) -> str:
    """Return the system that `value` identifies by name, path, or file name without suffix."""
    stem_matches = [name for name in systems if os.path.splitext(name)[0] == value]
    candidates = [value, os.path.basename(value)]
    if len(stem_matches) == 1:
        candidates += stem_matches
    for name in candidates:
        if name in systems:
            return name
    raise OptionError(
        f"{parameter}: no system is named {value!r}. Choose from {', '.join(systems)}."
    )


def apply_direction(measurement: Measurement, lower_is_better: bool) -> Measurement:
    """Return `measurement` with its direction set, unless that contradicts the metric's own."""
    if not lower_is_better:
        return measurement
    if measurement.higher_is_better:
        raise OptionError(
            f"lower_is_better contradicts {measurement.title}, for which higher is better. Omit it."
        )
    return measurement._replace(higher_is_better=False)

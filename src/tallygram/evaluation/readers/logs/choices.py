"""Choosing each task's metric, and checking that its rows belong to one filter and one split."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from shlex import quote
from typing import NamedTuple

from tallygram.errors import OptionError, emit_warning
from tallygram.evaluation.readers.logs.runs import LogRun
from tallygram.evaluation.readers.request import EvaluationRequest
from tallygram.files.table import format_names

# The rows of one task are never pooled over these columns by default. Each lm-eval filter scores
# every item again, and HELM reports its splits separately.
VARIANT_COLUMNS = ("filter", "split")

_MAX_LISTED_CHOICE_COUNT = 30


class TaskContent(NamedTuple):
    """What the selected rows of one task offer, over all systems."""

    runs: list[LogRun]
    variants: dict[str, None]  # The conditions `COLUMN=VALUE` of `VARIANT_COLUMNS` that occur.

    @property
    def value_names(self) -> list[str]:
        return list(dict.fromkeys(name for run in self.runs for name in run.value_names))

    def has_value(self, name: str) -> bool:
        """Return whether a run has a mean metric, or another non-empty column, called `name`."""
        return any(
            name not in run.non_mean_names
            and any(cell is not None for cell in run.columns.get(name, ()))
            for run in self.runs
        )


def choose_values(
    tasks: dict[str, TaskContent], request: EvaluationRequest
) -> dict[str, list[str]]:
    """Return the columns to average for each task that has any, or raise with the choices.

    If every task has all the columns that `value` names, each is a separate system. Otherwise each
    task uses the first of them that it has.
    """
    requested_names = list(dict.fromkeys(request.system_columns))
    values = {
        task: list(filter(content.has_value, requested_names))
        if requested_names
        else content.value_names
        for task, content in tasks.items()
    }
    if not requested_names and not any(values.values()):
        raise _make_absent_value_error(None, tasks.values(), request)
    for name in requested_names:
        if not any(name in names for names in values.values()):
            raise _make_absent_value_error(name, tasks.values(), request)
    skipped_tasks = [task for task, names in values.items() if not names]
    values = {task: names for task, names in values.items() if names}
    if requested_names and any(names != requested_names for names in values.values()):
        values = {task: names[:1] for task, names in values.items()}
    needs_value = not requested_names and any(len(names) > 1 for names in values.values())
    if needs_value or any(len(tasks[task].variants) > 1 for task in values):
        raise _make_choice_error(tasks, values, needs_value)
    if skipped_tasks:
        metrics = format_names(requested_names) if requested_names else "a metric that is a mean"
        emit_warning(
            f"Skipped the tasks without {metrics}: {format_names(skipped_tasks, 100)}. Repeat "
            "--value to add a task's own metric, or select tasks with --where task=NAME."
        )
    return values


def _make_absent_value_error(
    name: str | None, tasks: Collection[TaskContent], request: EvaluationRequest
) -> OptionError:
    runs = [run for content in tasks for run in content.runs]
    non_mean_names = list(dict.fromkeys(other for run in runs for other in run.non_mean_names))
    mean_names = list(dict.fromkeys(other for run in runs for other in run.value_names))
    if name in non_mean_names or (name is None and non_mean_names):
        cause = (
            f"the harness does not compute {format_names([name] if name else non_mean_names)} as a "
            "mean of per-item scores"
        )
    else:
        cause = "no sample has a score" + (f" named {name!r:.60}" if name else "")
    remedy = (
        f"Pass --value with one of {format_names(mean_names)}."
        if mean_names
        else "Score the logged outputs with a metric such as f1, bleu or perplexity, or run the "
        "harness again."
    )
    if request.conditions:
        remedy += " Only the rows that --where keeps count. A task without filters has filter=none."
    location = runs[0].source + (f" and {len(runs) - 1:,} other logs" if len(runs) > 1 else "")
    return OptionError(f"{location}: {cause}. {remedy}")


def _make_choice_error(
    tasks: dict[str, TaskContent], values: dict[str, list[str]], needs_value: bool
) -> OptionError:
    """Return an error that lists each combination of options that leaves one choice per task."""
    ambiguous_names = {
        name for task, names in values.items() if len(tasks[task].variants) > 1 for name in names
    }
    tasks_by_choice = defaultdict[str, set[str]](set)
    for task, names in values.items():
        for name in names:
            value_option = [f"--value {quote(name)}"] if needs_value else []
            needs_variant = name in ambiguous_names or not needs_value
            for variant in (needs_variant and tasks[task].variants) or [None]:
                variant_option = [f"--where {quote(variant)}"] if variant else []
                tasks_by_choice[" ".join(value_option + variant_option)].add(task)
    choices = [
        choice + (f" ({len(names)} of {len(values)} tasks)" if len(names) < len(values) else "")
        for choice, names in tasks_by_choice.items()
        if choice
    ]
    choices.sort(key=lambda choice: "split=valid" in choice)  # Papers report the test split.
    if len(choices) > _MAX_LISTED_CHOICE_COUNT:
        choices[_MAX_LISTED_CHOICE_COUNT:] = ["another such combination"]
    message = f"The logs have several scores for a task. Pass {' or '.join(choices)}."
    if max(map(len, tasks_by_choice.values())) < len(values):
        options = _cover_tasks(list(values.values()), "--value") if needs_value else []
        if ambiguous_names:
            options += _cover_tasks([list(tasks[task].variants) for task in values], "--where")
        message += f" Options may be repeated to cover all tasks: {' '.join(options)}"
    return OptionError(message)


def _cover_tasks(task_choices: Sequence[Sequence[str]], flag: str) -> list[str]:
    """Return options that select a choice for each task. Tasks with fewer choices decide first."""
    selected: list[str] = []
    for choices in sorted(task_choices, key=len):
        if choices and set(selected).isdisjoint(choices):
            selected.append(choices[0])
    return [f"{flag} {quote(choice)}" for choice in selected]

"""Reducing each run in evaluation harness logs to one score, for the `unpaired` option."""

from collections import Counter, defaultdict

import numpy as np

from tallygram.errors import OptionError, TextError
from tallygram.evaluation.readers.items import Items, factorize_values
from tallygram.evaluation.readers.logs.run_rows import RunRows, get_item_ids
from tallygram.evaluation.readers.request import EvaluationRequest


def score_runs(parts: dict[str, list[RunRows]], request: EvaluationRequest) -> dict[str, Items]:
    """Return each system's run scores: the mean over a run's items, or over its tasks' means."""
    if request.repeats:
        raise OptionError("unpaired takes each run in the logs as one score, so omit repeats.")
    runs_by_system = {system: _group_logs_by_run(logs) for system, logs in parts.items()}
    first_run = next(iter(runs_by_system.values()))[0]
    expected_items = _collect_items(first_run, request)
    for system, runs in runs_by_system.items():
        if len(runs) < 2:
            raise OptionError(
                f"unpaired needs at least 2 runs of each system, but {system} has 1. Pass one "
                "directory per system with the logs of all its runs, or remove --unpaired to "
                "compare single runs item by item."
            )
        for run in runs:
            if differing_items := expected_items ^ _collect_items(run, request):
                task, item_id = min(differing_items)
                raise TextError(
                    f"The runs in {first_run[0].run.source} and {run[0].run.source} scored "
                    f"different items, such as {item_id!r:.60} of {task or 'the task'}, so their "
                    "means are not comparable. Select complete runs or tasks with --where."
                )
    return {
        system: Items(f"the runs of {system}", [_score_run(run, request) for run in runs])
        for system, runs in runs_by_system.items()
    }


def _group_logs_by_run(logs: list[RunRows]) -> list[list[RunRows]]:
    """Return the logs of each run. A model's n-th run consists of its n-th log of each task."""
    runs, log_counts = defaultdict[tuple[str, int], list[RunRows]](list), Counter[tuple[str, str]]()
    for rows in sorted(logs, key=lambda rows: rows.run.name):
        log_counts[key := (rows.run.model, rows.run.task)] += 1
        runs[rows.run.model, log_counts[key]].append(rows)
    return list(runs.values())


def _collect_items(run: list[RunRows], request: EvaluationRequest) -> set[tuple[str, str]]:
    return {(rows.run.task, item_id) for rows in run for item_id in get_item_ids(rows, request)}


def _score_run(run: list[RunRows], request: EvaluationRequest) -> float:
    item_means_by_task = []
    for rows in run:
        item_indices = factorize_values(get_item_ids(rows, request))[0]
        item_sums = np.bincount(item_indices, rows.scores[rows.indices])
        item_means_by_task.append(item_sums / np.bincount(item_indices))
    if request.average == "micro":
        return float(np.concatenate(item_means_by_task).mean())
    return float(np.mean([item_means.mean() for item_means in item_means_by_task]))

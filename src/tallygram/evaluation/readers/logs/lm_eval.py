"""lm-evaluation-harness: `samples_TASK_TIME.jsonl`, and the `results_TIME.json` beside it."""

import math
import os
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from tallygram.evaluation.readers.logs.lm_eval_samples import read_samples
from tallygram.evaluation.readers.logs.runs import LogOptions, LogRun, read_companion
from tallygram.evaluation.readers.numbers import is_numeric, parse_number
from tallygram.files.reading import InputStream

_SAMPLES_NAME = re.compile(r"samples_(?P<task>.+)_(?P<time>\d{4}-\d\d-\d\dT[\d.:-]*\d)\.jsonl")
# The harness's aggregations other than the mean. `perplexity` and `bypass` are also metric names.
_NON_MEAN_AGGREGATIONS = (
    *("median", "perplexity", "weighted_perplexity", "bits_per_byte", "f1", "matthews_corrcoef"),
    *("bleu", "chrf", "ter", "brier_score", "bypass"),
)
_ROUNDING_TOLERANCE = 1e-3  # A custom aggregation may round the mean that it reports.


class _TaskConfig(msgspec.Struct):
    metric_list: list[dict[str, Any]] | None = None
    filter_list: Any = None
    num_fewshot: Any = None
    generation_kwargs: Any = None


class _ItemCounts(msgspec.Struct):
    original: int | None = None
    effective: int | None = None  # After `--limit`.


class _Results(msgspec.Struct):
    model_name: str | None = None
    results: dict[str, dict[str, Any]] = {}  # By task, then by `METRIC,FILTER`.
    config: dict[str, Any] = {}
    chat_template_sha: Any = None
    system_instruction_sha: Any = None
    configs: dict[str, _TaskConfig] = {}
    group_subtasks: dict[str, list[str]] = {}
    higher_is_better: dict[str, dict[str, bool | None] | None] = {}
    item_counts: dict[str, _ItemCounts] = msgspec.field(name="n-samples", default_factory=dict)


def has_signature(head: bytes) -> bool:
    """Return whether a file that starts with `head` is a samples file."""
    first_line, line_end, _ = head.lstrip().partition(b"\n")
    # A long document may fill all of `head`.
    keys = [b"doc_id", b"doc", *([b"resps", b"filtered_resps"] if line_end else [])]
    return first_line.startswith(b"{") and all(b'"%b":' % key in first_line for key in keys)


def read_run(source: InputStream, options: LogOptions) -> LogRun:
    """Read a samples file, and the results file with the same time if there is one."""
    model, task, time, results = "", "", "", _Results()
    if match := _SAMPLES_NAME.match(os.path.basename(source.name)):
        task, time = match["task"], match["time"]
        results = read_companion(source.name, f"results_{time}.json", _Results) or results
        directory_name = os.path.basename(os.path.dirname(os.path.abspath(source.name)))
        model = results.model_name or directory_name.replace("__", "/")
    samples = read_samples(source, options)
    columns, config = samples.columns, results.configs.get(task, _TaskConfig())
    if not any(columns["filter"]):
        columns["filter"] = _infer_filters(columns["doc_id"], config)
    aggregations = {
        str(entry.get("metric")): entry.get("aggregation") for entry in config.metric_list or ()
    }
    non_mean_names = [
        name
        for name in samples.metric_names
        if name in ("perplexity", "bypass")
        or aggregations.get(name) in _NON_MEAN_AGGREGATIONS
        or not _has_scalar_scores(columns[name])
        or (
            aggregations.get(name) not in (None, "mean")
            and _differs_from_reported_score(name, columns, task, results)
        )
    ]
    truncation_warning = f"{source.name}: the file ends within a record, which is skipped."
    return LogRun(
        source.name,
        "lm-eval",
        model,
        task,
        time or source.name,
        columns,
        [name for name in samples.metric_names if name not in non_mean_names],
        item_hashes=samples.concatenate_hashes(),
        task_groups=_find_task_groups(task, results.group_subtasks),
        task_size=results.item_counts.get(task, _ItemCounts()).original,
        non_mean_names=non_mean_names,
        higher_is_better=results.higher_is_better.get(task) or {},
        warnings=[truncation_warning] if samples.is_truncated else [],
        settings=_collect_settings(results, config),
        invocation_tasks=list(results.configs),
    )


def _collect_settings(results: _Results, config: _TaskConfig) -> dict[str, Any]:
    """Return `LogRun.settings`: the model's arguments, the prompt's options and the seeds."""
    arguments = results.config.get("model_args")
    if isinstance(arguments, str):
        arguments = dict(argument.partition("=")[::2] for argument in arguments.split(","))
    return {
        **(arguments if isinstance(arguments, dict) else {}),
        **(config.generation_kwargs if isinstance(config.generation_kwargs, dict) else {}),
        **{name: value for name, value in results.config.items() if name.endswith("_seed")},
        "num_fewshot": config.num_fewshot,
        "chat_template_sha": results.chat_template_sha,
        "system_instruction_sha": results.system_instruction_sha,
    }


def _differs_from_reported_score(
    metric: str, columns: dict[str, list[Any]], task: str, results: _Results
) -> bool:
    """Return whether the harness's score for a complete run is not the mean or its percentage."""
    filters = np.array(columns["filter"], object)
    scores = np.array(list(map(parse_number, columns[metric])))
    for filter_name in dict.fromkeys(columns["filter"]):
        reported_score = results.results.get(task, {}).get(f"{metric},{filter_name}")
        filter_scores = scores[filters == filter_name]
        is_complete = len(filter_scores) == results.item_counts.get(task, _ItemCounts()).effective
        if is_complete and isinstance(reported_score, float) and np.isfinite(filter_scores).all():
            mean = filter_scores.mean()
            if not any(
                math.isclose(reported_score / scale, mean, abs_tol=_ROUNDING_TOLERANCE)
                for scale in (1, 100)
            ):
                return True
    return False


def _has_scalar_scores(cells: list[Any]) -> bool:
    """Return whether `cells` are numbers. The harness writes some NumPy scalars as strings."""
    cell_types = set(map(type, cells))
    return cell_types.isdisjoint((list, dict)) and (str not in cell_types or is_numeric(cells))


def _infer_filters(document_ids: Sequence[Any], config: _TaskConfig) -> list[str]:
    """Return each row's filter for version 0.4.5, which writes a document once for each filter.

    The n-th row of a document belongs to the n-th filter of `config`, or is named `n` without one.
    """
    entries = config.filter_list if isinstance(config.filter_list, list) else []
    names = [str(entry.get("name")) for entry in entries if isinstance(entry, dict)]
    if len(set(document_ids)) == len(document_ids):
        return [names[0] if names else "none"] * len(document_ids)
    filters, row_counts = [], Counter[Any]()
    for document_id in document_ids:
        index = row_counts[document_id]
        filters.append(names[index] if index < len(names) else str(index + 1))
        row_counts[document_id] += 1
    return filters


def _find_task_groups(task: str, subtasks: dict[str, list[str]]) -> list[str]:
    """Return the groups that contain `task` directly or indirectly, outermost first."""
    parents = {child: group for group, children in subtasks.items() for child in children}
    groups: list[str] = []
    while task in parents:
        groups.insert(0, task := parents.pop(task))
    return groups

"""HELM: `per_instance_stats.json`, and the `run_spec.json` beside it."""

import os
import re
from typing import Any

import msgspec

from tallygram.evaluation.readers.logs.runs import LogOptions, LogRun, read_companion
from tallygram.files.json_rows import read_json_document
from tallygram.files.reading import InputStream
from tallygram.files.table import validate_column_count

_START = re.compile(rb'\s*\[\s*\{\s*"instance_id":')
_MODEL_ARGUMENT = re.compile(r"(?<=[:,])model(_deployment)?=[^,]*,?")
# Statistics that describe a request and not its quality. `--value` can still select them.
_METADATA_STATISTIC = re.compile(
    r"(num|training|inference|finish_reason)_.*|batch_size|prompt_truncated|max_prob|logprob"
)


class _StatisticName(msgspec.Struct):
    name: str
    split: str | None = None
    sub_split: str | None = None


class _HelmStatistic(msgspec.Struct):
    name: _StatisticName
    mean: float | None = None  # Absent if the count is 0.


class _Instance(msgspec.Struct):
    instance_id: str | int
    train_trial_index: int
    stats: list[_HelmStatistic]
    perturbation: dict[str, Any] | None = None


class _AdapterSpecification(msgspec.Struct):
    model: str = ""


class _RunSpecification(msgspec.Struct):
    name: str
    adapter_spec: _AdapterSpecification


def has_signature(head: bytes) -> bool:
    """Return whether a file that starts with `head` holds HELM's per-instance statistics."""
    keys = (b'"train_trial_index":', b'"stats":', b'"count":')
    return _START.match(head) is not None and all(key in head for key in keys)


def read_run(source: InputStream, options: LogOptions) -> LogRun:
    """Read a row for each instance, trial and perturbation, with a column for each statistic."""
    # HELM writes a separate entry for each metric class, so entries with equal keys are merged.
    rows: dict[tuple[Any, ...], dict[str, Any]] = {}
    for instance in read_json_document(source, options.encoding, list[_Instance]):
        perturbation = instance.perturbation or {}
        key = (instance.instance_id, instance.train_trial_index, str(perturbation))
        row = rows.setdefault(key, {})
        for statistic in instance.stats:
            if statistic.mean is not None:
                row[statistic.name.name] = statistic.mean
            row |= {"split": statistic.name.split, "sub_split": statistic.name.sub_split}
        row["instance_id"], row["train_trial_index"] = key[:2]
        row["perturbation"] = str(perturbation.get("name", "none"))
    key_names = ["instance_id", "train_trial_index", "split", "sub_split", "perturbation"]
    names = list(dict.fromkeys([*key_names, *(name for row in rows.values() for name in row)]))
    validate_column_count(source.name, len(names))
    model = task = ""
    if specification := read_companion(source.name, "run_spec.json", _RunSpecification):
        model = specification.adapter_spec.model
        task = _MODEL_ARGUMENT.sub("", specification.name).rstrip(":,")
    return LogRun(
        source.name,
        "helm",
        model,
        task,
        os.path.dirname(source.name) or source.name,
        {name: [row.get(name) for row in rows.values()] for name in names},
        [name for name in names[len(key_names) :] if not _METADATA_STATISTIC.fullmatch(name)],
    )

"""tau-bench: an array with the reward and the trajectory of each trial."""

import re
from typing import Any

import msgspec

from tallygram.evaluation.readers.logs.runs import LogOptions, LogRun, extract_fields
from tallygram.files.json_rows import read_json_document
from tallygram.files.reading import InputStream

_START = re.compile(rb'\s*\[\s*\{\s*"task_id":\s*\d+,\s*"reward":\s*[^,]+,\s*"info":')
_DOMAIN = re.compile(r"(?<![a-z])(airline|retail)(?![a-z])(?!.*/)")


class _Information(msgspec.Struct):
    task: Any = None
    error: Any = None


class _Trial(msgspec.Struct):
    task_id: int
    reward: float
    info: _Information
    trial: int = 0


def has_signature(head: bytes) -> bool:
    """Return whether a file that starts with `head` holds tau-bench's results."""
    return _START.match(head) is not None


def read_run(source: InputStream, options: LogOptions) -> LogRun:
    """Read the trials. A crashed trial keeps the reward of 0 that tau-bench assigns to it."""
    trials = read_json_document(source, options.encoding, list[_Trial])
    columns: dict[str, list[Any]] = {
        "task_id": [trial.task_id for trial in trials],
        "trial": [trial.trial for trial in trials],
        "reward": [trial.reward for trial in trials],
        "error": [trial.info.error is not None for trial in trials],
    }
    field_names = [name for name in options.field_names if name not in columns]
    columns |= extract_fields([trial.info.task for trial in trials], field_names, "info.task")
    # Each domain numbers its tasks from 0, so the domain is needed to pair files correctly.
    domain = _DOMAIN.search(source.name)
    task = domain[1] if domain else ""
    return LogRun(source.name, "tau-bench", "", task, source.name, columns, ["reward"])


def remove_domain(file_name: str) -> str:
    """Return the system's part of a file name: `gpt-4o` for `gpt-4o-airline.json`."""
    stem = re.sub(r"\.json(\.\w+)?$", "", file_name)
    return re.sub(rf"[-_./]?{_DOMAIN.pattern}", "", stem).strip("-_.")

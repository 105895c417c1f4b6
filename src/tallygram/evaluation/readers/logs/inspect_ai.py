"""Inspect: `.eval` archives and `.json` logs."""

import io
import os
import re
from collections.abc import Sequence
from typing import Any

import msgspec

from tallygram.errors import TextError
from tallygram.evaluation.readers.logs.runs import LogOptions, LogRun, extract_fields, hash_items
from tallygram.files.json_rows import decode_json, read_json_document
from tallygram.files.reading import InputStream
from tallygram.files.table import validate_column_count
lazy from tallygram.files.archives import ZipArchive

_ZIP_MAGIC = b"PK\x03\x04"
# An object whose first nested value is `eval`, whether its keys are in Inspect's order or sorted.
_JSON_START = re.compile(rb'\s*\{(\s*"(version|status)":[^,{]+,)*\s*"eval":\s*\{')
_JOURNAL_SUMMARY = re.compile(r"_journal/summaries/(\d{1,9})\.json")
_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}  # Correct, partial, incorrect, no answer.
_BOOLEANS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_HASHED_INPUT_LENGTH = 200  # Summaries may shorten a long input, and change its white space.


class _Score(msgspec.Struct):
    value: Any = None


class _InspectSample(msgspec.Struct):
    id: int | str
    epoch: int = 1
    input: Any = None
    scores: dict[str, _Score] | None = None
    metadata: dict[str, Any] | None = None
    error: Any = None


class _Dataset(msgspec.Struct):
    samples: int | None = None


class _Config(msgspec.Struct):
    epochs: int | None = None
    epochs_reducer: list[str] | None = None


class _Specification(msgspec.Struct):
    task: str
    model: str
    created: str = ""
    task_id: str = ""
    task_args: dict[str, Any] = {}
    model_args: dict[str, Any] = {}
    model_generate_config: dict[str, Any] = {}
    solver: Any = None
    dataset: _Dataset = msgspec.field(default_factory=_Dataset)
    config: _Config = msgspec.field(default_factory=_Config)


class _Log(msgspec.Struct):
    eval: _Specification
    status: str = "started"
    samples: list[_InspectSample] | None = None


def has_signature(head: bytes) -> bool:
    """Return whether a file that starts with `head` is an Inspect log."""
    if head.startswith(_ZIP_MAGIC):
        return re.search(rb"_journal/start\.json|header\.json|_epoch_\d+\.json", head) is not None
    return _JSON_START.match(head) is not None and b'"task":' in head and b'"model":' in head


def read_run(source: InputStream, options: LogOptions) -> LogRun:
    """Read a log, with a value column for each scorer, or for each key of a scorer's mapping."""
    if source.head.startswith(_ZIP_MAGIC):
        log = _read_archive(source)
    else:
        log = read_json_document(source, options.encoding, _Log)
    specification = log.eval
    # A later record of a sample replaces an earlier one.
    samples = list({(sample.id, sample.epoch): sample for sample in log.samples or ()}.values())
    scores = [_flatten_scores(sample.scores or {}) for sample in samples]
    score_names = list(dict.fromkeys(name for row in scores for name in row))
    validate_column_count(source.name, len(score_names))
    metadata = [sample.metadata for sample in samples]
    columns: dict[str, list[Any]] = {
        "id": [sample.id for sample in samples],
        "epoch": [sample.epoch for sample in samples],
        "error": [sample.error is not None for sample in samples],
    }
    for name in score_names:
        columns.setdefault(name, [row.get(name) for row in scores])
    field_names = [name for name in options.field_names if name not in columns]
    columns |= extract_fields(metadata, field_names, "metadata")
    list_names = [name for name in score_names if list in map(type, columns[name])]
    inputs = [
        " ".join(sample.input.split())[:_HASHED_INPUT_LENGTH]
        if isinstance(sample.input, str)
        else None
        for sample in samples
    ]
    return LogRun(
        source.name,
        "inspect",
        specification.model,
        specification.task,
        f"{specification.created}_{specification.task_id or os.path.basename(source.name)}",
        columns,
        [name for name in score_names if name not in list_names],
        item_hashes=hash_items(inputs),
        task_size=specification.dataset.samples,
        non_mean_names=list_names,
        warnings=_list_warnings(log, samples, source.name),
        settings={"solver": specification.solver}
        | specification.model_args
        | specification.model_generate_config
        | specification.task_args,
    )


def _read_archive(source: InputStream) -> _Log:
    """Read the header and the sample summaries; of an unfinished run, those in its journal."""
    archive = ZipArchive(source.mappable_file or io.BytesIO(b"".join(source.chunks)), source.name)

    def read_member(name: str, document_type: Any) -> Any:
        return decode_json(archive.read_member(name), f"{source.name}: {name}", 1, document_type)

    header_names = [
        name for name in ("header.json", "_journal/start.json") if name in archive.names
    ]
    if not header_names:
        raise TextError(
            f"{source.name}: the archive has no header.json. Pass an Inspect .eval log."
        )
    log: _Log = read_member(header_names[0], _Log)
    journal = {
        int(match[1]): match[0] for match in map(_JOURNAL_SUMMARY.fullmatch, archive.names) if match
    }
    summary_names = [journal[number] for number in sorted(journal)]
    if "summaries.json" in archive.names:
        summary_names = ["summaries.json"]
    log.samples = [
        sample for name in summary_names for sample in read_member(name, list[_InspectSample])
    ]
    if not log.samples:
        sample_names = [name for name in archive.names if re.fullmatch(r"samples/.*\.json", name)]
        log.samples = [read_member(name, _InspectSample) for name in sample_names]
    return log


def _flatten_scores(scores: dict[str, _Score]) -> dict[str, Any]:
    """Return a sample's values by name: `SCORER`, or `SCORER.KEY` for a mapping."""
    values: dict[str, Any] = {}
    for scorer, score in scores.items():
        if isinstance(score.value, dict):
            values |= {f"{scorer}.{key}": _convert_grade(cell) for key, cell in score.value.items()}
        elif score.value == score.value:  # NaN marks an unscored sample, for a mapping too.
            values[scorer] = _convert_grade(score.value)
    return values


def _convert_grade(value: Any) -> Any:
    """Return the number for one of Inspect's grades, and any other value unchanged."""
    if isinstance(value, str):
        return _GRADES.get(value, _BOOLEANS.get(value.lower(), value))
    return value


def _list_warnings(log: _Log, samples: Sequence[_InspectSample], source: str) -> list[str]:
    warnings, config = [], log.eval.config
    if log.status != "success":
        warnings.append(f"{source}: the run did not finish (status {log.status!r:.40}).")
    expected_count = (config.epochs or 1) * len({sample.id for sample in samples})
    if len(samples) < expected_count:
        warnings.append(
            f"{source}: {expected_count - len(samples):,} of the {expected_count:,} epochs of its "
            "items are not in the log."
        )
    if (config.epochs or 1) > 1 and config.epochs_reducer and "mean" not in config.epochs_reducer:
        warnings.append(
            f"{source}: Inspect reduced the epochs by {', '.join(config.epochs_reducer):.100}. "
            "Here the metric reduces them: mean, pass-at-k or pass-all-k."
        )
    return warnings

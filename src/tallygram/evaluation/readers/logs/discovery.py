"""Finding the logs among the inputs and in directories, and naming the system of each."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple

from tallygram.errors import TextError, emit_warning
from tallygram.evaluation.readers.item_files import ItemFile
from tallygram.evaluation.readers.logs import helm, inspect_ai, lm_eval, tau_bench
from tallygram.evaluation.readers.logs.runs import LogOptions, LogRun
from tallygram.evaluation.readers.request import EvaluationRequest, ItemSource, is_path
from tallygram.files.directories import DATA_SUFFIXES, list_data_files, validate_distinct_files
from tallygram.files.reading import is_shareable, open_input
from tallygram.files.rows import decode_head
from tallygram.files.table import format_names

_FORMATS = (lm_eval, inspect_ai, helm, tau_bench)
_LM_EVAL_RESULTS = re.compile(r"results_(\d{4}-\d\d-\d\dT[\d.:-]*\d)\.json(\.\w+)?")
# Files without per-item scores that Inspect and HELM write beside their logs.
_COMPANION = re.compile(
    r"(logs|listing|eval-set|run_specs?|scenario|scenario_state|stats|instances|runs|summary|groups"
    r"|groups_metadata|runs_to_run_suites|costs|schema|display_(predictions|requests))\.json(\.\w+)?"
)


class FoundInputs(NamedTuple):
    """The inputs of an evaluation, with each directory replaced by its files."""

    runs: dict[str, list[LogRun]]  # By system name.
    other_sources: dict[str, ItemSource]  # The inputs that are not logs, by system name.


class _Argument(NamedTuple):
    """One input of the call, which is a file or a directory, and the runs found in it."""

    name: str
    path: str
    is_directory: bool
    runs: list[LogRun]


def find_logs(request: EvaluationRequest, options: LogOptions) -> FoundInputs:
    """Read every log among `request.systems`. With `request.format`, no file is a log."""
    arguments, other_sources, companion_paths = [], {}, []
    for name, source in request.systems.items():
        if not is_path(source):
            other_sources[name] = source
            continue
        is_directory = os.path.isdir(path := os.fspath(source))
        runs, other_files = [], {}
        for file_path in _list_files(path) if is_directory else [path]:
            if _is_companion(file_path) and (is_directory or len(request.systems) > 1):
                companion_paths.append(file_path)
            elif request.format:
                other_files[file_path] = file_path
            elif isinstance(content := _read_file(file_path, options), LogRun):
                runs.append(content)
            else:
                other_files[file_path] = content
        if runs:
            runs = _add_absent_task_warnings(runs) if is_directory else runs
            arguments.append(_Argument(name, path, is_directory, runs))
            if other_files:
                emit_warning(
                    "Skipped the files that are not logs of lm-eval, Inspect, HELM or tau-bench: "
                    f"{format_names(list(other_files), 200)}. Pass such a file to score it."
                )
        elif is_directory:
            prefix = f"{name}/" if len(request.systems) > 1 else ""
            other_sources |= {
                prefix + os.path.relpath(file, path): other_files[file] for file in other_files
            }
        elif other_files:
            other_sources[name] = other_files[path]
    if not arguments and not any(map(os.path.isdir, filter(is_path, request.systems.values()))):
        # Without a log, a name such as stats.json is the user's own file.
        _validate_not_results(list(map(os.fspath, filter(is_path, request.systems.values()))))
        sources = {name: other_sources.get(name, path) for name, path in request.systems.items()}
        return FoundInputs({}, sources)
    _report_results_without_samples(companion_paths, arguments, has_inputs=bool(other_sources))
    systems = _group_runs_by_system(arguments, request)
    return FoundInputs(
        systems if request.has_system_names else _merge_domains(systems), other_sources
    )


def _list_files(directory: str) -> list[str]:
    """Return the data files below `directory`, without HumanEval's samples that have results."""
    # lm-evaluation-harness names the directory of the model ./a/b `.__a__b`, and of /a `__a`.
    paths = list_data_files(
        directory, (*DATA_SUFFIXES, ".eval"), hidden_name=r"(?!.*__)[._].*"
    ).data_paths
    validate_distinct_files(paths)
    scored_paths = {path.rpartition("_results.jsonl")[0] for path in paths}
    return [path for path in paths if not scored_paths & {path, os.path.splitext(path)[0]}]


def _is_companion(path: str) -> bool:
    name = os.path.basename(path)
    return bool(_LM_EVAL_RESULTS.fullmatch(name) or _COMPANION.fullmatch(name))


def _read_file(path: str, options: LogOptions) -> LogRun | ItemSource:
    """Return the run in a log. For another file, return a source that reads it from the start."""
    with ExitStack() as stack:
        source = stack.enter_context(open_input(path))
        is_archive = source.head.startswith(b"PK")
        head = source.head if is_archive else decode_head(source, options.encoding)
        for log_format in _FORMATS:
            if log_format.has_signature(head):
                run: LogRun = log_format.read_run(source, options)
                run.add_setting_columns(options.field_names)
                return run
        if is_shareable(path):
            return path
        return ItemFile(path, options.encoding, open_stream=(source, stack.pop_all()))


def _add_absent_task_warnings(runs: list[LogRun]) -> list[LogRun]:
    """Return `runs` with a warning of the tasks that were run with them, but have no log."""
    logged_tasks = {(run.name, run.task) for run in runs}
    result = []
    for run in runs:
        absent_tasks = [
            task for task in run.invocation_tasks if (run.name, task) not in logged_tasks
        ]
        warnings = list(run.warnings)
        if absent_tasks:
            warnings.append(
                f"The run {run.name} of {run.model} has no samples for the tasks "
                f"{format_names(absent_tasks, 100)}, so no score includes them."
            )
        result.append(run._replace(warnings=warnings))
    return result


def _validate_not_results(paths: list[str]) -> None:
    for path in paths:
        if _LM_EVAL_RESULTS.fullmatch(os.path.basename(path)):
            raise TextError(
                f"{path} has the totals of lm-evaluation-harness, but intervals need each item's "
                "score. Pass the samples_*.jsonl files or their directory. The harness writes them "
                "if it is run with --log_samples."
            )


def _report_results_without_samples(
    companion_paths: list[str], arguments: list[_Argument], has_inputs: bool
) -> None:
    """Warn of lm-eval runs that logged no samples, or raise if there is nothing else to score."""
    run_names = {run.name for argument in arguments for run in argument.runs}
    paths = [
        path
        for path in companion_paths
        if (match := _LM_EVAL_RESULTS.fullmatch(os.path.basename(path)))
        and match[1] not in run_names
    ]
    if not (arguments or has_inputs):
        _validate_not_results(paths)
        raise TextError(
            f"None of {format_names(companion_paths, 200)} has per-item scores. Pass the "
            "harness's complete output directory."
        )
    if paths:
        emit_warning(
            f"Skipped {format_names(paths, 200)}: no samples file has the same time. Run "
            "lm-evaluation-harness with --log_samples."
        )


def _merge_domains(systems: dict[str, list[LogRun]]) -> dict[str, list[LogRun]]:
    """Merge the tau-bench files whose names differ only in the domain into one system."""
    names_by_model = defaultdict[str, list[str]](list)
    for name, runs in systems.items():
        if all(run.format == "tau-bench" and run.task for run in runs):
            names_by_model[tau_bench.remove_domain(name)].append(name)
    for model, names in names_by_model.items():
        domains = {run.task for name in names for run in systems[name]}
        if len(domains) == len(names) > 1 and model and model not in systems:
            systems[model] = [run for name in names for run in systems.pop(name)]
    return systems


def _group_runs_by_system(
    arguments: list[_Argument], request: EvaluationRequest
) -> dict[str, list[LogRun]]:
    """Group the runs into systems, which are normally named after their models.

    A model that ran the same task in two arguments is a separate system in each, since the caller
    then compares those arguments. For `unpaired`, each of several directories is one system.
    """
    argument_names = defaultdict[tuple[str, str], set[str]](set)
    for argument in arguments:
        for run in argument.runs:
            argument_names[run.model, run.task].add(argument.name)
    repeated_models = {model for (model, _), names in argument_names.items() if len(names) > 1}
    if request.is_unpaired:
        has_directories = len(arguments) > 1 and all(entry.is_directory for entry in arguments)
        if has_directories or request.has_system_names:
            return {argument.name: argument.runs for argument in arguments}
        repeated_models.clear()
    systems = defaultdict[str, list[LogRun]](list)
    for argument in arguments:
        for run, name in _iterate_system_names(argument, repeated_models, request.has_system_names):
            systems[name].append(run)
    return dict(systems)


def _iterate_system_names(
    argument: _Argument, repeated_models: set[str], has_system_names: bool
) -> Iterator[tuple[LogRun, str]]:
    default_names = [
        run.model or os.path.relpath(run.source, argument.path) for run in argument.runs
    ]
    has_one_model = len(set(default_names)) == 1
    for run, default_name in zip(argument.runs, default_names, strict=True):
        is_repeated = run.model in repeated_models
        if not (run.model or argument.is_directory):
            yield run, argument.name
        elif not (has_system_names or is_repeated):
            yield run, default_name
        elif has_system_names or argument.is_directory:
            yield run, argument.name if has_one_model else f"{argument.name}:{default_name}"
        else:
            yield run, f"{run.model} ({run.name})"

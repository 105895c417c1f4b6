"""The parsers: their agreement with the library's signatures, and the modules that they import."""

import inspect
import re
from annotationlib import Format
from argparse import Namespace
from importlib import import_module
from pathlib import Path

import pytest
from processes import run_python

import tallygram as tg
from tallygram.cli import commands
from tallygram.cli.library_calls import apply_defaults, call_with_options
from tallygram.cli.parser import COMMANDS, build_parser
from tallygram.evaluation.metrics.registry import METRICS

# The functions that receive each command's options. KenLM's commands have KenLM's own defaults.
LIBRARY_FUNCTIONS = {
    "train": [tg.train, tg.Model.save],
    "perplexity": [tg.Model.perplexity, tg.load],
    "score": [tg.Model.write_scores, tg.load],
    "convert": [tg.load, tg.Model.save],
    "inspect": [tg.load],
    "demo": [],
    "count": [tg.count, tg.Counts.summary],
    "split": [tg.split],
    "compare": [tg.compare, tg.load],
    "predict": [tg.Model.predict, tg.load],
    "generate": [tg.Model.generate, tg.load],
    "mix": [tg.mix, tg.load, tg.Model.save],
    "prune": [tg.prune, tg.load, tg.Model.save],
    "decode": [tg.Decoder, tg.Decoder.tune, tg.Decoder.decode_batch, tg.load],
    "rescore": [tg.rescore, tg.load],
    "filter": [tg.filter],
    "index": [tg.build_index],
    "find": [tg.Index.find],
    "overlap": [tg.Index.overlap],
    "evaluate": [tg.evaluate],
    "table": [tg.table],
    "agreement": [tg.agreement],
    "rank": [tg.rank],
    "estimate": [tg.estimate],
    "test": [tg.test],
    "power": [tg.power],
    "binomial": [tg.binomial],
    "coverage": [tg.coverage],
    "completion": [],
}
# Options that are read by shared CLI modules, and so need not appear in a command's module.
SHARED_OPTIONS = {
    "json",
    "markdown",
    "latex",
    "report",
    "output",
    "scheduler",
    "no_id",
    "text",
    "model",
}


def get_actions(command):
    [subparsers] = [action.choices for action in build_parser([command])._actions if action.choices]
    return [action for action in subparsers[command]._actions if action.dest != "help"]


def get_parameters(command):
    """Return the library parameter of each option name; the first function takes precedence."""
    parameters = {}
    for function in reversed(LIBRARY_FUNCTIONS[command]):
        signature = inspect.signature(function, annotation_format=Format.STRING)
        parameters |= signature.parameters
        if function is tg.load:
            parameters["model_encoding"] = signature.parameters["encoding"]
    return parameters


def test_every_command_module_is_listed():
    module_names = {path.stem for path in Path(commands.__file__).parent.glob("[!_]*.py")}
    assert {command.replace("-", "_") for command in COMMANDS} == module_names
    kenlm_commands = {"lmplz", "build_binary", "query", "kenlm-filter"}
    srilm_commands = {"ngram-count", "ngram", "compute-best-mix", "change-lm-vocab"}
    assert set(COMMANDS) == {*LIBRARY_FUNCTIONS, *kenlm_commands, *srilm_commands}


@pytest.mark.parametrize("command", LIBRARY_FUNCTIONS)
def test_options_have_no_defaults_in_the_parser(command):
    assert [action.dest for action in get_actions(command) if action.default is not None] == []


@pytest.mark.parametrize("command", LIBRARY_FUNCTIONS)
def test_every_option_is_used(command):
    """`call_with_options` would silently drop an option that is not named like its parameter."""
    source = inspect.getsource(import_module(f"tallygram.cli.commands.{command}"))
    used_names = {*get_parameters(command), *re.findall(r"options\.(\w+)", source), *SHARED_OPTIONS}
    if command == "evaluate":
        used_names.update(*(metric.options for metric in METRICS.values()))
    assert {action.dest for action in get_actions(command)} - used_names == set()


@pytest.mark.parametrize("command", LIBRARY_FUNCTIONS)
def test_defaults_in_help_match_the_signatures(command):
    parameters = get_parameters(command)
    for action in get_actions(command):
        if action.dest not in parameters or action.nargs == 0 or "has no effect" in action.help:
            continue
        default = parameters[action.dest].default
        if default in (None, "", (), inspect.Parameter.empty):
            continue
        quoted_values = re.search(r"\(default: ([^)]+)\)", action.help)[1].split()
        actual = tuple(map(action.type or str, quoted_values))
        assert actual == (default if isinstance(default, tuple) else (default,)), action.dest


def test_only_options_that_were_set_are_passed():
    def echo_arguments(first=1, second=2, third=3):
        return first, second, third

    options = Namespace(first=0, second=None, third=7, unrelated=9)
    assert call_with_options(echo_arguments, options) == (0, 2, 7)
    assert call_with_options(echo_arguments, options, second=False, third=None) == (0, False, 3)
    assert apply_defaults(echo_arguments, options) == Namespace(
        first=0, second=2, third=7, unrelated=9
    )


@pytest.mark.process
@pytest.mark.parametrize(
    ("arguments", "expected_commands"),
    [
        (["--help"], []),
        (["train", "--help"], ["train"]),
        (["query", "--help"], ["query"]),
        (["completion", "bash"], sorted(name.replace("-", "_") for name in COMMANDS)),
    ],
)
def test_help_and_completion_import_only_what_they_need(arguments, expected_commands):
    code = f"""
import contextlib, sys
from tallygram.cli.main import main
with contextlib.suppress(SystemExit):
    main({arguments})
prefix = "tallygram.cli.commands."
print(sorted(name.removeprefix(prefix) for name in sys.modules if name.startswith(prefix)))
print("numpy" in sys.modules)
"""
    assert run_python(code).stdout.splitlines()[-2:] == [str(expected_commands), "False"]

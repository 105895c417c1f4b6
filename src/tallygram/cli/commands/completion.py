"""`tallygram completion`: print a shell script that completes commands, options and paths."""

from argparse import Action, ArgumentParser, Namespace
from collections.abc import Iterable, Iterator

lazy import shtab

from tallygram.cli.parser import build_parser
from tallygram.evaluation.metrics.registry import METRICS
from tallygram.lm.training.methods.registry import METHODS
lazy from tallygram.cli.output import print_lines

# These options declare no `choices`, because the library validates their values.
_CHOICES_BY_OPTION: dict[str, Iterable[str]] = {
    "method": METHODS,
    "methods": METHODS,
    "metric": METRICS,
}
# An option with one of these metavars takes a value that is not a path.
_NON_PATH_METAVARS = ("NAME", "CODE", "SIZE", "ADDRESS", "LABEL", "CONTEXT", "NAME|N", "B")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish"))


def run_command(options: Namespace) -> None:
    parser = build_parser()
    for action in _iterate_actions(parser):
        takes_path = action.type is None and action.metavar not in _NON_PATH_METAVARS
        if action.dest in _CHOICES_BY_OPTION:
            action.choices = list(_CHOICES_BY_OPTION[action.dest])
        elif takes_path and action.nargs != 0 and not action.choices:
            action.complete = shtab.FILE  # type: ignore[attr-defined]
    print_lines(shtab.complete(parser, options.shell))


def _iterate_actions(parser: ArgumentParser) -> Iterator[Action]:
    """Yield the actions of `parser` and of its subparsers."""
    for action in parser._actions:
        yield action
        for choice in action.choices.values() if isinstance(action.choices, dict) else ():
            if isinstance(choice, ArgumentParser):
                yield from _iterate_actions(choice)

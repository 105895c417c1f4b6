"""Passing parsed options to library functions, whose signatures define all default values."""

import inspect
import os
from annotationlib import Format
from argparse import Namespace
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from tallygram.errors import OptionError
lazy from tallygram.execution.cluster_connection import connect_client
lazy from tallygram.execution.threads import resolve_thread_count
lazy from tallygram.files.writing import is_replaced_atomically


def call_with_options[Result](
    function: Callable[..., Result], options: Namespace, /, **overrides: Any
) -> Result:
    """Call `function` with `overrides` and with each option that is named like a parameter.

    An override replaces the option of the same name. Values of None are omitted, so that the
    function's defaults apply.
    """
    parameters = _get_parameters(function)
    arguments = {name: value for name, value in vars(options).items() if name in parameters}
    arguments |= overrides
    return function(**{name: value for name, value in arguments.items() if value is not None})


def apply_defaults(function: Callable[..., object], options: Namespace) -> Namespace:
    """Return a copy of `options` in which omitted options have the defaults of `function`.

    This is for commands that stream their output through an internal counterpart of `function`.
    """
    parameters = _get_parameters(function)
    defaults = {
        name: parameters[name].default
        for name, value in vars(options).items()
        if value is None and name in parameters
    }
    return Namespace(**vars(options) | defaults)


def open_cluster_client(options: Namespace) -> AbstractContextManager[Any]:
    """Return a context manager that yields a Dask client for --scheduler, or None if unset."""
    if options.scheduler is None:
        return nullcontext()
    return connect_client(options.scheduler, resolve_thread_count(options.threads))


def choose_temp_dir(options: Namespace, output_path: str | None) -> str | None:
    """Return --temp-dir, or by default a directory that remote workers can probably access."""
    temp_dir: str | None = options.temp_dir
    if temp_dir is not None or options.scheduler in (None, "local"):
        return temp_dir
    if output_path and is_replaced_atomically(output_path):
        return os.path.dirname(os.path.realpath(output_path))
    return "."


def resolve_id_columns(options: Namespace) -> list[str] | bool | None:
    """Return the library's `id` argument: the --id columns, or False for --no-id."""
    if options.no_id and options.id:
        raise OptionError("--id and --no-id contradict each other. Pass only one of them.")
    return False if options.no_id else options.id


def _get_parameters(function: Callable[..., object]) -> Mapping[str, inspect.Parameter]:
    # Evaluating the annotations would trigger the lazy imports that they refer to.
    return inspect.signature(function, annotation_format=Format.STRING).parameters

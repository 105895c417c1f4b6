"""Exception and warning classes, and argument validation. Each message states a remedy."""

import operator
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from importlib import import_module
from types import ModuleType
from typing import Any

_PACKAGE_PATH_PREFIX = os.path.dirname(__file__) + os.sep
_MIN_REAL_MARGIN = 1e-12  # How far a real argument must be above its exclusive minimum.
_DEFAULT_MAX_REAL = 1e12

_collected_warnings: ContextVar[list[str] | None] = ContextVar("collected_warnings", default=None)


class TallygramError(Exception):
    """The base class of every exception that tallygram raises for invalid input or a failure.

    Examples:
        >>> import tallygram as tg
        >>> try:
        ...     tg.train(["red fox"], order=0)
        ... except tg.TallygramError as error:
        ...     print(type(error).__name__)
        OptionError
    """


class FileError(TallygramError, OSError):
    """A file cannot be read or written.

    An error with an `errno` is also an instance of the built-in class for that number, such as
    `FileNotFoundError` or `PermissionError`.
    """

    def __str__(self) -> str:
        return BaseException.__str__(self)  # OSError would show `errno` instead of the message.

    def __reduce__(self) -> tuple[Any, ...]:
        return make_file_error, (str(self), self.errno, self.filename), vars(self)


class TextError(TallygramError, ValueError):
    """An input is not valid text, records or counts. The message gives its location."""


class ModelError(TallygramError, ValueError):
    """A model file is corrupt, or is not a model."""


class OptionError(TallygramError, ValueError):
    """An argument is invalid, or conflicts with another argument."""


class ClusterError(TallygramError, RuntimeError):
    """A Dask cluster is unreachable, or failed to run a task."""


class TallygramWarning(UserWarning):
    """The call succeeded, but something about its input or result needs attention."""


_file_error_classes: dict[type[OSError], type[FileError]] = {OSError: FileError}


def make_file_error(message: str, error_number: int | None, path: str | None = None) -> FileError:
    """Return a `FileError` that also has the built-in class and attributes for `error_number`."""
    if error_number is None:
        return FileError(message)
    description = os.strerror(error_number)
    builtin_class = type(OSError(error_number, description))
    if builtin_class not in _file_error_classes:
        _file_error_classes[builtin_class] = type("FileError", (FileError, builtin_class), {})
    error = _file_error_classes[builtin_class](message)
    error.errno, error.strerror, error.filename = error_number, description, path
    return error


def emit_warning(message: str) -> None:
    """Emit a `TallygramWarning`, attributed to the nearest caller outside this package."""
    if (messages := _collected_warnings.get()) is not None:
        messages.append(message)
    else:
        warnings.warn(message, TallygramWarning, skip_file_prefixes=(_PACKAGE_PATH_PREFIX,))


@contextmanager
def collect_warnings() -> Iterator[list[str]]:
    """Yield a list that receives this thread's `emit_warning` messages, which are not emitted."""
    messages: list[str] = []
    with _collected_warnings.set(messages):
        yield messages


def require_extra(module_name: str, extra_name: str, feature_name: str) -> ModuleType:
    """Import an optional dependency, or raise an error that names the extra that installs it."""
    try:
        return import_module(module_name)
    except ImportError as error:
        raise TallygramError(
            f"{feature_name} needs the package {module_name} ({error}). "
            f"Install tallygram's {extra_name} extra: "
            f'in your clone of tallygram, run pip install ".[{extra_name}]".'
        ) from error


def validate_integer(name: str, value: int, minimum: int, maximum: int | None = None) -> int:
    """Return `value` as an int, or raise an `OptionError` if it is outside the inclusive range."""
    try:
        integer = operator.index(value)
        if integer >= minimum and (maximum is None or integer <= maximum):
            return integer
    except TypeError:
        pass
    bounds = f"of at least {minimum}" if maximum is None else f"from {minimum} to {maximum}"
    raise OptionError(f"{name} must be an integer {bounds}, got {value!r}.")


def validate_real(
    name: str, value: float, exclusive_minimum: float, maximum: float = _DEFAULT_MAX_REAL
) -> float:
    """Return `value` as a float, or raise an `OptionError` if it is out of range.

    A fractional maximum, such as `1 - 1e-12`, is reported as an exclusive bound.
    """
    with suppress(TypeError, ValueError):
        if exclusive_minimum + _MIN_REAL_MARGIN <= value <= maximum:
            return float(value)
    upper_bound = ""
    if maximum != _DEFAULT_MAX_REAL:
        upper_bound = f" and {'at most' if maximum == int(maximum) else 'below'} {maximum:g}"
    raise OptionError(
        f"{name} must be a number above {exclusive_minimum:g}{upper_bound}, got {value!r}."
    )


def format_quantity(count: int, noun: str) -> str:
    """Return `count` and `noun` in the matching grammatical number: `1 word`, `2,000 words`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"

"""Validation of counts and probabilities, given as scalars or arrays."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
lazy from numpy.typing import ArrayLike

from tallygram.errors import OptionError
from tallygram.kernels.arrays import Array, Float64s, Int64s

type Numbers = ArrayLike  # An unvalidated argument: a scalar, a sequence or an array.
type Operand = float | Array  # A validated scalar or array, which supports arithmetic.

# A result field is an array if any argument was one, and otherwise a Python scalar.
type FloatOrArray = float | Float64s
type IntOrArray = int | Int64s

MAX_COUNT = 10**15  # float64 represents every integer up to this value exactly.


def validate_numbers(name: str, values: Numbers | None, requirement: str = "a number") -> Array:
    """Return `values` as a finite float64 array. `name` and `requirement` appear in the error."""
    try:
        if values is not None and np.isfinite(array := np.asarray(values, np.float64)).all():
            return array
    except TypeError, ValueError, OverflowError:
        pass
    raise OptionError(f"{name} must be {requirement}, not {values!r:.60}.")


def validate_counts(name: str, values: Numbers | None, minimum: int = 0) -> Array:
    """Return integer `values` as float64, so that their products cannot overflow."""
    requirement = f"an integer from {minimum} to 10^15"
    array = validate_numbers(name, values, requirement)
    return _validate_elements(
        name, array, (array >= minimum) & (array <= MAX_COUNT) & (array % 1 == 0), requirement
    )


def validate_probabilities(name: str, values: Numbers | None) -> Array:
    """Return `values` as a float64 array, checking that each is in [0, 1]."""
    requirement = "a probability from 0 to 1, like 0.05 for 5%"
    array = validate_numbers(name, values, requirement)
    return _validate_elements(name, array, (array >= 0) & (array <= 1), requirement)


def validate_positive(name: str, values: Numbers, upper_bound: float = MAX_COUNT) -> Array:
    """Return `values` as a float64 array, checking that each is in (0, `upper_bound`)."""
    requirement = "a number above 0" + (
        f" and below {upper_bound:g}" if upper_bound < MAX_COUNT else ""
    )
    array = validate_numbers(name, values, requirement)
    return _validate_elements(name, array, (array > 0) & (array < upper_bound), requirement)


def validate_outcomes(
    successes: Numbers | None, trials: Numbers, min_trial_count: int = 1
) -> tuple[Array, Array]:
    """Return validated counts of successes and trials, broadcast to one shape."""
    x, n = broadcast_arguments(
        validate_counts("count", successes),
        validate_counts("total", trials, min_trial_count),
    )
    if (exceeds_total := x > n).any():
        raise OptionError(
            f"count={x[exceeds_total][0]:,.0f} exceeds total={n[exceeds_total][0]:,.0f}. "
            "The argument order is count, then total."
        )
    return x, n


def broadcast_arguments(*arrays: Array) -> list[Array]:
    """Broadcast `arrays` to one shape, or raise an `OptionError`."""
    try:
        return list(np.broadcast_arrays(*arrays))
    except ValueError:
        shapes = " and ".join(str(array.shape) for array in arrays if array.ndim)
        raise OptionError(
            f"Arrays of shapes {shapes} cannot be broadcast together. Use equal shapes."
        ) from None


def iterate_broadcast(*values: Numbers) -> Iterator[tuple[Any, ...]]:
    """Broadcast `values` and yield a tuple of Python scalars for each element."""
    return zip(*(array.ravel().tolist() for array in np.broadcast_arrays(*values)), strict=True)


def convert_to_floats(values: Numbers) -> FloatOrArray:
    """Return `values` as a float64 array, or as a Python float if it has no dimensions."""
    array = np.array(values, np.float64)
    return array if array.ndim else float(array)


def convert_to_integers(values: Numbers) -> IntOrArray:
    """Return `values` as an int64 array, or as a Python int if it has no dimensions."""
    array = np.array(values, np.int64)
    return array if array.ndim else int(array)


def validate_choice[Choice: str](name: str, value: str, choices: Collection[Choice]) -> Choice:
    """Return the element of `choices` equal to `value`, ignoring case and reading `_` as `-`."""
    normalized = value.lower().replace("_", "-") if isinstance(value, str) else None
    for choice in choices:
        if choice.lower() == normalized:
            return choice
    raise OptionError(f"{value!r:.60} is not a known {name}. Choose from {', '.join(choices)}.")


def list_specified_options(**options: object) -> list[str]:
    """Return the names of the options that are not None."""
    return [name for name, value in options.items() if value is not None]


def _validate_elements(name: str, array: Array, is_valid: Array, requirement: str) -> Array:
    if not is_valid.all():
        raise OptionError(f"{name} must be {requirement}, not {array[~is_valid][0]:.15g}.")
    return array

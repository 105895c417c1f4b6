"""Choosing weights from a grid, to minimize the errors on a development set."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import product
from numbers import Real
from statistics import fmean

from tallygram.errors import OptionError
from tallygram.files.progress import track_task

# A grid has the values to try for alpha (the language model's weight), beta (the bonus per token)
# and oov_penalty. Its steps are the index strides of the coarse scan in `fit_weights`.
DECODING_GRID = (
    (0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8, 1, 1.3, 1.7, 2.2, 3),
    (-3, -2, -1.25, -0.5, 0.25, 1, 1.75, 2.5, 3.5, 5, 7),
    (-4, -2, -1, 0, 1, 2, 3, 5, 8),
)
DECODING_STEPS = (3, 3, 3)
# The scores in an n-best list may be sums or means per token, so the rescoring weights span
# several orders of magnitude.
_MAGNITUDES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.035, 0.06, 0.1, 0.2, 0.3, 0.5, 0.8, 1.3, 2, 4, 10)
_SIGNED_MAGNITUDES = (*(-value for value in _MAGNITUDES[::-2]), 0, *_MAGNITUDES[1::2])
RESCORING_GRID = ((0, *_MAGNITUDES, 25, 60), _SIGNED_MAGNITUDES, _SIGNED_MAGNITUDES)
RESCORING_STEPS = (1, 1, 4)

_MAX_WEIGHT = 1000

type _GridPoint = tuple[int, ...]  # An index into each axis.


def fit_weights(
    count_errors: Callable[..., int], axes: Sequence[Sequence[float]], coarse_steps: Sequence[int]
) -> tuple[float, ...]:
    """Return one value from each of `axes`, for which `count_errors(*values)` is low.

    The search scans each axis with its step in `coarse_steps`, and then descends from the best
    point. Error counts are noisy, so the descent minimizes a point's error count plus the mean
    error count of its neighborhood (the point and the adjacent points along each axis).
    """

    def get_weights(point: _GridPoint) -> tuple[float, ...]:
        return tuple(axis[index] for axis, index in zip(axes, point, strict=True))

    def list_neighborhood(point: _GridPoint) -> list[_GridPoint]:
        return [point] + [
            (*point[:axis_index], index, *point[axis_index + 1 :])
            for axis_index, axis in enumerate(axes)
            for index in (point[axis_index] - 1, point[axis_index] + 1)
            if 0 <= index < len(axis)
        ]

    def compute_distance_from_center(point: _GridPoint) -> float:
        return sum(abs(index - len(axis) // 2) for axis, index in zip(axes, point, strict=True))

    with track_task("Tuning") as advance_progress:

        @cache
        def count_point_errors(point: _GridPoint) -> int:
            advance_progress(1)
            return count_errors(*get_weights(point))

        def compute_smoothed_errors(point: _GridPoint) -> float:
            return count_point_errors(point) + fmean(
                map(count_point_errors, list_neighborhood(point))
            )

        coarse_axes = (
            range(len(axis) // 2 % step, len(axis), step)
            for axis, step in zip(axes, coarse_steps, strict=True)
        )
        # `min` returns the first of equal points, so ties favor the middle of the grid.
        coarse_points = sorted(product(*coarse_axes), key=compute_distance_from_center)
        point = min(coarse_points, key=count_point_errors)
        while (best_point := min(list_neighborhood(point), key=compute_smoothed_errors)) != point:
            point = best_point
    return get_weights(point)


def validate_weight(name: str, value: float) -> float:
    """Return `value` as a float, or raise an `OptionError`. Only `alpha` must not be negative."""
    minimum = 0 if name == "alpha" else -_MAX_WEIGHT
    if not (isinstance(value, Real) and minimum <= float(value) <= _MAX_WEIGHT):
        raise OptionError(
            f"{name} must be a number from {minimum} to {_MAX_WEIGHT}, got {value!r:.60}."
        )
    return float(value)

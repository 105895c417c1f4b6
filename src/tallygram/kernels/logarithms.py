"""A vectorized log10 for results that are stored as float32, and its inverse."""

import math

import numpy as np

from tallygram.kernels.arrays import Float32s, Float64s
from tallygram.kernels.kernel import inlined, kernel
from tallygram.kernels.primitives import allocate_on_stack, decode_float32, encode_float32, select

_BATCH_SIZE = 128
_MANTISSA_BITS = 23  # Of a float32.
_EXPONENT_BIAS = 127
_SQRT_HALF_BITS = int(np.float32(math.sqrt(0.5)).view(np.int32))
# Between these bounds, a value and its power of two are normal float32 numbers.
_MIN_VALUE, _MAX_VALUE = 2.0**-120, 2.0**120
_LOG10_2, _LOG10_E = math.log10(2), math.log10(math.e)
_MAX_RELATIVE_ERROR = 2e-12  # Of `_approximate_log10`. The first omitted term is at most 1.3e-12.
_LN_2, _LN_10 = math.log(2), math.log(10)
_MAX_VECTORIZED_LOG10 = 110.0  # Up to this, a third of the binary exponent fits in a float32.
_TAYLOR_DEGREE = 13  # For exp(r) with |r| <= ln(2) / 2, the first omitted term is below 1e-17.


@kernel
def store_power10(log10_values: Float32s, log10_zero: float, target: Float64s) -> None:
    """Set `target` to 10 to the power of each value, or to 0 unless that exceeds `log10_zero`.

    `log10_zero` must be at least -110. The relative error is below 1e-13.
    """
    fallback_count = 0
    for i in range(len(log10_values)):
        log_value = _LN_10 * _clip_value(log10_values[i], log10_zero, _MAX_VECTORIZED_LOG10)
        # exp(log_value) = exp(remainder) * 2^exponent.
        exponent = np.int32(np.floor(log_value * (1 / _LN_2) + 0.5))
        remainder, value = log_value - float(exponent) * _LN_2, 1.0
        for degree in range(_TAYLOR_DEGREE, 0, -1):
            value = 1 + value * (remainder * (1 / degree))
        third = int(np.int32(float(exponent) * (1 / 3)))
        scale = _compute_power2(third)
        value *= scale * scale * _compute_power2(int(exponent) - 2 * third)
        target[i] = select(log10_values[i] > log10_zero, value, 0.0)
        fallback_count += log10_values[i] > _MAX_VECTORIZED_LOG10
    for i in range(len(log10_values) if fallback_count else 0):
        if log10_values[i] > _MAX_VECTORIZED_LOG10:
            target[i] = math.exp(_LN_10 * log10_values[i])


@inlined
def _compute_power2(exponent: int) -> float:
    return decode_float32(int(_EXPONENT_BIAS + exponent) << _MANTISSA_BITS)


@kernel
def store_log10(values: Float64s, minimum: float, maximum: float, target: Float32s) -> None:
    """Set `target` to the log10 of `values`, which are first clipped to [minimum, maximum].

    The result equals the C library's double-precision log10, rounded to float32. A vectorized
    approximation is used for almost every batch. If its error could change the rounding of a value,
    the batch is recomputed with `math.log10` (Ziv's strategy).
    """
    # Two short loops are faster than one, whose dependency chain would stall the processor.
    ratios = allocate_on_stack(_BATCH_SIZE, np.float64)
    exponents = allocate_on_stack(_BATCH_SIZE, np.float64)
    for start in range(0, len(values), _BATCH_SIZE):
        batch, results = values[start : start + _BATCH_SIZE], target[start : start + _BATCH_SIZE]
        for i in range(len(batch)):
            ratios[i], exponents[i] = _reduce_argument(_clip_value(batch[i], minimum, maximum))
        is_accurate = True
        for i in range(len(batch)):
            estimate = exponents[i] * _LOG10_2 + _approximate_log10(ratios[i])
            results[i] = rounded = np.float32(estimate * (1 - _MAX_RELATIVE_ERROR))
            is_accurate &= rounded == np.float32(estimate * (1 + _MAX_RELATIVE_ERROR))
        if not is_accurate:
            for i in range(len(batch)):
                results[i] = math.log10(_clip_value(batch[i], minimum, maximum))


@inlined
def _clip_value(value: float, minimum: float, maximum: float) -> float:
    """Return `value` clipped to [minimum, maximum]. NaN is unchanged."""
    return select(value < minimum, minimum, select(value > maximum, maximum, value))


@inlined
def _reduce_argument(value: float) -> tuple[float, float]:
    """Return (m - 1) / (m + 1) and e, where `value` = m * 2^e and sqrt(1/2) <= m < sqrt(2).

    e is NaN if `value` is not between `_MIN_VALUE` and `_MAX_VALUE`.
    """
    exponent = np.int32(encode_float32(value) - _SQRT_HALF_BITS) >> _MANTISSA_BITS
    power = decode_float32(int(_EXPONENT_BIAS + exponent) << _MANTISSA_BITS)
    is_in_range = (value >= _MIN_VALUE) & (value <= _MAX_VALUE)
    return (value - power) / (value + power), select(
        is_in_range, float(np.int32(exponent)), math.nan
    )


@inlined
def _approximate_log10(s: float) -> float:
    """Return log10(m) for s = (m - 1) / (m + 1), from ln(m) = 2 (s + s^3 / 3 + s^5 / 5 + ...)."""
    s2 = s * s
    s4 = s2 * s2
    high_terms = (1 / 9 + s2 * (1 / 11)) + s4 * (1 / 13)
    series = (1 + s2 * (1 / 3)) + s4 * (1 / 5 + s2 * (1 / 7)) + (s4 * s4) * high_terms
    return (2 * _LOG10_E) * s * series

"""Parsing and formatting decimal numbers inside kernels, eight digits at a time.

Each `write_` function returns the offset after the number, and may overwrite up to
`MAX_NUMBER_BYTES` bytes from the number's start.
"""

import math

import numpy as np

from tallygram.kernels.arrays import Bytes, Float32s, Int64s, Text
from tallygram.kernels.kernel import inlined, kernel
from tallygram.kernels.primitives import (
    compare_in_range,
    count_leading_zeros,
    count_trailing_zeros,
    decode_float32,
    encode_float32,
    load_8_bytes,
    load_vector,
    select,
    store_8_bytes,
)
from tallygram.text.scanning import CR, LF, SPACE, TAB

MAX_NUMBER_BYTES = 32

_MINUS, _PLUS, _POINT, _ZERO, _NINE, _E = b"-+.09e"
_ASCII_ZEROS = 0x3030303030303030
_LOWER_CASE_MASK = 0x2020202020202020
# Byte strings as little-endian integers, as `load_8_bytes` and `store_8_bytes` represent them.
_INF, _INFINITY = (int.from_bytes(word, "little") for word in (b"inf", b"infinity"))

_INTEGER_POWERS_OF_TEN = 10 ** np.arange(19)
_MAX_INT32 = (1 << 31) - 1
# The four digits of each number below 10,000, one per byte, the most significant first.
_FOUR_DIGITS = np.indices((10,) * 4, np.uint8).reshape(4, -1).T.copy().view(np.uint32).ravel()
_SIGN_AND_POINT, _ZERO_AND_POINT, _NAN = (
    int.from_bytes(word, "little") for word in (b"-0.00000", b"0.000000", b"NaN")
)
_POWER_INDEX_OFFSET = 48  # 10^e is `_POWERS_OF_TEN[_POWER_INDEX_OFFSET + e]`.
_POWERS_OF_TEN = np.array(
    [float(f"1e{exponent}") for exponent in range(-_POWER_INDEX_OFFSET, _POWER_INDEX_OFFSET)]
)
_ROUNDING_BIAS = 2.0**52  # Adding and then subtracting it rounds to an integer, with ties to even.


@kernel
def format_float32_batch(
    values: Float32s, seven_digits: bool, texts: Int64s, lengths: Int64s
) -> None:
    """Format `values[i]` into the 16 bytes of `texts[2 * i : 2 * i + 2]`.

    The text round-trips, or with `seven_digits` is rounded to seven significant digits.

    Zero and the range from -10 to about -1e-6 are supported. Any other value gets `lengths[i] = 0`
    and needs `write_float32`. The first loop has no branches, so that it is vectorized.
    """
    for i in range(len(values)):
        magnitude = -values[i]
        # Choose the power of ten that makes the last digit finer than float32 precision.
        scale = select(
            magnitude < 2.0**-6,
            1e10,
            select(magnitude < 2.0**-3, 1e9, select(magnitude < 1, 1e8, 1e7)),
        )
        scale = select(magnitude < 2.0**-13, 1e12, select(magnitude < 2.0**-10, 1e11, scale))
        scale = select(magnitude < 2.0**-16, 1e13, scale)
        scale = select(seven_digits, _get_seven_digit_scale(magnitude), scale)
        is_supported = (magnitude >= 2.0**-20) & (magnitude < 10)
        # Store two factors whose product is the magnitude in units of 1e-13 (an integer digit and
        # 13 decimals). It is factored because AVX2 can convert floats to int32, but not to int64.
        texts[2 * i] = np.int32(select(is_supported, magnitude, 0.0) * scale + 0.5)
        texts[2 * i + 1] = np.int32(1e13 / scale)
    for i in range(len(values)):
        digits = (texts[2 * i] & _MAX_INT32) * (texts[2 * i + 1] & _MAX_INT32)
        leading_digits = digits // 10**8
        # Lay out the integer digit between two zeros, which become `-` and `.`.
        high_digits = _look_up_eight_digits(leading_digits + leading_digits // 10**5 * 900000)
        low_digits = _look_up_eight_digits(digits - leading_digits * 10**8)
        length = select(low_digits, 16, 8) - (
            count_leading_zeros(select(low_digits, low_digits, high_digits)) >> 3
        )
        texts[2 * i] = select(length, high_digits | _SIGN_AND_POINT, _ZERO)
        texts[2 * i + 1] = low_digits | _ASCII_ZEROS
        lengths[i] = length + (values[i] == 0)


@inlined
def _look_up_eight_digits(number: int) -> int:
    """Return `_unpack_eight_digits(number)`. This is faster while the table is in the CPU cache."""
    quotient = (number * 109951163) >> 40  # Divide by 10,000.
    # An unsigned index needs no check for a negative value.
    high_digits = _FOUR_DIGITS[np.uint64(quotient)]
    low_digits = _FOUR_DIGITS[np.uint64(number - quotient * 10000)]
    return int(np.int64(high_digits) | (np.int64(low_digits) << 32))


@inlined
def _get_seven_digit_scale(magnitude: float) -> float:
    """Return the power of ten that gives a `magnitude` from 1e-6 to 10 seven integer digits."""
    scale = select(magnitude < 1e-1, 1e8, select(magnitude < 1, 1e7, 1e6))
    scale = select(magnitude < 1e-3, 1e10, select(magnitude < 1e-2, 1e9, scale))
    return select(magnitude < 1e-5, 1e12, select(magnitude < 1e-4, 1e11, scale))


@kernel
def write_float32(output: Bytes, offset: int, value: float) -> int:
    """Write a finite float32 with enough digits to round-trip."""
    magnitude = abs(value)
    if not (0.125 <= magnitude < 1e9 or magnitude == 0):
        output[offset] = _MINUS
        return _write_scientific(output, offset + (value < 0), magnitude)
    offset = write_fixed(output, offset, value, select(magnitude < 1, 8, 7))
    while output[offset - 1] == _ZERO:
        offset -= 1
    return offset - int(output[offset - 1] == _POINT)


@kernel
def write_shortest(output: Bytes, offset: int, bits: int) -> int:
    """Write the shortest decimal that round-trips to the float32 with the bit pattern `bits`.

    As in JavaScript, an exponent is used only below 1e-6 and from 1e21 upwards.
    """
    magnitude_bits = bits & 0x7FFFFFFF
    magnitude = decode_float32(magnitude_bits)
    output[offset] = _MINUS
    offset += (bits >> 31) & (magnitude == magnitude)  # Keep the sign if negative and not NaN.
    if not 0 < magnitude < math.inf:
        store_8_bytes(
            output, offset, select(magnitude == 0, _ZERO, select(magnitude > 0, _INF, _NAN))
        )
        return offset + select(magnitude == 0, 1, 3)

    # At the initial scale at most one integer round-trips, and it is then the shortest.
    scale = -(((max(magnitude_bits >> 23, 1) - 150) * 78913) >> 18) - 1  # 78913 / 2^18 is log10(2).
    while True:
        rounded = (
            magnitude * _POWERS_OF_TEN[_POWER_INDEX_OFFSET + scale]
            + _ROUNDING_BIAS
            - _ROUNDING_BIAS
        )
        # A power of two's rounding interval is wider above than below.
        if magnitude_bits & 0x7FFFFF == 0:
            rounded += _round_to_float32_bits(rounded, scale) < magnitude_bits
        if _round_to_float32_bits(rounded, scale) == magnitude_bits:
            break
        scale += 1
    digits, digit_count = int(rounded), 1
    while digits % 10 == 0:
        digits, scale = digits // 10, scale - 1
    for exponent in range(1, 10):
        digit_count += digits >= _INTEGER_POWERS_OF_TEN[exponent]

    point_position = digit_count - scale  # Number of digits before the decimal point.
    if -6 < point_position <= 0:
        store_8_bytes(output, offset, _ZERO_AND_POINT)
        return write_integer(output, offset + 2 - point_position, digits)
    integer_digit_count = select(0 < point_position <= 21, point_position, 1)
    stop = write_integer(output, offset + 1, digits)
    for i in range(integer_digit_count):
        output[offset + i] = select(i < digit_count, output[offset + i + 1], _ZERO)
    output[offset + integer_digit_count] = _POINT
    offset = select(integer_digit_count < digit_count, stop, offset + integer_digit_count)
    if integer_digit_count == point_position:
        return offset
    output[offset], output[offset + 1] = _E, _MINUS
    return write_integer(output, offset + 1 + (point_position < 1), abs(point_position - 1))


@inlined
def _round_to_float32_bits(digits: float, scale: int) -> int:
    """Return the bit pattern of the float32 nearest to `digits` / 10^`scale`."""
    power = _POWERS_OF_TEN[_POWER_INDEX_OFFSET + abs(scale)]
    return encode_float32(digits / power if scale > 0 else digits * power)


@kernel
def write_fixed(output: Bytes, offset: int, value: float, decimal_count: int) -> int:
    """Write a finite `value` with `decimal_count` <= 8 decimals, or with an exponent from 1e15."""
    output[offset] = _MINUS
    offset += value < 0
    magnitude = abs(value)
    if magnitude >= 1e15:
        return _write_scientific(output, offset, magnitude)
    integer_part = int(magnitude)
    fraction = int((magnitude - integer_part) * _INTEGER_POWERS_OF_TEN[decimal_count] + 0.5)
    carry = fraction == _INTEGER_POWERS_OF_TEN[decimal_count]
    offset = write_integer(output, offset, integer_part + carry)
    output[offset] = _POINT
    store_8_bytes(
        output,
        offset + 1,
        _unpack_eight_digits(select(carry, 0, fraction) * _INTEGER_POWERS_OF_TEN[8 - decimal_count])
        | _ASCII_ZEROS,
    )
    return offset + decimal_count + (decimal_count > 0)


@kernel
def _write_scientific(output: Bytes, offset: int, magnitude: float) -> int:
    """Write a positive `magnitude` as `d.dddddddde±x`."""
    exponent = int(math.log10(magnitude) + 400) - 400  # The bias makes `int` round down.
    digits = int(magnitude / 10.0 ** float(exponent - 8) + 0.5)
    offset = write_integer(output, offset, digits // 10**8)
    output[offset] = _POINT
    store_8_bytes(output, offset + 1, _unpack_eight_digits(digits % 10**8) | _ASCII_ZEROS)
    output[offset + 9], output[offset + 10] = _E, select(exponent < 0, _MINUS, _PLUS)
    return write_integer(output, offset + 11, abs(exponent))


@kernel
def write_integer(output: Bytes, offset: int, number: int) -> int:
    """Write an integer in the range [0, 10^16)."""
    has_over_eight_digits = number >= 10**8
    digits = _unpack_eight_digits(number // 10**8 if has_over_eight_digits else number)
    leading_zero_count = min(count_trailing_zeros(digits) >> 3, 7)
    store_8_bytes(output, offset, (digits | _ASCII_ZEROS) >> (8 * leading_zero_count))
    offset += 8 - leading_zero_count
    if has_over_eight_digits:
        store_8_bytes(output, offset, _unpack_eight_digits(number % 10**8) | _ASCII_ZEROS)
        offset += 8
    return offset


@inlined
def _unpack_eight_digits(number: int) -> int:
    """Return the digits of `number` < 10^8, one per byte, the most significant in the lowest byte.

    Each step splits all lanes in two at once, dividing by a multiplication and a shift.
    """
    quotients = (number * 109951163) >> 40  # Divide by 10,000.
    lanes = quotients | ((number - quotients * 10000) << 32)
    quotients = ((lanes * 10486) >> 20) & 0x0000007F0000007F  # Divide each 32-bit lane by 100.
    lanes = quotients | ((lanes - quotients * 100) << 16)
    quotients = ((lanes * 103) >> 10) & 0x000F000F000F000F  # Divide each 16-bit lane by 10.
    return quotients | ((lanes - quotients * 10) << 8)


@inlined
def read_number(text: Text, offset: int) -> float:
    """Return the number in the field at `offset`, or NaN if invalid. `text` ends in white space."""
    sign = select(text[offset] == _MINUS, -1.0, 1.0)
    offset += (text[offset] == _MINUS) | (text[offset] == _PLUS)
    start, value = offset, 0.0
    while _ZERO <= text[offset] <= _NINE:
        value = 10 * value + (text[offset] - _ZERO)
        offset += 1
    if text[offset] == _POINT:
        start, offset, scale = start + 1, offset + 1, 1.0
        while True:
            digit_count = count_trailing_zeros(
                ~compare_in_range(load_vector(text, offset, 16), _ZERO, _NINE)
            )
            high_digits = _parse_eight_digits(load_8_bytes(text, offset), digit_count)
            low_digits = _parse_eight_digits(
                load_8_bytes(text, offset + 8), max(digit_count - 8, 0)
            )
            value += (high_digits * 10**8 + low_digits) * (scale * 1e-16)
            offset += digit_count
            if digit_count < 16:
                break
            scale *= 1e-16
    if offset == start:
        lower_case_bytes = load_8_bytes(text, offset) | _LOWER_CASE_MASK
        if lower_case_bytes & 0xFFFFFF != _INF or text[max(offset - 1, 0)] == _POINT:
            return math.nan
        offset, value = offset + select(lower_case_bytes == _INFINITY, 8, 3), math.inf
    elif text[offset] | 0x20 == _E:  # `e` or `E`.
        exponent_sign = select(text[offset + 1] == _MINUS, -1.0, 1.0)
        start = offset = offset + 1 + ((text[offset + 1] == _MINUS) | (text[offset + 1] == _PLUS))
        exponent = 0.0
        while _ZERO <= text[offset] <= _NINE:
            exponent = 10 * exponent + (text[offset] - _ZERO)
            offset += 1
        value = select(
            offset == start, math.nan, value * 10.0 ** (exponent_sign * min(exponent, 308.0))
        )
    is_field_end = (
        (text[offset] == SPACE)
        | (text[offset] == TAB)
        | (text[offset] == LF)
        | (text[offset] == CR)
    )
    return select(is_field_end, sign * value, math.nan)


@inlined
def _parse_eight_digits(eight_bytes: int, digit_count: int) -> int:
    """Parse the first `digit_count` ASCII digits, right-padded with zeros to eight digits."""
    lanes = (
        eight_bytes
        & 0x0F0F0F0F0F0F0F0F
        & select(digit_count < 8, (1 << ((8 * digit_count) & 63)) - 1, -1)
    )
    lanes = (lanes * 10 + (lanes >> 8)) & 0x00FF00FF00FF00FF
    lanes = ((lanes * 100) & 0x0000FFFF0000FFFF) + ((lanes >> 16) & 0x0000FFFF0000FFFF)
    return (lanes & 0xFFFF) * 10000 + (lanes >> 32)

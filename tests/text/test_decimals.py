"""Decimal formatting and parsing kernels, compared with Python's `float`."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tallygram.text.decimals import (
    MAX_NUMBER_BYTES,
    format_float32_batch,
    read_number,
    write_fixed,
    write_float32,
)


def make_float32_values():
    """Return random negative values, and the neighbors of every power of two and of ten."""
    bits = np.random.default_rng(0).integers(0x30000000, 0x43000000, 200_000, dtype=np.uint32)
    powers = np.concatenate([2.0 ** np.arange(-149, 127), 10.0 ** np.arange(-44, 38)])
    neighbors = powers.astype(np.float32).view(np.int32)[:, None] + np.arange(-1, 2, dtype=np.int32)
    return -np.concatenate([neighbors.ravel().view(np.float32), bits.view(np.float32)])


def format_number(writer, *arguments):
    output = np.zeros(MAX_NUMBER_BYTES, np.uint8)
    return output[: writer(output, 0, *arguments)].tobytes().decode()


def test_batch_formatted_values_can_have_seven_significant_digits():
    values = np.float32(-(10 ** np.random.default_rng(0).uniform(-6, 1, 2000)))
    texts, lengths = np.empty(2 * len(values), np.int64), np.empty(len(values), np.int64)
    seven_digits = True
    format_float32_batch(values, seven_digits, texts, lengths)
    actual = [float(text[:length]) for text, length in zip(texts.view("S16"), lengths, strict=True)]
    assert actual == [float(f"{value:.7g}") for value in values.tolist()]


def test_batch_formatted_values_round_trip():
    values = make_float32_values()
    texts, lengths = np.empty(2 * len(values), np.int64), np.empty(len(values), np.int64)
    seven_digits = False
    format_float32_batch(values, seven_digits, texts, lengths)
    is_supported = lengths > 0
    assert is_supported[(values < -1e-6) & (values > -10)].all()
    formatted = [
        text[:length]
        for text, length in zip(texts.view("S16")[is_supported], lengths[is_supported], strict=True)
    ]
    assert np.array_equal(
        np.array([float(text) for text in formatted], np.float32), values[is_supported]
    )
    assert not any(text.endswith((b".", b"0")) for text in formatted if text != b"0")


def test_write_float32_round_trips():
    for value in [*make_float32_values()[:3000], *-make_float32_values()[:3000]]:
        text = format_number(write_float32, float(value))
        assert np.float32(float(text)) == value
        assert np.float32(read_number(text.encode() + b"\n", 0)) == value
    assert [format_number(write_float32, value) for value in (-99.0, 0.0, 0.5, -100.0)] == [
        "-99",
        "0",
        "0.5",
        "-100",
    ]


@given(st.floats(allow_nan=False, allow_infinity=False), st.sampled_from([0, 6, 8]))
def test_write_fixed_rounds_correctly(value, decimal_count):
    text = format_number(write_fixed, value, decimal_count)
    assert float(text) == pytest.approx(value, rel=1e-8, abs=0.51 * 10**-decimal_count)


@given(st.text("0123456789.-+e", max_size=8) | st.floats(-1e30, 1e30).map("{:.40f}".format))
def test_read_number_equals_float(text):
    try:
        expected = float(text)
    except ValueError:
        expected = math.nan
    actual = read_number(text.encode() + b"\t", 0)
    if abs(expected) > 1e300:
        assert abs(actual) > 1e300
    else:
        assert actual == pytest.approx(expected, rel=1e-14, abs=1e-300, nan_ok=True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("-inf", -math.inf), ("-Infinity", -math.inf), (".inf", math.nan), ("infx", math.nan)],
)
def test_read_number_parses_infinity(text, expected):
    assert read_number(text.encode() + b" ", 0) == pytest.approx(expected, nan_ok=True)

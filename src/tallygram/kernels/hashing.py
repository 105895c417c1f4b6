"""A 64-bit hash of a sequence of integers, for use in kernels. It is never stored in a file."""

from tallygram.kernels.arrays import LOW_32_BITS
from tallygram.kernels.kernel import inlined
from tallygram.kernels.primitives import multiply_wrapping

INITIAL_HASH = 0x1E3779B97F4A7C15  # The hash of an empty sequence.

_MULTIPLIER = 0x2545F4914F6CDD1D


@inlined
def mix_hash(state: int, value: int) -> int:
    """Return the hash of the sequence whose hash is `state`, extended by `value`."""
    product = multiply_wrapping(state ^ value, _MULTIPLIER)
    return product ^ ((product >> 32) & LOW_32_BITS)

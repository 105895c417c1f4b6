"""Wilson's score interval, in its own module because it does not need the slow SciPy import."""

import numpy as np

from tallygram.kernels.arrays import Array
from tallygram.stats.arguments import Operand


def compute_wilson_limits(rate: Operand, variance_factor: Operand) -> tuple[Array, Array]:
    """Return the two roots p of (rate - p)² = variance_factor · p(1 - p).

    For n trials, `variance_factor` is z²/n.
    """
    center = rate + variance_factor / 2
    margin = np.sqrt(variance_factor * rate * (1 - rate) + variance_factor**2 / 4)
    return (center - margin) / (1 + variance_factor), (center + margin) / (1 + variance_factor)

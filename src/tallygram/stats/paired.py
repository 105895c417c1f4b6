"""The paired t test for a ratio of sums, and Holm's correction for multiple comparisons."""

from collections.abc import Sequence

lazy from scipy.special import stdtr

from tallygram.stats.ratio import RatioSums, compute_standard_error


def compute_paired_p_value(differences: RatioSums) -> float:
    """Return the two-sided p-value for a ratio whose numerators are per-unit paired differences.

    This t test is consistent with `compute_ratio_interval`. If the differences have no variance,
    the sign test is used.
    """
    standard_error = compute_standard_error(differences)
    if standard_error is None:
        return 1.0 if differences.y == 0 else min(1.0, 2.0 ** (1 - differences.unit_count))
    return float(2 * stdtr(differences.unit_count - 1, -abs(differences.ratio) / standard_error))


def apply_holm_correction(p_values: Sequence[float]) -> list[float]:
    """Return p-values adjusted by Holm's step-down method, which controls family-wise error."""
    adjusted, running_max = [0.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[index] = running_max = max(
            running_max, min(1.0, (len(p_values) - rank) * p_values[index])
        )
    return adjusted

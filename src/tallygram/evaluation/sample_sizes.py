"""The number of items that a significant difference between two evaluated systems would need."""

import math
from collections.abc import Sequence
from statistics import NormalDist, harmonic_mean

from tallygram.errors import OptionError
from tallygram.evaluation.arguments import resolve_system_name
from tallygram.evaluation.scores import Comparison, SystemScore


def estimate_required_items(
    systems: Sequence[SystemScore],
    comparisons: Sequence[Comparison],
    pair: tuple[str, str],
    confidence: float,
    power: float,
) -> int:
    """Implement `Evaluation.estimate_sample_size`, which documents the parameters."""
    if not (isinstance(power, float) and 0.5 <= power < 1):
        raise OptionError(f"power must be at least 0.5 and less than 1, got {power!r}.")
    systems_by_name = {system.name: system for system in systems}
    a, b = (
        resolve_system_name(parameter, str(name), systems_by_name)
        for parameter, name in zip("ab", pair, strict=True)
    )
    comparison = next((entry for entry in comparisons if {entry.a, entry.b} == {a, b}), None)
    if comparison is None:
        raise OptionError(f"{a!r} and {b!r} were not compared. Choose a pair from `comparisons`.")
    standard_error = comparison.standard_error
    if not (comparison.difference and standard_error and math.isfinite(standard_error)):
        raise OptionError(
            f"{a!r} and {b!r} have difference={comparison.difference} and "
            f"standard_error={standard_error}, but both must be finite and nonzero. Assume values "
            "for them, and call tallygram.power."
        )
    if "human_labels" in systems_by_name[a].details:
        raise OptionError(
            "With human_scores, the error depends on both the items and the human labels, so there "
            "is no single sample size. Evaluate the human scores alone for an upper limit."
        )
    item_count = comparison.items or harmonic_mean([systems_by_name[name].items for name in (a, b)])
    # Bonferroni's level is the strictest one that Holm's method applies.
    critical_z = -NormalDist().inv_cdf((1 - confidence) / len(comparisons) / 2)
    required_z = critical_z + NormalDist().inv_cdf(power)
    z_test_item_count = item_count * (required_z * standard_error / comparison.difference) ** 2
    # Guenther's (1981) correction converts the z test's sample size to the t test's.
    return math.ceil(z_test_item_count + critical_z**2 / (2 if comparison.items else 4))

"""Validation of the smoothing parameters set by the caller."""

from collections.abc import Iterable

from tallygram.errors import OptionError, validate_integer, validate_real
from tallygram.lm.training.methods.registry import METHODS, find_method
from tallygram.lm.training.smoothing.count_pruning import expand_per_order
from tallygram.lm.training.smoothing.plan import MAX_CUTOFF, Parameters


def validate_parameters(
    method_name: str,
    order: int,
    lambda_: float | None,
    alpha: float | None,
    discount: float | Iterable[float] | None,
    cutoff: int | Iterable[int] | None,
) -> Parameters:
    """Return the `Parameters`, or raise an `OptionError` if one is inapplicable or out of range."""
    for key, value in zip(Parameters._fields, (lambda_, alpha, discount, cutoff), strict=True):
        if value is not None and key != find_method(method_name).parameter:
            accepting_methods = [
                other for other, method in METHODS.items() if method.parameter == key
            ]
            raise OptionError(
                f"{method_name} has no {key.strip('_')} parameter. "
                f"Omit it, or choose a method from {', '.join(accepting_methods)}."
            )
    if lambda_ is not None:
        maximum = 1 - 1e-9 if method_name == "jelinek-mercer" else 1e12
        return Parameters(lambda_=validate_real("lambda", lambda_, 0, maximum))
    if alpha is not None:
        return Parameters(alpha=validate_real("alpha", alpha, 1))
    if discount is not None:
        values = list(discount) if isinstance(discount, Iterable) else [discount]
        if not values or (method_name == "absolute" and len(values) > 1):
            raise OptionError(
                "discount must have one value for absolute, or one per count for kneser-ney, "
                f"got {len(values)} values."
            )
        return Parameters(
            discount=[
                validate_real(f"The discount for a count of {count}", value, 0, count)
                for count, value in enumerate(values, 1)
            ]
        )
    if cutoff is not None:
        cutoffs = expand_per_order("cutoffs", cutoff, order)
        return Parameters(
            cutoff=[validate_integer("A cutoff", value, 0, MAX_CUTOFF) for value in cutoffs]
        )
    return Parameters()

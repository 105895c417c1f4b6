"""Beta and Dirichlet priors for the rate of an outcome."""

from typing import NamedTuple

import numpy as np

from tallygram.errors import OptionError
from tallygram.kernels.arrays import Array
from tallygram.stats.arguments import (
    Numbers,
    Operand,
    broadcast_arguments,
    validate_counts,
    validate_positive,
)


class Prior(NamedTuple):
    """The Beta(a, b) marginal of a Dirichlet prior, for one of `categories` outcomes."""

    a: Operand = 1.0
    b: Operand = 1.0
    categories: Operand = 2

    def compute_pseudocounts(self, estimator: str) -> tuple[Operand, Operand]:
        """Return the pseudocounts that `estimator` adds to the count and to the total."""
        if estimator == "mle":
            return 0.0, 0.0
        if estimator == "bayes":
            return self.a, self.a + self.b
        if np.any(self.a < 1) or np.any(self.b < (self.categories - 1) * (1 - 1e-12)):
            raise OptionError(
                "estimator='map' requires alpha and beta of at least 1, or the posterior may have "
                "no mode. Increase them, or set estimator='bayes'."
            )
        return self.a - 1, self.a + self.b - self.categories


def make_elementwise_prior(
    counts: Array, alpha: Numbers | None, beta: Numbers | None, categories: Numbers | None
) -> Prior:
    """Return the validated prior for independent counts, each out of a separate total."""
    a = validate_positive("alpha", 1.0 if alpha is None else alpha)
    if beta is not None and categories is not None:
        raise OptionError(
            "beta and categories both define the prior of the other outcomes. Set only one."
        )
    category_count = validate_counts("categories", 2 if categories is None else categories, 2)
    b = None if beta is None else validate_positive("beta", beta)
    if (
        broadcast_arguments(counts, a, category_count, a if b is None else b)[0].shape
        != counts.shape
    ):
        raise OptionError(
            "alpha, beta and categories must be scalars or match the shape of count, "
            f"{counts.shape}."
        )
    return Prior(a, (category_count - 1) * a if b is None else b, category_count)


def make_vector_prior(
    counts: Array, alpha: Numbers | None, beta: Numbers | None, categories: Numbers | None
) -> Prior:
    """Return the validated prior for the counts of all observed outcomes of one variable.

    `categories` may exceed the number of counts, to include unobserved outcomes.
    """
    if beta is not None:
        raise OptionError(
            "beta requires count and total. For a vector of counts, set alpha for each outcome."
        )
    if alpha is None or np.ndim(alpha) == 0:
        min_category_count = max(len(counts), 2)
        category_count = (
            min_category_count
            if categories is None
            else validate_counts("categories", categories, min_category_count)
        )
        return make_elementwise_prior(counts, alpha, None, category_count)
    a = validate_positive("alpha", alpha)
    if a.shape != counts.shape or len(a) < 2 or categories not in (None, len(a)):
        raise OptionError(
            f"alpha must be a scalar, or have one value for each of at least 2 counts with no "
            f"additional categories; got alpha of shape {a.shape} for {len(counts)} counts."
        )
    return Prior(a, a.sum() - a, len(a))

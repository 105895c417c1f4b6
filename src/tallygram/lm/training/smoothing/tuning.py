"""Fitting an interpolated model's parameters to held-out text, by maximum likelihood.

At each order a token's probability is (1 - reserved) * discounted_prob + reserved * lower_prob,
where `reserved` is the weight of the lower order. An `Interpolator` computes discounted_prob and
reserved from one order's parameters, and backpropagates gradients to them.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import minimize

from tallygram.kernels.arrays import Array, Float64s, Mask
from tallygram.lm.training.smoothing.events import HeldOutEvents
from tallygram.lm.training.smoothing.statistics import TrainingStatistics
from tallygram.text.vocabulary import UNK

# The weight of a Gaussian prior centred on the initial values, equivalent to a few tokens. It keeps
# a tiny sample from driving a parameter to an extreme.
_PRIOR_WEIGHT = 0.5
_MAX_ITERATIONS = 40
_CURVATURE_SAMPLE_COUNT = 8
_MIN_PROB = 1e-200  # Keeps the log likelihood and its gradient finite.


class InterpolationTerms(NamedTuple):
    """One order's terms for each of its tokens, at fixed parameter values."""

    discounted_probs: Array
    log_odds: Array  # The log odds of the reserved mass.
    # Maps the gradients with respect to the two arrays above to the parameters' gradient.
    compute_gradient: Callable[[Array, Array], Array]


class Interpolator(NamedTuple):
    """A differentiable function from one order's parameters to its `InterpolationTerms`."""

    token_indices: Array  # The tokens of the sample that this order affects.
    initial_parameters: Float64s
    compute_terms: Callable[[Float64s], InterpolationTerms]


def compute_known_word_mask(statistics: TrainingStatistics) -> Mask:
    """Return the mask of sample tokens to fit on.

    It excludes `<unk>` if training never saw it: fitting would move mass to it from other words.
    """
    words = statistics.sample.words
    is_known: Mask = (words != UNK) | (statistics.counts[0][UNK : UNK + 1] > 0)
    return is_known


def fit_parameters(
    interpolators: Sequence[Interpolator], statistics: TrainingStatistics
) -> list[Float64s]:
    """Return the optimal parameters of each of `interpolators`, listed lowest order first."""
    initial_parameters = np.concatenate(
        [interpolator.initial_parameters for interpolator in interpolators]
    )
    split_indices = np.cumsum(
        [len(interpolator.initial_parameters) for interpolator in interpolators]
    )[:-1]
    token_count = len(statistics.sample.words)

    def compute_token_gradients(
        parameters: Float64s,
    ) -> tuple[float, list[tuple[InterpolationTerms, Array, Array]]]:
        """Return the negative log likelihood, and each order's terms with their gradients."""
        probs, forward_values = np.full(token_count, 1 / statistics.predicted_word_count), []
        for interpolator, interpolator_parameters in zip(
            interpolators, np.split(parameters, split_indices), strict=True
        ):
            terms = interpolator.compute_terms(interpolator_parameters)
            reserved = compute_logistic(terms.log_odds)
            difference = probs[interpolator.token_indices] - terms.discounted_probs
            probs[interpolator.token_indices] = terms.discounted_probs + reserved * difference
            forward_values.append((terms, reserved, difference))
        np.maximum(probs, _MIN_PROB, out=probs)
        prob_gradients, gradients = -1 / probs, []
        for interpolator, (terms, reserved, difference) in zip(
            interpolators[::-1], forward_values[::-1], strict=True
        ):
            prob_gradient = prob_gradients[interpolator.token_indices]
            prob_gradients[interpolator.token_indices] = lower_gradient = prob_gradient * reserved
            gradients.append(
                (
                    terms,
                    prob_gradient - lower_gradient,
                    lower_gradient * (1 - reserved) * difference,
                )
            )
        return float(-np.log(probs).sum()), gradients[::-1]

    # Preconditioning: scale each step by 1 / sqrt(curvature), so that a parameter that affects few
    # tokens takes larger steps. The curvature is estimated from gradients summed with random signs.
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (_CURVATURE_SAMPLE_COUNT, token_count))
    initial_gradients = compute_token_gradients(initial_parameters)[1]
    gradient_samples = [
        np.concatenate(
            [
                terms.compute_gradient(
                    prob_gradient * sign[interpolator.token_indices],
                    odds_gradient * sign[interpolator.token_indices],
                )
                for interpolator, (terms, prob_gradient, odds_gradient) in zip(
                    interpolators, initial_gradients, strict=True
                )
            ]
        )
        for sign in signs
    ]
    scales = 1 / np.sqrt(np.mean(np.square(gradient_samples), axis=0) + 2 * _PRIOR_WEIGHT)

    def compute_loss(steps: Float64s) -> tuple[float, Float64s]:
        """Return the loss with the prior, and its gradient, in preconditioned coordinates."""
        displacement = steps * scales
        value, gradients = compute_token_gradients(initial_parameters + displacement)
        gradient = np.concatenate(
            [
                terms.compute_gradient(prob_gradient, odds_gradient)
                for terms, prob_gradient, odds_gradient in gradients
            ]
        )
        prior = _PRIOR_WEIGHT * float((displacement * displacement).sum())
        return value + prior, (gradient + 2 * _PRIOR_WEIGHT * displacement) * scales

    options = {"maxiter": _MAX_ITERATIONS, "maxcor": 30, "ftol": 3e-7}
    optimum = minimize(
        compute_loss,
        np.zeros(len(initial_parameters)),
        jac=True,
        method="L-BFGS-B",
        options=options,
    )
    # Round, because in older NumPy releases the last bits depend on array alignment.
    return np.split((initial_parameters + optimum.x * scales).round(6), split_indices)


def make_interpolator_from_odds(
    token_indices: Array, discounted_probs: Array, odds: Array
) -> Interpolator:
    """Return an interpolator whose one parameter shifts the log `odds` of the reserved mass."""
    log_odds = np.log(odds)

    def compute_terms(parameters: Float64s) -> InterpolationTerms:
        return InterpolationTerms(
            discounted_probs,
            log_odds + parameters[0],
            lambda _, odds_gradients: odds_gradients.sum(keepdims=True),
        )

    return Interpolator(token_indices, np.zeros(1), compute_terms)


class DiscountCurve:
    """Discounts that are piecewise linear in the count, and constant after the last knot.

    The *knots* are the counts at which the slope may change.

    A knot's parameter is the log odds of the fraction of its count that is discounted. Any further
    parameters are weights of history features, which shift the log odds of the reserved mass.
    """

    def __init__(self, knots: Sequence[int]) -> None:
        self._knots = np.array(knots, np.float64)

    def compute_knot_discounts(self, parameters: Float64s) -> Float64s:
        discounts: Float64s = self._knots * compute_logistic(parameters[: len(self._knots)])
        return discounts

    def make_discount_table(self, knot_discounts: Array) -> Float64s:
        """Return the discount for each count from 0 up to the last knot."""
        counts = np.arange(self._knots[-1] + 1)
        table: Float64s = np.interp(counts, np.append(0, self._knots), np.append(0, knot_discounts))
        return table

    def make_interpolator(
        self, events: HeldOutEvents, initial_discounts: Array, features: Array
    ) -> Interpolator:
        """Return one order's interpolator. `features` has shape (features, tokens)."""
        tables = [self.make_discount_table(unit) for unit in np.eye(len(self._knots))]
        ngram_basis = np.array([events.look_up_discounts(table) for table in tables])
        history_basis = np.array([events.sum_histories(table).discount_sums for table in tables])

        def compute_terms(parameters: Float64s) -> InterpolationTerms:
            discounts = self.compute_knot_discounts(parameters)
            discount_sums = _sum_weighted_rows(discounts, history_basis)
            remaining_totals = events.totals - discount_sums
            discounted_probs = (
                events.counts - _sum_weighted_rows(discounts, ngram_basis)
            ) / remaining_totals
            shifts = _sum_weighted_rows(parameters[len(discounts) :], features)

            def compute_gradient(prob_gradients: Array, odds_gradients: Array) -> Array:
                history_gradients = (
                    prob_gradients * discounted_probs + odds_gradients
                ) / remaining_totals
                history_gradients += odds_gradients / discount_sums
                gradients = _dot_rows(history_gradients, history_basis)
                gradients -= _dot_rows(prob_gradients / remaining_totals, ngram_basis)
                gradients *= discounts * (1 - discounts / self._knots)
                return np.append(gradients, _dot_rows(odds_gradients, features))

            return InterpolationTerms(
                discounted_probs,
                np.log(discount_sums / remaining_totals) + shifts,
                compute_gradient,
            )

        fractions = np.clip(initial_discounts / self._knots, 1e-4, 0.99)
        parameters = np.append(np.log(fractions / (1 - fractions)), np.zeros(len(features)))
        return Interpolator(events.token_indices, parameters, compute_terms)


def compute_logistic(log_odds: Array) -> Array:
    """Return the logistic function, bounded away from 0 and 1 so that no mass becomes zero."""
    result: Array = 1 / (1 + np.exp(-np.clip(log_odds, -25, 25)))
    return result


# einsum, unlike @, gives the same bits however many threads BLAS has.
def _sum_weighted_rows(weights: Array, rows: Array) -> Array:
    combined: Array = np.einsum("k,kn->n", weights, rows)
    return combined


def _dot_rows(values: Array, rows: Array) -> Array:
    """Return `rows @ values`."""
    projected: Array = np.einsum("n,kn->k", values, rows)
    return projected

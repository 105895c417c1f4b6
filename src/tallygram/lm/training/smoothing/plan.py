"""The input (`Parameters`) and output (`Plan`) of a method. `estimation` executes the plan."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from tallygram.kernels.arrays import Array, Float64s, Mask
from tallygram.lm.model.trie import LOG10_ZERO

MAX_CUTOFF = 1000  # The highest count that a back-off method can discount individually.


class CountArray(Protocol):
    """One integer per n-gram of one order: a NumPy array, or an equivalent backed by files."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice | Array, /) -> Array: ...


class Parameters(NamedTuple):
    """The parameters set by the caller. A method fits the others or uses their defaults."""

    lambda_: float | None = None
    alpha: float | None = None
    discount: list[float] | None = None  # Indexed by count minus 1.
    cutoff: list[int] | None = None  # One per order.


class HistorySums(NamedTuple):
    """Sums over the successors of a set of histories, with one item per history."""

    nodes: slice | Array  # The histories' indices in the next lower order.
    totals: Float64s  # The sum of the counts c.
    successor_counts: Float64s  # The number of successors with c > 0.
    discount_sums: Float64s  # The sum of the discounts D(c).


# Returns each history's scale and reserved mass, as `Smoothing` defines them.
WeightFunction = Callable[[HistorySums], tuple[Float64s, Float64s]]


class SrilmRule(NamedTuple):
    """The parameters of SRILM's way to combine an order with the next lower one.

    A pruned n-gram's mass is not added to reserved(h). Instead, the back-off weight is whatever
    normalizes the kept n-grams, so a kept n-gram's suffix may itself be pruned.
    """

    event_mask: Mask  # The words that the model predicts, indexed by word id.
    event_count: int  # The number of those words.
    interpolates: bool  # If false, reserved(h) is 0.
    reserves_mass: bool  # Whether every history with an unseen word must leave it some mass.


class Smoothing(NamedTuple):
    """How to estimate one order. With `compute_weights`, by interpolation:

        p(w | h) = scale(h) (c(hw) - D(c(hw))) + reserved(h) p(w | h')

    where that function returns scale and reserved, and h' is h without its first word. If it is
    None, by back-off: the discounted mass goes to the words never seen after h.
    """

    counts: CountArray  # c, for each n-gram.
    # D, indexed by count. The last item applies to all higher counts.
    discounts: Float64s
    compute_weights: WeightFunction | None
    srilm_rule: SrilmRule | None = None  # Requires `compute_weights`, and counts in memory.


class Plan(NamedTuple):
    """A method's specification of how to estimate every order."""

    smoothings: list[Smoothing]  # One per order.
    # Reported in the model's settings. A list has one item per order.
    parameters: dict[str, Any]
    is_fitted: bool = False  # Whether any parameter was fitted on held-out text.
    warning: str | None = None
    bos_log10_prob: float = LOG10_ZERO  # A placeholder, since `<s>` is never predicted.
    is_closed_vocabulary: bool = False  # Whether unseen words get negligible probability.


def compute_discount_weights(histories: HistorySums) -> tuple[Float64s, Float64s]:
    """Return each history's scale, 1 / c(h), and its reserved mass, the sum of discounts / c(h)."""
    scales = 1 / histories.totals
    return scales, histories.discount_sums * scales

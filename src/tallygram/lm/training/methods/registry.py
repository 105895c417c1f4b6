"""The smoothing methods by name, with their requirements and parameters.

Imports are lazy because `--help` lists the methods, and must not load NumPy.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

from tallygram.errors import OptionError
lazy from tallygram.lm.training.methods import (
    absolute,
    additive,
    deleted,
    good_turing,
    held_out,
    jelinek_mercer,
    katz,
    kneser_ney,
    mle,
    witten_bell,
)
lazy from tallygram.lm.training.smoothing.plan import Parameters, Plan
lazy from tallygram.lm.training.smoothing.statistics import TrainingStatistics

type MethodName = Literal[
    "mle",
    "laplace",
    "lidstone",
    "dirichlet",
    "held-out",
    "deleted",
    "good-turing",
    "katz",
    "jelinek-mercer",
    "witten-bell",
    "absolute",
    "kneser-ney",
]

# NamedTuple evaluates its annotations, but not the value of an alias.
type _PlanFunction = Callable[[TrainingStatistics, int, Parameters], Plan]


class Method(NamedTuple):
    """A smoothing method's entry in `METHODS`."""

    # Returns the method's planning function. The indirection defers the import of its module.
    load_planner: Callable[[], _PlanFunction]
    parameter: str | None = None  # The field of `Parameters` that the method accepts.
    # When the method holds out training sentences, so that counts alone are insufficient.
    needs_text: Literal["always", "without dev", "never"] = "never"
    # Whether the lower orders are uniform, so that a query needs `order - 1` words of context.
    needs_full_history: bool = False

    def make_plan(
        self, statistics: TrainingStatistics, order: int, fixed_parameters: Parameters
    ) -> Plan:
        return self.load_planner()(statistics, order, fixed_parameters)

    def uses_text(self, fixed_parameters: Parameters, has_dev: bool) -> bool:
        """Return whether the method holds out training text, and so cannot train on counts."""
        if self.needs_text == "without dev":
            return not has_dev and fixed_parameters.lambda_ is None
        return self.needs_text == "always"


METHODS: frozendict[str, Method] = frozendict(
    {
        "mle": Method(lambda: mle.make_plan),
        "laplace": Method(lambda: additive.make_laplace_plan, needs_full_history=True),
        "lidstone": Method(lambda: additive.make_lidstone_plan, "lambda_", needs_full_history=True),
        "dirichlet": Method(lambda: additive.make_dirichlet_plan, "alpha", needs_full_history=True),
        "held-out": Method(lambda: held_out.make_plan, "cutoff", needs_text="without dev"),
        "deleted": Method(lambda: deleted.make_plan, "cutoff", needs_text="always"),
        "good-turing": Method(lambda: good_turing.make_plan, "cutoff"),
        "katz": Method(lambda: katz.make_plan, "cutoff"),
        "jelinek-mercer": Method(
            lambda: jelinek_mercer.make_plan, "lambda_", needs_text="without dev"
        ),
        "witten-bell": Method(lambda: witten_bell.make_plan, "lambda_"),
        "absolute": Method(lambda: absolute.make_plan, "discount"),
        "kneser-ney": Method(lambda: kneser_ney.make_plan, "discount"),
    }
)


def find_method(name: str) -> Method:
    """Return the method called `name`, or raise an `OptionError` that lists the valid names."""
    if not isinstance(name, str) or name not in METHODS:
        raise OptionError(f"{name!r} is not a method. Choose from {', '.join(METHODS)}.")
    return METHODS[name]

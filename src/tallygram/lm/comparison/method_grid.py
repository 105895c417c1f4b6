"""Evaluates every combination of smoothing method and order on shared counts.

A trial is one model scored on one test text. A fold is one pair of training counts and test text.
"""

from collections.abc import Iterable

from tallygram.errors import OptionError, validate_integer
from tallygram.files import progress
from tallygram.lm.comparison import diagnostics
from tallygram.lm.comparison.summary import summarize_counts
from tallygram.lm.comparison.training_data import Fold
from tallygram.lm.comparison.trials import FoldResult, run_trial, select_example
from tallygram.lm.model.trie import MAX_ORDER
from tallygram.lm.training.methods.registry import METHODS, find_method
from tallygram.lm.training.smoothing.plan import Parameters
from tallygram.text.corpus import Corpus, map_tokens_to_vocabulary

_DEFAULT_ORDERS = (1, 2, 3, 4, 5)


class MethodGrid:
    """The methods and orders to compare. None selects all methods, or the orders 1 to 5.

    Attributes:
        count_order: The order up to which the training text must be counted.
    """

    def __init__(
        self,
        methods: str | Iterable[str] | None,
        orders: int | Iterable[int] | None,
        dev: Corpus | None,
        seed: int,
    ) -> None:
        self._uses_default_methods = methods is None
        if methods is None:
            methods = METHODS
        elif isinstance(methods, str):
            methods = [methods]
        if orders is None:
            orders = _DEFAULT_ORDERS
        elif not isinstance(orders, Iterable):
            orders = [orders]
        self._methods = {name: find_method(name) for name in methods}
        self._orders = sorted(
            {validate_integer("Each of orders", order, 1, MAX_ORDER) for order in orders}
        )
        if not (self._methods and self._orders):
            raise OptionError("methods and orders must each have at least one item.")
        self.count_order = max(self._orders[-1], 2)  # Detecting a domain mismatch needs bigrams.
        self._dev, self._seed = dev, seed

    def evaluate_folds(self, folds: Iterable[Fold]) -> list[FoldResult]:
        """Return the trials of each fold. Only the first result has a summary of the counts."""
        return [
            self._evaluate_fold(fold, includes_summary=fold_index == 0)
            for fold_index, fold in enumerate(folds)
        ]

    def _evaluate_fold(self, fold: Fold, includes_summary: bool) -> FoldResult:
        store, test = fold
        test_tokens = map_tokens_to_vocabulary(store.vocabulary, test)
        dev_tokens = (
            None if self._dev is None else map_tokens_to_vocabulary(store.vocabulary, self._dev)
        )
        statistics = store.build_training_statistics(dev_tokens, self._seed)

        warnings = []
        if self._dev is not None:
            warnings.append(diagnostics.check_dev_overlap(test, self._dev))
        if store.tokens is not None:
            training = Corpus(store.tokens, store.vocabulary, store.statistics["sentences"])
            warnings.append(diagnostics.check_training_overlap(test, training))
        warnings.append(diagnostics.check_domain_mismatch(test_tokens, statistics))
        method_names, method_warning = self._select_methods(store.has_text)
        warnings.append(method_warning)

        summary = None
        if includes_summary:
            summary = summarize_counts(statistics, test_tokens, self._orders[-1])
        example_slice, trials = select_example(test), []
        with progress.track_task("Comparing", len(method_names) * len(self._orders)) as advance:
            for order in self._orders:
                for name in method_names:
                    trials.append(run_trial(statistics, name, order, test_tokens, example_slice))
                    advance(1)
        return FoldResult(trials, test, [warning for warning in warnings if warning], summary)

    def _select_methods(self, has_text: bool) -> tuple[list[str], str | None]:
        """Return the methods that the input supports, and a warning if any were skipped."""
        skipped_names = [
            name
            for name, method in self._methods.items()
            if not has_text and method.uses_text(Parameters(), self._dev is not None)
        ]
        if not skipped_names:
            return list(self._methods), None
        reason = f"{', '.join(skipped_names)} must hold out sentences, which count files lack"
        if not self._uses_default_methods:
            raise OptionError(f"{reason}. Pass the training text instead.")
        return [
            name for name in self._methods if name not in skipped_names
        ], f"Skipped methods: {reason}."

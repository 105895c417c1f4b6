"""The `Planner` of `train`: a registered smoothing method, with the caller's parameters."""

from dataclasses import dataclass
from typing import Any

from tallygram.errors import OptionError, TextError, emit_warning
from tallygram.kernels.arrays import WordIds
from tallygram.lm.formats.metadata import Metadata
from tallygram.lm.training.count_store import CountStore
from tallygram.lm.training.methods.registry import Method, find_method
from tallygram.lm.training.pipeline import TrainingOptions
from tallygram.lm.training.smoothing.plan import Parameters, Plan
from tallygram.text.tokenizer import Tokenizer
from tallygram.text.vocabulary import SPECIAL_WORDS


@dataclass(frozen=True)
class MethodPlanner:
    """Plans the smoothing with the method `method_name`. `Planner` documents the members."""

    method_name: str
    fixed_parameters: Parameters
    options: TrainingOptions
    tokenizer: Tokenizer
    has_dev: bool

    @property
    def method(self) -> Method:
        return find_method(self.method_name)

    @property
    def needs_text(self) -> bool:
        return self.method.uses_text(self.fixed_parameters, self.has_dev)

    @property
    def fits_on_training_sample(self) -> bool:
        return self.needs_text and self.method.parameter == "lambda_"

    def make_plan(self, store: CountStore, dev_tokens: WordIds | None) -> Plan:
        if self.needs_text and not store.has_text:
            always_needs_text = self.method.needs_text == "always"
            alternative = "" if always_needs_text else ", or pass development text with --dev"
            raise OptionError(
                f"method={self.method_name!r} holds out some training sentences, and counts "
                f"cannot be split into sentences. Train on the text itself{alternative}."
            )
        statistics = store.build_training_statistics(dev_tokens, self.options.seed)
        plan = self.method.make_plan(statistics, self.options.order, self.fixed_parameters)
        if plan.is_fitted and dev_tokens is not None:
            _validate_dev_has_known_words(dev_tokens, store.vocabulary.size)
        if plan.warning:
            emit_warning(plan.warning)
        if self.has_dev and not plan.is_fitted:
            emit_warning(
                f"The development text was not used: {self.method_name} has no parameter left "
                "to fit."
            )
        return plan

    def make_metadata(self, plan: Plan, corpus_statistics: dict[str, Any]) -> Metadata:
        settings: dict[str, Any] = {
            "method": self.method_name,
            **corpus_statistics,
            "prune": self.options.thresholds,
            **plan.parameters,
        }
        if plan.is_fitted:
            settings["fitted_on"] = "development text" if self.has_dev else "text set aside"
        if plan.is_fitted or self.method.needs_text == "always":
            settings["seed"] = self.options.seed
        if self.method.needs_full_history:
            settings["needs_full_history"] = True
        return Metadata(self.tokenizer, settings)


def _validate_dev_has_known_words(dev_tokens: WordIds, vocabulary_size: int) -> None:
    """Raise `TextError` if the vocabulary has ordinary words, but `dev_tokens` has none of them."""
    if dev_tokens.max() < len(SPECIAL_WORDS) < vocabulary_size:
        raise TextError(
            "No word of the development text is in the training vocabulary, so no parameter can be "
            "fitted on it. Check that both texts have the same tokenization, or omit --dev."
        )

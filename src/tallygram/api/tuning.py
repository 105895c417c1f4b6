"""`Tuning`: the weights that were fitted on a development set, and their effect on it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self, get_args

from tallygram.api.evaluation import evaluate
from tallygram.api.evaluation_results import Evaluation
from tallygram.evaluation.development_set import DevelopmentSet
from tallygram.evaluation.metrics.registry import InputCheck


@dataclass(frozen=True)
class Tuning:
    """The result of fitting the weights of `Decoder` or `rescore`. Printing it gives a report.

    Attributes:
        alpha: The weight of the model's natural-log probability.
        beta: The bonus per token.
        oov_penalty: The penalty per out-of-vocabulary token.
        evaluation: The development set's error rates `without model` and `with model`, and their
            paired test. Case is ignored. The gain is optimistic, because the weights were fitted
            on the same utterances.
    """

    alpha: float
    beta: float
    oov_penalty: float
    evaluation: Evaluation

    @classmethod
    def _from_transcripts(
        cls,
        weights: Sequence[float],
        development_set: DevelopmentSet,
        texts: Sequence[str],
        confidence: float,
        seed: int,
    ) -> Self:
        systems = {
            "without model": list(
                map(development_set.normalize_text, development_set.baseline_texts)
            ),
            "with model": list(map(development_set.normalize_text, texts)),
        }
        evaluation = evaluate(
            development_set.metric,
            development_set.references,
            systems,
            confidence=confidence,
            seed=seed,
            ignore_spaces=development_set.metric == "cer" or None,
            # The texts are compared exactly as they were during the search for the weights.
            allow=get_args(InputCheck.__value__),
            alternatives=False,
            remove_markers=False,
            merge_subwords=False,
        )
        settings = {name: evaluation.settings[name] for name in ("interval", "baseline")}
        settings["lowercase"] = True
        if development_set.removes_punctuation:
            settings["remove_punctuation"] = True
        evaluation = replace(evaluation, settings=settings, inputs=())
        alpha, beta, oov_penalty = map(float, weights)
        return cls(alpha, beta, oov_penalty, evaluation)

    def __str__(self) -> str:
        return (
            f"{self.evaluation}\n\n"
            f"Tuned weights: --alpha {self.alpha:g} --beta {self.beta:g} "
            f"--oov-penalty {self.oov_penalty:g}\n"
            "They were fitted on these utterances, so measure the gain on others."
        )

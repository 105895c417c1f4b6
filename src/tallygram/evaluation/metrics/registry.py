"""The metrics by name, and the choices of their options.

A metric's module is imported on first use, so that the command line starts quickly.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Literal, NamedTuple, get_args

lazy from tallygram.evaluation.metrics.measurement import Measurement, MetricOptions
lazy from tallygram.evaluation.readers.request import EvaluationRequest

type MetricName = Literal[
    "accuracy",
    "error-rate",
    "precision",
    "recall",
    "f1",
    "matthews",
    "pearson",
    "tagging",
    "spans",
    "brackets",
    "wer",
    "cer",
    "bleu",
    "chrf",
    "rouge1",
    "rouge2",
    "rougeL",
    "mean",
    "pass-at-k",
    "pass-all-k",
    "uas",
    "las",
    "map",
    "mrr",
    "ndcg",
    "precision-at-k",
    "recall-at-k",
    "perplexity",
]
type Average = Literal["macro", "micro", "weighted"]
type MultiLabelAverage = Literal["samples"]  # The mean of per-item scores.
# sacrebleu's other tokenizers are not offered, because they download a model.
type BleuTokenizer = Literal["13a", "intl", "zh", "char", "none", "ja-mecab", "ko-mecab"]
type RougeTokenizerName = Literal["unicode", "ascii", "none"]
# The input checks that `allow` can disable.
type InputCheck = Literal[
    "blank-labels",
    "changed-items",
    "disjoint-labels",
    "empty-references",
    "group-spelling",
    "invalid-tags",
    "invalid-trees",
    "label-lists",
    "label-variants",
    "padding",
    "summary-rows",
    "unsegmented",
]

AVERAGES: tuple[str, ...] = get_args(Average.__value__)
TOKENIZERS: tuple[str, ...] = get_args(BleuTokenizer.__value__)
ROUGE_TOKENIZERS: tuple[str, ...] = get_args(RougeTokenizerName.__value__)
CHECKS: tuple[str, ...] = get_args(InputCheck.__value__)

type MetricFunction = Callable[[str, EvaluationRequest, MetricOptions], Measurement]


class MetricSpec(NamedTuple):
    """Where a metric is implemented, and which options of `evaluate` apply to it."""

    entry_point: str  # `module:function`, relative to this package.
    options: tuple[str, ...] = ()  # The metric-specific keywords that it accepts.
    needs_gold: bool = True
    is_fraction: bool = True  # Whether `table` prints the score as a percentage.
    has_score_items: bool = False  # Whether `AlignedInputs` receives one score for each item.

    def load_function(self) -> MetricFunction:
        """Import and return the function that computes the metric's statistics."""
        module_name, function_name = self.entry_point.split(":")
        module = import_module(f"tallygram.evaluation.metrics.{module_name}")
        function: MetricFunction = getattr(module, function_name)
        return function


_CASE_OPTIONS = ("lowercase", "language")
_LABEL_OPTIONS = (*_CASE_OPTIONS, "ignore_label")
_CLASS_OPTIONS = (*_LABEL_OPTIONS, "average", "positive")
_EXACT_MATCH_OPTIONS = (*_LABEL_OPTIONS, "label_separator")
_F1_OPTIONS = (*_CLASS_OPTIONS, "label_separator")
_TEXT_OPTIONS = (*_CASE_OPTIONS, "remove_markers", "merge_subwords")
_ROUGE_OPTIONS = (*_TEXT_OPTIONS, "references", "tokenizer", "stem")
_ERROR_RATE_OPTIONS = (
    *_TEXT_OPTIONS,
    "remove_punctuation",
    "error_types",
    "alternatives",
    "ignore_words",
    "replacements",
    "split_hyphens",
    "normalize",
)
_PASS_RATE = MetricSpec(
    "pass_at_k:measure_pass_rate", ("k",), needs_gold=False, has_score_items=True
)
_RETRIEVAL = MetricSpec("retrieval:measure_retrieval", ("k", "min_relevance"), has_score_items=True)

METRICS = frozendict(
    {
        "accuracy": MetricSpec("labels:measure_classification", _EXACT_MATCH_OPTIONS),
        "error-rate": MetricSpec("labels:measure_classification", _EXACT_MATCH_OPTIONS),
        "precision": MetricSpec("labels:measure_classification", _F1_OPTIONS),
        "recall": MetricSpec("labels:measure_classification", _F1_OPTIONS),
        "f1": MetricSpec("labels:measure_classification", _F1_OPTIONS),
        "matthews": MetricSpec("labels:measure_classification", _LABEL_OPTIONS, is_fraction=False),
        "pearson": MetricSpec("correlations:measure_pearson", is_fraction=False),
        "tagging": MetricSpec("tagging:measure_tagging_accuracy", _LABEL_OPTIONS),
        "spans": MetricSpec("tagging:measure_span_f1", (*_CLASS_OPTIONS, "strict")),
        "brackets": MetricSpec("brackets:measure_brackets", ("parameters", "unparsed")),
        "wer": MetricSpec("error_rates:measure_error_rate", _ERROR_RATE_OPTIONS),
        "cer": MetricSpec(
            "error_rates:measure_error_rate", (*_ERROR_RATE_OPTIONS, "ignore_spaces")
        ),
        "bleu": MetricSpec(
            "translation:measure_bleu",
            (*_TEXT_OPTIONS, "references", "tokenizer"),
            is_fraction=False,
        ),
        "chrf": MetricSpec(
            "translation:measure_chrf",
            (*_TEXT_OPTIONS, "references", "word_order"),
            is_fraction=False,
        ),
        "rouge1": MetricSpec("rouge:measure_rouge", _ROUGE_OPTIONS),
        "rouge2": MetricSpec("rouge:measure_rouge", _ROUGE_OPTIONS),
        "rougeL": MetricSpec("rouge:measure_rouge", _ROUGE_OPTIONS),
        "mean": MetricSpec(
            "means:measure_mean",
            ("bounds",),
            needs_gold=False,
            is_fraction=False,
            has_score_items=True,
        ),
        "pass-at-k": _PASS_RATE,
        "pass-all-k": _PASS_RATE,
        "uas": MetricSpec("dependencies:measure_attachment"),
        "las": MetricSpec("dependencies:measure_attachment"),
        "map": _RETRIEVAL,
        "mrr": _RETRIEVAL,
        "ndcg": _RETRIEVAL,
        "precision-at-k": _RETRIEVAL,
        "recall-at-k": _RETRIEVAL,
        "perplexity": MetricSpec(
            "perplexity:measure_perplexity", ("log_base",), needs_gold=False, is_fraction=False
        ),
    }
)

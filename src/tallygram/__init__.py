"""Turn counts into probabilities, and say how far to trust them."""

from tallygram.errors import (
    ClusterError,
    FileError,
    ModelError,
    OptionError,
    TallygramError,
    TallygramWarning,
    TextError,
)
from tallygram.version import __version__ as __version__
lazy from tallygram.api.agreement import Agreement, AgreementScore, agreement
lazy from tallygram.api.classifier import Classifier
lazy from tallygram.api.comparison import compare
lazy from tallygram.api.counts import Counts, count
lazy from tallygram.api.decoding import Decoder, DecodingStream
lazy from tallygram.api.editing import convert, mix, prune
lazy from tallygram.api.estimates import Estimate, estimate
lazy from tallygram.api.evaluation import evaluate
lazy from tallygram.api.evaluation_results import (
    Comparison,
    Confusion,
    ConfusionMatrix,
    Evaluation,
    ItemDifference,
    SubsetScore,
    SystemScore,
)
lazy from tallygram.api.filtering import Filtered, filter
lazy from tallygram.api.index import Index, NextTokenCounts, build_index, load_index
lazy from tallygram.api.model import Model, load
lazy from tallygram.api.overlap import Novelty, Overlap
lazy from tallygram.api.power_analysis import Power, power
lazy from tallygram.api.preferences import PreferenceRanking, SystemStrength, rank
lazy from tallygram.api.probabilities import Binomial, Coverage, binomial, coverage
lazy from tallygram.api.rate_tests import RateTest, test
lazy from tallygram.api.rescoring import Rescored, rescore
lazy from tallygram.api.results_table import ResultsTable, table
lazy from tallygram.api.samples import SampleEstimate
lazy from tallygram.api.splitting import Split, split
lazy from tallygram.api.training import train
lazy from tallygram.api.tuning import Tuning
lazy from tallygram.corpus.index.overlap import ItemOverlap
lazy from tallygram.corpus.index.searcher import Match
lazy from tallygram.evaluation.metrics.custom import Metric
lazy from tallygram.lm.comparison.results import CountSummary, Ranking
lazy from tallygram.lm.decoding.hypotheses import DecodedWord, Hypothesis
lazy from tallygram.lm.model.validation import Check
lazy from tallygram.lm.scoring.displayed import DisplayedWord
lazy from tallygram.lm.scoring.perplexity import Perplexity
lazy from tallygram.lm.scoring.predictor import Prediction
lazy from tallygram.lm.scoring.scorer import State, WordScore
lazy from tallygram.stats.count_tables import CountTable, Estimates

__all__ = [
    "Agreement",
    "AgreementScore",
    "Binomial",
    "Check",
    "Classifier",
    "ClusterError",
    "Comparison",
    "Confusion",
    "ConfusionMatrix",
    "CountSummary",
    "CountTable",
    "Counts",
    "Coverage",
    "DecodedWord",
    "Decoder",
    "DecodingStream",
    "DisplayedWord",
    "Estimate",
    "Estimates",
    "Evaluation",
    "FileError",
    "Filtered",
    "Hypothesis",
    "Index",
    "ItemDifference",
    "ItemOverlap",
    "Match",
    "Metric",
    "Model",
    "ModelError",
    "NextTokenCounts",
    "Novelty",
    "OptionError",
    "Overlap",
    "Perplexity",
    "Power",
    "Prediction",
    "PreferenceRanking",
    "Ranking",
    "RateTest",
    "Rescored",
    "ResultsTable",
    "SampleEstimate",
    "Split",
    "State",
    "SubsetScore",
    "SystemScore",
    "SystemStrength",
    "TallygramError",
    "TallygramWarning",
    "TextError",
    "Tuning",
    "WordScore",
    "agreement",
    "binomial",
    "build_index",
    "compare",
    "convert",
    "count",
    "coverage",
    "estimate",
    "evaluate",
    "filter",
    "load",
    "load_index",
    "mix",
    "power",
    "prune",
    "rank",
    "rescore",
    "split",
    "table",
    "test",
    "train",
]

"""`rescore`: rerank any system's n-best lists with a language model."""

from dataclasses import dataclass

from tallygram.api.model import Model, load
from tallygram.errors import OptionError, validate_integer
from tallygram.evaluation.nbest_lists import NbestLists, NbestSource, read_nbest_lists
from tallygram.execution.threads import resolve_thread_count
from tallygram.files.progress import ProgressOption, report_progress
from tallygram.lm.decoding.rescoring import Rescorer
from tallygram.lm.decoding.tuning import (
    RESCORING_GRID,
    RESCORING_STEPS,
    fit_weights,
    validate_weight,
)
from tallygram.lm.scoring.loaded_model import get_loaded_model
from tallygram.text.sources import FilePath
lazy from tallygram.api.tuning import Tuning
lazy from tallygram.evaluation.development_set import DevelopmentSet
lazy from tallygram.evaluation.readers.request import ItemSource
lazy from tallygram.stats.ratio import validate_confidence


@dataclass(frozen=True)
class Rescored:
    """The result of `rescore`.

    Attributes:
        texts: Each utterance's best hypothesis, by id, in input order.
        hypotheses: The number of hypotheses read.
        changed: The number of utterances whose best hypothesis the model changed.
        normalized: The number of hypotheses whose case or punctuation was adapted to the model's
            for scoring.
        alpha: The weight of the model's natural-log probability.
        beta: The bonus per token.
        oov_penalty: The penalty per out-of-vocabulary token.
        tuning: The result on the development set, or None without `tune`.
        format: The format of the n-best table.
        ignored_columns: Its columns that were not used.
        skipped_rows: The number of its title rows and empty rows.
    """

    texts: dict[str, str]
    hypotheses: int
    changed: int
    normalized: int
    alpha: float
    beta: float
    oov_penalty: float
    tuning: Tuning | None
    format: str
    ignored_columns: tuple[str, ...]
    skipped_rows: int


def rescore(
    model: Model | FilePath,
    nbest: NbestSource,
    *,
    tune: tuple[NbestSource, ItemSource] | None = None,
    alpha: float | None = None,
    beta: float | None = None,
    oov_penalty: float | None = None,
    lower_is_better: bool = False,
    remove_punctuation: bool = False,
    encoding: str = "utf-8",
    confidence: float = 0.95,
    seed: int = 0,
    threads: int | None = None,
    progress: ProgressOption = False,
) -> Rescored:
    """Choose each utterance's hypothesis by its score plus a language model's weighted score.

    The total is `score + alpha * ln P(text) + beta * tokens - oov_penalty * oov_tokens`, and the
    first of equal totals wins. Systems scale their scores differently, so `alpha` has no default.

    A hypothesis is scored in the model's letter case if that has only one, and without the
    punctuation that the model lacks. It is returned as it was written.

    Args:
        model: A model, or a path to open with `load`.
        nbest: Rows of an utterance id, a score and a text: a CSV, TSV, JSON Lines or Parquet file,
            a data frame, or an iterable of mappings or of `(id, score, text)` tuples.
        tune: The n-best lists and references of a development set, on which the weights that are
            not specified are fitted. The references may have any form that `evaluate` takes.
        alpha: The weight of the model's natural-log probability. Required without `tune`.
        beta: The bonus per token; 0 by default.
        oov_penalty: The penalty per out-of-vocabulary token; 0 by default.
        lower_is_better: Whether the scores are costs, which are then negated.
        remove_punctuation: Whether `tune` ignores punctuation when it counts errors. It always
            does if only the references, or only the hypotheses, are punctuated.
        encoding: The encoding of the files.
        confidence: The confidence level of the report of `tune`.
        seed: The seed of that report's paired test.
        threads: The number of threads. Defaults to all cores.
        progress: True for a progress bar, or a callable taking `(label, completed, total)`.

    Returns:
        The chosen texts, and the weights.

    Raises:
        OptionError: A weight is invalid, or neither `alpha` nor `tune` is set.
        TextError: A table is malformed, the references do not match the development utterances, or
            most words are unknown to the model.

    Examples:
        >>> import tallygram as tg
        >>> model = tg.train(["recognize speech", "a nice beach"], 2, method="witten-bell")
        >>> nbest = [("u1", -1.0, "recognize beach"), ("u1", -1.2, "recognize speech")]
        >>> tg.rescore(model, nbest, alpha=0.5).texts
        {'u1': 'recognize speech'}
    """
    fixed_weights = [
        None if value is None else validate_weight(name, value)
        for name, value in [("alpha", alpha), ("beta", beta), ("oov_penalty", oov_penalty)]
    ]
    if tune is not None and not (isinstance(tune, tuple | list) and len(tune) == 2):
        raise OptionError(f"tune must be a pair (n-best lists, references), got {tune!r:.60}.")
    thread_count = resolve_thread_count(threads)
    with report_progress(progress):
        loaded_model = get_loaded_model(model if isinstance(model, Model) else load(model))

        def read_lists(source: NbestSource) -> tuple[NbestLists, Rescorer]:
            lists = read_nbest_lists(source, encoding)
            scores = -lists.scores if lower_is_better else lists.scores
            return lists, Rescorer(
                loaded_model,
                lists.texts,
                scores,
                lists.list_starts,
                lists.source_name,
                thread_count,
            )

        lists, rescorer = read_lists(nbest)
        weights, tuning = tuple(weight or 0.0 for weight in fixed_weights), None
        if tune is not None:
            confidence, seed = validate_confidence(confidence), validate_integer("seed", seed, 0)
            dev_lists, dev_rescorer = read_lists(tune[0])
            development_set = DevelopmentSet(
                tune[1], dev_lists.ids, dev_rescorer.choose_texts(), remove_punctuation, encoding
            )
            weights = fit_weights(
                lambda *values: development_set.count_errors(dev_rescorer.choose_texts(*values)),
                [
                    axis if weight is None else [weight]
                    for axis, weight in zip(RESCORING_GRID, fixed_weights, strict=True)
                ],
                RESCORING_STEPS,
            )
            texts = dev_rescorer.choose_texts(*weights)
            tuning = Tuning._from_transcripts(weights, development_set, texts, confidence, seed)
        elif alpha is None:
            raise OptionError(
                "rescore needs the model's weight. Set tune (--tune DEV_NBEST DEV_REFERENCES) to "
                "fit it, or alpha (--alpha), such as 0.5 if the scores are total log probabilities."
            )
    texts = rescorer.choose_texts(*weights)
    return Rescored(
        texts=dict(zip(lists.ids, texts, strict=True)),
        hypotheses=len(lists.texts),
        changed=sum(map(str.__ne__, texts, rescorer.choose_texts(), strict=True)),
        normalized=rescorer.normalized_count,
        alpha=weights[0],
        beta=weights[1],
        oov_penalty=weights[2],
        tuning=tuning,
        format=lists.format,
        ignored_columns=lists.ignored_columns,
        skipped_rows=lists.skipped_row_count,
    )

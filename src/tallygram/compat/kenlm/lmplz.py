"""`lmplz`: the training pipeline, with KenLM's conventions for text, vocabulary and discounts."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from tallygram.compat.kenlm.lmplz_reader import create_job_and_reader
from tallygram.errors import OptionError, TextError, validate_integer
from tallygram.execution.threads import map_in_order
from tallygram.files.reading import open_input, read_lines
from tallygram.kernels.arrays import WordIds
from tallygram.lm.formats.metadata import Metadata
from tallygram.lm.formats.model_storage import ModelStorage
from tallygram.lm.model.trie import MAX_ORDER
from tallygram.lm.training.count_store import CountStore
from tallygram.lm.training.methods.kneser_ney import (
    FALLBACK_DISCOUNTS,
    Discounts,
    compute_adjusted_counts,
    count_low_frequencies,
    estimate_discounts,
)
from tallygram.lm.training.pipeline import TrainingOptions, train_model
from tallygram.lm.training.smoothing.count_pruning import validate_thresholds
from tallygram.lm.training.smoothing.plan import Plan, Smoothing, compute_discount_weights
from tallygram.lm.training.smoothing.statistics import TrainingStatistics
from tallygram.text.tokenizer import WHITESPACE_TOKENIZER

_DISCOUNT_COUNT = 3  # For adjusted counts of 1, 2, and 3 or more.


class LmplzOptions(NamedTuple):
    """The options of `lmplz`. Each field has the name of its flag."""

    order: int
    prune: list[int] | None
    discount_fallback: list[float] | None  # Empty for the default values; None for no fallback.
    interpolate_unigrams: bool
    skip_symbols: bool
    limit_vocab_file: str | None
    vocab_pad: int
    memory: int | str  # Bytes, or a percentage such as `80%`.
    temp_prefix: str | None


class LmplzResult(NamedTuple):
    """A trained model, with the statistics that `lmplz` prints."""

    storage: ModelStorage
    word_count: int  # The number of words in the training text.
    unpruned_ngram_counts: list[int]  # The number of n-grams of each order before pruning.
    discounts: list[Discounts]  # By order.
    thread_count: int

    @property
    def ngram_counts(self) -> list[int]:
        """The number of n-grams of each order after pruning."""
        return list(self.storage.ngram_counts)

    def save(self, output_path: str, source_name: str | None) -> None:
        """Write the ARPA file. With a `source_name`, it starts with `--verbose_header` comments."""
        comments = b""
        if source_name is not None:
            comments = (
                f"# Input file: {source_name}\n# Token count: {self.word_count}\n"
                "# Smoothing: Modified Kneser-Ney\n"
            ).encode(errors="replace")
        self.storage.write_commented_arpa(output_path, comments, self.thread_count)


@contextmanager
def run_lmplz(text_path: str, flags: LmplzOptions) -> Iterator[LmplzResult]:
    """Train a model, in memory if it fits. Temporary files are deleted when the context ends."""
    order = validate_integer("--order", flags.order, 1, MAX_ORDER)
    thresholds = validate_thresholds(flags.prune, order)
    planner = _LmplzPlanner(_validate_fallback_discounts(flags.discount_fallback))
    padded_vocabulary_size = validate_integer("--vocab_pad", flags.vocab_pad, 0, 2**64)
    if padded_vocabulary_size and not flags.interpolate_unigrams:
        raise OptionError(
            "--vocab_pad requires --interpolate_unigrams 1. Omit one of the two flags."
        )
    options = TrainingOptions(
        order,
        thresholds,
        allowed_words=_read_words(flags.limit_vocab_file) if flags.limit_vocab_file else None,
        interpolate_unigrams=flags.interpolate_unigrams,
        padded_vocabulary_size=padded_vocabulary_size,
    )
    job, reader = create_job_and_reader(flags.memory, flags.temp_prefix, flags.skip_symbols)
    try:
        storage, word_count, ngram_counts = train_model(job, reader, planner, options, text_path)
        yield LmplzResult(storage, word_count, ngram_counts, planner.discounts, job.thread_count)
    finally:
        job.remove_files()


class _LmplzPlanner:
    """A `Planner` for modified Kneser-Ney that, as in KenLM, uses a fallback only on request.

    Attributes:
        discounts: The discounts of each order, set by `make_plan`.
    """

    needs_text = False
    fits_on_training_sample = False

    def __init__(self, fallback_discounts: tuple[float, ...] | None) -> None:
        self._fallback_discounts = fallback_discounts
        self.discounts: list[Discounts] = []

    def make_plan(self, store: CountStore, dev_tokens: WordIds | None) -> Plan:
        statistics = store.build_training_statistics(dev_tokens, seed=0)
        lengths = range(1, len(statistics.levels) + 1)
        order_plans = list(
            map_in_order(
                lambda length: self._plan_order(statistics, length),
                lengths,
                statistics.thread_count,
            )
        )
        self.discounts = [discounts for _, discounts in order_plans]
        return Plan([smoothing for smoothing, _ in order_plans], {}, bos_log10_prob=0.0)

    def make_metadata(self, plan: Plan, corpus_statistics: dict[str, Any]) -> Metadata:
        return Metadata(WHITESPACE_TOKENIZER, {})

    def _plan_order(
        self, statistics: TrainingStatistics, length: int
    ) -> tuple[Smoothing, Discounts]:
        """Return the smoothing and the discounts of the n-grams of `length` words."""
        counts = compute_adjusted_counts(statistics, length, len(statistics.levels))
        chunk_histograms = statistics.map_count_chunks(count_low_frequencies, counts)
        histogram = list(map(sum, zip(*chunk_histograms, strict=True)))
        discounts = estimate_discounts(histogram)
        if discounts.is_fallback:
            if self._fallback_discounts is None:
                raise TextError(
                    "The text is too small or too repetitive to estimate discounts at order "
                    f"{length}, where {', '.join(map(str, histogram))} n-grams have adjusted "
                    "counts of 1 to 4. Remove repeated lines, or pass --discount_fallback."
                )
            discounts = discounts._replace(values=self._fallback_discounts)
        discount_table = np.array([0.0, *discounts.values])
        return Smoothing(counts, discount_table, compute_discount_weights), discounts


def _validate_fallback_discounts(values: list[float] | None) -> tuple[float, ...] | None:
    """Return the three discounts of `--discount_fallback`. The last value repeats."""
    if values is None:
        return None
    if not values:
        return FALLBACK_DISCOUNTS
    discounts = (*values, *values[-1:] * (_DISCOUNT_COUNT - len(values)))
    are_in_range = all(0 <= discount <= count for count, discount in enumerate(discounts, 1))
    if len(discounts) > _DISCOUNT_COUNT or not are_in_range:
        raise OptionError(
            "--discount_fallback takes up to three discounts, for counts of 1, 2, and 3 or more. "
            f"Each must be from 0 to its count, got {' '.join(map(str, values))}."
        )
    return discounts


def _read_words(path: str) -> bytes:
    """Return the whitespace-separated words of a file. As in KenLM, NUL is a separator."""
    with open_input(path) as source:
        return b"".join(lines.data for lines in read_lines(source, "utf-8")).replace(b"\0", b" ")

"""`build_binary`: convert a model to a KenLM binary, or estimate each layout's size."""

import numpy as np

from tallygram.compat.kenlm.query import validate_sentence_markers
from tallygram.errors import ModelError, OptionError, emit_warning, format_quantity, validate_real
from tallygram.execution.threads import resolve_thread_count
from tallygram.files.reading import open_input
from tallygram.files.signatures import detect_model_format
from tallygram.files.writing import get_file_identity, validate_output_path, write_atomically
from tallygram.lm.formats.arpa.reader import open_arpa
from tallygram.lm.formats.kenlm.layout import (
    MODEL_TYPES,
    KenlmHeader,
    TriePacking,
    compute_model_bytes,
)
from tallygram.lm.formats.kenlm.probing_writer import ProbingOptions, write_probing
from tallygram.lm.formats.kenlm.trie_writer import TrieOptions, write_trie
from tallygram.lm.formats.metadata import make_header_tag
from tallygram.lm.formats.model_access import convert_to_trie
from tallygram.lm.formats.model_reader import read_model
from tallygram.lm.formats.model_writer import finalize_kenlm_file
from tallygram.lm.model.selection import ABSENT_LOG10_PROB, select_ngrams
from tallygram.lm.model.trie import BackoffModel
from tallygram.text.vocabulary import UNK

_MAX_MULTIPLIER = 100  # The upper limit of -p, the ratio of hash table buckets to entries.


def build_binary(
    model_path: str,
    output_path: str,
    options: ProbingOptions | TrieOptions,
    *,
    unknown_log10_prob: float,
    allows_absent_markers: bool,
    allows_positive: bool,
) -> None:
    """Write the model at `model_path` as a KenLM binary, whose layout `options` selects.

    Args:
        unknown_log10_prob: The value of `-u`, for a model without `<unk>`.
        allows_absent_markers: `-s`: accept a model without `<s>` or `</s>`.
        allows_positive: `-i`: replace positive log probabilities by 0.
    """
    validate_real("-p", options.multiplier, 1, _MAX_MULTIPLIER)
    if not -1e30 <= unknown_log10_prob <= 0:
        raise OptionError(f"-u must be a log10 probability, 0 or less, not {unknown_log10_prob}.")
    validate_output_path(output_path, [get_file_identity(model_path)])
    thread_count = resolve_thread_count(None)
    stored, file, _, repairs = read_model(
        model_path, "utf-8", thread_count, clamp_positive=allows_positive, as_kenlm=True
    )
    if not allows_absent_markers:
        validate_sentence_markers(model_path, repairs)
    if repairs.clamped_count and not allows_positive:
        raise ModelError(
            f"{model_path}: the log probability of "
            f"{format_quantity(repairs.clamped_count, 'n-gram')} is above "
            "0, as can happen with IRSTLM. Pass -i to replace it by 0."
        )
    model = convert_to_trie(stored, file, thread_count)
    is_unk_substituted = UNK in repairs.missing_special_ids or (
        file is not None and model.levels[0].log10_probs[UNK] == ABSENT_LOG10_PROB
    )
    if is_unk_substituted:
        model.levels[0].log10_probs[UNK] = unknown_log10_prob
        emit_warning(
            f"{model_path} has no <unk>, which gets the log10 probability {unknown_log10_prob:g}."
        )
    if marker_ids := [word_id for word_id in repairs.missing_special_ids if word_id != UNK]:
        model = _remove_markers(marker_ids, model, model_path, thread_count)
    options = options._replace(tag=make_header_tag(stored.metadata))
    with write_atomically(output_path) as binary:
        if isinstance(options, TrieOptions):
            options = options._replace(is_unk_substituted=is_unk_substituted)
            write_trie(model, binary, thread_count, options)
        else:
            write_probing(model, binary, thread_count, options)
    finalize_kenlm_file(output_path, model.order, stored.metadata)


def estimate_sizes(model_path: str, multiplier: float, packing: TriePacking) -> list[int]:
    """Return the size in bytes that an ARPA model would have in each of KenLM's layouts."""
    validate_real("-p", multiplier, 1, _MAX_MULTIPLIER)
    with open_input(model_path) as source:
        if (file_format := detect_model_format(source.head)) in ("native", "KenLM"):
            raise ModelError(
                f"{model_path}: this is a {file_format} file. Sizes are estimated from ARPA files."
            )
        vocabulary_size, *ngram_counts = open_arpa(source, "utf-8").read_header()
    return [
        compute_model_bytes(
            KenlmHeader(layout, (vocabulary_size, *(ngram_counts or [0])), multiplier), packing
        )
        for layout in MODEL_TYPES
    ]


def _remove_markers(
    marker_ids: list[int], model: BackoffModel, model_path: str, thread_count: int
) -> BackoffModel:
    """Drop the sentence markers that loading added, so that KenLM scores them as `<unk>`.

    The result lacks the usual special word ids, so it is valid only for writing.
    """
    keep_masks = [np.ones(count, np.bool_) for count in model.ngram_counts]
    is_history = model.order > 1 and np.diff(model.levels[1].child_offsets)[marker_ids].any()
    if is_history or any(np.isin(level.words, marker_ids).any() for level in model.levels[1:]):
        raise ModelError(
            f"{model_path}: an n-gram has a sentence marker that is not among the unigrams. "
            "Add the missing <s> or </s> to the 1-grams section."
        )
    keep_masks[0][marker_ids] = False
    return select_ngrams(model, [*keep_masks], thread_count)

"""How the probability of `<unk>` is divided among the words that a model lacks.

When text is scored by the difference of two models' log probabilities, the *primary* model is the
first and the *contrast* model is the one that is subtracted.
"""

import math
from collections.abc import Sequence

import numpy as np

from tallygram.errors import ModelError
from tallygram.files.integrity import guard_reader
from tallygram.kernels.arrays import Float64s
from tallygram.lm.formats.model_access import get_vocabulary
from tallygram.lm.model.layout import score_vocabulary
from tallygram.lm.scoring.loaded_model import LoadedModel
from tallygram.text.scanning import ARPA_SEPARATORS
from tallygram.text.vocabulary import EOS, UNK

# A recorded `unk_types` is ignored if an unknown word would be this many times as probable as the
# average word.
_MAX_RATIO_TO_AVERAGE = 10
_MAX_LOG10_COUNT = 18  # Keeps an estimated count within int64.

# A word unknown to both models is at least this many powers of ten less probable under the primary
# model. That exceeds the difference for most words that only the contrast model knows, so random
# letters rank below prose from another domain.
_UNKNOWN_LOG10_RATIO = 6


def count_unk_types(model: LoadedModel) -> int:
    """Return how many words `<unk>` represents: as training recorded, or else as estimated.

    The estimate makes an unknown word as probable as the rarest known one. In another tool's model
    `<unk>` is one word unless training saw it, in which case it is also a history. That way,
    lmplz's models keep the perplexities that KenLM gives.
    """
    scorer, settings = model.scorer, model.stored.settings
    if "method" not in settings:
        is_unk_a_history = scorer.compute_prob("</s>", ["<unk>"]) != scorer.compute_prob("</s>", [])
        if not is_unk_a_history:
            return 1
    log10_probs = _get_unigram_log10_probs(model)
    recorded_count, word_log10_probs = settings.get("unk_types"), log10_probs[EOS + 1 :]
    # The recorded count is too low if the training text contained literal `<unk>` tokens.
    unk_prob = 10 ** min(float(log10_probs[UNK]), 0)
    min_count = unk_prob * len(word_log10_probs) / _MAX_RATIO_TO_AVERAGE
    if isinstance(recorded_count, int) and recorded_count > min_count:
        return recorded_count
    min_log10_prob = word_log10_probs[word_log10_probs > -np.inf].min(initial=0.0)
    return max(1, round(10 ** min(float(log10_probs[UNK] - min_log10_prob), _MAX_LOG10_COUNT)))


def count_contrast_unk_types(models: Sequence[LoadedModel]) -> tuple[int, ...]:
    """Return `count_unk_types` of two models, each plus the words that only the other knows."""
    sizes = [model.ngram_counts[0] for model in models]
    try:
        smaller, larger = sorted(
            (get_vocabulary(model.stored, model.storage.file) for model in models),
            key=lambda vocabulary: vocabulary.size,
        )
        common_count = int(
            np.count_nonzero(larger.look_up_words(smaller.word_bytes, ARPA_SEPARATORS) >= 0)
        )
    except ModelError:  # A KenLM binary may store only the hashes of its words.
        common_count = min(sizes)
    return tuple(
        count_unk_types(model) + other_size - common_count
        for model, other_size in zip(models, reversed(sizes), strict=True)
    )


def compute_unknown_penalty(models: Sequence[LoadedModel], unk_types: Sequence[int]) -> float:
    """Return the log10 probability that the primary model loses for a word unknown to both models.

    Without it, the difference for such a word depends only on the two probabilities of `<unk>`,
    and usually favours the model that was trained on less text.
    """
    primary, contrast = (
        float(_get_unigram_log10_probs(model)[UNK]) - math.log10(type_count)
        for model, type_count in zip(models, unk_types, strict=True)
    )
    penalty = _UNKNOWN_LOG10_RATIO + primary - contrast
    return max(penalty, 0.0) if math.isfinite(penalty) else 0.0


def _get_unigram_log10_probs(model: LoadedModel) -> Float64s:
    return guard_reader(model.scorer.guard, score_vocabulary)(model.scorer.model, [])

"""Reference transcripts, against which decoding weights are tuned."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Literal

from rapidfuzz.distance import Levenshtein

from tallygram.errors import TextError
from tallygram.evaluation.metrics.normalization import remove_punctuation
from tallygram.evaluation.readers.aligned_inputs import AlignedInputs
from tallygram.evaluation.readers.request import EvaluationRequest, ItemSource
from tallygram.text.scripts import UNSPACED_CHARACTER

# If references and transcripts differ by this factor in punctuation, only one side is punctuated.
_MAX_PUNCTUATION_RATIO = 10
# With this many distinct references, an error count above this fraction of both the token count
# and the error count of mispaired references is rejected.
_MIN_CHECKED_REFERENCE_COUNT, _MAX_ERROR_RATIO = 10, 0.9
_WORD_JOINERS = re.compile(r"(?<=\w)['’-](?=\w)")  # As in "don't"; unpunctuated text has these too.


class DevelopmentSet:
    """The reference of each utterance, and the edit distances of hypotheses from it.

    Letter case is ignored, since references often differ from a system's output only in that.

    Attributes:
        references: The normalized references, in the order of the utterances.
        baseline_texts: The system's transcripts without a language model, in the same order.
        removes_punctuation: Whether punctuation is ignored: on request, or because only one of
            `references` and `baseline_texts` is punctuated, which no weights can correct.
        metric: `wer`, or `cer` if the references are mostly in a script without spaces, such as
            Chinese. Their word segmentation, if any, is then ignored.
    """

    def __init__(
        self,
        references: ItemSource,
        utterance_ids: Sequence[str | None],
        baseline_texts: Sequence[str],
        removes_punctuation: bool,
        encoding: str,
    ) -> None:
        """Pair `references` with the utterances as `evaluate` would: by id, or else by position."""
        positions = list(map(str, range(len(utterance_ids))))
        utterances = (
            positions if None in utterance_ids else dict(zip(utterance_ids, positions, strict=True))
        )
        request = EvaluationRequest(
            references, {"the development utterances": utterances}, "", encoding=encoding
        )
        inputs = AlignedInputs(request, "text")
        try:
            [(_, aligned_positions)] = inputs.iterate_outputs()
        except TextError as error:  # Omit the remedies that are options of `evaluate` only.
            raise TextError(str(error).partition(" Or pass --")[0]) from None
        texts = dict(zip(aligned_positions.values, inputs.gold.get_texts(), strict=True))
        min_count, max_count = sorted(map(_count_punctuation, (texts.values(), baseline_texts)))
        self.removes_punctuation = (
            removes_punctuation or max_count > _MAX_PUNCTUATION_RATIO * min_count
        )
        self.baseline_texts = baseline_texts
        self.references = [self.normalize_text(texts[position]) for position in positions]
        unspaced_count = sum(bool(UNSPACED_CHARACTER.search(text)) for text in self.references)
        self.metric: Literal["wer", "cer"] = (
            "cer" if 2 * unspaced_count > len(self.references) else "wer"
        )
        # Most hypotheses recur for many weights.
        self._count_edits_cached = cache(self._count_edits)
        self._validate_pairing()

    def normalize_text(self, text: str) -> str:
        text = remove_punctuation(text) if self.removes_punctuation else text
        return " ".join(text.lower().split())

    def count_errors(self, texts: Sequence[str]) -> int:
        """Return the total edit distance of one hypothesis per utterance."""
        return sum(map(self._count_edits_cached, self.references, texts, strict=True))

    def _validate_pairing(self) -> None:
        """Raise an error if the transcripts match other references about as well as their own."""
        texts = list(self.baseline_texts)
        if len(set(self.references)) < _MIN_CHECKED_REFERENCE_COUNT:
            return
        error_count, token_count = self.count_errors(texts), self.count_errors([""] * len(texts))
        mispaired_error_count = self.count_errors(texts[1:] + texts[:1])
        if error_count > _MAX_ERROR_RATIO * max(token_count, mispaired_error_count):
            raise TextError(
                f"The development set's {self.metric.upper()} without a model is "
                f"{error_count / max(token_count, 1):.0%}, no better than with unrelated "
                "references, so the weights cannot be tuned. Check the order or the ids of the "
                "references, and the labels."
            )

    def _count_edits(self, reference: str, text: str) -> int:
        text = self.normalize_text(text)
        if self.metric == "cer":
            return Levenshtein.distance("".join(reference.split()), "".join(text.split()))
        return Levenshtein.distance(reference.split(), text.split())


def _count_punctuation(texts: Iterable[str]) -> int:
    """Return how many characters `remove_punctuation` deletes, apart from `_WORD_JOINERS`."""
    text = _WORD_JOINERS.sub("", " ".join(texts))
    return len("".join(text.split())) - len("".join(remove_punctuation(text).split()))

"""The interface of KenLM's `kenlm` module, over tallygram's scorer.

Write `from tallygram import kenlm`, or install the `kenlm` distribution in the repository's
`drop-in` directory for code that says `import kenlm`. Scores are log10 probabilities.
"""

import functools
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from tallygram.compat.kenlm.query import open_scorer
from tallygram.errors import TallygramError, make_file_error
from tallygram.lm.scoring.kenlm_scorer import convert_to_bytes
from tallygram.lm.scoring.stateful_scorer import (
    NO_CONTEXT,
    SENTENCE_START,
    StatefulScorer,
    make_vocabulary_test,
)

__all__ = [
    "ARPALoadComplain",
    "Config",
    "FullScoreReturn",
    "LanguageModel",
    "LoadMethod",
    "Model",
    "State",
]


class LoadMethod:
    """The values of `Config.load_method`."""

    LAZY, POPULATE_OR_LAZY, POPULATE_OR_READ, READ, PARALLEL_READ = range(5)


class ARPALoadComplain:
    """The values of `Config.arpa_complain`."""

    ALL, EXPENSIVE, NONE = range(3)


@dataclass
class Config:
    """Accepted for compatibility and ignored: binary files are mapped, and loading is silent."""

    load_method: int = LoadMethod.POPULATE_OR_READ
    show_progress: bool = True
    arpa_complain: int = ARPALoadComplain.ALL


@functools.total_ordering
class State:
    """The recent words that can affect a later score. A new state is the empty context."""

    __slots__ = ("_ids",)  # Initially unset: an `__init__` would measurably slow decoders.
    _ids: bytes

    def __eq__(self, other: object) -> bool:
        return (
            _get_context(self) == _get_context(other)
            if isinstance(other, State)
            else NotImplemented
        )

    def __lt__(self, other: State) -> bool:
        return (
            _get_context(self) < _get_context(other) if isinstance(other, State) else NotImplemented
        )

    def __hash__(self) -> int:
        return hash(_get_context(self))


@dataclass(frozen=True, slots=True, repr=False)
class FullScoreReturn:
    """The result of `Model.BaseFullScore`: log10 probability, match length and OOV flag."""

    log_prob: float
    ngram_length: int  # Length of the longest stored n-gram that ends with the word.
    oov: bool

    def __repr__(self) -> str:
        return f"FullScoreReturn({self.log_prob!r}, {self.ngram_length!r}, {self.oov!r})"


class Model:
    """A KenLM binary, ARPA or native file. Threads and forked processes may share it.

    Text is `str` or `bytes`, and splits at ASCII whitespace, unless a native file records
    another tokenizer. Unknown words are scored as `<unk>`.
    """

    def __init__(self, path: str | bytes | os.PathLike[str], config: Config | None = None) -> None:
        self._path = os.path.abspath(os.fsencode(path))
        try:
            self._scorer = open_scorer(os.fsdecode(self._path))
        except TallygramError as error:
            filename, errno = os.fsdecode(path), getattr(error, "errno", None)
            message = f"Cannot read model '{filename}' ({error})"
            raise make_file_error(message, errno, filename) from error

    @property
    def order(self) -> int:
        """The model's order, or 2 for a unigram model, which KenLM does not support."""
        return max(self._scorer.model.order, 2)

    @property
    def path(self) -> bytes:
        """The absolute path of the model file."""
        return self._path

    def score(self, sentence: str | bytes, bos: bool = True, eos: bool = True) -> float:
        """Return the log10 probability, after `<s>` if `bos` and including `</s>` if `eos`."""
        data = sentence.encode() if type(sentence) is str else convert_to_bytes(sentence)
        return self._scorer.score(data, bool(bos), bool(eos))

    def full_scores(
        self, sentence: str | bytes, bos: bool = True, eos: bool = True
    ) -> Iterator[tuple[float, int, bool]]:
        """Yield each token's log10 probability, match length and OOV flag."""
        yield from self._scorer.score_words(convert_to_bytes(sentence), bool(bos), bool(eos))

    def perplexity(self, sentence: str | bytes) -> float:
        """Return the perplexity over all words, including unknown ones, and `</s>`."""
        exponent = -self.score(sentence) / (
            self._scorer.count_words(convert_to_bytes(sentence)) + 1
        )
        return float("inf") if exponent > sys.float_info.max_10_exp else float(10.0**exponent)

    def BeginSentenceWrite(self, state: State) -> None:
        """Set `state` to the start of a sentence."""
        _validate_state(state)._ids = SENTENCE_START

    def NullContextWrite(self, state: State) -> None:
        """Set `state` to the empty context."""
        _validate_state(state)._ids = NO_CONTEXT

    def BaseScore(self, in_state: State, word: str, out_state: State) -> float:
        """Return the log10 probability of `word` after `in_state`, and update `out_state`."""
        encode, score, get_context = self._stateful_scorer.fast_path
        try:
            log_prob = score(in_state._ids + encode(word) + b" ")
            if log_prob == log_prob:  # Not NaN.
                out_state._ids = get_context()
                return log_prob
        except AttributeError:  # `in_state` is new, or an argument is not a State.
            pass
        return self.BaseFullScore(in_state, word, out_state).log_prob

    def BaseFullScore(self, in_state: State, word: str, out_state: State) -> FullScoreReturn:
        """Like `BaseScore`, but also return the match length and OOV flag."""
        log_prob, length, oov, context = self._stateful_scorer.score_word(
            _get_context(in_state), word
        )
        _validate_state(out_state)._ids = context
        return FullScoreReturn(log_prob, length, oov)

    def __contains__(self, word: str | bytes) -> bool:
        """Return whether `word` is in the vocabulary."""
        return self._is_known(word)

    def __repr__(self) -> str:
        return f"<Model from {os.path.basename(self._path)!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self._path,)

    @functools.cached_property
    def _is_known(self) -> Callable[[str | bytes], bool]:
        return make_vocabulary_test(self._scorer.model, self._scorer.tokenizer, self._scorer.guard)

    @functools.cached_property
    def _stateful_scorer(self) -> StatefulScorer:
        return StatefulScorer(self._scorer.model, self._scorer.tokenizer, self._scorer.guard)


class LanguageModel(Model):
    """An older name for `Model`."""


def _get_context(state: State) -> bytes:
    """Return the encoded word ids that `state` holds."""
    return getattr(_validate_state(state), "_ids", NO_CONTEXT)


def _validate_state(state: State) -> State:
    if not isinstance(state, State):
        raise TypeError(f"A state must be a kenlm.State, not {type(state).__name__}.")
    return state

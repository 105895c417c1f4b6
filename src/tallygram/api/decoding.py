"""`Decoder`: CTC beam search with a language model."""

import copy
from collections.abc import Iterable
from typing import Any, Self

from numpy.typing import ArrayLike

from tallygram.api.model import Model, load
from tallygram.errors import OptionError, validate_integer
from tallygram.execution.threads import resolve_thread_count
from tallygram.files.progress import ProgressOption, report_progress
from tallygram.lm.decoding.beam_search import BatchDecoder, Search, make_pruning_options
from tallygram.lm.decoding.compatibility import TokenUnit
from tallygram.lm.decoding.hypotheses import (
    Hypothesis,
    compute_log_normalizer,
    find_hypotheses,
    read_hypotheses,
)
from tallygram.lm.decoding.label_files import LabelSource, read_labels
from tallygram.lm.decoding.labels import parse_labels
from tallygram.lm.decoding.logits import LogitsSource, iterate_utterances, make_utterance
from tallygram.lm.decoding.pruning import PruningOptions
from tallygram.lm.decoding.tables import SearchTables, build_search_tables, replace_hotwords
from tallygram.lm.decoding.text_scores import Weights
from tallygram.lm.decoding.tuning import DECODING_GRID, DECODING_STEPS, fit_weights, validate_weight
from tallygram.lm.scoring.loaded_model import get_loaded_model
from tallygram.text.sources import FilePath
lazy from tallygram.api.tuning import Tuning
lazy from tallygram.evaluation.development_set import DevelopmentSet
lazy from tallygram.evaluation.readers.request import ItemSource
lazy from tallygram.stats.ratio import validate_confidence

_MAX_BEAM = 1 << 62  # Kernels have 64-bit integers.


class Decoder:
    """A CTC prefix beam search that turns an acoustic model's logits into text.

    It maximizes, in natural logarithms,

        ln P_ctc(text) + alpha * ln P_model(text) + beta * tokens
            - oov_penalty * oov_tokens + hotword_weight * hotwords

    A word outside the model's vocabulary is scored by its spelling, so it can still be produced.
    A decoder is immutable, so threads may share it.

    Args:
        model: A model, a path to open with `load`, or None to decode without one. Its tokens may be
            words, characters, or the same subword pieces as the labels.
        labels: What the logits' columns stand for: a list of strings, a mapping from strings to
            ids, a Hugging Face tokenizer or processor, or the path of a JSON list, a `vocab.json`,
            a `tokenizer.json`, a SentencePiece `.model` or a file with a label per line. Words are
            delimited by a space or `|` label, or by the marks of subword pieces. Special labels
            such as `<unk>` produce no text.
        alpha: The weight of the model.
        beta: The bonus per token of the model. It has no effect without a model.
        beam: The maximum number of hypotheses. Above 100, the pruning thresholds widen with it.
        hotwords: Words or phrases to favor. They need not be in the model.
        hotword_weight: The bonus per occurrence of a hotword.
        oov_penalty: The penalty per token outside the model's vocabulary.
        blank: The index or name of the blank. By default it is the label named `<blank>`, `<pad>`
            or similar. `len(labels)` means an extra last column.
        token_unit: Whether each of the model's tokens is a `word` or a single `label`. By default
            this follows from its tokenizer and vocabulary.

    Raises:
        OptionError: An argument is invalid, or the labels' case or alphabet is not the model's.

    Examples:
        >>> import numpy as np, tallygram as tg
        >>> model = tg.train(["a cat", "a cab", "a cat"], 2, method="witten-bell")
        >>> labels = ["<blank>", " ", "a", "b", "c", "t"]
        >>> logits = 9.0 * np.eye(6)[[2, 1, 4, 4, 2, 0, 3]]  # "a cab"
        >>> logits[-1, 5] = 8.9  # The last frame is nearly as likely to be "t".
        >>> tg.Decoder(None, labels).decode(logits), tg.Decoder(model, labels).decode(logits)
        ('a cab', 'a cat')
    """

    def __init__(
        self,
        model: Model | FilePath | None,
        labels: LabelSource,
        alpha: float = 0.5,
        beta: float = 1.0,
        beam: int = 100,
        hotwords: Iterable[str] = (),
        *,
        hotword_weight: float = 7.0,
        oov_penalty: float = 1.0,
        blank: int | str | None = None,
        token_unit: TokenUnit | None = None,
    ) -> None:
        values = (alpha, beta, oov_penalty, hotword_weight)
        self._weights = Weights._make(map(validate_weight, Weights._fields, values, strict=True))
        self._beam = min(validate_integer("beam", beam, 1), _MAX_BEAM)
        if token_unit not in (None, "word", "label"):
            raise OptionError(f"token_unit must be word or label, got {token_unit!r:.60}.")
        self._hotwords, self._token_unit = _validate_hotwords(hotwords), token_unit
        self._labels = parse_labels(read_labels(labels), blank)
        self._model = model if model is None or isinstance(model, Model) else load(model)
        self._tuning: Tuning | None = None
        self._build_tables()

    @property
    def alpha(self) -> float:
        """The weight of the model."""
        return self._weights.alpha

    @property
    def beta(self) -> float:
        """The bonus per token of the model."""
        return self._weights.beta

    @property
    def oov_penalty(self) -> float:
        """The penalty per token outside the model's vocabulary."""
        return self._weights.oov_penalty

    @property
    def beam(self) -> int:
        """The maximum number of hypotheses."""
        return self._beam

    @property
    def labels(self) -> tuple[str, ...]:
        """The labels, by column of the logits."""
        return self._labels.names

    @property
    def tuning(self) -> Tuning | None:
        """The report of the `tune` call that returned this decoder, or else None."""
        return self._tuning

    def decode(self, logits: ArrayLike) -> str:
        """Return the best transcript of one utterance.

        Args:
            logits: Logits or natural-log probabilities of shape (frames, labels), as an array or a
                tensor. A leading batch dimension of size 1 is allowed. Trailing frames that are
                all 0 or all -100 are padding, and are ignored.

        Returns:
            The words, separated by single spaces.

        Raises:
            OptionError: `logits` has the wrong shape, contains NaN, holds probabilities, or has
                its blank in another column.

        Examples:
            >>> Decoder(None, ["<blank>", "a", "b"]).decode([[0, 9, 0], [0, 9, 0], [0, 0, 9]])
            'ab'
        """
        return self._batch_decoder.decode_task(
            [make_utterance(None, "logits", logits, self._labels)]
        )[0]

    def decode_batch(
        self,
        logits: LogitsSource,
        threads: int | None = None,
        *,
        lengths: Iterable[int] | None = None,
        progress: ProgressOption = False,
    ) -> list[str]:
        """Return the best transcript of each utterance, faster than a loop over `decode`.

        Args:
            logits: An iterable of utterances, a padded array or tensor of shape (utterances,
                frames, labels), a mapping from ids to utterances, or the path of a `.npz` file, a
                `.npy` file or a directory of those.
            threads: The number of threads. Defaults to all cores, and does not affect the result.
            lengths: Each utterance's number of frames. Without it, only trailing frames that are
                all 0 or all -100 count as padding.
            progress: True for a progress bar, or a callable taking `(label, completed, total)`.

        Returns:
            The transcripts in input order.

        Raises:
            OptionError: An utterance is invalid as for `decode`, or `lengths` does not match.
            TextError: A file is not a valid NumPy file.

        Examples:
            >>> batch = [[[0, 9, 0], [0, 0, 9]], [[0, 0, 9], [0, 9, 0]]]
            >>> Decoder(None, ["<blank>", "a", "b"]).decode_batch(batch, lengths=[2, 1])
            ['ab', 'b']
        """
        with report_progress(progress):
            utterances = iterate_utterances(logits, lengths, self._labels)
            results = self._batch_decoder.decode_stream(utterances, resolve_thread_count(threads))
            return [text for _, text in results]

    def decode_nbest(self, logits: ArrayLike, nbest: int = 10) -> list[Hypothesis]:
        """Return the best transcripts of one utterance, with their scores and word frames.

        Args:
            logits: As for `decode`.
            nbest: The maximum number of transcripts. There are fewer if the others were pruned as
                improbable; a larger `beam` keeps more.

        Returns:
            Hypotheses with distinct texts, by descending score. The search keeps more alternatives
            than `decode` does, so if the beam is full, the first may differ from its result.

        Raises:
            OptionError: `logits` is invalid as for `decode`, or `nbest` is not positive.

        Examples:
            >>> decoder = Decoder(None, ["<blank>", "a", "b"])
            >>> best, second = decoder.decode_nbest([[9, 0, 0], [0, 9, 8]], 2)
            >>> best.words, second.text
            ((DecodedWord(word='a', start=1, stop=2),), 'b')
        """
        utterance = make_utterance(None, "logits", logits, self._labels)
        return find_hypotheses(self._batch_decoder, utterance, nbest)

    def start_stream(self, nbest: int = 1) -> DecodingStream:
        """Start decoding one utterance whose frames arrive in chunks.

        Args:
            nbest: The maximum number of results of the stream's `get_hypotheses`.

        Returns:
            A stream without frames.

        Raises:
            OptionError: `nbest` is not a positive integer.

        Examples:
            >>> stream = Decoder(None, ["<blank>", "a", "b"]).start_stream()
            >>> stream.feed([[0, 9, 0]])
            >>> stream.feed([[0, 9, 0], [0, 0, 9]])
            >>> stream.get_text()
            'ab'
        """
        nbest = validate_integer("nbest", nbest, 1)
        options = make_pruning_options(self._tables, self._weights, self._beam, nbest)
        return DecodingStream(Search(self._tables, self._weights), options)

    def with_hotwords(self, hotwords: Iterable[str]) -> Self:
        """Return a decoder with other hotwords, without indexing the model's vocabulary again.

        Args:
            hotwords: The words or phrases to favor, which replace the current ones.

        Returns:
            A new decoder with the same weights.

        Raises:
            OptionError: The labels cannot spell a hotword.

        Examples:
            >>> decoder = Decoder(None, ["<blank>", "|", "a", "b"])
            >>> decoder.with_hotwords(["b"]).decode([[0, 0, 9, 8]])
            'b'
        """
        decoder = copy.copy(self)
        decoder._hotwords = _validate_hotwords(hotwords)
        decoder._set_tables(replace_hotwords(self._tables, decoder._hotwords))
        return decoder

    def tune(
        self,
        logits: LogitsSource,
        references: ItemSource,
        *,
        lengths: Iterable[int] | None = None,
        remove_punctuation: bool = False,
        encoding: str = "utf-8",
        confidence: float = 0.95,
        seed: int = 0,
        threads: int | None = None,
        progress: ProgressOption = False,
    ) -> Self:
        """Fit `alpha`, `beta` and `oov_penalty` to minimize a development set's word error rate.

        This decodes the set about 100 times, and holds its logits in memory.

        Args:
            logits: The development utterances, as for `decode_batch`.
            references: Their transcripts, in any form that `evaluate` takes: a list, a mapping from
                ids, or a file such as one of `id text` lines. Letter case is ignored.
            lengths: As for `decode_batch`.
            remove_punctuation: Whether to ignore punctuation when counting errors. It is always
                ignored if only the references, or only the transcripts, are punctuated.
            encoding: The encoding of a file of references.
            confidence: The confidence level of the report.
            seed: The seed of the report's paired test.
            threads: The number of threads. Defaults to all cores.
            progress: True for a progress bar, or a callable taking `(label, completed, total)`.

        Returns:
            A new decoder. Its `tuning` has the error rates with and without the model.

        Raises:
            OptionError: The decoder has no model, or an utterance is invalid.
            TextError: The references do not match the utterances.

        Examples:
            >>> import tallygram as tg
            >>> model = tg.train(["ab", "ab", "ba"], 2, method="witten-bell")
            >>> decoder = tg.Decoder(model, ["<blank>", "|", "a", "b"])
            >>> decoder = decoder.tune([[[0, 0, 9, 0], [9, 0, 0, 8]]] * 8, ["ab"] * 8)
            >>> [(system.name, system.score) for system in decoder.tuning.evaluation.systems]
            [('without model', 1.0), ('with model', 0.0)]
        """
        if self._model is None:
            raise OptionError("tune fits the weights of a language model, but model is None.")
        confidence, seed = validate_confidence(confidence), validate_integer("seed", seed, 0)
        thread_count = resolve_thread_count(threads)
        with report_progress(progress):
            if not (utterances := list(iterate_utterances(logits, lengths, self._labels))):
                raise OptionError("logits has no utterances. Tuning needs at least one.")
            utterance_ids = [utterance.id for utterance in utterances]

            def decode_utterances(*values: float) -> list[str]:
                weights = Weights._make([*values, self._weights.hotword_weight])
                batch_decoder = BatchDecoder(self._tables, weights, self._beam)
                return batch_decoder.decode_batch(utterances, thread_count)

            baseline_texts = decode_utterances(0, 0, 0)
            development_set = DevelopmentSet(
                references, utterance_ids, baseline_texts, remove_punctuation, encoding
            )
            values = fit_weights(
                lambda *values: development_set.count_errors(decode_utterances(*values)),
                DECODING_GRID,
                DECODING_STEPS,
            )
            texts = decode_utterances(*values)
        decoder = copy.copy(self)
        decoder._weights = Weights._make([*map(float, values), self._weights.hotword_weight])
        decoder._tuning = Tuning._from_transcripts(values, development_set, texts, confidence, seed)
        decoder._set_tables(self._tables)
        return decoder

    def _build_tables(self) -> None:
        model = None if self._model is None else get_loaded_model(self._model)
        tables = build_search_tables(model, self._labels, self._token_unit)
        self._set_tables(replace_hotwords(tables, self._hotwords))

    def _set_tables(self, tables: SearchTables) -> None:
        self._tables, self._batch_decoder = tables, BatchDecoder(tables, self._weights, self._beam)

    def __copy__(self) -> Self:
        vars(decoder := object.__new__(type(self))).update(vars(self))
        return decoder

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_tables": None, "_batch_decoder": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._build_tables()

    def __repr__(self) -> str:
        return (
            f"<Decoder: {len(self.labels):,} labels, alpha={self.alpha:g}, beta={self.beta:g}, "
            f"oov_penalty={self.oov_penalty:g}, beam={self.beam}>"
        )


class DecodingStream:
    """The search of one utterance whose frames arrive in chunks, from `Decoder.start_stream`.

    The result does not depend on where the chunks are cut. Use a stream from one thread at a time.
    """

    def __init__(self, search: Search, options: PruningOptions) -> None:
        self._search, self._options = search, options
        self._log_normalizer = 0.0

    def feed(self, logits: ArrayLike) -> None:
        """Append frames to the utterance.

        Args:
            logits: The next frames, of shape (frames, labels). Trailing padding is ignored, as in
                `Decoder.decode`.

        Raises:
            OptionError: `logits` is invalid as for `Decoder.decode`. No frame is then appended.
        """
        utterance = make_utterance(None, "logits", logits, self._search.tables.labels)
        log_normalizer = compute_log_normalizer(utterance)
        self._search.add_frames(utterance, self._options)
        self._log_normalizer += log_normalizer

    def get_text(self) -> str:
        """Return the best transcript if the utterance ended here. More frames may still be fed."""
        return self._search.finish_text(self._options)

    def get_hypotheses(self) -> list[Hypothesis]:
        """Return what `Decoder.decode_nbest` would for the frames so far."""
        self._search.finish_text(self._options)
        return read_hypotheses(self._search, self._log_normalizer, self._options.kept_per_state)


def _validate_hotwords(hotwords: Iterable[str]) -> tuple[str, ...]:
    if not isinstance(hotwords, str) and isinstance(hotwords, Iterable):
        hotwords = tuple(hotwords)
        if all(isinstance(hotword, str) for hotword in hotwords):
            return tuple(filter(str.strip, hotwords))
    raise OptionError(f"hotwords must be a list of strings, got {hotwords!r:.60}.")

"""Running the search kernel on batches and streams, and reading its results."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Protocol

import numpy as np

from tallygram.execution.threads import map_all
from tallygram.files.integrity import guard_reader
from tallygram.files.progress import track_task
from tallygram.kernels.arrays import Array, Bytes, Int64s
from tallygram.lm.decoding.logits import (
    Utterance,
    join_as_float32,
    make_invalid_frame_error,
    validate_blank,
)
from tallygram.lm.decoding.pruning import PruningOptions
from tallygram.lm.decoding.search import FINISHED, INVALID_FRAME, run_search
from tallygram.lm.decoding.state import (
    FRAME_COUNT,
    HYPOTHESIS_COUNT,
    INPUT_FRAME_INDEX,
    OUTPUT_BYTE_COUNT,
    UTTERANCE_INDEX,
    allocate_search_state,
    grow_search_state,
)
from tallygram.lm.decoding.tables import SearchTables
from tallygram.lm.decoding.text_scores import Weights

# The thresholds at a beam of `_REFERENCE_BEAM` or less, in natural logarithms.
_REFERENCE_BEAM = 100
_LABEL_THRESHOLD = 5.0
_HYPOTHESIS_THRESHOLD = 9.0
_MAX_HOTWORD_MARGIN = 10.0
_MAX_HYPOTHESIS_THRESHOLD = 500.0  # Keeps relative probabilities above float64's minimum.
_RECOMBINATION_INTERVAL = 10  # In frames.
_EXTENSION_FACTOR = 4.0  # Above 1, because the model's score usually lowers an extension's value.

_MAX_VALUES_PER_CALL = 1 << 18  # Logits per kernel call, so that they stay in the CPU cache.
_MAX_VALUES_PER_BATCH = 1 << 25  # Logits that are read before decoding them.
_MIN_FRAMES_PER_TASK = 1024  # Enough that the Python code around a kernel call is a small fraction.
_NO_STOPS, _NO_OUTPUT = np.empty(0, np.int64), np.empty(0, np.uint8)


def make_pruning_options(
    tables: SearchTables, weights: Weights, beam: int, hypothesis_count: int = 1
) -> PruningOptions:
    """Return the options for finding the `hypothesis_count` best texts.

    Every threshold widens with `beam`, so that the search becomes exact as `beam` grows. With
    hotwords, the thresholds also widen to admit the labels that a hotword's bonus can outweigh.
    """
    margin = weights.hotword_weight - _LABEL_THRESHOLD if tables.scorer.has_hotwords else 0
    margin = min(max(margin, 0), _MAX_HOTWORD_MARGIN)
    scale = max(beam / _REFERENCE_BEAM, 1)
    hypothesis_threshold = min(
        _HYPOTHESIS_THRESHOLD + margin + 3 * math.log(scale), _MAX_HYPOTHESIS_THRESHOLD
    )
    return PruningOptions(
        beam=beam,
        max_candidate_count=max(beam, _REFERENCE_BEAM),
        label_threshold=_LABEL_THRESHOLD + margin + 2 * math.log(scale),
        min_relative_prob=math.exp(-hypothesis_threshold),
        extension_factor=_EXTENSION_FACTOR * math.exp(-margin),
        recombination_interval=round(_RECOMBINATION_INTERVAL * math.sqrt(scale)),
        kept_per_state=min(hypothesis_count, beam),
    )


class Search:
    """One search state, with the kernel bound to it. It may be used by one thread at a time."""

    def __init__(self, tables: SearchTables, weights: Weights) -> None:
        self.tables, self._scorer = tables, tables.scorer._replace(weights=weights)
        self.state = allocate_search_state(len(tables.labels.names))
        self._run_kernel = self._bind_kernel()
        self._max_text_bytes = max(map(len, tables.labels.texts))
        self._is_blank_confirmed = False

    def reset(self) -> None:
        """Discard the current utterance."""
        self.state.counters[HYPOTHESIS_COUNT] = 0
        self.state.counters[FRAME_COUNT] = 0

    def decode_utterances(
        self, utterances: Sequence[Utterance], options: PruningOptions
    ) -> list[str]:
        """Return the best text of each utterance. The search must have no frames yet."""
        if len(utterances) == 1:
            self.add_frames(utterances[0], options)
            return [self.finish_text(options)]
        arrays = [utterance.logits for utterance in utterances]
        self._validate_blank(utterances)
        frames = join_as_float32(arrays)
        stops = np.fromiter(accumulate(map(len, arrays)), np.int64)
        return self._run_with_output(options, utterances, frames, stops, len(frames))

    def add_frames(self, utterance: Utterance, options: PruningOptions) -> None:
        """Continue the current utterance with the frames of `utterance`."""
        self._validate_blank([utterance])
        logits = utterance.logits
        step = _MAX_VALUES_PER_CALL // logits.shape[1] + 1
        for start in range(0, len(logits), step):
            frames = join_as_float32([logits[start : start + step]])
            self._run(options, [utterance], frames, _NO_STOPS, _NO_OUTPUT)

    def finish_text(self, options: PruningOptions) -> str:
        """Score the hypotheses as complete texts and return the best. More frames may follow."""
        frame_count = int(self.state.counters[FRAME_COUNT])
        no_frames, stops = np.empty((0, 0), np.float32), np.zeros(1, np.int64)
        return self._run_with_output(options, [], no_frames, stops, frame_count)[0]

    def _validate_blank(self, utterances: Sequence[Utterance]) -> None:
        """Call `validate_blank`, until an utterance has confirmed the blank's index."""
        self._is_blank_confirmed = self._is_blank_confirmed or any(
            validate_blank(utterance, self.tables.labels) for utterance in utterances
        )

    def _run_with_output(
        self,
        options: PruningOptions,
        utterances: Sequence[Utterance],
        frames: Array,
        stops: Int64s,
        frame_count: int,
    ) -> list[str]:
        output = np.empty(frame_count * self._max_text_bytes + len(stops), np.uint8)
        self._run(options, utterances, frames, stops, output)
        data = output[: self.state.counters[OUTPUT_BYTE_COUNT]].tobytes()
        return data.decode(errors="replace").split("\n")[:-1]

    def _run(
        self,
        options: PruningOptions,
        utterances: Sequence[Utterance],
        frames: Array,
        stops: Int64s,
        output: Bytes,
    ) -> None:
        """Call `run_search` until it finishes. `utterances` name the frames in errors."""
        counters, logit_bits = self.state.counters, frames.reshape(-1).view(np.int32)
        counters[INPUT_FRAME_INDEX] = counters[UTTERANCE_INDEX] = 0
        counters[OUTPUT_BYTE_COUNT] = 0
        while (status := self._run_kernel(options, logit_bits, stops, output)) != FINISHED:
            if status == INVALID_FRAME:
                raise make_invalid_frame_error(
                    utterances[counters[UTTERANCE_INDEX]].name,
                    counters[FRAME_COUNT],
                    frames[counters[INPUT_FRAME_INDEX]],
                )
            self.state = grow_search_state(self.state)
            self._run_kernel = self._bind_kernel()

    def _bind_kernel(self) -> Callable[..., int]:
        bound_kernel = run_search.partial(self.tables.model, self._scorer, self.state)
        return guard_reader(self.tables.guard, bound_kernel)


class BatchDecoder:
    """Decodes utterances on several threads. Safe to share between threads."""

    def __init__(self, tables: SearchTables, weights: Weights, beam: int) -> None:
        self.tables, self.weights, self.beam = tables, weights, beam
        self._options = make_pruning_options(tables, weights, beam)
        self._idle_searches: list[Search] = []

    def decode_stream(
        self, utterances: Iterable[Utterance], thread_count: int
    ) -> Iterator[tuple[Utterance, str]]:
        """Yield each utterance with its text, holding only a bounded batch of them in memory."""
        with track_task("Decoding") as advance_progress:
            for batch in _group_utterances(utterances, lambda _: _MAX_VALUES_PER_BATCH):
                yield from zip(batch, self.decode_batch(batch, thread_count), strict=True)
                advance_progress(len(batch))

    def decode_batch(self, utterances: Sequence[Utterance], thread_count: int) -> list[str]:
        """Return the best text of each utterance."""
        value_count = sum(utterance.logits.size for utterance in utterances)
        min_value_count = _MIN_FRAMES_PER_TASK * len(self.tables.labels.names)

        def compute_task_size(start: int) -> int:
            """Shrink the tasks toward the end, so that the threads finish at the same time."""
            fair_share = (value_count - start) // (2 * thread_count - 1)
            return min(max(fair_share, min_value_count), _MAX_VALUES_PER_CALL)

        tasks = _group_utterances(utterances, compute_task_size)
        return [text for texts in map_all(self.decode_task, tasks, thread_count) for text in texts]

    def decode_task(self, utterances: Sequence[Utterance]) -> list[str]:
        """Return the best text of each utterance, computed on this thread."""
        with self.acquire_search() as search:
            return search.decode_utterances(utterances, self._options)

    @contextmanager
    def acquire_search(self) -> Iterator[Search]:
        """Yield a search without frames from a pool, because creating one is slow."""
        try:
            search = self._idle_searches.pop()
        except IndexError:
            search = Search(self.tables, self.weights)
        search.reset()
        yield search
        self._idle_searches.append(search)


class DecoderWrapper(Protocol):
    """The public `Decoder`, which this package cannot import from the `api` layer."""

    _batch_decoder: BatchDecoder


def get_batch_decoder(decoder: DecoderWrapper) -> BatchDecoder:
    """Return the internal interface of a public `Decoder`."""
    return decoder._batch_decoder


def _group_utterances(
    utterances: Iterable[Utterance], compute_max_size: Callable[[int], int]
) -> Iterator[list[Utterance]]:
    """Yield consecutive groups, each of a limited number of logits or of a single utterance.

    `compute_max_size` returns a group's limit, given the number of logits before the group.
    """
    group: list[Utterance] = []
    value_count, max_stop = 0, compute_max_size(0)
    for utterance in utterances:
        if group and value_count + utterance.logits.size > max_stop:
            yield group
            group, max_stop = [], value_count + compute_max_size(value_count)
        group.append(utterance)
        value_count += utterance.logits.size
    if group:
        yield group

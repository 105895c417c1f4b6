"""The n-best list of a finished search, with each text's scores and word frames."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tallygram.errors import validate_integer
from tallygram.files.integrity import guard_reader
from tallygram.kernels.arrays import Array, WordIds
from tallygram.kernels.kernel import kernel
from tallygram.kernels.primitives import allocate_on_stack
from tallygram.lm.decoding.beam_search import BatchDecoder, Search, make_pruning_options
from tallygram.lm.decoding.logits import Utterance, join_as_float32, make_invalid_frame_error
from tallygram.lm.decoding.state import HYPOTHESIS_COUNT, ROOT_NODE
from tallygram.lm.decoding.text_scores import ENDS_WORD, NO_MODEL, STARTS_WORD
from tallygram.lm.model.layout import NATIVE_CONVENTIONS, Layout, score_ids
from tallygram.lm.model.search import BATCH_SIZE


class DecodedWord(NamedTuple):
    """A word of a transcript, and the frames `start:stop` in which its labels are emitted.

    Attributes:
        word: The word. If no label marks a word boundary, each label is a word, unless the
            language model's words span several labels.
        start: The index of its first frame.
        stop: The index after its last frame.
    """

    word: str
    start: int
    stop: int


@dataclass(frozen=True)
class Hypothesis:
    """One entry of an n-best list from `Decoder`.

    Attributes:
        text: The transcript.
        score: The total that the search maximizes: `acoustic_score` plus the weighted scores.
        acoustic_score: The natural log of the text's CTC probability, summed over the alignments
            that the search kept.
        lm_log10_prob: The language model's unweighted log10 probability of the text, or None if
            the decoder has no language model.
        words: The words, with their frames.
    """

    text: str
    score: float
    acoustic_score: float
    lm_log10_prob: float | None
    words: tuple[DecodedWord, ...]


def find_hypotheses(decoder: BatchDecoder, utterance: Utterance, count: int) -> list[Hypothesis]:
    """Decode `utterance`, and return its `count` best distinct texts by descending score."""
    count = validate_integer("nbest", count, 1)
    options = make_pruning_options(decoder.tables, decoder.weights, decoder.beam, count)
    with decoder.acquire_search() as search:
        search.decode_utterances([utterance], options)
        return read_hypotheses(search, compute_log_normalizer(utterance), count)


def read_hypotheses(search: Search, log_normalizer: float, count: int) -> list[Hypothesis]:
    """Return the `count` best distinct texts, by descending score, after `search.finish_text`.

    `log_normalizer` is the sum of `compute_log_normalizer` over the utterance's frames.
    """
    state, hypotheses = search.state, dict[str, Hypothesis]()
    rows, row_count = state.hypotheses, state.counters[HYPOTHESIS_COUNT]
    log_scale = float(state.log_scale[0]) - log_normalizer
    scores = state.row_scores[row_count : 2 * row_count]
    for row in row_count + np.argsort(-scores, kind="stable"):
        if len(hypotheses) == count or state.row_scores[row] == -math.inf:
            break
        nodes = _trace_path(state.nodes.parents, rows.label_nodes[row])
        labels = state.nodes.values[nodes].tolist()
        data = b"".join(search.tables.labels.texts[label] for label in labels)
        if (text := b" ".join(data.split()).decode(errors="replace")) not in hypotheses:
            hypotheses[text] = Hypothesis(
                text=text,
                score=float(state.row_scores[row]) + log_scale,
                acoustic_score=math.log(rows.blank_probs[row]) + log_scale,
                lm_log10_prob=_score_tokens(search, rows.context_nodes[row]),
                words=tuple(_iterate_words(search, nodes)),
            )
    return list(hypotheses.values())


def compute_log_normalizer(utterance: Utterance) -> float:
    """Return the sum over frames of the log of the softmax denominator.

    An invalid frame raises an `OptionError`.
    """
    values = join_as_float32([utterance.logits])
    maxima = values.max(axis=1, keepdims=True)
    for frame_index in np.flatnonzero(~np.isfinite(maxima))[:1].tolist():
        raise make_invalid_frame_error(utterance.name, frame_index, values[frame_index])
    with np.errstate(over="ignore"):
        sums = np.exp(values - maxima).sum(axis=1, dtype=np.float64)
    return float(maxima.sum(dtype=np.float64) + np.log(sums).sum())


def _trace_path(parents: Array, node: int) -> list[int]:
    """Return the nodes from the root, which is excluded, to `node`."""
    path, parent_view = [], parents.data
    while node != ROOT_NODE:
        path.append(node)
        node = parent_view[node]
    return path[::-1]


def _score_tokens(search: Search, context_node: int) -> float | None:
    """Return the model's log10 probability of the tokens on the path to `context_node`."""
    if search.tables.scorer.token_mode == NO_MODEL:
        return None
    nodes = search.state.nodes
    tokens = nodes.values[[ROOT_NODE, *_trace_path(nodes.parents, context_node)]].view(np.uint32)
    return guard_reader(search.tables.guard, _sum_log10_probs)(search.tables.model, tokens)


def _iterate_words(search: Search, path: list[int]) -> Iterator[DecodedWord]:
    nodes, texts = search.state.nodes, search.tables.labels.texts
    boundaries = search.tables.scorer.labels.boundaries.tolist()
    labels, starts, stops = nodes.values[path], nodes.start_frames[path], nodes.stop_frames[path]
    # Hypotheses share nodes, and another may have emitted a node's label for more frames. Clip each
    # stop frame to the next label's start frame.
    stops[:-1] = np.minimum(stops[:-1], starts[1:])
    word, word_start, word_stop, has_ended = b"", 0, 0, False
    for label, start, stop in zip(labels.tolist(), starts.tolist(), stops.tolist(), strict=True):
        if word and (has_ended or boundaries[label] & STARTS_WORD):
            yield DecodedWord(word.decode(errors="replace"), word_start, word_stop)
            word = b""
        if characters := texts[label].strip():
            word, word_start, word_stop = word + characters, word_start if word else start, stop
        has_ended = bool(boundaries[label] & ENDS_WORD)
    if word:
        yield DecodedWord(word.decode(errors="replace"), word_start, word_stop)


@kernel
def _sum_log10_probs(model: Layout, tokens: WordIds) -> float:
    """Return the log10 probability of `tokens[1:]`, given `tokens[0]`."""
    log10_probs = allocate_on_stack(BATCH_SIZE, np.float64)
    match_lengths = allocate_on_stack(BATCH_SIZE, np.uint8)
    total, start = 0.0, 1
    while start < len(tokens):
        batch_start = max(start - len(model.levels), 0)
        batch = tokens[batch_start : batch_start + BATCH_SIZE]
        score_ids(model, NATIVE_CONVENTIONS, batch, log10_probs, match_lengths)
        for index in range(start - batch_start, len(batch)):
            total += log10_probs[index]
        start = batch_start + len(batch)
    return total

"""The tags of each sentence as text, and their alignment, for error analysis."""

from itertools import pairwise

import numpy as np

from tallygram.evaluation.metrics.measurement import Alignment
from tallygram.evaluation.readers.conll import remap_tags
from tallygram.evaluation.readers.conll_files import TaggedSentences
from tallygram.kernels.arrays import Array


def format_sentences(tagged: TaggedSentences, words: list[str] | None) -> list[str]:
    """Return each sentence's tags as text. With `words`, the format is `Ann/B-PER ran`."""
    tags = [tagged.names[tag] for tag in tagged.tags.tolist()]
    if words is not None:
        pairs = zip(words, tags, strict=True)
        tags = [word if tag == "O" else f"{word}/{tag}" for word, tag in pairs]
    return [" ".join(tags[start:stop]) for start, stop in pairwise(tagged.starts.tolist())]


def align_tags(gold: TaggedSentences, output: TaggedSentences) -> Alignment:
    """Pair the gold tag and the output tag of each token."""
    names = list(dict.fromkeys([*gold.names, *output.names]))
    sentence_indices = np.repeat(np.arange(len(gold.starts) - 1), np.diff(gold.starts))
    return Alignment(sentence_indices, gold.tags.astype(np.int32), remap_tags(output, names), names)


def align_spans(
    gold_spans: Array, output_spans: Array, sentence_starts: Array, type_names: list[str]
) -> Alignment:
    """Pair the types of spans with equal boundaries. Any other span is paired with a gap.

    Each span array has the rows (first token index, last token index, type index).
    """
    spans = np.hstack([gold_spans, output_spans])
    boundaries, pair_indices = np.unique(spans[:2], axis=1, return_inverse=True)
    gold_pair_indices, output_pair_indices = np.split(pair_indices, [gold_spans.shape[1]])
    reference_ids, output_ids = np.full((2, boundaries.shape[1]), -1)
    reference_ids[gold_pair_indices] = gold_spans[2]
    output_ids[output_pair_indices] = output_spans[2]
    sentence_indices = sentence_starts.searchsorted(boundaries[0], "right") - 1
    return Alignment(sentence_indices, reference_ids, output_ids, type_names)

"""Bracket F1 of constituency parses, by the rules of EVALB, the standard parse scorer."""

import functools
import os
import re
from collections import defaultdict
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from tallygram.errors import TextError, emit_warning, format_quantity
from tallygram.evaluation.metrics import averaging
from tallygram.evaluation.metrics.measurement import Measurement, MetricOptions, SystemStatistics
from tallygram.evaluation.readers.aligned_inputs import AlignedInputs
from tallygram.evaluation.readers.items import Items
from tallygram.evaluation.readers.request import EvaluationRequest
from tallygram.evaluation.readers.trees import (
    EvalbParameters,
    ParseTree,
    parse_tree,
    read_parameters,
)
from tallygram.evaluation.scores import SettingValue
from tallygram.kernels.arrays import Array
from tallygram.stats.arguments import validate_choice

_QUOTES = ("'", '"', "/")


class _SentenceCounts(NamedTuple):
    """One sentence's counts. If EVALB excludes it, only the flag that gives the reason is set."""

    # The numbers of correct, predicted and gold brackets.
    correct: int = 0
    predicted: int = 0
    gold: int = 0
    word_count: int = 0
    correct_tag_count: int = 0
    is_short: bool = False  # Whether the length is at most EVALB's CUTOFF_LEN.
    is_unparsed: bool = False
    is_mismatched: bool = False  # Whether the words differ from the gold tree's.


def measure_brackets(
    metric: str, request: EvaluationRequest, options: MetricOptions
) -> Measurement:
    """Compute the bracket counts of each system's parses."""
    path = options.parameters
    unparsed_policy = options.unparsed and validate_choice(
        "unparsed", options.unparsed, ("skip", "miss")
    )
    parameters = EvalbParameters() if path is None else read_parameters(path, request.encoding)
    sources, systems = AlignedInputs(request, "tree"), dict[str, SystemStatistics]()
    first_excluded_mask: Array | None = None
    for name, trees in sources.iterate_outputs():
        rows = _compare_all_trees(
            sources.gold, trees, parameters, counts_unparsed_as_missed=unparsed_policy == "miss"
        )
        (
            correct,
            predicted,
            gold,
            word_counts,
            correct_tag_counts,
            is_short,
            is_unparsed,
            is_mismatched,
        ) = rows
        excluded_mask = is_unparsed + is_mismatched > 0
        first_excluded_mask = excluded_mask if first_excluded_mask is None else first_excluded_mask
        if not unparsed_policy and len(
            differing_indices := np.flatnonzero(excluded_mask != first_excluded_mask)
        ):
            raise TextError(
                f"{trees.format_location(differing_indices[0])}: only one of "
                f"{next(iter(systems))} and {name} has a usable parse of this sentence, so they "
                "would be scored on different sentences. Pass --unparsed miss to count its "
                "brackets as missed, or --unparsed skip to exclude it from that system's score, "
                "as EVALB does."
            )
        formula, statistics = averaging.pool_counts("f1", correct, predicted, gold)
        is_complete = (correct == predicted) & (correct == gold) & ~excluded_mask
        sentence_count = (
            len(excluded_mask) if unparsed_policy == "miss" else np.count_nonzero(~excluded_mask)
        )
        details = averaging.compute_details(*rows[:3].sum(axis=1)) | {
            "f1_short": averaging.compute_details(*(rows[:3] * is_short).sum(axis=1))["f1"],
            "complete_match": float(is_complete.sum() / sentence_count),
            "tagging_accuracy": float(correct_tag_counts.sum() / word_counts.sum()),
            "skipped": int(is_unparsed.sum()),
            "errors": int(is_mismatched.sum()),
        }
        systems[name] = SystemStatistics(
            statistics, details, output=trees.values if options.keeps_items else None
        )
    settings: dict[str, SettingValue] = {
        "parameters": "Collins" if path is None else os.fspath(path)
    }
    settings |= options.get_settings("unparsed")
    return Measurement(
        "bracket F1",
        formula,
        systems,
        sources.read_groups(),
        settings,
        "sentence",
        items=sources.gold,
        count_names=averaging.POOLED_COUNT_NAMES["f1"],
    )


def _compare_all_trees(
    gold: Items, output: Items, parameters: EvalbParameters, counts_unparsed_as_missed: bool
) -> Array:
    """Return a row for each field of `_SentenceCounts`, and a column for each sentence."""
    rows = np.zeros((len(gold.get_texts()), len(_SentenceCounts._fields)), np.int32)
    mismatch_indices: list[int] = []
    for index in range(len(output.get_texts())):
        gold_tree = parse_tree(gold, index)
        sentence = _compare_trees(gold_tree, parse_tree(output, index), parameters)
        if counts_unparsed_as_missed and (sentence.is_unparsed or sentence.is_mismatched):
            gold_counts = _compare_trees(gold_tree, gold_tree, parameters)
            sentence = sentence._replace(
                gold=gold_counts.gold,
                word_count=gold_counts.word_count,
                is_short=gold_counts.is_short,
            )
        rows[index] = sentence
        if sentence.is_mismatched:
            mismatch_indices.append(index)
        if len(mismatch_indices) > parameters.max_errors + 1:  # EVALB allows MAX_ERROR + 1.
            break
    excluded_indices = np.flatnonzero(rows[:, -2:].any(axis=1))  # Unparsed or mismatched.
    if len(excluded_indices) == len(rows) and not mismatch_indices:
        raise TextError(f"{output.source}: there are no trees. Expected one parse per sentence.")
    if len(mismatch_indices) > parameters.max_errors + 1 or len(excluded_indices) == len(rows):
        raise TextError(
            f"{output.format_location(mismatch_indices[0])}: the words differ from those at "
            f"{gold.format_location(mismatch_indices[0])}, and too many sentences differ. "
            "The parses must have the same words in the same order; or increase MAX_ERROR in a "
            "--parameters file."
        )
    if len(excluded_indices) and not counts_unparsed_as_missed:
        unparsed_count = len(excluded_indices) - len(mismatch_indices)
        emit_warning(
            f"{output.format_location(excluded_indices[0])}: as in EVALB, the score excludes "
            f"{format_quantity(unparsed_count, 'sentence')} with no parse "
            f"and {len(mismatch_indices)} whose words differ from the gold ones, of which this "
            "is the first. Pass --unparsed miss to count their brackets as missed."
        )
    return rows.T


def _compare_trees(
    gold: ParseTree, output: ParseTree, parameters: EvalbParameters
) -> _SentenceCounts:
    """Return the counts of `output` against `gold`, after the deletions of `parameters`."""
    is_short = (
        sum(tag not in parameters.length_ignored_labels for tag in gold.tags)
        <= parameters.cutoff_length
    )
    keep_masks = [
        [tag not in parameters.deleted_labels for tag in tree.tags] for tree in (gold, output)
    ]
    if not any(keep_masks[1]):
        return _SentenceCounts(is_unparsed=True)
    if parameters.quote_labels and sum(keep_masks[0]) != sum(keep_masks[1]):
        _restore_quotes([gold, output], keep_masks, parameters)
    gold = _prune_tree(gold, keep_masks[0], parameters)
    output = _prune_tree(output, keep_masks[1], parameters)
    word_count = len(gold.words)
    if word_count != len(output.words) or word_count != _count_matches(
        gold.words, output.words, parameters.equal_words
    ):
        return _SentenceCounts(is_mismatched=True)
    unmatched_labels = defaultdict(list)
    for label, start, stop in output.brackets:
        unmatched_labels[start, stop].append(label)
    correct = 0
    for label, start, stop in gold.brackets:
        for output_label in unmatched_labels.get((start, stop), ()):
            if (
                label == output_label
                or not parameters.labeled
                or (label, output_label) in parameters.equal_labels
            ):
                unmatched_labels[start, stop].remove(output_label)
                correct += 1
                break
    correct_tag_count = _count_matches(gold.tags, output.tags, parameters.equal_labels)
    return _SentenceCounts(
        correct, len(output.brackets), len(gold.brackets), word_count, correct_tag_count, is_short
    )


def _prune_tree(tree: ParseTree, keep_mask: list[bool], parameters: EvalbParameters) -> ParseTree:
    """Return `tree` without the words outside `keep_mask`, deleted labels and empty brackets.

    The remaining brackets are ordered outermost first.
    """
    new_indices = [0, *accumulate(keep_mask)]
    brackets = [
        (base_label, new_indices[start], new_indices[stop])
        for label, start, stop in reversed(tree.brackets)
        if new_indices[start] < new_indices[stop]
        and (base_label := _normalize_label(label, parameters)) is not None
    ]
    tags, words = (
        [item for item, keep in zip(part, keep_mask, strict=True) if keep]
        for part in (tree.tags, tree.words)
    )
    return ParseTree(tags, words, brackets)


@functools.lru_cache(maxsize=4096)
def _normalize_label(label: str, parameters: EvalbParameters) -> str | None:
    """Return NP for NP-SBJ or NP=2, or None if `parameters` deletes the label."""
    base_label = re.split("[-=]", label)[0]
    is_deleted = any(
        base_label == other or (base_label, other) in parameters.equal_labels
        for other in parameters.deleted_labels
    )
    return None if is_deleted else base_label


def _count_matches(
    gold: list[str], output: list[str], equivalent_pairs: frozenset[tuple[str, str]]
) -> int:
    """Count the positions at which the tokens are identical or listed in `equivalent_pairs`."""
    if gold == output:
        return len(gold)
    return sum(
        pair[0] == pair[1] or pair in equivalent_pairs for pair in zip(gold, output, strict=True)
    )


def _restore_quotes(
    trees: list[ParseTree], keep_masks: list[list[bool]], parameters: EvalbParameters
) -> None:
    """Update `keep_masks` to keep a quotation mark that only one of the two trees would delete.

    This happens when one tree tags a ' as a quotation mark and the other as a possessive.
    """
    quote_indices = [
        [
            i
            for i, tag in enumerate(tree.tags)
            if tag in parameters.quote_labels and tree.words[i] in _QUOTES
        ]
        for tree in trees
    ]
    gold_mask, output_mask = keep_masks
    for output_index in quote_indices[1]:
        for gold_index in quote_indices[0]:
            is_aligned = sum(gold_mask[:gold_index]) == sum(output_mask[:output_index])
            if is_aligned and gold_mask[gold_index] != output_mask[output_index]:
                gold_mask[gold_index] = output_mask[output_index] = True

"""Dependency parsing: unlabelled and labelled attachment scores, by the CoNLL 2018 rules."""

import numpy as np

from tallygram.errors import OptionError
from tallygram.evaluation.metrics import averaging
from tallygram.evaluation.metrics.measurement import (
    Alignment,
    Measurement,
    MetricOptions,
    SystemStatistics,
)
from tallygram.evaluation.metrics.word_alignment import UNALIGNED, align_words
from tallygram.evaluation.readers.conll import read_sentence_groups
from tallygram.evaluation.readers.dependency_trees import (
    ROOT,
    DependencyTrees,
    read_dependency_trees,
)
from tallygram.evaluation.readers.items import Items, factorize_values
from tallygram.evaluation.readers.request import EvaluationRequest
from tallygram.kernels.arrays import Array


def measure_attachment(
    metric: str, request: EvaluationRequest, options: MetricOptions
) -> Measurement:
    """Count the correct, predicted and gold words of each gold sentence.

    A word is correct if it is aligned with a gold word and their heads are aligned. `las` also
    requires equal relations, ignoring subtypes. The score is F1, since the tokens may differ.
    """
    if not request.systems:
        raise OptionError("There is no system to evaluate. Pass its parses after the gold trees.")
    request.reject_table_options(metric)
    gold = read_dependency_trees(request.gold, "gold", request)
    gold_counts = np.diff(gold.forms.starts)
    gold_sentence_indices = np.arange(len(gold_counts)).repeat(gold_counts)
    sentence_start_offsets = gold.start_offsets[gold.forms.starts[:-1]]
    systems = {}
    for name, source in request.systems.items():
        output = read_dependency_trees(source, name, request)
        gold_indices = align_words(gold, output)
        is_aligned = gold_indices != UNALIGNED
        aligned_indices = gold_indices[is_aligned]
        gold_relations, output_relations, relation_names = _encode_relations(gold, output)
        aligned_heads = np.where(output.heads == ROOT, ROOT, gold_indices[output.heads])
        is_correct = aligned_heads[is_aligned] == gold.heads[aligned_indices]
        if metric == "las":
            is_correct &= output_relations[is_aligned] == gold_relations[aligned_indices]
        # An unaligned word belongs to the gold sentence in which it starts.
        sentence_indices = sentence_start_offsets.searchsorted(output.start_offsets, "right") - 1
        sentence_indices[is_aligned] = gold_sentence_indices[aligned_indices]
        correct_counts, predicted_counts = (
            np.bincount(indices, minlength=len(gold_counts))
            for indices in (sentence_indices[is_aligned][is_correct], sentence_indices)
        )
        formula, statistics = averaging.pool_counts(
            "f1", correct_counts, predicted_counts, gold_counts
        )
        details = averaging.compute_details(is_correct.sum(), len(output.heads), len(gold.heads))
        alignment = None
        if options.keeps_items and metric == "las":
            predicted_relations = np.full(len(gold_relations), -1)
            predicted_relations[aligned_indices] = output_relations[is_aligned]
            item_indices = np.append(gold_sentence_indices, sentence_indices[~is_aligned])
            order = item_indices.argsort(kind="stable")
            alignment = Alignment(
                item_indices[order],
                np.append(gold_relations, np.full((~is_aligned).sum(), -1))[order],
                np.append(predicted_relations, output_relations[~is_aligned])[order],
                relation_names,
            )
        details["aligned"] = len(aligned_indices)
        systems[name] = SystemStatistics(statistics, details, alignment=alignment)
    sentences = Items(
        gold.forms.source,
        _decode_sentences(gold) if options.keeps_items else [None] * len(gold_counts),
    )
    return Measurement(
        metric.upper(),
        formula,
        systems,
        read_sentence_groups(request, gold.forms.source, gold.document_indices),
        {"format": "conllu"},
        unit="sentence",
        items=sentences,
        count_names=("correct", "union"),
    )


def _encode_relations(
    gold: DependencyTrees, output: DependencyTrees
) -> tuple[Array, Array, list[str]]:
    """Return the relation ids of the gold and the output words, and the names without subtypes."""
    full_names = gold.relations.names + output.relations.names
    ids, names = factorize_values([name.partition(":")[0] for name in full_names])
    return ids[gold.relations.tags], ids[len(gold.relations.names) :][output.relations.tags], names


def _decode_sentences(trees: DependencyTrees) -> list[str]:
    words = np.array(trees.forms.names, object)[trees.forms.tags]
    return list(map(" ".join, np.split(words, trees.forms.starts[1:-1])))

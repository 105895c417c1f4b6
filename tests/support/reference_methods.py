"""Slow reference implementations of the classic smoothing methods, as textbook recursions."""

import functools
from collections import Counter, defaultdict

import reference_model


class ReferenceCounts:
    def __init__(self, sentences, order):
        self.counts = reference_model.count_ngrams(sentences, order)
        self.words = sorted({ngram[0] for ngram in self.counts} - {"<s>"} | {"<unk>"})
        self.successors = defaultdict(Counter)
        for ngram, count in self.counts.items():
            if ngram != ("<s>",):
                self.successors[ngram[:-1]][ngram[-1]] = count


def make_interpolated_model(counts, compute_discounted_prob):
    """Return a function from a history to its distribution, with interpolation.

    `compute_discounted_prob(count, total, successor_count, length)` applies to a seen word.
    """

    @functools.cache
    def compute_distribution(history):
        uniform = dict.fromkeys(counts.words, 1 / len(counts.words))
        lower_order_probs = compute_distribution(history[1:]) if history else uniform
        successors = counts.successors[history]
        masses = {
            word: compute_discounted_prob(
                count, successors.total(), len(successors), len(history) + 1
            )
            for word, count in successors.items()
        }
        return {
            word: masses.get(word, 0) + (1 - sum(masses.values())) * lower_order_probs[word]
            for word in lower_order_probs
        }

    return compute_distribution


def make_backoff_model(counts, adjust_count):
    """Return a function from a history to its distribution. `adjust_count(r, length)` is r*."""

    @functools.cache
    def compute_distribution(history):
        successors = counts.successors[history]
        if not successors:
            return compute_distribution(history[1:])
        masses = {word: adjust_count(count, len(history) + 1) for word, count in successors.items()}
        total, unseen = (
            successors.total(),
            [word for word in counts.words if word not in successors],
        )
        if not unseen and history:
            return {word: mass / sum(masses.values()) for word, mass in masses.items()}
        # As in SRILM, increment the denominator until some mass is left for unseen words.
        while unseen and sum(masses.values()) / total > 1 - 3e-6:
            total += 1
        backoff_mass, backoff_words = 1 - sum(masses.values()) / total, unseen or counts.words
        lower_order_probs = (
            compute_distribution(history[1:]) if history else dict.fromkeys(backoff_words, 1)
        )
        fractions = {
            word: lower_order_probs[word] / sum(lower_order_probs[other] for other in backoff_words)
            for word in backoff_words
        }
        return {
            word: masses.get(word, 0) / total + backoff_mass * fractions.get(word, 0)
            for word in counts.words
        }

    return compute_distribution


def tabulate_held_out(training, held_out, length):
    """Return {r: [N_r, T_r]} for the n-grams of `length` that occur r times in `training`."""
    training, held_out = (
        reference_model.count_ngrams(training, length),
        reference_model.count_ngrams(held_out, length),
    )
    table = defaultdict(lambda: [0, 0])
    for ngram in training | held_out:
        if len(ngram) == length and ngram != ("<s>",):
            table[training[ngram]][0] += 1
            table[training[ngram]][1] += held_out[ngram]
    return table

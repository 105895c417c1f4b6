"""Slow reference implementations of SRILM's estimation, mixing and pruning.

A model is a pair of dictionaries, keyed by tuples of words: probabilities, and back-off weights.
`events` is SRILM's term for the words that a model can predict, which exclude `<s>`.
"""

import math
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

EPSILON = 3e-6  # SRILM treats a smaller mass as zero.


class Model(NamedTuple):
    probs: dict
    backoffs: dict

    def get_prob(self, ngram):
        """Return the probability of the last word of `ngram`, by the back-off rule."""
        if ngram in self.probs or len(ngram) == 1:
            return self.probs.get(ngram, 0.0)
        return self.backoffs.get(ngram[:-1], 1.0) * self.get_prob(ngram[1:])

    def group_by_history(self, length):
        """Map each history to its explicit n-grams of `length` words."""
        groups = defaultdict(list)
        for ngram in self.probs:
            if len(ngram) == length:
                groups[ngram[:-1]].append(ngram)
        return groups

    def compute_leftovers(self, ngrams):
        """Return 1 minus the total probability of `ngrams`, and the same for their suffixes."""
        leftovers = (
            1 - sum(self.probs[ngram] for ngram in ngrams),
            1 - sum(self.get_prob(ngram[1:]) for ngram in ngrams),
        )
        return [0.0 if abs(mass) < EPSILON else mass for mass in leftovers]


class Method(NamedTuple):
    """The smoothing of one order. `name` is SRILM's flag, or `katz`."""

    name: str
    parameter: float = 0.0
    interpolates: bool = False
    min_count: int = 1
    max_count: int = 7


def round_like_srilm(prob):
    """Return `prob` as it is after being stored as a float32 logarithm."""
    return 10 ** float(np.float32(math.log10(prob)))


def count_ngrams(sentences, order):
    """Count the n-grams of `sentences`, which are lists of words that include any markers."""
    return Counter(
        tuple(words[start : start + length])
        for words in sentences
        for length in range(1, order + 1)
        for start in range(len(words) - length + 1)
    )


def estimate_model(counts, methods, events):
    """Estimate a model with one of `methods` per order, or return None if a discount is invalid."""
    model = Model({(word,): 0.0 for word in {"<s>", *events}}, {})
    if counts["-pau-",]:  # SRILM's pause token, which is never predicted.
        model.probs["-pau-",] = 0.0
    for length, method in enumerate(methods, 1):
        level = {ngram: count for ngram, count in counts.items() if len(ngram) == length}
        if method.name.endswith("kndiscount") and length < len(methods):
            predecessor_counts = Counter(ngram[1:] for ngram in counts if len(ngram) == length + 1)
            level |= {ngram: predecessor_counts[ngram] for ngram in level if ngram[0] in events}
        level = {ngram: count for ngram, count in level.items() if count and ngram[-1] in events}
        get_discount = _make_discount_function(method, Counter(level.values()))
        if get_discount is None:
            return None
        groups = defaultdict(dict)
        for ngram, count in level.items():
            if "<unk>" in events or "<unk>" not in ngram:
                groups[ngram[:-1]][ngram] = count
        reserves_mass = method.min_count > 1 or not _is_undiscounted(method, set(level.values()))
        for group in groups.values():
            _estimate_history(model, group, method, get_discount, reserves_mass, len(events))
        _renormalize_order(model, length, events)
    return add_missing_histories(model)


def _is_undiscounted(method, counts):
    if method.name == "katz":
        return 1 not in counts or not counts & set(range(2, method.max_count + 2))
    return method.name in ("cdiscount", "addsmooth") and not method.parameter


def _make_discount_function(method, type_counts):
    """Return a function from a count r to its discount, or None. `type_counts[r]` is N_r."""
    if method.name.endswith("kndiscount"):
        discount_count = 3 if method.name == "kndiscount" else 1
        if not all(type_counts[r] for r in range(1, discount_count + 2)):
            return None
        y = type_counts[1] / (type_counts[1] + 2 * type_counts[2])
        discounts = [
            r - (r + 1) * y * type_counts[r + 1] / type_counts[r]
            for r in range(1, discount_count + 1)
        ]
        return None if min(discounts) < 0 else lambda count: discounts[:count][-1]
    if method.name != "katz":
        signs = {"cdiscount": 1, "addsmooth": -1, "wbdiscount": 0}
        return lambda count: signs[method.name] * method.parameter
    cutoff = method.max_count if type_counts[1] else 0
    while cutoff and not type_counts[cutoff + 1]:
        cutoff -= 1

    def get_katz_discount(r):
        if r > cutoff:
            return 0
        common_term = (cutoff + 1) * type_counts[cutoff + 1] / type_counts[1]
        turing_ratio = (r + 1) * type_counts[r + 1] / (r * type_counts[r])
        if turing_ratio > 1 or common_term == 1:
            return 0
        ratio = (turing_ratio - common_term) / (1 - common_term)
        return r * (1 - ratio) if ratio > EPSILON else 0

    return get_katz_discount


def _estimate_history(model, counts, method, get_discount, reserves_mass, event_count):
    """Add the probabilities of one history's n-grams, which have `counts`, to `model`."""
    total, lower_mass = sum(counts.values()), sum(map(get_discount, counts.values()))
    if method.name == "wbdiscount":
        total, lower_mass = total + len(counts), len(counts)
    elif method.name == "addsmooth":
        total += method.parameter * event_count
    interpolates = method.interpolates and method.name not in ("katz", "addsmooth")
    while True:
        probs = {}
        for ngram, count in counts.items():
            if count >= method.min_count and count > get_discount(count):
                lower_prob = model.get_prob(ngram[1:]) if len(ngram) > 1 else 1 / event_count
                mass = (
                    count - get_discount(count) + (lower_mass * lower_prob if interpolates else 0)
                )
                probs[ngram] = mass / total
        if not reserves_mass or len(counts) == event_count or sum(probs.values()) <= 1 - EPSILON:
            break
        total, interpolates = total if interpolates else total + 1, False
    model.probs.update({ngram: round_like_srilm(prob) for ngram, prob in probs.items()})


def renormalize(model, events):
    """Redistribute the unigram mass over `events`, and recompute the back-off weights in place."""
    model.backoffs.clear()
    for length in range(1, max(map(len, model.probs)) + 1):
        _renormalize_order(model, length, events)
    return model


def _renormalize_order(model, length, events):
    if length == 1:
        model.probs.update({(word,): model.get_prob((word,)) for word in events})
        leftover = 1 - sum(prob for ngram, prob in model.probs.items() if len(ngram) == 1)
        recipients = [word for word in events if not model.probs[word,]] or events
        for word in recipients if leftover >= EPSILON else ():
            model.probs[word,] += leftover / len(recipients)
        return
    for history, ngrams in model.group_by_history(length).items():
        leftover, lower_leftover = model.compute_leftovers(ngrams)
        if leftover < 0 or lower_leftover > 0:
            model.backoffs[history] = max(leftover, 0) and leftover / lower_leftover
        elif leftover:
            for ngram in ngrams:
                model.probs[ngram] /= 1 - leftover


def add_missing_histories(model):
    """Add every contiguous part of each history, with its backed-off probability."""
    for ngram in list(model.probs):
        for stop in range(1, len(ngram)):
            for start in range(stop):
                model.probs[ngram[start:stop]] = model.get_prob(ngram[start:stop])
    return model


def mix_models(models, weights, events):
    """Return the static mixture of `models`."""
    probs = {
        ngram: math.sumprod(weights, [model.get_prob(ngram) for model in models]) / sum(weights)
        for component in models
        for ngram in component.probs
    }
    return renormalize(Model(probs, {}), events)


def prune_by_entropy(model, threshold, events):
    """Return `model` without the n-grams whose removal raises perplexity by under `threshold`."""
    kept_ngrams = {ngram for ngram in model.probs if len(ngram) == 1}
    for length in range(2, max(map(len, model.probs)) + 1):
        for history, ngrams in model.group_by_history(length).items():
            first_word = "</s>" if history[0] == "<s>" else history[0]
            history_prob = model.get_prob((first_word,)) * math.prod(
                model.get_prob(history[:stop]) for stop in range(2, length)
            )
            leftover, lower_leftover = model.compute_leftovers(ngrams)
            for ngram in ngrams:
                prob, lower_prob = model.probs[ngram], model.get_prob(ngram[1:])
                weight = (leftover + prob) / (lower_leftover + lower_prob)
                change = prob * math.log10(lower_prob * weight / prob)
                change += leftover * math.log10(weight / model.backoffs[history])
                if 10 ** (-history_prob * change) - 1 >= threshold:
                    kept_ngrams.add(ngram)
    kept_ngrams = add_missing_histories(Model(dict.fromkeys(kept_ngrams, 0), {})).probs
    return renormalize(Model({ngram: model.probs[ngram] for ngram in kept_ngrams}, {}), events)


def parse_model(entries):
    """Convert a mapping from n-grams to (log10 probability, log10 back-off weight) to a model."""
    probs, backoffs = (
        {ngram: 10 ** pair[index] if pair[index] > -99 else 0.0 for ngram, pair in entries.items()}
        for index in range(2)
    )
    return Model(probs, backoffs)


def convert_to_entries(model):
    """Invert `parse_model`."""
    return {
        ngram: tuple(
            math.log10(value) if value else -99 for value in (prob, model.backoffs.get(ngram, 1))
        )
        for ngram, prob in model.probs.items()
    }

"""Brute-force versions of the index's queries. A document is a list of tokens."""

from collections import Counter


def sort_suffixes(tokens, end_token):
    """Return the suffix array of `tokens`, where each suffix ends at the next `end_token`."""
    return sorted(
        range(len(tokens)), key=lambda start: tokens[start : tokens.index(end_token, start) + 1]
    )


def find_occurrences(documents, phrase):
    """Return (1-based document number, token position) for each occurrence of `phrase`."""
    return [
        (number, position)
        for number, document in enumerate(documents, 1)
        for position in range(len(document) - len(phrase) + 1)
        if document[position : position + len(phrase)] == phrase
    ]


def find_longest_matches(documents, tokens):
    """Return, for each token, the length of the longest match in `documents` that ends at it."""
    corpus = "\n".join(f" {' '.join(document)} " for document in documents)
    lengths, start = [], 0
    for stop in range(1, len(tokens) + 1):
        while start < stop and f" {' '.join(tokens[start:stop])} " not in corpus:
            start += 1
        lengths.append(stop - start)
    return lengths


def count_next_tokens(documents, context, min_count):
    """Return the counts of the tokens after the longest frequent suffix, and its length.

    A suffix of `context` is frequent if it occurs at least `min_count` times.
    """
    for length in range(len(context), -1, -1):
        occurrences = find_occurrences(documents, context[len(context) - length :])
        if len(occurrences) >= min_count:
            break
    next_tokens = (
        [*documents[number - 1], "</s>"][start + length] for number, start in occurrences
    )
    return Counter(next_tokens), length


def list_ngrams(tokens, length):
    return list(zip(*(tokens[start:] for start in range(length)), strict=False))

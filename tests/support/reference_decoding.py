"""CTC decoding by exhaustive search, and the documented score of a text."""

import itertools
import math
from collections import Counter, defaultdict

import numpy as np
from scipy.special import softmax


def sum_alignments(logits, label_texts):
    """Return each text's probability, summed over every sequence of one label per frame.

    `label_texts` has each label's text: empty for the blank, with a space at a word boundary.
    """
    probs, text_probs = softmax(np.asarray(logits, np.float64), axis=1).tolist(), defaultdict(float)
    for alignment in itertools.product(range(len(label_texts)), repeat=len(probs)):
        text = "".join(label_texts[label] for label, _ in itertools.groupby(alignment))
        prob = math.prod(row[label] for row, label in zip(probs, alignment, strict=True))
        text_probs[" ".join(text.split())] += prob
    return text_probs


def make_spelling_scorer(words, alphabet, order=4, prior_count=10):
    """Return a function from a word to its log probability under a character n-gram of `words`."""
    characters = set("".join(words))

    def list_ngrams(word):
        symbols = "".join(char if char in characters else "?" for char in word)
        padded = " " * (order - 1) + symbols + " "
        return [padded[start : start + order] for start in range(len(word) + 1)]

    ngrams = [ngram for word in words for ngram in list_ngrams(word)]
    counts = Counter(ngram[start:] for ngram in ngrams for start in range(order))
    history_counts = Counter(ngram[start:-1] for ngram in ngrams for start in range(order))

    def compute_prob(ngram):
        if not ngram:
            return 1 / (len(characters) + 2)
        prior = prior_count * compute_prob(ngram[1:])
        return (counts[ngram] + prior) / (history_counts[ngram[:-1]] + prior_count)

    def score_spelling(word):
        unseen_char_log_prob = -math.log(max(len(set(alphabet) - characters), 1))
        unseen_char_count = sum(char not in characters for char in word)
        log_prob = sum(math.log(compute_prob(ngram)) for ngram in list_ngrams(word))
        return log_prob + unseen_char_count * unseen_char_log_prob

    return score_spelling


def score_text(model, text, score_spelling, alpha, beta, oov_penalty):
    """Return the weighted score of `text` that docs/decoding.md defines."""
    total = -beta  # Cancels the word insertion bonus that the loop adds for `</s>`.
    for token in model.score_words(text):
        log_prob = token.log10_prob * math.log(10)
        if token.oov:
            log_prob += math.log(0.01 / model.prob("<unk>")) + score_spelling(token.word)
        total += alpha * log_prob + beta - oov_penalty * token.oov
    return total

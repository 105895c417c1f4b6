"""Synthetic acoustic-model outputs, noisy enough that the language model affects decoding."""

import numpy as np

LABELS = [" ", *"abcdefghijklmnopqrstuvwxyz", ""]  # The last is CTC's blank.
NOISE_DEVIATION = 1.6  # The standard deviation of the Gaussian noise in every logit.
CORRECT_LABEL_BOOST = 7  # Added to the logit of each frame's correct label.


def select_sentences(lines, count):
    """Return the first `count` lines of 5 to 15 lowercase ASCII words, without punctuation."""
    sentences = ([word for word in line.split() if word.isalpha()] for line in lines)
    candidates = (" ".join(words) for words in sentences if 5 <= len(words) <= 15)
    selected = [sentence for sentence in candidates if sentence.isascii() and sentence.islower()]
    return selected[:count]


def make_noisy_logits(sentences, seed=0):
    """Return logits per sentence, shaped (frames, labels). A blank follows each character."""
    rng, utterances = np.random.default_rng(seed), []
    for sentence in sentences:
        frames = [LABELS.index(label) for character in sentence for label in (character, "")]
        logits = rng.normal(0, NOISE_DEVIATION, (len(frames), len(LABELS)))
        logits[np.arange(len(frames)), frames] += CORRECT_LABEL_BOOST
        utterances.append(logits.astype(np.float32))
    return utterances

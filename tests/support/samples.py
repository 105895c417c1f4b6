"""Small inputs with known answers, and generators of larger ones."""

from contextlib import contextmanager

import numpy as np
import pytest
from hypothesis import strategies as st

from tallygram.lm.training import memory_estimates

SAMPLE_TEXT = "red fox\nred hen\n"

SAMPLE_ARPA = """\\data\\
ngram 1=5
ngram 2=3

\\1-grams:
-1\t<unk>
-99\t<s>\t-0.30103
-0.69897\t</s>
-0.39794\tx\t-0.146128
-0.522879\ty\t-0.30103

\\2-grams:
-0.154902\t<s> x
-0.30103\tx y
-0.221849\ty </s>

\\end\\
"""
SAMPLE_ARPA_SENTENCES = ["x y", "y x", "x q"]
SAMPLE_ARPA_SCORES = [-0.677781, -2.367977, -2.0]

WORDS = ["a", "b", "c", "dd", "ž", "<unk>", "eleven_long", "twelve__long", "w" * 40, "-1.5", "\\x"]

sentence_strategy = st.lists(st.sampled_from(WORDS), min_size=1, max_size=8)
corpus_strategy = st.lists(sentence_strategy, min_size=1, max_size=25)


def make_zipf_lines(word_count, vocabulary_size, seed=0, exponent=1.2):
    """Return lines of words whose frequencies follow a Zipf distribution, like real text."""
    rng = np.random.default_rng(seed)
    ids = rng.zipf(exponent, word_count) % vocabulary_size
    line_starts = np.flatnonzero(rng.random(word_count) < 0.06)
    return [
        " ".join(f"w{word_id}" for word_id in line)
        for line in np.split(ids, line_starts)
        if len(line)
    ]


@contextmanager
def force_external_training(task_bytes):
    """Make training use disk for any corpus, with at most `task_bytes` of memory per task."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(memory_estimates, "may_fit_in_memory", lambda *_: False)
        patch.setattr(memory_estimates, "MAX_TASK_BYTES", task_bytes)
        yield

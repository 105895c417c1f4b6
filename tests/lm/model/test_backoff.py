"""Scoring n-grams that need not be in the model."""

import itertools

import numpy as np
import pytest
import reference_model

import tallygram as tg
from tallygram.lm.model.backoff import score_ngrams

WORDS = ["<unk>", "<s>", "</s>", "a", "b"]  # In order of word id.
ENTRIES = {
    ("<unk>",): (-2.0, 0.0),
    ("<s>",): (-1.5, -0.25),
    ("</s>",): (-1.0, 0.0),
    ("a",): (-0.5, -0.125),
    ("b",): (-0.75, -99.0),
    ("a", "<s>"): (-0.375, -0.5),
    ("a", "b"): (-0.25, -0.0625),
    ("a", "<s>", "b"): (-0.625, 0.0),
}


@pytest.fixture
def levels(write_file):
    model = tg.load(write_file("model.arpa", reference_model.format_arpa(ENTRIES, 3)))
    return model._loaded.stored.model.levels


@pytest.mark.parametrize("length", [1, 2, 3])
def test_score_ngrams_matches_the_reference_for_every_ngram(levels, length):
    rows = np.array(list(itertools.product(range(len(WORDS)), repeat=length)), np.uint32)
    ngrams = itertools.product(WORDS, repeat=length)
    expected = [reference_model.score_ngram(ENTRIES, ngram)[0] for ngram in ngrams]
    assert score_ngrams(levels, list(rows.T), as_kenlm=False).tolist() == expected


def test_kenlm_conventions_treat_minus_99_as_a_finite_value(levels):
    columns = [np.array([WORDS.index(word)], np.uint32) for word in ("b", "a")]
    assert score_ngrams(levels, columns, as_kenlm=True).tolist() == [-99.5]

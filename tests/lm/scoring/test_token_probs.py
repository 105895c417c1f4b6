"""Training on token ids, and `predict_token_probs`."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

import tallygram as tg

tokenizers = pytest.importorskip("tokenizers")

PIECES = ["x", "[UNK]", "y", "<end>", "z", "unseen", "<s>"]
END_ID = PIECES.index("<end>")
SEQUENCES = [[0, 2, 4], [0, 2], [4, 0, 1, 2], [2, 2, 0], [0]]
PREFIXES = [[], [0], [0, 2], [4, 0], [5, 0, 2, 2], [5]]


@pytest.fixture
def tokenizer_path(write_file):
    return write_word_tokenizer(write_file, PIECES)


def write_word_tokenizer(write_file, pieces):
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    content = {
        "version": "1.0",
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "[UNK]"},
    }
    return write_file("tokenizer.json", json.dumps(content))


def test_training_and_scoring_on_ids_equal_those_on_text(tokenizer_path):
    texts = [" ".join(PIECES[token_id] for token_id in ids) for ids in SEQUENCES]
    expected = tg.train(texts, 3, tokenizer=tokenizer_path)
    for sequences in (SEQUENCES, map(np.array, SEQUENCES)):
        model = tg.train(sequences, 3, tokenizer=tokenizer_path)
        assert model.vocabulary == expected.vocabulary
        assert model.score_batch(SEQUENCES).tolist() == expected.score_batch(texts).tolist()
    assert expected.perplexity(SEQUENCES) == expected.perplexity(texts)


def test_transformers_tokenizer_is_unwrapped(tokenizer_path):
    wrapper = SimpleNamespace(backend_tokenizer=tokenizers.Tokenizer.from_file(str(tokenizer_path)))
    actual, expected = (
        tg.train(SEQUENCES, 2, tokenizer=source) for source in (wrapper, tokenizer_path)
    )
    assert actual.score("x y z") == expected.score("x y z")


@pytest.mark.parametrize("invalid_id", [-100, len(PIECES), 0.5])
def test_invalid_ids_are_rejected(tokenizer_path, invalid_id):
    with pytest.raises(tg.TextError, match=f"Sequence 2 has {invalid_id}"):
        tg.train([[0], [0, invalid_id]], tokenizer=tokenizer_path)
    with pytest.raises(tg.OptionError, match="prefixes"):
        tg.train(SEQUENCES, tokenizer=tokenizer_path).predict_token_probs([[0, invalid_id]])


@pytest.mark.parametrize("order", [1, 2, 4])
@pytest.mark.parametrize("method", ["kneser-ney", "witten-bell", "katz"])
def test_rows_sum_to_one_and_agree_with_prob(tokenizer_path, order, method):
    model = tg.train(SEQUENCES, order, method=method, tokenizer=tokenizer_path)
    rows = model.predict_token_probs(PREFIXES, END_ID)
    assert (rows.dtype, rows.sum(axis=1)) == (np.float32, pytest.approx(1, abs=1e-5))
    for prefix, row in zip(PREFIXES, rows, strict=True):
        context = ["<s>", *(PIECES[token_id] for token_id in prefix)]
        x, unknown, y, end, z = (
            model.prob(word, context) for word in ["x", "<unk>", "y", "</s>", "z"]
        )
        assert row == pytest.approx([x, unknown / 3, y, end, z, unknown / 3, unknown / 3], 1e-5)
    padded_rows = model.predict_token_probs(np.array([[4, END_ID, 0]]), END_ID, vocab_size=9)
    assert padded_rows[0].tolist() == [*rows[PREFIXES.index([0])], 0, 0]
    assert model.predict_token_probs(PREFIXES).sum(axis=1) == pytest.approx(1, abs=1e-5)


def test_end_token_in_training_sequences_keeps_rows_normalized(tokenizer_path):
    sequences = [[END_ID, *ids, END_ID] for ids in SEQUENCES]
    model = tg.train(sequences, 3, method="witten-bell", tokenizer=tokenizer_path)
    rows = model.predict_token_probs([[END_ID], [END_ID, 0]], END_ID)
    assert rows.sum(axis=1) == pytest.approx(1)
    assert rows[0, 0] == pytest.approx(model.prob("x", ["<s>", "<end>"]))


# With 400 pieces, frequent tokens have enough successors to use the precomputed dense bigram rows.
@pytest.mark.parametrize("piece_count", [400, 10_000])
def test_long_successor_ranges_agree_with_distributions(write_file, piece_count):
    pieces = [f"w{index}" for index in range(piece_count)]
    tokenizer_path = write_word_tokenizer(write_file, [*pieces, "[UNK]"])
    sequences = np.random.default_rng(0).zipf(1.3, (4000, 8)) % 300
    model = tg.train(sequences, 3, method="witten-bell", tokenizer=tokenizer_path)
    prefixes = [[], [1, 1], [2, 1], [7, 2], [399, 3]]
    contexts = [["<s>", *(pieces[token_id] for token_id in prefix)] for prefix in prefixes]
    id_by_word = {word: index for index, word in enumerate(model.vocabulary)}
    word_ids = np.array([id_by_word.get(word, 0) for word in [*pieces, "</s>"]])
    expected = model.distributions(contexts)[:, word_ids]
    expected[:, word_ids == 0] /= (word_ids == 0).sum()  # The unseen tokens share `<unk>`.
    assert model.predict_token_probs(prefixes, len(pieces)) == pytest.approx(expected, 1e-5)


def test_model_without_a_subword_tokenizer_is_rejected():
    with pytest.raises(tg.OptionError, match="subword tokenizer"):
        tg.train(["x y"]).predict_token_probs([[0]])

"""The beam search, compared with an exhaustive search and on real wav2vec2 outputs."""

import math
import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from reference_decoding import make_spelling_scorer, score_text, sum_alignments

import tallygram as tg
from tallygram.lm.decoding import beam_search, pruning, state

UNLIMITED_BEAM = 10**9
SENTENCES = ["a ab", "ab b ab", "ba", "a a b", "ab ab a", "b aab"]
WEIGHTS = {"alpha": 0.7, "beta": 0.4, "oov_penalty": 0.3}
LABELS = ["<pad>", "|", "a", "b", "c"]
# By convention of marking word boundaries: the labels, and the text of each.
LABEL_SETS = {
    "delimiter": (["a", "|", "<pad>", "b"], ["a", " ", "", "b"]),
    "no word boundary": (["", "a", "b"], ["", "a", "b"]),
    "unseen character": (["", " ", "a", "b", "c"], ["", " ", "a", "b", "c"]),
    "sentencepiece": (["<blk>", "▁a", "b", "▁", "ab"], ["", " a", "b", " ", "ab"]),
    "wordpiece": (["[PAD]", "a", "##b", "ab", "##a"], ["", " a", "b", " ab", "a"]),
    "word-final marks": (["<pad>", "a</w>", "b</w>", "a", "b"], ["", "a ", "b ", "a", "b"]),
    "continuation marks": (["<pad>", "a", "b", "a@@", "b@@"], ["", "a ", "b ", "a", "b"]),
    "byte-level": (["<pad>", "Ġa", "b", "a", "<s>"], ["", " a", "b", "a", ""]),
}


def train_model(order=3, sentences=SENTENCES, **options):
    return tg.train(sentences, order, method="witten-bell", **options)


def make_random_logits(frame_count, label_count, seed=0, deviation=2):
    rng = np.random.default_rng(seed)
    return rng.normal(0, deviation, (frame_count, label_count)).astype(np.float32)


def make_logits(labels, frames):
    """Return logits in which each frame's first label is best, and each next one is 1 lower."""
    logits = np.full((len(frames), len(labels)), -30.0)
    for row, frame_labels in zip(logits, frames, strict=True):
        for rank, label in enumerate(frame_labels):
            row[labels.index("<pad>" if label == "_" else label)] = -rank
    return logits


def assert_matches_exhaustive_search(decoder, label_texts, score_text):
    for frame_count in range(6):
        logits = make_random_logits(frame_count, len(label_texts), seed=frame_count)
        text_probs = sum_alignments(logits, label_texts)
        expected = {text: math.log(prob) + score_text(text) for text, prob in text_probs.items()}
        assert decoder.decode(logits) == max(expected, key=expected.get)
        hypotheses = decoder.decode_nbest(logits, 8)
        best_scores = sorted(expected.values(), reverse=True)[:8]
        assert [entry.score for entry in hypotheses] == pytest.approx(best_scores, abs=1e-4)
        for entry in hypotheses:
            assert entry.score == pytest.approx(expected[entry.text], abs=1e-4)
            assert math.exp(entry.acoustic_score) == pytest.approx(text_probs[entry.text], 1e-4)
            separator = " " if " " in "".join(label_texts) else ""
            assert separator.join(word.word for word in entry.words) == entry.text


@pytest.mark.parametrize(("labels", "label_texts"), LABEL_SETS.values(), ids=LABEL_SETS)
def test_search_without_a_model_is_exact(labels, label_texts):
    decoder = tg.Decoder(None, labels, beam=UNLIMITED_BEAM)
    assert_matches_exhaustive_search(decoder, label_texts, lambda text: 0)


@pytest.mark.parametrize("order", [1, 3])
@pytest.mark.parametrize(("labels", "label_texts"), LABEL_SETS.values(), ids=LABEL_SETS)
def test_search_with_a_word_model_is_exact(labels, label_texts, order):
    model = train_model(order)
    score_spelling = make_spelling_scorer(
        model.vocabulary[3:], "".join(label_texts).replace(" ", "")
    )
    assert_matches_exhaustive_search(
        tg.Decoder(model, labels, beam=UNLIMITED_BEAM, **WEIGHTS),
        label_texts,
        lambda text: score_text(model, text, score_spelling, **WEIGHTS),
    )


@pytest.mark.parametrize("has_chars_tokenizer", [True, False])
def test_search_with_a_character_model_is_exact(has_chars_tokenizer):
    def tokenize(text):
        return text if has_chars_tokenizer else list(text.replace(" ", "|"))

    tokenizer = "chars" if has_chars_tokenizer else "whitespace"
    model = train_model(4, list(map(tokenize, SENTENCES)), tokenizer=tokenizer)
    assert_matches_exhaustive_search(
        tg.Decoder(model, LABELS, beam=UNLIMITED_BEAM, **WEIGHTS),
        ["", " ", "a", "b", "c"],
        lambda text: score_text(model, tokenize(text), lambda token: 0, **WEIGHTS),
    )


def test_search_with_a_model_of_pieces_maximizes_over_piece_sequences():
    labels = ["<blk>", "▁a", "b", "▁ab", "▁"]
    model = train_model(2, ["▁a b ▁ab", "▁ab ▁ b", "▁ab ▁a"])
    decoder = tg.Decoder(model, labels, beam=UNLIMITED_BEAM, **WEIGHTS)
    for seed in range(5):
        logits = make_random_logits(4, len(labels), seed)
        sequence_probs = sum_alignments(logits, ["", *(f"{label} " for label in labels[1:])])
        expected_score, pieces = max(
            (math.log(prob) + score_text(model, pieces, None, **WEIGHTS), pieces)
            for pieces, prob in sequence_probs.items()
        )
        [best] = decoder.decode_nbest(logits, 1)
        assert best.text.split() == pieces.replace(" ", "").replace("▁", " ").split()
        assert best.score == pytest.approx(expected_score, abs=1e-4)
        assert best.lm_log10_prob == pytest.approx(model.score(pieces))


def test_search_with_hotwords_is_exact():
    hotwords = ["bb", "a b"]
    assert_matches_exhaustive_search(
        tg.Decoder(None, LABELS[:4], beam=UNLIMITED_BEAM, hotwords=hotwords, hotword_weight=3),
        ["", " ", "a", "b"],
        lambda text: 3 * len(re.findall(r"\b(bb|a b)\b", text)),
    )


@pytest.mark.parametrize("boundary", ["|", "▁"])
def test_hotwords_match_inside_unspaced_text(boundary):
    labels = ["<pad>", boundary, "北", "京"]
    assert_matches_exhaustive_search(
        tg.Decoder(None, labels, beam=UNLIMITED_BEAM, hotwords=["北京"], hotword_weight=3),
        ["", " ", "北", "京"],
        lambda text: 3 * text.count("北京"),
    )


@pytest.mark.parametrize("beam", [1, 2, 10, 100])
def test_full_beam_does_not_skip_the_best_labels(beam):
    # The random frames fill the beam, which raises the threshold for extensions.
    logits = np.vstack([make_random_logits(40, 5, deviation=0.1), make_logits(LABELS, "|cab|ba")])
    assert tg.Decoder(train_model(), LABELS, beam=beam).decode(logits).endswith(" cab ba")


@pytest.mark.parametrize("padding", [0, -100])
def test_padding_of_single_utterances_is_not_decoded(padding):
    decoder = tg.Decoder(train_model(), LABELS)
    logits = np.vstack([make_logits(LABELS, "ab"), np.full((30, len(LABELS)), padding)])
    (stream := decoder.start_stream()).feed(logits)
    assert decoder.decode_batch([logits]) == decoder.decode_batch({"u1": logits}) == ["ab"]
    assert decoder.decode(logits) == stream.get_text() == "ab"


def test_kenlm_probing_model_gives_the_same_hypotheses(tmp_path):
    (model := train_model()).save(tmp_path / "model.bin")
    logits = make_random_logits(60, len(LABELS))
    actual, expected = (
        tg.Decoder(source, LABELS).decode_nbest(logits)
        for source in (tmp_path / "model.bin", model)
    )
    assert [entry.text for entry in actual] == [entry.text for entry in expected]
    assert [entry.lm_log10_prob for entry in actual] == pytest.approx(
        [model.score(entry.text) for entry in expected]
    )


def test_chunks_threads_and_buffer_sizes_do_not_change_the_result(monkeypatch):
    decoder = tg.Decoder(train_model(), LABELS, beam=20, hotwords=["cab a"])
    utterances = [make_random_logits(length, 5, length, 4) for length in (900, 0, 1, 40, 0, 333, 0)]
    expected_texts = list(map(decoder.decode, utterances))
    expected_hypotheses = decoder.decode_nbest(utterances[0], 3)
    assert decoder.decode_nbest(utterances[0], 1)[0].text == expected_texts[0]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(decoder.decode, utterances * 3)) == expected_texts * 3

    # Small buffers force growth, garbage collection and cache evictions.
    monkeypatch.setattr(state, "_INITIAL_HYPOTHESIS_CAPACITY", 2)
    monkeypatch.setattr(state, "_INITIAL_NODE_CAPACITY", 2)
    monkeypatch.setattr(state, "_QUERY_CACHE_SIZE", 2)
    monkeypatch.setattr(beam_search, "_MAX_VALUES_PER_CALL", 2000)
    for threads in (1, 4):
        assert (
            pickle.loads(pickle.dumps(decoder)).decode_batch(utterances, threads) == expected_texts
        )
    stream = decoder.start_stream(3)
    for chunk in np.split(utterances[0], [0, 1, 2, 17, 17, 500]):
        stream.feed(chunk)
        stream.get_text()
    for actual, expected in zip(stream.get_hypotheses(), expected_hypotheses, strict=True):
        assert (actual.text, actual.words) == (expected.text, expected.words)
        assert actual.score == pytest.approx(expected.score)


@pytest.mark.parametrize("beam", [1, 3, 100])
def test_equal_logits_keep_at_most_beam_hypotheses(beam):
    labels = ["<pad>", *map(chr, range(0x4E00, 0x4F00))]
    decoder = tg.Decoder(None, labels, beam=beam)
    assert 1 <= len(decoder.decode_nbest(np.ones((3, len(labels))), 1000)) <= beam


def test_find_cutoff_matches_sorting():
    rng = np.random.default_rng(0)
    for size in range(1, 40):
        values, kept_count = rng.integers(0, 9, size).astype(float), int(rng.integers(1, size + 1))
        kept_values = sorted(values)[-kept_count:]
        expected = kept_values[0], kept_values.count(kept_values[0])
        assert pruning._find_cutoff.function(values, kept_count) == expected


def test_words_have_the_frames_of_their_labels():
    logits = make_logits(LABELS, "__aab_b||_|_ccc_")
    [best] = tg.Decoder(train_model(), LABELS).decode_nbest(logits)
    assert best.words == (("abb", 2, 7), ("c", 12, 15))


@pytest.mark.parametrize("method", ["mle", "katz"])
def test_unknown_words_and_zero_probabilities_can_be_decoded(method):
    decoder = tg.Decoder(tg.train(SENTENCES, 2, method=method), LABELS)
    assert decoder.decode(make_logits(LABELS, "ba|ba|cab")) == "ba ba cab"


def test_hotword_phrase_is_favored_only_as_a_whole():
    decoder = tg.Decoder(train_model(), LABELS, alpha=0.1)
    with_hotwords = decoder.with_hotwords(["B AC"])
    for first_word, expected in [("b", "b ac"), ("a", "a ab")]:
        logits = make_logits(LABELS, [first_word, "|", "a", "bc"])
        assert (decoder.decode(logits), with_hotwords.decode(logits)) == (
            f"{first_word} ab",
            expected,
        )


def test_labels_without_a_word_boundary_are_each_a_word():
    labels, model = ["<pad>", "我", "们", "门"], train_model(2, ["我 们"] * 9 + ["门"])
    [best] = tg.Decoder(model, labels).decode_nbest(make_logits(labels, ["我", "门们"]), 1)
    assert (best.text, best.words) == ("我们", (("我", 0, 1), ("们", 1, 2)))


def test_lowercasing_model_scores_capitals_and_punctuation_as_its_tokenizer_does():
    labels = ["<pad>", "|", "A", "B", "a", ","]
    model = train_model(2, ["Ab, a"], tokenizer="words", lowercase=True)
    [best] = tg.Decoder(model, labels).decode_nbest(make_logits(labels, "AB,|a"), 1)
    assert (best.text, best.lm_log10_prob) == ("AB, a", pytest.approx(model.score("ab , a")))


def test_byte_labels_spell_multibyte_characters():
    labels, model = ["<pad>", "▁a", "<0xC3>", "<0xA9>", "<0xA8>"], train_model(2, ["aé"] * 9)
    logits = make_logits(labels, [["▁a"], ["<0xC3>"], ["<0xA8>", "<0xA9>"]])
    assert [tg.Decoder(source, labels).decode(logits) for source in (None, model)] == ["aè", "aé"]


def test_tuned_error_rate_on_real_speech_is_at_most_that_of_pyctcdecode(data_directory):
    lines = (data_directory / "austen/train.txt").read_text("utf-8").upper().splitlines()
    sentences = filter(None, (re.findall(r"[A-Z]+(?:'[A-Z]+)?", line) for line in lines))
    speech = data_directory / "speech"
    decoder = tg.Decoder(tg.train(sentences, 4), speech / "labels.json")
    decoder = decoder.tune(speech / "dev.npz", speech / "dev.ref")
    assert decoder.tuning.evaluation.comparisons[0].significant
    with np.load(speech / "test.npz") as logits:
        texts = dict(zip(logits, decoder.decode_batch(logits), strict=True))
    assert tg.evaluate("wer", speech / "test.ref", {"tuned": texts}).systems[0].score <= 0.0811

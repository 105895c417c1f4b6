"""Other toolkits read the files that tallygram writes, and compute the same scores."""

import re
import shutil
import subprocess

import numpy as np
import pytest
import reference_model
from peer_process import call_peer, score_with_kenlm, score_words_with_kenlm
from samples import make_zipf_lines

import tallygram as tg


@pytest.fixture(scope="module", params=["trained", "pruned", "converted"])
def saved_model(request, data_directory, tmp_path_factory):
    """A model, its ARPA file, and test sentences."""
    if request.param == "converted":  # SRILM's pruning removes some suffixes.
        model = tg.load(data_directory / "republic/srilm-katz-pruned.arpa")
        lines = (data_directory / "republic/republic.txt").read_text().splitlines()[100:600]
    else:
        prune = [0, 1, 2] if request.param == "pruned" else None
        model = tg.train(data_directory / "austen/train.txt", 4, prune=prune)
        lines = (data_directory / "austen/test.txt").read_text().splitlines()
    path = tmp_path_factory.mktemp("peers") / "m.arpa"
    model.save(path)
    return model, path, lines


def test_kenlm_scores_match(saved_model):
    model, path, lines = saved_model
    scores = [score for sentence in score_words_with_kenlm(path, lines) for score in sentence]
    reloaded = tg.load(path)
    actual = [word for line in lines for word in reloaded.score_words(line)]
    assert [word.log10_prob for word in actual] == pytest.approx(
        [row[0] for row in scores], abs=1e-5
    )
    assert [(word.matched_length, word.oov) for word in actual] == [row[1:] for row in scores]
    perplexity = 10 ** (-sum(score[0] for score in scores) / len(scores))
    assert model.perplexity(lines).perplexity == pytest.approx(perplexity, rel=1e-6)


@pytest.mark.parametrize("order", [1, 6])
def test_kenlm_reads_unigram_models_and_empty_sections(sample_text_path, tmp_path, order):
    model = tg.train(sample_text_path, order)
    model.save(tmp_path / "m.arpa")
    expected = score_with_kenlm(tmp_path / "m.arpa", ["red owl fox"])
    assert [model.score("red owl fox")] == pytest.approx(expected)


def score_with_flashlight(decoder_module, path, lines):
    from flashlight.lib.text.dictionary import Dictionary

    dictionary = Dictionary(sorted({word for line in lines for word in line.split()}))
    model, scores = decoder_module.KenLM(path, dictionary), []
    for line in lines:
        state = model.start(False)
        for word in line.split():
            state, score = model.score(state, dictionary.get_index(word))
            scores.append(score)
        scores.append(model.finish(state)[1])
    return scores


@pytest.mark.parametrize("source", ["trained", "pruned", "unigrams", "without suffixes"])
def test_flashlight_scores_of_written_binaries_match(data_directory, tmp_path, source):
    if source == "without suffixes":
        model = tg.load(data_directory / "republic/srilm-katz-pruned.arpa")
        lines = (data_directory / "republic/republic.txt").read_text().splitlines()[100:600]
    else:
        order, prune = {"trained": (5, 0), "pruned": (4, [0, 1, 2]), "unigrams": (1, 0)}[source]
        model = tg.train(data_directory / "austen/train.txt", order, prune=prune)
        lines = (data_directory / "austen/test.txt").read_text().splitlines()
    model.save(path := str(tmp_path / "m.bin"))
    expected = call_peer("flashlight.lib.text.decoder.kenlm", score_with_flashlight, path, lines)
    actual = [word.log10_prob for line in lines for word in model.score_words(line)]
    # Flashlight reports a probability of zero as -99 or less.
    np.testing.assert_allclose(np.maximum(actual, -90), np.maximum(expected, -90), 0, 1e-5)


def test_irstlm_perplexity_matches(saved_model, tmp_path):
    if not shutil.which("irstlm"):
        pytest.skip("irstlm is not on PATH")
    model, path, lines = saved_model
    in_vocabulary_lines = [
        line for line in lines if line and all(word in model for word in line.split())
    ]
    (tmp_path / "text").write_text("".join(f"<s> {line} </s>\n" for line in in_vocabulary_lines))
    command = ["irstlm", "compile-lm", path, f"--eval={tmp_path / 'text'}"]
    stdout = subprocess.run(
        command, capture_output=True, text=True, check=True, cwd=tmp_path
    ).stdout
    expected = float(re.search(r" PP=([\d.]+)", stdout)[1])
    assert expected == pytest.approx(model.perplexity(in_vocabulary_lines).perplexity, abs=0.01)


def test_kaldi_builds_a_grammar(saved_model, capfd):
    kaldilm = pytest.importorskip("kaldilm")
    model, path, _ = saved_model
    arcs = kaldilm.arpa2fst(str(path), disambig_symbol="#0", max_order=model.order)
    assert arcs.count("\n") > sum(model.ngram_counts)
    assert "skipped" not in capfd.readouterr().err


def test_pocketsphinx_probabilities_match(saved_model):
    pocketsphinx = pytest.importorskip("pocketsphinx")
    model, path, lines = saved_model
    log_math = pocketsphinx.LogMath()
    sphinx_model = pocketsphinx.NGramModel(pocketsphinx.Config(), log_math, str(path))
    assert sphinx_model.size() == model.order
    trigrams = [words for line in lines if len(words := line.split()[:3]) == 3]
    for words in filter(lambda words: all(word in model for word in words), trigrams):
        prob = log_math.exp(sphinx_model.prob(words[::-1]))
        # PocketSphinx quantizes.
        assert prob == pytest.approx(model.prob(words[2], words[:2]), rel=0.05)


@pytest.mark.parametrize("prune", [[0], [1, 1, 2]])
def test_lmplz_model_matches(write_file, prune):
    if not shutil.which("lmplz"):
        pytest.skip("lmplz is not on PATH")
    # lmplz miscounts if the last new word occurs twice, so the text ends with a singleton.
    text = write_file("t", "\n".join([*make_zipf_lines(50_000, 8000), "last\n"]))
    command = ["lmplz", "-o", "5", "-S", "100M", "--discount_fallback", "--text", text, "--prune"]
    stdout = subprocess.run(
        [*command, *map(str, prune)], capture_output=True, text=True, check=True
    )
    actual = reference_model.extract_entries(tg.train(text, 5, prune=prune))
    # lmplz computes in float32.
    assert (
        reference_model.compute_max_difference(actual, reference_model.parse_arpa(stdout.stdout))
        < 5e-6
    )

"""Repeated entries score as in KenLM, and positive log probabilities are rejected.

`models/kenlm/repeated-*.bin` are `build_binary`'s output for `make_arpa(REPEATED_UNIGRAMS)`.
"""

import random

import pytest
from model_files import ARPA_PATH, get_binary_path
from peer_process import score_with_kenlm
from samples import SAMPLE_ARPA

import tallygram as tg
from tallygram import kenlm

pytestmark = pytest.mark.filterwarnings("ignore:.* more than once", "ignore:.* unknown to the")

# Each item is (ARPA line, index among the unigrams). wav2vec2 recipes insert the first line.
REPEATED_UNIGRAMS = [("0\t</s>\t-0.30103", 2), ("-2\tx\t-1", 6), ("-3\t<unk>\t-0.5", 7)]
SENTENCES = ["x", "y x y", "q x", "y"]
KENLM_SCORES = {  # Recorded from the `kenlm` module.
    "arpa": [-0.30103, -2.045758, -4.345098, -1.045758],
    "probing": [-0.30103, -2.045758, -4.345098, -1.045758],
    "trie": [-1.0, -2.045758, -5.044068, -1.045758],
}


def make_arpa(insertions):
    lines = SAMPLE_ARPA.replace("1=5", f"1={5 + len(insertions)}").split("\n")
    first_index = lines.index("\\1-grams:") + 1
    for line, index in insertions:
        lines.insert(first_index + index, line)
    return "\n".join(lines)


@pytest.mark.parametrize("layout", KENLM_SCORES)
def test_repeated_unigrams_score_as_in_kenlm(write_file, tmp_path, layout):
    is_arpa = layout == "arpa"
    path = (
        write_file("m.arpa", make_arpa(REPEATED_UNIGRAMS))
        if is_arpa
        else get_binary_path(f"repeated-{layout}")
    )
    model, expected = tg.load(path), pytest.approx(KENLM_SCORES[layout], abs=1e-5)
    assert model.score_batch(SENTENCES) == expected
    assert list(map(kenlm.Model(path).score, SENTENCES)) == expected
    assert sorted(model.vocabulary) == ["</s>", "<s>", "<unk>", "x", "y"]
    assert model.ngram_counts == (5, 3)
    probabilities = [0 if word == "<s>" else model.prob(word, "x") for word in model.vocabulary]
    assert model.distribution("x") == pytest.approx(probabilities)
    if layout != "probing":
        assert model.predict("x", 1)[0].prob == pytest.approx(max(probabilities))
        for name in ("copy.arpa", "copy.tgm", "copy.bin"):
            model.save(tmp_path / name)
            assert tg.load(tmp_path / name).score_batch(SENTENCES) == expected


@pytest.mark.parametrize("line", ["0\t</s>\t-0.3", "-2\tx\t-1", "-2\t<unk>\t-1", "-2\t<s>\t-1"])
@pytest.mark.parametrize("index", [0, 5])
def test_each_repeated_unigram_scores_as_in_kenlm(write_file, line, index):
    path = write_file("m.arpa", make_arpa([(line, index)]))
    with pytest.warns(tg.TallygramWarning, match=f"lists `{line.split()[1]}` more than once"):
        model = tg.load(path)
    assert model.score_batch(SENTENCES) == pytest.approx(score_with_kenlm(path, SENTENCES))


def test_repeated_longer_ngrams_score_as_in_kenlm(write_file):
    """Each line of the toy model's orders 2 to 4 may be repeated, with another probability."""
    rng = random.Random(0)
    header, unigrams, *sections, end = ARPA_PATH.read_text("utf-8").split("\n\n")
    sentences = [line.split("\t")[1] for line in sections[-1].split("\n")[1:]]
    for index, section in enumerate(sections):
        heading, *lines = section.split("\n")
        header = header.replace(f"{index + 2}={len(lines)}", f"{index + 2}={len(lines) + 9}")
        lines += ["-3\t" + line.split("\t", 1)[1] for line in rng.sample(lines, 9)]
        rng.shuffle(lines)
        sections[index] = "\n".join([heading, *lines])
    path = write_file("m.arpa", "\n\n".join([header, unigrams, *sections, end]))
    sentences = [sentence.replace("<s>", "").replace("</s>", "") for sentence in sentences]
    assert tg.load(path).score_batch(sentences) == pytest.approx(score_with_kenlm(path, sentences))


def test_kenlm_module_reads_both_cases_as_the_unknown_word(write_file):
    path, sentences = write_file("m.arpa", make_arpa([("-2\t<UNK>\t-1", 5)])), ["q <UNK> x"]
    assert [kenlm.Model(path).score(*sentences)] == pytest.approx(score_with_kenlm(path, sentences))


@pytest.mark.parametrize(
    ("original", "replacement", "line_number", "ngram"),
    [
        ("-0.30103\tx y", "0.5\tx y", 14, ("y", ["x"])),
        ("-0.39794\tx", "0.39794\tx", 9, ("x", [])),
        ("-0.221849\ty", "+1e-3\ty", 15, ("</s>", ["y"])),
    ],
)
def test_positive_log_probability_requires_an_option(
    cli, write_file, original, replacement, line_number, ngram
):
    path = write_file("m.arpa", SAMPLE_ARPA.replace(original, replacement))
    with pytest.raises(tg.ModelError, match=f"line {line_number}: .*positive.*--clamp-positive"):
        tg.load(path)
    with pytest.raises(OSError, match="positive"):
        kenlm.Model(path)
    with pytest.warns(tg.TallygramWarning, match="1 n-gram of probability above one"):
        assert tg.load(path, clamp_positive=True).prob(*ngram) == 1
    assert cli("inspect", path).status == 1
    assert cli("inspect", path, "--clamp-positive").status == 0

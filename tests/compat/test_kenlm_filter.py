"""`kenlm-filter`: the lines that it keeps, its header, and its arguments."""

import gzip
import random

import pytest
import reference_model
from fuzzing import fuzz_parser
from samples import SAMPLE_ARPA, make_zipf_lines

import tallygram as tg
from tallygram.compat.kenlm.filter import filter_arpa


def select_entry_lines(arpa_text, word_groups):
    """Return the entry lines of `arpa_text` whose words, other than tags, are all in one group."""
    return [
        line
        for line in arpa_text.splitlines()
        if "\t" in line
        and any(
            all(word in group or word[0] + word[-1] == "<>" for word in line.split("\t")[1].split())
            for group in word_groups
        )
    ]


def test_coqui_recipe_gives_the_files_of_kenlm(cli, data_directory, tmp_path):
    def read_reference(name):
        return gzip.decompress((data_directory / "srilm" / f"{name}.gz").read_bytes())

    arpa_path, trie_path = tmp_path / "filtered.arpa", tmp_path / "filtered.trie"
    model_argument = f"model:{data_directory / 'srilm/kn3.arpa.gz'}"
    cli("kenlm-filter", "single", model_argument, arpa_path, stdin=read_reference("words.txt"))
    cli("build_binary", "-a", 255, "-q", 8, "-v", "trie", arpa_path, trie_path)
    for path in (arpa_path, trie_path):
        assert path.read_bytes() == read_reference(path.name)


@pytest.mark.parametrize("mode", ["single", "union"])
@pytest.mark.parametrize("seed", range(3))
def test_kept_lines_match_the_reference(cli, write_file, mode, seed):
    rng = random.Random(seed)
    model = tg.train([*make_zipf_lines(2000, 30), "w1 <noise> w2 <b w1 b> <>"], 4)
    arpa_text = reference_model.export_arpa_text(model)
    groups = [rng.sample(["<s>", *model.vocabulary[3:25]], rng.randrange(8)) for _ in range(9)]
    vocabulary_path = write_file("words", "\ufeff" + "\r\n".join(map("\t ".join, groups)))
    arguments = (mode, "threads:2", f"vocab:{vocabulary_path}", "-")
    output = cli("kenlm-filter", *arguments, stdin=arpa_text.encode()).stdout
    expected = select_entry_lines(arpa_text, groups if mode == "union" else [set().union(*groups)])
    assert [line for line in output.splitlines() if "\t" in line] == expected
    assert output.index("\\1-grams:") == arpa_text.index("\\1-grams:") + 1
    assert sum(tg.load(write_file("filtered", output)).ngram_counts) == len(expected)


def test_recorded_tokenizer_is_kept(cli, tmp_path):
    tg.train(["A b"], lowercase=True).save(tmp_path / "m.arpa")
    cli("kenlm-filter", "single", f"model:{tmp_path / 'm.arpa'}", tmp_path / "out", stdin=b"a")
    assert tg.load(tmp_path / "out").lowercase


@pytest.mark.parametrize(
    ("arguments", "stdin", "message"),
    [
        *((f"{mode} model:m.arpa out", b"x", f"`{mode}` is not") for mode in ("copy", "multiple")),
        ("union phrase model:m.arpa out", b"x", "`phrase` is not supported"),
        ("single threads:x model:m.arpa out", b"x", "not a valid argument"),
        ("arpa model:m.arpa out", b"x", "Exactly one of"),
        ("single model:- out", b"x", "must name a file"),
        ("single model:m.arpa m.arpa", b"x", "also an input"),
        ("single model:m.arpa out", b"\n", "vocabulary is empty"),
        ("single vocab:m.arpa out", SAMPLE_ARPA[:-30].encode(), "truncated"),
    ],
)
def test_invalid_input_is_rejected(
    cli, write_file, tmp_path, monkeypatch, arguments, stdin, message
):
    path = write_file("m.arpa", SAMPLE_ARPA)
    monkeypatch.chdir(tmp_path)
    result = cli("kenlm-filter", *arguments.split(), stdin=stdin)
    assert (result.status, list(tmp_path.iterdir())) == (1, [path])
    assert message in result.messages[0]


@pytest.mark.fuzz
def test_fuzz_filter(write_file, tmp_path):
    def filter_damaged_files(data):
        vocabulary, _, arpa = data.partition(b"#")
        paths = write_file("m", arpa), write_file("words", vocabulary), tmp_path / "out"
        filter_arpa("union", *map(str, paths), threads=1)
        assert paths[-1].read_bytes().endswith(b"\\end\\\n")

    fuzz_parser(filter_damaged_files, ["x <s>\ny x\n#" + SAMPLE_ARPA])

"""`ngram-count`, against a reference implementation and manually computed values."""

import math
import os
import random
import re
import shlex
from pathlib import Path

import pytest
import reference_srilm
from reference_model import compute_max_difference, parse_arpa
from reference_srilm import Method
from samples import SAMPLE_TEXT, make_zipf_lines


def choose_method(rng):
    """Return a random smoothing method for one order."""
    name = rng.choice(["katz", "kndiscount", "ukndiscount", "wbdiscount", "cdiscount", "addsmooth"])
    parameter = rng.choice([0, 0.25, 1]) if name in ("cdiscount", "addsmooth") else 0
    return Method(
        name, parameter, rng.random() < 0.6, rng.choice([0, 1, 1, 2, 3]), rng.choice([0, 1, 3, 7])
    )


def format_flags(method, order):
    flags = [f"-gt{order}min {method.min_count} -gt{order}max {method.max_count}"]
    if method.name != "katz":
        flags.append(f"-{method.name}{order}")
    if method.name in ("cdiscount", "addsmooth"):
        flags.append(str(method.parameter))
    return " ".join([*flags, f"-interpolate{order}" if method.interpolates else ""])


def parse_counts(text):
    return {words: int(count) for words, count in (line.split("\t") for line in text.splitlines())}


@pytest.mark.parametrize("seed", range(80))
def test_random_flags_match_the_reference_implementation(cli, write_file, seed):
    rng = random.Random(seed)
    methods = [choose_method(rng) for _ in range(rng.randint(1, 5))]
    flags = [format_flags(method, order) for order, method in enumerate(methods, 1)]
    flags += [flag for flag in ("-unk", "-no-sos", "-no-eos") if rng.random() < 0.3]
    text = "\n".join(
        make_zipf_lines(rng.choice([1, 8, 700, 700, 700]), rng.choice([4, 25, 300, 300]), seed)
    )
    if rng.random() < 0.3:
        text = re.sub(r"\bw3\b", "-pau-", text)
    sentences = [line.split() for line in text.splitlines()]
    words = {word for sentence in sentences for word in sentence}
    if rng.random() < 0.5:
        words = {"-pau-", "unseen", *rng.sample(sorted(words), len(words) - len(words) // 4)}
        flags.append(f"-vocab {write_file('vocabulary', '\n'.join(sorted(words))).name}")
    start, end = (
        [] if flag in flags else [marker]
        for flag, marker in [("-no-sos", "<s>"), ("-no-eos", "</s>")]
    )
    sentences = [
        [*start, *(word if word in words else "<unk>" for word in sentence), *end]
        for sentence in sentences
    ]
    events = (words - {"-pau-"}) | ({"</s>", "<unk>"} if "-unk" in flags else {"</s>"})
    counts = reference_srilm.count_ngrams(sentences, len(methods))
    expected = reference_srilm.estimate_model(counts, methods, events)

    command = f"ngram-count -text - -lm - -order {len(methods)} {' '.join(flags)}"
    result = cli(*command.split(), stdin=text.encode())
    if expected is None:
        assert (result.status, result.stdout) == (1, "")
        assert re.fullmatch(r"error in discount estimator for order \d", result.messages[-1])
    else:
        expected_entries = reference_srilm.convert_to_entries(expected)
        assert compute_max_difference(parse_arpa(result.stdout), expected_entries) < 1e-5


def test_witten_bell_matches_manually_computed_probs(run_to_entries):
    entries = run_to_entries("ngram-count -text - -order 2 -wbdiscount -lm -", SAMPLE_TEXT)
    unigram_prob = 2 / (6 + 4) + 4 / (6 + 4) / 4  # The leftover is shared among the 4 words.
    assert entries["red",] == pytest.approx((math.log10(unigram_prob), math.log10(0.5 / 0.6)))
    assert entries["red", "fox"][0] == pytest.approx(math.log10(1 / (2 + 2)))
    assert ("<unk>",) not in entries


def test_method_with_an_order_overrides_the_plain_flag_and_the_last_value_wins(run_srilm):
    command = "ngram-count -text - -lm - "
    expected = run_srilm(command + "-wbdiscount1 -cdiscount2 0.5 -wbdiscount3", SAMPLE_TEXT)
    flags = "-order 1 -cdiscount2 0.9 -wbdiscount -gtmin 5 ignored -cdiscount2 0.5 -order 3"
    assert run_srilm(command + flags, SAMPLE_TEXT) == expected


def test_output_has_every_section_in_byte_order(run_srilm):
    arpa = run_srilm("ngram-count -text - -lm - -order 5 -unk -gt3min 1", "é z\n! Z\n")
    assert arpa.startswith("\n\\data\\\nngram 1=7\nngram 2=6\nngram 3=4\nngram 4=0\nngram 5=0\n")
    ngrams = list(parse_arpa(arpa))
    assert ngrams == sorted(ngrams, key=lambda ngram: (len(ngram), [*map(str.encode, ngram)]))
    assert arpa.endswith("\\4-grams:\n\n\\5-grams:\n\n\\end\\\n")
    assert "2-grams" not in run_srilm("ngram-count -text - -lm - -order 1", SAMPLE_TEXT)


@pytest.mark.parametrize(
    ("flags", "text", "expected"),
    [
        ("", "\ufeff## note\r\n\r\n<s> a\t##b </s>\r\n##\n", ["<s> a", "##b </s>", "a ##b"]),
        ("", "<s>a b\vc \udcff", ["<s> <s>a", "<s>a b\vc", "b\vc \udcff", "\udcff </s>"]),
        ("-tolower", "<S> A É", ["<s> a", "a É", "É </s>"]),
        ("-no-sos", "a\n<s> b", ["<s> b", "a </s>", "b </s>"]),
        ("-no-eos", "a\nb </s>", ["<s> a", "<s> b", "b </s>"]),
        ("-vocab words", "a b", ["<s> a", "<unk> </s>", "a <unk>"]),
        ("-vocab words -map-unk -X-", "<unk> a", ["-X- a", "<s> -X-", "a </s>"]),
        ("-map-unk X -tolower", "<unk> X aX", ["<s> <unk>", "<unk> x", "ax </s>", "x ax"]),
    ],
)
def test_text_conventions_determine_the_bigrams(run_srilm, write_file, flags, text, expected):
    write_file("words", "a b\r\n\n## b\n")
    output = run_srilm(f"ngram-count -text - -write2 - {flags}", text)
    assert output == "".join(f"{bigram}\t1\n" for bigram in sorted(expected, key=os.fsencode))


def test_count_files_add_to_the_text(run_srilm, write_file):
    lines = make_zipf_lines(2000, 200)
    write_file("first", "\n".join(lines[:50]))
    write_file("second", "\n".join(lines[50:]))
    run_srilm("ngram-count -text first -write counts.gz -order 4")
    for flags in ("-sort", "-wbdiscount -lm -"):
        expected = run_srilm(f"ngram-count -text - {flags}", "\n".join(lines))
        assert run_srilm(f"ngram-count -read counts.gz -text second {flags}") == expected


@pytest.mark.parametrize(
    ("flags", "unlisted_counts"),
    [("-limit-vocab", {}), ("-map-unk UNK", {"UNK": 1, "UNK </s>": 1, "red UNK": 1})],
)
def test_unlisted_words_in_count_files_are_dropped_or_mapped(
    run_srilm, write_file, flags, unlisted_counts
):
    write_file("words", "red\nfox\n")
    run_srilm("ngram-count -text - -order 2 -write counts", SAMPLE_TEXT)
    actual = parse_counts(run_srilm(f"ngram-count -read counts -order 2 -vocab words {flags}"))
    listed_counts = {
        "<s>": 2,
        "<s> red": 2,
        "</s>": 2,
        "red": 2,
        "red fox": 1,
        "fox": 1,
        "fox </s>": 1,
    }
    assert actual == listed_counts | unlisted_counts


def test_vocabulary_file_has_the_special_words_and_suppresses_the_counts(run_srilm):
    output = run_srilm("ngram-count -text - -write-vocab - -map-unk <UNK>", SAMPLE_TEXT)
    assert output.split() == ["-pau-", "</s>", "<UNK>", "<s>", "fox", "hen", "red"]


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("-kndiscount", 1, "at order 1, where 3, 1, 0, 0 .* -wbdiscount1"),
        ("-kndiscount -wbdiscount", 2, "-kndiscount and -wbdiscount are conflicting"),
        ("-ukndiscount2 -addsmooth2 0", 2, "-ukndiscount2 and -addsmooth2 are conflicting"),
        ("-maxent -maxent-convert-to-arpa", 2, "-maxent is not supported.*unset LIBLBFGS"),
        ("-ndiscount", 1, "-ndiscount is not supported"),
        ("-kndisc", 1, "-kndisc is not supported"),
        ("-order 0", 1, "-order must be an integer from 1 to 32"),
        ("-order", 1, "-order: expected one argument"),
        ("-cdiscount nan", 1, "-cdiscount: expected a finite number"),
        ("-prune -1", 1, "-prune must be at least 0"),
        ("-map-unk '</s>'", 1, "-map-unk must be one word"),
        ("-map-unk ''", 1, "-map-unk must be one word"),
        ("-vocab absent", 1, "absent: No such file"),
        ("-text - -vocab -", 1, "can be read only once"),
        ("-text -", 1, "stdin: .* no words"),
        ("-lm text", 1, "also an input"),
        ("-read text", 1, "text, line 1"),
        ("-read text -limit-vocab", 1, "-limit-vocab without -vocab"),
    ],
)
def test_invalid_commands_leave_files_unchanged(cli, write_file, flags, status, message):
    paths = [write_file(name, SAMPLE_TEXT) for name in ("model", "text")]
    result = cli("ngram-count", "-text", "text", "-lm", "model", *shlex.split(flags))
    assert (result.status, result.stdout) == (status, "")
    assert re.search(message, result.messages[0])
    assert sorted(Path.cwd().iterdir()) == paths
    assert {path.read_text() for path in paths} == {SAMPLE_TEXT}


@pytest.mark.parametrize(
    ("allocatable_megabytes", "order", "expected"),
    [
        (36, 2, "too little for the text in text.txt"),
        (60, 9, "too little for the n-grams of text.txt at -order 9"),
        (60, 2, None),
    ],
)
def test_text_is_rejected_only_if_it_exceeds_the_available_memory(
    cli, monkeypatch, tmp_path, allocatable_megabytes, order, expected
):
    rng = random.Random(0)
    words = [f"w{index}" for index in range(300)]
    lines = (" ".join(rng.choices(words, k=50)) + "\n" for _ in range(4000))
    (tmp_path / "text.txt").write_text("".join(lines))
    monkeypatch.setattr(
        "tallygram.compat.srilm.memory.get_allocatable_bytes", lambda: allocatable_megabytes * 10**6
    )
    result = cli("ngram-count", "-text", "text.txt", "-order", order, "-lm", "model.arpa")
    assert (tmp_path / "model.arpa").exists() == (expected is None)
    if expected is not None:
        assert result.status == 1
        assert expected in result.messages[-1]
        assert "tallygram train" in result.messages[-1]

"""`ngram`, `change-lm-vocab` and `compute-best-mix`, against a reference and manual values."""

import math
import re
import shlex
import subprocess
import sys
import tomllib
from collections import Counter
from pathlib import Path

import pytest
import reference_srilm
from fuzzing import fuzz_parser
from reference_model import compute_max_difference, format_arpa, parse_arpa
from samples import SAMPLE_ARPA, SAMPLE_TEXT, make_zipf_lines

import tallygram as tg
from tallygram.compat.srilm.best_mix import read_token_probs
from tallygram.compat.srilm.mixture_list import read_mixture_list

CLOSED_ARPA = SAMPLE_ARPA.replace("-1\t<unk>\n", "").replace("1=5", "1=4")
# The output of `ngram -ppl text -debug 2` for `CLOSED_ARPA` and the sentence `x q y`.
DEBUG_OUTPUT = """\
x q y
\tp( x | <s> ) \t= [2gram] 0.6999999 [ -0.154902 ]
\tp( <unk> | x ...) \t= [OOV] 0 [ -inf ]
\tp( y | <unk> ...) \t= [1gram] 0.2999998 [ -0.522879 ]
\tp( </s> | y ...) \t= [2gram] 0.5999997 [ -0.221849 ]
1 sentences, 3 words, 1 OOVs
0 zeroprobs, logprob= -0.89963 ppl= 1.994696 ppl1= 2.817183

file -: 1 sentences, 3 words, 1 OOVs
0 zeroprobs, logprob= -0.89963 ppl= 1.994696 ppl1= 2.817183
"""


@pytest.fixture
def sample_models(write_file):
    """Write `SAMPLE_ARPA` as `open`, and as `closed` without its `<unk>`."""
    write_file("open", SAMPLE_ARPA)
    write_file("closed", CLOSED_ARPA)


@pytest.fixture
def reference_models(run_srilm):
    """Train the files `a`, `b` and `c`, and return them as reference models.

    They differ in order and vocabulary, and their cutoffs leave some suffixes missing.
    """
    models = []
    for name, vocabulary_size, flags in [
        ("a", 60, "-order 4 -wbdiscount -interpolate -gt2min 3 -gt3min 4 -gt4min 2"),
        ("b", 90, "-order 3 -cdiscount 0.6"),
        ("c", 30, "-order 4 -wbdiscount -gt2min 4 -gt3min 1"),
    ]:
        text = "\n".join(make_zipf_lines(1500, vocabulary_size, seed=vocabulary_size, exponent=1.4))
        run_srilm(f"ngram-count -text - -lm {name} {flags}", text)
        models.append(reference_srilm.parse_model(parse_arpa(Path(name).read_text())))
    return models


def list_events(*models):
    return {ngram[0] for model in models for ngram in model.probs} - {"<s>"}


def assert_matches_reference(entries, expected):
    assert compute_max_difference(entries, reference_srilm.convert_to_entries(expected)) < 1e-5


def test_models_are_mixed_one_at_a_time(reference_models, run_to_entries):
    first, second, third = reference_models
    events = list_events(*reference_models)
    pair = reference_srilm.mix_models([first, second], [0.2, 0.5], events)
    assert_matches_reference(
        run_to_entries(
            "ngram -order 4 -lm a -lambda .2 -mix-lm b -mix-lm2 c -mix-lambda2 .3 -write-lm -"
        ),
        reference_srilm.mix_models([pair, third], [0.7, 0.3], events),
    )


def test_listed_models_are_mixed_at_once(reference_models, run_to_entries):
    model_list = "a -order 4 -weight 2\r\n\n## comment\nb\nc -weight 5 -order 4"
    assert_matches_reference(
        run_to_entries("ngram -order 4 -read-mix-lms -lm - -write-lm -", model_list),
        reference_srilm.mix_models(reference_models, [2, 1, 5], list_events(*reference_models)),
    )


def test_bayes_scores_the_exact_mixture(reference_models, run_srilm):
    output = run_srilm("ngram -lm a -mix-lm b -lambda 0.25 -bayes 0 -ppl - -debug 2", "w1 w2")
    rows = re.findall(r"= \[\dgram\]\[\dgram\] (\S+)", output)
    ngrams = [("<s>", "w1"), ("<s>", "w1", "w2"), ("w1", "w2", "</s>")]
    first, second, _ = reference_models
    expected = [0.25 * first.get_prob(ngram) + 0.75 * second.get_prob(ngram) for ngram in ngrams]
    assert list(map(float, rows)) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("threshold", [1e-5, 1e-4, 1e-3])
def test_pruning_matches_the_reference(reference_models, run_to_entries, threshold):
    for name, model in zip("abc", reference_models, strict=True):
        expected = reference_srilm.prune_by_entropy(model, threshold, list_events(model))
        assert len(expected.probs) < len(model.probs)
        command = f"ngram -order 4 -lm {name} -prune {threshold} -write-lm -"
        assert_matches_reference(run_to_entries(command), expected)


def test_minprune_spares_the_lower_orders(reference_models, run_to_entries):
    entries = run_to_entries("ngram -lm b -prune 1 -minprune 3 -write-lm -")
    assert list(entries) == [ngram for ngram in reference_models[1].probs if len(ngram) < 3]


def test_low_probabilities_are_pruned_and_renormalized(write_file, run_to_entries):
    write_file("model", SAMPLE_ARPA.replace("-0.30103\tx y", "-2\tx y"))
    entries = run_to_entries("ngram -lm model -order 2 -unk -prune-lowprobs -write-lm -")
    assert [ngram for ngram in entries if len(ngram) == 2] == [("<s>", "x"), ("y", "</s>")]
    assert entries["x",][1] == 0


@pytest.mark.parametrize("flags", ["", "-subset", "-unk"])
def test_change_lm_vocab_matches_the_reference(reference_models, write_file, run_to_entries, flags):
    words = {"new", "w1", "w2", "w3", "w5", "w8"}
    write_file("words", "\n".join(words))
    model = reference_models[0]
    probs = {
        ngram: prob
        for ngram, prob in model.probs.items()
        if len(ngram) <= 3 and set(ngram) <= {"<s>", "</s>", *words}
    }
    events = {"": words, "-subset": words - {"new"}, "-unk": {*words, "<unk>"}}[flags] | {"</s>"}
    assert_matches_reference(
        run_to_entries(f"change-lm-vocab -vocab words -lm a -write-lm - {flags}"),
        reference_srilm.renormalize(reference_srilm.Model(probs, {}), events),
    )


def test_limit_vocab_drops_ngrams_without_renormalizing(sample_models, run_to_entries):
    entries = run_to_entries("ngram -lm open -order 2 -vocab - -limit-vocab -write-lm -", "x\nnew")
    expected = {ngram: pair for ngram, pair in parse_arpa(SAMPLE_ARPA).items() if "y" not in ngram}
    assert compute_max_difference(entries, expected) < 1e-6


def test_suffixes_of_histories_are_written_but_no_other_suffixes(write_file, run_to_entries):
    ngrams = [*"abcd", "</s>", "<s>", "a b", "a b c", "a b c d"]
    write_file("model", format_arpa({tuple(ngram.split()): (-1, -0.5) for ngram in ngrams}, 4))
    entries = run_to_entries("ngram -lm model -order 4 -write-lm -")
    assert {" ".join(ngram) for ngram in entries} == {*ngrams, "b c"}
    assert entries["b", "c"] == (-1.5, 0)


def test_model_may_be_rewritten_in_place_with_more_sections(sample_models, run_srilm):
    run_srilm("ngram -lm closed -write-lm closed")
    arpa = Path("closed").read_text()
    assert "ngram 3=0" in arpa
    assert compute_max_difference(parse_arpa(arpa), parse_arpa(CLOSED_ARPA)) < 1e-6


def test_perplexity_output_at_each_debug_level(sample_models, cli):
    lines = DEBUG_OUTPUT.splitlines(keepends=True)
    for level, expected in enumerate([lines[-2:], [lines[0], *lines[5:]], lines]):
        result = cli(
            "ngram", "-lm", "closed", "-ppl", "-", "-debug", level, stdin=b"\n x  q\ty\r\n##"
        )
        assert result.stdout == "".join(expected)
        assert result.messages == (["reading 4 1-grams", "reading 3 2-grams"] if level else [])


@pytest.mark.parametrize(
    ("flags", "text", "counts", "log10_prob"),
    [
        ("-lm open", "x q", (1, 2, 0, 0), -2),
        ("-lm open -map-unk X", "x q", (1, 2, 1, 0), -0.154902 - 0.69897),
        ("-lm upper", "x q", (1, 2, 1, 0), -0.154902 - 0.69897),
        ("-lm upper", "x <UNK>", (1, 2, 0, 0), -2),
        ("-lm upper -map-unk <UNK>", "x q", (1, 2, 0, 0), -2),
        ("-lm upper -tolower", "X q", (1, 2, 0, 0), -2),
        ("-lm closed -vocab words", "x q", (1, 2, 0, 1), -0.154902 - 0.69897),
        ("-lm closed", "<s> x -pau- y </s>", (1, 2, 0, 0), -0.677781),
        ("-lm closed", "<s> </s>", (1, 0, 0, 0), -1),
        ("-lm closed -no-sos -no-eos", "x y\nx", (0, 3, 0, 0), -0.39794 * 2 - 0.30103),
        ("-lm closed -no-sos -no-eos", "<s> x y </s>", (1, 2, 0, 0), -0.677781),
        ("-lm closed -order 1", "x", (1, 1, 0, 0), -0.39794 - 0.69897),
    ],
)
def test_perplexity_counts_and_sum(
    sample_models, write_file, run_srilm, flags, text, counts, log10_prob
):
    write_file("upper", SAMPLE_ARPA.replace("<unk>", "<UNK>"))
    write_file("words", "q\n")
    for debug_level in (0, 2):
        summary = run_srilm(f"ngram -ppl - -debug {debug_level} {flags}", text).split("file -:")[1]
        numbers = re.findall(r" (-?[\d.]+)", summary.replace("\n", " "))
        assert list(map(float, numbers[:5])) == pytest.approx([*counts, log10_prob])


def test_perplexity_without_scored_words(sample_models, run_srilm):
    assert run_srilm("ngram -lm closed -ppl - -debug 2") == "file -: 0 sentences, 0 words, 0 OOVs\n"
    assert run_srilm("ngram -lm closed -ppl -", "q").endswith("ppl= 5 ppl1= undefined\n")


def test_binary_models_score_like_their_arpa_file(sample_models, run_srilm):
    expected = run_srilm("ngram -unk -lm open -ppl - -debug 2", "x q y")
    for name in ("model.tgm", "model.trie"):
        tg.load("open").save(name)
        assert run_srilm(f"ngram -unk -lm {name} -ppl - -debug 2", "x q y") == expected


def test_generated_sentences_follow_the_model_and_the_seed(write_file, run_srilm):
    write_file("model", SAMPLE_ARPA.replace("<unk>", "<UNK>"))
    outputs = [run_srilm(f"ngram -lm model -gen 2000 -seed {seed}") for seed in (1, 1, 2)]
    assert outputs[0] == outputs[1] != outputs[2]
    first_words = Counter(line.partition(" ")[0] for line in outputs[0].splitlines())
    assert first_words.total() == 2000
    assert first_words["x"] / 2000 == pytest.approx(0.7, abs=0.05)
    assert set(outputs[0].split()) == {"x", "y", "<UNK>"}


def write_token_scores(name, probs):
    lines = (
        f"\tp( [ | ] ...) \t= [1gram] {prob} [ {math.log10(prob) if prob else '-inf'} ]"
        for prob in probs
    )
    Path(name).write_text("\n".join(["reading 4 1-grams", "a sentence with p( in it", *lines]))


def test_best_mix_reaches_the_maximum_likelihood_weights(cli):
    write_token_scores("a", [0.5, 0.5, 0.5, 0, 0])
    write_token_scores("b", [0, 0, 0, 0.5, 0])
    write_token_scores("c", [0, 0, 0, 0, 0])
    result = cli("compute-best-mix", "lambda=0.8", "precision=1e-6", "a", "b", "c")
    assert result.messages[0].startswith("iteration 1, lambda = (0.8 0.1 0.1), ppl = 4.204")
    assert result.stdout == (
        "4 non-oov words, best lambda (0.75 0.25 0)\npairwise cumulative lambda (1 0.25 0)\n"
    )


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("ngram -ppl text", "Pass -lm FILE"),
        ("ngram -lm open -cache 100", "-cache is not supported"),
        ("ngram -lm open -write-bin-lm out", "-write-bin-lm is not supported"),
        ("ngram -lm open -ppl text -debug 3", "-debug 3 is not supported"),
        ("ngram -lm open -ppl text -write-lm text", "also an input"),
        ("ngram -lm open -limit-vocab", "-limit-vocab without -vocab"),
        ("ngram -lm open -mix-lm closed -lambda 1.5", "sum to at most 1, got 1.5"),
        ("ngram -lm open -mix-lm2 closed -lambda 0", "weight 0"),
        ("ngram -lm open -mix-lm closed -bayes 2", "-bayes: invalid choice"),
        ("ngram -lm open -mix-lm closed -bayes 0 -write-lm -", "-write-lm requires a back-off"),
        ("ngram -lm text -read-mix-lms -mix-lm open", "cannot be combined"),
        ("ngram -lm text -read-mix-lms", "text, line 1: .* FILE"),
        ("ngram -lm text", "not a model"),
        ("change-lm-vocab -lm open", "Pass -vocab FILE"),
        ("compute-best-mix short long", "long has 2 token scores, but short has 1"),
        ("compute-best-mix short text", "text: there are no `p\\(` lines"),
        ("compute-best-mix zero zero", "Every token has probability zero"),
        ("compute-best-mix 'lambda=0.5 0.4 0.1' short short", "at most 2 weights"),
        ("compute-best-mix lambda=half short short", "got lambda='half'"),
        ("compute-best-mix precision=0.1", "no files"),
    ],
)
def test_invalid_commands_are_rejected(sample_models, write_file, cli, command, message):
    write_file("text", "x y\n")
    for name, probs in [("short", [0.5]), ("long", [0.5, 0.5]), ("zero", [0])]:
        write_token_scores(name, probs)
    result = cli(*shlex.split(command))
    assert (result.status, result.stdout) == (1, "")
    assert re.search(message, result.messages[-1])


@pytest.mark.process
def test_drop_in_programs_run_in_a_pipeline(write_file):
    project = tomllib.loads((Path(__file__).parents[3] / "drop-in/pyproject.toml").read_text())
    for name, entry_point in project["project"]["scripts"].items():
        module, function = entry_point.split(":")
        write_file(name, f"#!{sys.executable}\nimport {module}\n{module}.{function}()\n").chmod(
            0o755
        )
    write_file("text", SAMPLE_TEXT)
    write_file("words", "red\nfox\n")
    script = """
        ./ngram-count -text text -wbdiscount -lm - | ./change-lm-vocab -vocab words |
        ./ngram -lm - -ppl text -debug 2 2>&1 | ./compute-best-mix -
    """
    result = subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=True)
    assert result.stdout.startswith("5 non-oov words, best lambda (1)\n")


@pytest.mark.fuzz
@pytest.mark.parametrize(
    ("read_file", "sample"),
    [(read_token_probs, DEBUG_OUTPUT), (read_mixture_list, "a -weight 0.5 -order 4\nb\n")],
    ids=["token scores", "mixture list"],
)
def test_damaged_input_is_parsed_or_rejected(write_file, read_file, sample):
    fuzz_parser(lambda data: read_file(str(write_file("input", data))), [sample])


@pytest.mark.parametrize("flags", ["", "-order 2", "-tolower", "-map-unk fox", "-renorm"])
def test_native_model_gives_the_perplexity_of_its_arpa_file(run_srilm, tmp_path, flags):
    (tmp_path / "train.txt").write_text("the red fox\nthe Red hen\na red hen ran\n")
    (tmp_path / "test.txt").write_text("the red hen\na Red owl ran\n")
    outputs = []
    for name in ("model.arpa", "model.tgm"):
        run_srilm(f"train train.txt --method witten-bell -o {name}")
        outputs.append(run_srilm(f"ngram -lm {name} -unk -ppl test.txt -debug 2 {flags}"))
    assert outputs[0] == outputs[1]

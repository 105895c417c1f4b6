"""Compares each metric with a reference implementation, and with published results."""

import math
import random
import re
from collections import Counter

import numpy as np
import pytest
import sacrebleu
from pytest import approx  # noqa: PT013

import tallygram as tg
from tallygram.evaluation import sequences
from tallygram.evaluation.metrics import ngram_overlap
from tallygram.evaluation.readers.trees import EvalbParameters, read_parameters

WORD_TEXT = "a b c the cat Cat 3 3.5 1,000 4-5 end. (hi) it's , ... &amp; <unk> <s> é ΟΣ 猫 😀 x-y"
WORDS = WORD_TEXT.split()
SEEDS = range(8)


def compute_score(*arguments, **options):
    return tg.evaluate(*arguments, **options).systems[0].score


def generate_texts(seed, text_count, words=WORDS):
    """Return `text_count` lists of sentences: noisy copies of one list, some sentences empty."""
    rng = random.Random(seed)
    base = [rng.choices(words, k=rng.randrange(14)) for _ in range(rng.choice([2, 5, 40]))]

    def perturb_word(word):
        return rng.choices([[word], [], rng.choices(words, k=2)], [6, 1, 1])[0]

    return [
        [
            " ".join(new_word for word in sentence for new_word in perturb_word(word))
            for sentence in base
        ]
        for _ in range(text_count)
    ]


@pytest.mark.parametrize("seed", SEEDS)
def test_ngram_matches_equal_counter_intersection(seed):
    output, *references = generate_texts(seed, 2 + seed % 3, "aab")

    def count_ngrams(line, n):
        return Counter(zip(*(line.split()[i:] for i in range(n)), strict=False))

    def count_clipped_matches(n, line, *others):
        max_counts = Counter()
        for other in others:
            max_counts |= count_ngrams(other, n)
        return (count_ngrams(line, n) & max_counts).total()

    encoded_output, *encoded_references = sequences.encode_words([output, *references])
    expected = [
        [count_clipped_matches(n, *row) for row in zip(output, *references, strict=True)]
        for n in range(1, 7)
    ]
    assert ngram_overlap.count_matches(encoded_output, encoded_references, 6).tolist() == expected


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("lowercase", [False, True])
def test_bleu_and_chrf_match_sacrebleu(seed, lowercase):
    unusual_words = ["a\xa0b", "a\tb", "<skipped>", "a.,b", "\u2028", ".5", "5."]
    if seed == 3:
        unusual_words.append("x-\ny")
    output, *references = generate_texts(seed, 2 + seed % 3, WORDS + unusual_words)
    shared_options = {"references": references[1:], "lowercase": lowercase}
    references = [  # For sacrebleu, an absent reference is None.
        [line if line.strip() or not any(map(str.strip, row)) else None for line, row in pairs]
        for pairs in (
            zip(lines, zip(*references, strict=True), strict=True) for lines in references
        )
    ]
    for name in ("13a", "intl", "zh", "char", "none"):
        expected = sacrebleu.BLEU(lowercase, True, name).corpus_score(output, references).score
        assert compute_score(
            "bleu", references[0], output, tokenizer=name, **shared_options
        ) == approx(expected)
    for order in (0, 2):
        expected = sacrebleu.CHRF(word_order=order, lowercase=lowercase).corpus_score(
            output, references
        )
        assert compute_score(
            "chrf", references[0], output, word_order=order, **shared_options
        ) == approx(expected.score)


@pytest.mark.parametrize("output", ["", "x y z w", "a b", "a x b y", "a b x c", "a b c d e f"])
def test_bleu_and_chrf_with_few_matches(output):
    for metric, reference_metric in [
        ("bleu", sacrebleu.corpus_bleu),
        ("chrf", sacrebleu.corpus_chrf),
    ]:
        assert compute_score(metric, ["a b c d"], [output]) == approx(
            reference_metric([output], [["a b c d"]]).score
        )


def test_multiple_references_may_be_grouped_by_reference_set_or_by_item():
    output, first, second = generate_texts(0, 3)
    second[1] = None
    expected = approx(sacrebleu.corpus_bleu(output, [first, second]).score)
    assert compute_score("bleu", [first, second], output) == expected
    by_item = [
        [line for line in pair if line is not None] for pair in zip(first, second, strict=True)
    ]
    assert compute_score("bleu", by_item, output) == expected
    with pytest.raises(tg.OptionError, match="could be either"):
        compute_score("bleu", [["a", "b"], ["c", "d"]], ["a", "b"])


def test_bleu_requires_a_tokenizer_for_text_without_spaces():
    lines = ["我们今天下午一起去图书馆看书。"] * 20
    with pytest.raises(tg.TextError, match="--tokenizer zh"):
        compute_score("bleu", lines, lines)
    assert compute_score("bleu", lines, lines, tokenizer="zh") == approx(100)


@pytest.mark.parametrize("seed", SEEDS)
def test_error_rates_match_jiwer(seed):
    jiwer = pytest.importorskip("jiwer")
    gold, output = generate_texts(seed, 2, [word for word in WORDS if word != "<s>"])
    assert compute_score("cer", gold, output) == approx(jiwer.cer(gold, output))
    actual = tg.evaluate("wer", gold, output, error_types=True).systems[0]
    expected = jiwer.process_words(gold, output)
    assert actual.score == approx(expected.wer)
    for error_type in ("substitutions", "deletions", "insertions"):
        assert actual.details[error_type] == getattr(expected, error_type)
    transforms = [jiwer.ToLowerCase(), jiwer.RemovePunctuation(), jiwer.RemoveMultipleSpaces()]
    gold, output = generate_texts(
        seed, 2, [word for word in WORDS if not re.search(r"\d|<s>", word)]
    )
    normalized_texts = [jiwer.Compose(transforms)(lines) for lines in (gold, output)]
    for metric in ("wer", "cer"):
        actual = compute_score(metric, gold, output, lowercase=True, remove_punctuation=True)
        assert actual == approx(getattr(jiwer, metric)(*normalized_texts))


def test_wer_sums_over_lines_and_counts_empty_lines(write_file):
    assert (
        compute_score("wer", write_file("r", "a\nb c d e\n"), write_file("h", "z\nb c d e\n"))
        == 0.2
    )
    assert compute_score("wer", write_file("r", "a\nb c\n"), write_file("h", "a\n\n")) == 2 / 3
    assert compute_score("wer", ["Hi, you"], ["hi you"]) == 0.5
    with pytest.raises(tg.TextError, match="there are no words"):
        compute_score("wer", [""], ["a"])
    with pytest.raises(tg.TextError, match="over 2,000,000 characters"):
        compute_score("cer", ["a" * 2_000_001], ["a"])


def test_wer_with_more_words_than_unicode_has_characters():
    gold = [" ".join(map(str, range(start, start + 150))) for start in range(0, 1_200_000, 150)]
    assert compute_score("wer", gold, [f"x {line}" for line in gold]) == 1 / 150


@pytest.mark.parametrize("seed", SEEDS)
def test_classification_matches_scikit_learn(seed):
    metrics = pytest.importorskip("sklearn.metrics")
    rng = np.random.default_rng(seed)
    size, classes = rng.choice([8, 300]), rng.choice([2, 9])
    gold = rng.integers(classes, size=size)
    output = np.where(rng.random(size) < 0.6, gold, rng.integers(classes + 1, size=size))
    assert compute_score("accuracy", gold, output) == metrics.accuracy_score(gold, output)
    assert compute_score("error-rate", gold, output) == approx(metrics.zero_one_loss(gold, output))
    for metric in ("precision", "recall", "f1"):
        reference_metric = getattr(metrics, f"{metric}_score")
        for average in ("macro", "micro", "weighted"):
            expected = reference_metric(gold, output, average=average, zero_division=0)
            assert compute_score(metric, gold, output, average=average) == approx(expected)
        expected = reference_metric(gold == gold[0], output == gold[0], zero_division=0)
        assert compute_score(metric, gold, output, positive=gold[0]) == approx(expected)
        classes = tg.evaluate(metric, gold, output).systems[0].details["classes"]
        assert classes[str(gold[0])][metric] == approx(expected)


@pytest.mark.filterwarnings("ignore:.*ill-formed gold span", "ignore:.*ill-defined")
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("scheme", "prefixes"), [("IOB2", "BI"), ("IOBES", "BIES"), ("BILOU", "BILU")]
)
def test_spans_match_seqeval(seed, scheme, prefixes):
    metrics = pytest.importorskip("seqeval.metrics")
    rng = random.Random(seed)
    tags = ["O", "O"] + [
        f"{prefix}-{span_type}" for prefix in prefixes for span_type in ("PER", "a-b")
    ]
    gold = [rng.choices(tags, k=rng.randrange(1, 9)) for _ in range(60)]
    output = [[tag if rng.random() < 0.8 else rng.choice(tags) for tag in line] for line in gold]
    assert compute_score("tagging", gold, output) == approx(metrics.accuracy_score(gold, output))
    strict = {"mode": "strict", "scheme": getattr(pytest.importorskip("seqeval.scheme"), scheme)}
    assert compute_score("spans", gold, output, strict=True) == approx(
        metrics.f1_score(gold, output, **strict)
    )
    if scheme == "BILOU":  # seqeval supports it only in strict mode.
        return
    for average in ("micro", "macro", "weighted"):
        expected = metrics.f1_score(gold, output, average=average)
        assert compute_score("spans", gold, output, average=average) == approx(expected)


def test_strict_spans_reject_iob1():
    tags = [["I-PER", "B-PER", "O", "I-LOC"]]
    assert compute_score("spans", tags, tags) == 1
    with pytest.raises(tg.TextError, match="IOB1"):
        compute_score("spans", tags, tags, strict=True)


TREE = "(TOP (S (NP-SBJ (DT The) (NN dog)) (VP (VBD gave) (PRT (RP up))) (. .)))"


@pytest.mark.parametrize(
    ("output", "counts"),
    [
        (TREE, (4, 4, 4)),
        ("(S (NP=2 (DT The) (NN dog)) (VP (VBD gave) (ADVP (RB up)) (. .)))", (4, 4, 4)),
        ("(S (NP (NP (DT The) (NN dog))) (NP (-NONE- *)) (X (VBD gave) (RP up)))", (2, 4, 4)),
        ("( (S (DT The) (NN dog) (VBD gave) (RP up)))", (1, 2, 4)),
    ],
)
def test_bracket_counts_with_collins_parameters(output, counts):
    details = tg.evaluate("brackets", [TREE], [output]).systems[0].details
    assert (details["correct"], details["predicted"], details["gold"]) == counts


def test_systems_that_skip_different_sentences_require_the_unparsed_option():
    flat_tree = "(S (DT The) (NN dog) (VBD gave) (RP up) (. .))"
    systems = {"complete": [TREE, flat_tree, ""], "partial": [TREE, "", ""]}
    result = tg.evaluate("brackets", [TREE] * 3, systems, unparsed="miss")
    assert [system.score for system in result.systems] == approx([10 / 17, 8 / 16])
    assert result.settings["unparsed"] == "miss"
    with pytest.warns(tg.TallygramWarning, match="with no parse"):
        result = tg.evaluate("brackets", [TREE] * 3, systems, unparsed="skip")
    assert [system.score for system in result.systems] == approx([10 / 13, 1])
    with (
        pytest.warns(tg.TallygramWarning, match="with no parse"),
        pytest.raises(tg.TextError, match=r"item 2: .*--unparsed miss.*--unparsed skip"),
    ):
        tg.evaluate("brackets", [TREE] * 3, systems)


@pytest.mark.parametrize(
    "line",
    ["MAX_ERROR 10 # note", "max_error\t10# note", "LABELED 1 ## a b", "  # DELETE_LABEL VP"],
)
def test_bracket_parameters_with_comments(write_file, line):
    path = write_file("p.prm", f"{line}\r\nDELETE_LABEL # # pound\r\nEQ_LABEL VP XP #same\r\n")
    gold, output = "(S (# #) (VP (V a)))", "(S (XP (# #) (V a)))"
    details = tg.evaluate("brackets", [gold], [output], parameters=path).systems[0].details
    assert (details["correct"], details["gold"], details["predicted"]) == (2, 2, 2)


def test_bracket_parameter_files_are_applied_and_validated(write_file):
    unlabeled = write_file("u.prm", "# Comment\nLABELED 0\nDELETE_LABEL TOP\n")
    assert compute_score("brackets", [TREE], [TREE.replace("VP", "XP")], parameters=unlabeled) == 1
    gold, output = (f"(S (NP (NNS dogs) ({tag} ')) (NN food))" for tag in ("POS", "''"))
    quote_labels = write_file("q.prm", "DELETE_LABEL ''\nQUOTE_LABEL ''\nQUOTE_LABEL POS\n")
    assert compute_score("brackets", [gold], [output], parameters=quote_labels) == 1
    with pytest.raises(tg.TextError, match="words differ"):
        compute_score("brackets", [gold], [output])
    with pytest.raises(tg.TextError, match="item 2: the words differ"):
        compute_score("brackets", [gold] * 13, [gold] + [output] * 12)
    with pytest.raises(tg.TextError, match=r"line 2: 'LABELLED 1' is not an EVALB setting"):
        compute_score(
            "brackets", [gold], [gold], parameters=write_file("bad.prm", "\nLABELLED 1\n")
        )


@pytest.mark.parametrize(
    ("tree", "problem"),
    [("(S (N a)", "never closed"), ("(N a))", "too many"), ("(S a b)", "without a tag")],
)
def test_malformed_trees_are_rejected(tree, problem):
    with pytest.raises(tg.TextError, match=f"item 2: .*{problem}"):
        compute_score("brackets", [TREE, TREE], [TREE, tree])


@pytest.mark.parametrize("flags", [[], ["--words"], ["--json"], ["--words", "--json"]], ids=str)
def test_perplexity_reads_the_output_of_the_score_command(cli, write_file, sample_arpa_path, flags):
    text = write_file("text", "x y\n\ny x x\nx q\n")
    expected = tg.load(sample_arpa_path).perplexity(text)
    actual = tg.evaluate(
        "perplexity", write_file("scores", cli("score", sample_arpa_path, text, *flags).stdout)
    ).systems[0]
    assert (actual.score, *actual.interval) == approx(
        (expected.perplexity, *expected.interval), 1e-4
    )


def test_perplexity_from_external_log_probabilities(write_file):
    log2_probs = [[-1, -1], [-1]]
    assert compute_score("perplexity", log2_probs, log_base=2) == approx(2)
    assert compute_score(
        "perplexity", write_file("t.csv", "logprob,tokens\n-2,2\n-1,1\n"), log_base="e"
    ) == approx(math.e)
    for source, options, message in [
        (write_file("plain", "-1 -1\n-1\n"), {}, "--log-base"),
        ([[2.5]], {"log_base": 2}, "negate"),
        (write_file("words", "-1 cat\n"), {"log_base": 2}, "line 1: cannot read"),
        (
            {"a": log2_probs, "b": log2_probs[::-1]},
            {"log_base": 2},
            "comparable only over the same",
        ),
        (write_file("sums", "-40.1\n-71.3\n"), {"log_base": "e"}, "log_prob and tokens"),
    ]:
        with pytest.raises(tg.TallygramError, match=message):
            compute_score("perplexity", source, **options)


@pytest.mark.parametrize("flags", [[], ["--words"], ["--json"], ["--words", "--json"]], ids=str)
def test_perplexity_rejects_different_vocabularies(cli, write_file, sample_arpa_path, flags):
    without_oov, with_oov = (
        write_file(name, cli("score", sample_arpa_path, write_file("text", text), *flags).stdout)
        for name, text in [("known", "x y\ny x\n"), ("unknown", "x y\nq q\n")]
    )
    with pytest.raises(tg.TallygramError, match=r"2 unknown words, but 0 .* compare A B --test"):
        tg.evaluate("perplexity", [without_oov, with_oov])
    same_vocabulary_result = tg.evaluate("perplexity", [with_oov, with_oov])
    assert [system.details["oov"] for system in same_vocabulary_result.systems] == [2, 2]
    without_oov_column = write_file("no_oov.csv", "log10_prob,tokens\n-2,3\n-3,3\n")
    with pytest.raises(tg.TallygramError, match="has no oov column"):
        tg.evaluate("perplexity", [without_oov_column, with_oov])
    result = tg.evaluate("perplexity", [without_oov, without_oov_column])
    assert [system.details["oov"] for system in result.systems] == [0, None]


def test_one_log_probability_per_item_requires_a_token_count(write_file):
    for source in [
        write_file("totals", "-10.5\n-20.1\n\n-5.2\n"),
        write_file("one", "-10.5\n"),
        write_file("bare.csv", "log_prob\n-1\n-2\n"),
        write_file("numbered.csv", "line,log_prob\n1,-1\n2,-2\n"),
        [-10.5, -20.1, -5.2],
    ]:
        with pytest.raises(tg.TallygramError, match=r"log_prob and tokens.* 1 in every row"):
            compute_score("perplexity", source, log_base="e")
    assert compute_score(
        "perplexity", write_file("t.csv", "log10_prob,tokens\n-9,1\n-11,1\n")
    ) == approx(1e10)
    totals = write_file("wide.csv", "a,b,tokens\n-4,-8,3\n-2,-4,3\n")
    for columns in ([], ["a", "b"]):
        result = tg.evaluate("perplexity", totals, log_base=2, system_columns=columns)
        assert [system.score for system in result.systems] == approx([2, 4])


def test_perplexity_without_an_interval():
    single = tg.evaluate("perplexity", [[-1, -2]], log_base=10).systems[0]
    assert (single.score, single.interval) == (approx(10**1.5), None)
    assert "One sentence gives no interval" in single.note
    for interval in ("jackknife", "bootstrap"):
        systems = {"a": [[-1], [-math.inf]], "b": [[-1], [-2]]}
        result = tg.evaluate("perplexity", systems, log_base=10, interval=interval)
        infinite_system = result.systems[0]
        assert (infinite_system.score, infinite_system.interval, result.comparisons) == (
            math.inf,
            None,
            (),
        )
        assert infinite_system.details["zero_probability_sentences"] == 1


def test_bleu_and_chrf_of_published_translations(data_directory):
    gold, *systems = (data_directory / f"eval/mt/{name}.txt" for name in ("ref", "sys1", "sys2"))
    for metric, expected in [("bleu", [21.7106, 23.0512]), ("chrf", [48.3360, 45.5839])]:
        result = tg.evaluate(metric, gold, systems)
        assert [system.score for system in result.systems] == approx(expected, abs=5e-5)


def test_wer_of_published_transcripts(data_directory):
    names = ("google", "amazon", "microsoft")
    result = tg.evaluate(
        "wer",
        data_directory / "eval/asr/ref.txt",
        [data_directory / f"eval/asr/hyp.{n}.txt" for n in names],
    )
    assert [system.score for system in result.systems] == [n / 96681 for n in (19154, 18601, 19854)]
    # The exact test enumerates the 2^11 sign flips of the 11 recordings.
    assert [pair.p_value * 2048 for pair in result.comparisons] == [842, 24, 276]


def test_span_f1_matches_conlleval_reports(data_directory):
    paths = [
        data_directory / f"eval/ner/{name}.conll"
        for name in ("uh_ritual", "spinningbytes", "sjtu_adapt")
    ]
    result = tg.evaluate("spans", paths[0], paths[1:])
    assert [100 * system.score for system in result.systems] == approx(
        [41.8632, 40.7777, 40.4208], abs=5e-5
    )
    assert result.comparisons[0].p_value == approx(0.49, abs=0.02)
    assert 100 * compute_score("spans", paths[1], strict=True) == approx(41.3055, abs=5e-5)
    for path, system in zip(paths, result.systems, strict=True):
        report = path.with_suffix(".conlleval-result.txt").read_text()
        assert f"accuracy:  {compute_score('tagging', path):.2%}" in report
        for span_type, f1 in re.findall(r"(\S+): precision:.*FB1: +([\d.]+)", report):
            assert f"{100 * system.details['classes'][span_type]['f1']:.2f}" == f1


def test_brackets_match_the_evalb_sample(data_directory):
    gold, output, parameter_path = (
        data_directory / f"eval/parse/sample.{suffix}" for suffix in ("gld", "tst", "prm")
    )
    with pytest.warns(tg.TallygramWarning, match="line 11: .* 2 sentences with no parse and 5"):
        details = (
            tg.evaluate("brackets", gold, output, parameters=parameter_path).systems[0].details
        )
    assert (details["correct"], details["gold"], details["predicted"]) == (86, 98, 95)
    keys = ("f1", "f1_short", "complete_match", "tagging_accuracy")
    assert [round(100 * details[key], 2) for key in keys] == [89.12, 83.20, 52.94, 98.15]


def test_default_bracket_parameters_equal_collins_prm(data_directory):
    assert read_parameters(data_directory / "eval/parse/COLLINS.prm", "utf-8") == EvalbParameters()


def test_f1_of_published_predictions(data_directory):
    for name, correct, f1 in [
        ("20news", 6955, 0.922201),
        ("imdb", 22394, 0.895759),
        ("cifar10", 9294, 0.929491),
    ]:
        system = tg.evaluate("f1", data_directory / f"eval/classify/{name}.tsv").systems[0]
        assert (system.details["correct"], system.score) == (correct, approx(f1, abs=5e-7))
    path = data_directory / "eval/classify/cifar10.tsv"
    (resampled,) = tg.evaluate("f1", path, interval="bootstrap").systems
    assert [system.interval, resampled.interval] == [approx((0.9243, 0.9343), abs=3e-4)] * 2


def test_perplexity_of_published_log_likelihoods(data_directory):
    result = tg.evaluate(
        "perplexity", sorted(data_directory.glob("eval/loglik/*.txt")), log_base="e"
    )
    assert [system.score for system in result.systems] == approx([736.7641, 429.8883], abs=5e-5)

"""UAS and LAS equal the official scorer of the CoNLL 2018 shared task."""

import random
from itertools import pairwise

import pytest
from fuzzing import fuzz_parser
from pytest import approx  # noqa: PT013

import tallygram as tg


def format_row(number, form, head="_", relation="_"):
    return f"{number}\t{form}\t_\t_\t_\t_\t{head}\t{relation}\t_\t_\n"


def format_sentence(*heads):
    return (
        "".join(format_row(number, "a", head, "dep") for number, head in enumerate(heads, 1)) + "\n"
    )


def split_randomly(sequence, probability, rng):
    split_indices = [index for index in range(1, len(sequence)) if rng.random() < probability]
    return [sequence[start:stop] for start, stop in pairwise([0, *split_indices, len(sequence)])]


def make_random_parse(text, rng):
    """Return CoNLL-U with random sentences, tokens, multiword tokens and trees over `text`."""
    lines = []
    for tokens in split_randomly(split_randomly(text, 0.75, rng), 0.15, rng):
        number = 1
        for token in tokens:
            forms = rng.choices("abA", k=rng.randint(2, 3)) if rng.random() < 0.25 else [token]
            if len(forms) > 1:
                lines.append(format_row(f"{number}-{number + len(forms) - 1}", token))
            for form in forms:
                head = max(number - rng.choice([1, 1, 2]), int(number > 1))
                lines.append(format_row(number, form, head, rng.choice(["obj", "obl", "obl:tmod"])))
                number += 1
        lines.append("\n")
    return "".join(lines)


@pytest.mark.parametrize("metric", ["uas", "las"])
@pytest.mark.parametrize(
    ("gold", "output", "expected"),
    [
        ("gold", "sys1", 0.8966),
        ("gold", "sys2", 0.7333),
        ("gold", "sys-space", 0.7586),
        ("case-gold", "case-sys", 1),
        ("func-gold", "func-sys", 0.8571),
    ],
)
def test_official_test_cases(data_directory, metric, gold, output, expected):
    paths = [data_directory / f"results/conll18/{name}.conllu.xz" for name in (gold, output)]
    assert tg.evaluate(metric, *paths).systems[0].score == approx(expected, abs=5e-5)


@pytest.mark.parametrize("seed", range(4))
def test_counts_equal_the_official_scorer_for_random_tokenizations(write_file, seed):
    udeval = pytest.importorskip("udtools.udeval")
    rng = random.Random(seed)
    text = "".join(rng.choices("abé", k=1500))
    paths = [write_file(name, make_random_parse(text, rng)) for name in ("gold", "output")]
    trees = []
    for path in paths:
        with path.open(encoding="utf-8") as file:
            trees.append(udeval.load_conllu(file, str(path), {}))
    for metric in ("UAS", "LAS"):
        expected = udeval.evaluate(*trees)[metric]
        (system,) = tg.evaluate(metric.lower(), *paths).systems
        actual_counts = [system.details["correct"], system.details["aligned"]]
        assert actual_counts == [expected.correct, expected.aligned_total]
        assert system.score == approx(expected.f1)


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (format_sentence(0, 3, 2), "line 2: following HEAD from this word leads to a cycle"),
        (format_sentence(0, 0, 1), "line 1: several words"),
        (format_sentence(0, 1, 4), "line 3: HEAD must be 0 or the ID"),
        (format_sentence(0, 1, "_"), "got '_'"),
        (format_sentence(0, 1), "the text continues with '', but with 'a' at .*gold, line 3"),
        (format_row("1-4", "aaa") + format_sentence(0, 1, 1), "multiword token 1-4"),
        (
            format_sentence(0).strip() + "\n" + format_sentence(0, 1),
            "line 2: the word's ID must be 2",
        ),
        ("a 0\n", "not a CoNLL-U file"),
    ],
)
def test_invalid_parses_give_a_precise_error(write_file, output, message):
    with pytest.raises(tg.TextError, match=message):
        tg.evaluate(
            "las", write_file("gold", format_sentence(0, 1, 1)), write_file("output", output)
        )


def test_invalid_trees_can_be_allowed_and_documents_are_groups(write_file):
    gold = write_file("gold", f"# newdoc\n{format_sentence(0, 1) * 2}" * 2)
    output = write_file("output", format_sentence(0, 0) * 4)
    result = tg.evaluate(
        "las", gold, output, allow="invalid-trees", groups="document", confusions=1
    )
    assert (result.systems[0].score, result.items, result.units) == (0.5, 4, 2)


@pytest.mark.fuzz
def test_fuzz_parses(write_file):
    gold, output = (make_random_parse("abéabba", random.Random(seed)) for seed in (1, 3))
    path = write_file("gold.conllu", gold)
    fuzz_parser(
        lambda data: tg.evaluate("las", path, write_file("output.conllu", data)), [gold, output]
    )

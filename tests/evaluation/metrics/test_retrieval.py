"""The retrieval metrics equal trec_eval's published outputs and pytrec_eval."""

import random
from statistics import mean

import pytest
from fuzzing import fuzz_parser
from pytest import approx  # noqa: PT013

import tallygram as tg
from tallygram.evaluation.readers.trec import RUN_LAYOUT, read_trec_rows

QRELS = "q1 0 a 1\nq1 0 b 0\nq2 0 a 2\n"
RUN = "q1 Q0 b 1 2.5 tag\nq1 Q0 a 2 1e0 tag\nq2 Q0 a 1 -3 tag\n"


def compute_score(metric, qrels, run, **options):
    return tg.evaluate(metric, qrels, run, **options).systems[0].score


def make_collection(seed):
    """Return judgments and a run, with tied and negative scores and an unanswerable query."""
    rng, documents = random.Random(seed), [f"{'doc-' * (n % 5)}{n}é" for n in range(60)]
    qrels, run = {}, {}
    for query in map(str, range(25)):
        qrels[query] = {key: rng.choice([0, 0, 1, 2, 3]) for key in rng.sample(documents, 12)}
        ranked = rng.sample(documents, rng.randint(1, 50))
        run[query] = {key: round(rng.gauss(), seed) for key in ranked}
    return qrels | {"0": {"0é": 0}}, run


@pytest.mark.parametrize(
    ("qrels", "metric", "k", "expected"),
    [
        ("test", "map", None, 0.1785),
        ("test", "mrr", None, 0.4064),
        ("test", "precision-at-k", 10, 0.3),
        ("test", "recall-at-k", 100, 0.4980),
        ("test", "ndcg", None, 0.4021),
        ("test", "ndcg", 10, 0.3016),
        ("rel_level", "map", None, 0.1774),
        ("rel_level", "ndcg", None, 0.3894),
        ("rel_level", "ndcg", 10, 0.2656),
    ],
)
def test_trec_eval_sample(data_directory, qrels, metric, k, expected):
    directory = data_directory / "results/trec"
    actual = compute_score(
        metric, directory / f"qrels.{qrels}.xz", directory / "results.test.xz", k=k
    )
    assert actual == approx(expected, abs=5e-5)


def test_a_run_that_lacks_a_query_requires_a_policy(data_directory):
    paths = [
        data_directory / "results/trec" / name for name in ("qrels.test.xz", "results.trunc.xz")
    ]
    with pytest.raises(tg.TextError, match=r"the id '302' is not in.*--missing zero"):
        compute_score("map", *paths)
    assert compute_score("map", *paths, missing="zero") == approx(0.1016, abs=5e-5)  # trec_eval -c
    assert compute_score("map", *paths, missing="common") == approx((0.0324 + 0.2723) / 2, abs=5e-5)


@pytest.mark.parametrize(("seed", "min_relevance"), [(0, 1), (1, 2), (6, 1)])
def test_scores_equal_pytrec_eval(seed, min_relevance):
    pytrec_eval = pytest.importorskip("pytrec_eval")
    qrels, run = make_collection(seed)
    measures = {
        "map": ("map", None),
        "map_cut_5": ("map", 5),
        "recip_rank": ("mrr", None),
        "ndcg": ("ndcg", None),
        "ndcg_cut_10": ("ndcg", 10),
        "P_20": ("precision-at-k", 20),
        "recall_5": ("recall-at-k", 5),
    }
    expected = pytrec_eval.RelevanceEvaluator(qrels, set(measures), min_relevance).evaluate(run)
    for name, (metric, k) in measures.items():
        actual = compute_score(metric, qrels, run, k=k, min_relevance=min_relevance)
        assert actual == approx(mean(scores[name] for scores in expected.values())), name


def test_the_parser_equals_splitting_each_line(write_file):
    rng = random.Random(0)
    rows = [
        (f"q{rng.randrange(9)}", f"{'x' * (n % 30)}{n}", rng.randint(-99, 99) / 4)
        for n in range(30_000)
    ]
    spaces = [rng.choice([" ", "\t", "  "]) for _ in rows]
    lines = [
        space.join(["", query, "Q0", document, "1", str(score), "t", "extra"])
        for space, (query, document, score) in zip(spaces, rows, strict=True)
    ]
    path = write_file("run", "\ufeff# comment\r\n\r\n" + "\r\n".join(lines))
    run = read_trec_rows(path, "run", RUN_LAYOUT, "utf-8", thread_count=2)
    queries = [run.query_names[index] for index in run.query_indices]
    documents = map(bytes.decode, run.get_documents(range(len(rows))))
    assert list(zip(queries, documents, run.values.tolist(), strict=True)) == rows
    assert (run.skipped_line_count, run.format_location(29_999)) == (2, f"{path}, line 30002")


def test_beir_judgments_named_runs_and_unjudged_queries(write_file):
    qrels = write_file("test.tsv", "query-id\tcorpus-id\tscore\nq1\ta\t1\nq2\ta\t2\n")
    runs = {
        "file": write_file("run", f"{RUN}q9 Q0 a 1 1 tag\n"),
        "mapping": {"q1": {"a": 1, "a b": 0}, "q2": {"a": 1}},
    }
    result = tg.evaluate("mrr", qrels, runs)
    assert [system.score for system in result.systems] == [0.75, 1]
    assert result.inputs[1].skipped_rows == {"unjudged query": 1}
    assert (
        tg.evaluate("mrr", qrels, runs, k=1, tasks={"q1": "x", "q2": "y"}).systems[0].score == 0.5
    )


@pytest.mark.parametrize(
    ("qrels", "run", "message"),
    [
        (RUN, QRELS, "qrels, line 1: expected `query iteration document relevance`"),
        (QRELS, "q1\ta\t1\n", "run, line 1: expected `query Q0 document rank score tag`"),
        (QRELS, f"{RUN}q2 Q0 b 2 0,5 tag\n", "run, line 4: expected"),
        (QRELS, f"{RUN}q1 Q0 a 3 0 tag\n", "line 4: the document 'a' already occurs .* line 2"),
        ("q1 0 a 0.5\n", RUN, "line 1: the relevance must be an integer"),
        ("q1 0 a 0\n", RUN, "no document has a relevance of at least 1"),
        ("1 0 a 1\n", RUN, "Use the same query ids"),
    ],
)
def test_invalid_files_give_a_precise_error(write_file, qrels, run, message):
    with pytest.raises(tg.TextError, match=message):
        compute_score("map", write_file("qrels", qrels), write_file("run", run))


@pytest.mark.fuzz
def test_fuzz_trec_files(write_file):
    qrels, run = write_file("qrels", QRELS), write_file("run", RUN)
    fuzz_parser(
        lambda data: compute_score("ndcg", write_file("fuzzed", data), run, missing="zero"), [QRELS]
    )
    fuzz_parser(
        lambda data: compute_score("map", qrels, write_file("fuzzed", data), missing="pairwise"),
        [RUN],
    )


@pytest.mark.parametrize("query_count", [1, 7])  # With 7, the queries' rows are interleaved.
def test_a_repeated_document_is_located_across_blocks(write_file, query_count):
    lines = [f"q{index % query_count} Q0 d{index} 0 {index} tag\n" for index in range(70_000)]
    path = write_file("run", "".join([*lines, lines[2]]))
    with pytest.raises(tg.TextError, match=r"line 70001: the document 'd2' .*, line 3\."):
        read_trec_rows(path, "run", RUN_LAYOUT, "utf-8", 2)
    path = write_file("run", "".join([*lines, "q0 Q0 d\n"]))
    with pytest.raises(tg.TextError, match="line 70001: expected"):
        read_trec_rows(path, "run", RUN_LAYOUT, "utf-8", 2)

"""`filter`, compared with a Python reference formula, the kenlm module and known values."""

import gzip
import json
import math
import os
import pickle
import random
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime
from multiprocessing import get_context

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from peer_process import score_with_kenlm
from samples import SAMPLE_ARPA
lazy import pyarrow as pa

import tallygram as tg
from tallygram.corpus.filtering import lines, score_ranges
from tallygram.corpus.filtering.document_scores import SCORE_COLUMNS
from tallygram.corpus.filtering.documents import AddedFields
from tallygram.corpus.filtering.formats import DocumentOptions
from tallygram.corpus.filtering.job import FilterJob
from tallygram.corpus.filtering.shards import DocumentShard, filter_shard, score_shard
from tallygram.files import reading

pytestmark = pytest.mark.filterwarnings("ignore:.* unknown to the model")

# Perplexities of `x y`, `y x` and `x q` under the sample model, each over three tokens.
XY_PERPLEXITY, YX_PERPLEXITY, XQ_PERPLEXITY = (
    pytest.approx(10 ** (loss / 3), abs=1e-5) for loss in (0.677781, 2.367977, 2.0)
)


def format_jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def read_records(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def compute_reference_perplexity(score, text, keep_blank_lines=False):
    sentences = [line for line in text.split("\n") if keep_blank_lines or line.strip()]
    return 10 ** (
        -sum(map(score, sentences)) / sum(len(sentence.split()) + 1 for sentence in sentences)
    )


def make_random_texts(count, seed=0):
    rng = random.Random(seed)

    def make_line():
        return " ".join(rng.choices("xyq", k=rng.randint(1, 30)))

    return ["\n".join(make_line() for _ in range(rng.randint(1, 4))) for _ in range(count)]


@pytest.fixture
def run_filter(sample_arpa_path, write_file, tmp_path):
    """Return a function that filters content, and returns the result and the output path."""

    def filter_content(
        content, name="in.jsonl", output="out.jsonl", model=sample_arpa_path, **options
    ):
        result = tg.filter(model, write_file(name, content), tmp_path / output, **options)
        return result, tmp_path / output

    return filter_content


@pytest.fixture
def small_blocks(monkeypatch):
    """Make the reader split even a short file into many blocks."""
    monkeypatch.setattr(reading, "_HEAD_BYTES", 256)
    monkeypatch.setattr(reading, "BLOCK_BYTES", 2048)


@pytest.fixture
def pq():
    return pytest.importorskip("pyarrow.parquet")


@pytest.fixture
def write_parquet(pq, tmp_path):
    def write_table(columns, name="in.parquet", **options):
        table = columns if isinstance(columns, pa.Table) else pa.table(columns)
        pq.write_table(table, tmp_path / name, **options)
        return tmp_path / name

    return write_table


def test_scores_are_added_and_no_other_byte_changes(run_filter):
    first = '{"n":1.10,"big":123456789012345678901234567890,"text":"x\\u0020y","é":{"text":1}'
    second = '{ "text" : "x q", "f": NaN, "s": "\\ud83d" '
    result, output = run_filter(f"{first}}}\n{second}}}\n")
    assert output.read_text("utf-8") == (
        f'{first}, "perplexity": 1.682391, "oov_share": 0.000000}}\n'
        f'{second}, "perplexity": 4.641589, "oov_share": 0.500000}}\n'
    )
    assert (result.documents, result.kept, result.words, result.oov) == (2, 2, 4, 1)
    assert (result.band, result.unk_types) == (None, (1,))


@pytest.mark.parametrize("keep_blank_lines", [False, True])
def test_document_perplexity_aggregates_its_lines(
    run_filter, sample_arpa_path, small_blocks, keep_blank_lines
):
    texts = [*make_random_texts(200), "x y\n\ny x\n", "\nx\r\n \ny"]
    _, output = run_filter(
        format_jsonl({"text": text} for text in texts), keep_blank_lines=keep_blank_lines
    )
    score = tg.load(sample_arpa_path).score
    assert read_records(output) == [
        {
            "text": text,
            "perplexity": pytest.approx(
                compute_reference_perplexity(score, text, keep_blank_lines), abs=1e-6
            ),
            "oov_share": pytest.approx(text.count("q") / len(text.split()), abs=1e-6),
        }
        for text in texts
    ]


@pytest.mark.parametrize("keep_blank_lines", [False, True])
def test_empty_document_has_no_perplexity_and_is_outside_every_range(run_filter, keep_blank_lines):
    content = format_jsonl({"text": text} for text in ["", "x y", " \n\t", None, "<s> </s>"])
    result, output = run_filter(content, keep_blank_lines=keep_blank_lines)
    assert [record["perplexity"] for record in read_records(output)] == [
        None,
        XY_PERPLEXITY,
        None,
        None,
        None,
    ]
    assert [record["oov_share"] for record in read_records(output)] == [None, 0, None, None, None]
    assert (result.empty, result.kept) == (4, 5)
    for range_options in ({"max": 1e9}, {"quantiles": (0, 1)}):
        result, output = run_filter(content, keep_blank_lines=keep_blank_lines, **range_options)
        assert (result.empty, result.kept, result.rejected, len(read_records(output))) == (
            4,
            1,
            4,
            1,
        )


def test_nul_in_a_record_separates_words(run_filter):
    assert (
        read_records(run_filter(format_jsonl([{"text": "x\0y"}]))[1])[0]["perplexity"]
        == XY_PERPLEXITY
    )


def test_empty_input_gives_empty_output(run_filter):
    for content in ("", "\n\n"):
        with pytest.warns(tg.TallygramWarning, match="no documents"):
            result, output = run_filter(content, quantiles=(0, 0.5))
        assert (result.documents, output.read_bytes()) == (0, b"")


@pytest.mark.parametrize(
    ("name", "encoding", "serialize"),
    [
        ("in.jsonl", "utf-8", lambda text: "\ufeff" + text.replace("\n", "\r\n")),
        ("in.jsonl", "utf-8", lambda text: text.replace("\n", "\n\ufeff").removesuffix("\ufeff")),
        ("IN.JSONL", "utf-8", lambda text: "\n \n" + text.replace("\n", " \t\n\n  ")),
        ("in.txt", "utf-8", lambda text: text.rstrip()),
        ("in", "utf-8", lambda text: gzip.compress(text.encode())),
        ("in", "utf-16", lambda text: text.encode("utf-16")),
    ],
)
def test_line_endings_boms_compression_and_encodings_give_the_same_output(
    run_filter, small_blocks, name, encoding, serialize
):
    content = format_jsonl({"text": text} for text in make_random_texts(100))
    expected = run_filter(content, quantiles=(0.2, 0.7))[1].read_bytes()
    _, output = run_filter(
        serialize(content), name, "other.jsonl", quantiles=(0.2, 0.7), encoding=encoding
    )
    assert output.read_bytes() == expected


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        (b'{"text": "x y"', "not valid JSON .* column 15"),
        (b'{"text": "x"}{"text": "y"}', "not valid JSON"),
        (b'{"text": "x", "n": 01}', "not valid JSON"),
        (b'{"text": "x", "n": ' + b"[" * 500_000 + b"]" * 500_000 + b"}", "nesting too deep"),
        (b'["x y"]', "expected a record"),
        (b'{"id": 1, "texts": "x"}', "no field 'text'.*: 'texts', 'id'"),
        (b'{"text": ["x"]}', r'holds \["x"\], not a string'),
        (b'{"text": "\\ud83d"}', "half of a surrogate pair"),
        (b'{"text": "caf\xe9"}', "0xe9 is not valid UTF-8"),
        (b'{"text": "x", "perplexity": 1}', "'perplexity' already.*--prefix"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_record_reports_its_line_and_changes_no_output(
    run_filter, write_file, tmp_path, small_blocks, line, expected_message
):
    output_path = write_file("out.jsonl", "old")
    with pytest.raises(tg.TextError, match=rf"in.jsonl, line 601: .*{expected_message}"):
        run_filter(
            b'{"text": "x"}\n\n' * 300 + line + b"\n", max=5, rejects=tmp_path / "rejects.jsonl"
        )
    assert output_path.read_text() == "old"
    assert sorted(os.listdir(tmp_path)) == ["in.jsonl", "m.arpa", "out.jsonl"]


def test_field_selects_the_text_and_prefix_renames_the_scores(run_filter):
    prefix = 'a "long" prefix, of more than 32 bytes: ž'
    _, output = run_filter(
        format_jsonl([{"body": "y x", "perplexity": 7}]), field="body", prefix=prefix
    )
    assert read_records(output) == [
        {
            "body": "y x",
            "perplexity": 7,
            prefix + "perplexity": YX_PERPLEXITY,
            prefix + "oov_share": 0,
        }
    ]


def test_plain_text_stays_text_or_becomes_records(run_filter):
    content = 'x y\r\n\r\n y x\r\nx "q"'
    assert run_filter(content, "in.txt", "out.txt", min=2)[1].read_bytes() == b' y x\nx "q"\n'
    assert [
        (record["text"], record["perplexity"])
        for record in read_records(run_filter(content, "in.txt")[1])
    ] == [
        ("x y", XY_PERPLEXITY),
        ("", None),
        (" y x", YX_PERPLEXITY),
        ('x "q"', XQ_PERPLEXITY),
    ]
    with pytest.raises(tg.TextError, match=r"in.txt, line 2: byte 0xff"):
        run_filter(b"x\n\xff\n", "in.txt", "out.txt", max=5)


def test_sentences_are_split_on_request(run_filter, sample_text_path):
    model = tg.train(sample_text_path, 2)
    content = format_jsonl(
        {"text": text} for text in ["A red\nfox ran. The red hen sat.\n\nred", ""]
    )
    _, output = run_filter(content, model=model, split_sentences=True)
    expected = compute_reference_perplexity(model.score, "A red fox ran.\nThe red hen sat.\nred")
    assert [record["perplexity"] for record in read_records(output)] == [
        pytest.approx(expected),
        None,
    ]


def test_min_and_max_partition_the_documents_in_order(run_filter, tmp_path, small_blocks):
    content = format_jsonl(
        {"id": index, "text": text} for index, text in enumerate(make_random_texts(300))
    )
    scored = read_records(run_filter(content)[1])
    result, output = run_filter(content, min=5, max=6, rejects=tmp_path / "rejects.jsonl")
    in_range = [record for record in scored if 5 <= record["perplexity"] <= 6]
    assert 0 < len(in_range) == result.kept < 300
    assert read_records(output) == in_range
    assert read_records(tmp_path / "rejects.jsonl") == [
        record | {"reject_reason": "below_range" if record["perplexity"] < 5 else "above_range"}
        for record in scored
        if record not in in_range
    ]


def test_adjacent_quantiles_partition_the_ranking(run_filter, small_blocks):
    content = format_jsonl(
        {"id": index, "text": text} for index, text in enumerate(make_random_texts(200))
    )
    ranking = sorted(read_records(run_filter(content)[1]), key=lambda record: record["perplexity"])
    for low, high in [(0, 0.3), (0.3, 0.65), (0.65, 1)]:
        result, output = run_filter(content, quantiles=(low, high))
        expected = ranking[round(200 * low) : round(200 * high)]
        assert read_records(output) == sorted(expected, key=lambda record: record["id"])
        rerun = run_filter(content, output="again.jsonl", min=result.band[0], max=result.band[1])
        assert (rerun[0], rerun[1].read_bytes()) == (result, output.read_bytes())


@given(
    st.lists(
        st.tuples(st.text("ab", max_size=70), st.booleans(), st.floats(-1e9, 1e9) | st.floats())
    ),
    st.booleans(),
)
def test_select_lines_matches_the_reference(rows, adds_scores):
    data = "".join(f'{{"t": "{text}"}}\n' for text, _, _ in rows).encode()
    mask, scores = (np.array([row[index] for row in rows]) for index in (1, 2))
    key_prefixes = [b', "s": '] if adds_scores else []
    actual = lines._select_lines(
        data, lines.find_line_offsets(data), mask, key_prefixes, scores.astype(float)
    )
    assert [json.loads(line) for line in bytes(actual).splitlines()] == [
        {"t": text}
        | (
            {"s": pytest.approx(score, 1e-8, 1e-6) if math.isfinite(score) else None}
            if adds_scores
            else {}
        )
        for text, is_selected, score in rows
        if is_selected
    ]


def test_output_is_independent_of_the_thread_count(run_filter, small_blocks):
    content = format_jsonl({"text": text} for text in make_random_texts(500))
    serial_output, parallel_output = (
        run_filter(content, output=f"{threads}.jsonl.gz", quantiles=(0.1, 0.9), threads=threads)[
            1
        ].read_bytes()
        for threads in (1, 5)
    )
    assert serial_output == parallel_output
    assert gzip.decompress(serial_output).count(b"\n") == 400


def test_a_contrast_ranks_by_the_difference_in_cross_entropy(run_filter):
    primary = tg.train(["red fox", "red hen"], 2)
    contrast_model = tg.train(["red fox", "old cat", "old cat", "red cat", "old hen"], 2)
    texts = ["old cat", "red hen", "", "red fox\nred cat"]
    content = format_jsonl({"text": text} for text in texts)
    scored = read_records(
        run_filter(content, model=primary, contrast=contrast_model, unk_types=1)[1]
    )
    assert scored.pop(2)["cross_entropy_difference_bits"] is None
    for record in scored:
        first, second = (
            compute_reference_perplexity(model.score, record["text"])
            for model in (primary, contrast_model)
        )
        assert record["contrast_perplexity"] == pytest.approx(second)
        assert record["cross_entropy_difference_bits"] == pytest.approx(
            math.log2(first / second), abs=1e-6
        )
    result, output = run_filter(content, model=primary, contrast=contrast_model, max=-0.5)
    assert [record["text"] for record in read_records(output)] == ["red hen"]
    assert result.ranked_by == "cross_entropy_difference_bits"
    with pytest.raises(tg.OptionError, match="differ in tokenizer"):
        run_filter(content, model=primary, contrast=tg.train(["a b"], tokenizer="chars"))


def test_probability_zero_ranks_last(run_filter, write_file):
    model = write_file("closed.arpa", SAMPLE_ARPA.replace("-1\t<unk>\n", "").replace("1=5", "1=4"))
    content = format_jsonl({"text": text} for text in ["x q", "y x", "x y"])
    for contrast in (None, model):
        with pytest.warns(tg.TallygramWarning, match="zero to 1 of the documents"):
            result, output = run_filter(content, model=model, contrast=contrast, quantiles=(0.7, 1))
        assert [(record["text"], record["perplexity"]) for record in read_records(output)] == [
            ("x q", None)
        ]
        assert (result.infinite, result.empty) == (1, 0)


def test_unk_probability_is_divided_among_the_replaced_words(run_filter):
    model = tg.train(["red fox", "red hen", "red owl", "red fox", "red cat"], 2, min_count=2)
    content = format_jsonl([{"text": "red yak"}])
    for unk_types, expected_type_count in [(None, 3), (1, 1), (50, 50)]:
        result, output = run_filter(content, model=model, unk_types=unk_types)
        expected = (10 ** model.score("red yak") / expected_type_count) ** (-1 / 3)
        assert read_records(output)[0]["perplexity"] == pytest.approx(expected)
        assert result.unk_types == (expected_type_count,)


@pytest.mark.parametrize(
    "variant", ["tgm", "arpa", "bin", "<unk> in the text", "both", "good-turing"]
)
def test_gibberish_scores_worse_than_prose(run_filter, data_directory, tmp_path, variant):
    text = (data_directory / "austen/train.txt").read_text("utf-8").splitlines()[:3000]
    model = tg.train(text, min_count=2)
    if variant in ("<unk> in the text", "both"):
        known_words = set(model.vocabulary)
        masked_sentences = [
            [word if word in known_words else "<unk>" for word in line.split()] for line in text
        ]
        model = tg.train(
            masked_sentences, vocab_size=len(known_words) - 5 if variant == "both" else None
        )
    elif variant == "good-turing":
        model = tg.train(text, method=variant)
    else:
        model.save(tmp_path / f"model.{variant}")
        model = tmp_path / f"model.{variant}"
    prose = "\n".join((data_directory / "austen/test.txt").read_text("utf-8").splitlines()[:40])
    rng = random.Random(0)
    gibberish = " ".join("".join(rng.choices("bcdfghjklmnpqrstvwxz", k=7)) for _ in range(40))
    content = format_jsonl([{"text": prose}, {"text": gibberish}])
    prose_record, gibberish_record = read_records(run_filter(content, model=model)[1])
    assert gibberish_record["oov_share"] == 1
    assert gibberish_record["perplexity"] > 10 * prose_record["perplexity"]
    prose_record, gibberish_record = read_records(run_filter(content, model=model, unk_types=1)[1])
    # With unk_types=1, the probability of <unk> is not divided, so gibberish scores better.
    assert gibberish_record["perplexity"] < prose_record["perplexity"]


@pytest.mark.parametrize("options", [[], ["--interpolate_unigrams", "0", "--prune", "0", "1"]])
def test_an_lmplz_model_gives_the_perplexities_of_cc_net(
    run_filter, data_directory, tmp_path, options
):
    if not shutil.which("lmplz"):
        pytest.skip("lmplz is not on PATH")
    arpa = tmp_path / "lmplz.arpa"
    text = b"".join((data_directory / "austen/train.txt").read_bytes().splitlines(True)[:3000])
    command = ["lmplz", "-o", "3", "-S", "50M", "-T", tmp_path, "--arpa", arpa, *options]
    subprocess.run(command, input=text, check=True, capture_output=True)
    assert_matches_kenlm_module(run_filter, data_directory, arpa)


def test_a_kenlm_binary_gives_the_perplexities_of_cc_net(run_filter, data_directory, tmp_path):
    text = (data_directory / "austen/train.txt").read_text("utf-8").splitlines()[:3000]
    tg.train(text, 4).save(tmp_path / "model.bin")
    assert_matches_kenlm_module(run_filter, data_directory, tmp_path / "model.bin")


def assert_matches_kenlm_module(run_filter, data, path):
    sentences = (data / "austen/test.txt").read_text("utf-8").splitlines()
    score = dict(zip(sentences, score_with_kenlm(path, sentences), strict=True)).get
    texts = ["\n".join(sentences[start : start + 5]) for start in range(0, 500, 5)]
    result, output = run_filter(format_jsonl({"text": text} for text in texts), model=path)
    assert result.oov > 100
    assert [record["perplexity"] for record in read_records(output)] == pytest.approx(
        [compute_reference_perplexity(score, text) for text in texts], rel=1e-5
    )


def test_parquet_keeps_every_column_and_scores_as_json_lines_do(
    run_filter, sample_arpa_path, write_parquet, pq, tmp_path
):
    texts = [*make_random_texts(9000), "", None]
    table = pa.table(
        {
            "id": pa.array(range(len(texts)), pa.uint16()),
            "text": texts,
            "tags": [{"words": [b"\xff"] * (index % 3)} for index in range(len(texts))],
        },
        metadata={"origin": "a test"},
    )
    source = write_parquet(table, row_group_size=5000, compression="zstd")
    expected = read_records(run_filter(format_jsonl({"text": text} for text in texts))[1])
    tg.filter(sample_arpa_path, source, tmp_path / "all.parquet")
    written = pq.read_table(tmp_path / "all.parquet")
    assert written.select(table.column_names).equals(pq.read_table(source))
    assert written.schema.metadata[b"origin"] == b"a test"
    for name in SCORE_COLUMNS:
        assert written[name].to_pylist() == pytest.approx(
            [record[name] for record in expected], abs=1e-6
        )

    kept, rejects = tmp_path / "kept.parquet", tmp_path / "rejects.parquet"
    result = tg.filter(
        sample_arpa_path, source, kept, quantiles=(0, 0.25), rejects=rejects, threads=3
    )
    rows = written.to_pylist()
    in_range = [(row["perplexity"] or math.inf) <= result.band[1] for row in rows]
    assert (sum(in_range), result.empty) == (2250, 2)
    for path, is_kept in [(kept, True), (rejects, False)]:
        expected_rows = [row for row, flag in zip(rows, in_range, strict=True) if flag == is_kept]
        assert pq.read_table(path, columns=written.column_names).to_pylist() == expected_rows
    assert set(pq.read_table(rejects)["reject_reason"].to_pylist()) == {"above_range", "empty"}
    assert pq.read_metadata(kept).row_group(0).column(0).compression == "ZSTD"
    tg.filter(sample_arpa_path, source, tmp_path / "one.parquet", quantiles=(0, 0.25), threads=1)
    assert (tmp_path / "one.parquet").read_bytes() == kept.read_bytes()


@pytest.mark.parametrize("arrow_type", ["large_string", "binary", "dictionary", "string_view"])
def test_parquet_text_column_may_have_any_string_type(
    sample_arpa_path, write_parquet, pq, tmp_path, arrow_type
):
    column = pa.array(["x y", None, "y x", "x y"])
    column = column.dictionary_encode() if arrow_type == "dictionary" else column.cast(arrow_type)
    tg.filter(sample_arpa_path, write_parquet({"text": column}), tmp_path / "out.parquet", max=2)
    assert pq.read_table(tmp_path / "out.parquet")["perplexity"].to_pylist() == [
        XY_PERPLEXITY,
        XY_PERPLEXITY,
    ]


def test_parquet_from_spark_keeps_its_dates(sample_arpa_path, write_parquet, pq, tmp_path):
    columns = {"a.text": ["x y"], "until": [datetime(9999, 12, 31, microsecond=7)]}
    source = write_parquet(columns, use_deprecated_int96_timestamps=True, store_schema=False)
    tg.filter(sample_arpa_path, source, tmp_path / "out.parquet", field="a.text", quantiles=(0, 1))
    written = pq.read_table(tmp_path / "out.parquet").to_pydict()
    assert written == columns | {"perplexity": [XY_PERPLEXITY], "oov_share": [0]}


def test_parquet_from_stdin_and_with_nothing_kept(
    cli, sample_arpa_path, write_parquet, pq, tmp_path
):
    content, output = write_parquet({"text": ["x y", "y x"]}).read_bytes(), tmp_path / "out.parquet"
    for range_options, expected in [
        (["--max", 2], [XY_PERPLEXITY]),
        (["--quantiles", 0.5, 1], [YX_PERPLEXITY]),
        (["--min", 9], []),
    ]:
        assert (
            cli("filter", sample_arpa_path, "-", "-o", output, *range_options, stdin=content).status
            == 0
        )
        assert pq.read_table(output)["perplexity"].to_pylist() == expected


def test_invalid_parquet_input_is_rejected_without_output(
    sample_arpa_path, write_parquet, write_file, tmp_path, monkeypatch
):
    valid_path = write_parquet({"text": ["x"] * 9}, "valid.parquet")
    for source, expected_message in [
        (write_parquet({"body": ["x"]}, "a.parquet"), "no field 'text'.*'body'"),
        (write_parquet({"text": [1]}, "b.parquet"), "holds int64"),
        (write_parquet({"text": ["x"], "oov_share": [1]}, "c.parquet"), "'oov_share' already"),
        (write_parquet({"text": [b"x", b"", b"\xffy"]}, "d.parquet"), "row 3: byte 0xff"),
        (write_file("e.parquet", valid_path.read_bytes()[:-9]), "truncated or damaged"),
        (write_file("f.parquet", "x y"), "truncated or damaged"),
    ]:
        with pytest.raises(tg.TallygramError, match=f"{source.name}.*{expected_message}"):
            tg.filter(sample_arpa_path, source, tmp_path / "out.parquet")
    with pytest.raises(tg.OptionError, match="parquet cannot be written as jsonl"):
        tg.filter(sample_arpa_path, valid_path, tmp_path / "out.jsonl")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(tg.TallygramError, match=r'pip install ".\[parquet\]"'):
        tg.filter(sample_arpa_path, valid_path, tmp_path / "out.parquet")
    assert not list(tmp_path.glob("out.*"))


def test_several_files_share_their_quantiles(run_filter, sample_arpa_path, write_file, tmp_path):
    texts = sorted(make_random_texts(90), key=len)
    parts = [
        format_jsonl({"text": text} for text in texts[start : start + 30]) for start in (0, 30, 60)
    ]
    paths = [write_file(f"{index}.jsonl", part) for index, part in enumerate(parts)]
    for name in ("kept", "temp"):
        (tmp_path / name).mkdir()
    result = tg.filter(
        sample_arpa_path, paths, tmp_path / "kept", quantiles=(0.1, 0.5), temp_dir=tmp_path / "temp"
    )
    expected, output = run_filter("".join(parts), quantiles=(0.1, 0.5))
    assert result == expected
    assert (
        b"".join((tmp_path / "kept" / path.name).read_bytes() for path in paths)
        == output.read_bytes()
    )
    assert not os.listdir(tmp_path / "temp")


def list_files(directory):
    return sorted(
        path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file()
    )


def test_directory_structure_is_preserved(sample_arpa_path, write_file, tmp_path):
    names = ["2023/part.jsonl", "2024/part.jsonl", "notes.txt"]
    for name in [*names, "_SUCCESS", ".cache/old.jsonl", "README.md"]:
        (tmp_path / "crawl" / name).parent.mkdir(exist_ok=True, parents=True)
        write_file(
            f"crawl/{name}", "x y" if name.endswith("txt") else format_jsonl([{"text": "x y"}])
        )
    assert tg.filter(sample_arpa_path, tmp_path / "crawl", tmp_path / "kept", max=2).kept == 3
    assert list_files(tmp_path / "kept") == names
    paths = [tmp_path / "crawl" / name for name in names]
    tg.filter(
        sample_arpa_path, paths[:2], tmp_path / "same_names", max=2, rejects=tmp_path / "rejects"
    )
    assert list_files(tmp_path / "same_names") == list_files(tmp_path / "rejects") == names[:2]
    tg.filter(sample_arpa_path, paths[1:], tmp_path / "flat", max=2)
    assert list_files(tmp_path / "flat") == ["notes.txt", "part.jsonl"]


def test_interrupted_run_resumes_only_with_the_same_settings(
    sample_arpa_path, write_file, tmp_path
):
    content, kept = format_jsonl({"text": text} for text in ["x y", "y x"]), tmp_path / "kept"
    paths = [write_file("a.jsonl", content), tmp_path / "b.jsonl"]

    def rerun_after_failure(model, **range_options):
        write_file("b.jsonl", "{")
        with pytest.raises(tg.TextError, match=r"b\.jsonl, line 1"):
            tg.filter(sample_arpa_path, paths, kept, max=2)
        old_inode = (kept / "a.jsonl").stat().st_ino
        write_file("b.jsonl", content)
        result = tg.filter(model, paths, kept, **range_options)
        assert sorted(os.listdir(kept)) == ["a.jsonl", "b.jsonl"]
        return result.documents, result.kept, (kept / "a.jsonl").stat().st_ino == old_inode

    with pytest.warns(tg.TallygramWarning, match="Skipped 1 file"):
        assert rerun_after_failure(sample_arpa_path, max=2) == (4, 2, True)
    assert rerun_after_failure(sample_arpa_path, max=99) == (4, 4, False)
    other_model = write_file("other.arpa", SAMPLE_ARPA.replace("-0.30103\tx y", "-3\tx y"))
    assert rerun_after_failure(other_model, max=2) == (4, 0, False)


@pytest.mark.process
def test_job_and_shard_run_in_another_process(sample_arpa_path, write_file, tmp_path):
    job = FilterJob(
        (tg.load(sample_arpa_path)._loaded,), (1,), AddedFields(SCORE_COLUMNS), DocumentOptions()
    )
    source = write_file("in.jsonl", format_jsonl({"text": text} for text in ["y x", "x y"]))
    shard = DocumentShard(str(source), str(tmp_path / "out.jsonl"))
    sample_arpa_path.unlink()
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        scored = pool.submit(score_shard, job, shard, str(tmp_path / "scores")).result()
        score_range = score_ranges.compute_quantile_range(
            [scored.score_path], job.score_column_count, 0, 0.5
        )
        counts = pool.submit(filter_shard, job, shard, score_range, scored).result()
    assert (counts.document_count, counts.kept_count, counts.word_count) == (2, 1, 4)
    assert [record["perplexity"] for record in read_records(tmp_path / "out.jsonl")] == [
        XY_PERPLEXITY
    ]


@pytest.mark.parametrize("new_content", ["x\n", "x\ny\nx\n", "y y\nx\n"])
def test_input_that_changes_between_passes_is_rejected(
    sample_arpa_path, write_file, tmp_path, new_content
):
    job = pickle.loads(
        pickle.dumps(
            FilterJob(
                (tg.load(sample_arpa_path)._loaded,),
                (1,),
                AddedFields(SCORE_COLUMNS),
                DocumentOptions(),
            )
        )
    )
    shard = DocumentShard(str(write_file("in.txt", "x\ny\n")), str(tmp_path / "out.txt"))
    scored = score_shard(job, shard, str(tmp_path / "scores"))
    write_file("in.txt", new_content)
    with pytest.raises(tg.FileError, match="changed between the two passes"):
        filter_shard(job, shard, score_ranges.ScoreRange(), scored)
    assert not (tmp_path / "out.txt").exists()


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("in.jsonl -o in.jsonl", "also an input"),
        ("in.jsonl -o .", "also an input"),
        ("in.jsonl -o absent/../", "also an input"),
        ("in.jsonl -o m.arpa", "also an input"),
        ("in.jsonl -o out --rejects ./out --max 5", "two outputs"),
        ("in.jsonl -o out --rejects other", "requires a score range"),
        ("in.jsonl in.txt -o out.jsonl", "need a directory"),
        ("in.jsonl - -o out/", "cannot be combined"),
        ("in.jsonl ./in.jsonl -o out/", "the same file as"),
        (". -o out", "a later run would read it"),
        ("in.jsonl -o out --max 0.3", "use --quantiles"),
        ("in.jsonl -o out --min 9 --max 5", "min <= max"),
        ("in.jsonl -o out --max nan", "min <= max"),
        ("in.jsonl -o out --quantiles 0 30", "from 0 to 1"),
        ("in.jsonl -o out --quantiles 0 1 --max 5", "not both"),
        ("in.jsonl -o out --unk-types 0", "from 1 to"),
        ("in.jsonl -o out --temp-dir none", "no such directory"),
        ("in.jsonl -o out.parquet", "cannot be written as parquet"),
        ("in.jsonl -o - --json", "share stdout"),
        ("in.txt -o out --field body", "without the field 'body'"),
        ("in.txt -o out", "would only copy"),
        ("in.csv -o out", "--field"),
        ("array -o out", "one JSON document"),
        ("titled -o out --max 5", "--input-format text"),
        ("titled -o out --format jsonl", "line 1: the record is not valid JSON"),
        ("in.jsonl -o none/out.jsonl", "does not exist"),
        ("m.arpa -o out", "this is a model"),
    ],
)
def test_invalid_arguments_give_one_message(
    cli, sample_arpa_path, write_file, tmp_path, monkeypatch, arguments, expected_message
):
    monkeypatch.chdir(tmp_path)
    content = format_jsonl([{"text": "x y"}])
    inputs = {"in.jsonl": content, "in.txt": "x\n", "in.csv": "x\n", "array": f"[\n{content}]"}
    inputs["titled"] = "A title\n" + content * 2
    paths = [write_file(*item) for item in inputs.items()]
    status, out, messages = cli("filter", "m.arpa", *arguments.split())
    [message] = messages
    assert (status, out, expected_message in message) == (1, "", True), message
    assert sorted(tmp_path.iterdir()) == sorted([sample_arpa_path, *paths])
    assert (paths[0].read_text(), sample_arpa_path.read_text()) == (content, SAMPLE_ARPA)


def test_command_prints_a_summary_as_text_and_json(cli, sample_arpa_path, tmp_path):
    content = format_jsonl({"text": text} for text in ["y x", "", "x y"]).encode()
    status, out, messages = cli(
        "filter", sample_arpa_path, "-", "-o", "-", "--quantiles", 0, 0.5, stdin=content
    )
    assert (status, json.loads(out)["perplexity"]) == (0, XY_PERPLEXITY)
    assert " ".join(messages[4].split()).startswith("highest perplexity allowed 1.68239")
    arguments = ["-o", tmp_path / "out.jsonl", "--min", 2, "--json"]
    assert json.loads(cli("filter", sample_arpa_path, "-", *arguments, stdin=content).stdout) == {
        "documents": 3,
        "kept": 1,
        "rejected": 2,
        "empty": 1,
        "infinite": 0,
        "ranked_by": "perplexity",
        "band": [2, None],
        "words": 4,
        "oov": 0,
        "unk_types": [1],
        "rejected_ties": 0,
        "formats": ["jsonl"],
        "fields": ["text"],
        "skipped_rows": 0,
        "skipped_files": [],
        "reasons": {"empty": 1, "below_range": 1},
        "short_items": 0,
        "quantiles": [],
        "groups": [],
    }


def test_overlapping_inputs_are_rejected(sample_arpa_path, tmp_path):
    (inner := tmp_path / "in" / "sub").mkdir(parents=True)
    (inner / "b.txt").write_text("x y\n")
    with pytest.raises(tg.OptionError, match="the same file as"):
        tg.filter(sample_arpa_path, [inner.parent, inner], tmp_path / "out")
    (inner.parent / "latest").symlink_to(inner)
    with pytest.raises(tg.OptionError, match="the same file as"):
        tg.filter(sample_arpa_path, inner.parent, tmp_path / "out")


@pytest.mark.parametrize("quantile", [0.25, 0.5, 0.75])
def test_the_printed_limit_keeps_the_same_documents(
    quantile, cli, sample_arpa_path, write_file, tmp_path
):
    documents, kept = (
        write_file("d.txt", "x y\ny x\nx x y\ny y\n"),
        [tmp_path / name for name in "ab"],
    )
    out = cli(
        "filter", sample_arpa_path, documents, "--quantiles", 0, quantile, "-o", kept[0]
    ).stdout
    limit = next(line for line in out.splitlines() if line.startswith("highest")).split()[-1]
    cli("filter", sample_arpa_path, documents, "--max", limit, "-o", kept[1])
    assert kept[0].read_text() == kept[1].read_text()
    assert len(kept[0].read_text().splitlines()) == 4 * quantile


def test_special_characters_in_plain_text_are_escaped_as_json(
    sample_arpa_path, write_file, tmp_path
):
    lines = ['x "," y', 'x \\",', "  y,", "", ",\\n  x \t é \u2028", '"]']
    tg.filter(
        sample_arpa_path, write_file("d.txt", "\n".join(lines)), output := tmp_path / "d.jsonl"
    )
    assert [json.loads(row)["text"] for row in output.read_bytes().splitlines()] == lines

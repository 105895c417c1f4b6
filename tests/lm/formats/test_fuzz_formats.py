"""Any corrupted file or command line gives either a result or a documented error.

CI also runs these tests with bounds checking enabled.
"""

import bz2
import gzip
import itertools
import lzma
import math
import struct
import tracemalloc

import pytest
import reference_model
from fuzzing import fuzz_parser, mutate_text
from model_files import (
    ARPA_PATH,
    LAYOUTS,
    get_binary_path,
    get_header_json,
    replace_header_json,
    update_checksum,
    update_header,
)
from samples import SAMPLE_ARPA

import tallygram as tg
from tallygram import kenlm
from tallygram.cli.parser import parse_kenlm_arguments
from tallygram.files.reading import open_input, read_lines
from tallygram.lm.model.validation import check_normalization
from tallygram.lm.training.corpus_reader import CorpusReader
from tallygram.text.blocks import TextOptions
from tallygram.text.vocabulary import BOS

LINES = ["w1 w2 w1 w1 w3 x y", "", "w1 ž 語 seven_7 owl <unk> a_word_of_over_twenty_four_bytes"]
NATIVE_OPTIONS = {"unpacked": {}, "compact": {"compact": True}, "quantized": {"quantize": 4}}
LAYOUT_FAMILIES = {
    "probing": ["probing", "probing-bare", "rest"],
    "trie": ["trie", "trie-bare"],
    "packed-trie": ["quantized", "array", "quantized-array"],
}
TRAINING_LINES = ["w1 w2 w1", "w2 w1 ž w3", "w1"]


@pytest.fixture
def write_input(tmp_path):
    def write_file(data):
        (path := tmp_path / "input").unlink(missing_ok=True)
        path.write_bytes(data)
        return path

    return write_file


def mutate_binary(data, rng):
    """Flip bits, overwrite byte ranges or truncate `data`, with a bias towards the header."""
    if rng.random() < 0.05:
        return data[: rng.randrange(len(data))]
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 5, 50])):
        offset = rng.randrange(min(160, len(data)) if rng.random() < 0.1 else len(data))
        run_length = rng.choice([4, 4, 8, 600])
        replacements = [bytes([data[offset] ^ 1 << rng.randrange(8)]), rng.randbytes(run_length)]
        # The last is float32 infinity.
        replacements += [b"\xff" * run_length, bytes(run_length), b"\0\0\x80\x7f"]
        content = rng.choices(replacements, [8, 1, 1, 1, 1])[0][: len(data) - offset]
        data[offset : offset + len(content)] = content
    return bytes(data)


def mutate_native(data, rng):
    """Corrupt `data`, usually with valid checksums so that later validation is reached."""
    if rng.random() < 0.5:
        damaged = mutate_binary(data, rng)
        return update_checksum(damaged) if len(damaged) == len(data) else damaged
    return replace_header_json(data, mutate_text(get_header_json(data), rng))


@pytest.fixture
def should_run_slow_checks():
    """A function that returns True for the first 100 calls, and then for every 41st."""
    call_indices = itertools.count()
    return lambda: (call_index := next(call_indices)) < 100 or call_index % 41 == 0


@pytest.fixture
def exercise_model(write_input, should_run_slow_checks):
    def load_and_query(data):
        runs_slow_checks = should_run_slow_checks()
        model = tg.load(path := write_input(data), threads=1)
        assert not math.isnan(model.score(" ".join(LINES)))
        if not runs_slow_checks:
            return
        scores = [*model.score_batch(LINES, threads=1), model.prob("w1", "w2 w1")]
        kenlm_model, state = kenlm.Model(path), kenlm.State()
        scores += [kenlm_model.BaseScore(state, word, state) for word in LINES[0].split()]
        assert not any(map(math.isnan, [*scores, kenlm_model.score(LINES[0])]))
        assert len(model.distribution("w1 w1")) == model.ngram_counts[0]
        model.save(output := path.with_suffix(".arpa"), threads=1)
        output.unlink()
        assert model.check(threads=1).contexts > 0
        assert len(model.vocabulary) == model.ngram_counts[0]

    return load_and_query


@pytest.mark.fuzz
def test_fuzz_arpa(exercise_model):
    samples = [SAMPLE_ARPA, "prose\n" + SAMPLE_ARPA.replace("<unk>", "<UNK>").replace("\t", " ")]
    samples += [reference_model.export_arpa_text(tg.train(TRAINING_LINES, 3))]
    fuzz_parser(exercise_model, samples)


@pytest.mark.fuzz
@pytest.mark.parametrize("layout", NATIVE_OPTIONS)
def test_fuzz_native(exercise_model, tmp_path, layout):
    tg.load(ARPA_PATH).save(tmp_path / "intact", **NATIVE_OPTIONS[layout])
    samples = [(tmp_path / "intact").read_bytes()]
    fuzz_parser(exercise_model, samples, mutate_native)


@pytest.mark.fuzz
@pytest.mark.parametrize("family", LAYOUT_FAMILIES)
def test_fuzz_kenlm_binaries(exercise_model, family):
    samples = [get_binary_path(layout).read_bytes() for layout in LAYOUT_FAMILIES[family]]
    fuzz_parser(exercise_model, samples, mutate_binary)


@pytest.mark.fuzz
def test_fuzz_count_files(write_input, should_run_slow_checks, tmp_path):
    tg.count(TRAINING_LINES, 2).save(tmp_path / "intact")
    intact_data = (tmp_path / "intact").read_bytes()

    def train_or_count(data):
        path, is_counts = write_input(data), None if len(data) % 4 == 0 else True
        if should_run_slow_checks():
            assert not math.isnan(tg.train(path, 2, counts=is_counts, threads=1).score(LINES[0]))
        else:
            CorpusReader(TextOptions()).count_in_memory(
                path, 2, keep_text=False, is_counts=is_counts
            )

    space_separated = b"ngram count\n## note\nw1 0e+1\n" + intact_data.replace(b"\t", b" ")
    as_csv = b'ngram,count\n,\n",","0"\n' + intact_data.replace(b"\t", b",")
    with_column_names = b'Words\nrank;count;word\n--;--;--\n1;7;"w1"\n;;\n"2;";3;w2\n'
    fuzz_parser(
        train_or_count,
        [intact_data, space_separated, as_csv, with_column_names, b'""""\t0\n' + intact_data],
    )


@pytest.mark.parametrize("log10_prob", [30, 3e38])
def test_normalization_check_ignores_the_sentence_start_probability(log10_prob):
    model = tg.train(TRAINING_LINES, 2)._loaded.stored.model
    model.levels[0].log10_probs[BOS] = log10_prob
    assert check_normalization(model, 1).worst_sum == pytest.approx(1, abs=1e-6)


def test_counts_with_exponents_are_parsed(write_file):
    counts = tg.count(write_file("c", "a\t1e+05\n2e3\t1.25E2\r\nb\t7\n"), 1, counts=True)
    assert dict(counts.items(1)) == {("a",): 100_000, ("2e3",): 125, ("b",): 7}
    with pytest.raises(tg.TextError, match=r"line 2.*an integer"):
        tg.count(write_file("c", "a\t1e+05\nb\t1.25e1\n"), 1, counts=True)


def test_row_of_totals_is_rejected(write_file):
    with pytest.raises(tg.TextError, match="`Total`, looks like a row of totals"):
        tg.count(write_file("c", "a\t3\nb\t4\nTotal\t7\n"), 1)
    assert dict(tg.count(write_file("c", "a\t3\nb\t4\ntotal\t6\n"), 1).items(1))["total",] == 6


@pytest.mark.fuzz
def test_fuzz_compressed_and_encoded_lines(write_input):
    def read_all_lines(data):
        with open_input(str(write_input(data))) as source:
            blocks = list(read_lines(source, "utf-16" if len(data) % 3 == 0 else "utf-8"))
        assert all(block.data.count(b"\n") == block.count > 0 for block in blocks)

    samples = [gzip.compress(SAMPLE_ARPA.encode(), mtime=0), bz2.compress(SAMPLE_ARPA.encode(), 1)]
    samples += [
        lzma.compress(SAMPLE_ARPA.encode(), preset=0),
        SAMPLE_ARPA.replace("\n", "\r"),
        SAMPLE_ARPA.encode("utf-16"),
    ]
    fuzz_parser(read_all_lines, samples)


@pytest.mark.fuzz
def test_fuzz_kenlm_command_flags(capsys):
    outcomes = set()

    def parse_flags(data):
        # Truncate the input, because argparse takes seconds to parse thousands of flags.
        name, *words = data[:1000].decode(errors="surrogateescape").split(" ")
        try:
            options = parse_kenlm_arguments([name, *words])
        except SystemExit as exit_error:
            outcomes.add((exit_error.code, *map(bool, capsys.readouterr())))
            raise
        memory = getattr(options, "memory", 0)
        assert 0 <= (float(memory[:-1]) if isinstance(memory, str) else memory) < math.inf

    samples = [
        "lmplz -o 3 -S 1.5G --prune=0 1 --discount_f .5 --interpolate_unigrams 0 --sort_block 8%",
        "build_binary -u -1e2 -p 1.5 -S 80% -s probing in -q 8 out",
        "query -n -v word -v 1 -l lazy model",
    ]
    fuzz_parser(parse_flags, samples, expected_errors=SystemExit)
    # An outcome is (exit status, wrote to stdout, wrote to stderr): help text or an error.
    assert outcomes <= {(0, True, False), (1, False, True)}


def generate_oversized_headers(directory):
    for count in (b"4000000000", b"9" * 19):
        for order in (b"1", b"2"):
            yield SAMPLE_ARPA.encode().replace(order + b"=", order + b"=" + count[:-1])
    for options in NATIVE_OPTIONS.values():
        tg.load(ARPA_PATH).save(directory / "intact", **options)
        intact_data = (directory / "intact").read_bytes()
        changes = [{"ngrams": [99, 99, 99, 2**32 - 2]}, {"slots": 2**31 - 1}]
        changes += [{"ngrams": [2**30] * 4, "slots": 2**31 - 1}, {"spelling_bytes": 2**32 - 2}]
        if options:
            changes += [{"packing": [[[1, 32, 2**34, 0, 0, 2**32]] * 4] * 4}]
        yield from (update_header(intact_data, **change) for change in changes)
        # The number exceeds the digit limit of Python's `int`.
        yield replace_header_json(intact_data, b'{"slots": %s}' % (b"9" * 5000))
        yield intact_data[:12] + b"\xff" * 4 + intact_data[16:]
    for layout in LAYOUTS:
        intact_data = get_binary_path(layout).read_bytes()
        for offset in (108, 116, 132):  # The counts of orders 1, 2 and 4.
            for count in (2**30, 2**64 - 1):
                yield intact_data[:offset] + struct.pack("<Q", count) + intact_data[offset + 8 :]


def test_oversized_headers_are_rejected_before_allocation(write_input, tmp_path):
    for data in generate_oversized_headers(tmp_path):
        for content in (data, gzip.compress(data, 1)):
            path = write_input(content)
            with pytest.raises(tg.ModelError):  # Warm up: the first call may import or compile.
                tg.load(path)
            tracemalloc.start()
            try:
                with pytest.raises(tg.ModelError):
                    tg.load(path)
                assert tracemalloc.get_traced_memory()[1] < 4 << 20
            finally:
                tracemalloc.stop()

"""`lmplz`, `build_binary` and `query`, against reference implementations and KenLM's programs."""

import math
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from decimal import Decimal
from pathlib import Path

import model_files
import numpy as np
import pytest
import reference_model
from model_files import ARPA_PATH, LAYOUTS, SENTENCES, get_binary_path
from samples import (
    SAMPLE_ARPA,
    SAMPLE_ARPA_SCORES,
    SAMPLE_ARPA_SENTENCES,
    SAMPLE_TEXT,
    force_external_training,
    make_zipf_lines,
)

import tallygram as tg
from tallygram import kenlm
from tallygram.cli.parser import parse_kenlm_arguments
from tallygram.text.decimals import MAX_NUMBER_BYTES, write_shortest

requires_kenlm_programs = pytest.mark.skipif(
    not shutil.which("lmplz"), reason="lmplz is not on PATH"
)

# KenLM's lmplz miscounts if the last new word occurs twice, so the last word here occurs once.
TEXT = "\n".join(
    [*make_zipf_lines(9000, 3000), "", "w1\0w2\tw\vx w\fy\r", "caf\udce9 a<s> <S>", "last\n"]
)
TEXT_BYTES = TEXT.encode(errors="surrogateescape")
QUERIES = "\n".join([*SENTENCES, "<s> w1\vw2\fa\0b </s>\r", "\udcff " + "long" * 50, "<s>", ""])
QUERY_BYTES = QUERIES.encode(errors="surrogateescape")
# One token in the output of `query`: word=id, match length and log10 probability.
TOKEN_PATTERN = r"(\S+)=\d+ (\d+) (\S+)\t"


def parse_entries(arpa):
    """Parse ARPA text whose words may contain vertical tabs and form feeds."""
    return reference_model.parse_arpa(arpa.replace("\v", "VT").replace("\f", "FF"))


def parse_statistics(messages):
    """Return the fields of each row in the table of n-gram counts and discounts on stderr."""
    table_lines = messages[messages.index("Statistics:") + 1 :]
    return [line.split() for line in table_lines if re.match(r"\d+ [\d/]+ D1=", line)]


def test_lmplz_matches_reference_implementation(cli):
    sentences = [line.split() for line in ["", *make_zipf_lines(3000, 500), ""]]
    text = "\n".join(map(" ".join, sentences)).encode() + b"\n"
    result = cli("lmplz", "--ord=3", "--prune=0", 1, "--discount_f", "-S", "80%", "-T.", stdin=text)
    expected = reference_model.train_kneser_ney(sentences, 3, prune=(0, 1))
    assert (
        reference_model.compute_max_difference(reference_model.parse_arpa(result.stdout), expected)
        < 1e-6
    )
    kept_count, total_count = (
        sum(len(ngram) == 2 for ngram in part)
        for part in (expected, reference_model.count_ngrams(sentences, 2))
    )
    assert parse_statistics(result.messages)[1][:2] == ["2", f"{kept_count}/{total_count}"]


def test_lmplz_matches_recorded_kenlm_model(cli, data_directory):
    result = cli(
        "lmplz", "-o", 3, "--prune", 0, 1, 1, "--text", data_directory / "republic/republic.txt"
    )
    expected = reference_model.parse_arpa(
        (data_directory / "republic/lmplz-prune-0-1-1.arpa").read_text()
    )
    assert (
        reference_model.compute_max_difference(reference_model.parse_arpa(result.stdout), expected)
        < 2e-6
    )


@pytest.fixture(
    params=[
        "-o 1",
        "-o 1 --prune 1 --limit_vocab_file LIST --interpolate_unigrams 0",
        "-o 3 --verbose_header --interpolate_unigrams",
        "-o 6 --prune 0 0 1 --discount_fallback 0.25 0.75",
        "-o 3 --prune 1 --interpolate_unigrams 0",
        "-o 2 --prune 1 2 --vocab_pad 100000",
        "-o 2 --vocab_pad 5",
        "-o 3 --limit_vocab_file LIST",
        "-o 3 --limit_vocab_file LIST --prune 1 1 2 --vocab_pad 9000",
        "-o 3 --skip_symbols",
        "-o 3 --prune 0 --prune 1 --discount_fallback 0.25 --discount_fallback 0.75",
    ]
)
def lmplz_arguments(request, write_file):
    """An `lmplz` command line on `TEXT`. LIST in the flags stands for a vocabulary file."""
    flags = request.param
    word_list_path = write_file(
        "list", " ".join(f"w{i}" for i in range(0, 900, 2)) + "\nw1\0owl w\vx\n"
    )
    symbols = b"<s> w1 <unk> <unk> w2 </s>\n<unk>\n" if "skip" in flags else b""
    command = ["lmplz", "-S", "100M", *flags.replace("LIST", str(word_list_path)).split()]
    if "fallback" not in flags:
        command.append("--discount_fallback")
    return [*command, "--text", write_file("text", symbols + TEXT_BYTES)]


def test_lmplz_output_is_identical_when_trained_on_disk(cli, lmplz_arguments, tmp_path):
    (temp_directory := tmp_path / "spill").mkdir()
    os.utime(temp_directory, (0, 0))
    in_memory = cli(*lmplz_arguments, "-T", temp_directory)
    assert (in_memory.status, temp_directory.stat().st_mtime) == (0, 0)
    with force_external_training(200_000):
        assert cli(*lmplz_arguments, "-T", temp_directory / "prefix") == in_memory
    assert (temp_directory.stat().st_mtime > 0, os.listdir(temp_directory)) == (True, [])


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        ("2", 2048),
        ("5b", 5),
        ("1.5g", 3 << 29),
        (".5T", 1 << 39),
        ("5e1M", 50 << 20),
        ("1E", 1 << 60),
        ("8%", "8%"),
    ],
)
def test_memory_suffixes_are_powers_of_1024(size, expected):
    assert parse_kenlm_arguments(["lmplz", "-o2", "-S", size]).memory == expected


@requires_kenlm_programs
def test_lmplz_flags_match_kenlm(cli, lmplz_arguments):
    actual, kenlm_result = cli(*lmplz_arguments), model_files.run_command(*lmplz_arguments)
    arpa = kenlm_result.stdout.decode(errors="surrogateescape")
    assert (
        reference_model.compute_max_difference(parse_entries(actual.stdout), parse_entries(arpa))
        < 3e-6
    )
    assert actual.stdout.split("\\data\\")[0] == arpa.split("\\data\\")[0]
    expected = parse_statistics(kenlm_result.stderr.decode().splitlines())
    for row, expected_row in zip(parse_statistics(actual.messages), expected, strict=True):
        assert row[:2] == expected_row[:2]
        discounts = [
            [float(cell.split("=")[1]) for cell in cells[2:]] for cells in (row, expected_row)
        ]
        assert discounts[0] == pytest.approx(discounts[1], abs=2e-5)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", {"<unk>": 0.1, "fox": 0.2, "red fox": 0.35}),
        ("0.25 0.5", {"<unk>": 0.05, "red fox": 0.375 + 0.25 * 0.2}),
        ("--vocab_pad 50", {"<unk>": 0.01, "fox": 0.11}),
        ("--interpolate_unigrams 0", {"<unk>": 0.5, "fox": 0.1}),
        ("--limit_vocab_file LIST", {"<unk>": 0.15, "red fox": 0.25 + 0.75 * 0.25, "hen": None}),
    ],
)
def test_lmplz_matches_manually_computed_probs(cli, write_file, flags, expected):
    flags = flags.replace("LIST", str(write_file("list", "\ufeffred owl\r\nfox"))).split()
    result = cli("lmplz", "-o", 2, "--discount_fallback", *flags, stdin=SAMPLE_TEXT.encode())
    probs = {
        " ".join(ngram): 10**prob
        for ngram, (prob, _) in reference_model.parse_arpa(result.stdout).items()
    }
    assert {words: probs.get(words) for words in expected} == pytest.approx(expected)
    assert not any("owl" in words or "<unk> " in words for words in probs)


@pytest.fixture(
    params=[
        ("--arpa m.arpa '' --prune 0", ""),  # NeMo.
        ("- --arpa m.arpa", ""),  # ESPnet.
        ("'' --arpa=m.arpa -T '' --limit_vocab_file '' --interpolate_unigrams ''", ""),
        ("--text text.txt text.txt --arpa m.arpa -- -", ""),
        ("--skip_symbols true --arpa m.arpa", ""),
        ("--prune 0 --arpa m.arpa --pr=1 2", "--prune 0 1 2"),
    ],
    ids=lambda flags: flags[0],
)
def equivalent_commands(request, write_file, tmp_path, monkeypatch):
    """A command line as pipelines write it, which writes m.arpa, and its minimal equivalent."""
    write_file("text.txt", TEXT_BYTES)
    monkeypatch.chdir(tmp_path)
    prefix = "lmplz -S 100M --discount_fallback -o 3"
    return [shlex.split(f"{prefix} {flags}") for flags in request.param]


def test_lmplz_ignores_redundant_arguments(cli, equivalent_commands):
    command, minimal_command = equivalent_commands
    result = cli(*command, stdin=TEXT_BYTES)
    assert result.status == 0
    assert any("is ignored" in line for line in result.messages) == ("true" in command)
    expected = cli(*minimal_command, stdin=TEXT_BYTES).stdout.encode(errors="surrogateescape")
    assert Path("m.arpa").read_bytes() == expected


@requires_kenlm_programs
def test_kenlm_lmplz_ignores_the_same_arguments(equivalent_commands):
    command, minimal_command = equivalent_commands
    model_files.run_command(*command, stdin=TEXT_BYTES)
    assert (
        Path("m.arpa").read_bytes()
        == model_files.run_command(*minimal_command, stdin=TEXT_BYTES).stdout
    )


@pytest.mark.parametrize("flags", ["-t .", "-m 100", "-m100 -t. -T . -S 1G", "-a 22 probing"])
def test_build_binary_ignores_trie_resource_flags(cli, sample_arpa_path, tmp_path, flags):
    assert cli("build_binary", *flags.split(), sample_arpa_path, tmp_path / "actual").messages == [
        "SUCCESS"
    ]
    cli("build_binary", sample_arpa_path, tmp_path / "expected")
    assert (tmp_path / "actual").read_bytes() == (tmp_path / "expected").read_bytes()


def test_lmplz_follows_kenlm_text_conventions(cli):
    def train_arpa(text, *flags):
        return cli("lmplz", "-o", 2, "--discount_fallback", *flags, stdin=text).stdout

    expected = train_arpa(SAMPLE_TEXT.encode())
    assert train_arpa(b"\xef\xbb\xbfred\0fox\r\nred\then") == expected
    assert (
        train_arpa(b"<s> red <unk>\t<unk> fox </s>\nred </s> hen\n", "--skip_symbols") == expected
    )
    assert "\t<s> </s>\n" in train_arpa(b"red\n\n")
    assert "\ta\vb\udcff <s>s\n" in train_arpa(b"a\vb\xff <s>s\n")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("lmplz", "required: -o/--order"),
        ("lmplz -o 2 --text t.txt --arpa out", "order 1, where 3, 1, 0, 0.*--discount_fallback"),
        ("lmplz -o 2 --text symbols.txt --arpa out", "line 2: <unk> is.*--skip_symbols"),
        ("lmplz -o 2 --discount_fallback --arpa out", "stdin: there are no words"),
        ("lmplz -o 2 --discount_fallback 1 2.5", "from 0 to its count"),
        ("lmplz -o 2 --discount_fallback 1 1 1 1", "up to three"),
        ("lmplz -o 2 --prune 1 0", "decrease"),
        ("lmplz -o 2 --vocab_pad 9 --interpolate_unigrams false", "--vocab_pad requires"),
        ("lmplz -o 2 --text t.txt --arpa t.txt", "also an input"),
        ("lmplz -o 2 --limit_vocab_file none", "none: No such file"),
        ("lmplz -o 2 -S lots", "not a size"),
        ("lmplz -o 2 --text t.txt -T none/lm", "none: not a writable directory.*with -T"),
        ("lmplz -o 2 --renumber", "--renumber is not supported"),
        ("lmplz -o 2 --collapse_values", "--collapse_values is not supported"),
        ("lmplz -o 2 --intermediate out", "--intermediate is not supported"),
        ("lmplz -o 2 --text t.txt symbols.txt", "'symbols.txt' names a file.*--text.*--arpa"),
        ("lmplz -o 2 t.txt", "'t.txt' names a file.*--text"),
        ("lmplz -o 2 --text t.txt --text symbols.txt", "--text: .* more than once"),
        ("lmplz -o 2 -S 1G --order 3", "--order: .* more than once"),
        ("lmplz -o 2 --skip_symbols=0", "--skip_symbols: ignored explicit argument"),
        ("lmplz -o 2 --prune 0 -", "--prune: invalid int"),
        ("lmplz -o 2 --sideways", "--sideways"),
        ("lmplz -o 2 --\udcff\x1b", r"--\\udcff\\x1b"),
        ("build_binary -r m.arpa m.arpa out", "-r is not supported"),
        ("build_binary hashed m.arpa out", "an optional `probing`"),
        ("build_binary -p 1 m.arpa out", "-p must be a number above 1"),
        ("build_binary -u 3 m.arpa out", "-u must be"),
        ("build_binary m.arpa m.arpa", "also an input"),
        ("build_binary t.txt out", "not a model"),
        ("build_binary positive.arpa out", "positive log probability.* -i"),
        ("build_binary unmarked.arpa out", "no </s>.*-s"),
        ("build_binary -s orphan.arpa out", "marker that is not among the unigrams"),
        ("query none", "none: No such file"),
        ("query unmarked.arpa", "no </s>"),
        ("query -v 3 m.arpa", "invalid choice"),
    ],
)
def test_invalid_commands_fail_without_changing_files(
    cli, sample_text_path, sample_arpa_path, write_file, tmp_path, monkeypatch, command, message
):
    write_file("symbols.txt", "a\0\nb <unk>\n")
    write_file("positive.arpa", SAMPLE_ARPA.replace("-0.154902", "0.1"))
    write_file("unmarked.arpa", SAMPLE_ARPA.replace("</s>", "z"))
    write_file("orphan.arpa", SAMPLE_ARPA.replace("\t<s>\t", "\tz\t"))
    monkeypatch.chdir(tmp_path)
    original_contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, out, (error, *other_messages) = cli(*command.split())
    assert (status, out, other_messages) == (
        1,
        "",
        ["ERROR"] if command.startswith("build_binary") else [],
    )
    assert re.search(message, error)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == original_contents


def test_build_binary_flags_change_size_and_scores(cli, write_file, tmp_path):
    def build_and_load(arpa, *flags):
        result = cli("build_binary", *flags, write_file("in", arpa), tmp_path / "out", "-w", "mmap")
        assert (result.status, result.stdout, result.messages[-1]) == (0, "", "SUCCESS")
        return kenlm.Model(tmp_path / "out")

    def measure_file_size(*flags):
        build_and_load(SAMPLE_ARPA, *flags)
        return (tmp_path / "out").stat().st_size

    size = measure_file_size("probing")
    size_without_words = measure_file_size("-v")
    sparse_size = measure_file_size("-p", 3)
    model = build_and_load(SAMPLE_ARPA)
    assert list(map(model.score, SAMPLE_ARPA_SENTENCES)) == pytest.approx(SAMPLE_ARPA_SCORES)
    assert (size - size_without_words, sparse_size - size) == (
        len("<unk> <s> </s> x y "),
        # 12 bytes per bucket. -p 3 enlarges the two tables from 7 and 4 buckets to 15 and 9.
        12 * (15 - 7 + 9 - 4),
    )
    assert build_and_load(SAMPLE_ARPA, "-u", "-7").score("q", bos=False, eos=False) == -1
    assert (
        build_and_load(SAMPLE_ARPA.replace("<unk>", "z"), "-u", "-7e0").score(
            "q", bos=False, eos=False
        )
        == -7
    )
    assert build_and_load(SAMPLE_ARPA.replace("-0.154902", "0.1"), "-i").score("x", eos=False) == 0
    unmarked = build_and_load(SAMPLE_ARPA.replace("</s>", "z").replace("<s>", "w"), "-s")
    assert ("</s>" in unmarked, unmarked.score("x")) == (False, pytest.approx(-0.39794 - 1.146128))
    assert tg.load(tmp_path / "out").vocabulary == ("<unk>", "<s>", "</s>", "w", "z", "x", "y")
    assert tg.load(tmp_path / "out").score("x") == pytest.approx(unmarked.score("x"))


@requires_kenlm_programs
@pytest.mark.parametrize("flags", ["", "-v -p 1.01", "-s", "-t . -m 100 -a 22"])
def test_build_binary_output_matches_kenlm(cli, write_file, tmp_path, flags):
    arpa = reference_model.export_arpa_text(
        tg.train(make_zipf_lines(100_000, 10_000), 5, prune=[0, 0, 1])
    )
    path = write_file("m.arpa", arpa.replace("</s>", "end") if flags == "-s" else arpa)
    cli("build_binary", *flags.split(), path, tmp_path / "actual")
    model_files.run_command("build_binary", *flags.split(), path, tmp_path / "expected")
    assert (tmp_path / "actual").read_bytes() == (tmp_path / "expected").read_bytes()


def test_size_estimates_match_file_sizes(cli):
    rows = cli("build_binary", "-q", 5, "-a", 2, ARPA_PATH).messages
    assert rows[:2] == ["Memory estimate for binary LM:", "type        B"]
    # The estimates exclude the file header and the word strings.
    header_bytes = 144
    string_bytes = (
        get_binary_path("trie").stat().st_size - get_binary_path("trie-bare").stat().st_size
    )
    overhead = header_bytes + string_bytes
    for row, layout in [(2, "probing"), (3, "rest"), (4, "trie"), (7, "quantized-array")]:
        assert int(rows[row].split()[1]) + overhead == get_binary_path(layout).stat().st_size


@requires_kenlm_programs
@pytest.mark.parametrize("flags", ["", "-p 2 -q 4 -b 5 -a 3"])
def test_size_estimates_match_kenlm(cli, data_directory, flags):
    for path in (ARPA_PATH, data_directory / "republic/srilm-katz.arpa"):
        arguments = ["build_binary", *flags.split(), path]
        assert (
            cli(*arguments).messages
            == model_files.run_command(*arguments).stderr.decode().splitlines()
        )


def test_query_prints_the_documented_example(cli, write_file):
    unigrams = {"<unk>": -0.90309, "<s>": 0, "</s>": -0.42596874, "a": -0.5351132}
    entries = {
        (word,): (prob, -0.30103 if word in ("<s>", "a") else 0) for word, prob in unigrams.items()
    }
    model = write_file(
        "m", reference_model.format_arpa(entries | {("<s>", "a"): (-0.31951338, 0)}, 2)
    )
    words = "a=3 2 -0.31951338\tz=0 1 -1.20412\t</s>=2 1 -0.42596874\t"
    sentence = "Total: -1.9496022 OOV: 1\n"
    summary = cli("query", "-v", "summary", model, stdin=b"a z\n").stdout
    names, numbers = zip(*(line.split("\t") for line in summary.splitlines()), strict=True)
    assert names == ("Perplexity including OOVs:", "Perplexity excluding OOVs:", "OOVs:", "Tokens:")
    expected = [10 ** (1.9496022 / 3), 10 ** (0.7454821 / 2), 1, 3]
    assert list(map(float, numbers)) == pytest.approx(expected)
    for flags, out in [
        ("", words + sentence + summary),
        ("-b -l lazy -v word -v sentence", words + sentence),
        ("-v word -v 1", sentence + summary),
        ("-v 0 -v word", words + summary),
        ("-n -v word", "a=3 1 -0.5351132\tz=0 1 -1.20412\t"),
    ]:
        for text in (b"a z\n", b"a z", b"\xef\xbb\xbfa z\r\n"):
            assert cli("query", *flags.split(), model, stdin=text).stdout == out
    assert cli("query", model).stdout.split("\n")[::3] == [f"{names[0]}\tNaN", "Tokens:\t0"]


def test_query_scores_match_kenlm_module(cli):
    lines, model = make_zipf_lines(400_000, 60), kenlm.Model(get_binary_path("array"))
    out = cli(
        "query", get_binary_path("array"), stdin="\n".join(lines).encode()
    ).stdout.splitlines()
    assert out[-1] == f"Tokens:\t{400_000 + len(lines)}"
    for line, row in list(zip(lines, out, strict=False))[::50]:
        actual = [
            (word, float(np.float32(prob)), int(length))
            for word, length, prob in re.findall(TOKEN_PATTERN, row)
        ]
        words = zip([*line.split(), "</s>"], model.full_scores(line), strict=True)
        assert actual == [(word, prob, length) for word, (prob, length, _) in words]
        assert np.float32(row.split()[-3]) == model.score(line)


@requires_kenlm_programs
@pytest.mark.parametrize("layout", LAYOUTS)
def test_query_output_matches_kenlm(cli, layout):
    for flags in ([], ["-n"]):
        expected = model_files.run_command(
            "query", *flags, get_binary_path(layout), stdin=QUERY_BYTES
        ).stdout
        actual = cli("query", *flags, get_binary_path(layout), stdin=QUERY_BYTES).stdout
        assert actual.encode(errors="surrogateescape") == expected


def test_shortest_decimals_match_reference():
    def format_reference(value):
        if not math.isfinite(value):
            return {"inf": "inf", "-inf": "-inf", "nan": "NaN"}[str(value)]
        number = Decimal(np.format_float_scientific(value, unique=True)).normalize()
        is_positional = value == 0 or Decimal("1e-6") <= abs(number) < Decimal("1e21")
        return f"{number:f}" if is_positional else f"{number:e}".replace("+", "")

    rng, output = np.random.default_rng(0), np.empty(MAX_NUMBER_BYTES, np.uint8)
    edge_cases = np.float32(
        [0, np.inf, np.nan, *2.0 ** np.arange(-149, 128), *10.0 ** np.arange(-45, 39)]
    )
    scores = np.float32(-rng.exponential(3, 5000)).view(np.uint32)
    patterns = [edge_cases.view(np.uint32) + np.uint32(step) for step in (0, 1, 2**31, 2**32 - 1)]
    bits = np.concatenate([*patterns, scores, rng.integers(2**32, size=5000, dtype=np.uint32)])
    for pattern, value in zip(bits.tolist(), bits.view(np.float32), strict=True):
        assert output[: write_shortest(output, 0, pattern)].tobytes().decode() == format_reference(
            value
        )


@pytest.fixture
def script_directory(tmp_path):
    """A directory with the scripts that installing the `kenlm` distribution would make."""
    project = tomllib.loads((Path(__file__).parents[2] / "drop-in/pyproject.toml").read_text())
    (directory := tmp_path / "bin").mkdir()
    for name, entry in project["project"]["scripts"].items():
        module, function = entry.split(":")
        (directory / name).write_text(
            f"#!{sys.executable}\nimport {module}\n{module}.{function}()\n"
        )
        (directory / name).chmod(0o755)
    return directory


@pytest.mark.process
def test_unbuffered_query_responds_to_each_line(script_directory, sample_arpa_path):
    command, pipe = [script_directory / "query", "-b", "-v", "1", sample_arpa_path], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:
        for sentence, score in zip(SAMPLE_ARPA_SENTENCES, SAMPLE_ARPA_SCORES, strict=True):
            print(sentence, file=process.stdin, flush=True)
            assert float(process.stdout.readline().split()[1]) == pytest.approx(score)
        assert process.communicate()[0].endswith("Tokens:\t9\n")


@requires_kenlm_programs
@pytest.mark.process
def test_shell_pipeline_matches_kenlm_programs(script_directory, data_directory, tmp_path):
    script = """
        lmplz -o 4 -S 200M -T . --prune 0 0 1 < "$1/train.txt" > m.arpa
        build_binary m.arpa m.binary
        query m.binary < "$1/test.txt"
    """
    models, outputs = [], []
    for path in (f"{script_directory}{os.pathsep}{os.environ['PATH']}", os.environ["PATH"]):
        command, env = (
            ["sh", "-ec", script, "sh", data_directory / "austen"],
            os.environ | {"PATH": path},
        )
        result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, check=True)
        assert (b"=== 1/5" in result.stderr) == (path == os.environ["PATH"])
        models.append(reference_model.parse_arpa((tmp_path / "m.arpa").read_text()))
        outputs.append(re.split(r"(?<=\s)(-?\d+\.\d+(?:e-\d+)?)(?=\s)", result.stdout.decode()))
    assert reference_model.compute_max_difference(*models) < 3e-6
    assert outputs[0][::2] == outputs[1][::2]
    np.testing.assert_allclose(*(np.array(output[1::2], float) for output in outputs), 2e-6, 2e-6)

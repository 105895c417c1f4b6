"""Command lines of public speech recipes, against the files that SRILM 1.7.3 wrote for them."""

import csv
import gzip
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import reference_model

SRILM_PROGRAMS = ("ngram-count", "ngram", "compute-best-mix", "change-lm-vocab")
DECIMAL_PATTERN = re.compile(r"(?<![^ (])(-?\d+(?:\.\d+)?(?:e[-+]\d+)?)(?![^ )\n])")


def read_text(path):
    data = Path(path).read_bytes()
    return (gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data).decode()


def assert_text_close(actual, expected, tolerance):
    """Assert that two texts are equal, except for a relative `tolerance` in their numbers."""
    actual_parts, expected_parts = DECIMAL_PATTERN.split(actual), DECIMAL_PATTERN.split(expected)
    assert actual_parts[::2] == expected_parts[::2]
    np.testing.assert_allclose(
        np.array(actual_parts[1::2], float), np.array(expected_parts[1::2], float), tolerance, 1e-9
    )


def assert_models_close(actual, expected):
    """Assert that two ARPA texts have the same header and n-grams, with close values."""
    assert actual.split("\\1-grams:")[0] == expected.split("\\1-grams:")[0]
    actual_entries, expected_entries = map(reference_model.parse_arpa, (actual, expected))
    assert reference_model.compute_max_difference(actual_entries, expected_entries) < 1e-5


@pytest.fixture
def recorded_directory(data_directory):
    """The directory of recorded files, each of which is also linked into the working directory."""
    directory = data_directory / "srilm"
    for path in directory.glob("*.gz"):
        Path(path.name).symlink_to(path)
        Path(path.stem).symlink_to(path)  # Compression is detected from the content.
    return directory


def test_recorded_commands_reproduce_their_output(recorded_directory, cli, subtests):
    with open(recorded_directory / "commands.tsv", newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    rows = [row for row in rows if row["command"].split()[0] in SRILM_PROGRAMS]
    assert len(rows) == 21
    for row in rows:
        expected_paths = {name: Path(name).readlink() for name in row["output"].split()}
        for name in expected_paths:
            Path(name).unlink()
        with subtests.test(row["output"]):
            arguments = shlex.split(row["command"])
            redirection = arguments[-2] if arguments[-2] in (">", ">&") else None
            result = cli(*(arguments[:-2] if redirection else arguments))
            assert result.status == 0
            if redirection:
                stderr_lines = result.messages if redirection == ">&" else []
                Path(arguments[-1]).write_text("\n".join([*stderr_lines, result.stdout]))
            for name, expected_path in expected_paths.items():
                actual, expected = read_text(name), read_text(expected_path)
                if "\\data\\" in expected:
                    assert_models_close(actual, expected)
                else:
                    assert_text_close(actual, expected, tolerance=1e-5)
        for name, expected_path in expected_paths.items():  # Later commands read SRILM's files.
            Path(name).unlink(missing_ok=True)
            Path(name).symlink_to(expected_path)


@pytest.mark.parametrize(
    ("flags", "name"), [("", "srilm-katz.arpa"), ("-prune 1e-5", "srilm-katz-pruned.arpa")]
)
def test_default_method_matches_srilm(data_directory, cli, flags, name):
    directory = data_directory / "republic"
    result = cli("ngram-count", "-text", directory / "republic.txt", "-lm", "-", *flags.split())
    assert_models_close(result.stdout, read_text(directory / name))


def test_kaldi_compiles_a_model_with_its_unknown_word(recorded_directory, run_srilm):
    kaldilm = pytest.importorskip("kaldilm")
    run_srilm(
        "ngram-count -text train.txt -order 4 -vocab wordlist -unk -map-unk <UNK> -kndiscount "
        "-lm model.arpa -write-vocab vocabulary"
    )
    words = ["<eps>", *Path("vocabulary").read_text().split(), "#0"]
    Path("symbols").write_text("".join(f"{word} {index}\n" for index, word in enumerate(words)))
    fst_text = kaldilm.arpa2fst(
        "model.arpa", disambig_symbol="#0", read_symbol_table="symbols", max_order=4
    )
    arc_labels = [fields[2] for fields in map(str.split, fst_text.splitlines()) if len(fields) > 3]
    entries = reference_model.parse_arpa(read_text("model.arpa"))
    unk_ngram_count = sum(ngram[-1] == "<UNK>" for ngram in entries)
    assert arc_labels.count(str(words.index("<UNK>"))) == unk_ngram_count > 100

"""Parsing the memory limit, and checking that entire processes stay within it."""

import os
import re
import signal
import subprocess
import time
from functools import partial

import numpy as np
import pytest
from measuring import TALLYGRAM, measure_command
from processes import make_random_text

import tallygram as tg
from tallygram.execution import limits, memory
from tallygram.lm.training import memory_estimates

LIMIT_MEGABYTES = 170  # Training in memory on any of these texts exceeds this.


def make_genome(letter_count):
    return np.random.default_rng(0).choice(np.frombuffer(b"ACGT", np.uint8), letter_count).tobytes()


@pytest.mark.process
@pytest.mark.parametrize(
    ("make_text", "command"),
    [
        (lambda: make_random_text(1_500_000, 20_000), "train --order 4 -o m.bin --prune 0 0 0 1"),
        (lambda: make_random_text(1_500_000, 20_000), "train --order 3 -o m.arpa --method deleted"),
        (lambda: make_random_text(2_000_000, 20_000), "count --order 3 -o counts.txt"),
        (lambda: b"one line and no other\n" * 1_000_000, "train --order 6 -o m.tgm"),
        (lambda: make_genome(5_000_000), "train --order 11 --tokenizer chars -o m.tgm"),
    ],
    ids=["bin", "arpa", "count", "one line repeated", "a genome on one line"],
)
def test_peak_memory_stays_within_the_limit(make_text, command, write_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (spill_directory := tmp_path / "spill").mkdir()
    os.utime(spill_directory, (0, 0))
    name, *options = command.split()
    options += ["--memory", f"{LIMIT_MEGABYTES}M", "--temp-dir", spill_directory]
    text = write_file("text", make_text())
    peak_megabytes = measure_command([*TALLYGRAM, name, "-", *options], text).megabytes
    # The peak may be that of the subprocess that compiled the kernels.
    if peak_megabytes > LIMIT_MEGABYTES:
        peak_megabytes = measure_command([*TALLYGRAM, name, "-", *options], text).megabytes
    assert peak_megabytes <= LIMIT_MEGABYTES
    assert spill_directory.stat().st_mtime > 0
    assert not os.listdir(spill_directory)


@pytest.mark.process
def test_large_vocabulary_error_suggests_a_sufficient_limit(write_file, tmp_path):
    text = write_file("text", make_random_text(700_000, 900_000))
    command = [*TALLYGRAM, "train", text, "--order", "2", "-o", tmp_path / "m.tgm", "--memory"]
    result = subprocess.run([*command, "130M"], capture_output=True, text=True)
    match = re.search(r"vocabulary of about (.*),000 words. Pass --memory (\d+)M", result.stderr)
    assert (result.returncode, os.listdir(tmp_path)) == (1, ["text"])
    assert int(match[1]) == pytest.approx(len(set(text.read_bytes().split())) / 1000, rel=0.05)
    assert measure_command([*command, f"{match[2]}M"]).megabytes <= int(match[2])


@pytest.mark.process
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_signal_preserves_the_existing_model(signal_number, write_file, tmp_path):
    text, output = (
        write_file("text", make_random_text(1_500_000, 20_000)),
        write_file("m.arpa", "old"),
    )
    options = ["-o", output, "--memory", f"{LIMIT_MEGABYTES}M", "--temp-dir", tmp_path]
    trigger_pattern = (
        ".tallygram-*.tmp" if signal_number == signal.SIGKILL else "tallygram-*/rows-*/0"
    )
    # A job that a shell starts in the background inherits an ignored SIGINT.
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        [*TALLYGRAM, "train", text, *options], preexec_fn=restore_sigint
    ) as process:
        while process.poll() is None and not has_matching_path(tmp_path, trigger_pattern):
            time.sleep(0.002)
        process.send_signal(signal_number)
    assert process.returncode in (128 + signal_number, -signal_number)
    assert output.read_text() == "old"
    assert signal_number == signal.SIGKILL or sorted(tmp_path.iterdir()) == [output, text]


def has_matching_path(directory, pattern):
    try:
        return any(directory.glob(pattern))
    except FileNotFoundError:
        return False


@pytest.fixture
def make_memory_limit(monkeypatch):
    """A function that returns a limit with about `megabytes` available, ignoring pytest's usage."""
    monkeypatch.setattr(limits, "get_resident_bytes", lambda: 0)
    return lambda megabytes: (megabytes + 20) * 10**6


def test_oversized_in_memory_input_is_rejected_with_a_suggested_limit(
    make_memory_limit, write_file, monkeypatch
):
    monkeypatch.setitem(memory_estimates.LINE_SPLIT_PATTERNS, "whitespace", None)
    with pytest.raises(tg.OptionError, match=r"a line of 4 MB in .*long.txt.* --memory \d+M"):
        tg.train(write_file("long.txt", "ab " * 1_300_000), memory=make_memory_limit(30))
    with pytest.raises(tg.OptionError, match=r"these count files. Pass --memory \d+M"):
        tg.train(
            write_file("counts.txt", "</s>\t1\n" + "a\t1\n" * 400_000),
            1,
            memory=make_memory_limit(30),
        )
    with pytest.raises(tg.OptionError, match=r"dev.txt, which is held in memory. Pass"):
        tg.train(["a"], dev=write_file("dev.txt", "a b\n" * 800_000), memory=make_memory_limit(30))


@pytest.mark.parametrize(
    ("size", "expected"),
    [("500M", 5e8), ("2g", 2e9), ("1.5 GB", 1.5e9), ("2GiB", 2**31), (10**9, 1e9), ("25%", 250)],
)
def test_parse_size(size, expected, monkeypatch):
    monkeypatch.setattr(memory, "get_allocatable_bytes", lambda: 1000)
    assert memory.parse_size(size) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"memory": size}, "a size such as") for size in ("", "lots", 0, -1, "0G", True, "1Q")),
        ({"memory": 500}, "limit of 0 MB.* Pass --memory"),
        ({"temp_dir": "absent"}, "absent: not a writable directory"),
    ],
    ids=str,
)
def test_invalid_options_are_rejected(options, message, make_memory_limit):
    with pytest.raises(tg.TallygramError, match=message):
        tg.train(["a b"], **options)

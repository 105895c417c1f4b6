"""Process-level behaviour: the kernel cache, locales, pipes, signals, limits and terminals."""

import errno
import io
import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from measuring import measure_command
from processes import SINGLE_KERNEL_PROGRAM, make_random_text, run_python
from samples import SAMPLE_ARPA, SAMPLE_ARPA_SCORES, SAMPLE_TEXT, make_zipf_lines

import tallygram as tg
from tallygram.cli.main import main
from tallygram.files import writing
from tallygram.kernels import cache

pytestmark = pytest.mark.process

COMMAND = [sys.executable, "-m", "tallygram"]


def run_tallygram(*arguments, env=None, **options):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        capture_output=True,
        encoding="utf-8",
        env=os.environ | (env or {}),
        timeout=300,
        **options,
    )


def test_kernels_are_compiled_only_on_a_cache_miss(tmp_path):
    """The program prints a kernel's result, and whether Numba was imported to compile it."""
    env = {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_DISABLE_JIT": "1"}
    with ThreadPoolExecutor(3) as pool:  # Three processes race to fill the cache.
        first_runs = list(pool.map(run_python, [SINGLE_KERNEL_PROGRAM.format(0)] * 3, [env] * 3))
    outcomes = {(first_run.stdout, first_run.stderr.count("\n")) for first_run in first_runs}
    assert outcomes - {("[8, 7] False\n", 0)} == {("[8, 7] True\n", 1)}
    later_run = run_python(SINGLE_KERNEL_PROGRAM.format(0), env)
    assert (later_run.stdout, later_run.stderr) == ("[8, 7] False\n", "")

    (cache_path,) = (path for path in tmp_path.rglob("*") if path.is_file())
    cache_path.write_bytes(cache_path.read_bytes()[:-50])
    assert run_python(SINGLE_KERNEL_PROGRAM.format(0), env).stdout == "[8, 7] True\n"


def test_read_only_install_uses_the_user_cache(tmp_path):
    """A regular file named `__pycache__` makes that cache unwritable, even for root."""
    package = tmp_path / "site" / "tallygram"
    shutil.copytree(Path(tg.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "__pycache__").touch()

    def run_with_home(home):
        env = {"PYTHONPATH": str(package.parent), "NUMBA_CACHE_DIR": str(package / "__pycache__")}
        return run_python(
            SINGLE_KERNEL_PROGRAM.format(0), env | {"HOME": str(home), "XDG_CACHE_HOME": str(home)}
        )

    uncached_run = run_with_home(package / "__pycache__")
    assert (uncached_run.stdout, "No cache directory" in uncached_run.stderr) == (
        "[8, 7] True\n",
        True,
    )
    assert [run_with_home(tmp_path).stdout for _ in range(2)] == ["[8, 7] True\n", "[8, 7] False\n"]
    with open(package / "errors.py", "a") as file:
        file.write("# Any change to the source makes the cache stale.\n")
    assert run_with_home(tmp_path).stdout == "[8, 7] True\n"


def test_code_is_never_cached_in_the_current_directory(monkeypatch):
    """Without a home directory, some versions of platformdirs do not expand `~`."""
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setattr(cache, "user_cache_dir", lambda *_, **__: "~/.cache/tallygram")
    assert [Path(entry.parent).name for entry in cache._iterate_cache_directories()] == [
        "__pycache__"
    ]


def test_bounds_checking_catches_a_bad_index(tmp_path):
    env = {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_BOUNDSCHECK": "1"}
    assert "IndexError: remap_ids" in run_python(SINGLE_KERNEL_PROGRAM.format(2), env).stderr


def test_help_does_not_import_numpy_rich_or_llvmlite():
    code = "import sys, tallygram.cli.main; print({'numpy', 'rich', 'llvmlite'} & {*sys.modules})"
    assert run_python(code).stdout == "set()\n"
    assert "perplexity" in run_tallygram("--help").stdout


def test_output_is_utf8_in_the_c_locale(write_file):
    env = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    model = write_file("m", SAMPLE_ARPA.replace("x", "ž"))
    rows = json.loads(
        run_tallygram("score", model, "-", "--words", "--json", env=env, input="ž y").stdout
    )
    assert rows[0]["word"] == "ž"
    assert sum(row["log10_prob"] for row in rows) == pytest.approx(SAMPLE_ARPA_SCORES[0], abs=2e-6)


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize(
    ("command", "status"),
    [("score m.arpa t.txt", 141), ("--help", 0), ("--version", 0), ("lmplz --help", 0)],
)
def test_closed_pipe_prints_no_error(
    sample_arpa_path, sample_text_path, tmp_path, monkeypatch, command, status, unbuffered
):
    monkeypatch.setenv("PYTHONUNBUFFERED", unbuffered)
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run(
        [*COMMAND, *command.split()], cwd=tmp_path, stdout=writer, stderr=subprocess.PIPE, text=True
    )
    os.close(writer)
    assert result.returncode == status
    assert all(line.startswith("tallygram: ") for line in result.stderr.splitlines())
    assert "error" not in result.stderr


class ClosedPipe(io.RawIOBase):
    def __init__(self, error_number=errno.EPIPE):
        self.error_number = error_number

    def writable(self):
        return True

    def write(self, data):
        raise OSError(self.error_number, os.strerror(self.error_number))


@pytest.mark.parametrize(
    "command",
    [
        "train t.txt -o -",
        "train t.txt -o m.tgm",
        "perplexity m.arpa t.txt --allow-all-unknown",
        "score m.arpa t.txt --words",
        "count t.txt",
        "count t.txt --summary",
        "split t.txt --shares 1 0 0",
        "compare t.txt --test u.txt --methods katz --orders 1",
        "predict m.arpa x",
        "generate m.arpa",
        "mix m.arpa m.arpa -o m.tgm",
        "prune m.arpa -o -",
        "filter m.arpa t.txt -o - --output-format jsonl",
        "convert m.arpa -o - --format kenlm",
        "inspect m.arpa --vocabulary",
        "binomial 9 0.5 --exactly 2",
        "estimate 2 9 --json",
        "test 2 9 --below 0.5",
        "evaluate accuracy t.txt t.txt",
        "lmplz -o 2 --discount_fallback --text t.txt",
        "query m.arpa",
    ],
)
def test_every_command_stops_at_a_closed_pipe(
    cli, sample_arpa_path, sample_text_path, write_file, monkeypatch, command
):
    monkeypatch.chdir(write_file("u.txt", "fox red\nhen\n").parent)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(ClosedPipe()))
    result = cli(*command.split())
    assert (result.status, [line for line in result.messages if "error" in line]) == (141, [])


def test_einval_is_a_closed_pipe_on_windows(sample_arpa_path, monkeypatch):
    monkeypatch.setattr(writing, "_IS_WINDOWS", True)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(ClosedPipe(errno.EINVAL)))
    assert main(["inspect", str(sample_arpa_path)]) == 141


def test_input_is_protected_on_a_file_system_without_inode_numbers(
    cli, sample_text_path, write_file, monkeypatch
):
    original_stat, output = os.stat, write_file("old.arpa", "")

    def stat_without_inode(*arguments, **options):
        status = original_stat(*arguments, **options)
        return os.stat_result((status.st_mode, 0, *status[2:]))

    monkeypatch.setattr(os, "stat", stat_without_inode)
    assert cli("train", sample_text_path, "-o", output).status == 0
    assert "also an input" in cli("train", sample_text_path, "-o", sample_text_path).messages[0]


def test_command_succeeds_with_a_closed_stderr(sample_text_path, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stderr", io.TextIOWrapper(ClosedPipe()))
    # Training on this small text writes a warning to stderr.
    assert main(["train", str(sample_text_path), "-o", str(tmp_path / "m")]) == 0
    assert tg.load(tmp_path / "m").order == 3


def test_lmplz_respects_its_memory_limit(write_file, tmp_path):
    """Training on this text in memory takes over 300 MB."""
    text = write_file("text", make_random_text(1_500_000, 20_000))
    command = [*COMMAND, "lmplz", "-o", 6, "--discount_fallback", "-T", tmp_path, "-S", "1"]
    command += ["--prune", 0, 1, "--arpa", tmp_path / "m.arpa"]
    # Two attempts, since compilation may raise the first run's peak.
    peak_megabytes = (measure_command(command, text).megabytes for _ in range(2))
    assert any(peak < 230 for peak in peak_megabytes)
    assert tg.load(tmp_path / "m.arpa").ngram_counts[0] == 20_002


def test_lmplz_vocabulary_may_exceed_the_memory_limit(cli, write_file):
    text = "".join(f"w{index} a\n" for index in range(500_000)).encode()
    result = cli("lmplz", "-o", 1, "--discount_fallback", "-S", "1M", "--prune", 1, stdin=text)
    assert (result.status, result.messages[0]) == (0, "Unigram tokens 1000000 types 500004")


@pytest.mark.parametrize("name", ["old.tgm", "old.arpa", "old.arpa.gz"])
def test_full_disk_preserves_the_existing_output(write_file, tmp_path, name):
    resource = pytest.importorskip("resource")
    text = write_file("t", "\n".join(make_zipf_lines(200_000, 5000)))
    old_path = write_file(name, "the old model")
    file_size_limits = (200_000, 200_000)
    result = run_tallygram(
        "train",
        text,
        "-o",
        old_path,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, file_size_limits),
    )
    assert result.returncode == 1
    assert f"cannot write in {tmp_path}" in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr
    assert (old_path.read_text(), set(tmp_path.iterdir())) == ("the old model", {text, old_path})


def test_redirections_cannot_destroy_an_input(sample_text_path, sample_arpa_path):
    with open(sample_text_path) as file:
        assert (
            "also an input"
            in run_tallygram("train", "-", "-o", sample_text_path, stdin=file).stderr
        )
    with open(sample_text_path, "a") as file:
        result = subprocess.run(
            [*COMMAND, "score", sample_arpa_path, sample_text_path],
            stdout=file,
            stderr=subprocess.PIPE,
        )
    assert (result.returncode, sample_text_path.read_text()) == (1, SAMPLE_TEXT)


def test_scoring_memory_does_not_grow_with_input_size(sample_arpa_path, write_file):
    def measure_peak_kilobytes(line_count):
        command = [
            *COMMAND,
            "score",
            str(sample_arpa_path),
            str(write_file("t", "x y x q y\n" * line_count)),
        ]
        code = (
            "import resource, subprocess;"
            f"subprocess.run({command}, stdout=subprocess.DEVNULL, check=True);"
            "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
        )
        return int(run_python(code).stdout)

    measure_peak_kilobytes(1)  # Warm the cache: compilation would raise the peak.
    assert measure_peak_kilobytes(10_000_000) < 1.3 * measure_peak_kilobytes(1_000_000)


def test_a_terminal_shows_progress(tmp_path):
    pty = pytest.importorskip("pty")
    controller, terminal = pty.openpty()
    command = [*COMMAND, "train", "-", "-o", tmp_path / "m"]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": terminal}
    with subprocess.Popen(command, env=os.environ | {"TERM": "xterm"}, **options) as process:
        os.close(terminal)
        terminal_output = b""
        # The progress bar appears while the process waits for input.
        while b"Reading stdin" not in terminal_output:
            terminal_output += os.read(controller, 1000)
        process.stdin.write(SAMPLE_TEXT.encode())
        process.stdin.close()
        with suppress(OSError):
            while chunk := os.read(controller, 1000):
                terminal_output += chunk
    os.close(controller)
    assert process.returncode == 0
    hide_cursor, show_cursor = b"\x1b[?25l", b"\x1b[?25h"
    assert terminal_output.rfind(show_cursor) > terminal_output.rfind(hide_cursor) >= 0


@pytest.mark.parametrize("path", ["/dev/stdout", "/dev/fd/1", "/dev/stderr"])
def test_redirected_stream_is_appended_to(sample_text_path, write_file, path):
    log = write_file("log", "earlier\n")
    with open(log, "a") as file:
        command = [*COMMAND, "train", sample_text_path, "--format", "arpa", "-o", path]
        subprocess.run(command, stdout=file, stderr=file, check=True)
    assert log.read_text().startswith("earlier\n")
    assert "\\end\\" in log.read_text()


@pytest.mark.parametrize(("descriptor", "status"), [(0, 1), (1, 1), (2, 0)])
def test_closed_standard_streams_cause_no_traceback(sample_arpa_path, descriptor, status):
    result = run_tallygram(
        "score", sample_arpa_path, "-", input="q\n", preexec_fn=lambda: os.close(descriptor)
    )
    assert (result.returncode, "Traceback" in result.stderr) == (status, False)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_while_compiling_stops_cleanly(sample_text_path, tmp_path, name):
    signal_number = getattr(signal, name)
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    with subprocess.Popen(
        [*COMMAND, "train", sample_text_path, "-o", tmp_path / "m"],
        stderr=subprocess.PIPE,
        env=env,
        # A background job would inherit SIG_IGN for some of these signals.
        preexec_fn=lambda: signal.signal(signal_number, signal.SIG_DFL),
    ) as process:
        assert b"compiling" in process.stderr.readline()
        process.send_signal(signal_number)
        status = -signal_number if name == "SIGINT" else 128 + signal_number  # SIGINT is re-raised.
        assert (process.stderr.read(), process.wait()) == (b"", status)
    assert not (tmp_path / "m").exists()

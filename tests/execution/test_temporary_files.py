"""Temporary directories are removed even if a signal arrives during their removal."""

import os
import signal
import subprocess
import sys

import pytest

pytestmark = [pytest.mark.process, pytest.mark.skipif(os.name != "posix", reason="sends signals")]

# The command is replaced by one that creates and removes temporary files. Each deletion of a file
# sends the signal again.
PROGRAM = """
import os, signal, sys
from tallygram.cli import main
from tallygram.execution.spill_files import SpillDirectory

parent, signal_number, scenario = sys.argv[1], int(sys.argv[2]), sys.argv[3]
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
unlink = os.unlink

def signal_and_unlink(*arguments, **options):
    os.kill(os.getpid(), signal_number)
    unlink(*arguments, **options)

def run_command(arguments):
    spill = SpillDirectory(parent)
    files = spill.create_files("rows")
    for index in range(20):
        open(files.get_path(index), "w").close()
    os.unlink = signal_and_unlink
    if scenario == "second signal":
        signal.raise_signal(signal_number)
    spill.remove()
    return 0

main.main = run_command
run_command([]) if scenario == "library" else main.run()
"""


@pytest.mark.parametrize("scenario", ["first signal", "second signal"])
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGINT"])
def test_directory_is_removed_despite_signals(tmp_path, name, scenario):
    signal_number = getattr(signal, name)
    result = subprocess.run([sys.executable, "-c", PROGRAM, tmp_path, str(signal_number), scenario])
    assert result.returncode == (-signal_number if name == "SIGINT" else 128 + signal_number)
    assert not list(tmp_path.iterdir())


def test_library_removes_directory_despite_keyboard_interrupt(tmp_path):
    program = PROGRAM.replace("    os.kill(", "    os.unlink = unlink\n    os.kill(")
    command = [sys.executable, "-c", program, tmp_path, str(signal.SIGINT), "library"]
    assert b"KeyboardInterrupt" in subprocess.run(command, capture_output=True).stderr
    assert not list(tmp_path.iterdir())

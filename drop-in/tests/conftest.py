"""These tests run where this distribution and one client are installed. `.ci/clients` does that.

TALLYGRAM_PEER_PYTHON names an interpreter that has the same client and KenLM's own module.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def austen():
    return Path(os.environ["TALLYGRAM_DATA"]) / "austen"


@pytest.fixture(scope="session")
def build_model():
    """Make an ARPA and a binary file with the programs that this distribution installs."""

    def build_files(text, directory):
        programs, arpa, binary = (
            Path(sys.executable).parent,
            directory / "m.arpa",
            directory / "m.bin",
        )
        lmplz = [programs / "lmplz", "-o", "4", "--discount_fallback", "--text", text]
        subprocess.run([*lmplz, "--arpa", arpa], check=True)
        subprocess.run([programs / "build_binary", arpa, binary], check=True)
        return arpa, binary

    return build_files


@pytest.fixture(scope="session")
def run_with_both_modules():
    """Run a client's script with tallygram's module and with KenLM's. Return both JSON outputs."""

    def run_script(script, *arguments, **variables):
        results = []
        for interpreter in (sys.executable, os.environ["TALLYGRAM_PEER_PYTHON"]):
            command = [interpreter, Path(__file__).parent / script, *arguments]
            results.append(json.loads(subprocess.check_output(command, env=os.environ | variables)))
        assert [result.pop("module") for result in results] == ["tallygram.kenlm", "kenlm"]
        return results

    return run_script

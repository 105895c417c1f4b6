"""Fixtures for the tests of SRILM's commands, which run in a temporary working directory."""

import shlex

import pytest
import reference_model


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_srilm(cli):
    """A function that runs a command line, asserts that it succeeds, and returns its stdout."""

    def run_command(command_line, stdin=""):
        result = cli(*shlex.split(command_line), stdin=stdin.encode(errors="surrogateescape"))
        assert result.status == 0, result.messages
        return result.stdout

    return run_command


@pytest.fixture
def run_to_entries(run_srilm):
    """Like `run_srilm`, but parse stdout as an ARPA file: n-grams to pairs of log10 values."""
    return lambda *arguments, **keywords: reference_model.parse_arpa(
        run_srilm(*arguments, **keywords)
    )

"""Fixtures and Hypothesis settings shared by all tests."""

import io
import os
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings
from samples import SAMPLE_ARPA, SAMPLE_TEXT

from tallygram.cli.main import main

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=100,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Fail skipped tests if `TALLYGRAM_NO_SKIPS` is set: CI has all data and installable peers."""
    report = yield
    is_permitted = "lmplz is not on PATH" in str(report.longrepr)  # No registry packages it.
    if report.skipped and os.environ.get("TALLYGRAM_NO_SKIPS") and not is_permitted:
        report.outcome = "failed"
    return report


@pytest.fixture(scope="session")
def data_directory():
    """The directory of real corpora. A test that uses it is skipped if it is not configured."""
    if "TALLYGRAM_DATA" not in os.environ:
        pytest.skip("TALLYGRAM_DATA does not name the directory of real data")
    return Path(os.environ["TALLYGRAM_DATA"])


@pytest.fixture
def write_file(tmp_path):
    """A function that writes a string or bytes to a named temporary file, and returns its path."""

    def write_content(name, content):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_content


@pytest.fixture
def sample_text_path(write_file):
    """The path of a file that contains `SAMPLE_TEXT`."""
    return write_file("t.txt", SAMPLE_TEXT)


@pytest.fixture
def sample_arpa_path(write_file):
    """The path of a file that contains `SAMPLE_ARPA`."""
    return write_file("m.arpa", SAMPLE_ARPA)


@pytest.fixture(scope="module")  # Playwright occupies the thread's event loop, which Dask needs.
def browser():
    """A function that opens a file in Chromium, and asserts no other request or console message."""
    playwright = pytest.importorskip("playwright.sync_api")
    if not (executable_path := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        chromium = driver.chromium.launch(executable_path=executable_path)

        def open_file(path):
            page, events = chromium.new_page(), []
            page.on("request", lambda request: events.append(request.url))
            page.on("console", lambda message: events.append(message.text))
            page.goto(path.as_uri())
            assert events == [path.as_uri()]
            return page

        yield open_file
        chromium.close()


class CommandResult(NamedTuple):
    status: int  # The exit status.
    stdout: str
    messages: list[str]  # The lines of stderr, except for compilation messages.


@pytest.fixture
def cli(capsysbinary, monkeypatch):
    """A function that runs a command line in this process, and returns a `CommandResult`."""

    def run_command(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as system_exit:
            status = system_exit.code
        stdout, stderr = capsysbinary.readouterr()
        messages = [line for line in stderr.decode().splitlines() if "compiling" not in line]
        return CommandResult(status, stdout.decode(errors="surrogateescape"), messages)

    return run_command

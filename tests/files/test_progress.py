"""The `progress` argument: callbacks, the progress bar, and isolation between calls."""

import gzip
import io
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import tallygram as tg
from tallygram.files import progress_bar
from tallygram.files.progress import report_progress, track_task


class ProgressRecorder:
    def __init__(self):
        self.reports = []

    def __call__(self, label, completed, total):
        self.reports.append((label, completed, total))

    @property
    def labels(self):
        return {label for label, _, _ in self.reports}


class MockTerminal(io.StringIO):
    def isatty(self):
        return True


def wait_until(predicate, timeout_seconds=30):
    deadline = time.monotonic() + timeout_seconds
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_callback_receives_cumulative_counts():
    with report_progress(recorder := ProgressRecorder()), track_task("Counting", 5) as advance:
        advance(2)
        advance(3)
    with track_task("After the block", 1) as advance:
        advance(1)
    assert recorder.reports == [("Counting", 0, 5), ("Counting", 2, 5), ("Counting", 5, 5)]


def test_nested_progress_false_still_reports_to_the_outer_callback():
    with (
        report_progress(recorder := ProgressRecorder()),
        report_progress(False),
        track_task("Inner"),
    ):
        pass
    assert recorder.reports == [("Inner", 0, None)]


def test_concurrent_calls_report_only_to_their_callbacks():
    barrier = threading.Barrier(2, timeout=30)

    def record_labels(label):
        with report_progress(recorder := ProgressRecorder()):
            barrier.wait()
            with track_task(label):
                barrier.wait()
        return recorder.labels

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(record_labels, ["a", "b"])) == [{"a"}, {"b"}]


def test_callback_may_call_the_library(sample_arpa_path):
    orders = []
    with (
        report_progress(lambda *_: orders.append(tg.load(sample_arpa_path).order)),
        track_task("Outer"),
    ):
        pass
    assert orders == [2]


@pytest.mark.parametrize("error_class", [RuntimeError, OSError])
def test_callback_exception_propagates_unchanged(write_file, error_class):
    def raise_after_start(label, completed, total):
        if completed:
            raise error_class("cancelled")

    path = write_file("text.gz", gzip.compress(b"red fox\n"))
    with pytest.raises(error_class, match=r"^cancelled$"), report_progress(raise_after_start):
        tg.train(path)


def test_progress_true_draws_a_bar_on_a_terminal_and_stops_its_thread(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := MockTerminal())
    monkeypatch.setattr(progress_bar, "_INITIAL_DELAY_SECONDS", 0)
    threads_before = set(threading.enumerate())
    with report_progress(True), track_task("Counting\x07", 2) as advance:
        advance(1)
        wait_until(lambda: "50%" in terminal.getvalue())
    assert r"Counting\x07" in terminal.getvalue()
    assert set(threading.enumerate()) <= threads_before


@pytest.mark.parametrize("value", [None, 1, "yes"])
def test_invalid_value_is_rejected(value):
    with pytest.raises(tg.OptionError, match="progress must be"), report_progress(value):
        pass


def test_load_reports_reading(sample_arpa_path):
    tg.load(sample_arpa_path, progress=(recorder := ProgressRecorder()))
    assert "Reading m.arpa" in recorder.labels

"""Levenshtein distances of pairs of sequences. Long computations run in a child process.

RapidFuzz cannot be interrupted within a pair, but a child process can be killed. The child runs
this file as a script, so it imports nothing from tallygram.
"""

import os
import pickle
import sys
from collections.abc import Sequence
from contextlib import suppress
from operator import mul
from threading import Event
from typing import Any, Literal, cast
lazy import subprocess

from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cpdist

EDIT_OPERATIONS = ("replace", "delete", "insert")  # RapidFuzz's names.

# The maximum total of dynamic programming cells that this process computes, which takes about half
# a second. Larger inputs use a child process.
_MAX_IN_PROCESS_CELLS = 10**10
_ALIGNMENT_COST_FACTOR = 4  # An alignment takes about this many times as long as a distance.
_SCORE_HINT = 64  # The expected distance. RapidFuzz first searches a diagonal band this wide.
_POLL_SECONDS = 0.05


def compute_distances(
    references: Sequence[Any], hypotheses: Sequence[Any], cancelled: Event
) -> Sequence[int]:
    """Return the edit distance of each reference and its hypothesis.

    Raises InterruptedError if `cancelled` is set while a child process is computing them, and
    ChildProcessError if that process fails.
    """
    if _count_cells(references, hypotheses) > _MAX_IN_PROCESS_CELLS:
        return _call_in_child_process("distances", references, hypotheses, cancelled)
    distances = cpdist(references, hypotheses, scorer=Levenshtein.distance, score_hint=_SCORE_HINT)
    return cast(Sequence[int], distances)


def list_edits(references: Sequence[Any], hypotheses: Sequence[Any], cancelled: Event) -> list[int]:
    """Return a minimal list of edits for all pairs, in text order.

    Each edit is three consecutive integers: the pair's index, the operation's index in
    `EDIT_OPERATIONS`, and the position in the reference. The exceptions are the same as for
    `compute_distances`.
    """
    if _count_cells(references, hypotheses) * _ALIGNMENT_COST_FACTOR <= _MAX_IN_PROCESS_CELLS:
        return _compute_edits(references, hypotheses)
    return _call_in_child_process("edits", references, hypotheses, cancelled)


def _count_cells(references: Sequence[Any], hypotheses: Sequence[Any]) -> int:
    return int(sum(map(mul, map(len, references), map(len, hypotheses), strict=True)))


def _compute_edits(references: Sequence[Any], hypotheses: Sequence[Any]) -> list[int]:
    edits: list[int] = []
    for pair_index, pair in enumerate(zip(references, hypotheses, strict=True)):
        for operation, reference_position, *_ in Levenshtein.editops(*pair).as_list():
            edits += pair_index, EDIT_OPERATIONS.index(operation), reference_position
    return edits


def _call_in_child_process(
    result_kind: Literal["distances", "edits"],
    references: Sequence[Any],
    hypotheses: Sequence[Any],
    cancelled: Event,
) -> list[int]:
    command = [sys.executable, "-P", __file__]
    request: bytes | None = pickle.dumps((result_kind, references, hypotheses))
    pipe = subprocess.PIPE
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=pipe, env=environment
    ) as process:
        try:
            while not cancelled.is_set():
                with suppress(subprocess.TimeoutExpired):
                    response, _ = process.communicate(request, _POLL_SECONDS)
                    break
                request = None  # `communicate` accepts input only on its first call.
        finally:
            process.kill()
            process.wait()
    if cancelled.is_set():
        raise InterruptedError("The edit distance computation was cancelled.")
    if process.returncode:
        raise ChildProcessError(f"The edit distance process exited with {process.returncode}.")
    return list(pickle.loads(response))


def _run_child() -> None:
    """Read a pickled request from stdin and write the response, without importing NumPy."""
    result_kind, references, hypotheses = pickle.load(sys.stdin.buffer)
    if result_kind == "edits":
        response = _compute_edits(references, hypotheses)
    else:
        pairs = zip(references, hypotheses, strict=True)
        response = [Levenshtein.distance(*pair, score_hint=_SCORE_HINT) for pair in pairs]
    pickle.dump(response, sys.stdout.buffer)


if __name__ == "__main__":
    _run_child()

"""KenLM's module and other peers, run in a subprocess of the interpreter TALLYGRAM_PEER_PYTHON.

Expressions are timed inside that process, so their times exclude start-up and communication.
"""

import os
import pickle
import subprocess
import sys

from measuring import Cost

SCORE_LOOP = "[model.score(line) for line in lines]"

_KENLM_IMPORT = """
import sys, kenlm

if kenlm.Model.__module__ != "kenlm":
    sys.exit("TALLYGRAM_PEER_PYTHON has tallygram's kenlm module. It must have KenLM's own.")
"""

_SERVER_PROGRAM = """
import os, pickle, sys, time

result_file, namespace = open(os.dup(1), "wb"), {}
os.dup2(2, 1)  # Redirects stdout to stderr, so that a peer's output cannot corrupt the responses.
while sys.stdin.buffer.peek(1):
    source, mode, variables, returns_value = pickle.load(sys.stdin.buffer)
    namespace.update(variables)
    code = compile(source, "<benchmark>", mode)
    start = time.perf_counter()
    value = eval(code, namespace)
    seconds = time.perf_counter() - start
    response = value if returns_value else seconds
    del value  # Free it now, so that this does not overlap the caller's next measurement.
    pickle.dump(response, result_file)
    result_file.flush()
"""


def get_peer_python():
    if not (interpreter := os.environ.get("TALLYGRAM_PEER_PYTHON")):
        sys.exit("Set TALLYGRAM_PEER_PYTHON to a Python with the peers. See docs/benchmarks.md.")
    return interpreter


class PeerProcess:
    """A context manager for the peers' interpreter. Variables persist."""

    def __init__(self):
        self._process = subprocess.Popen(
            [get_peer_python(), "-I", "-c", _SERVER_PROGRAM],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._process.communicate()

    def run_statements(self, source, **variables):
        """Assign `variables`, which must be built-in types, and then execute `source`."""
        self._send_request(source, "exec", variables, returns_value=False)

    def evaluate_expression(self, source):
        return self._send_request(source, "eval", {}, returns_value=True)

    def time_expression(self, source, **variables):
        return Cost(self._send_request(source, "eval", variables, returns_value=False), 0.0)

    def _send_request(self, source, mode, variables, returns_value):
        try:
            pickle.dump((source, mode, variables, returns_value), self._process.stdin)
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except BrokenPipeError, EOFError:
            sys.exit(f"The process of TALLYGRAM_PEER_PYTHON failed on: {source}")


class KenlmProcess(PeerProcess):
    """A `PeerProcess` with `kenlm` imported."""

    def __init__(self):
        super().__init__()
        self.run_statements(_KENLM_IMPORT)

    def load_model(self, path, **variables):
        """Assign `variables`, and load `path` as `model`."""
        self.run_statements("model = kenlm.Model(path)", path=str(path), **variables)

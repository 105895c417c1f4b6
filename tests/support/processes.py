"""Inputs and programs for tests that start processes."""

import os
import subprocess
import sys

import numpy as np


def run_python(code, env=None):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}))


# A program template, in which `{}` is an array index. It runs one kernel, and prints the result and
# whether Numba was imported.
SINGLE_KERNEL_PROGRAM = """
import sys
import numpy as np
from tallygram.cli.terminal import Terminal
from tallygram.files import progress
from tallygram.kernels.integer_arrays import remap_ids
progress.display = Terminal()
ids = np.array([1, {}], np.uint32)
remap_ids(ids, np.array([7, 8], np.uint32))
print(ids.tolist(), "numba" in sys.modules)
"""


def make_random_text(token_count, vocabulary_size):
    """Return UTF-8 text of uniformly random words, in which about 4% of the tokens are newlines."""
    tokens = np.array([b"\n", *(b"w%d" % i for i in range(vocabulary_size))], object)
    rng = np.random.default_rng(0)
    ids = np.where(rng.random(token_count) < 0.04, 0, rng.integers(1, vocabulary_size, token_count))
    return b" ".join(tokens[ids].tolist())

"""Calls in a child process, for work that holds the GIL.

Unlike `multiprocessing`, this neither forks nor imports the caller's main module.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable

_CHILD_CODE = "import pickle, sys; pickle.dump(pickle.load(sys.stdin.buffer)(), sys.stdout.buffer)"


def call_in_child_process[Result](function: Callable[[], Result]) -> Result | None:
    """Return `function()`, or None if the child cannot start or fails. Both must be picklable."""
    try:
        process = subprocess.run(
            [sys.executable, "-P", "-c", _CHILD_CODE],
            input=pickle.dumps(function),
            capture_output=True,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            check=True,
        )
        result: Result = pickle.loads(process.stdout)
    except OSError, subprocess.CalledProcessError, pickle.UnpicklingError:
        return None
    return result

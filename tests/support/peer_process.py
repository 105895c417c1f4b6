"""Call peers (libraries used as test oracles) in a subprocess of an older Python.

These peers have no build for this Python. TALLYGRAM_PEER_PYTHON names an interpreter that has the
packages in `.ci/older-python-peers.txt`. If it is unset, the calling test is skipped.
"""

import inspect
import os
import pickle
import subprocess

import pytest

_PEER_PROGRAM = """
import importlib, os, pickle, sys

module_name, source, function_name, arguments = pickle.load(sys.stdin.buffer)
with open(os.dup(1), "wb") as result_file:
    os.dup2(2, 1)  # The peer's own output must not corrupt the result.
    module, namespace = importlib.import_module(module_name), {}
    exec(source, namespace)
    try:
        outcome = namespace[function_name](module, *arguments), None
    except OSError as error:
        outcome = None, error
    pickle.dump(outcome, result_file)
"""


def call_peer(module_name, function, *arguments):
    """Return `function(module, *arguments)`, evaluated in the peer's interpreter.

    Only the source of `function` is sent, so it may use no global name. The arguments and the
    result must be built-in types. An `OSError`, as when KenLM rejects a model, is re-raised.
    """
    if not (interpreter := os.environ.get("TALLYGRAM_PEER_PYTHON")):
        pytest.skip(f"TALLYGRAM_PEER_PYTHON does not name an interpreter that has {module_name}")
    request = module_name, inspect.getsource(function), function.__name__, arguments
    process = subprocess.run(
        [interpreter, "-I", "-c", _PEER_PROGRAM], input=pickle.dumps(request), capture_output=True
    )
    assert process.returncode == 0, process.stderr.decode(errors="replace")
    result, error = pickle.loads(process.stdout)
    if error:
        raise error
    return result


def score_words_with_kenlm(path, sentences, bos=True, eos=True):
    """Return KenLM's `full_scores` of each sentence: (log10_prob, matched_length, oov) rows."""
    return call_peer("kenlm", _score_words, str(path), list(sentences), bos, eos)


def score_with_kenlm(path, sentences, bos=True, eos=True):
    """Return KenLM's `score` of each sentence."""
    return call_peer("kenlm", _score_sentences, str(path), list(sentences), bos, eos)


def _score_words(kenlm, path, sentences, bos, eos):
    model = kenlm.Model(path)
    return [list(model.full_scores(sentence, bos, eos)) for sentence in sentences]


def _score_sentences(kenlm, path, sentences, bos, eos):
    model = kenlm.Model(path)
    return [model.score(sentence, bos, eos) for sentence in sentences]

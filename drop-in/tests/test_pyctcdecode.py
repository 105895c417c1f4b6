import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from pyctcdecode import build_ctcdecoder
from speech import LABELS, make_noisy_logits, select_sentences

import tallygram as tg

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def models(austen, build_model, tmp_path_factory):
    arpa, binary = build_model(austen / "train.txt", tmp_path_factory.mktemp("models"))
    return {"arpa": arpa, "binary": binary}


@pytest.mark.parametrize("model_format", ["arpa", "binary"])
def test_transcripts_match_kenlm(austen, models, run_with_both_modules, tmp_path, model_format):
    sentences = select_sentences((austen / "test.txt").read_text().splitlines(), 20)
    utterances, unigrams = make_noisy_logits(sentences), tg.load(models[model_format]).vocabulary
    np.savez(tmp_path / "inputs.npz", *utterances, labels=LABELS, unigrams=unigrams)
    actual, expected = run_with_both_modules(
        "run_pyctcdecode.py", models[model_format], tmp_path / "inputs.npz"
    )

    assert actual.pop("scores") == pytest.approx(expected.pop("scores"), abs=1e-4)
    assert actual == expected
    assert actual["sequential"] == actual["pooled"] == actual["reloaded"]
    without_model = [build_ctcdecoder(LABELS).decode(logits) for logits in utterances]
    correct_counts = [
        sum(map(str.__eq__, transcripts, sentences, strict=True))
        for transcripts in (without_model, actual["sequential"])
    ]
    assert correct_counts[1] >= correct_counts[0] + 5  # The language model helps.


def test_the_documented_recipe(austen, tmp_path, monkeypatch):
    recipe = (ROOT / "docs/migration.md").read_text("utf-8").partition("### pyctcdecode")[2]
    install_commands, train_command, program, *_ = re.findall(r"```\w+\n(.*?)```", recipe, re.S)
    assert install_commands in (ROOT / "README.md").read_text("utf-8")  # `.ci/clients` ran them.

    monkeypatch.chdir(tmp_path)
    Path("transcripts.txt").symlink_to(austen / "train.txt")
    subprocess.run([sys.executable, "-m", *shlex.split(train_command)], check=True)
    sentences = select_sentences((austen / "test.txt").read_text().splitlines(), 10)
    utterances = make_noisy_logits(sentences)
    variables = {"labels": LABELS, "logits": utterances[0], "batch": utterances}
    exec(program, variables)
    assert variables["text"] == variables["texts"][0]
    assert sum(map(str.__eq__, variables["texts"], sentences, strict=True)) >= 5

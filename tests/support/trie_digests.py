"""Test models and flags, with recorded digests of the output of KenLM's `build_binary trie`.

To record them again, run this module with KenLM's programs on PATH, and `TALLYGRAM_DATA` set.
"""

import gzip
import hashlib
import json
import os
import random
import tempfile
from pathlib import Path

import reference_model
from model_files import MODEL_DIRECTORY, run_command

DIGESTS_PATH = MODEL_DIRECTORY / "trie-digests.json"
FLAG_SETS = ["", "-a 0 -p 2 -u -7", "-a 3", "-q 10 -b 4", "-q 1 -b 2", "-a 255 -q 8 -v"]
# Each is "order-seed". An odd seed omits `<unk>`, and a seed of 2 or more omits some suffixes.
RANDOM_MODELS = [f"{order}-{seed}" for order in range(2, 6) for seed in range(4)]
REAL_MODELS = [
    "srilm/wb2.arpa.gz",
    "srilm/4gram.kn0122.gz",
    "srilm/moses5.arpa.gz",
    "republic/lmplz-prune-0-1-1.arpa",
]


def make_random_entries(order, seed, max_children=40):
    """Return n-grams with arbitrary values, including zero and positive back-off weights."""
    rng = random.Random(f"{order}-{seed}")
    words = ["<s>", "</s>", *(f"w{index}" for index in range(9))]
    ngrams = [(word,) for word in words] + ([] if seed % 2 else [("<unk>",)])
    for length in range(2, order + 1):
        histories = [ngram for ngram in ngrams if len(ngram) == length - 1]
        candidates = [
            (*history, word)
            for history in histories
            for word in words[1:]
            if seed >= 2 or (*history[1:], word) in histories
        ]
        ngrams += [ngram for ngram in candidates if rng.random() * len(candidates) < max_children]

    def draw_backoff():
        return 0 if rng.random() < 0.4 else round(1.5 * rng.random() - 1, 2)

    return {
        ngram: (round(-0.01 - 3 * rng.random(), 2), draw_backoff() if len(ngram) < order else 0)
        for ngram in ngrams
    }


def write_model(name, directory, data_directory=None):
    """Write one of `RANDOM_MODELS` or `REAL_MODELS` as uncompressed ARPA, and return its path."""
    if name in RANDOM_MODELS:
        order, seed = map(int, name.split("-"))
        content = reference_model.format_arpa(make_random_entries(order, seed), order).encode()
    else:
        content = (data_directory / name).read_bytes()
    path = directory / "model.arpa"
    path.write_bytes(gzip.decompress(content) if name.endswith(".gz") else content)
    return path


def compute_digest(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16]


def record_digests(name):
    with tempfile.TemporaryDirectory() as directory:
        arpa_path = write_model(name, Path(directory), Path(os.environ["TALLYGRAM_DATA"]))
        digests, output_path = {}, Path(directory, "model.trie")
        for flags in FLAG_SETS:
            run_command("build_binary", "-S", "20M", *flags.split(), "trie", arpa_path, output_path)
            digests[flags] = compute_digest(output_path)
        return digests


if __name__ == "__main__":
    all_digests = {name: record_digests(name) for name in RANDOM_MODELS + REAL_MODELS}
    DIGESTS_PATH.write_text(json.dumps(all_digests, indent=1) + "\n")

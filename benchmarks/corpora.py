"""The benchmarks' corpora, built from the files in the TALLYGRAM_DATA directory."""

import lzma
import math
import os
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

CORPUS_VARIANTS = {
    "english": "English, one sentence per line",
    "paragraphs": "The same text, 40 sentences per line",
    "characters": "The same text, one token per character",
    "tenth": "Training on a tenth of the text",
}


class Corpus(NamedTuple):
    train: Path
    test: Path
    full_train: Path  # The entire training text, even where `train` is a subset. For scoring.


def get_data_directory():
    if "TALLYGRAM_DATA" not in os.environ:
        sys.exit("Set TALLYGRAM_DATA to the data directory. See docs/benchmarks.md.")
    return Path(os.environ["TALLYGRAM_DATA"])


def make_corpus(corpus_variant, directory):
    """Write one of `CORPUS_VARIANTS` to `directory`, and return its paths."""
    train, test = (
        _make_variant_lines(
            lzma.decompress((get_data_directory() / "english" / name).read_bytes()), corpus_variant
        )
        for name in ("train.txt.xz", "test.txt.xz")
    )
    corpus = Corpus(*(directory / f"{part}.txt" for part in Corpus._fields))
    parts = (train[: len(train) // 10] if corpus_variant == "tenth" else train, test, train)
    for path, lines in zip(corpus, parts, strict=True):
        path.write_text("\n".join([*lines, ""]), encoding="utf-8")
    return corpus


def _make_variant_lines(data, corpus_variant):
    lines = data.decode().split("\n")[:-1]
    if corpus_variant == "paragraphs":
        return [" ".join(lines[start : start + 40]) for start in range(0, len(lines), 40)]
    if corpus_variant == "characters":
        return [" ".join(line.replace(" ", "▁")) for line in lines]
    return lines


def write_extended_novels(target, word_count):
    """Write about `word_count` words of Austen's novels, extended by `write_enlarged_corpus`."""
    write_enlarged_corpus(get_data_directory() / "austen/train.txt", target, word_count)
    text = target.read_bytes()
    max_bytes = len(text) * word_count // len(text.split())
    target.write_bytes(text[: text.rindex(b"\n", 0, max_bytes) + 1])
    return target


def write_repeated_items(path, count, directory, separator="\n"):
    """Write `count` items by cycling through those of `path`, and return the new file's path."""
    items = path.read_text("utf-8").strip("\n").split(separator)
    target = directory / f"{count}-{path.name}"
    with target.open("w", encoding="utf-8") as file:
        file.writelines(items[index % len(items)] + separator for index in range(count))
    return target


class EdgeCase(NamedTuple):
    """An unusual corpus, and the n-gram order to train on it."""

    make_text: Callable[[], bytes]
    order: int = 5


def _concatenate_files(pattern):
    """Concatenate the matching files without blank lines, which only KenLM would count."""
    lines = b"".join(
        path.read_bytes() for path in sorted(get_data_directory().glob(pattern))
    ).splitlines()
    return b"".join(line + b"\n" for line in lines if line.strip())


def _make_character_text():
    lines = _concatenate_files("austen/train.txt").decode().replace(" ", "▁").splitlines()
    return "".join(" ".join(line) + "\n" for line in lines).encode()


def _make_long_lines():
    lines = _concatenate_files("austen/*.txt").splitlines()
    return b"".join(b" ".join(lines[start::3]) + b"\n" for start in range(3))


def _make_large_vocabulary_text():
    ids = np.random.default_rng(0).zipf(1.03, (250_000, 20)) % 10**12
    return "".join(" ".join(map("w{:x}".format, row)) + "\n" for row in ids.tolist()).encode()


EDGE_CASES = {
    "Arabic, Chinese, German and Hindi": EdgeCase(
        lambda: _concatenate_files("multilingual/*.tok.txt")
    ),
    "The raw novels": EdgeCase(lambda: _concatenate_files("austen/novels/*.txt")),
    "Characters, at order 10": EdgeCase(_make_character_text, 10),
    "Three lines of 300,000 words": EdgeCase(_make_long_lines),
    "Five million one-word lines": EdgeCase(
        lambda: (
            b"\n".join((_concatenate_files("austen/train.txt").split() * 8)[:5_000_000]) + b"\n"
        ),
        3,
    ),
    "A vocabulary of millions": EdgeCase(_make_large_vocabulary_text, 3),
}


def write_enlarged_corpus(source, target, word_count):
    """Write at least `word_count` words: copies of `source`, each with its words permuted.

    The 300 most frequent words are unchanged. Each other word is replaced by one of similar
    frequency, and in every copy two thirds of the singletons become new words.
    """
    tokens = source.read_bytes().replace(b"\n", b" \n ").split(b" ")
    words_by_frequency = [word for word, _ in Counter(tokens).most_common()]
    rank_by_word = {word: rank for rank, word in enumerate(words_by_frequency)}
    ranks = np.array([rank_by_word[token] for token in tokens])
    counts, rng = np.bincount(ranks), np.random.default_rng(0)
    source_word_count = len(ranks) - sum(
        counts[rank_by_word[separator]] for separator in (b"\n", b"")
    )
    with open(target, "wb") as file:
        for copy_index in range(math.ceil(word_count / source_word_count)):
            word_by_rank = np.array(words_by_frequency, object)
            if copy_index:
                permuted_ranks = np.flatnonzero(
                    (np.arange(len(words_by_frequency)) >= 300) & (word_by_rank != b"")
                )
                jittered_ranks = permuted_ranks * rng.uniform(0.9, 1.1, len(permuted_ranks))
                word_by_rank[permuted_ranks] = word_by_rank[
                    permuted_ranks[jittered_ranks.argsort()]
                ]
                word_by_rank[
                    (counts == 1) & (rng.random(len(counts)) < 2 / 3) & (word_by_rank != b"")
                ] += b"%d" % copy_index
            file.write(b" ".join(word_by_rank[ranks].tolist()).replace(b" \n ", b"\n"))

"""Slow, simple reference implementations of KenLM's hashes, probing file and scoring."""

import struct

import numpy as np

MODULUS = 1 << 64


def hash_word(word):
    """Return MurmurHash64A of the bytes `word`, with seed 0."""
    multiplier = 0xC6A4A7935BD1E995
    state, block_bytes = len(word) * multiplier % MODULUS, len(word) // 8 * 8
    for (block,) in struct.iter_unpack("<Q", word[:block_bytes]):
        block = block * multiplier % MODULUS
        state = (state ^ (block ^ block >> 47) * multiplier) * multiplier % MODULUS
    if word[block_bytes:]:
        state = (state ^ int.from_bytes(word[block_bytes:], "little")) * multiplier % MODULUS
    state = (state ^ state >> 47) * multiplier % MODULUS
    return state ^ state >> 47


def hash_ngram(ids):
    """Return KenLM's key for an n-gram, which combines its word ids from last to first."""
    key = ids[-1]
    for word_id in reversed(ids[:-1]):
        key = (key * 8978948897894561157 ^ (word_id + 1) * 17894857484156487943) % MODULUS
    return key


def build_probing_file(entries, order):
    """Return a probing file. `entries` must start with `<unk>` and have every prefix and suffix."""
    sections = [
        [ngram for ngram in entries if len(ngram) == length] for length in range(1, order + 1)
    ]
    ids = {word: i for i, (word,) in enumerate(sections[0])}
    prefixes, suffixes = {ngram[:-1] for ngram in entries}, {ngram[1:] for ngram in entries}

    def pack_values(ngram):
        """Pack the probability and back-off, whose signs flag a left or right extension."""
        prob, weight = entries[ngram]
        has_positive_sign = ngram in suffixes or (len(ngram) == 1 and prob == 0)
        weight = weight or (0.0 if ngram in prefixes else -0.0)
        return struct.pack("<2f", abs(prob) * (1.0 if has_positive_sign else -1.0), weight)

    def build_table(items, count, entry_bytes):
        buckets = [None] * max(count + 1, int(np.float32(1.5) * np.float32(count)))
        for key, value in items:
            slot = key % len(buckets)
            while buckets[slot]:
                slot = (slot + 1) % len(buckets)
            buckets[slot] = (struct.pack("<Q", key) + value)[:entry_bytes]
        return b"".join(bucket or bytes(entry_bytes) for bucket in buckets)

    words = [(hash_word(word.encode()), struct.pack("<I", i)) for word, i in ids.items() if i]
    parts = [
        b"mmap lm http://kheafield.com/code format version 5\n".ljust(56, b"\0"),
        # The byte-order test values, then the order, load multiplier, model type and flags.
        struct.pack("<3f3IQIf3I", 0, 1, -0.5, 1, 2**32 - 1, 0, 1, order, 1.5, 0, 1, 0),
        struct.pack(f"<{order}Q3I", *map(len, sections), 0, 0, len(ids)),
        build_table(words, len(ids), 12),
        *map(pack_values, sections[0]),
        bytes(8),
    ]
    for section in sections[1:]:
        items = [
            (hash_ngram([ids[word] for word in ngram]), pack_values(ngram)) for ngram in section
        ]
        parts.append(build_table(items, len(section), 12 if section is sections[-1] else 16))
    return b"".join([*parts, *(word.encode() + b"\0" for word in ids)])


def compute_full_scores(entries, order, words, bos=True, eos=True):
    """Yield each token's (log10_prob, matched_length, oov), as KenLM's `full_scores` does."""
    tokens = (
        *(["<s>"] if bos else []),
        *(word if (word,) in entries else "<unk>" for word in words),
        *(["</s>"] if eos else []),
    )
    for stop in range(bos + 1, len(tokens) + 1):
        ngram, backoff_sum = tokens[max(stop - order, 0) : stop], 0.0
        while ngram not in entries:
            ngram, backoff_sum = ngram[1:], backoff_sum + entries.get(ngram[:-1], (0, 0))[1]
        yield entries[ngram][0] + backoff_sum, len(ngram), ngram[-1] == "<unk>"

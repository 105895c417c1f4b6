"""A slow, simple writer of KenLM's trie files."""

import bisect
import struct

import numpy as np
from reference_kenlm import hash_word


def build_trie_file(listed_entries, order, quantization_bits=None, max_high_bits=None):
    """Return a trie file of `listed_entries`, which must have `<unk>` and every prefix."""
    entries = _add_suffixes(listed_entries)
    words = {ngram[0] for ngram in entries} - {"<unk>"}
    words = ["<unk>", *sorted(words, key=lambda word: hash_word(word.encode()))]
    word_ids = {word: word_id for word_id, word in enumerate(words)}
    sections = [
        sorted(
            (ngram for ngram in entries if len(ngram) == length),
            key=lambda ngram: [word_ids[word] for word in reversed(ngram)],
        )
        for length in range(1, order + 1)
    ]
    histories = {ngram[:-1] for ngram in entries}
    model_type = 2 + (quantization_bits is not None) + 2 * (max_high_bits is not None)
    data = b"mmap lm http://kheafield.com/code format version 5\n".ljust(56, b"\0")
    # The byte-order test values, then the order, load multiplier, model type and flags.
    data += struct.pack("<3f3IQIf3I", 0, 1, -0.5, 1, 2**32 - 1, 0, 1, order, 1.5, model_type, 1, 1)
    data += struct.pack(f"<{order}Q4xQ", *map(len, sections), len(words) - 1)
    data += b"".join(struct.pack("<Q", hash_word(word.encode())) for word in words[1:]) + bytes(8)
    if quantization_bits:
        data += struct.pack("<3B5x", 2, quantization_bits, quantization_bits)

    # Per order: each n-gram's (value, bit width) fields for probability and back-off, and their
    # total width.
    fields_by_order = []
    for length, section in enumerate(sections, 1):
        listed_rows = [row for row, ngram in enumerate(section) if ngram in listed_entries]
        probs = np.float32([entries[ngram][0] for ngram in section])
        backoffs = np.float32(
            [
                entries[ngram][1]
                or (0.0 if ngram in histories and row <= listed_rows[-1] else -0.0)
                for row, ngram in enumerate(section)
            ]
        )
        if quantization_bits and length > 1:
            prob_table = _train_bins(probs, 2**quantization_bits)
            backoff_table = _train_bins(backoffs[backoffs != 0], 2**quantization_bits - 2)
            data += prob_table.tobytes()
            columns = [[(_find_bin(prob_table, prob), quantization_bits) for prob in probs]]
            if length < order:
                data += np.float32([-0.0, 0.0, *backoff_table]).tobytes()
                codes = [
                    2 + _find_bin(backoff_table, value) if value else int(not np.signbit(value))
                    for value in backoffs
                ]
                columns.insert(0, [(code, quantization_bits) for code in codes])
            value_bits = quantization_bits * len(columns)
        else:
            prob_bits = 32 if length == 1 else 31
            columns = [[(pattern, prob_bits) for pattern in probs.view(np.uint32).tolist()]]
            if length < order:
                columns.append([(pattern, 32) for pattern in backoffs.view(np.uint32).tolist()])
            value_bits = prob_bits + 32 * (len(columns) - 1)
        fields_by_order.append((list(zip(*columns, strict=True)), value_bits))

    for length, (section, (fields, value_bits)) in enumerate(
        zip(sections, fields_by_order, strict=True), 1
    ):
        suffixes = [ngram[1:] for ngram in sections[length]] if length < order else []
        pointers = np.cumsum([0, *map(suffixes.count, section)]).tolist()
        word_bits = 0 if length == 1 else len(words).bit_length()
        pointer_bits = 64 if length == 1 else len(suffixes).bit_length()
        if max_high_bits is not None and 1 < length < order:
            pointer_bits, block = _compress_pointers(pointers, max_high_bits, len(data))
            data += block
        records = [
            [(word_ids[ngram[0]], word_bits), *values]
            for ngram, values in zip(section, fields, strict=True)
        ]
        records.append([(0, word_bits + value_bits)])
        packed = bit_count = 0
        for record, pointer in zip(records, pointers, strict=True):
            for value, width in [*record, (pointer, pointer_bits)]:
                packed |= value % 2**width << bit_count
                bit_count += width
        data += packed.to_bytes((bit_count + 7) // 8 + (16 if length == 1 else 8), "little")
    return data + b"".join(word.encode() + b"\0" for word in words)


def _add_suffixes(listed_entries):
    """Return `listed_entries` plus each missing suffix, with its backed-off probability."""
    entries = dict(listed_entries)
    for ngram in listed_entries:
        for start in reversed(range(len(ngram) - 1)):
            if (suffix := ngram[start:]) not in entries:
                backoff = listed_entries.get(suffix[:-1], (0, 0))[1]
                entries[suffix] = (np.float32(entries[suffix[1:]][0]) + np.float32(backoff), 0)
    return entries


def _train_bins(values, bin_count):
    """Return the quantization centres: the means of `bin_count` equal-frequency bins."""
    values, centres = sorted(values.tolist()), [-np.inf]
    for index in range(bin_count):
        members = values[len(values) * index // bin_count : len(values) * (index + 1) // bin_count]
        centres.append(np.cumsum(members)[-1] / len(members) if members else centres[-1])
    return np.float32(centres[1:])


def _find_bin(centres, value):
    """Return the index of the centre nearest to `value`."""
    index = bisect.bisect_left(centres, value)
    if index in (0, len(centres)):
        return min(index, len(centres) - 1)
    return index - int(value - centres[index - 1] < centres[index] - value)


def _compress_pointers(pointers, max_high_bits, file_offset):
    """Return the number of low bits that the records store, and the table of the high bits."""
    total_bits = pointers[-1].bit_length()
    low_bits = total_bits - min(
        range(min(total_bits, max_high_bits) + 1),
        key=lambda bits: 64 * (pointers[-1] >> (total_bits - bits)) - len(pointers) * bits,
    )
    table = b"".join(
        struct.pack("<Q", bisect.bisect_left(pointers, high_value << low_bits))
        for high_value in range((pointers[-1] >> low_bits) + 1)
    )
    header = bytes([0, max_high_bits]).ljust(-file_offset % 8 + 8, b"\0")
    return low_bits, (header + table).ljust(len(table) + 15, b"\0")

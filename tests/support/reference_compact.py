"""A slow reference reader of compact files, written from docs/formats.md alone."""

import json
import struct
from collections import namedtuple

# One column's entry in the header's `packing`.
Packing = namedtuple(
    "Packing", "is_sparse value_bits byte_count default_child_count min_bit_pattern table_length"
)


def read_header(data):
    return json.loads(data[24 : 24 + struct.unpack_from("<I", data, 12)[0]])


def read_levels(data):
    """Return, for each order: last words, child offsets, probability bytes and back-off bytes."""
    header, offset = read_header(data), 24 + struct.unpack_from("<I", data, 12)[0]
    ngram_counts = header["ngrams"]

    def read_array(count, code):
        """Read `count` items of the `struct` format `code`, from the next multiple of 64."""
        nonlocal offset
        start = offset + -offset % 64
        offset = start + count * struct.calcsize(code)
        return list(struct.unpack_from(f"<{count}{code}", data, start))

    def count_blocks(row_count):
        return (row_count + 63) // 64

    def read_column(packing, row_count):
        is_sparse, width, byte_count = packing.is_sparse, packing.value_bits, packing.byte_count
        blocks = read_array(2 * count_blocks(row_count) if is_sparse else 0, "Q")
        bits = "".join(f"{byte:08b}"[::-1] for byte in read_array(byte_count, "B"))
        numbers, bit_offset = [], 0
        for row in range(row_count):
            nonzero_mask, block_header = blocks[row // 64 * 2 :][:2] if is_sparse else (-1, None)
            if is_sparse and row % 64 == 0:
                bit_offset, width = block_header // 32, block_header % 32 + 1
            value_width = width if nonzero_mask >> row % 64 & 1 else 0
            numbers.append(int("0" + bits[bit_offset : bit_offset + value_width][::-1], 2))
            bit_offset += value_width
        return numbers

    def read_floats(packing, row_count):
        min_bit_pattern, table = packing.min_bit_pattern, read_array(packing.table_length, "I")
        patterns = [
            table[code] if table else min_bit_pattern + code
            for code in read_column(packing, row_count)
        ]
        return struct.pack(f"<{row_count}I", *patterns)

    # Skip the vocabulary: its word bytes, word offsets and hash table.
    read_array(header["spelling_bytes"], "B")
    read_array(ngram_counts[0] + 1, "I")
    read_array(2 * header["slots"], "Q")
    levels, level_ngrams, successors = [], [()], {}
    for order_index, (ngram_count, columns) in enumerate(
        zip(ngram_counts, header["packing"], strict=True)
    ):
        key_packing, end_packing, prob_packing, backoff_packing = map(Packing._make, columns)
        key_count, history_count = (
            (ngram_count, ngram_counts[order_index - 1]) if order_index else (0, 0)
        )
        keys = read_column(key_packing, key_count)
        assert read_array(count_blocks(key_count), "I") == keys[::64]
        block_offsets, child_offsets = read_array(count_blocks(history_count), "I"), [0]
        for history, end in enumerate(read_column(end_packing, history_count)):
            assert history % 64 or block_offsets[history // 64] == child_offsets[-1]
            child_offsets.append(
                block_offsets[history // 64] + end - 1
                if end
                else child_offsets[-1] + end_packing.default_child_count
            )
        if not order_index:
            keys, child_offsets = list(range(ngram_count)), [0, ngram_count]
        for history, start, stop in zip(
            level_ngrams, child_offsets[:-1], child_offsets[1:], strict=True
        ):
            keys_are_suffix_ranks = history and header["has_all_suffixes"]
            successors[history] = [
                successors[history[1:]][key] if keys_are_suffix_ranks else key
                for key in keys[start:stop]
            ]
        level_ngrams = [
            (*history, word) for history in level_ngrams for word in successors[history]
        ]
        probs = read_floats(prob_packing, ngram_count)
        backoffs = read_floats(
            backoff_packing, ngram_count if order_index + 1 < len(ngram_counts) else 0
        )
        levels.append(([ngram[-1] for ngram in level_ngrams], child_offsets, probs, backoffs))
    read_array(1, "Q")  # The checksum.
    assert offset == len(data)
    return levels

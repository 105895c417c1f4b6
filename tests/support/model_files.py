"""Test files: a small model in each KenLM layout, and functions that edit native files.

To regenerate the KenLM files, run this module with KenLM's programs on PATH.
"""

import json
import struct
import subprocess
import tempfile
from pathlib import Path

import xxhash
from samples import make_zipf_lines

MODEL_DIRECTORY = Path(__file__).parents[1] / "models" / "kenlm"
ARPA_PATH = MODEL_DIRECTORY / "toy.arpa"

# The arguments of KenLM's `build_binary` for each layout. A "bare" file has no word strings.
LAYOUTS = {
    "probing": [],
    "probing-bare": ["-v", "-p", "1.05"],
    "rest": ["-r"],
    "trie": ["trie"],
    "trie-bare": ["-v", "trie"],
    "quantized": ["-q", "9", "-b", "7", "trie"],
    "array": ["-a", "255", "trie"],
    "quantized-array": ["-q", "5", "-a", "2", "trie"],
}
LOSSLESS_LAYOUTS = [name for name in LAYOUTS if "quantized" not in name]

_UNUSUAL_WORDS = "ž 語 seven_7 eight__8 nine____9 exactly_16_bytes a_word_of_over_twenty_four_bytes"
TEXT = [
    *make_zipf_lines(1200, 40, exponent=1.6),
    _UNUSUAL_WORDS,
    f"w1 {_UNUSUAL_WORDS} w2",
    "w1 ž",
    "last",
]
SENTENCES = [*TEXT[::3], *make_zipf_lines(400, 50, 1, 1.5), "", "<unk> w1 owl", " ".join(TEXT * 2)]


def get_binary_path(layout):
    """Return the path of the small model's KenLM binary in `layout`."""
    return MODEL_DIRECTORY / f"{layout}.bin"


def update_checksum(data):
    """Return the native file `data` with its trailing checksum recomputed."""
    return bytes(data[:-8]) + struct.pack("<Q", xxhash.xxh3_64_intdigest(bytes(data[:-8])))


def get_header_json(data):
    """Return a native file's JSON header, which starts at byte 24. Its length is at byte 12."""
    return data[24 : 24 + struct.unpack_from("<I", data, 12)[0]]


def update_header(data, **changes):
    """Return the native file `data` with `changes` applied to its JSON header."""
    return replace_header_json(
        data, json.dumps(json.loads(get_header_json(data)) | changes).encode()
    )


def replace_header_json(data, header_json):
    """Return the native file `data` with a new header, and with valid checksums."""
    header_end = 24 + len(get_header_json(data))
    prefix = (
        data[:12]
        + struct.pack("<IQ", len(header_json), xxhash.xxh3_64_intdigest(header_json))
        + header_json
    )
    return update_checksum(
        prefix + bytes(-len(prefix) % 64) + data[header_end + -header_end % 64 :]
    )


def run_lmplz(text_path, order, prune, output_path):
    flags = ["-o", order, "-S", "50M", "--vocab_estimate", 1000, "--prune", *prune[:order]]
    run_command("lmplz", *flags, "--discount_fallback", "--text", text_path, "--arpa", output_path)


def build_all_layouts(text_path, order, prune, directory):
    """Write `toy.arpa` to `directory`, and build each layout from it."""
    run_lmplz(text_path, order, prune, directory / ARPA_PATH.name)
    with tempfile.TemporaryDirectory() as temporary_directory:
        lower_order_paths = [
            f"{temporary_directory}/{lower_order}.arpa" for lower_order in range(1, order)
        ]
        for lower_order, path in enumerate(lower_order_paths, 1):
            run_lmplz(text_path, lower_order, [0], path)
        for name, flags in LAYOUTS.items():
            rest_cost_arguments = [" ".join(lower_order_paths)] if name == "rest" else []
            run_command(
                "build_binary",
                "-S",
                "20M",
                *flags,
                *rest_cost_arguments,
                directory / ARPA_PATH.name,
                directory / f"{name}.bin",
            )


def run_command(*command, stdin=b""):
    return subprocess.run(list(map(str, command)), input=stdin, capture_output=True, check=True)


if __name__ == "__main__":
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        print(*TEXT, sep="\n", file=file, flush=True)
        build_all_layouts(file.name, 4, [0, 0, 0, 1], MODEL_DIRECTORY)

"""Seeded mutation of sample files. `TALLYGRAM_FUZZ` is the number of inputs for each parser."""

import faulthandler
import os
import random
import re
import sys
import warnings
from collections import Counter
from contextlib import contextmanager

import tallygram as tg

INPUT_COUNT = int(os.environ.get("TALLYGRAM_FUZZ", "200"))
TIMEOUT_SECONDS = 60  # For one input, which may have to compile its kernels.
MAX_EXTRA_BYTES = 2 << 30

# Byte strings that mutations insert: boundary numbers, delimiters and unusual characters.
_FRAGMENTS = [
    *b"0 1 -1 -0 1e999 -1e999 nan inf -inf 4294967296 99999999999999999999 . , ; \" ' \\".split(),
    *b"( ) [ ] { } : = <s> </s> <unk>".split(),
    *[b"", b" ", b"\t", b"\n", b"\n\n", b"\r", b"\r\n", b"\0", b"\xff", b"\xc3", b"\xef\xbb\xbf"],
    *(character.encode() for character in "\u00a0\u0301\u0663\u00b2\u2028\U0001f600"),
]


def fuzz_parser(parse, samples, mutate=None, expected_errors=tg.TallygramError):
    """Call `parse` on mutated samples, as bytes. It must accept some and reject some.

    To reject an input is to raise one of `expected_errors`. Any other exception fails the test.
    """
    rng, outcomes = random.Random(0), Counter()
    samples = [sample.encode() if isinstance(sample, str) else sample for sample in samples]
    with _limit_memory(), warnings.catch_warnings():
        warnings.simplefilter("ignore", tg.TallygramWarning)
        for input_index in range(INPUT_COUNT):
            data = (mutate or mutate_text)(samples[input_index % len(samples)], rng)
            faulthandler.dump_traceback_later(TIMEOUT_SECONDS, exit=True, file=sys.__stderr__)
            try:
                parse(data)
                outcomes["accepted"] += 1
            except expected_errors:
                outcomes["rejected"] += 1
            except Exception as error:
                error.add_note(f"Input {input_index}: {data[:2000]!r}")
                raise
            finally:
                faulthandler.cancel_dump_traceback_later()
    assert set(outcomes) == {"accepted", "rejected"}, outcomes


def mutate_text(data, rng):
    """Replace, insert, delete, repeat or move a few bytes, fields or lines, or truncate `data`."""
    for _ in range(rng.choice([1, 1, 1, 2, 3, 8])):
        # Split into bytes, fields or lines, and apply one operation to one part.
        parts = re.findall(rng.choice([rb"(?s).", rb"[\w.-]+|\W", rb".*\n|.+"]), data) or [b""]
        index, operation = rng.randrange(len(parts)), rng.randrange(16)
        if operation < 5:
            parts[index] = rng.choice(_FRAGMENTS)
        elif operation < 8:
            parts.insert(index, rng.choice(_FRAGMENTS))
        elif operation < 10:
            del parts[index]
        elif operation < 12:
            parts[index] = rng.choice(parts)
        elif operation == 12:
            parts.insert(rng.randrange(len(parts)), parts.pop(index))
        elif operation == 13:
            parts[index] *= rng.choice([2, 2, 40, 1200]) if len(data) < 10_000 else 2
        elif operation == 14:
            parts[index] = rng.randbytes(1)
        else:
            del parts[index:]
        data = b"".join(parts)
    return data


@contextmanager
def _limit_memory():
    """Limit further allocation to `MAX_EXTRA_BYTES`. Only Linux enforces this limit."""
    if sys.platform != "linux":
        yield
        return
    import resource

    with open("/proc/self/status") as status_file:
        used_bytes = 1024 * int(re.search(r"VmData:\s*(\d+)", status_file.read())[1])
    original_limits = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (used_bytes + MAX_EXTRA_BYTES, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, original_limits)

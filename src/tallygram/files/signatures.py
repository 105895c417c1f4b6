"""Detection of a model file's format from its first bytes."""

import re
from typing import Literal

NATIVE_MAGIC = b"\x89TGM\r\n\x1a\n"
INDEX_MAGIC = b"\x89TGI\r\n\x1a\n"
KENLM_MAGIC = b"mmap lm http://kheafield.com/code"
ARPA_METADATA_PREFIX = b"# tallygram:"

_ARPA_START = rb"\\data\\\s+(ngram\s+\d+\s*=\s*\d+\s+)+\\1-grams:\s+-?[\d.]"


def detect_model_format(head: bytes) -> Literal["native", "KenLM", "ARPA"] | None:
    """Return the model format of a file that starts with `head`, or None if it has no signature."""
    if head.startswith(NATIVE_MAGIC):
        return "native"
    if head.startswith(KENLM_MAGIC):
        return "KenLM"
    has_metadata = head.startswith(ARPA_METADATA_PREFIX + b' {"')  # It may extend past `head`.
    return "ARPA" if has_metadata or re.search(_ARPA_START, head) else None

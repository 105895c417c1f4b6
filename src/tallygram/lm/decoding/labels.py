"""The meaning of CTC labels: which is the blank, and what text each of the others produces."""

import re
from collections.abc import Callable, Sequence
from itertools import count
from typing import NamedTuple

from tallygram.errors import OptionError, validate_integer

# The usual names of the blank, in lower case, by priority.
_BLANK_NAMES = (
    "<blank>",
    "<blk>",
    "<ctc_blank>",
    "<ctc>",
    "[blank]",
    "",
    "<pad>",
    "[pad]",
    "<eps>",
)
_DELIMITER_NAMES = (" ", "<space>", "|")  # By priority: only the first one found splits words.
_SPECIAL_LABEL = re.compile(r"<[^<>\s]+>|\[[^\[\]\s]+\]|⁇")
_BYTE_LABEL = re.compile(r"<0x([0-9A-F]{2})>")  # SentencePiece's byte fallback.

# GPT-2's byte-level BPE writes printable bytes as themselves, and the others from U+0100 on.
_PRINTABLE_BYTES = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_BY_CODE_POINT = {byte: byte for byte in _PRINTABLE_BYTES} | dict(
    zip(count(0x100), sorted(set(range(256)) - set(_PRINTABLE_BYTES)), strict=False)
)


class LabelSet(NamedTuple):
    """An acoustic model's labels.

    Attributes:
        names: The labels as the acoustic model names them, by column of the logits.
        texts: What each label adds to a transcript, in UTF-8, with a space at each word boundary.
            It is empty for the blank and for special labels such as `<unk>`.
        blank: The index of the blank.
    """

    names: tuple[str, ...]
    texts: tuple[bytes, ...]
    blank: int

    @property
    def has_word_boundaries(self) -> bool:
        return any(b" " in text for text in self.texts)


def parse_labels(names: Sequence[str], blank: int | str | None) -> LabelSet:
    """Return the label set. A `blank` index of `len(names)` adds a blank after the last label."""
    blank_index = _find_blank(names, blank)
    names = [*names, "<blank>"] if blank_index == len(names) else names
    convert_label = _choose_label_conversion(
        [name for index, name in enumerate(names) if index != blank_index]
    )
    texts = []
    for index, name in enumerate(names):
        text = b"" if index == blank_index else re.sub(rb"\s+", b" ", convert_label(name))
        if b" " in text.strip():
            raise OptionError(
                f"label {index}, {name!r:.60}, spans several words. A word boundary may only start "
                "or end a label."
            )
        texts.append(text)
    return LabelSet(tuple(names), tuple(texts), blank_index)


def _find_blank(names: Sequence[str], blank: int | str | None) -> int:
    if isinstance(blank, str):
        if blank not in names:
            raise OptionError(f"blank={blank!r:.60} is not one of the labels. Pass its index.")
        return names.index(blank)
    if blank is not None:
        return validate_integer("blank", blank, 0, len(names))
    lowercase_names = [name.lower() for name in names]
    for name in _BLANK_NAMES:
        if name in lowercase_names:
            return lowercase_names.index(name)
    raise OptionError(
        f"None of the {len(names):,} labels is named like CTC's blank (<blank>, <pad> or an empty "
        f"string). Set blank (--blank) to its index: usually 0, or {len(names)} if the logits have "
        "one more column than there are labels, as NeMo's do."
    )


def _choose_label_conversion(names: Sequence[str]) -> Callable[[str], bytes]:
    """Return the function from a label to its text, for the boundary marks that `names` use."""
    delimiter = next((name for name in _DELIMITER_NAMES if name in names), None)
    multicharacter_names = [name for name in names if len(name) > 1]
    is_byte_level = False
    # Each pattern's matches are replaced by a space, or deleted if they capture a group.
    if any(name.startswith("▁") for name in names):
        pattern, delimiter = "▁", None
    elif any(name.startswith("Ġ") for name in multicharacter_names):
        pattern, delimiter, is_byte_level = "Ġ", None, True
    elif any(name.endswith("</w>") for name in multicharacter_names):
        pattern, delimiter = "</w>$", None
    elif any(name.startswith("##") and name.strip("#") for name in multicharacter_names):
        pattern, delimiter = "^(##)(?=.)|^", None
    elif any(name.endswith("@@") and name.strip("@") for name in multicharacter_names):
        pattern, delimiter = "(?<=.)(@@)$|(?<!@@)$", None
    else:
        pattern = " "

    def convert_label(name: str) -> bytes:
        if name == delimiter:
            return b" "
        if match := _BYTE_LABEL.fullmatch(name):
            return bytes.fromhex(match[1])
        if _SPECIAL_LABEL.fullmatch(name):
            return b""
        if is_byte_level and all(ord(character) in _BYTE_BY_CODE_POINT for character in name):
            return name.translate(_BYTE_BY_CODE_POINT).encode("latin-1")
        return re.sub(pattern, lambda match: "" if match.lastindex else " ", name).encode()

    return convert_label

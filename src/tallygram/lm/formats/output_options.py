"""Validating the format and the other options of a model file to be written."""

import os
import re
from typing import Literal, NamedTuple

from tallygram.errors import OptionError, validate_integer
from tallygram.files.writing import COMPRESSED_SUFFIXES, is_stdout
from tallygram.lm.formats.metadata import is_valid_unk_word

type ModelFormat = Literal["arpa", "native", "kenlm", "kenlm-trie"]

FORMATS: tuple[ModelFormat, ...] = ("arpa", "native", "kenlm", "kenlm-trie")

# At least 3 quantization codes are needed: two for exact values, and one for all other values.
_MIN_QUANTIZATION_BITS = 2
_MAX_QUANTIZATION_BITS = {"native": 16, "kenlm-trie": 25}
# The patterns match a file name in lower case, without a compression suffix.
_FORMAT_NAME_PATTERNS: dict[ModelFormat, str] = {
    "native": r".*\.tgm",
    "kenlm": r".*\.(bin|binary|klm|kenlm)",
    "kenlm-trie": r".*\.trie",
    # The last three are SRILM's customary suffixes, which name the smoothing method.
    "arpa": r"(.*[._-])?arpa(\.txt)?|.*\.(lm|arpabo|(kn|wb|gt)\d*)",
}


class OutputOptions(NamedTuple):
    """How a model is written. The fields are the validated arguments of `Model.save`."""

    file_format: ModelFormat
    compact: bool = False  # Bit-pack a native file, or compress the child pointers of a KenLM trie.
    quantization_bits: int | None = None  # Per value. None is lossless.
    unk_word: str | None = None  # The spelling of `<unk>`. None keeps the model's.
    closed_vocabulary: bool = False

    @property
    def is_kenlm(self) -> bool:
        return self.file_format in ("kenlm", "kenlm-trie")


def make_output_options(
    path: str,
    format: ModelFormat | None = None,
    compact: bool = False,
    quantize: int | None = None,
    unk_word: str | None = None,
    closed_vocabulary: bool = False,
) -> OutputOptions:
    """Validate the arguments of `Model.save`, and return them as options."""
    file_format = _resolve_model_format(path, format)
    if (compact or quantize is not None) and file_format not in _MAX_QUANTIZATION_BITS:
        raise OptionError(
            f"Only a native file or a KenLM trie can be {'quantized' if quantize else 'compact'}, "
            f"but the output's format is {file_format}. Use an output path that ends in .tgm or "
            ".trie, or pass --format native or --format kenlm-trie."
        )
    if quantize is not None:
        max_bits = _MAX_QUANTIZATION_BITS[file_format]
        quantize = validate_integer("quantize", quantize, _MIN_QUANTIZATION_BITS, max_bits)
        compact = compact or file_format == "native"
    options = OutputOptions(file_format, bool(compact), quantize, unk_word, bool(closed_vocabulary))
    if unk_word is not None:
        _validate_unk_word(options)
    return options


def _validate_unk_word(options: OutputOptions) -> None:
    unk_word = options.unk_word
    if not is_valid_unk_word(unk_word):
        raise OptionError(
            "unk_word must be one printable word without spaces, other than <s> and </s>, "
            f"got {unk_word!r:.60}."
        )
    if options.closed_vocabulary:
        raise OptionError("A closed vocabulary has no unknown word. Omit one of the two options.")
    if options.is_kenlm and unk_word != "<unk>":
        raise OptionError(
            f"A KenLM binary always spells the unknown word <unk>, so unk_word={unk_word!r} cannot "
            "be stored. Omit --unk-word, or write an ARPA or native file."
        )


def _resolve_model_format(path: str, requested_format: ModelFormat | None) -> ModelFormat:
    """Return `requested_format` if set, else the format implied by `path` (ARPA for stdout)."""
    if requested_format is not None:
        if requested_format not in FORMATS:
            raise OptionError(
                f"format must be one of {', '.join(FORMATS)}, got {requested_format!r}."
            )
        return requested_format
    if is_stdout(path):
        return "arpa"
    name = os.path.basename(path).lower()
    if "." not in name.lstrip("."):
        return "arpa" if re.fullmatch(_FORMAT_NAME_PATTERNS["arpa"], name) else "native"
    stem, suffix = os.path.splitext(name)
    if suffix in COMPRESSED_SUFFIXES:
        name = f".{stem}"  # So that `lm.gz` matches as `m.lm.gz` does.
    for file_format, pattern in _FORMAT_NAME_PATTERNS.items():
        if re.fullmatch(pattern, name):
            return file_format
    raise OptionError(
        f"{path}: the name does not determine the model's format. Pass --format arpa, "
        "--format kenlm, --format kenlm-trie or --format native (format= in Python), or end the "
        "name in .arpa, .bin, .trie or .tgm."
    )

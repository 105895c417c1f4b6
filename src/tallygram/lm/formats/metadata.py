"""The tokenizer and settings of a model, in the formats that have no field for them.

An ARPA file stores them as comment lines. For a KenLM binary they are in a sidecar, a JSON file
beside it. Three padding bytes of its header, the tag, summarize them and reveal a missing sidecar.
"""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple
lazy import json

import xxhash

from tallygram.errors import ModelError, emit_warning, make_file_error
from tallygram.files.reading import open_input
from tallygram.files.signatures import ARPA_METADATA_PREFIX
from tallygram.files.writing import is_replaced_atomically, translate_write_errors, write_atomically
from tallygram.text.tokenizer import WHITESPACE_TOKENIZER, Tokenizer
from tallygram.text.vocabulary import SPECIAL_WORDS
lazy from tallygram.lm.formats.kenlm.reader import KenlmFile

MAX_METADATA_BYTES = 1 << 27  # The largest subword tokenizer fits, in base64.
SIDECAR_SUFFIX = ".tallygram.json"
# Key of the setting that maps a special word to its form in an ARPA file: `<unk>` to `<UNK>`.
SPECIAL_WORDS_KEY = "spelling"
# Key of the setting that is true if the unigram `<unk>` is to be omitted from an ARPA file.
CLOSED_VOCABULARY_KEY = "closed_vocabulary"

_COMMENT_WIDTH = 1000  # Some ARPA readers have a line buffer of fixed size.

# The header tag is `_TAG_MAGIC` and one byte: an index in `_TAG_TOKENIZERS`, plus flags.
_TAG_MAGIC = b"TG"
_TAG_TOKENIZERS = ("whitespace", "words", "chars")
_TAG_SUBWORDS = 3  # The index for a subword tokenizer. Also the bit mask that extracts the index.
_TAG_LOWERCASE, _TAG_ADDITIVE = 4, 8


class Metadata(NamedTuple):
    tokenizer: Tokenizer
    settings: dict[str, Any]

    @property
    def affects_scoring(self) -> bool:
        """Whether the metadata must be saved. If not, the file matches other toolkits' output."""
        return self.tokenizer != WHITESPACE_TOKENIZER or bool(
            self.settings.get("needs_full_history")
        )

    @property
    def special_word_forms(self) -> dict[str, str]:
        """The valid entries of the setting `SPECIAL_WORDS_KEY`, which may come from a file."""
        recorded_forms = self.settings.get(SPECIAL_WORDS_KEY)
        return {
            word: form
            for word, form in (recorded_forms.items() if isinstance(recorded_forms, dict) else ())
            if (word in SPECIAL_WORDS and form == word.upper())
            or (word == "<unk>" and is_valid_unk_word(form))
        }


def is_valid_unk_word(word: object) -> bool:
    """Return whether an ARPA file can have `word` in place of `<unk>`."""
    return (
        isinstance(word, str)
        and word.isprintable()
        and word.split() == [word]
        and word.lower() not in ("<s>", "</s>")
    )


def format_arpa_comments(metadata: Metadata) -> bytes:
    """Return the lines that precede `\\data\\`: one JSON object, wrapped, without white space."""
    # Without a record, a reader recognizes only `<unk>` and `<UNK>` as the unknown word.
    has_custom_unk = metadata.special_word_forms.get("<unk>", "<UNK>") != "<UNK>"
    if not (metadata.affects_scoring or has_custom_unk):
        return b""
    text = json.dumps(_make_record(metadata), separators=(",", ":"))
    data = text.replace(" ", "\\u0020").encode()
    return b"".join(
        b"%s %s\n" % (ARPA_METADATA_PREFIX, data[start : start + _COMMENT_WIDTH])
        for start in range(0, len(data), _COMMENT_WIDTH)
    )


def parse_arpa_comments(data: bytes, source_name: str) -> Metadata:
    """Parse the concatenated text of the lines that `format_arpa_comments` wrote, if any."""
    if not data:
        return Metadata(WHITESPACE_TOKENIZER, {})
    return _parse_record(data, f"{source_name}, the `{ARPA_METADATA_PREFIX.decode()}` lines")[0]


def merge_special_word_settings(all_settings: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """Return settings that keep the special word forms of every component of a mixture.

    The mixture has a closed vocabulary if every component has one.
    """
    all_settings = list(all_settings)
    form_mappings = [settings.get(SPECIAL_WORDS_KEY) for settings in all_settings]
    merged = {
        word: form
        for forms in form_mappings
        if isinstance(forms, dict)
        for word, form in forms.items()
    }
    merged_settings: dict[str, Any] = {SPECIAL_WORDS_KEY: merged} if merged else {}
    if all(settings.get(CLOSED_VOCABULARY_KEY) is True for settings in all_settings):
        merged_settings[CLOSED_VOCABULARY_KEY] = True
    return merged_settings


def make_header_tag(metadata: Metadata) -> bytes:
    """Return the three-byte summary for a KenLM header, or no bytes if none is needed."""
    if not metadata.affects_scoring:
        return b""
    tokenizer = metadata.tokenizer
    flags = _TAG_SUBWORDS if tokenizer.subwords else _TAG_TOKENIZERS.index(tokenizer.name)
    flags |= _TAG_LOWERCASE if tokenizer.lowercase else 0
    flags |= _TAG_ADDITIVE if metadata.settings.get("needs_full_history") else 0
    return _TAG_MAGIC + bytes([flags])


def update_sidecar(path: str, metadata: Metadata) -> None:
    """Write the sidecar of the KenLM binary just written to `path`, or remove an outdated one."""
    if not is_replaced_atomically(path):
        if metadata.tokenizer.subwords:
            emit_warning(
                "A KenLM binary that is written to a stream has no sidecar file to store its "
                f"subword tokenizer. Loading it will require {metadata.tokenizer.format_flags()}."
            )
        return
    sidecar_path = os.path.realpath(path) + SIDECAR_SUFFIX
    if not metadata.affects_scoring:
        if os.path.isfile(sidecar_path):
            with translate_write_errors(sidecar_path), suppress(FileNotFoundError):
                os.unlink(sidecar_path)
        return
    digest = xxhash.xxh3_64()
    with open_input(path) as source:
        for chunk in source.chunks:
            digest.update(chunk)
    with write_atomically(sidecar_path, mode=stat.S_IMODE(os.stat(path).st_mode)) as sidecar:
        record = {"xxh3_64": digest.hexdigest(), **_make_record(metadata)}
        sidecar.write(json.dumps(record).encode() + b"\n")


def read_kenlm_metadata(path: str, kenlm_file: KenlmFile, tokenizer: Tokenizer | None) -> Metadata:
    """Return the metadata in the sidecar of `kenlm_file`, or else that in its header tag.

    `tokenizer` is the caller's override. With one, a stale or missing sidecar is not an error.
    """
    model_paths = [] if path == "-" else [path, os.path.realpath(path)]
    sidecar_paths = [name + SIDECAR_SUFFIX for name in model_paths]
    sidecar_paths = list(filter(os.path.isfile, sidecar_paths))
    if not kenlm_file.tag.startswith(_TAG_MAGIC):
        if sidecar_paths and tokenizer is None:
            emit_warning(
                f"{sidecar_paths[0]} is ignored: it describes an earlier file, and {path} records "
                "no tokenizer. Delete it."
            )
        return Metadata(WHITESPACE_TOKENIZER, {})
    for sidecar_path in sidecar_paths:
        metadata, digest = _parse_record(_read_sidecar(sidecar_path), sidecar_path)
        if digest == f"{kenlm_file.checksum:016x}":
            return metadata
    flags = kenlm_file.tag[-1]
    tokenizer_index = flags & _TAG_SUBWORDS
    if tokenizer is None and sidecar_paths:
        raise ModelError(
            f"{path}: the checksum does not match {sidecar_paths[0]}, so the model is damaged or "
            "was replaced without that file. Copy both files again, or pass --tokenizer to "
            "ignore the sidecar."
        )
    if tokenizer is None and tokenizer_index == _TAG_SUBWORDS:
        raise ModelError(
            f"{kenlm_file.name}: the model was trained with a subword tokenizer, and the sidecar "
            f"file that stores it, {kenlm_file.name}{SIDECAR_SUFFIX}, is missing. Copy it beside "
            "the model, or pass --tokenizer FILE (--tokenizer whitespace for pretokenized text)."
        )
    specification = tokenizer.specification if tokenizer else _TAG_TOKENIZERS[tokenizer_index]
    settings = {"needs_full_history": True} if flags & _TAG_ADDITIVE else {}
    return Metadata(Tokenizer(specification, bool(flags & _TAG_LOWERCASE)), settings)


def _read_sidecar(path: str) -> bytes:
    try:
        with open(path, "rb") as sidecar:
            if os.fstat(sidecar.fileno()).st_size > MAX_METADATA_BYTES:
                raise ModelError(f"{path}: the file exceeds the limit of 128 MiB. Copy it again.")
            return sidecar.read()
    except OSError as error:
        message = f"{path}: {error.strerror}. Make the sidecar file readable."
        raise make_file_error(message, error.errno, path) from error


def _make_record(metadata: Metadata) -> dict[str, Any]:
    return {**metadata.tokenizer.to_header(), "settings": metadata.settings}


def _parse_record(data: bytes, location: str) -> tuple[Metadata, object]:
    """Return the metadata, and the digest of the binary if the record has one."""
    with suppress(ValueError, RecursionError):
        match record := json.loads(data):
            case {"tokenizer": str(), "lowercase": bool(), "settings": dict(settings)}:
                return Metadata(Tokenizer.from_header(record), settings), record.get("xxh3_64")
    raise ModelError(
        f"{location}: the record of the tokenizer and settings is damaged, or is from a later "
        "release. Copy the model again, or delete the record and pass --tokenizer and --lowercase."
    )

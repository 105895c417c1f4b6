"""Subword tokenizers: SentencePiece models and `tokenizer.json` files, run by their libraries.

Neither format contains code. A library is imported only to tokenize text, so a model with an
embedded tokenizer can be inspected and converted without it.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import Any, Protocol, runtime_checkable
lazy import json

from tallygram.errors import OptionError, TextError, require_extra
from tallygram.files.reading import open_input
from tallygram.text.vocabulary import SPECIAL_WORDS, UNK

MAX_TOKENIZER_BYTES = 64 << 20

# White space in a token would split it, so it is escaped as Unicode Control Pictures.
_CONTROL_PICTURES_START = 0x2400
_ESCAPE_TABLE = {
    ord(character): _CONTROL_PICTURES_START + ord(character) for character in " \t\n\v\f\r\0"
}
_UNESCAPE_TABLE = {symbol: character for character, symbol in _ESCAPE_TABLE.items()}
_SPECIAL_WORD_SUFFIX = "␛"  # Appended to an ordinary token that equals a special word.

_PROPAGATED_EXCEPTIONS = (MemoryError, KeyboardInterrupt, SystemExit)
_SPECIAL_WORD = re.compile("(<unk>|</?s>)")
_SENTENCEPIECE_START = b"\n"  # The Protocol Buffers tag of the model's first field.
_JSON_START = re.compile(rb"(\xef\xbb\xbf)?\s*\{\s*\"")


@runtime_checkable
class SerializableTokenizer(Protocol):
    """A `tokenizers.Tokenizer`, described without importing that optional package."""

    def to_str(self, pretty: bool = False) -> str:
        """Return the contents of the tokenizer's `tokenizer.json`."""


@runtime_checkable
class TransformersTokenizer(Protocol):
    """A tokenizer of the optional `transformers` package, which wraps a `tokenizers.Tokenizer`."""

    @property
    def backend_tokenizer(self) -> SerializableTokenizer: ...


class _Backend(Protocol):
    def encode(self, texts: list[str]) -> list[str]:
        """Return each text's escaped tokens, separated by spaces."""

    def decode(self, tokens: list[str]) -> str: ...

    def list_words(self) -> list[str]:
        """Return the escaped token of each id."""


@dataclass(frozen=True)
class SubwordTokenizer:
    """The contents of a subword tokenizer's file. Instances with equal bytes are equal."""

    backend_name: str  # A key of `BACKENDS`.
    data: bytes = field(repr=False)
    path: str = field(compare=False)  # Only for messages.

    def tokenize_sentences(self, sentences: list[str]) -> str:
        """Return one line of tokens for each sentence. A blank line has no tokens."""
        lines = [sentence if sentence.strip(" \t\v\f\r") else "" for sentence in sentences]
        if not any(map(_SPECIAL_WORD.search, lines)):
            return "\n".join([*self._encode_texts(lines), ""])
        split_lines = [_split_at_special_words(line) for line in lines]
        encoded = iter(self._encode_texts([part for parts in split_lines for part in parts[::2]]))
        for parts in split_lines:
            parts[::2] = [next(encoded) for _ in parts[::2]]
        return "\n".join([*map(" ".join, split_lines), ""])

    def join(self, tokens: list[str]) -> str:
        """Decode `tokens` to text, omitting sentence markers."""
        return self._backend.decode([token for token in tokens if token not in SPECIAL_WORDS[1:]])

    @cached_property
    def words_by_id(self) -> list[str]:
        """Each id's token, as a model's vocabulary stores it. An unused id is `<unk>`."""
        return self._backend.list_words()

    def list_pieces(self) -> list[str]:
        """Return each id's token, as the tokenizer names it."""
        return list(map(_unescape_piece, self.words_by_id))

    def _encode_texts(self, texts: list[str]) -> list[str]:
        backend = self._backend
        try:
            return backend.encode(texts)
        except _PROPAGATED_EXCEPTIONS:
            raise
        except BaseException as error:  # Includes Rust panics, which `Exception` does not.
            raise TextError(
                f"{self.path}: this tokenizer cannot split the text ({error}). "
                "Use one that has an unknown token, or falls back to bytes."
            ) from error

    @cached_property
    def _backend(self) -> _Backend:
        backend_class, package = BACKENDS[self.backend_name]
        library = require_extra(package, package, f"{self.path}: this tokenizer")
        try:
            return backend_class(library, self.data)
        except _PROPAGATED_EXCEPTIONS:
            raise
        except BaseException as error:
            remedy = "Check that it is a complete SentencePiece model or tokenizer.json."
            if package == "tokenizers" and not library.__version__.startswith("0."):
                remedy += (
                    " If it is, use tokenizers 0.23, which reads files that 1.0 rejects: "
                    'pip install "tokenizers>=0.23,<0.24"'
                )
            raise OptionError(
                f"{self.path}: {package} {library.__version__} cannot load this tokenizer "
                f"({str(error).strip()}). {remedy}"
            ) from error

    def __reduce__(self) -> tuple[Any, ...]:
        return SubwordTokenizer, (self.backend_name, self.data, self.path)


def read_subword_tokenizer(path: str) -> SubwordTokenizer:
    """Read a tokenizer's file, detect its format from the content, and validate that it loads."""
    data = bytearray()
    with open_input(path) as source:
        for chunk in source.chunks:
            data += chunk
            if len(data) > MAX_TOKENIZER_BYTES:
                raise OptionError(f"{path}: this is over 64 MiB, the limit for a tokenizer's file.")
    is_json = _JSON_START.match(data)
    if not is_json and not data.startswith(_SENTENCEPIECE_START):
        raise OptionError(
            f"{path}: this is neither a SentencePiece model nor a tokenizer.json. Pass the .model "
            "file or the tokenizer.json, not a list of tokens."
        )
    subwords = SubwordTokenizer("huggingface" if is_json else "sentencepiece", bytes(data), path)
    subwords.tokenize_sentences([])  # Loads the backend, which validates the data.
    return subwords


def serialize_tokenizer(tokenizer: SerializableTokenizer) -> SubwordTokenizer:
    """Return the equivalent of saving `tokenizer` as `tokenizer.json` and reading that file."""
    try:
        data = tokenizer.to_str(pretty=True).encode()
    except Exception as error:  # The package has no exception classes.
        raise OptionError(
            f"tokenizer cannot be serialized as a tokenizer.json ({error}). "
            "Use one without custom Python components."
        ) from error
    if len(data) > MAX_TOKENIZER_BYTES:
        raise OptionError(f"tokenizer has {len(data):,} bytes as JSON, over the limit of 64 MiB.")
    subwords = SubwordTokenizer("huggingface", data, "tokenizer.json")
    subwords.tokenize_sentences([])  # Loads the backend, which validates the data.
    return subwords


def escape_whitespace(token: str) -> str:
    """Return `token` with its white space and NUL characters escaped."""
    return token.translate(_ESCAPE_TABLE)


def escape_piece(piece: str) -> str:
    """Return a subword piece as a model's vocabulary stores it."""
    return piece + _SPECIAL_WORD_SUFFIX if piece in SPECIAL_WORDS else escape_whitespace(piece)


def _split_at_special_words(line: str) -> list[str]:
    """Split `line` into alternating text and special words, starting and ending with text.

    Spaces before a special word, or after a leading `<s>`, are removed.
    """
    parts = _SPECIAL_WORD.split(line)
    if len(parts) > 1:
        parts[:-1:2] = [part.rstrip(" \t") for part in parts[:-1:2]]
        if parts[:2] == ["", "<s>"]:
            parts[2] = parts[2].lstrip(" \t")
        parts[-1] = parts[-1] if parts[-1].strip(" \t") else ""
    return parts


class _SentencePieceBackend:
    """Runs a SentencePiece model. Unknown pieces keep their text, as in other tools' output."""

    def __init__(self, library: Any, data: bytes) -> None:
        self._processor = processor = library.SentencePieceProcessor(model_proto=data)
        self._get_word = cache(lambda piece_id: escape_piece(processor.id_to_piece(piece_id)))

    def encode(self, texts: list[str]) -> list[str]:
        """Encode to ids, which holds the GIL for less time, and redo lines with unknown pieces."""
        encode = partial(self._processor.encode, num_threads=1)
        lines = [" ".join(map(self._get_word, ids)) for ids in encode(texts, out_type=int)]
        unknown_piece = self._get_word(self._processor.unk_id())
        unknown_indices = [index for index, line in enumerate(lines) if unknown_piece in line]
        piece_lists = encode([texts[index] for index in unknown_indices], out_type=str)
        for index, pieces in zip(unknown_indices, piece_lists, strict=True):
            lines[index] = " ".join(map(escape_piece, pieces))
        return lines

    def decode(self, tokens: list[str]) -> str:
        pieces = [token if self._has_piece(token) else _unescape_piece(token) for token in tokens]
        return str(self._processor.decode_pieces(pieces)) if pieces else ""

    def list_words(self) -> list[str]:
        words = list(map(self._get_word, range(self._processor.get_piece_size())))
        words[self._processor.unk_id()] = SPECIAL_WORDS[UNK]
        return words

    def _has_piece(self, piece: str) -> bool:
        return bool(self._processor.piece_to_id(piece) != self._processor.unk_id())


class _HuggingFaceBackend:
    """Runs a `tokenizer.json`, without added special tokens, truncation, padding or dropout.

    The tokenizer's unknown token becomes `<unk>`.
    """

    def __init__(self, library: Any, data: bytes) -> None:
        settings = json.loads(data) | {"truncation": None, "padding": None}
        if not isinstance(model := settings.get("model"), dict):
            raise ValueError('it has no "model"')
        if model.get("dropout"):  # It would make the tokens random.
            model["dropout"] = None
        tokenizer = library.Tokenizer.from_str(json.dumps(settings))
        self._tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        ids: dict[str, int] = self._tokenizer.get_vocab()
        self._words_by_id = {piece_id: escape_piece(piece) for piece, piece_id in ids.items()}
        if (unknown_id := ids.get(model.get("unk_token", ""), model.get("unk_id"))) is not None:
            self._words_by_id[unknown_id] = SPECIAL_WORDS[UNK]

    def encode(self, texts: list[str]) -> list[str]:
        encode = getattr(self._tokenizer, "encode_batch_fast", self._tokenizer.encode_batch)
        get_word = self._words_by_id.__getitem__
        return [
            " ".join(map(get_word, encoding.ids))
            for encoding in encode(texts, add_special_tokens=False)
        ]

    def decode(self, tokens: list[str]) -> str:
        ids = [self._ids_by_word[token] for token in tokens if token in self._ids_by_word]
        return str(self._tokenizer.decode(ids, skip_special_tokens=False))

    def list_words(self) -> list[str]:
        ids = range(max(self._words_by_id, default=-1) + 1)
        return [self._words_by_id.get(piece_id) or SPECIAL_WORDS[UNK] for piece_id in ids]

    @cached_property
    def _ids_by_word(self) -> dict[str, int]:
        return {word: piece_id for piece_id, word in self._words_by_id.items()}


def _unescape_piece(token: str) -> str:
    return token.removesuffix(_SPECIAL_WORD_SUFFIX).translate(_UNESCAPE_TABLE)


# By backend name: the class, and the required package, whose extra has the same name.
BACKENDS: Mapping[str, tuple[Callable[[Any, bytes], _Backend], str]] = frozendict(
    sentencepiece=(_SentencePieceBackend, "sentencepiece"),
    huggingface=(_HuggingFaceBackend, "tokenizers"),
)

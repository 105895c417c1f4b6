"""Tokenizers. Each rewrites text so that its tokens are separated by ASCII white space."""

import os
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal
lazy import base64
lazy import shlex

from tallygram.errors import OptionError
from tallygram.text.blocks import Block
from tallygram.text.segmenting import SPACE_SYMBOL, insert_token_spaces
from tallygram.text.sources import FilePath, iterate_sentence_blocks, validate_text
from tallygram.text.subwords import (
    BACKENDS,
    SerializableTokenizer,
    SubwordTokenizer,
    TransformersTokenizer,
    escape_whitespace,
    read_subword_tokenizer,
    serialize_tokenizer,
)

type TokenizerName = Literal["whitespace", "words", "chars"]
type TokenizerOption = TokenizerName | FilePath | SerializableTokenizer | TransformersTokenizer

TOKENIZER_NAMES = ("whitespace", "words", "chars")

_BOM = "\ufeff".encode()
# `<s>` or `</s>` with no white space on one side.
_ATTACHED_MARKER = re.compile(rb"<(?:(?<=\S<)/?s>|/?s>(?=\S))")


@dataclass(frozen=True, init=False)
class Tokenizer:
    """A built-in or subword tokenizer, with optional lowercasing."""

    name: str = "whitespace"  # One of `TOKENIZER_NAMES`, or the backend name of `subwords`.
    lowercase: bool = False
    subwords: SubwordTokenizer | None = None

    def __init__(
        self,
        specification: TokenizerOption | SubwordTokenizer = "whitespace",
        lowercase: bool = False,
    ) -> None:
        """Create a tokenizer from a built-in name, a file path or a tokenizer object."""
        if not isinstance(specification, str) and isinstance(specification, TransformersTokenizer):
            specification = specification.backend_tokenizer
        if not isinstance(specification, str) and isinstance(specification, SerializableTokenizer):
            specification = serialize_tokenizer(specification)
        elif (
            not isinstance(specification, SubwordTokenizer) and specification not in TOKENIZER_NAMES
        ):
            is_path = isinstance(specification, str | os.PathLike)
            if not is_path or not os.path.exists(specification) or os.path.isdir(specification):
                value = os.fspath(specification) if is_path else specification
                raise OptionError(
                    f"{value!r:.300} is not a tokenizer. "
                    f"Choose from {', '.join(TOKENIZER_NAMES)}, or pass the path of a "
                    "SentencePiece model or a tokenizer.json. In Python, a tokenizer of the "
                    "tokenizers or transformers package is also accepted."
                )
            specification = read_subword_tokenizer(os.fsdecode(specification))
        subwords = specification if isinstance(specification, SubwordTokenizer) else None
        name = subwords.backend_name if subwords else specification
        vars(self).update(name=name, lowercase=lowercase, subwords=subwords)

    @classmethod
    def from_header(cls, header: Mapping[str, Any]) -> Tokenizer:
        """Invert `to_header`, without opening any file. Raise `ValueError` for an unknown name."""
        name, embedded_file = header["tokenizer"], header.get("tokenizer_file")
        if name in TOKENIZER_NAMES:
            return cls(name, header["lowercase"])
        match embedded_file:
            case {"name": str(path), "base64": str(base64_data)} if name in BACKENDS:
                subwords = SubwordTokenizer(name, base64.b64decode(base64_data), path)
                return cls(subwords, header["lowercase"])
        raise ValueError(name)

    def to_header(self) -> dict[str, Any]:
        """Return the entries of a native file's header that fully describe this tokenizer."""
        header: dict[str, Any] = {"tokenizer": self.name, "lowercase": self.lowercase}
        if self.subwords:
            header["tokenizer_file"] = {
                "name": os.path.basename(self.subwords.path),
                "base64": base64.b64encode(self.subwords.data).decode(),
            }
        return header

    @property
    def specification(self) -> str | SubwordTokenizer:
        """The constructor argument that recreates this tokenizer, apart from `lowercase`."""
        return self.subwords or self.name

    def tokenize_block(self, block: Block) -> bytes:
        """Return the block's tokens separated by white space, with the same number of lines.

        The default tokenizer does not call `validate_text`. Its caller must do so if the block has
        an unknown word; known words were validated earlier.
        """
        data = block.lines.data
        # In concatenated files, a BOM can start any line. Searching for single bytes is faster.
        if _BOM[:1] in data and _BOM[1:2] in data:
            data = data.removeprefix(_BOM).replace(b"\n" + _BOM, b"\n")
        if self.name == "whitespace" and not block.tokenized and b">" in data:
            data = _ATTACHED_MARKER.sub(rb" \g<0> ", data)  # As in `<s>red fox</s>`.
        if self == WHITESPACE_TOKENIZER:
            return data
        validate_text(block)
        if self.subwords:
            if block.tokenized:
                return data
            sentences = block.sentences or data.decode().replace("\r\n", "\n").split("\n")[:-1]
            if self.lowercase:
                sentences = [sentence.lower() for sentence in sentences]
            return self.subwords.tokenize_sentences(sentences).encode()
        if not data.isascii():
            data = self.normalize_text(data.decode()).encode()
        elif self.lowercase:
            data = data.lower()
        if self.name == "whitespace" or block.tokenized:
            return data
        return insert_token_spaces(data, by_character=self.name == "chars")

    def split(self, text: str) -> list[str]:
        """Return the tokens of a sentence prefix. For `chars`, trailing white space is a token."""
        # The reader strips one final LF. Append one, so that a trailing LF of `text` is preserved.
        block = next(iterate_sentence_blocks([text + "\n"]))
        tokens = [token.decode() for token in self.tokenize_block(block).split()]
        has_space_token = (
            self.name == "chars" and text[-1:].isspace() and tokens not in ([], ["<s>"])
        )
        return [*tokens, SPACE_SYMBOL] if has_space_token else tokens

    def join(self, tokens: list[str]) -> str:
        """Return a text that tokenizes to `tokens`."""
        if self.subwords:
            return self.subwords.join(tokens)
        if self.name == "chars":
            return "".join(tokens).replace(SPACE_SYMBOL, " ")
        return " ".join(tokens)

    def escape_token(self, token: str) -> str:
        """Return `token` as the vocabulary stores it: `chars` and subwords escape white space."""
        if self.subwords and isinstance(token, str):
            return escape_whitespace(token)
        return SPACE_SYMBOL if token == " " and self.name == "chars" else token

    def normalize_text(self, text: str) -> str:
        """Apply the changes that also affect single tokens: lowercasing and NFC normalization.

        Subword pieces are returned unchanged, since their characters are codes: `Ġ` may represent a
        space.
        """
        if self.subwords:
            return text
        if self.lowercase:
            text = text.lower()
        return text if self.name == "whitespace" else unicodedata.normalize("NFC", text)

    def format_flags(self) -> str:
        """Return the command-line options that select this tokenizer; empty for the default."""
        flags = []
        if self.name != WHITESPACE_TOKENIZER.name:
            value = shlex.quote(self.subwords.path) if self.subwords else self.name
            flags.append(f"--tokenizer {value}")
        if self.lowercase:
            flags.append("--lowercase")
        return " ".join(flags)


WHITESPACE_TOKENIZER = Tokenizer()


def get_tokenizer_path(specification: TokenizerOption | None) -> str | None:
    """Return the path of the file that a `tokenizer` argument names, or None if it names none."""
    if (
        specification is None
        or isinstance(specification, SerializableTokenizer | TransformersTokenizer)
        or specification in TOKENIZER_NAMES
    ):
        return None
    return os.fsdecode(specification)

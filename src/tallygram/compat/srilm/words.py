"""SRILM's conventions for words: the unknown word, letter case, events and vocabulary files.

An *event* is a word that a model predicts: any but `<s>`, `-pau-` and, without `-unk`, the unknown
word.
"""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tallygram.errors import OptionError
from tallygram.files.reading import open_input, read_lines
from tallygram.files.writing import write_atomically
from tallygram.kernels.arrays import Mask
from tallygram.text.scanning import ARPA_SEPARATORS
from tallygram.text.vocabulary import BOS, UNK, Vocabulary, VocabularyBuilder

PAUSE_WORD = b"-pau-"
_UNK_WORD = b"<unk>"
_SEPARATOR_BYTES = b" \t\r\n"
# The first field of a line that is not a `##` comment.
_FIRST_FIELD = re.compile(rb"(?m)^(?!##)[ \t\r]*([^ \t\r\n]+)")


@dataclass(frozen=True)
class WordOptions:
    """The flags that determine the vocabulary. Each field has the name of its flag.

    tallygram always spells the unknown word `<unk>`. So with `-map-unk W`, the two spellings are
    swapped in everything that is read, and swapped back in everything that is written.
    """

    unk: bool = False
    map_unk: bytes = _UNK_WORD
    tolower: bool = False
    vocab: str | None = None
    limit_vocab: bool = False

    def __post_init__(self) -> None:
        is_reserved = self._unknown_word in (b"<s>", b"</s>", PAUSE_WORD)
        if is_reserved or self.map_unk.split() != [self.map_unk]:
            raise OptionError(
                "-map-unk must be one word other than <s>, </s> and -pau-, "
                f"got {self.map_unk.decode(errors='replace')!r}."
            )

    def convert_input(self, text: bytes) -> bytes:
        """Return `text` in tallygram's spelling. `-tolower` affects only ASCII letters."""
        return self.convert_output(text.lower() if self.tolower else text)

    def convert_output(self, text: bytes) -> bytes:
        """Return `text` with the words `<unk>` and `map_unk` swapped."""
        if self._unknown_word == _UNK_WORD:
            return text

        def swap_spelling(match: re.Match[bytes]) -> bytes:
            # A lookbehind in the pattern would prevent the fast search for its first byte.
            if match.start() and text[match.start() - 1] not in _SEPARATOR_BYTES:
                return match[0]
            return self._unknown_word if match[0] == _UNK_WORD else _UNK_WORD

        pattern = rb"(?:%s|%s)(?![^ \t\r\n])" % (re.escape(self._unknown_word), _UNK_WORD)
        return re.sub(pattern, swap_spelling, text)

    def create_builder(self) -> VocabularyBuilder:
        """Return a builder that has the special words, followed by the words of `-vocab`."""
        builder = VocabularyBuilder()
        if self.vocab is not None:
            builder.add_words(self.listed_words + b" " + PAUSE_WORD + b" ")
        return builder

    def mark_events(self, vocabulary: Vocabulary) -> Mask:
        """Return the mask, indexed by word id, of the words that a model predicts."""
        event_mask = np.ones(vocabulary.size, np.bool_)
        event_mask[BOS], event_mask[UNK] = False, self.unk
        if (pause_id := find_pause_id(vocabulary)) is not None:
            event_mask[pause_id] = False
        return event_mask

    def list_output_words(self, vocabulary: Vocabulary) -> list[bytes]:
        """Return the words of `vocabulary` in id order, as they are written."""
        return self.convert_output(vocabulary.word_bytes.tobytes()).split(b" ")[:-1]

    def write_vocabulary(self, path: str, vocabulary: Vocabulary) -> None:
        """Write the file of `-write-vocab`: one word per line, in byte order."""
        words = sorted({*self.list_output_words(vocabulary), PAUSE_WORD})
        with write_atomically(path) as file:
            file.write(b"\n".join([*words, b""]))

    def validate_limit(self) -> None:
        """Raise `OptionError` if `-limit-vocab` would drop every word of a file that is read."""
        if self.limit_vocab and self.vocab is None:
            raise OptionError("-limit-vocab without -vocab would drop every word. Add -vocab FILE.")

    @cached_property
    def listed_words(self) -> bytes:
        """The words of `-vocab` in tallygram's spelling, each followed by a space."""
        if self.vocab is None:
            return b""
        with open_input(self.vocab) as source:
            text = b"".join(lines.data for lines in read_lines(source, "utf-8"))
        return self.convert_input(b" ".join([*_FIRST_FIELD.findall(text), b""]))

    @property
    def _unknown_word(self) -> bytes:
        return self.map_unk.lower() if self.tolower else self.map_unk


def find_pause_id(vocabulary: Vocabulary) -> int | None:
    """Return the id of `-pau-`, or None if `vocabulary` lacks it."""
    word_id = int(vocabulary.look_up_words(PAUSE_WORD + b" ", ARPA_SEPARATORS)[0])
    return word_id if word_id >= 0 else None

"""Tokenization and stemming for ROUGE. On ASCII text, the tokens equal those of rouge-score."""

import functools
import unicodedata
from collections.abc import Callable, Sequence

lazy import regex

from tallygram.errors import OptionError, require_extra
from tallygram.evaluation.metrics.measurement import MetricOptions
from tallygram.evaluation.metrics.normalization import get_lowercase_function
from tallygram.evaluation.metrics.registry import ROUGE_TOKENIZERS
from tallygram.evaluation.sequences import EncodedLines, SymbolSequences, encode_words
from tallygram.stats.arguments import validate_choice
from tallygram.text.sources import iterate_sentence_blocks

# The scripts without spaces between words. Each of their characters is a token.
_UNSPACED_LETTER = (
    r"[[\p{L}\p{Nl}]&&[\p{Han}\p{Hiragana}\p{Katakana}\p{Bopomofo}\p{Yi}ー"
    r"\p{Line_Break=Complex_Context}\p{Javanese}\p{Balinese}\p{Buginese}]]"
)
_TOKEN_PATTERNS = frozendict(
    unicode=rf"{_UNSPACED_LETTER}\p{{M}}*|(?:[[\p{{L}}\p{{N}}]--{_UNSPACED_LETTER}]\p{{M}}*)+",
    ascii=r"[A-Za-z0-9]+",
)
# Joiners, soft hyphens and direction marks do not end a word. A zero-width space does.
_FORMAT_CHARACTER_PATTERN = r"[\p{Cf}--\u200b]"
_ASCII_SEPARATORS = bytes(code for code in range(128) if not (chr(code).isalnum() or code == 10))
_MIN_STEMMED_LENGTH = 4  # Shorter tokens are not stemmed, as in rouge-score and ROUGE-1.5.5.
_SNOWBALL_LANGUAGES = frozendict(
    ar="arabic",
    da="danish",
    de="german",
    es="spanish",
    fi="finnish",
    fr="french",
    hu="hungarian",
    it="italian",
    nl="dutch",
    no="norwegian",
    pt="portuguese",
    ro="romanian",
    ru="russian",
    sv="swedish",
)


class RougeTokenizer:
    """Converts lines to token ids, as `tokenizer`, `lowercase`, `stem` and `language` specify."""

    def __init__(self, options: MetricOptions) -> None:
        self.name = validate_choice("tokenizer", options.tokenizer or "unicode", ROUGE_TOKENIZERS)
        self._stem = _load_stemmer(options.language) if options.stem else None
        self._lowercase = None
        if options.lowercase is not False or not options.stem:
            self._lowercase = get_lowercase_function(
                options._replace(lowercase=options.lowercase is not False)
            )
        # One byte translation does all the work on ASCII characters, except for Turkic lower case.
        self._lowercases_bytes = self._lowercase is str.lower
        self._byte_table = bytearray(range(256))
        if self._lowercases_bytes:
            self._byte_table = self._byte_table.lower()
        for code in _ASCII_SEPARATORS if self.name != "none" else ():
            self._byte_table[code] = ord(" ")
        self._rewrite_word = functools.cache(self._tokenize_word)

    def encode_texts(self, texts: Sequence[Sequence[str]]) -> list[SymbolSequences]:
        """Return the token ids of each text's lines, from one shared vocabulary."""
        encoded_texts = [self._translate_bytes(lines) for lines in texts]
        is_complete = (
            self._stem is None
            and (self._lowercases_bytes or self._lowercase is None)
            and all(lines.data.isascii() for lines in encoded_texts)
        )
        return encode_words(encoded_texts, None if is_complete else self._rewrite_word)

    def _translate_bytes(self, lines: Sequence[str]) -> EncodedLines:
        if isinstance(lines, EncodedLines):
            return EncodedLines(lines.data.translate(self._byte_table), lines.starts)
        data = b"".join(block.lines.data for block in iterate_sentence_blocks(lines))
        return EncodedLines.from_bytes(data.translate(self._byte_table))

    def _tokenize_word(self, word: str) -> str:
        """Return the tokens of a string without ASCII white space, separated by spaces."""
        word = self._lowercase(word) if self._lowercase else word
        if word.isascii() or self.name == "none":
            tokens = word.split()
        else:
            if self.name == "unicode":
                word = _compile_pattern(_FORMAT_CHARACTER_PATTERN).sub("", word)
                word = unicodedata.normalize("NFC", word)
            tokens = _compile_pattern(_TOKEN_PATTERNS[self.name]).findall(word)
        if stem := self._stem:
            tokens = [
                stem(token) if len(token) >= _MIN_STEMMED_LENGTH else token for token in tokens
            ]
        return " ".join(tokens)


@functools.cache
def _compile_pattern(pattern: str) -> regex.Pattern[str]:
    return regex.compile(pattern, regex.VERSION1)


def _load_stemmer(language: str | None) -> Callable[[str], str]:
    """Return Porter's stemmer for English, as in rouge-score, and otherwise a Snowball stemmer."""
    code = str(language or "en").lower().replace("_", "-").partition("-")[0]
    if code != "en" and code not in _SNOWBALL_LANGUAGES:
        raise OptionError(
            f"There is no stemmer for language={language!r:.60}. Omit --stem, or choose from en, "
            f"{', '.join(_SNOWBALL_LANGUAGES)}."
        )
    stemmers = require_extra("nltk.stem", "stem", "Stemming (--stem)")
    if code == "en":
        stemmer = stemmers.PorterStemmer()
    else:
        stemmer = stemmers.SnowballStemmer(_SNOWBALL_LANGUAGES[code])
    stem: Callable[[str], str] = stemmer.stem
    return stem

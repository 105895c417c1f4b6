"""The normalization that WER and CER apply to references and outputs alike."""

import functools
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence

from tallygram.errors import OptionError
from tallygram.evaluation.metrics import normalization
from tallygram.evaluation.metrics.measurement import MetricOptions
from tallygram.evaluation.readers.word_rules import read_ignored_words, read_replacements
from tallygram.evaluation.scores import SettingValue

# Any hyphen except a minus sign, which begins a token and precedes a number.
_HYPHEN = re.compile(r"(?<=\w)-|-(?!\.?\d)|[\u2010\u2011]")
# With `remove_punctuation`, a rule also matches a word that these characters surround. Brackets
# are not included, so that a rule for `noise` does not match the tag `[noise]`.
_SENTENCE_PUNCTUATION = '.,;:!?¡¿"“”„«»…-–—،؛؟।。、，！？'


class TranscriptNormalizer:
    """Applies the enabled normalization steps to a text.

    The steps are, in order: the user's function, lowercasing, splitting at hyphens, replacements,
    deletion of ignored words, and deletion of punctuation. Punctuation is deleted last, so that a
    rule for `we're` does not match `were`.

    Attributes:
        settings: The enabled steps, for the result's `settings`.
        is_enabled: Whether there is any step.
        is_word_level: Whether normalizing each word separately equals normalizing the line.
    """

    def __init__(self, options: MetricOptions, encoding: str) -> None:
        self.settings: dict[str, SettingValue] = {
            "lowercase": bool(options.lowercase),
            "remove_punctuation": bool(options.remove_punctuation),
            **options.get_settings("language", "split_hyphens"),
        }
        self._steps: list[Callable[[str], str]] = []
        if lowercase := normalization.get_lowercase_function(options):
            self._steps.append(lowercase)
        if options.split_hyphens:
            self._steps.append(_split_hyphens)
        rule_sets = []
        if options.replacements is not None:
            replacements = read_replacements(options.replacements, encoding)
            self.settings["replacements"] = replacements
            rule_sets.append(self._normalize_rules(replacements.items()))
        if options.ignore_words is not None:
            words = read_ignored_words(options.ignore_words, encoding)
            self.settings["ignore_words"] = words
            rule_sets.append(self._normalize_rules((word, "") for word in words))
        self._steps += [
            _PhraseReplacer(rules, bool(options.remove_punctuation)).replace_phrases
            for rules in rule_sets
        ]
        if options.remove_punctuation:
            self._steps.append(normalization.remove_punctuation)
        if (function := options.normalize) is not None:
            if not callable(function):
                raise OptionError(
                    f"normalize must be a function from a string to a string, got {function!r:.60}."
                )
            self.settings["normalize"] = getattr(function, "__name__", type(function).__name__)
            self._steps.insert(0, functools.partial(_call_user_function, function))
        self.is_enabled = bool(self._steps)
        self.is_word_level = function is None and all(
            len(phrase) == 1 for rules in rule_sets for phrase in rules
        )

    def normalize_text(self, text: str) -> str:
        """Return `text`, a line or a word, after all steps."""
        for step in self._steps:
            text = step(text)
        return text

    def _normalize_rules(self, rules: Iterable[tuple[str, str]]) -> dict[tuple[str, ...], str]:
        """Apply the steps so far to both sides of each rule, and split its phrase into words."""
        replacements: dict[tuple[str, ...], str] = {}
        for phrase, replacement in rules:
            words = tuple(unicodedata.normalize("NFC", self.normalize_text(phrase)).split())
            replacement = " ".join(self.normalize_text(replacement).split())
            if words and replacements.setdefault(words, replacement) != replacement:
                raise OptionError(
                    f"replacements maps {' '.join(words)!r:.60} to both "
                    f"{replacements[words]!r:.60} and {replacement!r:.60}, after normalization. "
                    "Remove one of the two rules."
                )
        return replacements


class _PhraseReplacer:
    """Replaces sequences of complete words in one left-to-right pass, longest match first."""

    def __init__(self, rules: dict[tuple[str, ...], str], strips_punctuation: bool) -> None:
        self._rules = rules
        self._max_lengths: dict[str, int] = {}  # Of the phrases that begin with each word.
        for phrase in sorted(rules, key=len):
            self._max_lengths[phrase[0]] = len(phrase)
        rule_words = {word for phrase in rules for word in phrase}

        @functools.lru_cache(1 << 16)
        def compute_key(word: str) -> str:
            key = unicodedata.normalize("NFC", word)
            if strips_punctuation and key not in rule_words:
                return key.strip(_SENTENCE_PUNCTUATION)
            return key

        self._compute_key = compute_key

    def replace_phrases(self, text: str) -> str:
        """Return the words of `text` after replacement, separated by single spaces."""
        words = text.split()
        keys = list(map(self._compute_key, words))
        match_stop = 0
        for start in [index for index, key in enumerate(keys) if key in self._max_lengths]:
            if start >= match_stop and (length := self._find_match_length(keys, start)):
                match_stop = start + length
                replacement = self._rules[tuple(keys[start:match_stop])]
                words[start:match_stop] = [replacement] + [""] * (length - 1)
        return " ".join(filter(None, words))

    def _find_match_length(self, keys: Sequence[str], start: int) -> int:
        """Return the word count of the longest phrase at index `start`, or 0 if none matches."""
        lengths = range(min(self._max_lengths[keys[start]], len(keys) - start), 0, -1)
        return next(
            (length for length in lengths if tuple(keys[start : start + length]) in self._rules), 0
        )


def _split_hyphens(text: str) -> str:
    return " ".join(_HYPHEN.sub(" ", text).split())


def _call_user_function(function: Callable[[str], object], text: str) -> str:
    if not isinstance(result := function(text), str):
        raise OptionError(
            f"normalize must return a string, but returned {result!r:.60} for {text!r:.60}."
        )
    return result

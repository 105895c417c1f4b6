"""Scoring sentences and streams of text with one model and its tokenizer."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import repeat
from time import perf_counter
from typing import NamedTuple

import numpy as np

from tallygram.errors import OptionError, TextError, emit_warning, format_quantity
from tallygram.execution.threads import map_in_order, map_ranges, split_range
from tallygram.files.integrity import FileGuard, guard_reader
from tallygram.files.reading import MAX_LINE_BYTES
from tallygram.kernels.arrays import Array, Float64s, Int64s, WordIds
from tallygram.lm.model.backoff import convert_to_linear
from tallygram.lm.model.compact.layout import CompactModel
from tallygram.lm.model.layout import Layout, score_vocabulary
from tallygram.lm.model.successors import fill_distributions
from tallygram.lm.model.trie import MAX_ORDER, BackoffModel, Level
from tallygram.lm.scoring.lines import (
    LOG2_OF_10,
    BlockScores,
    LineScores,
    TokenScores,
    look_up_first_word,
    score_lines,
    score_pretokenized_line,
)
from tallygram.lm.scoring.long_lines import make_scoring_tasks
from tallygram.lm.scoring.single_query import MAX_SENTENCE_BYTES, SingleQueryKernels
from tallygram.text.blocks import Block
from tallygram.text.framing import warn_misplaced_markers
from tallygram.text.scanning import TEXT_SEPARATORS
from tallygram.text.segmenting import remove_format_characters
from tallygram.text.sources import Sentence, iterate_sentence_blocks, validate_text, validate_token
from tallygram.text.tokenizer import WHITESPACE_TOKENIZER, Tokenizer
from tallygram.text.vocabulary import LINE_END, UNK
lazy from tallygram.lm.model.compact.unpacking import unpack_context_levels, unpack_unigrams

MAX_EXPONENT = 300.0  # Caps the log10 probability of a corrupt model, so that 10 ** it is finite.

_MAX_FAST_PATH_CHARACTERS = MAX_LINE_BYTES // 4  # A character has up to four bytes.
_PROBS_PER_TASK = 1 << 20  # Probabilities that one thread computes at a time.
_WORD_CACHE_SIZE = 1 << 14


class State(tuple[str, ...]):
    """The suffix of a context that can affect the next word's probability.

    Equal states give equal probabilities to all continuations, so a decoder may merge them. A state
    is accepted wherever a context is. Create one with `Model.state` or `Model.advance`.
    """

    __slots__ = ()


class WordScore(NamedTuple):
    """The score of one token, conditioned on the tokens before it.

    Attributes:
        word: The token.
        log10_prob: Its log10 probability.
        surprisal_bits: Its negative log2 probability.
        matched_length: The length of the longest stored n-gram that ends at the token.
        oov: Whether the token is out of vocabulary.
    """

    word: str
    log10_prob: float
    surprisal_bits: float
    matched_length: int
    oov: bool


class Scorer:
    """Tokenizes and scores text with one model. Safe to share between threads."""

    def __init__(
        self,
        model: Layout,
        tokenizer: Tokenizer,
        needs_full_history: bool = False,
        guard: FileGuard | None = None,
        find_shadowed_tokens: Callable[[], Int64s] | None = None,
    ) -> None:
        """Create a scorer for `model`.

        Args:
            model: The model, in any layout.
            tokenizer: Splits and normalizes the text.
            needs_full_history: Reject contexts shorter than the order, as additive models must.
            guard: Detects changes to the file that `model` is mapped from.
            find_shadowed_tokens: Returns the layout's ids that are not in the vocabulary.
        """
        self.guard, self._find_shadowed_tokens = guard, find_shadowed_tokens
        self._needs_full_history = needs_full_history
        self.model = model
        self.tokenizer = tokenizer
        self._is_pretokenized = tokenizer == WHITESPACE_TOKENIZER
        self._order, self._single_query = model.order, SingleQueryKernels(model, guard)
        self._word_cache: dict[str, tuple[str, int]] = {}

    def score(self, sentence: Sentence) -> float:
        """Return the log10 probability of `sentence`. Pretokenized text takes one kernel call."""
        block, guard = None, self.guard
        if (data := self._encode_pretokenized(sentence)) is None:
            data = self.tokenizer.tokenize_block(block := next(iterate_sentence_blocks([sentence])))
        # These are the checks of `guard_reader`, inlined because its extra call is measurable.
        if guard and perf_counter() > guard.next_check_time:
            guard.verify_unchanged()
        if len(data) <= MAX_SENTENCE_BYTES:
            log10_prob = self._score_short_line(data)
        else:
            log10_prob = self._score_long_line(data, len(data))
        if guard and perf_counter() > guard.next_check_time:
            guard.verify_unchanged()
        if log10_prob == log10_prob:  # The kernel returns NaN if the input needs validation.
            return log10_prob
        block = block or next(iterate_sentence_blocks([sentence]))
        return float(self._score_with_validation(block, per_token=False).lines.log10_probs[0])

    def score_words(self, sentence: Sentence) -> list[WordScore]:
        """Return the score of each token of `sentence`, ending with `</s>`."""
        block = None
        if (data := self._encode_pretokenized(sentence)) is None:
            data = self.tokenizer.tokenize_block(block := next(iterate_sentence_blocks([sentence])))
        score, output_buffers = self._single_query.sentence_kernel
        if len(data) <= MAX_SENTENCE_BYTES and (token_count := score(data, len(data))):
            columns = [column[:token_count].tolist() for column in output_buffers]
        else:
            block_scores = self._score_with_validation(
                block or next(iterate_sentence_blocks([sentence])), per_token=True
            )
            data, (log10_probs, match_lengths, oov, _) = block_scores.text, block_scores.tokens
            surprisal_bits = 0.0 - log10_probs * LOG2_OF_10
            columns = [
                column.tolist() for column in (log10_probs, surprisal_bits, match_lengths, oov == 1)
            ]
        words = list(map(bytes.decode, data.split()))
        if len(words) >= len(columns[0]):
            words = [word for word in words if word not in ("<s>", "</s>")]
        rows = zip([*words, "</s>"], *columns, strict=True)
        return list(map(tuple.__new__, repeat(WordScore), rows))  # Like `_make`, but faster.

    def compute_prob(self, word: str, context: Sentence) -> float:
        """Return P(word | context)."""
        text = _encode_words([*self._get_history(context), self.normalize_token(word)])
        return float(10 ** min(self._single_query.word_kernel[0](text), MAX_EXPONENT))

    def make_state(self, context: Sentence) -> State:
        """Return the minimal state that is equivalent to `context`."""
        state = State()
        for word in self._get_history(context):
            state = self.advance(state, word)[1]
        return state

    def advance(self, state: State, word: str) -> tuple[float, State]:
        """Return the log10 probability of `word` after `state`, and the next state."""
        if type(state) is not State:
            raise OptionError(f"{state!r:.60} is not a state. Create one with Model.state().")
        score, match_lengths = self._single_query.word_kernel
        words = (*state[-MAX_ORDER:], self._look_up_word(word)[0])
        log10_prob = score(f"{' '.join(words)} ".encode())
        if (match_length := match_lengths[0]) < 0:  # Negative for an unknown word.
            words, match_length = (*words[:-1], "<unk>"), -match_length
        return log10_prob, State(words[len(words) - match_length + (match_length == self._order) :])

    def compute_distributions(self, contexts: Iterable[Sentence], threads: int) -> Array:
        """Return next-word probabilities as float64, of shape (context_count, vocabulary_size)."""
        histories, model = [self._get_history(context) for context in contexts], self.model
        probs = np.empty((len(histories), model.ngram_counts[0]))

        def fill_rows(start: int, stop: int) -> None:
            if isinstance(model, BackoffModel):
                text = "".join([" ".join([*words, "\n"]) for words in histories[start:stop]])
                ids = model.vocabulary.look_up_words(text.encode(), TEXT_SEPARATORS)
                self._fill_distributions(ids, probs[start:stop].reshape(-1))
                return
            for row in range(start, stop):
                history = self._look_up_ids(histories[row])
                if isinstance(model, CompactModel):
                    self._fill_compact_distribution(model, history, probs[row])
                else:
                    probs[row] = convert_to_linear(score_vocabulary(model, history))

        row_ranges = split_range(len(probs), _PROBS_PER_TASK // probs.shape[1] + 1)
        map_ranges(guard_reader(self.guard, fill_rows), row_ranges, threads)
        return np.delete(probs, self.shadowed_tokens, 1) if len(self.shadowed_tokens) else probs

    @cached_property
    def shadowed_tokens(self) -> Int64s:
        """The layout's ids that are not in the vocabulary, because a KenLM file repeats a word."""
        if self._find_shadowed_tokens is None:
            return np.empty(0, np.int64)
        return guard_reader(self.guard, self._find_shadowed_tokens)()

    def get_history_ids(self, context: Sentence) -> WordIds:
        """Return the ids of the last `order - 1` words of `context`."""
        return np.array(self._look_up_ids(self._get_history(context)), np.uint32)

    def get_word_id(self, word: str) -> int:
        """Return the id of `word` after normalization, or `UNK`."""
        return self._look_up_word(word)[1]

    def split_context(self, context: Sentence) -> list[str]:
        """Return the tokens of `context`, which is a string or an iterable of tokens."""
        if isinstance(context, str):
            return self.tokenizer.split(context)
        if isinstance(context, Iterable) and not isinstance(context, bytes):
            return list(context)
        raise TextError(f"The context {context!r:.60} is neither a string nor a list of words.")

    def normalize_token(self, word: str) -> str:
        """Return `word` as the vocabulary would store it."""
        return self._look_up_word(word)[0]

    def _look_up_word(self, word: str) -> tuple[str, int]:
        """Return the normalized form and id of `word`, caching both."""
        try:
            return self._word_cache[word]
        except KeyError, TypeError:
            pass
        token = self._normalize_uncached(word)
        if len(self._word_cache) >= _WORD_CACHE_SIZE:
            self._word_cache.clear()
        entry = self._word_cache[word] = token, self._look_up_ids([token])[0]
        return entry

    def _normalize_uncached(self, word: str) -> str:
        """Apply the tokenizer's escaping, case and Unicode normalization to one token."""
        tokenizer = self.tokenizer
        if tokenizer.subwords and isinstance(word, str) and word[:1] == " " and word.strip():
            word = "".join(self.tokenize_after_space(word[1:]))
        word = tokenizer.normalize_text(validate_token(tokenizer.escape_token(word), "The query"))
        if tokenizer.name in ("words", "chars") and not word.isprintable():
            return (
                word
                if self._look_up_ids([word]) != [UNK]
                else remove_format_characters(word) or word
            )
        return word

    def tokenize_after_space(self, text: str) -> list[str]:
        """Return the tokens of `text` when it follows another word."""
        return self.tokenizer.split(f"a {text}")[len(self.tokenizer.split("a")) :]

    def score_stream[Output](
        self,
        blocks: Iterable[Block],
        process_block: Callable[[BlockScores], Output],
        *,
        keep_blank_lines: bool,
        per_token: bool = False,
        allow_all_unknown: bool = True,
        threads: int,
    ) -> Iterator[Output]:
        """Yield `process_block` of each block's scores, in order, then emit any warnings.

        Both scoring and `process_block` run on worker threads.
        """

        def run_task(task: BlockScores | tuple[Block, int]) -> tuple[Output, LineScores, int, bool]:
            # Avoid NumPy calls here: each releases the GIL and then waits to reacquire it.
            if not isinstance(task, BlockScores):
                task = self.score_block(*task, keep_blank_lines, per_token)
            return (
                process_block(task),
                task.lines,
                task.misplaced_marker_count,
                task.preceding_token_count > 0,
            )

        tasks = make_scoring_tasks(self, blocks, keep_blank_lines, per_token)
        word_count = oov_count = total_misplaced_count = 0
        for result, lines, misplaced_count, continues_line in map_in_order(
            run_task, tasks, threads
        ):
            word_count += (
                int(lines.token_counts.sum())
                - int(np.count_nonzero(lines.token_counts))
                + continues_line
            )
            oov_count += int(lines.oov_counts.sum())
            total_misplaced_count += misplaced_count
            yield result
        warn_misplaced_markers(total_misplaced_count)
        if oov_count == word_count > 0 and not allow_all_unknown:
            raise TextError(
                "Every word is unknown to the model, so the perplexity would measure only <unk> "
                "and sentence lengths. Use text with the model's case, tokenizer and language "
                "(--lowercase, --tokenizer), or pass --allow-all-unknown to compute it."
            )
        warn_about_unknown_words(oov_count, word_count)

    def _fill_compact_distribution(
        self, model: CompactModel, history: list[int], probs: Float64s
    ) -> None:
        """Fill `probs` by unpacking only the n-grams that `history` can match."""
        unigrams, unigram_probs = self._compact_unigrams
        context = np.array([*history, LINE_END], np.int32)
        fill_distributions(
            unpack_context_levels(model, unigrams, history), unigram_probs, context, probs
        )

    def _encode_pretokenized(self, sentence: Sentence) -> bytes | None:
        """Encode `sentence` as one line, or return None if it needs tokenization or validation."""
        if not self._is_pretokenized:
            return None
        try:
            if type(sentence) is list:
                tokens, sentence = sentence, " ".join(sentence)
                are_words = sentence.count(" ") + 1 == len(tokens) and all(tokens)
                if not (are_words and sentence.isprintable()):
                    return None
            # "s>" may be part of a sentence marker, which needs validation.
            if (
                type(sentence) is str
                and len(sentence) < _MAX_FAST_PATH_CHARACTERS
                and (">" not in sentence or "s>" not in sentence)  # The first test is faster.
            ):
                return (sentence + "\n").encode()
        except TypeError, UnicodeEncodeError:
            pass
        return None

    def _score_with_validation(self, block: Block, per_token: bool) -> BlockScores:
        block_scores = self.score_block(
            block, first_line=1, keep_blank_lines=True, per_token=per_token
        )
        warn_misplaced_markers(block_scores.misplaced_marker_count)
        return block_scores

    def score_block(
        self, block: Block, first_line: int, keep_blank_lines: bool, per_token: bool
    ) -> BlockScores:
        """Tokenize and score `block`. Per-token scores are computed only if `per_token`."""
        text, line_count = self.tokenizer.tokenize_block(block), block.lines.count
        lines = LineScores(*np.empty((2, line_count)), *np.empty((3, line_count), np.int32))
        row_capacity = len(text) // 2 + line_count if per_token else 0
        match_lengths, oov_flags = np.empty((2, row_capacity), np.uint8)
        tokens = TokenScores(
            np.empty(row_capacity), match_lengths, oov_flags, np.empty(row_capacity, np.int32)
        )
        misplaced_marker_count = self._score_lines(keep_blank_lines, lines, tokens, text)
        if self._is_pretokenized and (block.is_utf8 or lines.oov_counts.any()):
            validate_text(block)
        token_count = int(lines.token_counts.sum()) if per_token else 0
        tokens = TokenScores._make(column[:token_count] for column in tokens)
        return BlockScores(
            text, first_line, lines, tokens, misplaced_marker_count, 0, block.record_starts
        )

    def _get_history(self, context: Sentence) -> list[str]:
        """Return the last `order - 1` words of `context`, normalized."""
        if type(context) is State:
            return list(context[-MAX_ORDER:])
        words = self.split_context(context)
        if self._needs_full_history and len(words) < self.model.order - 1 and "<s>" not in words:
            raise OptionError(
                "An additive model has estimates only for whole histories; its lower orders are "
                f"uniform. Pass {format_quantity(self.model.order - 1, 'word')} of context, or "
                "begin the context with <s>."
            )
        return [
            self.normalize_token(word)
            for word in words[max(len(words) - self.model.order + 1, 0) :]
        ]

    def _look_up_ids(self, words: list[str]) -> list[int]:
        """Return the ids of already normalized `words`."""
        return [
            self._look_up_first_word(text, len(text))
            for text in (_encode_words([word]) for word in words)
        ]

    @cached_property
    def _score_lines(self) -> Callable[..., int]:
        return guard_reader(self.guard, score_lines.partial(self.model))

    @cached_property
    def _score_short_line(self) -> Callable[[bytes], float]:
        """Has the lowest call overhead, but holds the GIL."""
        return score_pretokenized_line.bind_as_builtin(self.model)

    @cached_property
    def _score_long_line(self) -> Callable[[bytes, int], float]:
        return score_pretokenized_line.bind(self.model)

    @cached_property
    def _fill_distributions(self) -> Callable[..., None]:
        assert isinstance(self.model, BackoffModel)
        levels = self.model.levels
        return fill_distributions.partial(levels, convert_to_linear(levels[0].log10_probs))

    @cached_property
    def _compact_unigrams(self) -> tuple[Level, Float64s]:
        assert isinstance(self.model, CompactModel)
        level = unpack_unigrams(self.model)
        return level, convert_to_linear(level.log10_probs)

    @cached_property
    def _look_up_first_word(self) -> Callable[[bytes, int], int]:
        return guard_reader(self.guard, look_up_first_word.bind(self.model))


def _encode_words(words: list[str]) -> bytes:
    """Encode `words` as UTF-8, each followed by a space."""
    return " ".join([*words, ""]).encode()


def warn_about_unknown_words(oov_count: int, word_count: int) -> None:
    """Warn if all words are unknown, or more than half of at least 100."""
    if oov_count and (
        oov_count == word_count or (word_count >= 100 and 2 * oov_count > word_count)
    ):
        subject = (
            "Every word is"
            if oov_count == word_count
            else f"{oov_count / word_count:.0%} of the words are"
        )
        emit_warning(
            f"{subject} unknown to the model. Check that the text has the case, tokenizer and "
            "language that the model was trained on (--lowercase, --tokenizer)."
        )

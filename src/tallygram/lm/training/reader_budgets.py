"""The memory limits that a `CorpusReader` enforces."""

from collections.abc import Iterable
from dataclasses import dataclass

from tallygram.errors import TextError
from tallygram.execution.job import Job
from tallygram.files.reading import LongLinePolicy
from tallygram.kernels.arrays import Array
from tallygram.lm.training import memory_estimates
from tallygram.text.blocks import Block, TextOptions
from tallygram.text.corpus import MAX_TOKENS, Corpus, TokenStream
from tallygram.text.sources import Source
from tallygram.text.tokenizer import Tokenizer


class ReaderBudget:
    """Hooks that `CorpusReader` calls to enforce a memory limit. This base class has no limit."""

    def get_long_line_policy(
        self, tokenizer: Tokenizer, text_options: TextOptions
    ) -> LongLinePolicy | None:
        """Return how to handle a line that exceeds the budget, or None for no length limit."""
        return None

    def monitor_vocabulary(self, stream: TokenStream) -> None:
        """Make `stream` raise an error if its vocabulary exceeds the budget."""

    def monitor_count_blocks(self, blocks: Iterable[Block]) -> Iterable[Block]:
        """Return the blocks of count files, raising an error once they exceed the budget."""
        return blocks

    def collect_tokens(self, source: Source, stream: TokenStream) -> Array:
        """Return all tokens of `stream` as in `Corpus.tokens`, or raise if they do not fit."""
        tokens = stream.read_tokens(
            source.sum_file_sizes(), lambda token_count: token_count <= MAX_TOKENS
        )
        if not stream.is_exhausted:
            raise TextError(
                f"{source.name}: there are over {MAX_TOKENS:,} words and sentence markers, "
                "the limit for text that is held in memory. Use a subset of the text."
            )
        return tokens

    def compute_max_ngram_count(self, corpus: Corpus) -> int:
        """Return the number of distinct n-grams of `corpus` that may be counted in memory."""
        return 1 << 62


@dataclass(frozen=True)
class JobBudget(ReaderBudget):
    """Enforces the memory cap of a `Job`."""

    job: Job

    def get_long_line_policy(
        self, tokenizer: Tokenizer, text_options: TextOptions
    ) -> LongLinePolicy:
        return memory_estimates.make_long_line_policy(self.job.budget, tokenizer, text_options)

    def monitor_vocabulary(self, stream: TokenStream) -> None:
        memory_estimates.enforce_vocabulary_budget(self.job.budget, stream)

    def monitor_count_blocks(self, blocks: Iterable[Block]) -> Iterable[Block]:
        return memory_estimates.limit_count_blocks(self.job.budget, blocks)

    def collect_tokens(self, source: Source, stream: TokenStream) -> Array:
        budget = self.job.budget
        tokens = stream.read_tokens(
            source.sum_file_sizes(),
            lambda token_count: (
                memory_estimates.estimate_corpus_bytes(token_count) <= budget.available_bytes
            ),
        )
        # Count any remaining tokens, so that the error can state the memory required.
        total_token_count = len(tokens) + sum(map(len, stream.token_batches))
        budget.require_bytes(
            memory_estimates.estimate_corpus_bytes(total_token_count),
            f"{source.name}, which is held in memory",
            "Or use a subset of the text.",
        )
        return tokens

    def compute_max_ngram_count(self, corpus: Corpus) -> int:
        return memory_estimates.compute_max_ngram_count(
            self.job.budget, corpus.vocabulary, len(corpus.tokens)
        )

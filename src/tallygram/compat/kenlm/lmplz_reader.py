"""The `CorpusReader` of `lmplz`, with KenLM's conventions for words and for memory."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from tallygram.errors import TextError
from tallygram.execution.job import Job
from tallygram.execution.memory import MemoryBudget, get_allocatable_bytes
from tallygram.execution.threads import resolve_thread_count
from tallygram.files.reading import LongLinePolicy
from tallygram.kernels import cache
from tallygram.kernels.arrays import WordIds
from tallygram.lm.training import memory_estimates
from tallygram.lm.training.corpus_reader import CorpusReader
from tallygram.lm.training.reader_budgets import JobBudget
from tallygram.text.blocks import Block, TextOptions
from tallygram.text.corpus import TokenStream
from tallygram.text.scanning import ARPA_SEPARATORS
from tallygram.text.tokenizer import WHITESPACE_TOKENIZER, Tokenizer

_MIN_MEMORY_BYTES = 100 * 2**20  # A smaller -S is raised to this.
# Matches `<s>`, `</s>` or `<unk>` as an entire word. The lookbehind follows the literal `<`, so
# that the regex engine can scan for that byte.
_SPECIAL_WORD = re.compile(rb"<(?<![^ \t\r\n]<)(?:/?s|unk)>(?=[ \t\r\n])")


def create_job_and_reader(
    memory: int | str, temp_prefix: str | None, skip_symbols: bool
) -> tuple[Job, CorpusReader]:
    """Return the job and reader for the values of `-S`, `-T` and `--skip_symbols`."""
    cache.load_llvm()  # Loaded first, so that its memory does not count against -S.
    machine_budget = MemoryBudget.from_limit(None)
    if isinstance(memory, str):
        memory = int(get_allocatable_bytes() * float(memory.removesuffix("%")) / 100)
    limit_bytes = min(
        machine_budget.used_bytes + max(memory, _MIN_MEMORY_BYTES), machine_budget.limit_bytes
    )
    temp_directory = temp_prefix
    if temp_prefix is not None and not os.path.isdir(temp_prefix):  # A prefix of file names.
        temp_directory = os.path.dirname(temp_prefix) or os.curdir
    job = Job(limit_bytes, temp_directory, None, resolve_thread_count(None))
    reader = CorpusReader(
        TextOptions(keep_blank_lines=True, input_format="text"),
        _LmplzBudget(job, machine_budget),
        tokenizer=_LmplzTokenizer(skip_symbols=skip_symbols),
        separators=ARPA_SEPARATORS,
        thread_count=job.thread_count,
    )
    return job, reader


@dataclass(frozen=True)
class _LmplzBudget(JobBudget):
    """As in KenLM, `-S` limits only the n-grams. Lines and the vocabulary may use all memory."""

    machine_budget: MemoryBudget

    def get_long_line_policy(
        self, tokenizer: Tokenizer, text_options: TextOptions
    ) -> LongLinePolicy:
        return memory_estimates.make_long_line_policy(self.machine_budget, tokenizer, text_options)

    def monitor_vocabulary(self, stream: TokenStream) -> None:
        memory_estimates.enforce_vocabulary_budget(self.machine_budget, stream)
        stream.token_batches = self._extend_job_budget(stream, stream.token_batches)

    def _extend_job_budget(
        self, stream: TokenStream, token_chunks: Iterator[WordIds]
    ) -> Iterator[WordIds]:
        """Yield `token_chunks`, while adding the size of the vocabulary to the job's budget."""
        max_extra_bytes = self.machine_budget.limit_bytes - self.job.budget.limit_bytes
        extra_bytes = 0
        for chunk in token_chunks:
            required_bytes = memory_estimates.estimate_vocabulary_bytes(
                stream.builder.size, len(stream.builder.word_bytes)
            )
            increase_bytes = min(required_bytes, max_extra_bytes) - extra_bytes
            self.job.reserve_bytes(-increase_bytes)
            extra_bytes += increase_bytes
            yield chunk


@dataclass(frozen=True)
class _LmplzTokenizer(Tokenizer):
    """Accepts any bytes, treats NUL as a separator, and rejects or drops the special words."""

    skip_symbols: bool = False

    def tokenize_block(self, block: Block) -> bytes:
        data = WHITESPACE_TOKENIZER.tokenize_block(block._replace(tokenized=True))
        data = data.replace(b"\0", b" ")
        if self.skip_symbols:
            return _SPECIAL_WORD.sub(b"", data)
        if match := _SPECIAL_WORD.search(data):
            location = block.lines._replace(data=data).format_location(match.start())
            raise TextError(
                f"{location}: {match[0].decode()} is a special word, not allowed in the text. "
                "Pass --skip_symbols to drop such words."
            )
        return data

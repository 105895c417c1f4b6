"""`count` and `Counts`: the n-gram counts of a text."""

import os
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from tallygram.errors import validate_integer
from tallygram.execution.job import Job
from tallygram.execution.threads import resolve_thread_count
from tallygram.files.progress import ProgressOption, report_progress
from tallygram.files.writing import validate_output_path
from tallygram.lm.model.trie import MAX_ORDER
from tallygram.lm.training.corpus_reader import CorpusReader, VocabularyOptions
from tallygram.lm.training.count_store import CountStore, tokenize_ngram, validate_ngram_length
from tallygram.lm.training.counting import DaskClient, TokenizedCounts, build_count_store
from tallygram.lm.training.reader_budgets import JobBudget
from tallygram.text.blocks import InputFormat, TextOptions
from tallygram.text.corpus import map_tokens_to_vocabulary
from tallygram.text.scanning import TEXT_SEPARATORS
from tallygram.text.sources import FilePath, Sentence, TextSource
from tallygram.text.tokenizer import Tokenizer, TokenizerOption
lazy from tallygram.lm.comparison.results import CountSummary
lazy from tallygram.lm.comparison.summary import summarize_counts
lazy from tallygram.stats.count_tables import CountTable


def count(
    text: TextSource,
    order: int = 3,
    *,
    vocab: FilePath | Iterable[str] | None = None,
    vocab_column: int | str | None = None,
    vocab_size: int | None = None,
    min_count: int | None = None,
    counts: bool | None = None,
    tokenizer: TokenizerOption = "whitespace",
    lowercase: bool = False,
    field: str | None = None,
    input_format: InputFormat | None = None,
    split_sentences: bool = False,
    language: str = "en",
    keep_blank_lines: bool = False,
    encoding: str = "utf-8",
    threads: int | None = None,
    memory: int | str | None = None,
    temp_dir: FilePath | None = None,
    client: DaskClient | None = None,
    progress: ProgressOption = False,
) -> Counts:
    """Count the n-grams of a text, or sum count files.

    Args:
        text: The text or count files, in any form that `train` accepts.
        order: The length of the longest n-grams, from 1 to 32.
        vocab: The words to allow, or a file of them.
        vocab_column: The column of `vocab` that holds the words: a number, a name or `all`.
        vocab_size: Allow only this many words, the most frequent.
        min_count: Allow only words seen at least this often. Words not allowed become `<unk>`.
        counts: Whether the files are count files. By default this is detected from their content.
        tokenizer: `whitespace`, `words`, `chars`, a `tokenizers.Tokenizer`, or the path of a
            SentencePiece model or a `tokenizer.json`.
        lowercase: Convert the text to lower case.
        field: The field of records that holds the text, by default `text`.
        input_format: `text`, `csv`, `jsonl` or `parquet`. By default it is detected for each file.
        split_sentences: Rejoin hard-wrapped paragraphs, and split them into sentences.
        language: The language code that selects the abbreviations for sentence splitting.
        keep_blank_lines: Treat blank lines as empty sentences.
        encoding: The encoding of the files.
        threads: The number of threads; by default one per core. It does not affect the result.
        memory: A cap on resident memory, as for `train`. Larger counts are stored on disk.
        temp_dir: The directory for counts that are stored on disk.
        client: A `distributed.Client`, whose workers then do the counting.
        progress: True to show progress bars, or a callback as for `train`.

    Returns:
        The counts of all n-grams of length 1 to `order`.

    Raises:
        OptionError: If an argument is invalid, or `memory` is too small.
        TextError: If the text is empty or malformed.
        FileError: If an input cannot be read, or a temporary file cannot be written.
        ClusterError: If the cluster of `client` cannot do the work.

    Examples:
        >>> counts = count(["red fox", "red hen"], order=2)
        >>> counts["red"], counts["<s> red"], counts["red owl"]
        (2, 2, 0)
    """
    order = validate_integer("order", order, 1, MAX_ORDER)
    text_options = TextOptions(
        encoding, keep_blank_lines, split_sentences, language, field, input_format
    )
    text_tokenizer = Tokenizer(tokenizer, bool(lowercase))
    with (
        report_progress(progress),
        Job(memory, temp_dir, client, resolve_thread_count(threads)) as job,
    ):
        reader = CorpusReader(
            text_options,
            JobBudget(job),
            tokenizer=text_tokenizer,
            vocabulary_options=VocabularyOptions(vocab, vocab_column, vocab_size, min_count),
            thread_count=job.thread_count,
        )
        store = build_count_store(job, reader, text, order, keep_text=True, is_counts=counts)
    # `Counts.summary` may read a test text as a second input.
    reader.text_options = text_options._replace(is_only_input=False)
    return Counts(store, reader, job)


class Counts:
    """The count of each n-gram of a text, with `<s>` and `</s>` around each sentence.

    `count` creates an instance, and `train` accepts one in place of the text.

    Examples:
        >>> counts = count(["red fox", "red hen"], order=2)
        >>> counts["red fox"], ["red", "owl"] in counts
        (1, False)
    """

    def __init__(self, store: CountStore, reader: CorpusReader, job: Job) -> None:
        self._store, self._reader, self._job = store, reader, job

    @property
    def order(self) -> int:
        """The length of the longest n-grams."""
        return len(self._store.ngram_counts)

    @property
    def tokenizer(self) -> str:
        """The name of the tokenizer that split the text."""
        return self._reader.tokenizer.name

    @property
    def lowercase(self) -> bool:
        """Whether the text was converted to lower case."""
        return self._reader.tokenizer.lowercase

    @property
    def input_counts(self) -> dict[str, int] | None:
        """`rows`, `rows_used` and `ngrams_added` if the input was read as counts, else None."""
        return self._store.statistics.get("counts")

    def __getitem__(self, ngram: Sentence) -> int:
        """Return the count of an n-gram.

        Args:
            ngram: A string, which is tokenized, or a list of tokens.

        Returns:
            The number of occurrences, which is 0 for an unseen n-gram.

        Raises:
            OptionError: If `ngram` does not have 1 to `order` tokens.

        Examples:
            >>> count(["red fox", "red hen"], order=2)["<s> red"]
            2
        """
        words = tokenize_ngram(self._reader.tokenizer, ngram)
        validate_ngram_length(self._store, len(words))
        word_ids = self._store.vocabulary.look_up_words(
            " ".join([*words, ""]).encode(), TEXT_SEPARATORS
        )
        return 0 if word_ids.min() < 0 else self._store.find_count(word_ids.view(np.uint32))

    def __contains__(self, ngram: Sentence) -> bool:
        """Return whether an n-gram occurs in the text.

        Args:
            ngram: A string, which is tokenized, or a list of tokens.

        Returns:
            True if its count is positive.

        Raises:
            OptionError: If `ngram` does not have 1 to `order` tokens.

        Examples:
            >>> "red owl" in count(["red fox", "red hen"], order=2)
            False
        """
        return self[ngram] > 0

    def items(self, length: int) -> Iterator[tuple[tuple[str, ...], int]]:
        """Iterate over the n-grams of one length that occur in the text.

        Args:
            length: The number of words in each n-gram.

        Returns:
            An iterator of `(words, count)` pairs.

        Raises:
            OptionError: If `length` is not from 1 to `order`.

        Examples:
            >>> dict(count(["red"], order=2).items(2))
            {('<s>', 'red'): 1, ('red', '</s>'): 1}
        """
        return self._store.iterate_ngrams(validate_ngram_length(self._store, length))

    def most_common(self, length: int, k: int = 10) -> list[tuple[tuple[str, ...], int]]:
        """Return the most frequent n-grams of one length.

        Args:
            length: The number of words in each n-gram.
            k: The maximum number of n-grams to return.

        Returns:
            `(words, count)` pairs by descending count. Ties are in the order of `items`.

        Raises:
            OptionError: If `length` is not from 1 to `order`, or `k` is negative.

        Examples:
            >>> count(["red fox", "red hen"], order=2).most_common(2, k=1)
            [(('<s>', 'red'), 2)]
        """
        length = validate_ngram_length(self._store, length)
        return self._store.find_most_common(length, validate_integer("k", k, 0))

    def table(self, length: int) -> CountTable:
        """Return the n-grams of one length as a `CountTable`.

        Args:
            length: The number of words in each n-gram.

        Returns:
            A table with tuples of words as events, and V^length possible events (`bins`), where
            V is the vocabulary size without `<s>`. The unigram `<s>` is not an event.

        Raises:
            OptionError: If `length` is not from 1 to `order`.

        Examples:
            >>> count(["red fox", "red hen"]).table(1).bins
            5
        """
        counts = dict(self.items(length))
        counts.pop(("<s>",), None)
        table = CountTable(counts, (self._store.vocabulary.size - 1) ** length)
        table._split_tokens = partial(tokenize_ngram, self._reader.tokenizer)
        return table

    def summary(self, test: TextSource | None = None, *, seed: int = 0) -> CountSummary:
        """Summarize each order: its size, counts of counts and adjusted counts.

        The adjusted count r* is the expected count, in new text of the same size, of an n-gram
        that was seen r times. Each estimator's r* is listed beside the empirical r*.

        Args:
            test: The text for the empirical r*, read with the options of the counted text. By
                default a random tenth of the counted text is held out.
            seed: The random seed that selects the held-out sentences.

        Returns:
            The statistics of each order.

        Raises:
            TextError: If `test` is empty or malformed.

        Examples:
            >>> count(["red fox", "red hen"], order=2).summary().orders[1].total
            6
        """
        seed = validate_integer("seed", seed, 0)
        test_tokens = None
        if test is not None:
            test_tokens = map_tokens_to_vocabulary(
                self._store.vocabulary, self._reader.read_corpus(test)
            )
        return summarize_counts(
            self._store.build_training_statistics(None, seed), test_tokens, self.order
        )

    def save(self, path: FilePath, *, progress: ProgressOption = False) -> None:
        """Write an SRILM count file atomically.

        Args:
            path: The output file. The suffix `.gz`, `.bz2`, `.xz` or `.zst` selects compression.
            progress: True to show progress bars, or a callback as for `train`.

        Raises:
            FileError: If `path` cannot be written, or is one of the counted files.

        Examples:
            >>> import tempfile
            >>> with tempfile.TemporaryDirectory() as directory:
            ...     count(["red fox", "red hen"], order=2).save(f"{directory}/text.counts")
            ...     count(f"{directory}/text.counts", order=2)["red"]
            2
        """
        output_path = os.fspath(path)
        validate_output_path(output_path, self._reader.input_files)
        with report_progress(progress):
            self._store.write_count_file(output_path)

    def close(self) -> None:
        """Delete any temporary files that hold the counts. They cannot be used afterwards.

        Examples:
            >>> counts = count(["red fox", "red hen"], order=2)
            >>> counts.close()
        """
        self._job.remove_files()

    def __repr__(self) -> str:
        unseen_word_count = np.count_nonzero(self._store.read_unigram_counts() == 0)
        ngram_count = sum(self._store.ngram_counts) - unseen_word_count
        return f"<Counts: order {self.order}, {ngram_count:,} n-grams>"


def get_tokenized_counts(counts: Counts) -> TokenizedCounts:
    """Return the internal representation of `counts`, for `train`."""
    return TokenizedCounts(counts._store, counts._reader.tokenizer)

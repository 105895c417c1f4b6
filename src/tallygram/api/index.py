"""`Index`: count and find n-grams of any length in a corpus."""

import marshal
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tallygram.corpus.index.file import write_index
from tallygram.corpus.index.searcher import (
    Match,
    Searcher,
    find_document_bounds,
    open_index,
    remove_sentence_markers,
    split_items,
    validate_phrases,
)
from tallygram.corpus.index.token_ids import MARSHAL_VERSION, MAX_ID_COUNT, IdStream, detect_ids
from tallygram.errors import OptionError, validate_integer
from tallygram.execution.threads import map_in_order, resolve_thread_count
from tallygram.files.progress import ProgressOption, report_progress
from tallygram.files.writing import (
    FileIdentity,
    get_file_identity,
    validate_output_path,
    write_atomically,
)
from tallygram.kernels.arrays import Int32s
from tallygram.text.blocks import InputFormat, TextOptions
from tallygram.text.sources import FilePath, Source, TextSource
from tallygram.text.tokenizer import WHITESPACE_TOKENIZER, Tokenizer, TokenizerOption
lazy from tallygram.api.overlap import Overlap, summarize_overlap
lazy from tallygram.corpus.index.building import index_ids, index_text
lazy from tallygram.corpus.index.overlap import match_items, read_item_ids
lazy from tallygram.evaluation.item_rows import validate_items_path, write_rows
lazy from tallygram.execution.job import Job
lazy from tallygram.lm.training.counting import DaskClient
lazy from tallygram.stats.ratio import validate_confidence

type TokenIds = Sequence[int] | NDArray[np.integer]
type Phrase = str | Sequence[str] | TokenIds

_MAX_ARGUMENT = 1 << 31  # The upper bound of lengths and limits.


class NextTokenCounts(Counter[str]):
    """The result of `Index.count_next_tokens`: a `Counter` of tokens, the most frequent first.

    The token `</s>` is the end of a document.

    Attributes:
        context_length: The number of tokens in the suffix of the context that was used.
    """

    context_length: int = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),), vars(self)


class Index:
    """A suffix array of a corpus, from `build_index` or `load_index`.

    A document is a line of plain text, or a record with all its lines. No match crosses from one
    document to the next.

    A query is a string, which the index's tokenizer splits; a list of tokens; or a sequence of
    integer ids as for `build_index`. All methods are thread-safe. An index that was loaded from a
    file is pickled as that file's path.
    """

    def __init__(
        self,
        searcher: Searcher,
        input_files: Sequence[FileIdentity | None] = (),
        job: Job | None = None,
    ) -> None:
        self._searcher, self._kernels = searcher, searcher.kernels
        self._input_files, self._job = input_files, job  # The job owns any temporary files.
        self._is_pretokenized = searcher.stored.tokenizer == WHITESPACE_TOKENIZER

    @property
    def tokens(self) -> int:
        """The number of tokens in the corpus, without the ends of documents."""
        return sum(shard.token_count for shard in self._searcher.stored.shards) - self.documents

    @property
    def lines(self) -> int:
        """The number of lines, including blank ones and each line within a record."""
        return self._searcher.stored.line_count

    @property
    def documents(self) -> int:
        """The number of documents, including empty ones."""
        return self._searcher.document_count

    @property
    def shards(self) -> int:
        """The number of separately sorted parts. A query's time is proportional to it."""
        return len(self._searcher.stored.shards)

    @property
    def tokenizer(self) -> str:
        """The tokenizer: `whitespace`, `words`, `chars`, `sentencepiece` or `huggingface`."""
        return self._searcher.stored.tokenizer.name

    @property
    def lowercase(self) -> bool:
        """Whether the corpus and the queries are converted to lower case."""
        return self._searcher.stored.tokenizer.lowercase

    def count(self, phrase: Phrase) -> int:
        """Count the occurrences of a phrase, including overlapping ones.

        Args:
            phrase: A string, tokens or ids. With a subword tokenizer, a leading space matters.

        Returns:
            The number of positions at which the phrase starts.

        Raises:
            OptionError: If `phrase` has no tokens, or contains `<s>` or `</s>`.
            ModelError: If the index's file has been overwritten.

        Examples:
            >>> build_index(["the red fox", "the red hen"]).count("the red")
            2
        """
        query, has_ids = self._encode_query(phrase)
        count = (self._kernels.count_ids if has_ids else self._kernels.count_text)(query)
        if count >= 0:
            return int(count)
        ids = validate_phrases(self._searcher.look_up_items([phrase]), "phrase")
        return int(self._searcher.count_phrases(ids)[0])

    def count_batch(
        self, phrases: Iterable[Phrase] | NDArray[np.integer], *, threads: int | None = None
    ) -> NDArray[np.int64]:
        """Count many phrases, several times faster than calling `count` for each.

        Args:
            phrases: The phrases, or a two-dimensional array with the ids of one in each row.
            threads: The number of threads; by default one per core.

        Returns:
            Each phrase's count.

        Raises:
            OptionError: If a phrase has no tokens, or contains `<s>` or `</s>`.

        Examples:
            >>> build_index(["the red fox", "the red hen"]).count_batch(["red", "fox the"]).tolist()
            [2, 0]
        """
        searcher = self._searcher

        def count_items(items: Sequence[Any]) -> NDArray[np.int64]:
            ids = validate_phrases(searcher.look_up_items(items), "One of the phrases")
            return searcher.count_phrases(ids)

        batches = split_items(phrases, "phrases")
        counts = map_in_order(count_items, batches, resolve_thread_count(threads))
        return np.concatenate([np.empty(0, np.int64), *counts])

    def find(self, phrase: Phrase, limit: int = 10, *, context: int = 500) -> list[Match]:
        """Find the first occurrences of a phrase.

        Args:
            phrase: A string, tokens or ids.
            limit: The maximum number of occurrences to return.
            context: The maximum number of the document's tokens to include on each side.

        Returns:
            The occurrences, in the order of the corpus.

        Raises:
            OptionError: If an argument is invalid, as for `count`.

        Examples:
            >>> [match] = build_index(["the red fox", "the red hen"]).find("hen")
            >>> match.line, match.position, match.text
            (2, 2, 'the red hen')
        """
        limit = validate_integer("limit", limit, 0)
        context = validate_integer("context", context, 0)
        ids = validate_phrases(self._searcher.look_up_items([phrase]), "phrase")
        return self._searcher.find_matches(ids[:-1], limit, context)

    def find_longest_matches(self, text: Phrase) -> list[int]:
        """For each token, find the longest n-gram ending with it that occurs in the corpus.

        Args:
            text: One document: a string, tokens or ids. Sentence markers are dropped.

        Returns:
            The length of each token's n-gram, or 0 if the corpus lacks the token.

        Raises:
            TextError: If `text` is not valid text, tokens or ids.

        Examples:
            >>> build_index(["the red fox", "a red hen"]).find_longest_matches("the red hen ran")
            [1, 2, 2, 0]
        """
        kernels, (query, has_ids) = self._kernels, self._encode_query(text)
        token_count = (kernels.match_ids if has_ids else kernels.match_text)(query)
        if token_count >= 0:
            return kernels.lengths[: int(token_count)].tolist()
        lengths: list[int] = self._match_items([text])[0].tolist()
        return lengths

    def find_longest_matches_batch(
        self, texts: Iterable[Phrase] | NDArray[np.integer], *, threads: int | None = None
    ) -> list[NDArray[np.int32]]:
        """Apply `find_longest_matches` to many texts.

        Args:
            texts: The documents, or a two-dimensional array with the ids of one in each row.
            threads: The number of threads; by default one per core.

        Returns:
            An array of lengths for each text.

        Raises:
            TextError: If an item is not valid text, tokens or ids.

        Examples:
            >>> index = build_index(["the red fox"])
            >>> [lengths.tolist() for lengths in index.find_longest_matches_batch(["red fox", "a"])]
            [[1, 2], [0]]
        """
        batches = split_items(texts, "texts")
        return [*chain(*map_in_order(self._match_items, batches, resolve_thread_count(threads)))]

    def count_next_tokens(self, context: Phrase, min_count: int = 1) -> NextTokenCounts:
        """Count the tokens that follow the longest suffix of `context` that occurs often enough.

        Args:
            context: A string, tokens or ids. If no suffix qualifies, all tokens are counted.
            min_count: The minimum number of the suffix's occurrences, which the counts sum to.

        Returns:
            The count of each following token, and the suffix's length as `context_length`.

        Raises:
            OptionError: If `min_count` is not positive, or `context` contains `<s>` or `</s>`.

        Examples:
            >>> counts = build_index(["the red fox", "a red hen"]).count_next_tokens("my red")
            >>> dict(counts), counts.context_length
            ({'fox': 1, 'hen': 1}, 1)
        """
        min_count = validate_integer("min_count", min_count, 1)
        ids = validate_phrases(
            self._searcher.look_up_items([context]), "context", allows_empty=True
        )
        context_length, word_ids, counts = self._searcher.count_next_tokens(ids[:-1], min_count)
        tokens = self._searcher.decode_ids(word_ids)
        result = NextTokenCounts(dict(zip(tokens, counts.tolist(), strict=True)))
        result.context_length = context_length
        return result

    def overlap(
        self,
        text: TextSource,
        length: int = 13,
        *,
        output: FilePath | None = None,
        id: str | None = None,
        field: str | None = None,
        input_format: InputFormat | None = None,
        split_sentences: bool = False,
        language: str = "en",
        encoding: str = "utf-8",
        confidence: float = 0.95,
        threads: int | None = None,
        progress: ProgressOption = False,
    ) -> Overlap:
        """Measure how many items of a test set share a long n-gram with the corpus.

        Args:
            text: The items, in any form of text that `train` accepts. Each line or record is one.
            length: The number of consecutive tokens that count as an overlap.
            output: A file for `Overlap.rows`: `.tsv`, `.csv` or `.jsonl`. `evaluate` accepts it as
                `tasks`.
            id: A column of the files of `text` to copy to `output`, so that `evaluate` pairs the
                rows by id, and not by position.
            field: The field of records that holds the text, by default `text`.
            input_format: `text`, `csv`, `jsonl` or `parquet`. By default it is detected.
            split_sentences: Rejoin hard-wrapped plain text, and make each sentence an item.
            language: The language code that selects the abbreviations for sentence splitting.
            encoding: The encoding of the files.
            confidence: The confidence level of the intervals.
            threads: The number of threads; by default one per core.
            progress: True to show progress bars, or a callback as for `train`.

        Returns:
            The fraction of overlapping items, the novelty of n-grams, and each item's match.

        Raises:
            OptionError: If an argument is invalid.
            TextError: If the text is empty or malformed.
            FileError: If an input cannot be read, or `output` cannot be written.

        Examples:
            >>> index = build_index(["the quick red fox ran"])
            >>> result = index.overlap(["a quick red fox", "a slow red hen", "fox"], length=3)
            >>> result.fraction, result.tasks
            (0.5, ['overlapping', 'clean', 'short_found'])
        """
        length = validate_integer("length", length, 1, _MAX_ARGUMENT)
        confidence, thread_count = validate_confidence(confidence), resolve_thread_count(threads)
        text_options = TextOptions(encoding, True, split_sentences, language, field, input_format)
        searcher, source = self._searcher, Source(text)
        if output is not None:
            index_path = searcher.guard and searcher.guard.path
            validate_items_path(output, [*source.paths, index_path], "output")
            validate_output_path(os.fspath(output), self._input_files)
        elif id is not None:
            raise OptionError(f"id={id!r} names a column for the output file. Set output (-o).")
        with report_progress(progress):
            item_ids = None if id is None else read_item_ids(source, id, text_options)
            matches = match_items(searcher, source, text_options, thread_count)
        result = summarize_overlap(searcher, matches, length, confidence)
        if output is not None:
            rows = (row._asdict() for row in result.rows)
            if item_ids is not None:
                rows = ({"id": key} | row for key, row in zip(item_ids, rows, strict=True))
            write_rows(os.fspath(output), rows)
        return result

    def save(self, path: FilePath, *, progress: ProgressOption = False) -> int:
        """Write the index atomically.

        Args:
            path: The output file, by convention `.tgi`. A further suffix such as `.gz` selects
                compression, but then the file cannot be memory-mapped.
            progress: True to show progress bars, or a callback as for `train`.

        Returns:
            The size of the index in bytes, before any compression.

        Raises:
            FileError: If `path` cannot be written, or is one of the indexed files.

        Examples:
            >>> import tempfile
            >>> with tempfile.TemporaryDirectory() as directory:
            ...     byte_count = build_index(["red fox"]).save(f"{directory}/corpus.tgi")
            ...     load_index(f"{directory}/corpus.tgi").tokens
            2
        """
        validate_output_path(output_path := os.fspath(path), self._input_files)
        with (
            report_progress(progress),
            write_atomically(output_path) as file,
            self._searcher.guard_file(),
        ):
            return write_index(self._searcher.stored, file)

    def close(self) -> None:
        """Delete the temporary files of an index that was built on disk. Save it first.

        Examples:
            >>> build_index(["red fox"]).close()
        """
        if self._job:
            self._job.remove_files()

    def _encode_query(self, query: Any) -> tuple[bytes, bool]:
        """Return the argument for `IndexQueryKernels`, and whether it holds ids.

        The argument is empty if only the general path can validate or tokenize `query`.
        """
        if type(query) is np.ndarray:
            query = query.tolist()
        if (type(query) is list or type(query) is tuple) and query:
            try:
                if type(query[0]) is int:
                    return marshal.dumps(query, MARSHAL_VERSION), True
                tokens, query = list(query), " ".join(query)
            except TypeError, ValueError:
                return b"", False
            if not (self._is_pretokenized and query.split() == tokens and "s>" not in query):
                return b"", False
        if type(query) is not str:
            return b"", False
        # Non-printable characters include NUL, the byte-order mark and lone surrogates.
        if self._is_pretokenized and query.isprintable() and "s>" not in query:
            return query.encode() + b" ", False
        return self._searcher.tokenize_string(query), False

    def _match_items(self, items: Sequence[Any]) -> list[Int32s]:
        ids = remove_sentence_markers(self._searcher.look_up_items(items))
        lengths = self._searcher.find_match_lengths(ids)
        bounds = find_document_bounds(ids).tolist()
        return [lengths[start : stop - 1] for start, stop in pairwise(bounds)]

    def __reduce__(self) -> tuple[type[Self], tuple[Searcher]]:
        return type(self), (self._searcher,)

    def __repr__(self) -> str:
        return f"<Index of {self.tokens:,} tokens in {self.documents:,} documents>"


def build_index(
    text: TextSource | Iterable[TokenIds] | TokenIds,
    *,
    tokenizer: TokenizerOption = "whitespace",
    lowercase: bool = False,
    end_id: int | None = None,
    field: str | None = None,
    input_format: InputFormat | None = None,
    split_sentences: bool = False,
    language: str = "en",
    encoding: str = "utf-8",
    threads: int | None = None,
    memory: int | str | None = None,
    temp_dir: FilePath | None = None,
    client: DaskClient | None = None,
    progress: ProgressOption = False,
) -> Index:
    """Index a corpus, to count and find n-grams of any length.

    Args:
        text: Text in any form that `train` accepts, except counts. Each line of plain text and each
            record is a document. Integer ids are also accepted: a sequence for each document, or
            one flat array with `end_id`. They stand for the pieces of a subword `tokenizer`, or
            with any other for their own decimal strings.
        tokenizer: `whitespace`, `words`, `chars`, a `tokenizers.Tokenizer`, or the path of a
            SentencePiece model or a `tokenizer.json`. It is stored in the index.
        lowercase: Convert the corpus and all queries to lower case.
        end_id: The id that ends a document, if `text` is ids.
        field: The field of records that holds the text, by default `text`.
        input_format: `text`, `csv`, `jsonl` or `parquet`. By default it is detected for each file.
        split_sentences: Rejoin hard-wrapped plain text, and make each sentence a document.
        language: The language code that selects the abbreviations for sentence splitting.
        encoding: The encoding of the files.
        threads: The number of threads; by default one per core. It does not affect the index.
        memory: A cap on resident memory, as for `train`. A corpus that needs more is sorted in
            shards, which does not affect the results of queries.
        temp_dir: The directory for shards. Its files last as long as the index is in use.
        client: A `distributed.Client`, whose workers then do the work, each limited to `memory`.
            They must share the text's files and `temp_dir`.
        progress: True to show progress bars, or a callback as for `train`.

    Returns:
        The index.

    Raises:
        OptionError: If an argument is invalid, or `memory` is too small for one document.
        TextError: If the text is empty or malformed.
        FileError: If an input cannot be read, or a temporary file cannot be written.
        ClusterError: If the cluster of `client` cannot do the work.

    Examples:
        >>> build_index(["The red fox.", "A red hen."], tokenizer="words", lowercase=True)
        <Index of 8 tokens in 2 documents>
        >>> build_index([[5, 7, 5, 7], [7, 5]]).count([5, 7])
        2
    """
    text_tokenizer = Tokenizer(tokenizer, bool(lowercase))
    has_ids, documents = detect_ids(text)
    if end_id is not None:
        end_id = validate_integer("end_id", end_id, 0, MAX_ID_COUNT - 1)
        if not has_ids:
            raise OptionError(f"end_id={end_id} requires text to be integer token ids. Omit it.")
    input_paths = [text_tokenizer.subwords.path] if text_tokenizer.subwords else []
    with (
        report_progress(progress),
        Job(memory, temp_dir, client, resolve_thread_count(threads)) as job,
    ):
        if has_ids:
            stored = index_ids(job, IdStream(documents, end_id, text_tokenizer), text_tokenizer)
        else:
            options = TextOptions(encoding, True, split_sentences, language, field, input_format)
            stored = index_text(job, source := Source(documents), options, text_tokenizer)
            input_paths += source.paths
    return Index(Searcher(stored), list(map(get_file_identity, input_paths)), job)


def load_index(path: FilePath) -> Index:
    """Memory-map an index that `Index.save` wrote, after verifying its checksum.

    Args:
        path: The index file. A compressed file, or `-` for stdin, is read into memory.

    Returns:
        The index.

    Raises:
        FileError: If the file cannot be read.
        ModelError: If it is not an index, is damaged, or has a later format version.

    Examples:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     byte_count = build_index(["red fox"]).save(f"{directory}/corpus.tgi")
        ...     load_index(f"{directory}/corpus.tgi").count("red fox")
        1
    """
    return Index(open_index(os.fspath(path)))


def get_searcher(index: Index) -> Searcher:
    """Return the internal object that `index` wraps."""
    return index._searcher

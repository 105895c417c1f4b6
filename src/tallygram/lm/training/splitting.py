"""Streams the lines of a text into training, development and test sets."""

from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np

from tallygram.errors import OptionError, TextError, validate_integer, validate_real
from tallygram.execution.threads import resolve_thread_count
from tallygram.kernels.arrays import Array, Int64s, Mask, WordIds
from tallygram.lm.formats.counts.detection import reject_count_files
from tallygram.text.blocks import Block, TextOptions
from tallygram.text.corpus import TokenStream, validate_corpus_counts
from tallygram.text.scanning import LF
from tallygram.text.sources import Source
from tallygram.text.splits import assign_splits, compute_sentence_lengths, hash_sentences
from tallygram.text.tokenizer import Tokenizer
from tallygram.text.vocabulary import EOS, VocabularyBuilder

_SPLIT_NAMES = ("train", "dev", "test")
_DISCARDED = -1  # The split index of a blank line that is not kept.


def split_into_train_dev_test(
    source: Source,
    shares: Iterable[float],
    lines_per_group: int,
    seed: int,
    text_options: TextOptions,
    tokenizer: Tokenizer,
    threads: int | None,
    spool: IO[bytes],
) -> Iterator[list[bytes]]:
    """Assign each line to a split, and return batches: UTF-8 lines for train, dev and test.

    All of `source` is read and validated before this function returns. The text is buffered in
    `spool`, an empty seekable file, which must stay open until the batches are consumed.
    """
    fractions = _normalize_shares(shares)
    lines_per_group, seed = (
        validate_integer("block", lines_per_group, 1),
        validate_integer("seed", seed, 0),
    )
    batch_sizes: list[int] = []

    def read_and_spool_blocks() -> Iterator[Block]:
        for block in reject_count_files(source.iterate_blocks(text_options)):
            batch_sizes.append(spool.write(block.lines.data))
            yield block

    # Blank lines are kept here, so that sentence i of the stream is line i of the spool.
    stream = TokenStream(
        read_and_spool_blocks(), True, tokenizer, VocabularyBuilder(), resolve_thread_count(threads)
    )
    line_hashes, has_words = _hash_lines(stream.token_batches)
    validate_corpus_counts(source.name, int(has_words.sum()), stream.misplaced_marker_count)
    is_sentence = has_words | text_options.keep_blank_lines
    split_indices = np.full(len(line_hashes), _DISCARDED, np.int8)
    line_hashes = line_hashes[is_sentence]
    split_indices[is_sentence] = assign_splits(line_hashes, fractions, lines_per_group, seed)
    for split_index, (split_name, fraction) in enumerate(zip(_SPLIT_NAMES, fractions, strict=True)):
        if fraction and split_index not in split_indices:
            unit = "blocks" if lines_per_group > 1 else "lines"
            raise TextError(
                f"{source.name}: there are too few distinct {unit}, so the {split_name} set "
                "would be empty. Use more text, increase its value in shares, or set that to 0."
            )
    spool.seek(0)
    return _partition_lines(map(spool.read, batch_sizes), split_indices)


def _hash_lines(token_chunks: Iterable[WordIds]) -> tuple[Int64s, Mask]:
    """Return each line's hash, and whether it has words. A chunk may end inside a line."""
    line_hashes, has_words = [np.empty(0, np.int64)], [np.empty(0, np.bool_)]
    pending_chunks: list[WordIds] = [np.array([EOS], np.uint32)]
    for chunk in token_chunks:
        end_indices = np.flatnonzero(chunk == EOS)
        if len(end_indices):
            tokens = np.concatenate([*pending_chunks, chunk[: end_indices[-1] + 1]])
            line_hashes.append(hash_sentences(tokens))
            has_words.append(compute_sentence_lengths(tokens) > 2)  # More than `<s>` and `</s>`.
            pending_chunks = [chunk[end_indices[-1] :]]
        else:
            pending_chunks.append(chunk)
    return np.concatenate(line_hashes), np.concatenate(has_words)


def _partition_lines(batches: Iterable[bytes], split_indices: Array) -> Iterator[list[bytes]]:
    """Yield the lines of each batch, grouped by split. `split_indices` has one entry per line."""
    for batch in batches:
        data = np.frombuffer(batch.replace(b"\r\n", b"\n"), np.uint8)
        line_lengths = np.diff(np.flatnonzero(data == LF), prepend=-1)
        byte_split_indices = split_indices[: len(line_lengths)].repeat(line_lengths)
        split_indices = split_indices[len(line_lengths) :]
        yield [data[byte_split_indices == index].tobytes() for index in range(len(_SPLIT_NAMES))]


def _normalize_shares(shares: Iterable[float]) -> list[float]:
    """Return `shares` scaled to sum to one. Only the shares of dev and test may be 0."""
    shares = list(shares) if isinstance(shares, Iterable) else []
    if len(shares) != len(_SPLIT_NAMES):
        raise OptionError(
            "Expected three shares, for training, development and test (such as 0.8 0.1 0.1), "
            f"got {len(shares)}."
        )
    sizes = [
        0.0
        if split_name != "train" and share == 0
        else validate_real(f"The share of {split_name}", share, 0)
        for split_name, share in zip(_SPLIT_NAMES, shares, strict=True)
    ]
    return [size / sum(sizes) for size in sizes]

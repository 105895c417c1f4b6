"""`split`: divide a text into training, development and test sets."""

import io
from collections.abc import Iterable
from typing import NamedTuple

from tallygram.files.progress import ProgressOption, report_progress
from tallygram.lm.training.splitting import split_into_train_dev_test
from tallygram.text.blocks import InputFormat, TextOptions
from tallygram.text.sources import Source, TextSource
from tallygram.text.tokenizer import Tokenizer, TokenizerOption


class Split(NamedTuple):
    """The result of `split`. Each list keeps its lines in their original order.

    Attributes:
        train: The lines of the training set.
        dev: The lines of the development set.
        test: The lines of the test set.
    """

    train: list[str]
    dev: list[str]
    test: list[str]


def split(
    text: TextSource,
    shares: Iterable[float] = (0.8, 0.1, 0.1),
    *,
    block: int = 1,
    seed: int = 0,
    tokenizer: TokenizerOption = "whitespace",
    lowercase: bool = False,
    field: str | None = None,
    input_format: InputFormat | None = None,
    split_sentences: bool = False,
    language: str = "en",
    keep_blank_lines: bool = False,
    encoding: str = "utf-8",
    threads: int | None = None,
    progress: ProgressOption = False,
) -> Split:
    """Divide the lines of a text at random, keeping all duplicates of a line in one set.

    Args:
        text: The text, in any form that `train` accepts. Lines with equal tokens are duplicates.
        shares: The relative sizes of the training, development and test sets.
        block: The number of consecutive lines that stay together.
        seed: The random seed of the assignment.
        tokenizer: `whitespace`, `words`, `chars`, a `tokenizers.Tokenizer`, or the path of a
            SentencePiece model or a `tokenizer.json`.
        lowercase: Ignore case when detecting duplicates.
        field: The field of records that holds the text, by default `text`.
        input_format: `text`, `csv`, `jsonl` or `parquet`. By default it is detected for each file.
        split_sentences: Rejoin hard-wrapped paragraphs, and split them into sentences.
        language: The language code that selects the abbreviations for sentence splitting.
        keep_blank_lines: Treat blank lines as empty sentences.
        encoding: The encoding of the files.
        threads: The number of threads; by default one per core. It does not affect the result.
        progress: True to show progress bars, or a callback as for `train`.

    Returns:
        The lines of each set. A list of tokens is returned as one space-separated string.

    Raises:
        OptionError: If an argument is invalid.
        TextError: If the text is malformed, or has too few distinct lines for `shares`.
        FileError: If an input cannot be read.

    Examples:
        >>> [len(lines) for lines in split(f"line {i}" for i in range(50))]
        [40, 5, 5]
    """
    text_options = TextOptions(
        encoding, keep_blank_lines, split_sentences, language, field, input_format
    )
    text_tokenizer = Tokenizer(tokenizer, bool(lowercase))
    result = Split([], [], [])
    with report_progress(progress):
        batches = split_into_train_dev_test(
            Source(text), shares, block, seed, text_options, text_tokenizer, threads, io.BytesIO()
        )
        for batch in batches:
            for lines, encoded_lines in zip(result, batch, strict=True):
                lines.extend(encoded_lines.decode().split("\n")[:-1])
    return result

"""`compare`: rank smoothing methods and orders, or trained models, by perplexity."""

import os
from collections.abc import Iterable, Mapping

from tallygram.api.model import Model
from tallygram.errors import OptionError, emit_warning, validate_integer
from tallygram.execution.threads import resolve_thread_count
from tallygram.files.progress import ProgressOption, report_progress
from tallygram.files.writing import validate_output_path
from tallygram.lm.comparison.method_grid import MethodGrid
from tallygram.lm.comparison.ranking import build_ranking
from tallygram.lm.comparison.results import Ranking
from tallygram.lm.comparison.trained_models import run_model_trials
from tallygram.lm.comparison.training_data import ComparisonBudget, prepare_folds
from tallygram.lm.comparison.trials import FoldResult
from tallygram.lm.scoring.loaded_model import LoadedModel, get_common_tokenizer, get_loaded_model
from tallygram.lm.training.corpus_reader import CorpusReader, VocabularyOptions
from tallygram.lm.training.methods.registry import MethodName
from tallygram.stats.ratio import validate_confidence
from tallygram.text.blocks import InputFormat, TextOptions
from tallygram.text.sources import FilePath, TextSource
from tallygram.text.tokenizer import Tokenizer, TokenizerOption
lazy from tallygram.report.ranking import write_ranking

_MAX_FOLD_COUNT = 100


def compare(
    train: TextSource | Mapping[str, Model],
    test: TextSource | None = None,
    *,
    dev: TextSource | None = None,
    folds: int | None = None,
    methods: MethodName | Iterable[MethodName] | None = None,
    orders: int | Iterable[int] | None = None,
    confidence: float = 0.95,
    seed: int = 0,
    report: FilePath | None = None,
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
    progress: ProgressOption = False,
) -> Ranking:
    """Rank smoothing methods and orders by test perplexity, on one shared vocabulary.

    Args:
        train: The training text, in any form that `train` accepts; or a mapping from names to
            trained models, which are ranked without retraining.
        test: The text on which perplexity is measured.
        dev: Development text, on which each method fits its parameters.
        folds: In place of `test`, cross-validate on this many folds of the training text.
        methods: The smoothing methods to compare. By default, all.
        orders: The n-gram orders to compare. By default, 1 to 5.
        confidence: The confidence level of the intervals. The tests use one minus this level.
        seed: The random seed of the folds, and of the sentences that methods hold out.
        report: The path of an HTML report with figures.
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
        progress: True to show progress bars, or a callback as for `train`.

    Returns:
        The models by ascending perplexity, each with a paired test against the best.

    Raises:
        OptionError: If an argument is invalid, most of `test` is also in `dev`, or the text does
            not fit in memory.
        TextError: If a text is empty or malformed, or has too few sentences for `folds`.
        FileError: If an input cannot be read, or `report` cannot be written.

    Examples:
        >>> text = ["red fox", "red hen", "old red hen", "old fox"]
        >>> compare(text, ["old red fox"], methods=["mle", "kneser-ney"], orders=3).best.name
        'kneser-ney 3-gram'
    """
    confidence, seed = validate_confidence(confidence), validate_integer("seed", seed, 0)
    if (test is None) == (folds is None):
        raise OptionError("Exactly one of test (--test) and folds (--folds) must be set.")
    if report is not None:
        validate_output_path(report := os.fspath(report))
    text_options = TextOptions(
        encoding,
        keep_blank_lines,
        split_sentences,
        language,
        field,
        input_format,
        is_only_input=test is None and dev is None,
    )
    vocabulary_options = VocabularyOptions(vocab, vocab_column, vocab_size, min_count)
    models = _get_loaded_models(train)
    reader = CorpusReader(
        text_options,
        ComparisonBudget(),
        tokenizer=(
            get_common_tokenizer(models.values())
            if models
            else Tokenizer(tokenizer, bool(lowercase))
        ),
        vocabulary_options=VocabularyOptions() if models else vocabulary_options,
        thread_count=resolve_thread_count(threads),
    )

    with report_progress(progress):
        if models:
            training_options = (dev, folds, methods, orders, counts, *vocabulary_options)
            if test is None or any(option is not None for option in training_options):
                raise OptionError(
                    "Comparing trained models requires --test, and accepts no training options "
                    "(dev, folds, methods, orders, counts or vocabulary limits)."
                )
            test_corpus = reader.read_corpus(test)
            trials = run_model_trials(models, test_corpus, reader.thread_count)
            fold_results = [FoldResult(trials, test_corpus, [])]
        else:
            dev_corpus = None if dev is None else reader.read_corpus(dev)
            grid = MethodGrid(methods, orders, dev_corpus, seed)
            if test is None:
                folds = validate_integer("folds", folds or 0, 2, _MAX_FOLD_COUNT)
            fold_results = grid.evaluate_folds(
                prepare_folds(reader, train, test, folds, grid.count_order, seed, counts)
            )

    ranking = build_ranking(fold_results, folds, confidence, seed, are_pretrained=bool(models))
    for message in ranking.notices:
        emit_warning(message)
    if report is not None:
        validate_output_path(report, reader.input_files)
        write_ranking(report, ranking)
    return ranking


def _get_loaded_models(train: TextSource | Mapping[str, Model]) -> dict[str, LoadedModel]:
    """Return the models in `train` by name, or an empty dictionary if `train` is text."""
    if not isinstance(train, Mapping):
        return {}
    models = {
        name: get_loaded_model(value) for name, value in train.items() if isinstance(value, Model)
    }
    if models and len(models) != len(train):
        raise OptionError("train must be training text, or a dictionary from names to models.")
    return models

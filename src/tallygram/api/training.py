"""`train`: estimate an n-gram model from text or counts."""

from collections.abc import Iterable

from tallygram.api.counts import Counts, get_tokenized_counts
from tallygram.api.model import Model
from tallygram.errors import OptionError, validate_integer
from tallygram.execution.job import Job
from tallygram.execution.threads import resolve_thread_count
from tallygram.files.progress import ProgressOption, report_progress
from tallygram.lm.model.trie import MAX_ORDER
from tallygram.lm.scoring.loaded_model import LoadedModel
from tallygram.lm.training.corpus_reader import CorpusReader, VocabularyOptions
from tallygram.lm.training.counting import DaskClient, TokenizedCounts
from tallygram.lm.training.method_planner import MethodPlanner
from tallygram.lm.training.methods.parameters import validate_parameters
from tallygram.lm.training.methods.registry import MethodName, find_method
from tallygram.lm.training.pipeline import TrainingOptions, train_model
from tallygram.lm.training.reader_budgets import JobBudget
from tallygram.lm.training.smoothing.count_pruning import validate_thresholds
from tallygram.text.blocks import InputFormat, TextOptions
from tallygram.text.sources import FilePath, TextSource
from tallygram.text.tokenizer import WHITESPACE_TOKENIZER, Tokenizer, TokenizerOption


def train(
    text: TextSource | Counts,
    order: int = 3,
    *,
    method: MethodName = "kneser-ney",
    dev: TextSource | None = None,
    lambda_: float | None = None,
    alpha: float | None = None,
    discount: float | Iterable[float] | None = None,
    cutoff: int | Iterable[int] | None = None,
    seed: int = 0,
    prune: int | Iterable[int] | None = None,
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
) -> Model:
    """Train an n-gram model, by default with interpolated modified Kneser-Ney smoothing.

    Args:
        text: A path, a list of `Path`s, an iterable of sentences (strings or lists of tokens), or
            records: a data frame, a data set or an iterable of mappings. A path may name plain
            text, JSON Lines, CSV, TSV, Parquet or a directory of those, optionally compressed.
            Count files and the result of `count` are also accepted, and with a subword `tokenizer`,
            sequences of its integer ids.
        order: The length of the longest n-grams, from 1 to 32.
        method: `mle`, `laplace`, `lidstone`, `dirichlet`, `held-out`, `deleted`, `good-turing`,
            `katz`, `jelinek-mercer`, `witten-bell`, `absolute` or `kneser-ney`.
        dev: Development text, on which the method fits the parameters that are not specified.
        lambda_: The pseudocount of `lidstone`, the weight of the higher order in
            `jelinek-mercer`, or the factor on the reserved mass in `witten-bell`.
        alpha: The concentration of the `dirichlet` prior, above 1.
        discount: The discount of `absolute`, or those of `kneser-ney` for counts of 1, 2 and so on.
        cutoff: For each order, the highest count that `katz`, `good-turing`, `held-out` or
            `deleted` discounts. The last value repeats.
        seed: The random seed for sampling the held-out sentences used to fit parameters.
        prune: For each order, drop the n-grams seen at most this often. The last value repeats.
        vocab: The words to allow, or a file of them. They need not occur in the text.
        vocab_column: The column of `vocab` that holds the words: a number, a name or `all`.
        vocab_size: Allow only this many words, the most frequent.
        min_count: Allow only words seen at least this often. Words not allowed become `<unk>`.
        counts: Whether the files are count files. By default this is detected from their content.
        tokenizer: `whitespace`, `words`, `chars`, a `tokenizers.Tokenizer`, or the path of a
            SentencePiece model or a `tokenizer.json`. It is stored in the model.
        lowercase: Convert the text to lower case. The setting is stored in the model.
        field: The field of records that holds the text, by default `text`. Each line within it is
            a sentence.
        input_format: `text`, `csv`, `jsonl` or `parquet`. By default it is detected for each file.
        split_sentences: Rejoin hard-wrapped paragraphs, and split them into sentences.
        language: The language code that selects the abbreviations for sentence splitting.
        keep_blank_lines: Count blank lines as empty sentences, as KenLM does.
        encoding: The encoding of the files.
        threads: The number of threads; by default one per core. It does not affect the model.
        memory: A cap on this process's resident memory: bytes, or `500M`, `2G`, `50%`. By default
            80% of what is available. Text that needs more is trained on disk, with the same result.
        temp_dir: The directory for training on disk. Its files last as long as the model is in use.
        client: A `distributed.Client`, whose workers then do the work, each limited to `memory`.
            They must share the text's files, `temp_dir`, and the directory of the saved model.
        progress: True to show progress bars, or a function that receives each stage's label, its
            completed steps and its total steps.

    Returns:
        The trained model.

    Raises:
        OptionError: If an argument is invalid, or `memory` is too small even for training on disk.
        TextError: If the text is empty or malformed, or no word of `dev` occurs in `text`.
        FileError: If an input cannot be read, or a temporary file cannot be written.
        ClusterError: If the cluster of `client` cannot do the work.

    Examples:
        >>> model = train(["red fox", "red hen"], order=2)
        >>> round(model.prob("fox", ["red"]), 4)
        0.35
    """
    order = validate_integer("order", order, 1, MAX_ORDER)
    needs_full_history = find_method(method).needs_full_history
    fixed_parameters = validate_parameters(method, order, lambda_, alpha, discount, cutoff)
    options = TrainingOptions(
        order,
        validate_thresholds(prune, order),
        validate_integer("seed", seed, 0),
        keep_all_words=vocab is not None,
    )
    if needs_full_history and any(options.thresholds):
        raise OptionError(
            f"A {method} model cannot be pruned: its lower orders are uniform, so a dropped n-gram "
            "has no estimate to back off to. Choose another method, or limit the vocabulary."
        )
    text_options = TextOptions(
        encoding,
        keep_blank_lines,
        split_sentences,
        language,
        field,
        input_format,
        is_only_input=dev is None,
    )
    training_input = get_tokenized_counts(text) if isinstance(text, Counts) else text
    text_tokenizer = Tokenizer(tokenizer, bool(lowercase))
    if isinstance(training_input, TokenizedCounts) and text_tokenizer == WHITESPACE_TOKENIZER:
        text_tokenizer = training_input.tokenizer
    planner = MethodPlanner(method, fixed_parameters, options, text_tokenizer, dev is not None)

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
        result = train_model(
            job, reader, planner, options, training_input, dev=dev, is_counts=counts
        )
    return Model(LoadedModel(result.storage, reader.input_files))

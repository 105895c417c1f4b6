"""`mix`, `prune` and `convert`: derive new models from trained models."""

import os
from collections.abc import Iterable
from contextlib import ExitStack

import numpy as np

from tallygram.api.model import Model
from tallygram.errors import OptionError, validate_integer, validate_real
from tallygram.execution.memory import parse_size
from tallygram.execution.paging import limit_memory
from tallygram.execution.threads import resolve_thread_count
from tallygram.files.progress import ProgressOption, report_progress
from tallygram.files.writing import validate_output_path
from tallygram.lm.editing.pruning import PRUNING_RULES, Pruner, PruningRule
from tallygram.lm.editing.unknown_words import count_unk_types
from tallygram.lm.editing.validation import open_editable_trie, reserve_editing_bytes
from tallygram.lm.formats.metadata import Metadata, merge_special_word_settings
from tallygram.lm.formats.model_storage import ResidentStorage
from tallygram.lm.formats.native.file import StoredModel
from tallygram.lm.formats.output_options import ModelFormat, make_output_options
from tallygram.lm.model.selection import truncate_order
from tallygram.lm.scoring.loaded_model import LoadedModel, get_common_tokenizer, get_loaded_model
from tallygram.lm.training.corpus_reader import CorpusReader, VocabularyOptions
from tallygram.text.blocks import InputFormat, TextOptions
from tallygram.text.sources import FilePath, TextSource
lazy from tallygram.lm.comparison.trained_models import measure_perplexities
lazy from tallygram.lm.editing.mixing import MixtureWeights, mix_models
lazy from tallygram.lm.editing.mixture_fitting import (
    fit_context_weights,
    fit_linear_weights,
    keep_histories_of_text,
)
lazy from tallygram.lm.editing.target_size import prune_to_size
lazy from tallygram.lm.editing.vocabulary import change_vocabulary
lazy from tallygram.lm.model.normalization import normalize_model

_DEFAULT_THRESHOLD = 1e-7


def mix(
    models: Iterable[Model],
    weights: Iterable[float] | None = None,
    *,
    dev: TextSource | None = None,
    by_context: bool | None = None,
    min_weight: float | None = None,
    field: str | None = None,
    input_format: InputFormat | None = None,
    split_sentences: bool = False,
    language: str = "en",
    keep_blank_lines: bool = False,
    encoding: str = "utf-8",
    threads: int | None = None,
    memory: int | str | None = None,
    temp_dir: FilePath | None = None,
    progress: ProgressOption = False,
) -> Model:
    """Interpolate models of any orders and vocabularies into one back-off model.

    Each model's probability of `<unk>` is divided among the words that only other models know.

    Args:
        models: Models with the same tokenizer.
        weights: One positive weight per model, normalized to sum to one. By default they are equal.
        dev: Development text, on which to fit the weights instead.
        by_context: Whether a model's weight after a history also depends on the probability that
            it gives to the history. This requires `dev`, and is the default with `dev`.
        min_weight: The lowest weight that fitting may give to a model, after any history.
        field: The field of records that holds the text, by default `text`.
        input_format: `text`, `csv`, `jsonl` or `parquet`. By default it is detected for each file.
        split_sentences: Rejoin hard-wrapped paragraphs, and split them into sentences.
        language: The language code that selects the abbreviations for sentence splitting.
        keep_blank_lines: Treat blank lines as empty sentences.
        encoding: The encoding of the files.
        threads: The number of threads; by default one per core. It does not affect the result.
        memory: A limit on the resident memory of the process during the call, in bytes or as a size
            such as `500M`. Large arrays are then kept in temporary files. The result is the same.
        temp_dir: The directory for those files. They last as long as the result is in use.
        progress: True to show progress bars, or a callback as for `train`.

    Returns:
        The mixture. Its `settings["mix"]` has the weights. With `dev` it also has the perplexity
        on `dev` of each model, followed by that of the mixture. With `by_context`, the weight after
        a history h is proportional to the model's weight times P(h) ** `context_exponent`.

    Raises:
        OptionError: If an argument is invalid, the tokenizers differ, or a model uses additive
            smoothing.
        TextError: If `dev` is empty or malformed.
        ModelError: If the mixture would have too many n-grams of one order.

    Examples:
        >>> from tallygram import train
        >>> mixed = mix([train(["red fox"]), train(["old hen"])], [3, 1])
        >>> "fox" in mixed and "hen" in mixed, mixed.settings["mix"]["weights"]
        (True, [0.75, 0.25])
    """
    models = [] if isinstance(models, str | os.PathLike | Model) else list(models)
    if not models or not all(isinstance(model, Model) for model in models):
        raise OptionError("models must be a non-empty list of models from train or load.")
    components = list(map(get_loaded_model, models))
    if weights is not None and dev is not None:
        raise OptionError("Set either weights or dev (to fit the weights), not both.")
    weights = [1.0] * len(components) if weights is None else list(weights)
    if len(weights) != len(components):
        raise OptionError(
            f"weights must have length {len(components)} (one per model), got {len(weights)}."
        )
    fixed_weights = np.array([validate_real("Each weight", weight, 0) for weight in weights])
    if dev is None and (by_context or min_weight is not None):
        name = "by_context (--by-context)" if by_context else "min_weight (--min-weight)"
        raise OptionError(f"{name} applies to fitted weights, so it requires dev (--dev).")
    weight_floor = _validate_min_weight(min_weight, len(components))
    reader = CorpusReader(
        TextOptions(encoding, keep_blank_lines, split_sentences, language, field, input_format),
        tokenizer=get_common_tokenizer(components),
        thread_count=(threads := resolve_thread_count(threads)),
    )

    with (
        report_progress(progress),
        limit_memory(memory, temp_dir, threads) as threads,
        ExitStack() as stack,
    ):
        dev_corpus = None if dev is None else reader.read_corpus(dev)
        reserve_editing_bytes(components, "mixing the models")
        tries = [
            stack.enter_context(open_editable_trie(model, "mixed", threads)) for model in components
        ]
        unk_type_counts = list(map(count_unk_types, components))
        mix_settings: dict[str, object] = {}
        if dev_corpus is None:
            mixture_weights = MixtureWeights(fixed_weights / fixed_weights.sum())
        else:
            dev_tries = [keep_histories_of_text(trie, dev_corpus, threads) for trie in tries]
            mixture_weights = fit_linear_weights(
                dev_tries, unk_type_counts, dev_corpus, weight_floor, threads
            )
            if by_context or by_context is None:
                mixture_weights = fit_context_weights(
                    dev_tries, unk_type_counts, dev_corpus, mixture_weights, threads
                )
                mix_settings["context_exponent"] = mixture_weights.context_exponent
        if min_weight is not None:
            mix_settings["min_weight"] = weight_floor
        mix_settings = {"weights": mixture_weights.weights.tolist(), **mix_settings}
        mixed_trie = mix_models(tries, unk_type_counts, mixture_weights, threads)

        settings = {
            "method": "mix",
            "unk_types": max(model.settings.get("unk_types", 0) for model in components),
            "mix": mix_settings,
            **merge_special_word_settings(model.settings for model in components),
        }
        storage = ResidentStorage(StoredModel(mixed_trie, reader.tokenizer, settings))
        if dev_corpus is not None:
            dev_tries.append(keep_histories_of_text(mixed_trie, dev_corpus, threads))
            dev_models = [
                LoadedModel(ResidentStorage(StoredModel(trie, reader.tokenizer, {})))
                for trie in dev_tries
            ]
            mix_settings.update(measure_perplexities(dev_models, dev_corpus, threads))
    return Model(LoadedModel(storage, reader.input_files))


def prune(
    model: Model,
    threshold: float | None = None,
    *,
    target_ngrams: int | None = None,
    target_size: int | str | None = None,
    rule: PruningRule = "stationary",
    output: FilePath | None = None,
    format: ModelFormat | None = None,
    compact: bool = False,
    quantize: int | None = None,
    unk_word: str | None = None,
    closed_vocabulary: bool = False,
    threads: int | None = None,
    memory: int | str | None = None,
    temp_dir: FilePath | None = None,
    progress: ProgressOption = False,
) -> Model:
    """Drop the n-grams that contribute least, by relative entropy. The vocabulary is unchanged.

    Args:
        model: The model to prune.
        threshold: Drop an n-gram if dropping it alone would raise perplexity by less than this
            fraction. By default 1e-7.
        target_ngrams: In place of `threshold`, keep at most this many n-grams, unigrams included.
        target_size: In place of `threshold`, keep the largest model whose file has at most this
            many bytes: a number, or a size such as `2M` (powers of 1,000) or `2MiB`. The file is
            that of `output` and the options after it; by default, an uncompressed native file.
        rule: Weight each history by how often the model itself would generate it (`stationary`),
            or by the chain rule as SRILM does (`srilm`), which degrades Kneser-Ney models.
        output: A path to which the result is also saved, as by `Model.save`.
        format: The format of the file, as for `Model.save`.
        compact: As for `Model.save`.
        quantize: As for `Model.save`.
        unk_word: As for `Model.save`.
        closed_vocabulary: As for `Model.save`.
        threads: The number of threads; by default one per core. It does not affect the result.
        memory: A limit on the resident memory of the process during the call, in bytes or as a size
            such as `500M`. Large arrays are then kept in temporary files. The result is the same.
        temp_dir: The directory for those files. They last as long as the result is in use.
        progress: True to show progress bars, or a callback as for `train`.

    Returns:
        A new model. Its `settings["entropy_pruning"]` records the options.

    Raises:
        OptionError: If an argument is invalid, the unigrams alone exceed the target, or the model
            uses additive smoothing.
        FileError: If `output` cannot be written.

    Examples:
        >>> from tallygram import train
        >>> model = train(["red fox", "red hen"], order=2)
        >>> model.ngram_counts, prune(model, target_ngrams=8).ngram_counts
        ((6, 5), (6, 2))
    """
    input_model = _validate_model(model)
    if rule not in PRUNING_RULES:
        raise OptionError(f"rule must be one of {', '.join(PRUNING_RULES)}, got {rule!r}.")
    limits = {"threshold": threshold, "target_ngrams": target_ngrams, "target_size": target_size}
    if len(names := [name for name, value in limits.items() if value is not None]) > 1:
        raise OptionError(f"Set either {names[0]} or {names[1]}, not both.")
    if threshold is None:
        threshold = _DEFAULT_THRESHOLD
    if not (isinstance(threshold, int | float | np.floating) and 0 <= threshold < np.inf):
        raise OptionError(
            f"threshold must be a non-negative number such as 1e-7, got {threshold!r}."
        )
    pruning_settings: dict[str, object] = {"rule": rule}
    if target_bytes := parse_size(target_size, "target_size"):
        pruning_settings["target_size"] = target_bytes
    elif target_ngrams is None:
        pruning_settings["threshold"] = float(threshold)
    else:
        target_ngrams = validate_integer(
            "target_ngrams, which includes all unigrams,", target_ngrams, model.ngram_counts[0]
        )
        pruning_settings["target_ngrams"] = target_ngrams
    path = "" if output is None else os.fspath(output)
    file_options = (format, compact, quantize, unk_word, closed_vocabulary)
    if output is not None:
        validate_output_path(path, input_model.input_files)
    elif target_size is None and any(file_options):
        raise OptionError("The options of the output file require output or target_size.")
    output_options = make_output_options(path, *file_options)
    metadata = Metadata(
        input_model.tokenizer, {**model.settings, "entropy_pruning": pruning_settings}
    )
    threads = resolve_thread_count(threads)
    with (
        report_progress(progress),
        limit_memory(memory, temp_dir, threads) as threads,
        ExitStack() as stack,
    ):
        reserve_editing_bytes([input_model], "pruning the model")
        trie = stack.enter_context(open_editable_trie(input_model, "pruned", threads))
        pruner = Pruner(trie, rule, threads, break_ties="threshold" not in pruning_settings)
        if target_bytes:
            trie = prune_to_size(pruner, metadata, target_bytes, path, output_options, threads)
        elif target_ngrams:
            trie = pruner.prune_to_count(target_ngrams)
        else:
            trie = pruner.prune_by_threshold(threshold)
        del pruner
        stack.close()  # Raises before the output is written, if the input has changed.
        storage = ResidentStorage(StoredModel(trie, *metadata))
        if output is not None:
            storage.write(path, output_options, threads)
    return Model(LoadedModel(storage, input_model.input_files))


def convert(
    model: Model,
    *,
    vocab: FilePath | Iterable[str] | None = None,
    vocab_column: int | str | None = None,
    order: int | None = None,
    threads: int | None = None,
    memory: int | str | None = None,
    temp_dir: FilePath | None = None,
    progress: ProgressOption = False,
) -> Model:
    """Change a model's vocabulary or lower its order, and renormalize it.

    `Model.save` writes the result in any format.

    Args:
        model: The model to change.
        vocab: The new vocabulary, or a file of it. The n-grams of all other words are removed, and
            their unigram probability goes to `<unk>`, if the model has it. A new word becomes
            somewhat less probable than the model's rarest.
        vocab_column: The column of `vocab` that holds the words: a number, a name or `all`.
        order: Remove the n-grams of more than this many words.
        threads: The number of threads; by default one per core. It does not affect the result.
        memory: A limit on the resident memory of the process during the call, in bytes or as a size
            such as `500M`. Large arrays are then kept in temporary files. The result is the same.
        temp_dir: The directory for those files. They last as long as the result is in use.
        progress: True to show progress bars, or a callback as for `train`.

    Returns:
        A new model, in which the probabilities after every context sum to one. Its
        `settings["conversion"]` records the changes. Without `vocab` and `order`, `model` itself.

    Raises:
        OptionError: If `order` exceeds the model's, `vocab` has none of the model's words or has
            them in another letter case, or the model uses additive smoothing.
        TextError: If `vocab` is empty or malformed.

    Examples:
        >>> from tallygram import train
        >>> model = convert(train(["red fox", "red hen"], order=3), vocab=["red", "owl"], order=2)
        >>> model.vocabulary, model.order, model.check().normalized
        (('<unk>', '<s>', '</s>', 'red', 'owl'), 2, True)
    """
    input_model, threads = _validate_model(model), resolve_thread_count(threads)
    reader = CorpusReader(
        TextOptions(),
        tokenizer=input_model.tokenizer,
        vocabulary_options=VocabularyOptions(vocab, vocab_column),
    )
    if vocab is None and order is None:
        return model
    if order is not None:
        order = validate_integer("order", order, 1, model.order)
    changes: dict[str, int] = {}
    settings = {**input_model.settings, "conversion": changes}
    with (
        report_progress(progress),
        limit_memory(memory, temp_dir, threads) as threads,
        ExitStack() as stack,
    ):
        reserve_editing_bytes([input_model], "converting the model")
        trie = stack.enter_context(open_editable_trie(input_model, "restricted", threads))
        if order is not None:
            changes["previous_order"] = trie.order
            for key, value in settings.items():
                if isinstance(value, list) and len(value) == trie.order:  # One value per order.
                    settings[key] = value[:order]
            trie = truncate_order(trie, order)
        if vocab is not None:
            vocabulary = reader.start_vocabulary()[0].build_vocabulary()
            forms = input_model.storage.metadata.special_word_forms.values()
            trie, removed_count, added_count = change_vocabulary(trie, vocabulary, forms, threads)
            changes |= {"removed_words": removed_count, "added_words": added_count}
            if removed_count:
                settings["unk_types"] = count_unk_types(input_model) + removed_count
        trie = normalize_model(trie, threads)
    storage = ResidentStorage(StoredModel(trie, input_model.tokenizer, settings))
    return Model(LoadedModel(storage, [*input_model.input_files, *reader.input_files]))


def _validate_model(model: Model) -> LoadedModel:
    if not isinstance(model, Model):
        raise OptionError(f"model must be a model from train or load, got {type(model).__name__}.")
    return get_loaded_model(model)


def _validate_min_weight(min_weight: float | None, model_count: int) -> float:
    """Return `min_weight`, or 0 if it is None. All models together may not exceed a weight of 1."""
    if min_weight is None:
        return 0.0
    if not (
        isinstance(min_weight, int | float | np.floating) and 0 <= min_weight <= 1 / model_count
    ):
        raise OptionError(
            f"min_weight must be a number from 0 to 1/{model_count} for {model_count} models, "
            f"got {min_weight!r}."
        )
    return float(min_weight)

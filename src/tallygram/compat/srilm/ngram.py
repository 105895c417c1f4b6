"""`ngram` and `change-lm-vocab`: load, mix, renormalize, prune, score, sample and write."""

import dataclasses
import os
from collections.abc import Callable
from contextlib import ExitStack
from typing import Literal, NamedTuple

from tallygram.compat.srilm.memory import measure_budget
from tallygram.compat.srilm.models import ModelSpec, SrilmModel, read_models, write_model
from tallygram.compat.srilm.perplexity import ScoredText
from tallygram.compat.srilm.text import MarkerOptions, read_text
from tallygram.compat.srilm.words import PAUSE_WORD, WordOptions
from tallygram.execution.threads import resolve_thread_count
from tallygram.files.writing import write_atomically
from tallygram.text.tokenizer import WHITESPACE_TOKENIZER
from tallygram.text.vocabulary import VocabularyBuilder
lazy from tallygram.compat.srilm.editing import ModelEditor
lazy from tallygram.lm.formats.model_storage import ResidentStorage
lazy from tallygram.lm.formats.native.file import StoredModel
lazy from tallygram.lm.scoring.loaded_model import LoadedModel

_MAX_GENERATED_WORDS = 50_000  # Per sentence.


class NgramOptions(NamedTuple):
    """The options of `ngram`. Most fields have the name of their flag."""

    model_specs: list[ModelSpec]
    # How several models are combined: into one model, two at a time or all at once, or per token.
    mixing: Literal["pairwise", "simultaneous", "exact"]
    order: int
    renorm: bool
    prune: float
    minprune: int
    prune_lowprobs: bool
    ppl: str | None
    debug: int
    gen: int
    seed: int
    write_lm: str | None
    write_vocab: str | None
    word_options: WordOptions
    marker_options: MarkerOptions


def run_ngram(options: NgramOptions, print_message: Callable[[str], None]) -> None:
    """Run `ngram`. `print_message` receives the lines that SRILM prints to stderr."""
    word_options, allowed_words = options.word_options, None
    if word_options.limit_vocab:
        word_options.validate_limit()
        allowed_words = word_options.listed_words + b"<unk> " + PAUSE_WORD
    with ExitStack() as stack:
        _run_steps(options, allowed_words, print_message, stack if _only_scores(options) else None)


def run_change_lm_vocab(
    options: NgramOptions, print_message: Callable[[str], None], *, is_subset: bool
) -> None:
    """Restrict a model to the words of `-vocab`, add its new words unless `is_subset`, and
    renormalize. The unknown word's n-grams stay only if it is listed.
    """
    allowed_words = options.word_options.listed_words
    if is_subset:
        options = options._replace(
            word_options=dataclasses.replace(options.word_options, vocab=None)
        )
    _run_steps(options._replace(renorm=True), allowed_words, print_message, scoring_context=None)


def _only_scores(options: NgramOptions) -> bool:
    """Return whether no step edits, enumerates or samples a model."""
    builds_mixture = len(options.model_specs) > 1 and options.mixing != "exact"
    edits_model = builds_mixture or options.renorm or options.prune or options.prune_lowprobs
    return not (edits_model or options.gen or options.write_lm or options.write_vocab)


def _run_steps(
    options: NgramOptions,
    allowed_words: bytes | None,
    print_message: Callable[[str], None],
    scoring_context: ExitStack | None,
) -> None:
    word_options, thread_count = options.word_options, resolve_thread_count(None)

    def report_counts(model_spec: ModelSpec, ngram_counts: list[int]) -> None:
        for length, ngram_count in enumerate(ngram_counts if options.debug else [], 1):
            action = "reading" if length <= model_spec.order else "skipping"
            print_message(f"{action} {ngram_count} {length}-grams")

    models = read_models(
        options.model_specs,
        word_options,
        allowed_words,
        report_counts,
        thread_count,
        scoring_context,
    )
    weights = [model_spec.weight for model_spec in options.model_specs]
    if options.mixing != "exact":
        models, weights = [_edit_models(models, weights, options, thread_count)], [1.0]
    if options.ppl is not None:
        text = read_text(
            options.ppl,
            word_options,
            options.marker_options,
            VocabularyBuilder(),
            measure_budget(),
            thread_count,
            keep_lines=options.debug > 0,
        )
        scored_text = ScoredText(text, models, weights, thread_count)
        with write_atomically("-") as stdout:
            scored_text.write(stdout, os.fsencode(options.ppl), options.debug, word_options)
    if options.gen:
        _print_samples(models[0], options)
    if options.write_lm is not None:
        write_model(options.write_lm, models[0], options.order, word_options, thread_count)
    if options.write_vocab is not None:
        word_options.write_vocabulary(options.write_vocab, models[0].trie.vocabulary)


def _edit_models(
    models: list[SrilmModel], weights: list[float], options: NgramOptions, thread_count: int
) -> SrilmModel:
    """Return the one model that results from mixing, renormalizing and pruning `models`."""
    event_mask = options.word_options.mark_events(models[0].trie.vocabulary)
    while options.mixing == "pairwise" and len(models) > 2:
        pair_weight = sum(weights[:2])
        pair_weights = weights[:2] if pair_weight else [1.0, 1.0]
        mixture = ModelEditor.from_mixture(models[:2], pair_weights, event_mask, thread_count)
        models, weights = [mixture.build_model(), *models[2:]], [pair_weight, *weights[2:]]
    if len(models) > 1:
        editor = ModelEditor.from_mixture(models, weights, event_mask, thread_count)
    else:
        # From order 4, a history's suffix may be missing from the input. The editor adds it.
        may_lack_histories = options.write_lm is not None and models[0].trie.order > 3
        if not (options.renorm or options.prune or options.prune_lowprobs or may_lack_histories):
            return models[0]
        editor = ModelEditor.from_model(models[0], event_mask, thread_count)
    if options.renorm:
        editor.renormalize()
    if options.prune:
        editor.prune_by_entropy(options.prune, options.minprune)
    if options.prune_lowprobs:
        editor.prune_low_probs()
    return editor.build_model()


def _print_samples(model: SrilmModel, options: NgramOptions) -> None:
    """Print the sentences of `-gen`, one per line."""
    loaded_model = LoadedModel(ResidentStorage(StoredModel(model.trie, WHITESPACE_TOKENIZER, {})))
    batches = loaded_model.generate_batches(
        options.gen,
        prompt=[],
        temperature=1.0,
        top_k=None,
        top_p=1.0,
        max_words=_MAX_GENERATED_WORDS,
        seed=options.seed,
    )
    with write_atomically("-") as stdout:
        for sentences in batches:
            text = "\n".join([*sentences, ""]).encode(errors="surrogateescape")
            stdout.write(options.word_options.convert_output(text))

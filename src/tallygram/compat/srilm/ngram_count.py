"""`ngram-count`: count n-grams and estimate a model, with SRILM's conventions."""

from typing import NamedTuple

from tallygram.compat.srilm.counts import CountReader, write_counts
from tallygram.compat.srilm.models import write_model
from tallygram.compat.srilm.smoothing import OrderOptions, estimate_model
from tallygram.compat.srilm.text import MarkerOptions
from tallygram.compat.srilm.words import WordOptions
from tallygram.execution.threads import resolve_thread_count
lazy from tallygram.compat.srilm.editing import ModelEditor


class NgramCountOptions(NamedTuple):
    """The options of `ngram-count`. Most fields have the name of their flag."""

    text: str | None
    read: str | None
    lm: str | None
    count_outputs: dict[int | None, str]  # `-writeN` by order, and `-write` under None.
    write_vocab: str | None
    options_by_order: list[OrderOptions]
    prune: float
    minprune: int
    word_options: WordOptions
    marker_options: MarkerOptions


def run_ngram_count(options: NgramCountOptions) -> None:
    """Read the inputs, and write the counts, the model and the vocabulary that were requested."""
    order, word_options = len(options.options_by_order), options.word_options
    thread_count = resolve_thread_count(None)
    reader = CountReader(order, word_options, options.marker_options, thread_count)
    trie = reader.read(options.text, options.read)
    vocabulary = trie.vocabulary
    for length, path in options.count_outputs.items():
        write_counts(path, trie, length, word_options, thread_count)
    if options.lm is not None:
        event_mask = word_options.mark_events(vocabulary)
        model = estimate_model(trie, options.options_by_order, event_mask, thread_count)
        del trie
        if options.prune:
            editor = ModelEditor.from_model(model, event_mask, thread_count)
            editor.prune_by_entropy(options.prune, options.minprune)
            model = editor.build_model()
        write_model(options.lm, model, order, word_options, thread_count)
    if options.write_vocab is not None:
        word_options.write_vocabulary(options.write_vocab, vocabulary)

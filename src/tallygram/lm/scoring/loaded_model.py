"""`LoadedModel`: a model's storage, with the scorers that are built from it on first use."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, Protocol

from tallygram.errors import ModelError, OptionError, TextError
from tallygram.execution.threads import resolve_thread_count
from tallygram.files.reading import MAX_LINE_BYTES, LongLinePolicy
from tallygram.files.writing import FileIdentity
from tallygram.lm.formats.model_access import (
    ModelFile,
    convert_to_trie,
    get_vocabulary,
    guard_against_overwrite,
)
from tallygram.lm.formats.model_storage import ModelStorage
from tallygram.lm.formats.native.file import NativeFile, StoredModel
from tallygram.lm.model.trie import BackoffModel
from tallygram.text.blocks import Block, TextOptions
from tallygram.text.segmenting import LINE_SPLIT_PATTERNS
from tallygram.text.sources import Sentence, Source
from tallygram.text.tokenizer import Tokenizer
from tallygram.text.vocabulary import UNK
lazy from tallygram.lm.formats.counts.detection import reject_count_files
lazy from tallygram.lm.scoring.displayed import DisplayedWordScorer
lazy from tallygram.lm.scoring.predictor import Predictor
lazy from tallygram.lm.scoring.scorer import Scorer
lazy from tallygram.lm.scoring.token_predictor import TokenPredictor

type ModelSetting = bool | int | float | str | list[ModelSetting] | dict[str, ModelSetting] | None


class LoadedModel:
    """The internal interface of a model. The public `Model` wraps one.

    Attributes:
        storage: Holds the model's arrays, in memory or in files.
        input_files: The files that the model was trained on, which saving must not replace.
    """

    def __init__(
        self, storage: ModelStorage, input_files: Iterable[FileIdentity | None] = ()
    ) -> None:
        self.storage, self.input_files = storage, tuple(input_files)

    @property
    def tokenizer(self) -> Tokenizer:
        return self.storage.metadata.tokenizer

    @property
    def settings(self) -> dict[str, Any]:
        return self.storage.metadata.settings

    @property
    def stored(self) -> StoredModel:
        return self.storage.open().stored

    @property
    def ngram_counts(self) -> tuple[int, ...]:
        """The number of n-grams of each order. A word that a KenLM file repeats counts once."""
        unigram_count, *other_counts = self.storage.ngram_counts
        duplicate_word_count = len(self.scorer.shadowed_tokens) if self.storage.file else 0
        return unigram_count - duplicate_word_count, *other_counts

    @cached_property
    def vocabulary(self) -> tuple[str, ...]:
        with guard_against_overwrite(self.storage.file):
            words = get_vocabulary(self.stored, self.storage.file).decode_words()
        if len(words) != self.ngram_counts[0]:
            raise ModelError(
                f"The model's vocabulary is damaged: it has {len(words):,} words, but there are "
                f"{self.ngram_counts[0]:,} unigrams. Download or build the file again."
            )
        return tuple(words)

    @cached_property
    def scorer(self) -> Scorer:
        return _make_scorer(self.stored, self.storage.file)

    @cached_property
    def displayed_scorer(self) -> DisplayedWordScorer:
        return DisplayedWordScorer(self.scorer, lambda: self.vocabulary)

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(*self._trie_scorer)

    @cached_property
    def token_predictor(self) -> TokenPredictor:
        return TokenPredictor(*self._trie_scorer)

    @cached_property
    def _trie_scorer(self) -> tuple[Scorer, BackoffModel]:
        """A scorer and its model, converted to the unpacked trie layout to list successors."""
        if isinstance(trie := self.stored.model, BackoffModel):
            return self.scorer, trie
        trie = self.convert_to_trie(resolve_thread_count(None))
        return _make_scorer(self.stored._replace(model=trie), None), trie

    def has_word(self, word: str) -> bool:
        """Return whether `word` is in the vocabulary and is not `<unk>`."""
        try:
            return self.scorer.get_word_id(word) != UNK
        except TextError:
            return False

    def convert_to_trie(self, thread_count: int) -> BackoffModel:
        """Return the model in the unpacked trie layout, whose n-grams can be enumerated."""
        return convert_to_trie(self.stored, self.storage.file, thread_count)

    def read_blocks(self, source: Source, text_options: TextOptions) -> Iterator[Block]:
        """Yield the text to score. Long lines are split into parts if the tokenizer allows it."""
        split_pattern = (
            None if text_options.split_sentences else LINE_SPLIT_PATTERNS.get(self.tokenizer.name)
        )
        long_line_policy = LongLinePolicy(
            split_pattern, max_bytes=MAX_LINE_BYTES, make_error=TextError
        )
        return reject_count_files(source.iterate_blocks(text_options, long_line_policy))

    def generate_batches(
        self,
        count: int,
        prompt: Sentence,
        temperature: float,
        top_k: int | None,
        top_p: float,
        max_words: int,
        seed: int,
    ) -> Iterator[list[str]]:
        """Yield the sentences of `Model.generate` in batches."""
        options = self.predictor.make_sampling_options(temperature, top_k, top_p, max_words)
        return self.predictor.generate(self.vocabulary, count, prompt, options, seed)

    def close(self) -> None:
        """Delete any temporary files. Windows requires that they are unmapped first."""
        for name in ("scorer", "displayed_scorer", "predictor", "token_predictor", "_trie_scorer"):
            vars(self).pop(name, None)
        self.storage.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return LoadedModel, (self.storage,)


class ModelWrapper(Protocol):
    """The type of the public `Model`, which lower layers may not import from `api`."""

    _loaded: LoadedModel


def get_loaded_model(model: ModelWrapper) -> LoadedModel:
    """Return the internal interface of a public `Model`."""
    return model._loaded


def get_common_tokenizer(models: Iterable[LoadedModel]) -> Tokenizer:
    """Return the tokenizer of `models`, or raise an `OptionError` if they have several."""
    tokenizers = {model.tokenizer for model in models}
    if len(tokenizers) > 1:
        raise OptionError(
            "The models differ in tokenizer or case, so they predict different tokens. If a "
            "file does not record its tokenizer, pass --tokenizer and --lowercase."
        )
    return tokenizers.pop()


def _make_scorer(stored: StoredModel, file: ModelFile | None) -> Scorer:
    """Return a scorer for `stored`, which is mapped from `file` unless that is None."""
    return Scorer(
        stored.model,
        stored.tokenizer,
        bool(stored.settings.get("needs_full_history")),
        file.guard if file else None,
        None if file is None or isinstance(file, NativeFile) else file.find_shadowed_tokens,
    )

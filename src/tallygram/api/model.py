"""The public `Model` class and `load`."""

import copy
import io
import os
from collections.abc import Iterable
from typing import IO

import numpy as np

from tallygram.errors import OptionError, TextError, emit_warning, format_quantity
from tallygram.execution.paging import limit_memory
from tallygram.execution.threads import resolve_thread_count
from tallygram.files.progress import ProgressOption, report_progress
from tallygram.files.writing import validate_output_path
from tallygram.kernels.arrays import Float32s, Float64s
from tallygram.lm.formats.model_access import (
    get_quantization_error,
    guard_against_overwrite,
    view_as_trie,
)
from tallygram.lm.formats.model_storage import UnavailableStorage, open_model_file
from tallygram.lm.formats.output_options import (
    ModelFormat,
    make_output_options,
)
from tallygram.lm.scoring.loaded_model import LoadedModel, ModelSetting
from tallygram.text.blocks import InputFormat, TextOptions
from tallygram.text.input_formats import is_records
from tallygram.text.sources import (
    FilePath,
    Records,
    Sentence,
    Source,
    TextSource,
    get_sentences,
    iterate_sentence_blocks,
    validate_text,
)
from tallygram.text.tokenizer import Tokenizer, TokenizerOption
lazy from tallygram.corpus.filtering.in_memory import (
    iterate_document_blocks,
    iterate_documents,
    score_document_blocks,
)
lazy from tallygram.lm.model.compact.layout import CompactModel
lazy from tallygram.lm.model.validation import Check, check_normalization
lazy from tallygram.lm.scoring.displayed import DisplayedWord
lazy from tallygram.lm.scoring.perplexity import (
    Perplexity,
    compute_perplexity_sums,
    summarize_perplexity,
)
lazy from tallygram.lm.scoring.predictor import Prediction
lazy from tallygram.lm.scoring.score_tables import write_scores
lazy from tallygram.lm.scoring.scorer import State, WordScore
lazy from tallygram.stats.ratio import validate_confidence
lazy from tallygram.text.token_ids import convert_token_ids


def load(
    path: FilePath,
    *,
    tokenizer: TokenizerOption | None = None,
    lowercase: bool | None = None,
    encoding: str = "utf-8",
    clamp_positive: bool = False,
    threads: int | None = None,
    memory: int | str | None = None,
    temp_dir: FilePath | None = None,
    progress: ProgressOption = False,
) -> Model:
    """Open a native, ARPA or KenLM binary model. Format and compression are detected by content.

    Args:
        path: The file. Binary formats are memory-mapped, so processes share one copy.
        tokenizer: How to split the text to score: a name, a tokenizer file or a
            `tokenizers.Tokenizer`. Defaults to what the file records, or else white space.
        lowercase: Whether to lowercase that text. Defaults to what the file records.
        encoding: The encoding of an ARPA file.
        clamp_positive: Replace an ARPA file's positive log probabilities by 0. Otherwise a value
            above 0.0001, which exceeds rounding error, raises `ModelError`.
        threads: The number of threads that parse an ARPA file. Defaults to all cores.
        memory: A limit on the resident memory of the process during the call, in bytes or as a size
            such as `500M`. Large arrays are then kept in temporary files. The result is the same.
        temp_dir: The directory for those files. They last as long as the result is in use.
        progress: True for a progress bar, or a callable taking `(label, completed, total)`.

    Returns:
        The model.

    Raises:
        ModelError: The file is not a valid model.
        OptionError: An argument is invalid.

    Examples:
        >>> import pathlib, tempfile, tallygram as tg
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     path = pathlib.Path(directory, "model.arpa.gz")
        ...     tg.train(["the cat sat"], order=2, method="mle").save(path)
        ...     model = tg.load(path)
        >>> model.order, "cat" in model
        (2, True)
    """
    file_name = _validate_path(path)
    # Validate the tokenizer before the slow load.
    tokenizer_override = Tokenizer(tokenizer) if tokenizer else None
    threads = resolve_thread_count(threads)
    with report_progress(progress), limit_memory(memory, temp_dir, threads) as threads:
        storage = open_model_file(
            file_name,
            tokenizer=tokenizer_override,
            lowercase=lowercase,
            encoding=encoding,
            clamp_positive=clamp_positive,
            thread_count=threads,
        )
    return Model(LoadedModel(storage))


class Model:
    """A back-off n-gram model, returned by `train` or `load`.

    It is immutable, so threads and forked processes may share it. A sentence is a string, which the
    model's tokenizer splits, or a list of tokens. Unknown words are scored as `<unk>`.

    Examples:
        >>> import tallygram
        >>> model = tallygram.train(["the cat sat", "the cat ran"], order=2, method="mle")
        >>> round(model.prob("sat", "the cat"), 3), round(model.score("the cat sat"), 3)
        (0.5, -0.301)
        >>> model.predict("the", top=1)[0].word
        'cat'
    """

    def __init__(self, loaded: LoadedModel) -> None:
        self._loaded = loaded

    @property
    def order(self) -> int:
        """The length of the longest n-grams: 3 for a trigram model."""
        return len(self._loaded.storage.ngram_counts)

    @property
    def ngram_counts(self) -> tuple[int, ...]:
        """The number of stored n-grams of each order, starting with unigrams."""
        return self._loaded.ngram_counts

    @property
    def vocabulary(self) -> tuple[str, ...]:
        """The words, beginning with `<unk>`, `<s>` and `</s>`."""
        return self._loaded.vocabulary

    @property
    def tokenizer(self) -> str:
        """One of `whitespace`, `words`, `chars`, `sentencepiece` or `huggingface`."""
        return self._loaded.tokenizer.name

    @property
    def lowercase(self) -> bool:
        """Whether text is lowercased before it is scored."""
        return self._loaded.tokenizer.lowercase

    @property
    def compact(self) -> bool:
        """Whether the model is stored in the compact layout of a native file."""
        return bool(self._loaded.storage.file) and isinstance(
            self._loaded.stored.model, CompactModel
        )

    @property
    def settings(self) -> dict[str, ModelSetting]:
        """A copy of the training and editing options and corpus statistics, as JSON values.

        It is empty for an ARPA or KenLM file that does not record them.
        """
        return copy.deepcopy(self._loaded.settings)

    def score(self, sentence: Sentence) -> float:
        """Return the log10 probability of a sentence, after `<s>` and including `</s>`.

        Args:
            sentence: A string or a list of tokens. If empty, only `</s>` is scored.

        Returns:
            The log10 probability, which is minus infinity for probability 0.

        Raises:
            TextError: `sentence` is not valid text.

        Examples:
            >>> import tallygram as tg
            >>> model = tg.train(["the cat sat", "the cat ran"], order=2, method="mle")
            >>> round(model.score("the cat sat"), 3)
            -0.301
        """
        return self._loaded.scorer.score(sentence)

    def score_batch(
        self,
        sentences: Iterable[Sentence] | Records,
        threads: int | None = None,
        *,
        field: str | None = None,
    ) -> Float64s:
        """Score many sentences, faster than a loop over `score`.

        Args:
            sentences: Sentences, or records that contain them.
            threads: The number of threads. Defaults to all cores.
            field: The record field that holds the text.

        Returns:
            The log10 probabilities in input order, of shape (sentence_count,).

        Raises:
            OptionError: `sentences` is a single string or is not iterable.

        Examples:
            >>> import tallygram as tg
            >>> model = tg.train(["the cat sat", "the cat ran"], order=2, method="mle")
            >>> model.score_batch(["the cat sat", "sat the cat"]).round(3).tolist()
            [-0.301, -inf]
        """
        is_collection = isinstance(sentences, Iterable) or is_records(sentences)
        if isinstance(sentences, str | bytes | os.PathLike) or not is_collection:
            raise OptionError(
                f"sentences must be a list of sentences, got {type(sentences).__name__}. "
                "For a single sentence, use score."
            )
        sentences = convert_token_ids(sentences, self._loaded.tokenizer)
        block_log10_probs = self._loaded.scorer.score_stream(
            iterate_sentence_blocks(get_sentences(sentences, field)),
            lambda block_scores: block_scores.lines.log10_probs,
            keep_blank_lines=True,
            threads=resolve_thread_count(threads),
        )
        return np.concatenate([np.empty(0), *block_log10_probs])

    def score_documents(
        self,
        texts: Iterable[Sentence | None] | Records,
        *,
        contrast: Model | None = None,
        unk_types: int | list[int] | None = None,
        field: str | None = None,
        threads: int | None = None,
    ) -> dict[str, Float64s]:
        """Return the fields that `filter` adds, for documents in memory.

        Args:
            texts: The documents, or records that contain them. Each line of a string is a
                sentence, and so is a list of tokens.
            contrast: A model of general text, as for `filter`.
            unk_types: The number of words that share the probability of `<unk>`, as for `filter`.
            field: The record field that holds the text.
            threads: The number of threads. Defaults to all cores.

        Returns:
            An array of shape (document_count,) for `perplexity` and `oov_share`, and with
            `contrast` also for `contrast_perplexity` and `cross_entropy_difference_bits`. A
            document without words has NaN.

        Raises:
            OptionError: `texts` is a single string, or the models' tokenizers differ.
            TextError: A document is not text.

        Examples:
            >>> import tallygram as tg
            >>> model = tg.train(["red fox", "red hen"], order=2)
            >>> model.score_documents(["red fox\\nred hen", "red owl"])["oov_share"].tolist()
            [0.0, 0.5]
        """
        if not (contrast is None or isinstance(contrast, Model)):
            raise OptionError(f"contrast must be a Model, got {contrast!r:.60}. Call load first.")
        models = [self._loaded] if contrast is None else [self._loaded, contrast._loaded]
        blocks = iterate_document_blocks(iterate_documents(texts, field))
        return score_document_blocks(models, blocks, unk_types, resolve_thread_count(threads))

    def tokenize(self, text: str) -> list[str]:
        """Return the tokens that scoring sees in a sentence, without `<s>` and `</s>`.

        Args:
            text: One sentence.

        Returns:
            Its tokens after the model's tokenizer and case folding. Unknown words are unchanged.

        Raises:
            TextError: `text` is not valid text.

        Examples:
            >>> import tallygram as tg
            >>> model = tg.train(["Red fox."], order=2, tokenizer="words", lowercase=True)
            >>> model.tokenize("Red owl!")
            ['red', 'owl', '!']
        """
        block = next(iterate_sentence_blocks([text]))
        validate_text(block)
        tokens = self._loaded.tokenizer.tokenize_block(block).split()
        return [token.decode() for token in tokens if token not in (b"<s>", b"</s>")]

    def score_words(self, sentence: Sentence) -> list[WordScore]:
        """Score each token of a sentence, given the tokens before it.

        Args:
            sentence: A string or a list of tokens.

        Returns:
            A `WordScore` for each token, followed by one for `</s>`.

        Raises:
            TextError: `sentence` is not valid text.

        Examples:
            >>> import tallygram as tg
            >>> model = tg.train(["the cat sat", "the cat ran"], order=2, method="mle")
            >>> [(s.word, round(s.surprisal_bits)) for s in model.score_words("the cat ran")]
            [('the', 0), ('cat', 0), ('ran', 1), ('</s>', 0)]
        """
        return self._loaded.scorer.score_words(sentence)

    def score_displayed(
        self,
        lines: str | Iterable[str] | Records,
        *,
        field: str | None = None,
        split_sentences: bool = False,
        language: str = "en",
    ) -> list[DisplayedWord]:
        """Score each space-separated word as displayed, with its capitals and punctuation.

        Args:
            lines: One stimulus, several, or records that contain them.
            field: The record field that holds the stimuli. Defaults to `text`.
            split_sentences: Reset the context at each sentence within a line.
            language: The language code that selects abbreviations for sentence splitting.

        Returns:
            A `DisplayedWord` for each word, in text order.

        Raises:
            TextError: A subword token spans a space, so words have no separate scores.

        Examples:
            >>> import tallygram as tg
            >>> model = tg.train(["Yes, please.", "No."], 2, method="mle", tokenizer="words")
            >>> [(word.word, word.tokens) for word in model.score_displayed("Yes, please.")]
            [('Yes,', 2), ('please.', 2)]
        """
        if isinstance(lines, bytes | os.PathLike) or not (
            isinstance(lines, Iterable) or is_records(lines)
        ):
            raise OptionError(
                f"lines must be a string or a list of strings, got {type(lines).__name__}."
            )
        sentences = [lines] if isinstance(lines, str) else get_sentences(lines, field)
        return list(
            self._loaded.displayed_scorer.score(sentences, language if split_sentences else None)
        )

    def prob(self, word: str, context: Sentence = ()) -> float:
        """Return P(word | context).

        Args:
            word: One token.
            context: The preceding words, or a `State`. A leading `<s>` marks a sentence start.

        Returns:
            The probability, from 0 to 1. For an unknown word, that of `<unk>`.

        Raises:
            TextError: `word` or `context` contains an invalid token.
            OptionError: The model is additive, and `context` is shorter than `order - 1` words.

        Examples:
            >>> import tallygram as tg
            >>> model = tg.train(["the cat sat", "the cat ran"], order=2, method="mle")
            >>> round(model.prob("sat", "the cat"), 3)
            0.5
        """
        return self._loaded.scorer.compute_prob(word, context)

    def distribution(self, context: Sentence = ()) -> Float64s:
        """Return P(word | context) for every word.

        Args:
            context: The preceding words, or a `State`. A leading `<s>` marks a sentence start.

        Returns:
            Probabilities of shape (vocabulary_size,), in the order of `vocabulary`. `<s>` has 0.

        Raises:
            TextError: `context` contains an invalid token.
            OptionError: The model is additive, and `context` is shorter than `order - 1` words.

        Examples:
            >>> import tallygram as tg
            >>> model = tg.train(["the cat sat", "the cat ran"], order=2, method="mle")
            >>> model.vocabulary[model.distribution("the").argmax()]
            'cat'
        """
        probs: Float64s = self._loaded.scorer.compute_distributions([context], threads=1)[0]
        return probs

    def distributions(self, contexts: Iterable[Sentence], threads: int | None = None) -> Float64s:
        """Compute `distribution` for many contexts.

        Args:
            contexts: Contexts or states.
            threads: The number of threads. Defaults to all cores.

        Returns:
            Probabilities of shape (context_count, vocabulary_size).

        Raises:
            OptionError: `contexts` is a single context or is not iterable.
            TextError: A context contains an invalid token.

        Examples:
            >>> import tallygram as tg
            >>> model = tg.train(["the cat sat", "the cat ran"], order=2, method="mle")
            >>> model.distributions(["the", "cat"]).shape
            (2, 7)
        """
        if isinstance(contexts, str | State) or not isinstance(contexts, Iterable):
            raise OptionError(
                f"contexts must be a list of contexts, got {type(contexts).__name__}. "
                "For a single context, use distribution."
            )
        return self._loaded.scorer.compute_distributions(contexts, resolve_thread_count(threads))

    def state(self, context: Sentence = ("<s>",)) -> State:
        """Return the state after a context, for word-by-word scoring with `advance`.

        Args:
            context: The preceding words. Defaults to the start of a sentence.

        Returns:
            The suffix of `context` that can affect later probabilities.

        Raises:
            TextError: `context` contains an invalid token.
            OptionError: The model is additive, and `context` is shorter than `order - 1` words.

        Examples:
            >>> import tallygram as tg
            >>> model = tg.train(["the cat sat", "the cat ran"], order=2, method="mle")
            >>> model.state("the cat")
            ('cat',)
        """
        return self._loaded.scorer.make_state(context)

    def advance(self, state: State, word: str) -> tuple[float, State]:
        """Score one word after a state.

        Args:
            state: A result of `state` or `advance`.
            word: One token. Pass `</s>` to end the sentence.

        Returns:
            The log10 probability of `word`, and the state after it.

        Raises:
            OptionError: `state` is not a `State`.
            TextError: `word` is not a valid token.

        Examples:
            >>> import tallygram as tg
            >>> model = tg.train(["the cat sat", "the cat ran"], order=2, method="mle")
            >>> log10_prob, state = model.advance(model.state("the cat"), "sat")
            >>> round(log10_prob, 3), state
            (-0.301, ('sat',))
        """
        return self._loaded.scorer.advance(state, word)

    def predict(
        self, context: Sentence = (), top: int = 10, *, prefix: str = ""
    ) -> list[Prediction]:
        """Return the most probable next words.

        Args:
            context: The preceding words.
            top: The maximum number of results.
            prefix: Keep only words with this prefix. A subword may have a space before it.

        Returns:
            Predictions by descending probability, with ties in the order of `vocabulary`. Words of
            probability 0 are omitted.

        Raises:
            OptionError: `top` is not a positive integer.
            ModelError: The model is in KenLM's probing layout, which cannot list n-grams.

        Examples:
            >>> import tallygram as tg
            >>> model = tg.train(["the cat sat", "the cat ran"], order=2, method="mle")
            >>> [prediction.word for prediction in model.predict("the cat", top=2)]
            ['sat', 'ran']
        """
        return self._loaded.predictor.predict(context, top, prefix)

    def predict_token_probs(
        self,
        prefixes: Iterable[Iterable[int]],
        end_id: int | None = None,
        *,
        vocab_size: int | None = None,
    ) -> Float32s:
        """Return the next token's distribution after each prefix, in the tokenizer's own ids.

        Tokens that the model lacks share the probability of `<unk>` equally. Each row sums to 1.

        Args:
            prefixes: Sequences of token ids, as lists or as a 2-D array or tensor. Each is the
                start of a sentence, so omit a decoder's start and task tokens.
            end_id: The token that receives the probability of `</s>`. In a prefix it starts a new
                sentence, unless training sequences began with it. If it is None, the rows are
                conditioned on the sentence continuing.
            vocab_size: The number of columns, if a neural model has more than its tokenizer has
                ids. The extra columns are 0.

        Returns:
            Probabilities of dtype float32 and shape (prefix_count, vocab_size).

        Raises:
            OptionError: The model has no subword tokenizer, or an id is out of range.
            ModelError: The model is in KenLM's probing layout, which cannot list n-grams.

        Examples:
            >>> import tallygram as tg
            >>> model = tg.train([[464, 3797]], 2, tokenizer="tokenizer.json")  # doctest: +SKIP
            >>> model.predict_token_probs([[464], []], end_id=50256).shape  # doctest: +SKIP
            (2, 50257)
        """
        return self._loaded.token_predictor.predict(prefixes, end_id, vocab_size)

    def generate(
        self,
        count: int = 1,
        *,
        prompt: Sentence = (),
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float = 1.0,
        max_words: int = 200,
        seed: int = 0,
    ) -> list[str]:
        """Sample sentences. `<s>` and `<unk>` are never sampled.

        Args:
            count: The number of sentences. The first ones are the same for any count.
            prompt: The beginning of each sentence.
            temperature: Probabilities are raised to 1 / `temperature`. 0 is greedy decoding.
            top_k: Sample only from this many most probable words.
            top_p: Sample only from the smallest set of words with this total probability, measured
                before the temperature is applied.
            max_words: The maximum number of words to sample per sentence.
            seed: The random seed.

        Returns:
            The sentences, each including the prompt.

        Raises:
            OptionError: An argument is out of range.

        Examples:
            >>> import tallygram as tg
            >>> model = tg.train(["the cat sat", "the cat ran"], order=2, method="mle")
            >>> model.generate(prompt="the", temperature=0)
            ['the cat sat']
        """
        batches = self._loaded.generate_batches(
            count, prompt, temperature, top_k, top_p, max_words, seed
        )
        return [sentence for batch in batches for sentence in batch]

    def perplexity(
        self,
        text: TextSource,
        *,
        confidence: float = 0.95,
        allow_all_unknown: bool = False,
        field: str | None = None,
        input_format: InputFormat | None = None,
        split_sentences: bool = False,
        language: str = "en",
        keep_blank_lines: bool = False,
        encoding: str = "utf-8",
        threads: int | None = None,
        progress: ProgressOption = False,
    ) -> Perplexity:
        """Compute the perplexity of a text and its confidence interval, in constant memory.

        Args:
            text: Files, sentences or records, as for `train`.
            confidence: The confidence level. The independent units are sentences or records.
            allow_all_unknown: Accept a text in which every word is out of vocabulary.
            field: The record field that holds the text.
            input_format: The format of the files. Detected by default.
            split_sentences: Split the text into sentences instead of treating each line as one.
            language: The language code that selects abbreviations for sentence splitting.
            keep_blank_lines: Score blank lines as empty sentences.
            encoding: The encoding of the files.
            threads: The number of threads. Defaults to all cores.
            progress: True for a progress bar, or a callable taking `(label, completed, total)`.

        Returns:
            The perplexity, its interval and the token counts.

        Raises:
            TextError: The text is empty or invalid, or has no known word.

        Examples:
            >>> import tallygram as tg
            >>> model = tg.train(["the cat sat", "the cat ran"], order=2, method="mle")
            >>> result = model.perplexity(["the cat sat", "the cat ran"])
            >>> round(result.perplexity, 3), result.tokens
            (1.189, 8)
        """
        confidence = validate_confidence(confidence)
        source = Source(convert_token_ids(text, self._loaded.tokenizer))
        with report_progress(progress):
            block_sums = self._loaded.scorer.score_stream(
                self._loaded.read_blocks(
                    source,
                    TextOptions(
                        encoding, keep_blank_lines, split_sentences, language, field, input_format
                    ),
                ),
                compute_perplexity_sums,
                allow_all_unknown=allow_all_unknown,
                keep_blank_lines=keep_blank_lines,
                threads=resolve_thread_count(threads),
            )
            return summarize_perplexity(block_sums, confidence, source.name)

    def write_scores(
        self,
        text: TextSource,
        file: IO[bytes],
        *,
        words: bool = False,
        json: bool = False,
        field: str | None = None,
        input_format: InputFormat | None = None,
        split_sentences: bool = False,
        language: str = "en",
        keep_blank_lines: bool = False,
        encoding: str = "utf-8",
        threads: int | None = None,
    ) -> None:
        """Stream the table of `tallygram score` to a file.

        Args:
            text: Files, sentences or records, as for `train`.
            file: A file opened for binary writing.
            words: Write a row per token instead of per line.
            json: Write JSON instead of TSV.
            field: As for `perplexity`.
            input_format: As for `perplexity`.
            split_sentences: As for `perplexity`.
            language: As for `perplexity`.
            keep_blank_lines: As for `perplexity`.
            encoding: The encoding of the input files.
            threads: The number of threads. Defaults to all cores.

        Raises:
            OptionError: `file` is not a binary file.
            TextError: The text is empty or invalid.

        Examples:
            >>> import io, tallygram as tg
            >>> model = tg.train(["the cat sat", "the cat ran"], order=2, method="mle")
            >>> model.write_scores(["the cat sat"], file := io.BytesIO())
            >>> file.getvalue().decode().split()
            ['log10_prob', 'tokens', 'oov', 'perplexity', '-0.301030', '4', '0', '1.189207']
        """
        if isinstance(file, io.TextIOBase) or not hasattr(file, "write"):
            raise OptionError(
                f'file must be a binary file, such as open(path, "wb"), got {type(file).__name__}.'
            )
        source = Source(text)
        text_options = TextOptions(
            encoding, keep_blank_lines, split_sentences, language, field, input_format
        )
        line_count = write_scores(
            self._loaded.scorer,
            self._loaded.read_blocks(source, text_options),
            file,
            per_token=words,
            as_json=json,
            keep_blank_lines=keep_blank_lines,
            threads=resolve_thread_count(threads),
        )
        if not line_count:
            raise TextError(f"{source.name}: there are no lines. Expected one sentence per line.")
        row_count = sum(summary.rows for summary in source.summaries)
        has_records = any(summary.format != "text" for summary in source.summaries)
        if has_records and line_count != row_count and not split_sentences:
            emit_warning(
                f"{source.name}: {format_quantity(row_count, 'record')} have {line_count:,} lines, "
                "and each line is scored separately. For one score per record, use `filter`."
            )

    def save(
        self,
        path: FilePath,
        *,
        format: ModelFormat | None = None,
        compact: bool = False,
        quantize: int | None = None,
        unk_word: str | None = None,
        closed_vocabulary: bool = False,
        threads: int | None = None,
        memory: int | str | None = None,
        temp_dir: FilePath | None = None,
        progress: ProgressOption = False,
    ) -> None:
        """Write the model to a file atomically.

        Args:
            path: The output file. Its suffix selects the format: `arpa` for `.arpa` and `.lm`,
                `kenlm` (probing) for `.bin`, `.binary` and `.klm`, `kenlm-trie` for `.trie`, and
                `native` for `.tgm` or no suffix. A further `.gz`, `.bz2`, `.xz` or `.zst`
                compresses the file.
            format: Overrides the suffix. Required if the suffix is unknown.
            compact: Bit-pack a native file, or compress the pointers of a KenLM trie. This is
                lossless, but scoring is slower.
            quantize: Round the probabilities and weights above unigrams to this many bits: 2 to 16
                in a native file, which is then compact, and 2 to 25 in a KenLM trie.
            unk_word: The spelling of the unknown word in ARPA, such as `<UNK>`. A native file
                records it. If the model has this word, the two are merged.
            closed_vocabulary: Remove `<unk>` and its n-grams, and renormalize. Unknown words then
                have probability zero.
            threads: The number of threads. Defaults to all cores.
            memory: A limit on resident memory during the call, as for `load`.
            temp_dir: The directory for the temporary files that `memory` requires.
            progress: True for a progress bar, or a callable taking `(label, completed, total)`.

        Raises:
            OptionError: The format is unknown or does not support the options.

        Examples:
            >>> import pathlib, tempfile, tallygram as tg
            >>> model = tg.train(["the cat sat", "the cat ran"], order=2, method="mle")
            >>> with tempfile.TemporaryDirectory() as directory:
            ...     model.save(path := pathlib.Path(directory, "model.arpa"))
            ...     "ngram 1=7" in path.read_text()
            True
        """
        file_name = _validate_path(path)
        validate_output_path(file_name, self._loaded.input_files)
        options = make_output_options(
            file_name, format, compact, quantize, unk_word, closed_vocabulary
        )
        threads = resolve_thread_count(threads)
        with report_progress(progress), limit_memory(memory, temp_dir, threads) as threads:
            self._loaded.storage.write(file_name, options, threads)

    def check(
        self,
        threads: int | None = None,
        *,
        memory: int | str | None = None,
        temp_dir: FilePath | None = None,
    ) -> Check:
        """Verify the model's file and check that every distribution sums to 1.

        Args:
            threads: The number of threads. Defaults to all cores.
            memory: A limit on resident memory during the call, as for `load`.
            temp_dir: The directory for the temporary files that `memory` requires.

        Returns:
            The result of the normalization check.

        Raises:
            ModelError: The file is corrupt.

        Examples:
            >>> import tallygram as tg
            >>> model = tg.train(["the cat sat", "the cat ran"], order=2, method="mle")
            >>> model.check().normalized
            True
        """
        threads = resolve_thread_count(threads)
        with (
            limit_memory(memory, temp_dir, threads) as threads,
            guard_against_overwrite(self._loaded.storage.file),
        ):
            model = view_as_trie(self._loaded.stored, self._loaded.storage.file, threads)
            return check_normalization(model, threads, get_quantization_error(self._loaded.stored))

    def close(self) -> None:
        """Delete the model's temporary files now instead of at garbage collection.

        Only a model trained on disk has any. Such a model cannot be used afterwards.
        """
        self._loaded.close()

    def __contains__(self, word: object) -> bool:
        """Return whether `word` is in the vocabulary and is not `<unk>`."""
        return isinstance(word, str) and self._loaded.has_word(word)

    def __repr__(self) -> str:
        if isinstance(storage := self._loaded.storage, UnavailableStorage):
            return f"<Model: unavailable: {storage.message}>"
        counts = self.ngram_counts
        return f"<Model: order {self.order}, {counts[0]:,} words, {sum(counts):,} n-grams>"


def _validate_path(path: FilePath) -> str:
    if not isinstance(path, str | os.PathLike):
        raise OptionError(f"path must be a string or a Path, got {type(path).__name__}.")
    return os.fsdecode(path)

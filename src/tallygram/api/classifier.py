"""`Classifier`: text classification with one n-gram model per class."""

import inspect
from annotationlib import Format
from collections.abc import Hashable, Iterable, Sequence
from importlib import import_module
from typing import Any, Self

import numpy as np

from tallygram.api.model import Model
from tallygram.api.training import train
from tallygram.corpus.filtering.in_memory import (
    is_token_list,
    iterate_document_blocks,
    iterate_documents,
    validate_strings,
)
from tallygram.errors import OptionError, TextError, collect_warnings, emit_warning
from tallygram.execution.threads import map_in_order, resolve_thread_count
from tallygram.files.frames import convert_column
from tallygram.kernels.arrays import Array, Float64s
from tallygram.lm.scoring.loaded_model import get_loaded_model
from tallygram.text.blocks import DEFAULT_FIELD, Block
from tallygram.text.records import get_record_starts, split_record_sentences
from tallygram.text.sources import Records
from tallygram.text.vocabulary_limits import DerivedVocabulary

type Documents = Iterable[str | Sequence[str] | None] | Records

# The keywords of `train` that select the vocabulary, which all classes share.
_VOCABULARY_KEYWORDS = ("vocab", "vocab_column", "vocab_size", "min_count")
# The keywords of `train` that the pass which finds that vocabulary also needs.
_READING_KEYWORDS = ("tokenizer", "lowercase", "split_sentences", "language", "threads")
_KEYWORDS = frozenset(inspect.signature(train, annotation_format=Format.STRING).parameters) - {
    # These describe input files, or would apply one text to every class.
    *("text", "dev", "counts", "input_format", "encoding", "keep_blank_lines")
}


class Classifier:
    """Assigns each text to the class whose n-gram model makes it most probable.

    All the models have the same vocabulary, and words outside it are skipped, so that no class
    gains from a cheaper `<unk>`. The prior of a class is its fraction of the training texts. The
    class follows scikit-learn's conventions, without depending on it: each argument is also an
    attribute.

    Args:
        order: The length of the longest n-grams.
        **options: Keywords of `train`, such as `tokenizer`, `lowercase`, `method` and `min_count`.
            The vocabulary limits apply to the text of all classes together.

    Attributes:
        classes_: After `fit`, the distinct labels in ascending order.
        models_: After `fit`, the model of each class.
        class_log_prior_: After `fit`, the natural logarithm of each class's prior.

    Raises:
        OptionError: `options` has a keyword that does not apply.

    Examples:
        >>> texts = ["the red fox", "the red hen", "der rote Fuchs", "die rote Henne"]
        >>> classifier = Classifier(3, tokenizer="chars", method="witten-bell")
        >>> classifier = classifier.fit(texts, ["en", "en", "de", "de"])
        >>> classifier.predict(["the hen", "die Henne"]).tolist()
        ['en', 'de']
    """

    classes_: Array
    models_: list[Model]
    class_log_prior_: Float64s

    def __init__(self, order: int = 3, **options: Any) -> None:
        self.set_params(order=order, **options)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's arguments. `deep` is scikit-learn's, and has no effect."""
        return {name: value for name, value in vars(self).items() if name in _KEYWORDS}

    def set_params(self, **parameters: Any) -> Self:
        """Replace constructor arguments for the next `fit`, and return this classifier."""
        if invalid_names := parameters.keys() - _KEYWORDS:
            raise OptionError(
                f"Classifier has no parameter {min(invalid_names)!r}. Its parameters are "
                f"{', '.join(sorted(_KEYWORDS))}."
            )
        vars(self).update(parameters)
        return self

    def fit(self, texts: Documents, labels: Iterable[Hashable]) -> Self:
        """Train a model for each distinct label.

        Args:
            texts: The documents, or records that contain them. Each line of a string is a
                sentence, and so is a list of tokens.
            labels: Each document's class, in the same order.

        Returns:
            This classifier.

        Raises:
            OptionError: The lengths differ, a label is missing, or there is only one class.
            TextError: A document is not text, or a class has no words.
        """
        options = self.get_params()
        documents = np.fromiter(iterate_documents(texts, options.pop("field", None)), object)
        classes, class_indices = _encode_labels(labels, len(documents))
        vocabulary_options = {
            name: options.pop(name) for name in _VOCABULARY_KEYWORDS if name in options
        }
        reading_options = {name: options[name] for name in _READING_KEYWORDS if name in options}
        vocabulary = train(
            _make_training_text(documents),
            order=1,
            method="mle",
            **vocabulary_options,
            **reading_options,
        ).vocabulary
        documents_by_label = {
            label: documents[class_indices == class_index]
            for class_index, label in enumerate(classes.tolist())
        }
        self.models_ = _train_models(documents_by_label, DerivedVocabulary(vocabulary), options)
        self.classes_, self._fitted_parameters = classes, self.get_params()
        self.class_log_prior_ = np.log(np.bincount(class_indices) / len(documents))
        return self

    def predict(self, texts: Documents) -> Array:
        """Return the most probable label of each text. The arguments are as for `fit`."""
        class_indices = self.predict_log_proba(texts).argmax(axis=1)
        labels: Array = self.classes_[class_indices]
        return labels

    def predict_proba(self, texts: Documents) -> Float64s:
        """Return posterior probabilities, of shape (text_count, class_count), as in `classes_`.

        Like those of naive Bayes, they rank the classes well but are overconfident. Calibrate them
        on held-out texts before you treat them as error rates.
        """
        return np.exp(self.predict_log_proba(texts))

    def predict_log_proba(self, texts: Documents) -> Float64s:
        """Return the natural logarithm of `predict_proba`, without underflow.

        Raises:
            OptionError: The classifier is not fitted.
            TextError: A document is not text, or has probability zero in every class.
        """
        if not self.__sklearn_is_fitted__():
            raise OptionError("This Classifier is not fitted. Call fit(texts, labels) first.")
        blocks = iterate_document_blocks(
            iterate_documents(texts, self._fitted_parameters.get("field"))
        )
        thread_count = resolve_thread_count(self.get_params().get("threads"))
        parts = map_in_order(self._compute_log10_likelihoods, blocks, thread_count)
        log_probs = np.concatenate([np.empty((0, len(self.classes_))), *parts]) * np.log(10)
        log_probs += self.class_log_prior_
        if len(impossible_indices := np.flatnonzero(np.isneginf(log_probs).all(axis=1))):
            raise TextError(
                f"texts[{impossible_indices[0]}] has probability zero in every class. Use a "
                "smoothing method other than mle."
            )
        normalized: Float64s = log_probs - np.logaddexp.reduce(log_probs, axis=1, keepdims=True)
        return normalized

    def score(self, texts: Documents, labels: Iterable[Hashable]) -> float:
        """Return the accuracy on `texts`. For its interval, pass the predictions to `evaluate`."""
        predictions = self.predict(texts)
        expected = _convert_labels(labels, len(predictions))
        if not len(expected):
            raise OptionError("texts is empty, so there is no accuracy. Pass at least one text.")
        if (expected.dtype.kind == "U") != (predictions.dtype.kind == "U"):
            raise OptionError(
                f"labels has {expected[0].item()!r:.60}, but the classes are such as "
                f"{self.classes_[0].item()!r:.60}. Pass labels of the same type as for fit."
            )
        return float(np.mean(predictions == expected))

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r:.60}" for name, value in self.get_params().items())
        return f"Classifier({arguments})"

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    def __sklearn_tags__(self) -> Any:
        utilities = import_module("sklearn.utils")  # Only scikit-learn calls this method.
        return utilities.Tags(
            estimator_type="classifier",
            target_tags=utilities.TargetTags(required=True),
            classifier_tags=utilities.ClassifierTags(),
            input_tags=utilities.InputTags(one_d_array=True, two_d_array=False, string=True),
        )

    def _compute_log10_likelihoods(self, block: Block) -> Float64s:
        """Return an array of shape (document_count, class_count), without the unknown words."""
        if self._fitted_parameters.get("split_sentences") and not block.tokenized:
            block = split_record_sentences(block, self._fitted_parameters.get("language", "en"))
        columns = []
        for model in self.models_:
            scores = get_loaded_model(model).scorer.score_block(
                block, first_line=1, keep_blank_lines=False, per_token=False
            )
            columns.append(
                np.add.reduceat(scores.lines.known_log10_probs, get_record_starts(block))
            )
            # The models share a tokenizer, so the others reuse these tokens.
            block = block._replace(lines=block.lines._replace(data=scores.text), tokenized=True)
        return np.stack(columns, axis=1)


def _make_training_text(documents: Array) -> Any:
    """Return an object array of documents in a form that `train` cannot mistake for paths."""
    if len(documents) and is_token_list(documents[0]):
        return documents.tolist()
    validate_strings(strings := documents.tolist())
    return {DEFAULT_FIELD: strings}


def _train_models(
    documents_by_label: dict[Hashable, Array],
    vocabulary: DerivedVocabulary,
    options: dict[str, Any],
) -> list[Model]:
    """Train each class's model. Emit each distinct warning once, with the classes it concerns."""
    models = []
    labels_by_warning: dict[str, list[str]] = {}
    for label, documents in documents_by_label.items():
        try:
            with collect_warnings() as messages:
                models.append(train(_make_training_text(documents), vocab=vocabulary, **options))
        except TextError as error:
            raise TextError(f"Class {label!r}: {error}") from None
        for message in messages:
            labels_by_warning.setdefault(message, []).append(repr(label))
    for message, labels in labels_by_warning.items():
        others = f" and {len(labels) - 1:,} more" if len(labels) > 1 else ""
        emit_warning(f"{message} This concerns class {labels[0]}{others}.")
    return models


def _convert_labels(labels: Iterable[Hashable], text_count: int) -> Array:
    """Return `labels` as an array of shape (text_count,), all of one type and none missing."""
    if getattr(labels, "shape", ())[1:] == (1,):  # A data frame or array with one column.
        labels = np.asarray(labels)[:, 0]
    values = list(convert_column(labels)) if isinstance(labels, Iterable) else []
    if isinstance(labels, str) or len(values) != text_count or np.ndim(values[:1]) != 1:
        raise OptionError(
            f"labels must have one label for each of the {text_count:,} texts, got {labels!r:.60}."
        )
    are_strings = bool(values) and isinstance(values[0], str)
    for index, label in enumerate(values):
        is_number = isinstance(label, int | float | np.number | np.bool_) and label == label
        if not (isinstance(label, str) if are_strings else is_number):
            raise OptionError(
                f"labels must be all strings or all numbers, with none missing, got {label!r:.60} "
                f"at index {index}."
            )
    return np.array(values)


def _encode_labels(labels: Iterable[Hashable], text_count: int) -> tuple[Array, Array]:
    """Return the distinct labels in ascending order, and each text's index into them."""
    classes, class_indices = np.unique(_convert_labels(labels, text_count), return_inverse=True)
    if len(classes) < 2:
        raise OptionError(f"labels must have at least 2 classes, got {classes.tolist()}.")
    return classes, class_indices

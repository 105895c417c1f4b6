"""The settings that all shards share, and the scoring of one batch of documents under them.

A batch's scores are a float64 array with a row per document: the score that ranks the document (NaN
if it has none), the `RejectReason` from the rules, and then a value for each added score field.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from tallygram.corpus.filtering.document_scores import (
    CONTRAST_COLUMNS,
    SCORE_COLUMNS,
    WordTotals,
    score_documents,
)
from tallygram.corpus.filtering.documents import AddedFields, DocumentFile
from tallygram.corpus.filtering.formats import DocumentOptions
from tallygram.corpus.filtering.rules import DocumentRules
from tallygram.errors import TextError
from tallygram.kernels.arrays import Float64s
from tallygram.lm.scoring.loaded_model import LoadedModel
from tallygram.text.records import split_record_sentences
from tallygram.text.sources import validate_text

RANKED_SCORE_INDEX, REASON_INDEX, FIRST_FIELD_INDEX = range(3)  # Columns of a batch's scores.


class StoredScoreField(NamedTuple):
    """The field of already scored documents to which the score range applies."""

    name: str
    # Another candidate score field. If documents have it, `TextError` asks the user to choose one.
    competing_name: str | None = None


class FilterJob(NamedTuple):
    """The models and options that all shards share."""

    models: tuple[LoadedModel, ...]  # (), (primary model,) or (primary model, contrast model).
    unk_types: tuple[int, ...]  # One value per model; see `score_documents`.
    added_fields: AddedFields
    document_options: DocumentOptions
    keep_blank_lines: bool = False
    language: str | None = None  # If set, documents are split into sentences by its rules.
    temp_dir: str | None = None
    threads: int = 1
    unknown_penalty: float = 0.0  # See `score_documents`.
    rules: DocumentRules = DocumentRules()
    stored_score_field: StoredScoreField | None = None  # Ranks the documents if there is no model.

    @property
    def score_column_count(self) -> int:
        return FIRST_FIELD_INDEX + len(self.added_fields.score_names)

    @property
    def ranked_field_name(self) -> str:
        """The name of the field that ranks the documents, or "" if they are not ranked."""
        if self.models:
            return self.added_fields.score_names[self._ranked_field_index]
        return self.stored_score_field.name if self.stored_score_field else ""

    @property
    def _ranked_field_index(self) -> int:
        """The index of the perplexity or, with a contrast model, of the entropy difference."""
        return 0 if len(self.models) == 1 else len(SCORE_COLUMNS + CONTRAST_COLUMNS) - 1

    def score_batch(
        self, documents: DocumentFile[Any, Any], batch: Any, document_count: int
    ) -> tuple[Float64s, WordTotals]:
        """Return the scores of `batch`, and its word totals. This is thread-safe."""
        scores, word_totals = np.zeros((document_count, self.score_column_count)), WordTotals()
        texts = documents.extract_texts(batch)
        if not self.models:
            validate_text(texts)
        if self.rules.is_enabled:
            scores[:, REASON_INDEX] = self.rules.apply(texts, document_count)
        if self.models:
            if self.language is not None:
                texts = split_record_sentences(texts, self.language)
            scorers = [model.scorer for model in self.models]
            fields, word_totals = score_documents(
                texts, scorers, self.unk_types, self.unknown_penalty, self.keep_blank_lines
            )
            scores[:, FIRST_FIELD_INDEX:] = fields
            scores[:, RANKED_SCORE_INDEX] = fields[:, self._ranked_field_index]
        elif self.stored_score_field:
            scores[:, RANKED_SCORE_INDEX] = _read_stored_scores(
                documents, batch, self.stored_score_field
            )
        return scores, word_totals


def _read_stored_scores(
    documents: DocumentFile[Any, Any], batch: Any, field: StoredScoreField
) -> list[float]:
    """Return the values of `field`, with NaN for a null or an empty cell."""
    if field.competing_name and documents.has_field(batch, field.competing_name):
        raise TextError(
            f"{documents.format_location(batch, 0)}: the documents have two scores. Choose one "
            f"with --score-field {field.name} or --score-field {field.competing_name}."
        )
    values = documents.extract_values(batch, field.name, "--score-field")
    scores = []
    for index, value in enumerate(values):
        try:
            if isinstance(value, bool):
                raise TypeError
            scores.append(math.nan if value is None or value == "" else float(value))
        except TypeError, ValueError, OverflowError:
            raise TextError(
                f"{documents.format_location(batch, index)}: the field {field.name!r} holds "
                f"{value!r:.40}, not a number. Set --score-field to the field of the scores."
            ) from None
    return scores

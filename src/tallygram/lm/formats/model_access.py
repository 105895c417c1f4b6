"""Safe access to a loaded model's trie and vocabulary, whichever file backs it."""

from collections.abc import Iterator
from contextlib import contextmanager

from tallygram.lm.formats.native.file import NativeFile, StoredModel
from tallygram.lm.model.trie import MAX_ORDER, BackoffModel, Level
from tallygram.text.vocabulary import Vocabulary
lazy from tallygram.execution.chunks import copy_array
lazy from tallygram.lm.formats.kenlm.reader import KenlmFile
lazy from tallygram.lm.model.compact.layout import CompactModel
lazy from tallygram.lm.model.compact.unpacking import unpack_model
lazy from tallygram.lm.model.validation import make_inconsistency_error, validate_structure

type ModelFile = NativeFile | KenlmFile


@contextmanager
def guard_against_overwrite(file: ModelFile | None) -> Iterator[None]:
    """Raise `ModelError` if `file` is overwritten before or within the context.

    That error replaces any that reading the overwritten data caused.
    """
    if file is None or file.guard is None:
        yield
        return
    file.guard.verify_unchanged()
    try:
        yield
    finally:
        file.guard.verify_unchanged()


def convert_to_trie(
    stored: StoredModel, file: ModelFile | None, thread_count: int, copied_order: int = MAX_ORDER
) -> BackoffModel:
    """Return the result of `view_as_trie`, copying any arrays that are views of a mapped `file`.

    The levels above `copied_order` are not copied. Use them within `guard_against_overwrite`.
    """
    with guard_against_overwrite(file):
        model = view_as_trie(stored, file, thread_count)
        if not (isinstance(file, NativeFile) and file.guard):
            return model
        levels = list(model.levels)
        if model is stored.model:
            levels[:copied_order] = [
                _copy_level(level, thread_count) for level in levels[:copied_order]
            ]
        vocabulary = Vocabulary._make(copy_array(array, thread_count) for array in model.vocabulary)
        return model._replace(vocabulary=vocabulary, levels=levels)


def _copy_level(level: Level, thread_count: int) -> Level:
    words, log10_probs, log10_backoffs, child_offsets, *skip_index = (
        copy_array(array, thread_count) for array in (*level[:-1], *level.skip_index)
    )
    return Level(words, log10_probs, log10_backoffs, child_offsets, skip_index)


def view_as_trie(stored: StoredModel, file: ModelFile | None, thread_count: int) -> BackoffModel:
    """Return the model with enumerable n-grams, after verifying all of `file`.

    The result may share the arrays of `file`, so use it within `guard_against_overwrite`.
    """
    if file is not None and not isinstance(file, NativeFile):
        return file.convert_to_trie(thread_count)
    model: object = stored.model
    if file is not None:
        file.verify_checksum()
        if isinstance(model, CompactModel):
            model = unpack_model(model, thread_count)
        if not isinstance(model, BackoffModel):
            raise make_inconsistency_error(file.name)
        validate_structure(model, file.name, thread_count)
    assert isinstance(model, BackoffModel)
    return model


def get_quantization_error(stored: StoredModel) -> float:
    """Return the maximum change to any log10 value, summed over all quantizations of the model."""
    quantization = stored.settings.get("quantized")
    error = quantization.get("log10_error") if isinstance(quantization, dict) else None
    return error if isinstance(error, float) and error > 0 else 0.0


def get_vocabulary(stored: StoredModel, file: ModelFile | None) -> Vocabulary:
    """Return the model's vocabulary. For a KenLM binary, it is built from the word strings."""
    if file is not None and not isinstance(file, NativeFile):
        return file.read_vocabulary()
    assert isinstance(stored.model, BackoffModel | CompactModel)
    return stored.model.vocabulary

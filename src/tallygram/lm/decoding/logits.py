"""Reading and validating an acoustic model's output: one row per frame, one column per label."""

import io
import os
import tokenize
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tallygram.errors import OptionError, TextError, validate_integer
from tallygram.files.reading import open_input
from tallygram.files.rows import get_suffix
from tallygram.kernels.arrays import Array, Float32s
from tallygram.kernels.kernel import kernel
from tallygram.lm.decoding.labels import LabelSet
from tallygram.text.sources import FilePath

type _Uint16s = np.ndarray[Any, np.dtype[np.uint16]]
type LogitsSource = Iterable[ArrayLike] | Mapping[str, ArrayLike] | FilePath

_NUMPY_MAGIC, _ZIP_MAGIC = b"\x93NUMPY", b"PK"
_PADDING_VALUES = (0.0, -100.0)  # Those of PyTorch's `pad_sequence` and of `transformers`.
_ADDED_LABELS = ("<s>", "</s>")  # `transformers` appends these, with or without their columns.
_PROBABILITY_SUM_TOLERANCE = 0.02
# `validate_blank` reads this range of frames. A label acts as the blank if it is best in this
# fraction of them, in this many separate runs, among this many distinct best labels.
_MIN_BLANK_CHECK_FRAMES, _MAX_BLANK_CHECK_FRAMES = 50, 1000
_MIN_BLANK_FRACTION, _MIN_BLANK_RUN_COUNT, _MIN_DISTINCT_LABEL_COUNT = 0.35, 10, 10
_MAX_UNUSED_BLANK_FRACTION = 0.12  # A column that is best this rarely may be that of a letter.
_MALFORMED_FILE_ERRORS = (
    *(ValueError, EOFError, OSError, SyntaxError, TypeError, RuntimeError, MemoryError),
    *(OverflowError, zipfile.BadZipFile, zlib.error, tokenize.TokenError),
)


class Utterance(NamedTuple):
    id: str | None  # None if the input has only positions.
    name: str  # Its name in messages.
    logits: Array  # Of shape (frame count, label count), and any real dtype.


def iterate_utterances(
    source: LogitsSource, lengths: Iterable[int] | None, labels: LabelSet
) -> Iterator[Utterance]:
    """Yield the utterances of a list, a padded batch, a mapping from ids, a file or a directory."""
    dimension_count = len(getattr(source, "shape", ()))
    items: Iterable[tuple[str | None, str, Any]]
    if isinstance(source, str | os.PathLike):
        items = _iterate_path(os.fsdecode(source))
    elif isinstance(source, Mapping):
        items = ((str(key), f"logits[{key!r}]", value) for key, value in source.items())
    elif isinstance(source, Iterable) and dimension_count != 2:
        arrays = _convert_to_array(source, "logits") if dimension_count == 3 else source
        items = ((None, f"logits[{index}]", value) for index, value in enumerate(arrays))
    else:
        raise OptionError(
            "logits must be a list of arrays, an array of shape (utterances, frames, labels), a "
            "mapping from ids to arrays, or a path. For a single utterance, use decode."
        )
    if lengths is not None:
        items, lengths = list(items), _convert_to_array(lengths, "lengths").reshape(-1).tolist()
        if len(lengths) != len(items):
            raise OptionError(
                f"lengths must have one value per utterance ({len(items):,}), got {len(lengths):,}."
                " A padded batch must have the shape (utterances, frames, labels)."
            )
    length_iterator = iter(lengths or ())
    for utterance_id, name, value in items:
        yield make_utterance(utterance_id, name, value, labels, next(length_iterator, None))


def make_utterance(
    utterance_id: str | None, name: str, value: Any, labels: LabelSet, length: int | None = None
) -> Utterance:
    """Return the first `length` frames of `value`, or by default those before any padding."""
    logits = _convert_logits(value, name, labels)
    if length is not None:
        logits = logits[: validate_integer(f"The length of {name}", length, 0, len(logits))]
    # Testing one value first keeps this fast. It runs for each utterance before threads start.
    elif len(logits) and logits.item(-1, 0) in _PADDING_VALUES:
        logits = _remove_padding(logits)
    if len(logits) and 0 <= logits.item(0, 0) <= 1:
        _validate_not_probabilities(logits, name)
    return Utterance(utterance_id, name, logits)


def _remove_padding(logits: Array) -> Array:
    """Return `logits` without the trailing frames that are all 0 or all -100.

    All labels are equally likely in such frames, so the search would invent text for them.
    """
    if (logits[-1] != logits[-1, 0]).any():
        return logits
    is_padding = (logits == logits[-1, 0]).all(axis=1)
    return logits[: np.flatnonzero(~is_padding).max(initial=-1) + 1]


def _validate_not_probabilities(logits: Array, name: str) -> None:
    if not (logits.item(0, -1) >= 0 and logits[0].min() >= 0 and logits.min() >= 0):
        return
    if abs(logits.sum(axis=1, dtype=np.float64) - 1).max() < _PROBABILITY_SUM_TOLERANCE:
        raise OptionError(
            f"{name} holds probabilities: each frame sums to 1. Pass their logarithms, or the "
            "logits from before the softmax."
        )


def _convert_logits(value: Any, name: str, labels: LabelSet) -> Array:
    """Return `value` as an array with a column per label, or raise an error that names it."""
    logits = value if type(value) is np.ndarray else _convert_to_array(value, name)
    if logits.ndim == 3 and len(logits) == 1:
        logits = logits[0]
    if logits.ndim != 2 or logits.dtype.kind not in "fiu":
        raise OptionError(
            f"{name} must be real numbers of shape (frames, labels), got {logits.dtype} of shape "
            f"{logits.shape}. In a file, save one such array per utterance, with "
            "numpy.savez(path, **arrays_by_id). In Python, pass a batch to decode_batch."
        )
    column_count, label_count = logits.shape[1], len(labels.names)
    if column_count == label_count:
        return logits
    if 0 < column_count < label_count and set(labels.names[column_count:]) <= set(_ADDED_LABELS):
        padding = np.full((len(logits), label_count - column_count), -np.inf, np.float32)
        return np.hstack([logits, padding])
    remedy = "Pass the labels of the acoustic model that produced it, including the blank."
    if len(logits) == label_count:
        remedy = "Transpose it to (frames, labels)."
    elif column_count == label_count + 1:
        remedy += f" If the last column is the blank, set blank (--blank) to {label_count}."
    raise OptionError(
        f"{name} has {column_count:,} columns, but there are {label_count:,} labels. {remedy}"
    )


def join_as_float32(arrays: Sequence[Array]) -> Array:
    """Return the rows of `arrays` as one C-contiguous float32 array."""
    if all(array.dtype == np.float16 for array in arrays):
        # NumPy converts float16 several times slower, and reacquires the GIL for each array.
        bits = np.frombuffer(
            b"".join(np.ascontiguousarray(array).data for array in arrays), np.uint16
        )
        _look_up_floats(_make_float16_table(), bits, floats := np.empty(len(bits), np.float32))
        return floats.reshape(-1, arrays[0].shape[1])
    with np.errstate(over="ignore"):  # A float64 may stand for -inf with a huge negative value.
        joined = arrays[0] if len(arrays) == 1 else np.concatenate(arrays, dtype=np.float32)
        return np.ascontiguousarray(joined, np.float32)


def validate_blank(utterance: Utterance, labels: LabelSet) -> bool:
    """Return whether `utterance` confirms the blank's index. Raise an error if it refutes it.

    In a CTC model's output, the blank is the best label of many frames between the other labels.
    If a label with text has that role instead, the labels are not in the order of the columns.
    """
    if len(utterance.logits) < _MIN_BLANK_CHECK_FRAMES:
        return False
    best_labels = utterance.logits[:_MAX_BLANK_CHECK_FRAMES].argmax(axis=1)
    fractions = np.bincount(best_labels, minlength=len(labels.names)) / len(best_labels)
    label = int(fractions.argmax())
    # Some models fill silence with the word delimiter, and emit few blanks.
    max_unused_fraction = _MAX_UNUSED_BLANK_FRACTION if labels.texts[label].strip() else 0
    if fractions[labels.blank] > max_unused_fraction or not labels.texts[label]:
        return True
    run_count = np.count_nonzero(np.diff(best_labels == label)) // 2
    if (
        fractions[label] > _MIN_BLANK_FRACTION
        and run_count >= _MIN_BLANK_RUN_COUNT
        and np.count_nonzero(fractions) >= _MIN_DISTINCT_LABEL_COUNT
    ):
        raise OptionError(
            f"{utterance.name}: column {label} ({labels.names[label]!r:.30}) is the best label in "
            f"{fractions[label]:.0%} of the frames, but the blank (column {labels.blank}) in only "
            f"{fractions[labels.blank]:.0%}. Put the labels in the order of the columns. If they "
            f"already are, set blank (--blank) to {label}."
        )
    return False


def make_invalid_frame_error(name: str, frame_index: int, frame: Array) -> OptionError:
    """Return the error for a frame that has NaN or +inf, or only -inf."""
    problem = "NaN" if np.isnan(frame).any() else "+inf" if frame.max() > 0 else "only -inf"
    return OptionError(
        f"{name}: frame {frame_index:,} has {problem}. Check the acoustic model's input and "
        "precision, or pass lengths if the frame is padding."
    )


def _convert_to_array(value: Any, name: str) -> Array:
    if hasattr(value, "detach"):  # A PyTorch tensor. NumPy has no bfloat16.
        value = value.detach().cpu()
        value = value.float() if "bfloat" in str(value.dtype) else value
    try:
        return np.asarray(value)
    except (ValueError, TypeError) as error:
        raise OptionError(f"{name} cannot be converted to an array ({error}).") from None


@cache
def _make_float16_table() -> Float32s:
    """Return the value of each float16 bit pattern."""
    return np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)


@kernel
def _look_up_floats(table: Float32s, indices: _Uint16s, floats: Float32s) -> None:
    for position in range(len(indices)):
        floats[position] = table[indices[position]]


def _iterate_path(path: str) -> Iterator[tuple[str, str, Array]]:
    """Yield the id, name and array of each utterance in a NumPy file or a directory of them."""
    if path == "-" or not os.path.isdir(path):
        yield from _iterate_file(path)
        return
    files = sorted(str(file) for file in Path(path).iterdir() if not file.name.startswith("."))
    if not (files := [file for file in files if get_suffix(file) in (".npy", ".npz")]):
        raise TextError(f"{path}: the directory has no .npy or .npz files of logits.")
    for file in files:
        yield from _iterate_file(file)


def _iterate_file(path: str) -> Iterator[tuple[str, str, Array]]:
    with open_input(path) as source:
        if not source.head.startswith((_NUMPY_MAGIC, _ZIP_MAGIC)):
            raise TextError(
                f"{source.name}: this is not a NumPy file. Save the logits with "
                "numpy.savez(path, **arrays_by_id)."
            )
        file = source.mappable_file or io.BytesIO(b"".join(source.chunks))
        file.seek(0)
        with _translate_load_errors(source.name):
            content = np.load(file, allow_pickle=False)
        if isinstance(content, np.ndarray):
            yield os.path.basename(source.name).rsplit(".npy", 1)[0], source.name, content
            return
        for key in content.files:
            with _translate_load_errors(name := f"{source.name}, array {key!r}"):
                array = content[key]
            yield key, name, array


@contextmanager
def _translate_load_errors(name: str) -> Iterator[None]:
    try:
        yield
    except _MALFORMED_FILE_ERRORS as error:
        raise TextError(
            f"{name}: NumPy cannot load this as numbers ({error}). Save the logits again with "
            "numpy.savez(path, **arrays_by_id)."
        ) from None

"""Finding the largest pruned model whose file fits in a number of bytes.

The size of a file is not a simple function of its number of n-grams: it depends on their orders,
words and values, and on compression. So each candidate is serialized and measured.
"""

from itertools import count
from typing import IO, cast

from tallygram.errors import OptionError
from tallygram.files.writing import ByteCounter, compress_stream
from tallygram.lm.editing.pruning import Pruner
from tallygram.lm.formats.metadata import Metadata
from tallygram.lm.formats.model_writer import serialize_model
from tallygram.lm.formats.output_options import OutputOptions
from tallygram.lm.model.trie import BackoffModel

_TOLERANCE = 0.004  # The search ends at a file that is within this fraction below the target.
_INITIAL_BYTES_PER_NGRAM = 32  # An overestimate, so that the first candidate is small.
_MAX_SECANT_STEPS = 8  # Later steps bisect, which always converges.


def prune_to_size(
    pruner: Pruner,
    metadata: Metadata,
    target_bytes: int,
    path: str,
    options: OutputOptions,
    thread_count: int,
) -> BackoffModel:
    """Return the largest model that takes at most `target_bytes` if it is saved to `path`."""

    def measure_file(model: BackoffModel) -> int:
        buffer = cast(IO[bytes], counter := ByteCounter())
        with compress_stream(buffer, path) as file:
            serialize_model(model, metadata, file, options, thread_count)
        return counter.byte_count

    # A model of `low` n-grams fits, and one of `high` n-grams does not, or does not exist.
    low, high = pruner.ngram_counts[0], sum(pruner.ngram_counts) + 1
    best_model = pruner.prune_to_count(low)
    ngram_count, byte_count = low, measure_file(best_model)
    if byte_count > target_bytes:
        raise OptionError(
            f"target_size is {target_bytes:,} bytes, but the {low:,} unigrams alone take "
            f"{byte_count:,} as {options.file_format}. Raise it, choose a smaller format, or first "
            "reduce the vocabulary with `convert --vocab`."
        )
    bytes_per_ngram: float = _INITIAL_BYTES_PER_NGRAM
    for step in count():
        if high - low == 1 or (1 - _TOLERANCE) * target_bytes <= byte_count <= target_bytes:
            break
        previous_ngram_count, previous_byte_count = ngram_count, byte_count
        if step < _MAX_SECANT_STEPS and bytes_per_ngram > 0:
            missing_bytes = (1 - _TOLERANCE / 2) * target_bytes - byte_count
            estimate = ngram_count + round(missing_bytes / bytes_per_ngram)
            ngram_count = min(max(estimate, low + 1), high - 1)
        else:
            ngram_count = (low + high) // 2
        model = pruner.prune_to_count(ngram_count)
        byte_count = measure_file(model)
        bytes_per_ngram = (byte_count - previous_byte_count) / (ngram_count - previous_ngram_count)
        if byte_count <= target_bytes:
            low, best_model = ngram_count, model
        else:
            high = ngram_count
    return best_model

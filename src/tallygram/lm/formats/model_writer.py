"""Writing a model atomically in any format."""

from typing import IO

from tallygram.errors import emit_warning
from tallygram.execution.paging import reserve_working_set
from tallygram.files.writing import write_atomically
from tallygram.lm.formats.metadata import (
    Metadata,
    make_header_tag,
    update_sidecar,
)
from tallygram.lm.formats.model_access import (
    ModelFile,
    get_quantization_error,
    guard_against_overwrite,
    view_as_trie,
)
from tallygram.lm.formats.native.file import NativeFile, StoredModel, write_native
from tallygram.lm.formats.output_options import OutputOptions
from tallygram.lm.formats.unknown_word import edit_unknown_word, record_unknown_word
from tallygram.lm.model.trie import BackoffModel
from tallygram.text.scanning import ARPA_SEPARATORS
from tallygram.text.vocabulary import UNK, Vocabulary
lazy from tallygram.execution.chunks import write_array
lazy from tallygram.lm.formats.arpa.writer import write_arpa
lazy from tallygram.lm.formats.kenlm.layout import MAX_HIGH_BITS, TAG_SLICE, TriePacking
lazy from tallygram.lm.formats.kenlm.probing_writer import ProbingOptions, write_probing
lazy from tallygram.lm.formats.kenlm.trie_writer import TrieOptions, write_trie
lazy from tallygram.lm.model.compact.packing import pack_model
lazy from tallygram.lm.model.selection import ABSENT_LOG10_PROB

_KENLM_MAX_ORDER = 6
_COPYING_BYTES_PER_WORD = 32  # The working set of checking and formatting the vocabulary.
_RESERVED_WORD_WARNINGS = {
    "<UNK>": "The model has the word <UNK>, which KenLM reads as <unk> and so scores differently. "
    "If it stands for unknown words, replace it with <unk> in the training text.",
    "<eps>": "The model has the word <eps>, which Kaldi rejects. Rename it to use Kaldi.",
}


def write_model(
    stored: StoredModel,
    source: ModelFile | None,
    path: str,
    options: OutputOptions,
    thread_count: int,
) -> None:
    """Write `stored` to `path` atomically. `source` is the file that backs its arrays, if any."""
    metadata = record_unknown_word(stored.metadata, options)
    if source and not (options.compact or options.is_kenlm or options.closed_vocabulary):
        # With any of those three options, a later step reserves a larger working set.
        word_count = stored.model.ngram_counts[0]
        reserve_working_set(_COPYING_BYTES_PER_WORD * word_count, "writing the model")
    # The inner context exits first, so an overwritten `source` prevents the final rename.
    with write_atomically(path) as file, guard_against_overwrite(source):
        kenlm_file = None if isinstance(source, NativeFile) else source
        is_copy = options.file_format == "kenlm" and not options.closed_vocabulary
        if is_copy and kenlm_file and kenlm_file.is_probing:
            file.write(kenlm_file.data[: TAG_SLICE.start].data)
            file.write(make_header_tag(metadata).ljust(len(kenlm_file.tag), b"\0"))
            write_array(kenlm_file.data[TAG_SLICE.stop :], file)
        else:
            model = view_as_trie(stored, source, thread_count)
            vocabulary = serialize_model(model, stored.metadata, file, options, thread_count)
            if options.file_format == "arpa":
                warn_reserved_words(vocabulary)
    if options.is_kenlm:
        finalize_kenlm_file(path, stored.model.order, metadata)


def serialize_model(
    model: BackoffModel,
    metadata: Metadata,
    file: IO[bytes],
    options: OutputOptions,
    thread_count: int,
) -> Vocabulary:
    """Write the bytes of a model file to `file`, and return the vocabulary that they contain."""
    model = edit_unknown_word(model, options, thread_count)
    metadata = record_unknown_word(metadata, options)
    bits = options.quantization_bits
    match options.file_format:
        case "arpa":
            write_arpa(model, file, thread_count, metadata)
        case "kenlm":
            write_probing(model, file, thread_count, ProbingOptions(tag=make_header_tag(metadata)))
        case "kenlm-trie":
            trie_options = TrieOptions(
                TriePacking(bits, bits, MAX_HIGH_BITS if options.compact else None),
                tag=make_header_tag(metadata),
                is_unk_substituted=model.levels[0].log10_probs[UNK] == ABSENT_LOG10_PROB,
            )
            write_trie(model, file, thread_count, trie_options)
        case "native":
            stored = StoredModel(model, *metadata)
            if options.compact:
                stored = _compact_stored_model(stored, model, bits, thread_count)
            write_native(stored, file)
    return model.vocabulary


def _compact_stored_model(
    stored: StoredModel, model: BackoffModel, bits: int | None, thread_count: int
) -> StoredModel:
    """Return `model` bit-packed, with any quantization error recorded in the settings."""
    compact, error = pack_model(model, bits, thread_count)
    settings = stored.settings
    if error or (bits and "quantized" not in settings):
        quantization = {"bits": bits, "log10_error": get_quantization_error(stored) + error}
        settings = settings | {"quantized": quantization}
    return stored._replace(model=compact, settings=settings)


def warn_reserved_words(vocabulary: Vocabulary) -> None:
    """Warn about each word in `vocabulary` that another toolkit's ARPA reader reserves."""
    word_ids = vocabulary.look_up_words(
        " ".join([*_RESERVED_WORD_WARNINGS, ""]).encode(), ARPA_SEPARATORS
    )
    for word_id, message in zip(word_ids, _RESERVED_WORD_WARNINGS.values(), strict=True):
        if word_id >= 0:
            emit_warning(message)


def finalize_kenlm_file(path: str, order: int, metadata: Metadata) -> None:
    """Update the metadata sidecar of the KenLM binary at `path`, and warn if `order` is over 6."""
    update_sidecar(path, metadata)
    if order > _KENLM_MAX_ORDER:
        emit_warning(
            f"The model's order is {order}. KenLM loads it only if compiled for that: its usual "
            f"limit is {_KENLM_MAX_ORDER}."
        )

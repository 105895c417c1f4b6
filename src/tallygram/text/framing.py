"""Adding `<s>` and `</s>` around each line's words, identically for training and scoring."""

from tallygram.errors import emit_warning, format_quantity
from tallygram.kernels.arrays import Int32s, Int64s, WordIds
from tallygram.kernels.kernel import kernel
from tallygram.kernels.primitives import (
    compare_in_range,
    count_trailing_zeros,
    load_vector,
    select,
    store_vector,
)
from tallygram.text.vocabulary import BOS, EOS, LINE_END, UNK

# Extra elements at the end of an output array, which a vector store may overwrite.
OUTPUT_PADDING = 16

# Indices into the state that `add_sentence_markers` keeps between calls, initially all zeros.
STATE_SIZE = 4
_IN_SENTENCE_INDEX, _AFTER_EOS_INDEX, MISPLACED_MARKER_COUNT_INDEX, SENTENCE_COUNT_INDEX = range(
    STATE_SIZE
)


@kernel
def add_sentence_markers(
    ids: Int32s, keep_blank_lines: bool, state: Int64s, tokens: WordIds, source_indices: Int32s
) -> int:
    """Write `ids` to `tokens` with sentence markers, and return the number of tokens written.

    `ids` is a result of `Vocabulary.look_up_words`. Unknown words become `<unk>`. Sentence markers
    in the text are dropped, and counted as misplaced unless they start or end their line. Unless it
    is empty, `source_indices` receives the index in `ids` that produced each token. Both outputs
    need a length of `2 * len(ids) + OUTPUT_PADDING`.
    """
    in_sentence, after_eos = state[_IN_SENTENCE_INDEX], state[_AFTER_EOS_INDEX]
    token_count = index = 0
    while index < len(ids):
        if in_sentence and not after_eos:  # Copy the ordinary words that come next, 16 at a time.
            id_vector = load_vector(ids, index, 16)
            run_length = count_trailing_zeros(~compare_in_range(id_vector, EOS + 1, LINE_END - 1))
            store_vector(tokens, token_count, id_vector)
            if len(source_indices):
                for lane in range(16):
                    source_indices[token_count + lane] = index + lane
            token_count, index = token_count + run_length, index + run_length
            if run_length == 16 or index == len(ids):
                continue
        word_id, source_index, index = max(ids[index], UNK), index, index + 1
        if word_id == LINE_END and not in_sentence and not keep_blank_lines:
            continue
        state[MISPLACED_MARKER_COUNT_INDEX] += (word_id == BOS) & (in_sentence != 0)
        state[MISPLACED_MARKER_COUNT_INDEX] += (word_id != LINE_END) & (after_eos != 0)
        tokens[token_count] = BOS
        tokens[token_count + 1 - in_sentence] = select(word_id == LINE_END, EOS, word_id)
        if len(source_indices):
            source_indices[token_count] = source_indices[token_count + 1] = source_index
        token_count += 1 - in_sentence + ((word_id != BOS) & (word_id != EOS))
        state[SENTENCE_COUNT_INDEX] += 1 - in_sentence
        in_sentence, after_eos = int(word_id != LINE_END), int(word_id == EOS)
    state[_IN_SENTENCE_INDEX], state[_AFTER_EOS_INDEX] = in_sentence, after_eos
    return token_count


def warn_misplaced_markers(marker_count: int) -> None:
    """Warn that `marker_count` sentence markers were dropped, unless it is zero."""
    if marker_count:
        emit_warning(
            f"Dropped {format_quantity(marker_count, 'sentence marker')} (<s> or </s>) "
            "from inside lines. To make them end sentences, start a new line there."
        )

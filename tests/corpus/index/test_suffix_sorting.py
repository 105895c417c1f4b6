import numpy as np
import pytest
import reference_index

from tallygram.corpus.index import suffix_sorting
from tallygram.text.vocabulary import EOS


@pytest.mark.parametrize("vocabulary_size", [4, 5, 30, 70_000])
@pytest.mark.parametrize("period", [1, 7, 300, 1500])
def test_order_equals_a_comparison_sort(vocabulary_size, period, monkeypatch):
    monkeypatch.setattr(suffix_sorting, "_TASK_ENTRY_COUNT", 100)
    rng = np.random.default_rng(period)
    tokens = np.resize(rng.integers(EOS + 1, vocabulary_size, period), 1500).astype(np.uint32)
    tokens[[*rng.integers(0, len(tokens), 6), -1]] = EOS
    expected = reference_index.sort_suffixes(tokens.tolist(), EOS)
    expected_offsets = np.sort(tokens).searchsorted(np.arange(vocabulary_size + 1))
    actual = suffix_sorting.sort_suffixes(tokens, vocabulary_size, thread_count=2)
    assert actual.positions.tolist() == expected
    assert np.array_equal(actual.bucket_offsets, expected_offsets)


def test_result_is_independent_of_the_thread_count():
    tokens = np.append(np.random.default_rng(0).integers(EOS, 9, 200_000), EOS)
    results = [
        suffix_sorting.sort_suffixes(tokens.astype(np.uint32), 9, thread_count).positions
        for thread_count in (1, 5)
    ]
    assert np.array_equal(*results)


def test_repeating_a_document_adds_no_rounds_and_needs_no_reordering(monkeypatch):
    """Each round is linear if its groups are already in order, so the whole sort is linear."""
    refine_groups = suffix_sorting._refine_groups

    def count_visited_entries(repeat_count):
        visited_counts = []

        def record_round(state, last_token_mask, start, stop):
            is_descending = np.diff(state.entries[start:stop]) < 0
            assert not (is_descending & state.is_tied[start + 1 : stop].view(bool)).any()
            visited_counts.append(stop - start)
            return refine_groups(state, last_token_mask, start, stop)

        monkeypatch.setattr(suffix_sorting, "_refine_groups", record_round)
        tokens = np.tile(np.array([*range(3, 23), EOS], np.uint32), repeat_count)
        suffix_sorting.sort_suffixes(tokens, 1 << 16, thread_count=1)
        return sum(visited_counts)

    assert count_visited_entries(100_000) == 100 * count_visited_entries(1000)

"""Chunked array operations, against NumPy."""

import numpy as np
import pytest

from tallygram.execution import chunks


@pytest.mark.parametrize("length", [0, 1, 7, 8, 9, 100])
def test_chunked_operations_match_numpy(length, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_LENGTH", 8)
    monkeypatch.setattr(chunks, "_SPARSE_CHUNK_LENGTH", 8)
    rng = np.random.default_rng(length)
    values, mask = np.sort(rng.integers(0, 20, length)), rng.random(length) < 0.5
    selection, queries, indices = chunks.Selection(mask, 2), np.arange(-1, 22), np.flatnonzero(mask)
    for actual, expected in [
        (selection.take_rows(values), values[mask]),
        (selection.compute_ranks(), [0, *mask.cumsum()]),
        (chunks.compute_prefix_sums(values, np.int64), [0, *values.cumsum()]),
        (chunks.find_run_starts(values), [*np.unique(values, return_index=True)[1], length]),
        (chunks.search_ascending(values, queries), values.searchsorted(queries)),
        (chunks.take_ascending(values, indices), values[indices]),
        (chunks.concatenate_arrays([values, values[::-1]], np.int64, 2), [*values, *values[::-1]]),
    ]:
        assert actual.tolist() == list(expected)

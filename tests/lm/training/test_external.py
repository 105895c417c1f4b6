"""External training with many tiny slices must produce the same bytes as in-memory training."""

import errno
import itertools
import os
import pickle
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import corpus_strategy, force_external_training, make_zipf_lines

import tallygram as tg
from tallygram.execution import spill_files
from tallygram.files import reading
from tallygram.lm.training import memory_estimates
from tallygram.lm.training.external import chunks, merging, writing
from tallygram.lm.training.external.columns import DiskColumn
from tallygram.lm.training.external.model_storage import ExternalStorage
from tallygram.lm.training.external.trie import (
    ModelColumns,
    find_successors,
    make_child_offset_column,
    read_successor_range,
)
from tallygram.lm.training.external_store import ExternalCountStore
from tallygram.lm.training.methods.registry import METHODS
from tallygram.text import splits

TEXT, DEV = make_zipf_lines(3000, 150), make_zipf_lines(500, 170, seed=1)
SKEWED_TEXTS = {
    "one line repeated": ["the same old line"] * 500 + ["the end"],
    "one word": [" ".join("a" * 1500)],
    "dna": [" ".join(np.random.default_rng(0).choice(list("ACGT"), 2000))],
    "one history": [f"the w{i}" for i in range(600)],
    "equal lengths": [f"w{i} w{i % 7}" for i in range(600)],
    "unknown words": ["<unk> <unk> a <unk>", "<unk>"] * 200,
}


def save_to_bytes(result, suffixes=(".arpa", ".tgm", ".bin")):
    """Return the bytes of the file that a model or counts save for each of `suffixes`."""
    with tempfile.TemporaryDirectory() as directory:
        for suffix in suffixes:
            result.save(Path(directory, "model" + suffix))
        return [Path(directory, "model" + suffix).read_bytes() for suffix in suffixes]


def assert_external_matches_in_memory(
    text, order, task_bytes, suffixes=(".arpa", ".tgm", ".bin"), **options
):
    """Train on disk with `task_bytes` per task, compare the saved files, and return the model."""
    expected = tg.train(text, order, **options)
    with force_external_training(task_bytes):
        model = tg.train(text, order, threads=1, **options)
        assert isinstance(model._loaded.storage, ExternalStorage) == (order > 1)
        assert model.settings == expected.settings
        assert save_to_bytes(model, suffixes) == save_to_bytes(expected, suffixes)
    return model


@pytest.mark.filterwarnings("ignore:The development text was not used")
@pytest.mark.parametrize("dev", [None, DEV], ids=["no dev", "dev"])
@pytest.mark.parametrize("method", METHODS)
def test_every_method_matches_in_memory_training(method, dev):
    assert_external_matches_in_memory(TEXT, 3, 80_000, [".tgm"], method=method, dev=dev, seed=3)


@pytest.mark.parametrize("method", ["kneser-ney", "katz"])
@pytest.mark.parametrize(
    "options",
    [
        {"prune": [0, 0, 1]},
        {"prune": [2, 2, 3]},
        {"prune": [0, 10**12]},
        {"vocab": ["unseen", *(f"w{i}" for i in range(99)), "w999"], "prune": 1},
        {"vocab_size": 20, "min_count": 30},
        {"tokenizer": "chars", "keep_blank_lines": True},
    ],
    ids=str,
)
def test_pruning_and_vocabulary_options_match_in_memory_training(method, options):
    assert_external_matches_in_memory(["", *TEXT[:120], ""], 3, 100_000, method=method, **options)


@pytest.mark.parametrize("method", ["kneser-ney", "deleted"])
@pytest.mark.parametrize("name", SKEWED_TEXTS)
def test_skewed_text_matches_in_memory_training(name, method):
    assert_external_matches_in_memory(SKEWED_TEXTS[name], 5, 50_000, [".arpa"], method=method)


@settings(max_examples=30)
@given(
    corpus_strategy,
    st.integers(1, 6),
    st.sampled_from(list(METHODS)),
    st.integers(0, 2),
    st.integers(2, 7),
    st.sampled_from([".arpa", ".tgm", ".bin"]),
)
def test_random_text_in_small_chunks_matches_in_memory_training(
    sentences, order, method, threshold, chunk_count, suffix
):
    prune = None if METHODS[method].needs_full_history else threshold
    token_count = sum(map(len, sentences)) + 2 * len(sentences)
    bytes_per_token = 112  # As in `compute_chunk_token_count` at order 6.
    task_bytes = bytes_per_token * token_count // chunk_count
    assert_external_matches_in_memory(
        sentences, order, task_bytes, [suffix], method=method, prune=prune
    )


def test_chunks_shorter_than_an_ngram():
    assert_external_matches_in_memory(["a b a b a c a b", "a b"], 5, 1, method="deleted")


def test_small_alphabets_and_large_probing_tables_match_in_memory_training():
    """DNA has duplicate token windows to merge. The KenLM table is written in several parts."""
    rng = np.random.default_rng(0)
    text = [" ".join(rng.choice(list("ACGT"), 70_000)) for _ in range(2)]
    assert_external_matches_in_memory(text, 7, 8_000_000, [".arpa"])
    assert_external_matches_in_memory(make_zipf_lines(40_000, 3000), 3, 600_000, [".bin"])


def test_sentence_sample_spanning_several_shuffle_blocks(monkeypatch):
    monkeypatch.setattr(splits, "_SHUFFLE_BLOCK_SIZE", 50)
    sentence_mask = splits.SentenceSample(0, 0.1, 0).compute_mask(0, 200, 200)
    assert sentence_mask.reshape(4, 50).sum(axis=1).tolist() == [5] * 4
    for method in ("held-out", "jelinek-mercer"):
        assert_external_matches_in_memory(TEXT, 2, 60_000, [".tgm"], method=method)


@pytest.mark.parametrize("order", [1, 4])
def test_external_counts_match_in_memory_counts(order, tmp_path):
    expected = tg.count(TEXT, order, vocab=["unseen", *(f"w{i}" for i in range(140))])
    with force_external_training(80_000):
        counts = tg.count(TEXT, order, vocab=["unseen", *(f"w{i}" for i in range(140))])
    assert isinstance(counts._store, ExternalCountStore)
    assert save_to_bytes(counts, [".txt"]) == save_to_bytes(expected, [".txt"])
    assert repr(counts) == repr(expected)
    assert counts.summary() == expected.summary()
    assert counts.summary(DEV, seed=1) == expected.summary(DEV, seed=1)
    assert list(counts.items(order)) == list(expected.items(order))
    assert counts.most_common(order, 25) == expected.most_common(order, 25)
    for ngram in [*(line.split()[:order] for line in DEV), ["unseen"], ["<s>"]]:
        assert counts[ngram] == expected[ngram]
    for model_order, options in [
        (order, {"prune": 1}),
        (min(order, 2), {}),
        (order, {"min_count": 9}),
    ]:
        models = [tg.train(source, model_order, **options) for source in (counts, expected)]
        assert save_to_bytes(models[0], [".tgm"]) == save_to_bytes(models[1], [".tgm"])


def test_a_model_on_disk_scores_and_pickles():
    model, expected = assert_external_matches_in_memory(TEXT, 3, 80_000, []), tg.train(TEXT)
    assert model.perplexity(DEV) == expected.perplexity(DEV)
    assert model.vocabulary == expected.vocabulary
    assert pickle.loads(pickle.dumps(model)).score(DEV[0]) == expected.score(DEV[0])
    assert save_to_bytes(model) == save_to_bytes(expected)


def test_compact_file_equals_that_of_training_in_memory(tmp_path):
    paths = [tmp_path / "spilled.tgm", tmp_path / "expected.tgm"]
    for model, path in zip(
        [assert_external_matches_in_memory(TEXT, 2, 10**6, []), tg.train(TEXT, 2)],
        paths,
        strict=True,
    ):
        model.save(path, compact=True)
    assert paths[0].read_bytes() == paths[1].read_bytes()


def test_training_falls_back_to_disk_above_the_ngram_limit(monkeypatch):
    expected = tg.train(TEXT, 4, vocab_size=99)
    assert not isinstance(expected._loaded.storage, ExternalStorage)
    monkeypatch.setattr(
        memory_estimates, "compute_max_ngram_count", lambda *_: sum(expected.ngram_counts) - 1
    )
    model = tg.train(iter(TEXT), 4, vocab_size=99)
    assert isinstance(model._loaded.storage, ExternalStorage)
    assert save_to_bytes(model) == save_to_bytes(expected)


@pytest.mark.parametrize("tokenizer", ["whitespace", "words", "chars"])
def test_splitting_long_lines_does_not_change_the_model(tokenizer, write_file, monkeypatch):
    line = "It's <unk> 3.14 ΟΔΟΣ \ufeffword,  naïve 漢字文 abcdefgh\r" * 6000
    path = write_file("long.txt", f"first\n{line}\n{line}")
    expected = tg.train(["first", line, line], tokenizer=tokenizer, lowercase=True)
    monkeypatch.setattr(reading, "BLOCK_BYTES", 66_001)
    model = tg.train(path, tokenizer=tokenizer, lowercase=True)
    assert save_to_bytes(model, [".tgm"]) == save_to_bytes(expected, [".tgm"])
    with pytest.raises(tg.TextError, match="line 3"):
        tg.train(
            write_file("bad.txt", f"first\n{line}\n".encode() + b"\xff\n"), tokenizer=tokenizer
        )


def test_counts_above_32_bits(monkeypatch, tmp_path):
    """Every chunk's counts are multiplied by 2^24, so that their sums overflow 32 bits."""
    read_slice_rows = merging.SliceMerger._read_slice_rows

    def read_scaled_rows(*arguments):
        starts, rows = read_slice_rows(*arguments)
        assert rows.data[chunks.COUNT :: chunks.ROW_WIDTH].max(initial=0) < 256
        rows.data[chunks.COUNT :: chunks.ROW_WIDTH] <<= 24
        return starts, rows

    text = ["a b", "a b a", "a c"] * 300
    unscaled = tg.count(text, 2)
    monkeypatch.setattr(merging.SliceMerger, "_read_slice_rows", read_scaled_rows)
    with force_external_training(60_000):
        counts = tg.count(text, 2)
    assert counts["a b"] == 600 << 24 > 2**33
    assert dict(counts.items(2)) == {ngram: count << 24 for ngram, count in unscaled.items(2)}
    assert f"a b\t{600 << 24}\n".encode() in save_to_bytes(counts, [".txt"])[0]
    [unigrams, bigrams] = counts.summary().orders
    assert bigrams.counts_of_counts == {
        count << 24: type_count for count, type_count in [(300, 5), (600, 1), (900, 1)]
    }
    assert unigrams.total == 3000 << 24
    model = tg.train(counts, 2, method="lidstone", lambda_=2**32)
    assert model.prob("b", ["a"]) == pytest.approx((600 + 256) / (1200 + 5 * 256), rel=1e-6)
    assert tg.train(counts, 2, prune=[0, 500 << 24]).ngram_counts == (6, 2)


def test_offsets_above_32_bits(tmp_path):
    """The first slice has five billion n-grams, and only the second exists on disk."""
    directory, large_offset = spill_files.SpillDirectory(str(tmp_path)), 5 * 10**9
    words, offset_files = directory.create_files("words"), directory.create_files("child_offsets")
    words.write(1, np.array([4, 7, 9, 3], np.uint32))
    offset_files.write(1, np.array([0, 3], np.uint32))
    bounds = np.array([0, large_offset, large_offset + 4])
    histories = np.array([0, 2**32, 2**32 + 2])
    column = DiskColumn(words, bounds, np.uint32)
    level = ModelColumns(
        column, column, None, make_child_offset_column(offset_files, histories, bounds), None
    )
    actual = find_successors(level, np.array([2**32, 2**32, 2**32 + 1]), np.array([9, 3, 3]))
    assert actual.tolist() == [large_offset + 2, -1, large_offset + 3]
    child_offsets, rows = read_successor_range(level, 2**32, 2**32 + 2)
    assert (child_offsets.tolist(), column[rows].tolist()) == ([0, 3, 4], [4, 7, 9, 3])
    with pytest.raises(tg.ModelError, match=r"5,000,000,004 1-grams.*\.arpa"):
        writing.append_native(None, writing.ExternalModel(None, [level]), None, {}, None)


def test_error_from_the_input_iterator_propagates_unchanged(tmp_path):
    def iterate_sentences():
        yield from TEXT * 200
        raise FileNotFoundError("raised by the iterator")

    with (
        force_external_training(10**6),
        pytest.raises(FileNotFoundError, match="raised by the iterator"),
    ):
        tg.train(iterate_sentences(), temp_dir=tmp_path, threads=1)
    assert not os.listdir(tmp_path)


def test_temporary_files_are_removed_with_the_model(tmp_path):
    with force_external_training(80_000):
        closed, unreferenced = (tg.train(TEXT, temp_dir=tmp_path) for _ in range(2))
    assert len(os.listdir(tmp_path)) == 2
    closed.close()
    del unreferenced
    assert not os.listdir(tmp_path)
    with pytest.raises(tg.ModelError, match="no longer exists"):
        closed.score("w1")


@pytest.mark.parametrize("suffix", [".arpa", ".tgm", ".bin"])
def test_failure_at_any_stage_keeps_the_existing_model_and_removes_temporary_files(
    suffix, cli, write_file, tmp_path, monkeypatch
):
    text, output = write_file("t.txt", "\n".join(TEXT[:30])), write_file("model" + suffix, "old")
    open_for_writing = spill_files.SpillFiles.open_for_writing
    failures = itertools.cycle([errno.ENOSPC, None])

    @contextmanager
    def open_or_fail(files, file_index):
        """Fail on the first write to the `stage`-th temporary directory."""
        with open_for_writing(files, file_index) as file:
            if files.directory not in seen_directories:
                seen_directories.add(files.directory)
                if len(seen_directories) == stage:
                    raise (
                        OSError(error_number, os.strerror(error_number))
                        if error_number
                        else KeyboardInterrupt
                    )
            yield file

    monkeypatch.setattr(spill_files.SpillFiles, "open_for_writing", open_or_fail)
    command = ["train", text, "-o", output, "--order", 2, "--prune", 1, "--temp-dir", tmp_path]
    for stage, error_number in enumerate(failures, 1):  # noqa: B007
        seen_directories = set()
        with force_external_training(10**6):
            status, _, messages = cli(*command, "--threads", 1)
        assert sorted(tmp_path.iterdir()) == [output, text]
        if status == 0:
            break
        assert output.read_text() == "old"
        assert status == (1 if error_number else 130)
        assert (
            not error_number
            or f"{tmp_path}: cannot keep temporary files there: No sp" in messages[-1]
        )
    assert stage > 30
    assert tg.load(output).order == 2

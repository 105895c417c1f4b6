"""The native format: validation, memory mapping, pickling and concurrent use."""

import copy
import errno
import mmap
import multiprocessing
import os
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from model_files import update_checksum, update_header
from samples import SAMPLE_ARPA_SCORES, SAMPLE_ARPA_SENTENCES, make_zipf_lines

import tallygram as tg
from tallygram.files import writing

LINES = make_zipf_lines(3000, 200)


@pytest.fixture(scope="module")
def native_bytes(tmp_path_factory):
    path = tmp_path_factory.mktemp("native") / "m.tgm"
    tg.train(LINES, 3).save(path)
    return path.read_bytes()


@pytest.fixture
def large_path(tmp_path):
    tg.train(make_zipf_lines(100_000, 10_000), 3).save(tmp_path / "large.tgm")
    return tmp_path / "large.tgm"


def test_format_version_1_file_loads():
    """Never regenerate this file: it represents the models that users have saved."""
    model = tg.load(Path(__file__).parents[2] / "models" / "version-1.tgm")
    lines = [f"Wörd{i}, the extraordinarily{i % 7} long{i % 3} line." for i in range(40)]
    retrained = tg.train(lines, 3, tokenizer="words", lowercase=True, min_count=1)
    assert (model.tokenizer, model.lowercase, model.settings["sentences"]) == ("words", True, 40)
    assert model.vocabulary == retrained.vocabulary
    assert model.perplexity(lines).oov == 0
    assert model.score_batch(lines) == pytest.approx(retrained.score_batch(lines), rel=1e-6)
    assert model.check().normalized


def test_truncated_and_extended_files_are_rejected(native_bytes, write_file):
    for size in [*range(8, 400, 7), *range(400, len(native_bytes), 997), len(native_bytes) - 1]:
        with pytest.raises(tg.ModelError, match="truncated"):
            tg.load(write_file("truncated", native_bytes[:size]))
    with pytest.raises(tg.ModelError, match="other data follows"):
        tg.load(write_file("long", native_bytes + b"\0"))


def test_flipped_bits_are_detected(native_bytes, write_file):
    for offset in [*range(400), *range(400, len(native_bytes), 499), len(native_bytes) - 1]:
        data = bytearray(native_bytes)
        data[offset] ^= 0x10
        with pytest.raises(tg.ModelError):
            tg.load(write_file("flipped", bytes(data)))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"ngrams": [10**9, 10**9], "slots": 2 * 10**9}, "truncated"),
        ({"ngrams": [10**30]}, "header is invalid"),
        ({"ngrams": []}, "header is invalid"),
        ({"ngrams": 7}, "header is invalid"),
        ({"ngrams": [100, -1]}, "header is invalid"),
        ({"slots": 0}, "header is invalid"),
        ({"settings": None}, "header is invalid"),
        ({"layout": "future"}, "Upgrade"),
        ({"tokenizer": "future"}, "Upgrade"),
    ],
)
def test_invalid_headers_are_rejected(native_bytes, write_file, changes, message):
    assert tg.load(write_file("same", update_header(native_bytes))).order == 3
    with pytest.raises(tg.ModelError, match=message):
        tg.load(write_file("m", update_header(native_bytes, **changes)))


def test_a_later_version_asks_for_an_upgrade(native_bytes, write_file):
    with pytest.raises(tg.ModelError, match=r"format version 2\. Upgrade"):
        tg.load(write_file("m", native_bytes[:8] + b"\2" + native_bytes[9:]))


def test_inconsistent_arrays_are_rejected_on_saving(native_bytes, write_file, tmp_path):
    model = tg.load(
        write_file("m", update_checksum(native_bytes[:-4000] + b"\xff" * 3992 + native_bytes[-8:]))
    )
    with pytest.raises(tg.ModelError, match="contradict"):
        model.save(tmp_path / "m.arpa")


def test_saving_over_the_mapped_file(native_bytes, write_file):
    model = tg.load(path := write_file("m.tgm", native_bytes))
    model.save(path, compact=True)
    assert tg.load(path).compact
    assert tg.load(path).score(LINES[0]) == model.score(LINES[0])


def test_failed_replacement_on_windows_leaves_the_file_intact(
    native_bytes, write_file, tmp_path, monkeypatch
):
    def raise_os_error(*_):
        raise PermissionError(errno.EACCES, "Access is denied")

    model = tg.load(path := write_file("m.tgm", native_bytes))
    monkeypatch.setattr(writing, "_IS_WINDOWS", True)
    monkeypatch.setattr(os, "replace", raise_os_error)
    with pytest.raises(tg.FileError, match="cannot replace a file that is open"):
        model.save(path, compact=True)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (native_bytes, [path])


@pytest.mark.parametrize("command", ["convert", "prune"])
def test_commands_do_not_replace_their_model(cli, native_bytes, write_file, command):
    outcome = cli(command, path := write_file("m.tgm", native_bytes), "-o", path)
    assert outcome.status == 1
    assert "also an input" in outcome.messages[0]
    assert path.read_bytes() == native_bytes


def test_a_file_that_cannot_be_mapped_is_read(large_path, monkeypatch):
    def raise_os_error(*_, **__):
        raise OSError(errno.ENODEV, "No such device")

    expected = tg.load(large_path).score_batch(LINES).tolist()
    monkeypatch.setattr(mmap, "mmap", raise_os_error)
    assert tg.load(large_path).score_batch(LINES).tolist() == expected


def test_small_or_unsaved_models_are_pickled_inline(sample_arpa_path, tmp_path):
    tg.load(sample_arpa_path, lowercase=True).save(tmp_path / "m.tgm")
    models = [tg.load(sample_arpa_path, lowercase=True), tg.load(tmp_path / "m.tgm")]
    assert [model.score("x y") for model in models] == pytest.approx([SAMPLE_ARPA_SCORES[0]] * 2)
    pickles = [pickle.dumps(model) for model in models]
    (tmp_path / "m.tgm").unlink()
    for model in [*map(pickle.loads, pickles), copy.deepcopy(models[0])]:
        assert model.score_batch(
            [sentence.upper() for sentence in SAMPLE_ARPA_SENTENCES]
        ) == pytest.approx(SAMPLE_ARPA_SCORES)


def test_large_file_is_pickled_by_path_until_replaced(large_path):
    model = tg.load(large_path, lowercase=True)
    pickled = pickle.dumps(model)
    assert len(pickled) < 1000
    assert pickle.loads(pickled).score("W1 W2") == model.score("w1 w2")
    tg.train(["other"]).save(large_path)
    assert pickle.loads(pickle.dumps(model)).score("W1 W2") == model.score("w1 w2")
    unpickled = pickle.loads(pickled)
    with pytest.raises(tg.ModelError, match="changed after"):
        unpickled.score("w1")


def score_in_worker(model):
    """Return some scores, and the type name of the buffer that backs the model's arrays."""
    buffer = model._loaded.stored.model.levels[-1].words
    while isinstance(buffer, np.ndarray):
        buffer = buffer.base
    scores = model.score_batch([*SAMPLE_ARPA_SENTENCES, "w1"], threads=2).tolist()
    return scores, type(buffer).__name__


@pytest.mark.process
@pytest.mark.filterwarnings("ignore::tallygram.TallygramWarning")
@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_pool_workers_score_and_map_the_file(sample_arpa_path, large_path, method):
    small, mapped = tg.load(sample_arpa_path), tg.load(large_path)
    expected = score_in_worker(mapped)
    with multiprocessing.get_context(method).Pool(2) as pool:
        results = pool.map(score_in_worker, [small, mapped] * 2, chunksize=1)
    assert [scores[:3] for scores, _ in results[::2]] == [pytest.approx(SAMPLE_ARPA_SCORES)] * 2
    assert results[1::2] == [expected] * 2
    assert expected[1] == "memoryview"  # A view of the mapped file, not a private copy.


def test_threads_share_a_model(large_path):
    """The model is newly loaded, so the threads also race to initialize each method."""

    def call_every_method(model):
        state, results = model.state(), [model.score_batch(LINES).tolist(), model.generate(3)]
        for line in LINES[:60]:
            word = line.split()[0]
            log10_prob, state = model.advance(state, word)
            results += [log10_prob, model.score(line), model.score_words(line), word in model]
            results += [model.prob(word, line), model.predict(word, 2)]
        return results

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            results = list(pool.map(call_every_method, [tg.load(large_path)] * 8))
    finally:
        sys.setswitchinterval(interval)
    assert results == [call_every_method(tg.load(large_path))] * 8

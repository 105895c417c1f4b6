"""A damaged or overwritten model file is an error, and never a wrong score."""

import io
import multiprocessing
import os
import pickle
import shutil
from types import SimpleNamespace

import pytest
import xxhash
from samples import make_zipf_lines

import tallygram as tg
from tallygram import kenlm
from tallygram.files import integrity
from tallygram.lm.formats import container

pytestmark = pytest.mark.filterwarnings("ignore:.* unknown to the model")
posix_only = pytest.mark.skipif(
    os.name != "posix", reason="needs ctime, and to overwrite a mapped file"
)

SENTENCE = "w1 w2 w3"


@pytest.fixture(scope="module")
def model():
    """A model whose files are too large to be pickled inline."""
    return tg.train(make_zipf_lines(100_000, 10_000), 3)


@pytest.fixture
def digest_cache(tmp_path, monkeypatch):
    """Treat every file as large and old enough to cache, and count the files that are hashed."""
    cache = SimpleNamespace(hash_count=0, directory=tmp_path / "cache")

    def hash_and_count_calls(content):
        cache.hash_count += 1
        return xxhash.xxh3_64_intdigest(content)

    def load_in_new_process(path):
        integrity._cached_digests.clear()
        return tg.load(path)

    hashes = SimpleNamespace(
        xxh3_64_intdigest=hash_and_count_calls, xxh3_128_hexdigest=xxhash.xxh3_128_hexdigest
    )
    monkeypatch.setattr(integrity, "xxhash", hashes)
    monkeypatch.setattr(container, "_hash_in_chunks", hash_and_count_calls)
    monkeypatch.setattr(integrity, "user_cache_dir", lambda *_, **__: str(cache.directory))
    for name in ("ALWAYS_HASHED_BYTES", "_FINE_RESOLUTION_NS", "_COARSE_RESOLUTION_NS"):
        monkeypatch.setattr(integrity, name, 0)
    cache.load = load_in_new_process
    return cache


def flip_bit(path, offset):
    """Change one bit in place, and restore the modification time."""
    status = path.stat()
    with path.open("r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 1]))
    while True:  # Until the file system's clock has advanced.
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
        if path.stat().st_ctime_ns != status.st_ctime_ns:
            return


def test_flipped_bit_in_a_file_above_32_mib_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(integrity, "user_cache_dir", lambda *_, **__: str(tmp_path / "cache"))
    long_words = [f"{index}{'x' * (1 << 20)}" for index in range(33)]
    tg.train(long_words, 2).save(path := tmp_path / "m.tgm")
    assert path.stat().st_size > integrity.ALWAYS_HASHED_BYTES
    assert tg.load(path).order == 2
    flip_bit(path, path.stat().st_size // 2)
    with pytest.raises(tg.ModelError, match="checksum does not match"):
        tg.load(path)


@posix_only
@pytest.mark.parametrize("options", [{}, {"compact": True}], ids=["unpacked", "compact"])
def test_each_version_of_a_file_is_hashed_once(model, digest_cache, tmp_path, options):
    model.save(path := tmp_path / "m.tgm", **options)
    for _ in range(3):
        digest_cache.load(path)
    assert digest_cache.hash_count == 1
    flip_bit(path, path.stat().st_size - 1000)
    for _ in range(2):
        with pytest.raises(tg.ModelError, match="checksum does not match"):
            digest_cache.load(path)
    assert len(list((digest_cache.directory / "digests").iterdir())) == 1


@posix_only
def test_unusable_cache_records_cause_hashing(model, digest_cache, tmp_path, monkeypatch):
    model.save(path := tmp_path / "m.tgm")
    digest_cache.load(path)
    (record,) = (digest_cache.directory / "digests").iterdir()
    record.chmod(0o666)
    digest_cache.load(path)
    record.write_bytes(b"\xff damaged")
    digest_cache.load(path)
    assert digest_cache.hash_count == 3
    digest_cache.directory = path  # No directory can be created there.
    assert digest_cache.load(path).score(SENTENCE) == model.score(SENTENCE)
    monkeypatch.setattr(integrity, "_FINE_RESOLUTION_NS", 10**12)  # The file is now too recent.
    monkeypatch.setattr(integrity, "_COARSE_RESOLUTION_NS", 10**12)
    tg.load(path)
    assert digest_cache.hash_count == 5


@posix_only
@pytest.mark.parametrize("name", ["m.tgm", "m.bin"])
@pytest.mark.parametrize("change", ["smaller model", "truncation", "one bit"])
def test_every_use_of_an_overwritten_file_is_an_error(model, tmp_path, monkeypatch, name, change):
    monkeypatch.setattr(integrity, "_SMALL_CHECK_INTERVAL_SECONDS", 0)
    model.save(path := tmp_path / name)
    loaded, kenlm_api_model = tg.load(path), kenlm.Model(path)
    state = loaded.state()
    operations = [
        lambda: loaded.score(SENTENCE),
        lambda: loaded.score_words(SENTENCE),
        lambda: loaded.score_batch([SENTENCE]),
        lambda: loaded.perplexity([SENTENCE]),
        lambda: loaded.write_scores([SENTENCE], io.BytesIO()),
        lambda: loaded.prob("w1", "w2"),
        lambda: loaded.advance(state, "w1"),
        lambda: loaded.distribution("w1"),
        lambda: loaded.save(tmp_path / f"copy-{name}"),
        lambda: pickle.dumps(loaded),
        lambda: kenlm_api_model.score(SENTENCE),
        lambda: list(kenlm_api_model.full_scores(SENTENCE)),
        lambda: kenlm_api_model.BaseScore(kenlm.State(), "w1", kenlm.State()),
    ]
    if name == "m.tgm":
        operations += [loaded.predict, loaded.generate, loaded.check, lambda: tg.prune(loaded)]
    for operation in operations:
        operation()
    if change == "smaller model":
        tg.train(["w1 w2"]).save(tmp_path / f"other-{name}")
        shutil.copyfile(tmp_path / f"other-{name}", path)
    elif change == "truncation":
        os.truncate(path, 0)
    else:
        flip_bit(path, path.stat().st_size // 2)
    for operation in [
        *operations,
        lambda: loaded.vocabulary if name == "m.bin" else "w9" in loaded,
    ]:
        with pytest.raises(tg.ModelError, match="the file changed while the model was in use"):
            operation()


@posix_only
def test_overwriting_during_a_stream_is_an_error(model, tmp_path):
    model.save(path := tmp_path / "m.tgm")
    tg.train(make_zipf_lines(120_000, 10_000, seed=1), 3).save(tmp_path / "other.tgm")

    def generate_lines():
        yield SENTENCE
        shutil.copyfile(tmp_path / "other.tgm", path)
        yield SENTENCE

    with pytest.raises(tg.ModelError, match="the file changed"):
        tg.load(path).perplexity(generate_lines(), threads=1)


@posix_only
@pytest.mark.parametrize("name", ["m.tgm", "m.bin"])
@pytest.mark.parametrize("is_hashed", [True, False])
def test_changes_that_keep_the_content_are_not_errors(
    model, tmp_path, monkeypatch, name, is_hashed
):
    monkeypatch.setattr(integrity, "_SMALL_CHECK_INTERVAL_SECONDS", 0)
    if not is_hashed:
        monkeypatch.setattr("tallygram.lm.formats.model_reader.ALWAYS_HASHED_BYTES", 0)
    model.save(path := tmp_path / name)
    loaded, moved_path = tg.load(path), tmp_path / f"moved-{name}"
    expected = loaded.score(SENTENCE)
    changes = [path.touch] if is_hashed else []
    changes += [lambda: path.chmod(0o640), lambda: os.link(path, tmp_path / "link")]
    changes += [lambda: path.rename(moved_path), lambda: tg.train(["other"]).save(moved_path)]
    for change in changes:
        change()
        assert loaded.score(SENTENCE) == expected


@posix_only
@pytest.mark.parametrize("options", [{}, {"compact": True}], ids=["unpacked", "compact"])
def test_derived_models_do_not_share_the_mapped_file(model, tmp_path, options):
    model.save(path := tmp_path / "m.tgm", **options)
    derived_models = [tg.prune(tg.load(path)), tg.mix([tg.load(path)])]
    expected = [derived.score(SENTENCE) for derived in derived_models]
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert [derived.score(SENTENCE) for derived in derived_models] == expected


def score_pickled_model(loaded):
    return loaded.score(SENTENCE)


class _Prepickled:
    """Pickles a model at construction, like a queued task. Unpickling this returns that model."""

    def __init__(self, loaded):
        self._data = pickle.dumps(loaded)

    def __reduce__(self):
        return pickle.loads, (self._data,)


@posix_only
@pytest.mark.process
def test_pool_returns_scores_or_the_error_after_the_file_is_replaced(model, tmp_path):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        for name, is_deleted in [("m.tgm", False), ("m.bin", False), ("deleted.tgm", True)]:
            model.save(path := tmp_path / name)
            queued = _Prepickled(loaded := tg.load(path))
            expected = loaded.score(SENTENCE)
            loaded.save(path)
            assert pool.apply_async(score_pickled_model, [queued]).get(120) == expected
            path.unlink() if is_deleted else tg.train(["other"]).save(path)
            assert pool.apply_async(score_pickled_model, [loaded]).get(120) == expected
            with pytest.raises(tg.ModelError, match=name):
                pool.apply_async(score_pickled_model, [queued]).get(120)

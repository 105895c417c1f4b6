import os
import pickle

import pytest
from fuzzing import fuzz_parser
from model_files import update_checksum, update_header

import tallygram as tg

LINES = ["the red fox", "", "the red hen sat", "a fox and a hen"] * 5


@pytest.fixture
def index_path(build_sharded_index, tmp_path):
    byte_count = build_sharded_index(LINES, 50).save(path := tmp_path / "corpus.tgi")
    assert byte_count == path.stat().st_size
    return path


def test_a_compressed_copy_has_the_same_content(index_path, tmp_path):
    tg.load_index(index_path).save(tmp_path / "copy.tgi.gz")
    tg.load_index(tmp_path / "copy.tgi.gz").save(tmp_path / "copy.tgi")
    assert (tmp_path / "copy.tgi").read_bytes() == index_path.read_bytes()


def test_a_loaded_index_is_pickled_by_path_and_a_built_one_by_value(index_path):
    pickled = pickle.dumps(tg.load_index(index_path))
    assert len(pickled) < 500
    assert pickle.loads(pickled).count("red") == 10
    assert pickle.loads(pickle.dumps(tg.build_index(LINES))).count("red") == 10
    tg.build_index(["other"]).save(index_path)
    with pytest.raises(tg.ModelError, match="changed since the index was pickled"):
        pickle.loads(pickled)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-70], "the index is damaged: it is truncated"),
        (lambda data: data + b"x", "other data follows the index"),
        (lambda data: data[:-99] + bytes([data[-99] ^ 1]) + data[-98:], "checksum does not match"),
        (lambda data: data[:8] + b"\2" + data[9:], "does not support format version 2"),
        (lambda data: update_header(data, shards=[]), "header is invalid"),
        (lambda data: update_header(data, files=[["a", 3]]), "arrays contradict each other"),
        (lambda data: b"the red fox\n", "this is not an index"),
    ],
)
def test_damage_is_reported(damage, message, index_path):
    index_path.write_bytes(damage(index_path.read_bytes()))
    with pytest.raises(tg.ModelError, match=message):
        tg.load_index(index_path)


@pytest.mark.skipif(os.name != "posix", reason="needs to truncate a memory-mapped file")
def test_truncating_a_loaded_file_is_an_error(index_path):
    index = tg.load_index(index_path)
    os.truncate(index_path, 0)
    for run_query in (index.count, index.find, index.find_longest_matches, index.count_next_tokens):
        with pytest.raises(tg.ModelError, match="the file changed"):
            run_query("red")


def test_an_index_is_neither_text_nor_a_model(index_path):
    with pytest.raises(tg.TextError, match="this is an index"):
        tg.build_index(index_path)
    with pytest.raises(tg.ModelError, match="this is an index"):
        tg.load(index_path)


def test_saving_over_the_corpus_is_rejected(write_file):
    path = write_file("corpus.txt", "red fox\n")
    with pytest.raises(tg.FileError, match="the output is also an input"):
        tg.build_index(path).save(path)


@pytest.mark.fuzz
def test_fuzz_index_with_a_valid_checksum(index_path, tmp_path):
    def overwrite_bytes(data, rng):
        data = bytearray(data)
        for _ in range(rng.choice([1, 4, 30])):
            data[rng.randrange(len(data))] = rng.choice([0, 1, 255, rng.randrange(256)])
        return update_checksum(bytes(data))

    def run_queries(data):
        (path := tmp_path / "damaged.tgi").unlink(missing_ok=True)
        path.write_bytes(data)
        index = tg.load_index(path)
        for phrase in ("the red", "hen", "a fox and a hen"):
            index.count(phrase), index.find(phrase), index.find_longest_matches(phrase)
            index.count_next_tokens(phrase, 2), index.count_next_tokens("unseen")
        assert len(index.overlap(LINES[:3], 2).rows) == 3

    fuzz_parser(run_queries, [index_path.read_bytes()], overwrite_bytes)

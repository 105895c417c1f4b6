"""A `FileError` is also an instance of the `OSError` subclass for its `errno`."""

import copy
import errno
import os
import pickle

import pytest

import tallygram as tg
from tallygram.errors import make_file_error
from tallygram.files.writing import validate_output_path, write_atomically


@pytest.mark.parametrize(
    "read",
    [tg.load, tg.train, tg.count, lambda path: tg.evaluate("wer", path, path)],
    ids=["load", "train", "count", "evaluate"],
)
def test_missing_input(read, tmp_path):
    path = tmp_path / "missing.txt"
    with pytest.raises(FileNotFoundError) as caught:
        read(path)
    assert isinstance(caught.value, tg.FileError)
    assert (caught.value.errno, caught.value.filename) == (errno.ENOENT, str(path))
    assert str(caught.value).startswith(f"{path}: No such file or directory. ")


def test_input_of_the_wrong_file_type(sample_text_path, tmp_path):
    with pytest.raises(IsADirectoryError):
        tg.load(tmp_path)
    with pytest.raises(NotADirectoryError):
        tg.load(sample_text_path / "model")


def test_unusable_output_and_temporary_directory(sample_text_path, tmp_path):
    model = tg.train(sample_text_path)
    for path, expected in [
        (tmp_path / "missing" / "model.arpa", FileNotFoundError),
        (sample_text_path / "model.arpa", NotADirectoryError),
    ]:
        with pytest.raises(expected):
            model.save(path)
        with pytest.raises(expected), write_atomically(str(path)):
            pass
        with pytest.raises(expected):
            tg.train(sample_text_path, temp_dir=path.parent)
    with pytest.raises(IsADirectoryError):
        validate_output_path(str(tmp_path))


def test_read_only_output(sample_text_path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)  # chmod would not restrict root.
    with pytest.raises(PermissionError, match="read-only"):
        validate_output_path(str(sample_text_path))


@pytest.mark.parametrize("error_number", [errno.ENOENT, errno.EACCES, errno.ENOSPC, None])
def test_pickling_keeps_the_class_and_attributes(error_number):
    expected = make_file_error("message", error_number, "path")
    expected.add_note("note")
    for actual in (pickle.loads(pickle.dumps(expected)), copy.copy(expected)):
        assert (type(actual), str(actual)) == (type(expected), "message")
        assert (actual.errno, actual.filename) == (error_number, expected.filename)
        assert actual.__notes__ == ["note"]

"""`limit_memory`, and the arrays that it maps from temporary files."""

import errno
import os
import sys

import numpy as np
import pytest

import tallygram as tg
from tallygram.execution import limits, paging

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs MADV_DONTNEED")


def add_to_resident_bytes(byte_count):
    return limits.get_resident_bytes() + byte_count


def test_released_arrays_keep_their_values_and_leave_no_files(tmp_path, monkeypatch):
    with paging.limit_memory("1T", tmp_path, 1):
        array = paging.allocate_array(10**7, np.int32)
        assert not array.any()
        array[:] = 7
        resident_bytes = limits.get_resident_bytes()
        monkeypatch.setattr(paging, "_MARGIN_BYTES", 10**12)
        paging.release_pages_if_needed()
        assert limits.get_resident_bytes() < resident_bytes - 0.9 * array.nbytes
    assert (array == 7).all()
    assert not list(tmp_path.iterdir())


def test_working_set_limits_the_task_count():
    with paging.limit_memory(add_to_resident_bytes(10**10), None, 2):
        assert 1 < paging.reserve_working_set(10**9, "sorting", max_task_count=20) < 10
        with pytest.raises(tg.OptionError, match=r"too little for sorting\. Pass --memory \d+M"):
            paging.reserve_working_set(10**10, "sorting")
    assert paging.reserve_working_set(10**15, "sorting", max_task_count=20) == 20


def test_exceeded_limit_is_reported(monkeypatch):
    monkeypatch.setattr(limits, "get_peak_resident_bytes", iter([0, 3 * 10**12]).__next__)
    with pytest.warns(UserWarning, match="exceeds the memory limit"):  # noqa: SIM117
        with paging.limit_memory("2T", None, 1):
            pass


def test_full_disk_raises_an_error_that_names_the_directory(tmp_path, monkeypatch):
    def fail_to_allocate(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "posix_fallocate", fail_to_allocate)
    with paging.limit_memory("1T", tmp_path, 1), pytest.raises(tg.FileError) as error:
        paging.allocate_array(10**7, np.uint8)
    assert str(error.value).startswith(f"{tmp_path}: cannot keep temporary files")

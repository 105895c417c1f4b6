"""The kernel cache's key, eviction and access checks."""

import os
import shutil
import time
from pathlib import Path

import pytest
from processes import SINGLE_KERNEL_PROGRAM, run_python

from tallygram.kernels import cache
from tallygram.kernels.cache_directory import MAX_DIRECTORY_COUNT, CacheDirectory

KEY = "0123456789abcdef"
DAY_SECONDS = 24 * 60 * 60
PRINT_KEY_PROGRAM = (
    "import sys; from tallygram.kernels import cache; "
    "print(cache._compute_cache_key()); assert 'numba' not in sys.modules"
)

posix_only = pytest.mark.skipif(os.name != "posix", reason="requires POSIX permissions")


@pytest.fixture
def directory(tmp_path):
    directory = CacheDirectory(str(tmp_path), KEY)
    assert directory.create()
    directory.write("symbol", b"code")
    assert directory.read("symbol") == b"code"
    return directory


@pytest.mark.process
def test_code_compiled_without_optimization_is_not_reused(tmp_path):
    def run_and_detect_compilation(**variables):
        result = run_python(
            SINGLE_KERNEL_PROGRAM.format(0), {"NUMBA_CACHE_DIR": str(tmp_path), **variables}
        )
        # The program prints whether Numba was imported, which happens only on a cache miss.
        return {"[8, 7] True\n": True, "[8, 7] False\n": False}[result.stdout]

    old_directory = tmp_path / "tallygram" / f"kernels-{KEY}"
    old_directory.mkdir(parents=True)
    os.utime(old_directory, (0, 0))
    assert run_and_detect_compilation(NUMBA_OPT="0")
    assert not old_directory.exists()
    assert run_and_detect_compilation()
    assert not run_and_detect_compilation(NUMBA_NUM_THREADS="1")


@pytest.mark.process
def test_key_covers_numba_version_and_settings(tmp_path, monkeypatch):
    def get_key(**variables):
        result = run_python(PRINT_KEY_PROGRAM, {"NUMBA_CACHE_DIR": str(tmp_path), **variables})
        assert result.returncode == 0, result.stderr
        return result.stdout

    keys = [get_key(), get_key(NUMBA_LOOP_VECTORIZE="0"), get_key(NUMBA_CPU_FEATURES="")]
    monkeypatch.chdir(tmp_path)  # `python -c` imports from the working directory first.
    (tmp_path / "numba").mkdir()
    (tmp_path / "numba/__init__.py").touch()
    for version in ("98.0", "99.0"):
        (tmp_path / "numba/_version.py").write_text(f"version = {version!r}")
        keys.append(get_key())
    (tmp_path / ".numba_config.yaml").write_text("opt: 0")
    keys.append(get_key())
    assert len(set(keys)) == len(keys)


def test_numba_keeps_its_version_in_the_file_that_is_hashed():
    import numba

    assert numba.__version__ in Path(numba.__file__).with_name("_version.py").read_text()


def test_least_recently_used_directories_are_evicted(directory, tmp_path):
    siblings = [CacheDirectory(str(tmp_path), f"{index:016x}") for index in range(12)]
    for age_days, sibling in enumerate(siblings, start=1):
        sibling.create()
        sibling.write("symbol", b"code")
        os.utime(sibling.path, (0, time.time() - age_days * DAY_SECONDS))
    (unrelated := tmp_path / "kernels-notes").mkdir()
    os.utime(unrelated, (0, 0))
    assert siblings[-1].read("symbol")  # Reading makes the oldest directory the most recently used.
    directory.evict_old_siblings()
    expected = [directory, siblings[-1], *siblings[: MAX_DIRECTORY_COUNT - 2]]
    assert set(tmp_path.iterdir()) == {unrelated, *(Path(entry.path) for entry in expected)}


@posix_only
@pytest.mark.parametrize("mode", [0o775, 0o757, 0o1777])
def test_directory_writable_by_others_is_not_used(directory, mode):
    os.chmod(directory.path, mode)
    assert (directory.read("symbol"), directory.create()) == (None, False)


@posix_only
def test_file_writable_by_others_is_replaced(directory):
    Path(directory.path, "symbol.o").chmod(0o666)
    assert directory.read("symbol") is None
    directory.write("symbol", b"new")
    assert directory.read("symbol") == b"new"


@posix_only
@pytest.mark.parametrize("name", ["", "symbol.o"], ids=["directory", "file"])
def test_entry_of_another_user_is_not_used(directory, name):
    if os.geteuid() != 0:
        pytest.skip("only root can change a file's owner")
    os.chown(Path(directory.path, name), 12345, -1)
    assert directory.read("symbol") is None


@posix_only
def test_cache_works_under_a_permissive_umask(tmp_path):
    previous_umask = os.umask(0)
    try:
        directory = CacheDirectory(str(tmp_path / "new"), KEY)
        assert directory.create()
        directory.write("symbol", b"code")
    finally:
        os.umask(previous_umask)
    assert directory.read("symbol") == b"code"


def test_renamed_entries_are_not_used(directory):
    shutil.copy(Path(directory.path, "symbol.o"), Path(directory.path, "other.o"))
    assert directory.read("other") is None
    renamed = directory._replace(key="f" * 16)
    os.rename(directory.path, renamed.path)
    assert renamed.read("symbol") is None


@posix_only
def test_untrusted_configured_directory_falls_back(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    [configured] = cache._iterate_cache_directories()
    os.chmod(configured.path, 0o777)
    assert len(list(cache._iterate_cache_directories())) > 1

"""Replacing an output file never grants additional access, even temporarily."""

import errno
import os
import shutil
import stat
import subprocess
from typing import NamedTuple

import pytest

import tallygram as tg
from tallygram.execution.spill_files import SpillDirectory
from tallygram.files.writing import validate_output_path, write_atomically

pytestmark = pytest.mark.skipif(os.name != "posix", reason="requires POSIX permissions")

UNRELATED_ID = 12345  # Serves as both a user id and a group id.


class Permissions(NamedTuple):
    user_id: int
    group_id: int
    mode: int
    acl: bytes | None


def set_acl(path, *arguments):
    if not shutil.which("setfacl") or subprocess.run(["setfacl", *arguments, path]).returncode:
        pytest.skip("setfacl is missing, or the file system has no ACLs")


def get_permissions(file):
    status = os.stat(file)
    try:
        acl = os.getxattr(file, "system.posix_acl_access")
    except OSError, AttributeError:
        acl = None
    return Permissions(status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode), acl)


def replace_content(path):
    with write_atomically(str(path)) as file:
        file.write(b"new")
    assert path.read_bytes() == b"new"


def change_owner(path, user_id, group_id):
    if os.geteuid() != 0:
        pytest.skip("only root can change a file's owner")
    os.chown(path, user_id, group_id)


@pytest.fixture
def output_path(write_file):
    (path := write_file("model.arpa", "old")).chmod(0o600)
    return path


@pytest.fixture
def forbid_chown(monkeypatch):
    """Make `fchown` fail as it does for an unprivileged user."""

    def raise_error(*_):
        raise OSError(errno.EPERM, os.strerror(errno.EPERM))

    monkeypatch.setattr(os, "fchown", raise_error)


def test_acl_is_kept(cli, sample_text_path, output_path):
    set_acl(output_path, "-m", f"u:{UNRELATED_ID}:rw")
    expected = get_permissions(output_path)
    assert cli("train", sample_text_path, "-o", output_path).status == 0
    assert get_permissions(output_path) == expected
    assert tg.load(output_path).order == 3


def test_default_acl_applies_only_to_new_files(output_path, tmp_path):
    output_path.chmod(0o640)
    expected = get_permissions(output_path)
    set_acl(tmp_path, "-d", "-m", f"u:{UNRELATED_ID}:rw")
    replace_content(output_path)
    assert get_permissions(output_path) == expected
    replace_content(tmp_path / "new")
    (tmp_path / "ordinary").touch()
    assert get_permissions(tmp_path / "new") == get_permissions(tmp_path / "ordinary")


def test_owner_and_group_are_kept(sample_text_path, output_path):
    change_owner(output_path, UNRELATED_ID, UNRELATED_ID + 1)
    output_path.chmod(0o640)
    tg.train(sample_text_path).save(output_path)
    assert get_permissions(output_path) == (UNRELATED_ID, UNRELATED_ID + 1, 0o640, None)


@pytest.mark.parametrize("acl_entry", [None, f"u:{UNRELATED_ID + 1}:r"])
def test_temporary_file_is_private_until_it_has_the_final_permissions(
    output_path, tmp_path, monkeypatch, acl_entry
):
    output_path.chmod(0o640)
    if acl_entry:
        set_acl(output_path, "-m", f"g::-,{acl_entry}")
    set_acl(tmp_path, "-d", "-m", f"u:{UNRELATED_ID}:rw")
    expected, permission_history = get_permissions(output_path), []

    def record_permissions(function):
        def call(descriptor, *arguments):
            permission_history.append(get_permissions(descriptor))
            function(descriptor, *arguments)
            permission_history.append(get_permissions(descriptor))

        return call

    for name in ("fchown", "fchmod", "setxattr", "removexattr"):
        monkeypatch.setattr(os, name, record_permissions(getattr(os, name)))
    replace_content(output_path)
    assert permission_history[-1] == expected
    assert {state.mode for state in permission_history if state != expected} == {0o600}


def test_owner_that_cannot_be_kept_is_rejected_before_writing(output_path, tmp_path, forbid_chown):
    change_owner(output_path, UNRELATED_ID, UNRELATED_ID)
    for operation in (validate_output_path, replace_content):
        with pytest.raises(PermissionError, match=r"owner and group \(12345:12345\). Delete"):
            operation(str(output_path))
    assert (output_path.read_text(), list(tmp_path.iterdir())) == ("old", [output_path])


@pytest.mark.parametrize(("mode", "expected"), [(0o640, 0o600), (0o664, 0o644), (0o604, 0o600)])
def test_group_that_cannot_be_kept_reduces_the_mode(output_path, forbid_chown, mode, expected):
    change_owner(output_path, -1, UNRELATED_ID)
    output_path.chmod(mode)
    replace_content(output_path)
    assert get_permissions(output_path).mode == expected


def test_spill_directory_is_private_despite_a_default_acl(tmp_path):
    set_acl(tmp_path, "-d", "-m", f"u:{UNRELATED_ID}:rwx,o::rwx")
    spill = SpillDirectory(str(tmp_path))
    assert get_permissions(spill.path).mode == 0o700

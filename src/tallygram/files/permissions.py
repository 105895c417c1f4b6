"""Copying the owner, group, mode and access control list (ACL) to a replacement file."""

import errno
import os
from contextlib import suppress

from tallygram.errors import make_file_error

_ACL_ATTRIBUTES = ("system.posix_acl_access", "system.nfs4_acl")


def copy_permissions(path: str, descriptor: int) -> None:
    """Copy the permissions of `path` to an open file of mode 600, so that nobody gains access.

    The order matters: the mode's group bits apply to the owning group until the ACL is set, and
    would enable an ACL inherited from the directory until that is removed.
    """
    original, acls = os.stat(path), _read_acls(path)
    mode = original.st_mode & 0o777
    if _get_ownership(descriptor) != (original.st_uid, original.st_gid):
        with suppress(OSError):  # The outcome is checked below.
            os.fchown(descriptor, original.st_uid, original.st_gid)
    user_id, group_id = _get_ownership(descriptor)
    if user_id != original.st_uid or (group_id != original.st_gid and acls):
        raise make_file_error(
            f"{path}: a replacement cannot keep the file's owner and group "
            f"({original.st_uid}:{original.st_gid}). Delete the file first, or choose another "
            "output path.",
            errno.EPERM,
            path,
        )
    if group_id != original.st_gid:
        # A different owning group moves users between the "group" and "other" permission classes,
        # so grant each class only the permissions that both had.
        common_bits = (mode >> 3) & mode & 0o7
        mode = mode & 0o700 | common_bits << 3 | common_bits
    for name in _read_acls(descriptor).keys() - acls.keys():
        os.removexattr(descriptor, name)
    for name, value in acls.items():
        os.setxattr(descriptor, name, value)
    if os.fstat(descriptor).st_mode & 0o777 != mode:
        os.fchmod(descriptor, mode)


def _get_ownership(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_uid, status.st_gid


def _read_acls(file: str | int) -> dict[str, bytes]:
    """Return the extended attributes that hold ACLs. Python exposes them only on Linux."""
    acls = {}
    for name in _ACL_ATTRIBUTES if hasattr(os, "getxattr") else ():
        try:
            acls[name] = os.getxattr(file, name)
        except OSError as error:
            if error.errno not in (errno.ENODATA, errno.ENOTSUP):
                raise
    return acls

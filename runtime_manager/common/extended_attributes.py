"""Copies extended attributes and ACLs to the file that replaces another."""

import errno
import os
import sys
from pathlib import Path

_ACL_NAME = "system.posix_acl_access"
# These vouch for the old content, so a write in place drops or recomputes them too.
_CONTENT_BOUND_NAMES = {"security.capability", "security.ima", "security.evm"}
_COPYFILE_ACL, _COPYFILE_XATTR = 1, 4


def copy_extended_attributes(source: Path, dir_fd: int | None, target_fd: int) -> None:
    """Does nothing if `source` is missing, unreadable or a symbolic link."""
    try:
        source_fd = os.open(source, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=dir_fd)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.EACCES, errno.ELOOP, errno.ENXIO):
            return
        raise
    try:
        _copy_between_descriptors(source_fd, target_fd)
    except OSError as error:
        if error.errno != errno.ENOTSUP:  # The file system has no extended attributes.
            raise
    finally:
        os.close(source_fd)


def _copy_between_descriptors(source_fd: int, target_fd: int) -> None:
    if sys.platform == "darwin":
        import ctypes

        libc = ctypes.CDLL(None, use_errno=True)
        if libc.fcopyfile(source_fd, target_fd, None, _COPYFILE_ACL | _COPYFILE_XATTR):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    else:
        if _ACL_NAME in os.listxattr(target_fd):  # Inherited from the directory's default ACL.
            os.removexattr(target_fd, _ACL_NAME)
        # The ACL comes last, because it can revoke the write permission that the others need.
        names = set(os.listxattr(source_fd)) - _CONTENT_BOUND_NAMES
        for name in sorted(names, key=lambda name: name == _ACL_NAME):
            try:
                os.setxattr(target_fd, name, os.getxattr(source_fd, name))
            except PermissionError:
                # A security module may forbid relabelling. Its default label then applies.
                if not name.startswith("security."):
                    raise

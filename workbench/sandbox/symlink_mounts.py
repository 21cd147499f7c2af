"""Mounts a symlink over each Git config, then executes the shell host. Imports no panel code.

Git replaces its config by renaming a lock file, which fails on a mount point. If the config is a
symlink, Git locks and replaces the target instead. bubblewrap cannot mount a symlink.

Arguments: the symlink's target, the config paths, `--`, and the command to execute.
"""

import ctypes
import os
import sys

_SYS_OPEN_TREE, _SYS_MOVE_MOUNT = 428, 429
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW = -100, 0x100
_OPEN_TREE_CLONE, _MOVE_MOUNT_F_EMPTY_PATH = 1, 4
_SOURCE_LINK = b"/dev/shm/.pilothouse-link"


def _call_kernel(number: int, *arguments: object) -> int:
    result: int = ctypes.CDLL(None, use_errno=True).syscall(number, *arguments)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def mount_symlinks(target: str, paths: list[str]) -> None:
    # bubblewrap's mount namespace belongs to the parent user namespace.
    os.unshare(os.CLONE_NEWNS)
    os.symlink(os.fsencode(target), _SOURCE_LINK)
    for path in map(os.fsencode, paths):
        flags = _OPEN_TREE_CLONE | _AT_SYMLINK_NOFOLLOW
        tree_fd = _call_kernel(_SYS_OPEN_TREE, _AT_FDCWD, _SOURCE_LINK, flags)
        _call_kernel(_SYS_MOVE_MOUNT, tree_fd, b"", _AT_FDCWD, path, _MOVE_MOUNT_F_EMPTY_PATH)
        os.close(tree_fd)
    os.unlink(_SOURCE_LINK)


if __name__ == "__main__":
    separator_index = sys.argv.index("--")
    mount_symlinks(sys.argv[1], sys.argv[2:separator_index])
    os.execv(sys.argv[separator_index + 1], sys.argv[separator_index + 1 :])

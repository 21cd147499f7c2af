"""Gives one command a read-only view of its sandbox. Runs in the shell host, before `exec`.

The host keeps CAP_SYS_ADMIN in the sandbox's user namespace for this. No command inherits it.
"""

import ctypes
import os
import struct
from collections.abc import Sequence
from contextlib import suppress

WRITABLE_DIRECTORIES = ("/tmp", "/var/tmp", "/dev/shm")
_SYS_MOUNT_SETATTR, _SYS_LANDLOCK_CREATE_RULESET, _SYS_LANDLOCK_RESTRICT_SELF = 442, 444, 446
_AT_FDCWD, _AT_RECURSIVE, _MOUNT_ATTR_RDONLY = -100, 0x8000, 1
_MS_RDONLY, _MS_NOSUID_NODEV_NOEXEC, _MS_BIND = 1, 14, 4096
_LANDLOCK_ACCESS_FS_MAKE_BLOCK = 1 << 11
CAPABILITY_VERSION = 0x20080522
_EMPTY_FILE = "/dev/shm/.pilothouse-hidden"


def call_libc(function_name: str, *arguments: object) -> int:
    result: int = getattr(ctypes.CDLL(None, use_errno=True), function_name)(*arguments)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def drop_capabilities() -> None:
    """bubblewrap has set no_new_privs, so not even root regains them on `exec`."""
    call_libc("capset", struct.pack("Ii", CAPABILITY_VERSION, 0), bytes(24))


def isolate_process(hidden_paths: Sequence[str]) -> None:
    """Returns in a child that has no network, sees no other process, and can write only to /tmp."""
    os.unshare(os.CLONE_NEWNS | os.CLONE_NEWNET | os.CLONE_NEWPID | os.CLONE_NEWIPC)
    if child_pid := os.fork():
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))  # The parent waits for its pipe to close.
        exit_code = os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1])
        os._exit(exit_code if exit_code >= 0 else 128 - exit_code)
    call_libc("mount", b"tmpfs", b"/dev/shm", b"tmpfs", _MS_NOSUID_NODEV_NOEXEC, b"size=16m")
    with open(_EMPTY_FILE, "x"):
        for path in hidden_paths:
            _hide_path(path)
    _set_mount_attributes("/", _AT_RECURSIVE, _MOUNT_ATTR_RDONLY, 0)
    for directory in filter(os.path.isdir, WRITABLE_DIRECTORIES):
        _set_mount_attributes(directory, 0, 0, _MOUNT_ATTR_RDONLY)
    _hide_other_processes()  # Last, because Landlock forbids further mounts.


def _hide_other_processes() -> None:
    """Their /proc/PID/root would lead to the writable project."""
    try:
        call_libc("mount", b"proc", b"/proc", b"proc", _MS_RDONLY | _MS_NOSUID_NODEV_NOEXEC, None)
    except PermissionError:
        # For root, bubblewrap covers parts of /proc, and the kernel then refuses a new one. Any
        # Landlock domain denies access to the processes outside it.
        ruleset = struct.pack("Q", _LANDLOCK_ACCESS_FS_MAKE_BLOCK)
        ruleset_fd = call_libc("syscall", _SYS_LANDLOCK_CREATE_RULESET, ruleset, len(ruleset), 0)
        call_libc("syscall", _SYS_LANDLOCK_RESTRICT_SELF, ruleset_fd, 0)


def _hide_path(path: str) -> None:
    with suppress(FileNotFoundError, NotADirectoryError):
        if os.path.isdir(path):
            call_libc("mount", b"tmpfs", os.fsencode(path), b"tmpfs", _MS_RDONLY, None)
        else:
            call_libc("mount", os.fsencode(_EMPTY_FILE), os.fsencode(path), None, _MS_BIND, None)


def _set_mount_attributes(path: str, flags: int, set_mask: int, clear_mask: int) -> None:
    attributes = struct.pack("4Q", set_mask, clear_mask, 0, 0)
    arguments = (_AT_FDCWD, os.fsencode(path), flags, attributes, len(attributes))
    call_libc("syscall", _SYS_MOUNT_SETATTR, *arguments)


if __name__ == "__main__":  # The panel's probe.
    isolate_process([])
    drop_capabilities()

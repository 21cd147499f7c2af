"""Atomic file writes, lock probing and directory utilities."""

import errno
import fcntl
import os
import secrets
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock

from runtime_manager.common.extended_attributes import copy_extended_attributes


@contextmanager
def open_atomic_writer(
    path: Path,
    mode: int | None = 0o600,
    dir_fd: int | None = None,
    operation_id: str = "",
    *,
    keep_attributes: bool = False,
) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` on success. With `mode=None` the umask applies.

    Where the file system allows it, the file has no name until it is complete, so a killed process
    leaves no partial file. `operation_id` makes the temporary name deterministic, so that a retry
    after a crash removes the file in any case. `keep_attributes` copies the extended attributes and
    the ACL of the file that is replaced.
    """
    temporary_path = path.with_name(f".pilothouse-{operation_id or secrets.token_hex(6)}.tmp")
    with suppress(FileNotFoundError):
        os.unlink(temporary_path, dir_fd=dir_fd)
    flags, initial_mode = os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666 if mode is None else 0o600
    try:
        unnamed_fd = _open_unnamed_file(path.parent, initial_mode, dir_fd)
        with open(
            unnamed_fd or os.open(temporary_path, flags, initial_mode, dir_fd=dir_fd), "wb"
        ) as file:
            yield file
            file.flush()
            if keep_attributes:
                copy_extended_attributes(path, dir_fd, file.fileno())
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            os.fsync(file.fileno())
            if unnamed_fd:
                source = f"/proc/self/fd/{unnamed_fd}"
                os.link(source, temporary_path, dst_dir_fd=dir_fd, follow_symlinks=True)
        os.replace(temporary_path, path, src_dir_fd=dir_fd, dst_dir_fd=dir_fd)
    except BaseException:
        with suppress(FileNotFoundError):
            os.unlink(temporary_path, dir_fd=dir_fd)
        raise


def _open_unnamed_file(directory: Path, mode: int, dir_fd: int | None) -> int | None:
    """None if the platform or the file system lacks O_TMPFILE."""
    if sys.platform == "linux":
        with suppress(OSError):
            return os.open(directory, os.O_WRONLY | os.O_TMPFILE, mode, dir_fd=dir_fd)
    return None


def write_atomically(path: Path, content: bytes) -> None:
    with open_atomic_writer(path) as file:
        file.write(content)
    sync_to_disk(path.parent)


def sync_to_disk(path: Path | str) -> None:
    """Flush a file's content, or a directory's entries, to the storage device."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if sys.platform == "darwin":
            with suppress(OSError):  # Some file systems support only fsync.
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some file systems cannot sync a directory.
            raise
    finally:
        os.close(descriptor)


def ensure_private_directory(path: Path) -> Path:
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def get_or_create_secret_file(path: Path, generate: Callable[[], str]) -> str:
    """Return the content of `path`. If it is missing, exactly one process calls `generate`."""
    if not path.exists():
        with FileLock(ensure_private_directory(path.parent) / ".lock"):
            if not path.exists():
                write_atomically(path, generate().encode())
    return path.read_text()


def is_locked(path: Path) -> bool:
    """Whether a process holds the lock. This locks it briefly, so acquirers need a timeout."""
    try:
        with suppress(FileNotFoundError), path.open("rb") as file:
            # A shared lock, so that concurrent probes do not conflict.
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


def remove_tree(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)


def get_directory_size(directory: Path) -> int:
    total_bytes = 0
    for parent, _, file_names in os.walk(directory):
        for name in file_names:
            with suppress(FileNotFoundError):
                total_bytes += os.lstat(f"{parent}/{name}").st_size
    return total_bytes

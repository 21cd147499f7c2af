"""Resolves the path arguments of a blocked system call as the calling thread sees them."""

import ctypes
import errno
import os
import re
import struct
import time
from collections.abc import Sequence

from workbench.journal.operations import FileOperation, OperationKind, PathArguments, Syscall

MAX_PATH_BYTES = 4096
MAX_SYMLINK_COUNT = 40
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_SYS_OPENAT2, _RESOLVE_IN_ROOT = 437, 0x10
# In the panel these links would lead to the panel's own files.
_PROCESS_LINK = re.compile(rb"/(?:proc/(?:self|thread-self)|dev)/(fd/\d+|cwd)(/.*)?", re.DOTALL)
# With these, the call itself fails or its process is gone, so nothing changes.
_HARMLESS_ERRNOS = (errno.ENOENT, errno.ESRCH, errno.ELOOP, errno.EFAULT, errno.EINVAL, errno.EXDEV)
# How long a symlink that another program puts in place of a directory can go unnoticed.
CACHE_TTL_SECONDS = 0.05

_libc = ctypes.CDLL(None, use_errno=True)


class PathResolver:
    """Serves one listener thread."""

    def __init__(self) -> None:
        self._buffer = ctypes.create_string_buffer(MAX_PATH_BYTES + 1)
        self._local_vector = struct.pack("PN", ctypes.addressof(self._buffer), MAX_PATH_BYTES)
        self._real_directories: set[bytes] = set()
        """Existing directories whose paths contain no symlink."""
        self._cache_expires_at = 0.0

    def resolve_operation(
        self, thread_id: int, syscall: Syscall, arguments: Sequence[int]
    ) -> FileOperation | None:
        """None if the call changes no file. Raises OSError if the thread cannot be inspected."""
        kind, flags = syscall.kind, 0 if syscall.flags is None else arguments[syscall.flags]
        if kind is OperationKind.RENAME and flags & _RENAME_EXCHANGE:
            kind = OperationKind.EXCHANGE
        follows_symlink = kind is OperationKind.CHMOD or (
            kind is OperationKind.WRITE and not flags & (os.O_NOFOLLOW | os.O_EXCL)
        )
        if (now := time.monotonic()) > self._cache_expires_at:
            self._real_directories, self._cache_expires_at = set(), now + CACHE_TTL_SECONDS
        try:
            path, source = self._read_path(thread_id, syscall.target, arguments), b""
            path = self._resolve_path(thread_id, path, follows_symlink)
            if syscall.source:
                source = self._read_path(thread_id, syscall.source, arguments)
                source = self._resolve_path(thread_id, source, follows_symlink=False)
        except OSError as error:
            if error.errno in _HARMLESS_ERRNOS:
                return None
            raise
        finally:
            if syscall.source or kind is OperationKind.SYMLINK:
                self._real_directories.clear()
        return FileOperation(kind, path, source, thread_id)

    def _read_path(self, thread_id: int, indexes: PathArguments, arguments: Sequence[int]) -> bytes:
        path = b""
        if indexes.path is not None:
            # The top byte of an address is a tag on Arm.
            vector = struct.pack("PN", arguments[indexes.path] & (2**56 - 1), MAX_PATH_BYTES)
            if _libc.process_vm_readv(thread_id, self._local_vector, 1, vector, 1, 0) < 0:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
            if (path := self._buffer.value).startswith(b"/"):
                return path
        descriptor = _AT_FDCWD
        if indexes.descriptor is not None:
            descriptor = ctypes.c_int(arguments[indexes.descriptor]).value
        link = b"cwd" if descriptor == _AT_FDCWD else b"fd/%d" % descriptor
        return os.readlink(b"/proc/%d/%b" % (thread_id, link)) + b"/" + path

    def _resolve_path(self, thread_id: int, path: bytes, follows_symlink: bool) -> bytes:
        process_directory = b"/proc/%d/" % thread_id
        for _ in range(MAX_SYMLINK_COUNT):
            if match := _PROCESS_LINK.fullmatch(path):
                path = os.readlink(process_directory + match[1]) + (match[2] or b"")
            if not path.startswith(b"/"):  # A pipe or a socket.
                raise OSError(errno.ENOENT, "The descriptor has no path")
            directory, _, name = path.rstrip(b"/").rpartition(b"/")
            if name in (b".", b".."):
                return _resolve_directory(process_directory, path)[0]
            if directory not in self._real_directories:
                real_directory, exists = _resolve_directory(process_directory, directory)
                if exists and real_directory == directory:
                    self._real_directories.add(directory)
                directory = real_directory
            path = directory + b"/" + name
            if not follows_symlink:
                return path
            try:
                target = os.readlink(process_directory + b"root" + path)
            except OSError:
                return path
            path = os.path.join(directory + b"/", target)
        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))


def _resolve_directory(process_directory: bytes, directory: bytes) -> tuple[bytes, bool]:
    """Return its real path, without a trailing slash, and whether it exists."""
    missing_names: list[bytes] = []
    how = struct.pack("QQQ", os.O_PATH | os.O_CLOEXEC, 0, _RESOLVE_IN_ROOT)
    root_fd = os.open(process_directory + b"root", os.O_PATH)
    try:
        while (fd := _libc.syscall(_SYS_OPENAT2, root_fd, directory or b"/", how, len(how))) < 0:
            if (error_number := ctypes.get_errno()) == errno.EAGAIN:  # It raced with a rename.
                continue
            if not directory or error_number not in (
                errno.ENOENT,
                errno.ENOTDIR,
                errno.EACCES,
                errno.ENAMETOOLONG,
            ):
                raise OSError(error_number, os.strerror(error_number))
            # Another thread may create the directory before this call executes.
            directory, _, name = directory.rpartition(b"/")
            missing_names.insert(0, name)
    finally:
        os.close(root_fd)
    try:
        resolved = os.readlink(b"/proc/self/fd/%d" % fd)
    finally:
        os.close(fd)
    if missing_names:
        resolved = os.path.normpath(os.path.join(resolved, *missing_names))
    return resolved.rstrip(b"/"), not missing_names

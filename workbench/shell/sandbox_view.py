"""The files of a running sandbox, reached through a descriptor of its root directory.

The kernel would resolve an absolute symlink against the panel's root, so it never follows one here.
"""

import ctypes
import errno
import os
import stat
import struct
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from runtime_manager.common.exceptions import ApplicationError, InvalidInputError
from workbench.filesystem import build_open_error, open_parent_directory, read_file
from workbench.shell.isolation import CAPABILITY_VERSION, call_libc

ROOT = Path("/")
KERNEL_DIRECTORIES = (Path("/proc"), Path("/dev"))
MAX_SYMLINK_COUNT = 40


@contextmanager
def suspend_capabilities() -> Iterator[None]:
    """Give this thread a command's file permissions. A panel that runs as root has more."""
    header = ctypes.create_string_buffer(struct.pack("Ii", CAPABILITY_VERSION, 0))
    saved_sets = ctypes.create_string_buffer(24)
    call_libc("capget", header, saved_sets)
    # Two words of (effective, permitted, inheritable).
    call_libc("capset", header, b"".join(bytes(4) + saved_sets.raw[i : i + 8] for i in (4, 16)))
    try:
        yield
    finally:
        call_libc("capset", header, saved_sets)


class SandboxView:
    """Its methods block. Paths are absolute, and all but `resolve_path` take resolved ones."""

    def __init__(self, root_fd: int) -> None:
        self.root_fd = root_fd
        # Not closed with the shell, because a thread may still be using it.
        weakref.finalize(self, os.close, root_fd)

    def resolve_path(self, requested_path: Path) -> Path:
        """Follow every symlink as a command would. The result need not exist."""
        path, pending_names, symlink_count = ROOT, [*reversed(requested_path.parts)], 0
        while pending_names:
            name = pending_names.pop()
            path = ROOT if name.startswith("/") else path.parent if name == ".." else path / name
            if path in KERNEL_DIRECTORIES:
                raise InvalidInputError(
                    "path_in_kernel_directory",
                    "{path} leads into {directory}, which file tools do not open. Use a command.",
                    path=requested_path,
                    directory=path,
                )
            if (target := self._read_symlink(path)) is not None:
                path, symlink_count = path.parent, symlink_count + 1
                pending_names += reversed(Path(target).parts)
            if symlink_count > MAX_SYMLINK_COUNT:
                raise InvalidInputError(
                    "symlink_loop",
                    "{path} leads through a loop of links. Use another path.",
                    path=requested_path,
                )
        return path

    def get_mode(self, path: Path) -> int:
        """`st_mode`, or 0 if `path` does not exist."""
        with (
            self._report_errors(path),
            suppress(FileNotFoundError, NotADirectoryError),
            open_parent_directory(ROOT, path, root_fd=self.root_fd) as directory_fd,
        ):
            return os.lstat(path.name or ".", dir_fd=directory_fd).st_mode
        return 0

    def read_file(self, path: Path, max_bytes: int) -> bytes:
        with self._report_errors(path):
            return (read_file(ROOT, path, max_bytes, self.root_fd) or (b"",))[0]

    def list_directory(self, path: Path) -> dict[str, bool]:
        """For each name, whether it is a directory or a symlink to one."""
        with (
            self._report_errors(path),
            open_parent_directory(ROOT, path / "child", root_fd=self.root_fd) as directory_fd,
            os.scandir(directory_fd) as entries,
        ):
            return {
                entry.name: self._leads_to_directory(path / entry.name)
                if entry.is_symlink()
                else entry.is_dir(follow_symlinks=False)
                for entry in entries
            }

    def _leads_to_directory(self, symlink: Path) -> bool:
        with suppress(ApplicationError):
            return stat.S_ISDIR(self.get_mode(self.resolve_path(symlink)))
        return False

    def _read_symlink(self, path: Path) -> str | None:
        with self._report_errors(path):
            try:
                with open_parent_directory(ROOT, path, root_fd=self.root_fd) as directory_fd:
                    return os.readlink(path.name or ".", dir_fd=directory_fd)
            except OSError as error:
                if error.errno in (errno.EINVAL, errno.ENOENT, errno.ENOTDIR):
                    return None
                raise

    @contextmanager
    def _report_errors(self, path: Path) -> Iterator[None]:
        try:
            with suspend_capabilities():
                yield
        except OSError as error:
            raise build_open_error(path, error) from None

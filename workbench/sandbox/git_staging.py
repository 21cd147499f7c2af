"""Private copies of a repository's hooks and config, which commands change in their place.

The real files stay covered by mounts at all times. Only the panel writes to them.
"""

import os
import secrets
import shutil
import stat
import threading
import weakref
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from runtime_manager.common.exceptions import ApplicationError, ToolDeniedError
from workbench.filesystem import open_parent_directory, read_file

# Inside the copy of `hooks`, so that a copy of the whole repository gets its own config.
CONFIG_COPY_NAME = ".config"
CONFIG_LINK_TARGET = f"hooks/{CONFIG_COPY_NAME}"
MAX_FILE_COUNT = 500
MAX_TOTAL_BYTES = 4 * 2**20
_ROOT = Path("/")
_CREATE_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_EXCL


class FileEntry(NamedTuple):
    content: bytes
    """For a symlink, its target."""
    is_executable: bool = False
    is_symlink: bool = False


Snapshot = dict[str, FileEntry]
"""By relative path."""


def read_snapshot(directory: Path) -> Snapshot:
    """Follows no symlink. Raises ApplicationError if `directory` exceeds the limits."""
    snapshot: Snapshot = {}
    remaining_bytes = MAX_TOTAL_BYTES
    with open_parent_directory(_ROOT, directory / "entry") as root_fd:
        for parent, directory_names, file_names, parent_fd in os.fwalk(dir_fd=root_fd):
            for name in (*directory_names, *file_names):
                with suppress(FileNotFoundError):
                    if entry := _read_entry(name, parent_fd, remaining_bytes + 1):
                        snapshot[os.path.normpath(f"{parent}/{name}")] = entry
                        remaining_bytes -= len(entry.content)
                if remaining_bytes < 0 or len(snapshot) > MAX_FILE_COUNT:
                    raise ToolDeniedError(
                        "hooks_too_large",
                        "A hook directory can hold {max_count} files and {max_megabytes} MB. "
                        "Use bash_outside_sandbox.",
                        max_count=MAX_FILE_COUNT,
                        max_megabytes=MAX_TOTAL_BYTES >> 20,
                    )
    return snapshot


def _read_entry(name: str, directory_fd: int, max_bytes: int) -> FileEntry | None:
    status = os.lstat(name, dir_fd=directory_fd)
    if stat.S_ISLNK(status.st_mode):
        return FileEntry(os.fsencode(os.readlink(name, dir_fd=directory_fd)), is_symlink=True)
    if not stat.S_ISREG(status.st_mode):
        return None
    descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory_fd)
    try:
        content = os.read(descriptor, min(status.st_size, max_bytes))
    finally:
        os.close(descriptor)
    return FileEntry(content, bool(status.st_mode & stat.S_IXUSR))


def write_entry(path: Path, entry: FileEntry | None) -> None:
    """Atomically replace `path`, or remove it if `entry` is None. Follows no symlink."""
    with open_parent_directory(_ROOT, path, create=bool(entry)) as directory_fd:
        with suppress(OSError):
            shutil.rmtree(path.name, dir_fd=directory_fd)
        if not entry:
            with suppress(FileNotFoundError):
                os.unlink(path.name, dir_fd=directory_fd)
            return
        name = f".{secrets.token_hex(8)}.lock"
        if entry.is_symlink:
            os.symlink(os.fsdecode(entry.content), name, dir_fd=directory_fd)
        else:
            mode = 0o755 if entry.is_executable else 0o644
            with open(os.open(name, _CREATE_FLAGS, mode, dir_fd=directory_fd), "wb") as file:
                file.write(entry.content)
        os.rename(name, path.name, src_dir_fd=directory_fd, dst_dir_fd=directory_fd)


class StagedDirectory:
    """A hook directory, and the copy that is mounted over it."""

    def __init__(self, directory: Path, copy_directory: Path, config_file: Path | None) -> None:
        self.directory, self.copy_directory = directory, copy_directory
        self.config_file = config_file
        self.real_paths = [directory, *filter(None, [config_file])]
        self._lock = threading.Lock()
        # An open descriptor keeps the inode number from being reused by a replacement.
        self._descriptors: dict[Path, int] = {}
        for path in self.real_paths:
            self._descriptors[path] = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            weakref.finalize(self, os.close, self._descriptors[path])
        self.baseline: Snapshot = {}
        """The copy's content when it was last synchronized."""
        self.refresh_copy()

    def are_mounts_intact(self) -> bool:
        """Replacing a file outside the sandbox detaches the mounts on it."""
        try:
            return all(
                os.path.samestat(path.lstat(), os.fstat(descriptor))
                for path, descriptor in self._descriptors.items()
            )
        except OSError:
            return False

    def read_copy(self) -> Snapshot:
        snapshot = read_snapshot(self.copy_directory)
        return {name: entry for name, entry in snapshot.items() if not name.endswith(".lock")}

    def read_original(self) -> Snapshot:
        snapshot = read_snapshot(self.directory)
        if self.config_file:
            config = read_file(_ROOT, self.config_file, MAX_TOTAL_BYTES)
            snapshot[CONFIG_COPY_NAME] = FileEntry(config[0] if config else b"")
        return {name: entry for name, entry in snapshot.items() if not name.endswith(".lock")}

    def refresh_copy(self) -> None:
        """Copy the real files that have changed, unless a command has changed them too."""
        with self._lock:
            original = self.read_original()
            if original == self.baseline:
                return
            copy = self.read_copy()
            # Removals come first, because a file can take the name of a directory.
            names = list_changed_names(self.baseline, original)
            for name in sorted(names, key=original.__contains__):
                if copy.get(name) == self.baseline.get(name):
                    write_entry(self.copy_directory / name, original.get(name))
                    self._set_baseline(name, original.get(name))

    def mark_synchronized(self, name: str, entry: FileEntry | None) -> None:
        """The next refresh replaces `entry` in the copy, if the real file differs from it."""
        with self._lock:
            self._set_baseline(name, entry)

    def reset_copy(self) -> None:
        """Discard all changes. For a copy that cannot be read."""
        with self._lock, suppress(OSError, ApplicationError):
            self.copy_directory.chmod(0o700)
            for path in self.copy_directory.iterdir():
                write_entry(path, None)
            self.baseline = {}
        self.refresh_copy()

    def write_config(self, expected_content: bytes, content: bytes) -> None:
        """Write in place, because a rename would detach the mounts that protect the file."""
        assert self.config_file
        with open_parent_directory(_ROOT, self.config_file) as directory_fd:
            os.close(os.open("config.lock", _CREATE_FLAGS, 0o600, dir_fd=directory_fd))
            try:
                descriptor = os.open("config", os.O_RDWR | os.O_NOFOLLOW, dir_fd=directory_fd)
                with open(descriptor, "r+b", buffering=0) as file:
                    if not self.are_mounts_intact() or file.readall() != expected_content:
                        raise ToolDeniedError(
                            "git_config_changed", "It has changed meanwhile. Run the command again."
                        )
                    # Padded, so that a crash before the truncation leaves none of the old content.
                    os.pwrite(descriptor, content.ljust(len(expected_content), b"\n"), 0)
                    file.truncate(len(content))
            finally:
                os.unlink("config.lock", dir_fd=directory_fd)

    def _set_baseline(self, name: str, entry: FileEntry | None) -> None:
        others = {key: value for key, value in self.baseline.items() if key != name}
        self.baseline = others | ({name: entry} if entry else {})


def list_changed_names(before: Snapshot, after: Snapshot) -> list[str]:
    return sorted(name for name in before | after if before.get(name) != after.get(name))

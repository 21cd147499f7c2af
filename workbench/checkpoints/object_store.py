"""Stores a project's file versions as Git objects in the panel's data directory."""

import errno
import hashlib
import io
import os
import stat
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from runtime_manager.common.atomic_files import ensure_private_directory
from runtime_manager.common.config import get_config
from runtime_manager.common.exceptions import UnavailableError
from workbench.filesystem import open_parent_directory
from workbench.models.changes import ABSENT_VERSION, EXCLUDED_MODE, Version

if TYPE_CHECKING:
    from dulwich.object_store import DiskObjectStore
    from dulwich.objects import ShaFile

# A larger file is streamed, stored uncompressed, and not compared line by line.
MAX_SMALL_BLOB_BYTES = 2 * 2**20
LARGE_BLOB_SUFFIX = ".raw"
CHUNK_BYTES = 2**20
DISK_BLOCK_BYTES = 4096

UNREADABLE_VERSION = Version(EXCLUDED_MODE, "f" * 40)


class Persistence(Enum):
    """Which files are stored when they are read. The others are only hashed."""

    NONE = auto()
    SMALL = auto()
    ALL = auto()


def format_path(path: bytes) -> str:
    return bytes(path).decode(errors="backslashreplace")


@dataclass(eq=False)
class ObjectStore:
    directory: Path
    lock: threading.RLock = field(default_factory=threading.RLock)
    """Held from writing objects until the database references them, and while pruning."""
    _used_bytes: int | None = None

    @cached_property
    def _objects(self) -> DiskObjectStore:
        from dulwich.object_store import DiskObjectStore  # A read-only panel never loads it.

        ensure_private_directory(self.directory / "pack")
        return DiskObjectStore(self.directory, loose_compression_level=1)

    def _get_object_path(self, object_id: str) -> str:
        return f"{self.directory}/{object_id[:2]}/{object_id[2:]}"

    @property
    def _max_bytes(self) -> float:
        """Twice the limit, which pruning restores after each run."""
        return get_config().checkpoint_mb * 2**20 * 2

    def _require_space(self, size: int) -> None:
        if self.used_bytes + size > self._max_bytes:
            raise UnavailableError(
                "checkpoint_store_full", "its store is full (see PILOTHOUSE_CHECKPOINT_MB)"
            )

    def _add_object(self, git_object: ShaFile) -> str:
        object_id = git_object.id.decode()
        if not os.path.exists(object_path := self._get_object_path(object_id)):
            self._require_space(0)
            with suppress(FileNotFoundError):  # A stale lock file of a killed process.
                os.unlink(object_path + ".lock")
            self._objects.add_object(git_object)
            self._used_bytes = self.used_bytes + _get_disk_usage(os.stat(object_path))
        return object_id

    def _add_large_blob(self, file: BinaryIO, size: int, persist: bool) -> str:
        object_id = _hash_file(file, size)
        if not persist or os.path.exists(self._get_object_path(object_id) + LARGE_BLOB_SUFFIX):
            return object_id
        self._require_space(size)
        # Garbage collection removes it from there if the panel is killed.
        temporary_path = ensure_private_directory(self.directory / object_id[:2]) / "incomplete"
        try:
            with temporary_path.open("wb") as copy:
                object_id = _hash_file(file, size, copy)  # Another program may be writing it.
            ensure_private_directory(self.directory / object_id[:2])
            temporary_path.rename(self._get_object_path(object_id) + LARGE_BLOB_SUFFIX)
        finally:
            temporary_path.unlink(missing_ok=True)
        self._used_bytes = self.used_bytes + size
        return object_id

    def add_blob(self, content: bytes, persist: bool = True) -> str:
        from dulwich.objects import Blob

        blob = Blob.from_string(content)
        return self._add_object(blob) if persist else blob.id.decode()

    def add_tree(self, entries: dict[bytes, Version]) -> str:
        from dulwich.objects import ObjectID, Tree

        tree = Tree()
        for name, version in entries.items():
            tree[name] = (version.mode, ObjectID(version.blob.encode()))
        return self._add_object(tree)

    def _read_object(self, object_id: str) -> ShaFile:
        from dulwich.objects import ObjectID

        try:
            return self._objects[ObjectID(object_id.encode())]
        except KeyError:
            raise UnavailableError(
                "version_expired",
                "That version is no longer kept, so it cannot be shown or restored.",
            ) from None

    def open_blob(self, version: Version) -> BinaryIO:
        if not version.blob or version.is_directory or version.is_excluded:
            return io.BytesIO()
        with suppress(FileNotFoundError):
            return open(self._get_object_path(version.blob) + LARGE_BLOB_SUFFIX, "rb")
        return io.BytesIO(self._read_object(version.blob).as_raw_string())

    def read_blob(self, version: Version) -> bytes:
        with self.open_blob(version) as file:
            return file.read()

    def read_small_blob(self, version: Version) -> bytes | None:
        """None if `version` is large or was only hashed."""
        with suppress(UnavailableError), self.open_blob(version) as file:
            content = file.read(MAX_SMALL_BLOB_BYTES + 1)
            return content if len(content) <= MAX_SMALL_BLOB_BYTES else None
        return None

    @lru_cache(maxsize=64)  # noqa: B019 (A store lives as long as the process.)
    def read_tree(self, tree: str) -> Mapping[bytes, Version]:
        from dulwich.objects import Tree

        tree_object = self._read_object(tree)
        assert isinstance(tree_object, Tree)
        return {name: Version(mode, blob.decode()) for name, mode, blob in tree_object.iteritems()}

    def find_reachable(self, tree: str) -> Iterator[str]:
        yield tree
        for version in self.read_tree(tree).values():
            yield from self.find_reachable(version.blob) if version.is_directory else [version.blob]

    @property
    def used_bytes(self) -> int:
        if self._used_bytes is None:
            self._used_bytes = sum(
                _get_disk_usage(file.stat()) for file in self.directory.glob("??/*")
            )
        return self._used_bytes

    def collect_garbage(self, reachable_ids: set[str]) -> None:
        for file in self.directory.glob("??/*"):
            if file.parent.name + file.name.removesuffix(LARGE_BLOB_SUFFIX) not in reachable_ids:
                file.unlink()
        self._used_bytes = None

    def read_directory_entry(
        self, directory_fd: int, name: str, persistence: Persistence, max_bytes: float
    ) -> Version:
        """Read the entry `name` without following symlinks."""
        file_stat = os.stat(name, dir_fd=directory_fd, follow_symlinks=False)
        mode, size, persist = file_stat.st_mode, file_stat.st_size, persistence != Persistence.NONE
        if stat.S_ISDIR(mode):
            return Version(mode)
        if stat.S_ISLNK(mode):
            target = os.fsencode(os.readlink(name, dir_fd=directory_fd))
            return Version(stat.S_IFLNK, self.add_blob(target, persist))
        if stat.S_ISREG(mode) and size <= max_bytes:
            with suppress(PermissionError):
                flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
                with open(os.open(name, flags, dir_fd=directory_fd), "rb") as file:
                    if size <= MAX_SMALL_BLOB_BYTES:
                        return Version(mode, self.add_blob(file.read(size + 1) or b"", persist))
                    blob = self._add_large_blob(file, size, persistence == Persistence.ALL)
                    return Version(mode, blob)
        # A pseudo-hash of size and mtime, so that a change is detected without the content.
        return Version(EXCLUDED_MODE, f"{size:020x}{abs(file_stat.st_mtime_ns):020x}")

    def read_version(
        self, project_directory: Path, path: bytes, persistence: Persistence
    ) -> Version:
        absolute_path = project_directory / os.fsdecode(bytes(path))
        try:
            with open_parent_directory(project_directory, absolute_path) as directory_fd:
                return self.read_directory_entry(
                    directory_fd, absolute_path.name, persistence, self._max_bytes
                )
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG):
                return ABSENT_VERSION
            if error.errno == errno.EACCES:
                return UNREADABLE_VERSION
            raise

    def try_store_version(
        self, project_directory: Path, path: bytes, persistence: Persistence = Persistence.ALL
    ) -> Version:
        """Like `read_version`, but it only hashes the file if the store or the disk is full."""
        try:
            return self.read_version(project_directory, path, persistence)
        except UnavailableError, OSError:
            return self.read_version(project_directory, path, Persistence.NONE)


def _hash_file(file: BinaryIO, size: int, copy: BinaryIO | None = None) -> str:
    """Git's blob id of the first `size` bytes, which are also written to `copy`."""
    digest = hashlib.sha1(b"blob %d\0" % size, usedforsecurity=False)
    file.seek(0)
    while chunk := file.read(min(CHUNK_BYTES, size - file.tell())):
        digest.update(chunk)
        if copy:
            copy.write(chunk)
    return digest.hexdigest()


def _get_disk_usage(file_stat: os.stat_result) -> int:
    return -(-file_stat.st_size // DISK_BLOCK_BYTES) * DISK_BLOCK_BYTES


_stores: dict[Path, ObjectStore] = {}


def get_object_store(project_id: int) -> ObjectStore:
    directory = get_config().data_dir / "checkpoints" / str(project_id)
    return _stores.setdefault(directory, ObjectStore(directory))

"""Keeps a current list of a project's files with certain names, without walking it each time."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

if sys.platform == "linux":
    from inotify_simple import INotify, flags

_SKIPPED_DIRECTORY_NAMES = frozenset(
    ("node_modules", "site-packages", "__pycache__", ".mypy_cache", ".ruff_cache")
)
_SKIPPED_GIT_DIRECTORY_NAMES = frozenset(("objects", "refs", "logs", "lfs"))
# Watches count against a limit that the user's editor shares. Small trees are cheap to poll.
MIN_WATCHED_DIRECTORIES, MAX_WATCHED_DIRECTORIES = 200, 10_000
TIMESTAMP_RESOLUTION_NS = 50_000_000

type FileVersion = tuple[int, int, int]


def get_file_version(path: str) -> FileVersion | None:
    """None if `path` is missing, or so new that another change could have the same timestamp."""
    with suppress(OSError):
        status = os.stat(path)
        if abs(time.time_ns() - status.st_ctime_ns) > TIMESTAMP_RESOLUTION_NS:
            return status.st_ino, status.st_ctime_ns, status.st_size
    return None


@dataclass
class _Directory:
    version: FileVersion | None
    child_inodes: dict[str, int]
    """Of the subdirectories, by path."""
    watch: int | None


class FileFinder:
    """Uses inotify for a large tree, and otherwise each directory's ctime. Not thread-safe.

    Paths are relative to `root`. That of a directory ends with "/", or is "" for `root`.
    """

    def __init__(self, root: str, is_match: Callable[[str], bool]) -> None:
        self._root, self._is_match = root, is_match
        self._directories: dict[str, _Directory] = {}
        self._matches: dict[str, list[str]] = {}
        self._polled_paths = {""}
        self._watched_paths: dict[int, str] = {}
        self._inotify: INotify | None = None

    def list_files(self, poll_all: bool = False) -> list[str]:
        """`poll_all` also finds changes that inotify omits, as on a network file system."""
        changed_paths = set()
        if self._inotify:
            for event in self._inotify.read(timeout=0):
                poll_all |= bool(event.mask & flags.Q_OVERFLOW)
                if event.wd in self._watched_paths:
                    changed_paths.add(self._watched_paths[event.wd])
        for path in {"", *self._directories} if poll_all else self._polled_paths:
            version = get_file_version(f"{self._root}/{path}")
            if not version or version != getattr(self._directories.get(path), "version", None):
                changed_paths.add(path)
        for path in sorted(changed_paths):
            if not path or path in self._directories:
                self._scan_tree(path)
        return [file for files in self._matches.values() for file in files]

    def _scan_tree(self, top_path: str) -> None:
        pending_paths = [top_path]
        while pending_paths:
            path = pending_paths.pop()
            previous = self._directories.get(path)
            old_inodes = previous.child_inodes if previous else {}
            new_inodes = self._scan_directory(path)
            for child_path, _ in old_inodes.items() - new_inodes.items():
                self._remove_tree(child_path)
            pending_paths += [child for child in new_inodes if child not in self._directories]

    def _scan_directory(self, path: str) -> dict[str, int]:
        absolute_path = f"{self._root}/{path}"
        # The watch and the version come first, so that a change during the scan is seen later.
        directory = _Directory(get_file_version(absolute_path), {}, self._add_watch(path))
        is_in_git_directory, matches = "/.git/" in f"/{path}", []
        with suppress(OSError), os.scandir(absolute_path) as entries:
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False):
                    if self._is_match(path + entry.name):
                        matches.append(path + entry.name)
                elif entry.name not in _SKIPPED_DIRECTORY_NAMES and not (
                    is_in_git_directory and entry.name in _SKIPPED_GIT_DIRECTORY_NAMES
                ):
                    directory.child_inodes[f"{path}{entry.name}/"] = entry.inode()
        if (previous := self._directories.get(path)) and previous.watch != directory.watch:
            self._remove_watch(path, previous.watch)
        self._directories[path] = directory
        self._matches.pop(path, None)
        if matches:
            self._matches[path] = matches
        if directory.watch is None:
            self._polled_paths.add(path)
        else:
            self._polled_paths.discard(path)
        return directory.child_inodes

    def _add_watch(self, path: str) -> int | None:
        is_in_range = MIN_WATCHED_DIRECTORIES <= len(self._directories) < MAX_WATCHED_DIRECTORIES
        if sys.platform == "linux" and path and is_in_range:
            with suppress(OSError):
                self._inotify = self._inotify or INotify()
                mask = flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO
                watch: int = self._inotify.add_watch(f"{self._root}/{path}", mask | flags.ONLYDIR)
                self._watched_paths[watch] = path
                return watch
        return None

    def _remove_tree(self, top_path: str) -> None:
        pending_paths = [top_path]
        while pending_paths:
            path = pending_paths.pop()
            if not (directory := self._directories.pop(path, None)):
                continue
            pending_paths += directory.child_inodes
            self._matches.pop(path, None)
            self._polled_paths.discard(path)
            self._remove_watch(path, directory.watch)

    def _remove_watch(self, path: str, watch: int | None) -> None:
        # A renamed directory keeps its watch, which may have its new path by now.
        if self._inotify and watch and self._watched_paths.get(watch) == path:
            del self._watched_paths[watch]
            with suppress(OSError):
                self._inotify.rm_watch(watch)

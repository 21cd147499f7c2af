"""Incremental scans of a project's tree, for commands that the journal does not cover.

A file is read again only if its stat data changed.
"""

import os
import stat
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from pathspec import GitIgnoreSpec

from runtime_manager.common.config import get_config
from runtime_manager.common.exceptions import ApplicationError, UnavailableError
from workbench.checkpoints.caches import is_cache_directory
from workbench.checkpoints.object_store import UNREADABLE_VERSION, ObjectStore, Persistence
from workbench.filesystem import read_file
from workbench.models.changes import ABSENT_VERSION, EXCLUDED_MODE, Change, Version

IGNORED_VERSION = Version(EXCLUDED_MODE, "0" * 40)
"""A cache, whose changes are not detected."""
# Ignored files and `.git` can be huge. Past this share of the store, only their changes are noted.
IGNORED_FILES_SHARE = 0.125
MAX_FILE_COUNT = 300_000
MAX_DEPTH = 200
MAX_IGNORE_FILE_BYTES = 2**20
# Matching a pattern with more can take exponential time.
MAX_PATTERN_WILDCARDS = 7
# Used in place of stat data, which does not change with a directory's descendants.
DIRECTORY_CACHE_KEY = "directory"
# A file can change twice within one timestamp tick of its file system, with identical stat data.
FINE_TICK_NS, COARSE_TICK_NS = 20_000_000, 2_000_000_000

IgnoreRules = tuple[tuple[str, bytes], ...]
"""The ignore files that apply to a directory, each as (path prefix, content)."""


def _get_timestamp_resolution(file_stat: os.stat_result) -> int:
    return FINE_TICK_NS if file_stat.st_ctime_ns % 10**9 else COARSE_TICK_NS


@lru_cache(maxsize=256)
def _parse_ignore_file(content: bytes) -> GitIgnoreSpec:
    valid_lines = []
    for line in os.fsdecode(content).removeprefix("\ufeff").splitlines():
        with suppress(ValueError):  # Git skips a malformed pattern too.
            GitIgnoreSpec.from_lines([line])
            if line.count("*") <= MAX_PATTERN_WILDCARDS:
                valid_lines.append(line)
    return GitIgnoreSpec.from_lines(valid_lines)


def _is_ignored(rules: IgnoreRules, path: str) -> bool:
    for prefix, content in reversed(rules):
        is_ignored = _parse_ignore_file(content).check_file(path[len(prefix) :]).include
        if is_ignored is not None:
            return is_ignored
    return False


@dataclass
class _DirectoryCache:
    entries: dict[str, tuple[object, Version]] = field(default_factory=dict)
    """Maps each name to its cache key and the version that was read under that key."""
    children: dict[str, _DirectoryCache] = field(default_factory=dict)
    tree: str = ""


class Scanner:
    def __init__(self, store: ObjectStore, project_directory: Path) -> None:
        self._store, self._project_directory = store, project_directory
        self._root = _DirectoryCache()
        self._hidden_paths: set[str] = set()
        self._file_count = self._byte_count = self._ignored_byte_count = self._started_at_ns = 0

    @property
    def last_tree(self) -> str:
        return self._root.tree

    def clear_cache(self) -> None:
        self._root = _DirectoryCache()

    def scan(self, hidden_paths: Collection[Path] = ()) -> str:
        """Return the root tree's id. The caller holds the store's lock.

        The message of an error is a clause, which callers insert after "because".
        """
        relative_paths = {
            str(path.relative_to(self._project_directory))
            for path in hidden_paths
            if self._project_directory in path.parents
        }
        if relative_paths != self._hidden_paths:
            self._hidden_paths, self._root = relative_paths, _DirectoryCache()
        self._file_count = self._byte_count = self._ignored_byte_count = 0
        self._started_at_ns = time.time_ns()
        try:
            root_fd = os.open(self._project_directory, os.O_RDONLY | os.O_DIRECTORY)
            rules = (("", b".git"), *self._read_ignore_rules("", ".git/info/exclude"))
            return self._scan_directory(root_fd, "", self._root, rules)
        except BaseException:
            self.clear_cache()
            raise

    def _read_ignore_rules(self, prefix: str, name: str) -> IgnoreRules:
        with suppress(ApplicationError):
            if result := read_file(
                self._project_directory,
                self._project_directory / prefix / name,
                MAX_IGNORE_FILE_BYTES,
            ):
                return ((prefix, result[0]),)
        return ()

    def _scan_directory(
        self, directory_fd: int, prefix: str, cache: _DirectoryCache, rules: IgnoreRules
    ) -> str:
        try:
            with os.scandir(directory_fd) as iterator:
                entries = {entry.name: entry for entry in iterator}
            self._file_count += len(entries)
            if self._file_count > MAX_FILE_COUNT or prefix.count("/") > MAX_DEPTH:
                raise UnavailableError(
                    "project_too_many_files",
                    "the project has over {max_count:,} files, or is too deep",
                    max_count=MAX_FILE_COUNT,
                )
            rules += (
                self._read_ignore_rules(prefix, ".gitignore") if ".gitignore" in entries else ()
            )
            cached_entries = cache.entries
            new_entries, children = {}, {}
            is_unchanged = bool(cache.tree) and len(cached_entries) == len(entries)
            for name, entry in entries.items():
                try:
                    file_stat = entry.stat(follow_symlinks=False)
                    cached = cached_entries.get(name)
                    cache_key = (file_stat.st_ino, file_stat.st_ctime_ns, file_stat.st_size)
                    if cached and cached[0] == cache_key:
                        new_entries[name] = cached
                        continue
                    if not stat.S_ISDIR(file_stat.st_mode):
                        new_entries[name] = self._scan_file(
                            directory_fd, prefix, name, file_stat, rules
                        )
                    elif cached == (DIRECTORY_CACHE_KEY, IGNORED_VERSION) or (
                        not (cached and cached[0] == DIRECTORY_CACHE_KEY)
                        and is_cache_directory(self._project_directory, prefix + name)
                    ):
                        new_entries[name] = (DIRECTORY_CACHE_KEY, IGNORED_VERSION)
                    else:
                        children[name] = cache.children.get(name) or _DirectoryCache()
                        flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
                        child_fd = os.open(name, flags, dir_fd=directory_fd)
                        tree = self._scan_directory(
                            child_fd, f"{prefix}{name}/", children[name], rules
                        )
                        new_entries[name] = (DIRECTORY_CACHE_KEY, Version(file_stat.st_mode, tree))
                except FileNotFoundError, NotADirectoryError:  # Removed during the scan.
                    is_unchanged = False
                    continue
                except PermissionError:
                    new_entries[name] = (None, UNREADABLE_VERSION)
                is_unchanged = (
                    is_unchanged
                    and name in cached_entries
                    and cached_entries[name][1] == new_entries[name][1]
                )
        finally:
            os.close(directory_fd)
        if not is_unchanged:
            versions = {os.fsencode(name): version for name, (_, version) in new_entries.items()}
            cache.tree = self._store.add_tree(versions)
        cache.entries, cache.children = new_entries, children
        return cache.tree

    def _scan_file(
        self,
        directory_fd: int,
        prefix: str,
        name: str,
        file_stat: os.stat_result,
        rules: IgnoreRules,
    ) -> tuple[object, Version]:
        resolution_ns = _get_timestamp_resolution(file_stat)
        is_cacheable = file_stat.st_ctime_ns < self._started_at_ns - resolution_ns
        cache_key = (
            (file_stat.st_ino, file_stat.st_ctime_ns, file_stat.st_size) if is_cacheable else None
        )
        if prefix + name in self._hidden_paths or stat.S_ISSOCK(file_stat.st_mode):
            return cache_key, UNREADABLE_VERSION
        config, is_ignored = get_config(), _is_ignored(rules, prefix + name)
        max_bytes = config.checkpoint_file_mb * 2**20
        if is_ignored:
            budget_bytes = config.checkpoint_mb * 2**20 * IGNORED_FILES_SHARE
            max_bytes = min(max_bytes, budget_bytes - self._ignored_byte_count)
        version = self._store.read_directory_entry(directory_fd, name, Persistence.ALL, max_bytes)
        if version.is_directory:
            raise FileNotFoundError(name)
        stored_bytes = 0 if version.is_excluded else file_stat.st_size
        self._byte_count += stored_bytes
        self._ignored_byte_count += stored_bytes * is_ignored
        if self._byte_count > get_config().checkpoint_mb * 2**20:
            raise UnavailableError(
                "project_too_large",
                "the project is over {max_mb:g} MB (PILOTHOUSE_CHECKPOINT_MB)",
                max_mb=get_config().checkpoint_mb,
            )
        return cache_key, version


# An LRU cache. It is small, because a scanner holds the stat data of every file of its project.
_scanners: dict[tuple[Path, Path], Scanner] = {}
MAX_CACHED_SCANNERS = 8


def get_scanner(store: ObjectStore, project_directory: Path) -> Scanner:
    scanner = _scanners.pop((store.directory, project_directory), None) or Scanner(
        store, project_directory
    )
    _scanners[store.directory, project_directory] = scanner
    for key in list(_scanners)[:-MAX_CACHED_SCANNERS]:
        _scanners.pop(key, None)
    return scanner


def _strip_tree_id(version: Version) -> Version:
    return Version(version.mode) if version.is_directory else version


def _diff_trees(
    store: ObjectStore, old: Version, new: Version, path: bytes = b""
) -> Iterator[tuple[bytes, Version, Version]]:
    """Yield (path, old version, new version) for each path that differs.

    The files of a directory that `new` excludes are compared with that excluded version.
    """
    if path and _strip_tree_id(old) != _strip_tree_id(new):
        yield path, _strip_tree_id(old), _strip_tree_id(new)
    if old.is_excluded or (old.blob == new.blob and old.is_directory and new.is_directory):
        return
    old_entries = store.read_tree(old.blob) if old.is_directory else {}
    new_entries = store.read_tree(new.blob) if new.is_directory else {}
    default_version = new if new.is_excluded else ABSENT_VERSION
    for name in sorted(old_entries.keys() | new_entries.keys()):
        if old_entries.get(name) != new_entries.get(name):
            child_path = path + b"/" * bool(path) + name
            yield from _diff_trees(
                store,
                old_entries.get(name, ABSENT_VERSION),
                new_entries.get(name, default_version),
                child_path,
            )


def list_scan_changes(store: ObjectStore, old_tree: str, new_tree: str) -> Iterator[Change]:
    old_root, new_root = Version(stat.S_IFDIR, old_tree), Version(stat.S_IFDIR, new_tree)
    for path, old, new in _diff_trees(store, old_root, new_root):
        if IGNORED_VERSION not in (old, new):
            change = Change(path=path)
            (change.old_mode, change.old_blob), (change.new_mode, change.new_blob) = old, new
            yield change


def list_caches(store: ObjectStore, tree: str, prefix: bytes = b"") -> Iterator[bytes]:
    for name, version in store.read_tree(tree).items():
        if version == IGNORED_VERSION:
            yield prefix + name
        elif version.is_directory:
            yield from list_caches(store, version.blob, prefix + name + b"/")

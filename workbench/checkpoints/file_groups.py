"""Finds the files that an undo must restore together: renamed files and SQLite databases."""

import os
import re
from collections import defaultdict
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

from workbench.checkpoints.summary import NetFileChange

_EMPTY_BLOB = "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"
_SQLITE_SIDECAR = re.compile(rb"(.*[^/])-(?:wal|shm)|(.*\.\w+)-journal", re.DOTALL)


def get_database_path(path: bytes) -> bytes:
    """The database that `path` is a sidecar file of, or else `path` itself."""
    match = _SQLITE_SIDECAR.fullmatch(path)
    return match[1] or match[2] if match else path


def has_unrecorded_wal(
    project_directory: Path, path: bytes, recorded_paths: Container[bytes]
) -> bool:
    """Whether `path` has commits in a write-ahead log that would corrupt an older version."""
    if (wal_path := path + b"-wal") not in recorded_paths:
        with suppress(OSError):
            return os.lstat(project_directory / os.fsdecode(wal_path)).st_size > 0
    return False


def find_rename_sources(net_changes: list[NetFileChange]) -> dict[bytes, bytes]:
    """Maps a file to the removed one that it came from, by a rename or by its content."""
    changes_by_path = {change.path: change for change in net_changes}
    removed_paths = {
        change.path: change for change in net_changes if change.removed_blob and not change.new.mode
    }
    paths_by_blob = defaultdict(list)
    for path, change in removed_paths.items():
        paths_by_blob[change.removed_blob].append(path)
    sources = {}
    for change in net_changes:
        if not change.new.blob:
            continue
        source, visited_paths = change.renamed_from, set()
        while source not in visited_paths and (link := changes_by_path.get(source)):
            if link.old.mode or not link.renamed_from:
                break
            visited_paths.add(source)
            source = link.renamed_from
        if source in removed_paths:
            sources[change.path] = source
        elif change.new.blob != _EMPTY_BLOB and (paths := paths_by_blob.get(change.new.blob)):
            sources[change.path] = paths.pop()
    return sources

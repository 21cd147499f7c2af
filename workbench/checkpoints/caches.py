"""Recognizes regenerable caches, which are the only directories that checkpoints leave out."""

import os
from contextlib import suppress
from pathlib import Path

from runtime_manager.common.exceptions import ApplicationError
from workbench.filesystem import read_file

CACHE_DIRECTORY_NAMES = frozenset(
    ("node_modules", "__pycache__", ".venv", ".mypy_cache", ".pytest_cache", ".ruff_cache")
)
# Cargo, uv, tox and others mark their directories. See https://bford.info/cachedir/.
CACHE_TAG_NAME, CACHE_TAG_SIGNATURE = "CACHEDIR.TAG", b"Signature: 8a477f597d28d172789f06886806bc55"


def is_cache_directory(project_directory: Path, relative_path: str) -> bool:
    if os.path.basename(relative_path) in CACHE_DIRECTORY_NAMES:
        return True
    tag_file = f"{project_directory}/{relative_path}/{CACHE_TAG_NAME}"
    with suppress(ApplicationError):
        if os.access(tag_file, os.F_OK) and (
            result := read_file(project_directory, Path(tag_file), len(CACHE_TAG_SIGNATURE))
        ):
            return result[0] == CACHE_TAG_SIGNATURE
    return False


class CacheFinder:
    """Remembers each directory's verdict, because removing a cache removes its tag midway."""

    def __init__(self, project_directory: Path) -> None:
        self._project_directory = project_directory
        self._cache_roots: dict[bytes, bytes] = {b"": b""}

    def find_cache_root(self, path: bytes) -> bytes:
        """The outermost cache that is or contains the relative `path`, or b""."""
        directory, _, name = path.rpartition(b"/")
        if root := self._find_directory_root(directory):
            return root
        if os.fsdecode(name) in CACHE_DIRECTORY_NAMES:
            absolute_path = self._project_directory / os.fsdecode(path)
            return b"" if os.path.islink(absolute_path) or os.path.isfile(absolute_path) else path
        if name == CACHE_TAG_NAME.encode() and directory and self._is_new_directory(directory):
            self._cache_roots[directory] = directory
            return directory
        return b""

    def _is_new_directory(self, directory: bytes) -> bool:
        try:
            return not os.listdir(self._project_directory / os.fsdecode(directory))
        except OSError as error:
            return isinstance(error, FileNotFoundError)

    def _find_directory_root(self, directory: bytes) -> bytes:
        unknown_directories = []
        while (root := self._cache_roots.get(directory)) is None:
            unknown_directories.append(directory)
            directory = directory.rpartition(b"/")[0]
        for directory in reversed(unknown_directories):
            if not root and is_cache_directory(self._project_directory, os.fsdecode(directory)):
                root = directory
            self._cache_roots[directory] = root
        return root

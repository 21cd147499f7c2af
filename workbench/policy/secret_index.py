"""The secret values of each project, kept in memory and shared by its sessions."""

import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from runtime_manager.common.exceptions import ApplicationError
from workbench.filesystem import read_file
from workbench.policy.file_finder import FileFinder, FileVersion, get_file_version
from workbench.policy.rules import matches_path_pattern
from workbench.policy.secret_detection import Secret, find_secrets_in_file
from workbench.policy.secret_files import is_secret_path, may_contain_secrets
from workbench.policy.secret_masker import SecretMasker
from workbench.sandbox.git_protection import find_shared_repository

MAX_PARSED_BYTES = 20 * 2**20
MAX_CACHED_TREES = 16
_GIT_CONFIG_PATH = ".git/config"


@lru_cache(maxsize=MAX_CACHED_TREES)
def _get_file_finder(project: Path) -> FileFinder:
    """An evicted finder's watches are released when it is garbage-collected."""
    return FileFinder(str(project), may_contain_secrets)


class SecretIndex:
    """Its methods block, and are thread-safe."""

    def __init__(self, project: Path) -> None:
        self._project = project
        self._lock = threading.RLock()
        self._versions: dict[str, FileVersion | None] = {}
        self._source_paths: dict[Secret, set[str]] = {}
        """Never shrinks: a value stays secret after its file is changed, renamed or deleted."""
        self._maskers: dict[tuple[str, ...], SecretMasker] = {}
        self.has_been_refreshed = False

    def refresh(self, linkable_directories: Sequence[Path] = (), poll_all: bool = False) -> None:
        """Read new and changed files.

        A symlink is followed into the project and into `linkable_directories`.
        """
        with self._lock:
            paths = sorted(_get_file_finder(self._project).list_files(poll_all))
            locations = {path: f"{self._project}/{path}" for path in paths}
            roots = [self._project, *linkable_directories]
            if _GIT_CONFIG_PATH not in locations and (
                repository := find_shared_repository(self._project)
            ):
                locations[_GIT_CONFIG_PATH] = f"{repository}/config"
                roots.append(repository)
            versions = {path: get_file_version(location) for path, location in locations.items()}
            for path, version in versions.items():
                if not version or version != self._versions.get(path):
                    self._read_secrets(path, Path(os.path.realpath(locations[path])), roots)
            self._versions, self.has_been_refreshed = versions, True

    def add_content(self, relative_path: str, content: bytes) -> None:
        with self._lock:
            for secret in find_secrets_in_file(relative_path, content):
                if relative_path not in (paths := self._source_paths.setdefault(secret, set())):
                    paths.add(relative_path)
                    self._maskers.clear()

    def list_secret_paths(self) -> list[str]:
        return [path for path in self._versions if is_secret_path(path)]

    def get_masker(self, visible_patterns: tuple[str, ...] = ()) -> SecretMasker:
        """The masker skips the values of files that match one of `visible_patterns`."""
        with self._lock:
            if visible_patterns not in self._maskers:
                visible_values = {
                    secret.value
                    for secret, paths in self._source_paths.items()
                    for pattern in visible_patterns
                    if any(matches_path_pattern(pattern, path) for path in paths)
                }
                self._maskers[visible_patterns] = SecretMasker(self._source_paths, visible_values)
            return self._maskers[visible_patterns]

    def _read_secrets(self, relative_path: str, real_path: Path, roots: Sequence[Path]) -> None:
        root = next(filter(real_path.is_relative_to, roots), None)
        with suppress(ApplicationError, OSError):
            if root and (read_result := read_file(root, real_path, MAX_PARSED_BYTES)):
                self.add_content(relative_path, read_result[0])


_indexes: dict[Path, SecretIndex] = {}


def get_secret_index(project: Path) -> SecretIndex:
    return _indexes.setdefault(project, SecretIndex(project))


def mask_project_texts(project: Path, texts: Sequence[str]) -> list[str]:
    """Mask text that no tool has output, such as file names and commit subjects. It blocks."""
    index = get_secret_index(project)
    if not index.has_been_refreshed:
        index.refresh()
    return list(map(index.get_masker().mask_text, texts))

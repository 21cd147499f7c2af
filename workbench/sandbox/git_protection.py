"""Prevents sandboxed commands from creating hooks or config that the user's own Git would execute.

Existing Git control files are mounted read-only, or covered by a private copy. New ones cannot be,
so they are quarantined by renaming after the command.
"""

import asyncio
import os
import re
import secrets
import subprocess
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from runtime_manager.common.exceptions import ApplicationError
from workbench.git import run_git_config
from workbench.sandbox.git_staging import CONFIG_LINK_TARGET, StagedDirectory

MAX_PATH_FILE_BYTES = 5000
MAX_STAGED_DIRECTORIES = 32
# Each of these makes Git execute a program, or read its config from another path.
_CONTROL_FILE_NAMES = ("config", "hooks", "config.worktree", "commondir")
_SAFE_CONFIG_KEY = re.compile(
    r"core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|symlinks|autocrlf"
    r"|precomposeunicode|eol|sparsecheckout)|extensions\.(objectformat|refstorage)"
    r"|user\.(name|email)|remote\..+\.(url|fetch|tagopt|promisor|partialclonefilter)"
    r"|branch\..+\.(remote|merge|rebase)|submodule\..+\.(url|active)|init\.defaultbranch"
)


def _get_file_id(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        status = path.lstat()
        return status.st_dev, status.st_ino
    return None


def _get_file_version(path: Path) -> tuple[int, int] | None:
    """Includes ctime, because a file that is replaced twice often reuses its inode number."""
    with suppress(OSError):
        status = path.lstat()
        return status.st_ino, status.st_ctime_ns
    return None


def _read_path_file(file: Path, prefix: str = "") -> Path | None:
    if not file.is_file():
        return None
    with file.open("rb") as stream:
        content = os.fsdecode(stream.read(MAX_PATH_FILE_BYTES)).removeprefix(prefix).rstrip("\r\n")
    return None if "\0" in content else Path(os.path.realpath(file.parent / content))


def resolve_git_directory(marker: Path) -> Path | None:
    """Return the Git directory of `marker`, which is a `.git` directory or file."""
    return marker.resolve() if marker.is_dir() else _read_path_file(marker, "gitdir: ")


def find_shared_repository(project: Path) -> Path | None:
    """Return a linked worktree's main repository, if that also refers to the worktree."""
    git_directory = resolve_git_directory(project / ".git")
    if (
        git_directory
        and not git_directory.is_relative_to(project)
        and _read_path_file(git_directory / "gitdir") == project / ".git"
    ):
        return git_directory.parent.parent if git_directory.parent.name == "worktrees" else None
    return None


def get_configured_paths(project: Path) -> frozenset[Path]:
    """Return the hook and config paths that the repository loads from the working tree."""
    modification_times = []
    for name in (".git", ".git/config", ".git/hooks"):
        with suppress(OSError):
            modification_times.append((project / name).stat().st_mtime_ns)
    return (
        _read_configured_paths(project, tuple(modification_times))
        if modification_times
        else frozenset()
    )


@lru_cache(maxsize=64)
def _read_configured_paths(project: Path, _cache_key: object) -> frozenset[Path]:
    key_pattern = r"^(core\.hookspath|include(if\..*)?\.path)$"
    paths = list((project / ".git/hooks").glob("*"))
    paths += [project / ".git" / name for name in _CONTROL_FILE_NAMES]
    output = run_git_config("-z", "--type=path", "--get-regexp", key_pattern, directory=project)
    for name, _, value in (setting.partition("\n") for setting in output.split("\0")[:-1]):
        path = (project if name == "core.hookspath" else project / ".git") / value
        # Husky's stubs in `_` execute the hooks in the parent directory.
        paths.append(path.parent if path.name == "_" else path)
    real_paths = {Path(os.path.realpath(path)) for path in paths}
    return frozenset(
        path for path in real_paths if project in path.parents and ".git" not in path.parts
    )


def is_run_by_git(project: Path, path: Path) -> bool:
    if ".git" in (part.lower() for part in path.relative_to(project).parts):
        return True
    protected_paths = [*get_configured_paths(project), resolve_git_directory(project / ".git")]
    return any(
        protected_path and path.is_relative_to(protected_path) for protected_path in protected_paths
    )


class GitProtection:
    """A snapshot of the repositories in a sandbox's writable directories, taken at its start."""

    def __init__(self, roots: Sequence[Path], fd_executable: Path) -> None:
        self._roots, self._fd_executable = list(roots), fd_executable
        if shared_repository := find_shared_repository(roots[0]):
            self._roots.append(shared_repository)
        markers = self._find_markers()
        self.git_directories = self._list_git_directories(
            [*markers, *filter(None, [shared_repository])]
        )
        """Bind-mounted on themselves, so that a command cannot rename or replace them."""
        self.git_directories = [
            directory for directory in self.git_directories if self._is_in_roots(directory)
        ]
        for directory in self.git_directories:
            if not (directory / "commondir").exists():
                with suppress(OSError):
                    (directory / "hooks").mkdir()
        control_paths = [
            directory / name for directory in self.git_directories for name in _CONTROL_FILE_NAMES
        ]
        control_paths += [
            marker for marker in markers if marker.is_symlink() or not marker.is_dir()
        ]
        self._configured_paths = get_configured_paths(roots[0])
        control_paths += self._configured_paths
        self._symlink_targets = {
            path: os.readlink(path) for path in control_paths if path.is_symlink()
        }
        self._absent_paths = [path for path in control_paths if not os.path.lexists(path)]
        # With a HEAD file, Git would treat a root as a bare repository and load its `config`.
        self._absent_paths += [
            root / "HEAD" for root in roots if not os.path.lexists(root / "HEAD")
        ]
        real_paths = {path.resolve() for path in control_paths if path.exists()}
        self.read_only_paths = {
            path: _get_file_version(path) for path in real_paths if self._is_in_roots(path)
        }
        self._known_directory_ids = set(map(_get_file_id, self.git_directories))
        self._known_external_pointers = self._find_external_pointers(markers)
        self.staged_directories: list[StagedDirectory] = []
        self.staging_lock = asyncio.Lock()

    def stage_directories(
        self, copies_directory: Path, hidden_paths: Collection[Path], can_stage_config: bool
    ) -> None:
        """Copy hooks and config for commands to change. What cannot be copied stays read-only."""
        candidates: dict[Path, Path | None] = dict.fromkeys(sorted(self._configured_paths))
        for directory in sorted(self.git_directories, key=lambda path: len(path.parts)):
            has_config = can_stage_config and directory / "config" in self.read_only_paths
            candidates[directory / "hooks"] = directory / "config" if has_config else None
        for index, directory in enumerate(list(candidates)[:MAX_STAGED_DIRECTORIES]):
            has_nested_mount = any(
                directory in path.parents
                for path in (*hidden_paths, *self.git_directories, *candidates)
            )
            if directory in self.read_only_paths and directory.is_dir() and not has_nested_mount:
                with suppress(OSError, ApplicationError):
                    (copy_directory := copies_directory / str(index)).mkdir()
                    staged = StagedDirectory(directory, copy_directory, candidates[directory])
                    self.staged_directories.append(staged)

    def refresh_copies(self) -> None:
        for staged in self.staged_directories:
            with suppress(OSError, ApplicationError):
                staged.refresh_copy()

    def are_mounts_intact(self) -> bool:
        """Git updates its config by replacing the file, and a bind mount keeps the old inode."""
        staged_paths = {path for staged in self.staged_directories for path in staged.real_paths}
        return (
            all(staged.are_mounts_intact() for staged in self.staged_directories)
            and all(
                path in staged_paths or _get_file_version(path) == version
                for path, version in self.read_only_paths.items()
            )
            and (not staged_paths or get_configured_paths(self._roots[0]) <= self._configured_paths)
        )

    def has_changed(self) -> bool:
        markers = self._find_markers()
        has_new_paths = any(map(os.path.lexists, self._absent_paths)) or any(
            self._find_new_git_directories(markers)
        )
        return (
            has_new_paths or self._find_external_pointers(markers) != self._known_external_pointers
        )

    def quarantine_git_files(self, everywhere: bool) -> list[Path]:
        """Return the new paths of the quarantined files. `everywhere` scans the whole project."""
        untrusted_paths = [path for path in self._absent_paths if os.path.lexists(path)]
        for link, target in self._symlink_targets.items():
            if not link.is_symlink() or os.readlink(link) != target:
                untrusted_paths.append(link)
        quarantined_paths = [
            _quarantine_path(path) for path in untrusted_paths if os.path.lexists(path)
        ]
        for link in set(untrusted_paths) & set(self._symlink_targets):
            with suppress(OSError):
                link.symlink_to(self._symlink_targets[link])
        markers = self._find_markers() if everywhere else [root / ".git" for root in self._roots]
        quarantined_paths += [
            _quarantine_path(pointer)
            for pointer, _ in self._find_external_pointers(markers) - self._known_external_pointers
        ]
        for directory in self._find_new_git_directories(markers):
            quarantined_paths += self._sanitize_git_directory(directory)
        return quarantined_paths

    def _is_in_roots(self, path: Path) -> bool:
        return any(path.is_relative_to(root) for root in self._roots)

    def _find_markers(self) -> list[Path]:
        options = ["-u0", "--prune", "--case-sensitive", "--glob", ".git"]
        output = subprocess.run(
            [self._fd_executable, *options, *self._roots], capture_output=True
        ).stdout
        return [Path(os.fsdecode(name)) for name in output.split(b"\0")[:-1]]

    def _list_git_directories(self, markers: Iterable[Path]) -> list[Path]:
        directories: dict[Path, None] = {}
        stack = list(filter(None, map(resolve_git_directory, markers)))
        while stack:
            directory = stack.pop()
            if directory not in directories and directory.is_dir() and self._is_in_roots(directory):
                directories[directory] = None
                stack += filter(None, [_read_path_file(directory / "commondir")])
                for pattern in ("worktrees/*/HEAD", "modules/*/HEAD", "modules/*/*/HEAD"):
                    stack += [head.parent.resolve() for head in directory.glob(pattern)]
        return list(directories)

    def _find_external_pointers(self, markers: Sequence[Path]) -> set[tuple[Path, Path]]:
        """Return (pointer, target) pairs that redirect Git to a repository outside the roots."""
        pointers = {marker: resolve_git_directory(marker) for marker in markers}
        pointers |= {
            directory / "commondir": _read_path_file(directory / "commondir")
            for directory in self._list_git_directories(markers)
        }
        return {
            (path, target)
            for path, target in pointers.items()
            if target and not self._is_in_roots(target)
        }

    def _find_new_git_directories(self, markers: Iterable[Path]) -> Iterator[Path]:
        return (
            directory
            for directory in self._list_git_directories(markers)
            if _get_file_id(directory) not in self._known_directory_ids
        )

    def _sanitize_git_directory(self, directory: Path) -> list[Path]:
        hooks = directory / "hooks"
        # A repository that was copied inside the sandbox has the symlink that covers a config.
        with suppress(OSError):
            if os.readlink(directory / "config") == CONFIG_LINK_TARGET and not hooks.is_symlink():
                (directory / CONFIG_LINK_TARGET).replace(directory / "config")
        has_hooks = hooks.is_symlink() or any(hook.suffix != ".sample" for hook in hooks.glob("*"))
        quarantined_paths = [_quarantine_path(hooks)] if has_hooks else []
        for file in filter(os.path.lexists, (directory / "config", directory / "config.worktree")):
            if file.is_symlink() or not file.is_file():
                quarantined_paths.append(_quarantine_path(file))
                continue
            entries = run_git_config("--file", file, "--list", "-z").split("\0")[:-1]
            settings = [setting.partition("\n")[::2] for setting in entries]
            safe_settings = [pair for pair in settings if _SAFE_CONFIG_KEY.fullmatch(pair[0])]
            if safe_settings != settings:
                quarantined_paths.append(_quarantine_path(file))
                for name, value in safe_settings:
                    run_git_config("--file", file, "--add", "--", name, value)
        return quarantined_paths


def _quarantine_path(path: Path) -> Path:
    # A command may have removed the write permission that the rename needs.
    with suppress(OSError):
        path.parent.chmod(path.parent.stat().st_mode | 0o700)
    return path.rename(path.with_name(f"{path.name}.set-aside-{secrets.token_hex(3)}"))

"""Resolves and opens paths within a project directory, without following symlinks out of it."""

import errno
import os
import stat
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from runtime_manager.common.exceptions import InvalidInputError, UnavailableError


def resolve_project_path(
    project: Path, requested_path: str, hidden_paths: Collection[Path] = ()
) -> Path:
    """Resolve all symlinks. Raises InvalidInputError unless the result is inside `project`."""
    if "\0" in requested_path:
        raise InvalidInputError("path_contains_nul", "A path cannot contain a NUL character.")
    path = Path(os.path.realpath(project / requested_path))
    if not path.is_relative_to(project):
        raise InvalidInputError(
            "path_outside_project",
            "{path} is outside the project. File tools work only inside {project}.",
            path=requested_path,
            project=project,
        )
    # At a symlink loop, realpath stops and leaves the remaining components unresolved.
    for component in (path, *path.parents[: len(path.parts) - len(project.parts)]):
        try:
            if stat.S_ISLNK(component.lstat().st_mode):
                raise InvalidInputError(
                    "symlink_loop",
                    "{path} leads through a loop of links. Use another path.",
                    path=requested_path,
                )
        except OSError as error:
            if error.errno == errno.ENAMETOOLONG:
                raise InvalidInputError(
                    "path_too_long", "The path is too long. Use a shorter one."
                ) from None
    reject_key_file(path, requested_path, hidden_paths)
    return path


def reject_key_file(path: Path, requested_path: str, key_files: Collection[Path]) -> None:
    if path in key_files:
        raise InvalidInputError(
            "path_is_key_file",
            "{path} holds a model channel's key, which the agent may not have.",
            path=requested_path,
        )


@contextmanager
def open_parent_directory(
    project: Path, path: Path, create: bool = False, root_fd: int | None = None
) -> Iterator[int]:
    """Yield a descriptor of the parent directory of `path`, opened without following symlinks.

    A command can replace a directory with a symlink at any time, so validating the path is not
    enough. `root_fd` is a directory that is used in place of `project`, such as a sandbox's root.
    """
    root = project if root_fd is None else "."
    directory_fd = os.open(root, os.O_RDONLY | os.O_DIRECTORY, dir_fd=root_fd)
    try:
        for name in path.relative_to(project).parts[:-1]:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=directory_fd)
            child_fd = os.open(
                name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=directory_fd
            )
            os.close(directory_fd)
            directory_fd = child_fd
        yield directory_fd
    finally:
        os.close(directory_fd)


def build_open_error(path: Path, error: OSError) -> UnavailableError:
    return UnavailableError(
        "file_open_failed", "{path} cannot be opened: {reason}.", path=path, reason=error.strerror
    )


def open_file(project: Path, path: Path, root_fd: int | None = None) -> BinaryIO | None:
    """Open a regular file for reading. Returns None if `path` does not exist."""
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    try:
        with open_parent_directory(project, path, root_fd=root_fd) as directory_fd:
            descriptor = os.open(path.name if path != project else ".", flags, dir_fd=directory_fd)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise build_open_error(path, error) from None
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise InvalidInputError("not_a_regular_file", "{path} is not a regular file.", path=path)
    return open(descriptor, "rb")


def read_file(
    project: Path, path: Path, max_bytes: int, root_fd: int | None = None
) -> tuple[bytes, os.stat_result] | None:
    if file := open_file(project, path, root_fd):
        with file:
            return file.read(max_bytes), os.fstat(file.fileno())
    return None

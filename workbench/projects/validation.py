"""Validates and completes the paths of project directories."""

import os
from pathlib import Path

from runtime_manager.common.config import get_config
from runtime_manager.common.exceptions import InvalidInputError, UnavailableError
from workbench.models import Project, ProjectFolder


def get_protected_directories() -> list[Path]:
    """Return the panel's own directories, which the agent must not access."""
    return [get_config().data_dir, get_config().runtime_dir]


def get_managed_projects_directory() -> Path:
    """Return the only part of the data directory that may hold projects, such as the tour's."""
    return get_config().data_dir / "projects"


def list_writable_directories() -> list[Path]:
    """List every directory that any session's commands can write to."""
    extra_paths = ProjectFolder.objects.filter(writable=True).values_list("path", flat=True)
    paths = map(Path, [*Project.objects.values_list("path", flat=True), *extra_paths])
    # An imported history can name the home directory, in which no session can run.
    return [path for path in paths if not Path.home().is_relative_to(path)]


def resolve_directory(raw_path: str) -> Path:
    """Resolve a path as pasted from a shell or a file manager, possibly quoted or escaped."""
    raw_path = raw_path.replace("\0", "")
    for candidate in (
        raw_path,
        raw_path.strip(),
        raw_path.strip().strip("\"'").replace("\\ ", " "),
    ):
        path = os.path.expanduser(candidate)
        if os.path.isabs(path) and os.path.isdir(path):
            return Path(path).resolve()
    if not os.path.isabs(path):
        raise InvalidInputError(
            "directory_not_absolute", "Enter the folder's full path, starting with / or ~/."
        )
    raise InvalidInputError(
        "directory_not_found",
        "There is no folder at {path} on the panel's machine. Check the path.",
        path=path,
    )


def validate_project_directory(directory: Path) -> None:
    """Raise ApplicationError unless an agent may currently work in `directory`."""
    if not os.path.isdir(directory) or not directory.is_absolute():
        raise UnavailableError(
            "project_directory_missing",
            "The project folder {directory} is missing. Put it back, "
            "or choose another folder in the session's menu. The history is intact.",
            directory=directory,
        )
    if directory.resolve() != directory:
        raise InvalidInputError(
            "project_directory_is_symlink",
            "{directory} is now a link to {target}. Add that as a project.",
            directory=directory,
            target=directory.resolve(),
        )
    if Path.home().resolve().is_relative_to(directory):
        raise InvalidInputError(
            "project_contains_home",
            "{directory} holds all of your home folder, with its keys and settings. "
            "Choose the folder of one project.",
            directory=directory,
        )
    for protected_directory in get_protected_directories():
        if protected_directory.is_relative_to(directory):
            raise InvalidInputError(
                "project_contains_panel_data",
                "{directory} contains the panel's data ({protected_directory}). "
                "Choose another folder, or move the data with PILOTHOUSE_DATA_DIR.",
                directory=directory,
                protected_directory=protected_directory,
            )
        if (
            directory.is_relative_to(protected_directory)
            and get_managed_projects_directory() not in directory.parents
        ):
            raise InvalidInputError(
                "project_inside_panel_data",
                "{directory} is part of the panel's data. Choose a folder outside it.",
                directory=directory,
            )


def complete_directory_path(partial_path: str, max_results: int = 20) -> list[str]:
    """List the directories whose path starts with `partial_path`."""
    parent, separator, prefix = partial_path.rpartition("/")
    try:
        with os.scandir(os.path.expanduser(parent + separator)) as entries:
            names = [
                entry.name for entry in entries if entry.name.startswith(prefix) and entry.is_dir()
            ]
    except OSError, ValueError:
        return []
    visible_names = (
        name for name in sorted(names) if name.isprintable() and (prefix or name[0] != ".")
    )
    return [f"{parent}/{name}" for name in visible_names][:max_results]

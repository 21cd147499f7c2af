"""The projects and profiles that a new token is given."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from runtime_manager.common.config import get_config
from runtime_manager.common.exceptions import InvalidInputError
from runtime_manager.permissions import Actor
from workbench.lookups import list_visible
from workbench.models import Profile
from workbench.projects.validation import get_managed_projects_directory, resolve_directory


@dataclass(frozen=True)
class Grant:
    project_paths: Sequence[str] = ()
    profile_names: Sequence[str] = ()
    all_projects: bool = False


def build_directory_grant(actor: Actor, directory: Path) -> Grant:
    """`directory` and the profiles that were loaded from it. Raises if it cannot be granted."""
    directory = _resolve_grantable_directory(str(directory))
    profile_names = [
        profile.name
        for profile in list_visible(actor, Profile)
        if profile.source and Path(profile.source).is_relative_to(directory)
    ]
    return Grant([str(directory)], profile_names)


def clean_project_paths(paths: Sequence[str]) -> list[str]:
    """Return the value of `Token.project_paths`."""
    data_directory = get_config().data_dir.resolve()
    return [
        str(path.relative_to(data_directory) if path.is_relative_to(data_directory) else path)
        for path in sorted(set(map(_resolve_grantable_directory, paths)))
    ]


def _resolve_grantable_directory(path: str) -> Path:
    directory = resolve_directory(path)
    if Path.home().resolve().is_relative_to(directory):
        raise InvalidInputError(
            "grant_contains_home",
            "{directory} holds all of your home folder, so a token cannot be confined to it. "
            "Name the folder of a project.",
            directory=directory,
        )
    if (
        directory.is_relative_to(get_config().data_dir.resolve())
        and get_managed_projects_directory().resolve() not in directory.parents
    ):
        raise InvalidInputError(
            "grant_inside_panel_data",
            "{directory} is part of the panel's data. Name the folder of a project.",
            directory=directory,
        )
    return directory

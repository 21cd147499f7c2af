"""Adding projects, and configuring their extra directories."""

import os
from pathlib import Path

from django.db import transaction

from runtime_manager.common.atomic_files import ensure_private_directory
from runtime_manager.common.exceptions import InvalidInputError
from runtime_manager.database_locks import lock_row
from runtime_manager.permissions import (
    Actor,
    Permission,
    build_project_denial,
    may_use_directory,
    require_new_project_permission,
    require_permission,
    require_subdirectory_permission,
)
from workbench.models import Project, Rule
from workbench.projects.validation import resolve_directory, validate_project_directory
from workbench.visibility import is_granted_project


def add_project(actor: Actor, path: str) -> Project:
    require_permission(actor, Permission.PROMPT)
    directory = _resolve_granted_directory(actor, path)
    if not Project.objects.filter(path=str(directory), removed=False).exists():
        require_new_project_permission(actor, directory, Path.home().resolve())
        deny_rules = Rule.objects.filter(allows=False, session=None, project__isnull=False)
        deny_rules = deny_rules.exclude(project__path=str(directory))  # These still apply.
        restricted_paths = deny_rules.values_list("project__path", flat=True)
        require_subdirectory_permission(actor, directory, map(Path, restricted_paths))
    return _get_or_create_project(directory)


def _resolve_granted_directory(actor: Actor, path: str) -> Path:
    """No error reveals whether a directory outside the actor's confinement exists."""
    if not actor.confinement:
        return resolve_directory(path)
    try:
        # Without normalization, OUTSIDE/../GRANTED would resolve only if OUTSIDE exists.
        directory = resolve_directory(os.path.normpath(os.path.expanduser(path.replace("\0", ""))))
    except InvalidInputError as error:
        if error.code == "directory_not_found" and not may_use_directory(
            actor, Path(os.path.realpath(str(error.parameters["path"])))
        ):
            raise build_project_denial(path) from None
        raise
    project = Project.objects.filter(path=str(directory)).first() or Project(path=str(directory))
    if not is_granted_project(actor, project):
        raise build_project_denial(path)
    return directory


def add_managed_project(actor: Actor, directory: Path) -> Project:
    """For a `directory` that the panel chose. It needs no ADMIN, even under a hidden directory."""
    require_permission(actor, Permission.PROMPT)
    return _get_or_create_project(resolve_directory(str(ensure_private_directory(directory))))


def _get_or_create_project(directory: Path) -> Project:
    validate_project_directory(directory)
    project = Project.objects.get_or_create(path=str(directory))[0]
    if project.removed:
        project.removed = False
        project.save(update_fields=["removed"])
    return project


def add_extra_directory(actor: Actor, project: Project, path: str, writable: bool) -> None:
    """Takes effect at each session's next prompt."""
    require_permission(actor, Permission.ADMIN)
    directory = resolve_directory(path)
    validate_project_directory(directory)
    if directory.is_relative_to(project.directory):
        raise InvalidInputError(
            "directory_inside_project",
            "{directory} is in the project, so commands see it already.",
            directory=directory,
        )
    if directory.parts[1] in ("proc", "sys", "dev", "run") or str(directory) in ("/tmp", "/var"):
        raise InvalidInputError(
            "directory_exposes_processes",
            "{directory} leads to other processes and their sockets. Choose a narrower one.",
            directory=directory,
        )
    with transaction.atomic():
        lock_row(project)
        project.folders.update_or_create(path=str(directory), defaults={"writable": writable})


def remove_extra_directory(actor: Actor, project: Project, path: str) -> None:
    require_permission(actor, Permission.ADMIN)
    project.folders.filter(path=path).delete()

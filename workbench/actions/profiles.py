"""Saving, loading and removing profiles."""

import secrets
from collections.abc import Mapping
from pathlib import Path

from django.db import transaction

from runtime_manager.common.atomic_files import ensure_private_directory, remove_tree
from runtime_manager.common.exceptions import ApplicationError, ConflictError, InvalidInputError
from runtime_manager.database_locks import lock_row, lock_table
from runtime_manager.permissions import Actor, Permission, require_permission
from runtime_manager.secrets.store import get_secret, set_secret
from workbench.actions.projects import add_managed_project
from workbench.models import Profile, Project
from workbench.models.profile_spec import ProfileSpec
from workbench.models.profiles import build_secret_name
from workbench.profiles.loader import (
    SETTINGS_FILE,
    copy_directory,
    read_profile_directory,
    resolve_profile_path,
    seed_workspace,
)
from workbench.profiles.programs import validate_program
from workbench.projects.validation import get_protected_directories, resolve_directory

MAX_SECRET_LENGTH = 20_000


def load_profile(actor: Actor, path: str) -> Profile:
    require_permission(actor, Permission.ADMIN)
    directory = resolve_directory(path.strip().removesuffix(SETTINGS_FILE))
    return save_profile(actor, read_profile_directory(directory), str(directory))


def save_profile(
    actor: Actor,
    spec: ProfileSpec,
    source_path: str = "",
    *,
    overwrite: bool = True,
    secret_values: Mapping[str, str] | None = None,
) -> Profile:
    """Copy `source_path` and trust its current code. If it is blank, keep the previous copy.

    A secret may remain unset, because `set_secrets` needs a saved profile.
    """
    require_permission(actor, Permission.ADMIN)
    _validate_secrets(spec, secret_values or {})
    profile = Profile.objects.filter(name=spec.name).first() or Profile(name=spec.name)
    if profile.pk and not overwrite:
        raise _build_duplicate_name_error(spec.name)
    previous_directory = profile.files_directory
    try:
        if source_path:
            _copy_files(profile, resolve_directory(source_path))
        _validate_files(spec, ensure_private_directory(profile.files_directory))
        if spec.workspace:
            seed_workspace(
                resolve_profile_path(profile.files_directory, spec.workspace),
                profile.workspace_directory,
            )
        _store_spec(actor, profile, spec)
    except ApplicationError:
        if profile.files_directory != previous_directory:
            remove_tree(profile.files_directory)
        raise
    set_secrets(actor, profile, secret_values or {})
    for directory in profile.directory.glob("files*") if source_path else ():
        # A run may still be using the previous copy.
        if directory not in (previous_directory, profile.files_directory):
            remove_tree(directory)
    return profile


def _build_duplicate_name_error(name: str) -> ConflictError:
    return ConflictError(
        "profile_exists", "A profile named {name} exists already. Choose another name.", name=name
    )


def _copy_files(profile: Profile, source_directory: Path) -> None:
    if any(path.is_relative_to(source_directory) for path in get_protected_directories()):
        raise InvalidInputError(
            "profile_contains_panel_data",
            "{directory} contains the panel's data. Choose the profile's own.",
            directory=source_directory,
        )
    profile.source, profile.copy = str(source_directory), f"files-{secrets.token_hex(4)}"
    ensure_private_directory(profile.directory)
    copy_directory(source_directory, profile.files_directory)


def _validate_files(spec: ProfileSpec, files_directory: Path) -> None:
    for name, tool in spec.commands.items():
        validate_program(name, tool, files_directory)
    for name in spec.extensions:
        resolve_profile_path(files_directory, name)
    for name in spec.skills:
        skill_path = resolve_profile_path(files_directory, name).relative_to(files_directory)
        resolve_profile_path(files_directory, f"{skill_path}/SKILL.md")
    if spec.workspace and not resolve_profile_path(files_directory, spec.workspace).is_dir():
        raise InvalidInputError(
            "workspace_not_directory",
            "The workspace {workspace} is not a folder. Name one.",
            workspace=spec.workspace,
        )


@transaction.atomic
def _store_spec(actor: Actor, profile: Profile, spec: ProfileSpec) -> None:
    lock_table(Profile)
    if not profile.pk and Profile.objects.filter(name=spec.name).exists():
        raise _build_duplicate_name_error(spec.name)
    for name in set(profile.spec.secrets if profile.pk else ()) - set(spec.secrets):
        set_secret(actor, build_secret_name(spec.name, name), "")
    profile.settings, profile.spec = spec.model_dump(), spec
    profile.save()


@transaction.atomic
def set_secrets(actor: Actor, profile: Profile, values: Mapping[str, str]) -> None:
    """A blank value removes that secret."""
    require_permission(actor, Permission.ADMIN)
    _validate_secrets(profile.spec, values)
    for name, value in values.items():
        set_secret(actor, build_secret_name(profile.name, name), value.strip())


def _validate_secrets(spec: ProfileSpec, values: Mapping[str, str]) -> None:
    for name, value in values.items():
        if name not in spec.secrets:
            raise InvalidInputError(
                "secret_not_declared",
                "No command tool of {profile} lists the secret {name}. List it.",
                profile=spec.name,
                name=name,
            )
        if len(value) > MAX_SECRET_LENGTH or "\0" in value:
            raise InvalidInputError(
                "invalid_secret",
                "The secret {name} is not valid: use at most {max_length:,} characters, "
                "and no NUL character.",
                name=name,
                max_length=MAX_SECRET_LENGTH,
            )


def list_missing_secrets(actor: Actor, profile: Profile) -> list[str]:
    require_permission(actor, Permission.READ)
    return [
        name
        for name in profile.spec.secrets
        if not get_secret(build_secret_name(profile.name, name))
    ]


def remove_profile(actor: Actor, profile: Profile) -> None:
    """The workspace and the data of the profile's tools are retained."""
    require_permission(actor, Permission.ADMIN)
    with transaction.atomic():
        lock_row(profile)
        if session_count := profile.sessions.count():
            raise ConflictError(
                "profile_in_use",
                "Sessions that use {profile}: {session_count}. Delete them first.",
                profile=profile.name,
                session_count=session_count,
            )
        set_secrets(actor, profile, dict.fromkeys(profile.spec.secrets, ""))
        profile.delete()
    for directory in profile.directory.glob("files*"):
        remove_tree(directory)


def get_profile_project(actor: Actor, profile: Profile) -> Project:
    """The project that the profile's sessions share when they specify none."""
    require_permission(actor, Permission.PROMPT)
    if profile.spec.tools and not profile.spec.workspace:
        raise InvalidInputError(
            "profile_needs_project",
            "The profile {profile} works on files. Name a project for it.",
            profile=profile.name,
        )
    return add_managed_project(actor, profile.workspace_directory)

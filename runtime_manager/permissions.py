"""Who may do what. Pages, the WebSocket, the API and commands all authorize through this module."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path

from django.http import HttpRequest

from runtime_manager.common.config import get_config
from runtime_manager.common.exceptions import PermissionDeniedError

# Values of `workbench.models.Mode`, which this layer cannot import.
AUTOMATIC_MODES = ("auto-edit", "auto")
SHARED_KEY_NAMESPACE = 0
_FALLBACK_MODE = "ask"
_SYSTEM_DIRECTORY_NAMES = ("etc", "proc", "sys", "dev", "run", "boot")


class Permission(StrEnum):
    """The values are the scopes of API tokens."""

    READ = "read"
    PROMPT = "prompt"
    APPROVE = "approve"
    ADMIN = "admin"


@dataclass(frozen=True)
class Confinement:
    """The projects and profiles that an actor is confined to."""

    directories: tuple[Path, ...] = ()
    """Resolved paths. Each includes its subdirectories."""
    profile_ids: frozenset[int] = frozenset()


@dataclass(frozen=True)
class Actor:
    """On whose behalf an action or a lookup runs."""

    label: str
    """The name in the audit trail."""
    permissions: frozenset[Permission]
    token_id: int | None = None
    """Unlike a token's name, this is never reused."""
    confinement: Confinement | None = None
    """None for an actor that has access to all projects, profiles and sessions."""
    token_digest: str = field(default="", repr=False)
    """The digest of the secret that authenticated the request. Rotation changes it."""


def build_owner_actor(username: str) -> Actor:
    return Actor(username, frozenset(Permission))


def build_token_actor(
    token_id: int,
    name: str,
    scopes: Iterable[str],
    confinement: Confinement | None = None,
    digest: str = "",
) -> Actor:
    return Actor(f"token {name}", frozenset(map(Permission, scopes)), token_id, confinement, digest)


def get_request_actor(request: HttpRequest) -> Actor:
    """The actor of a page request, which the login middleware has authenticated."""
    assert request.user.is_authenticated, f"{request.path} needs a login to have an actor."
    return build_owner_actor(request.user.get_username())


# Whoever can run a command can also read the data directory, so this actor has every permission.
COMMAND_LINE_ACTOR = Actor("command line", frozenset(Permission))
# The panel's own background tasks.
SYSTEM_ACTOR = Actor("panel", frozenset(Permission))


def is_owner_label(label: str) -> bool:
    """Whether `label` is not that of a token, the command line or the panel."""
    return not label.startswith("token ") and label not in (
        COMMAND_LINE_ACTOR.label,
        SYSTEM_ACTOR.label,
    )


def has_permission(actor: Actor, permission: Permission) -> bool:
    """ADMIN implies every permission, and APPROVE implies READ."""
    sufficient = {permission, Permission.ADMIN}
    if permission is Permission.READ:
        sufficient.add(Permission.APPROVE)
    return not sufficient.isdisjoint(actor.permissions)


def require_permission(actor: Actor, permission: Permission) -> None:
    if not has_permission(actor, permission):
        raise PermissionDeniedError(
            "missing_scope",
            "This request needs the scope {scope}. Use a token that has it.",
            scope=permission,
        )


def may_choose_mode(actor: Actor, mode: str) -> bool:
    """An automatic mode approves tool calls in advance, so choosing one needs APPROVE."""
    return mode not in AUTOMATIC_MODES or has_permission(actor, Permission.APPROVE)


def require_mode_permission(actor: Actor, mode: str) -> None:
    if not may_choose_mode(actor, mode):
        raise PermissionDeniedError(
            "mode_needs_scope",
            "The mode {mode} skips approval, so it needs the scope {scope}. "
            "Use a token that has it.",
            mode=mode,
            scope=Permission.APPROVE,
        )


def restrict_default_mode(actor: Actor, default_mode: str) -> str:
    """A default that `actor` may not choose is downgraded, because the actor did not request it."""
    return default_mode if may_choose_mode(actor, default_mode) else _FALLBACK_MODE


def require_session_mode_permission(actor: Actor, mode: str, creator_token_id: int | None) -> None:
    """Prompting a session that another actor created is equivalent to choosing its `mode`."""
    if actor.token_id is None or actor.token_id != creator_token_id:
        require_mode_permission(actor, mode)


def require_limit_permission(actor: Actor) -> None:
    """For changing a session's spending limit or token limit."""
    if not has_permission(actor, Permission.APPROVE):
        raise PermissionDeniedError(
            "limit_needs_scope",
            "Changing a limit needs the scope {scope}. Use a token that has it.",
            scope=Permission.APPROVE,
        )


def require_new_project_permission(actor: Actor, directory: Path, home_directory: Path) -> None:
    """An agent reads its project without approval, so a sensitive `directory` needs ADMIN.

    Both paths must be resolved.
    """
    is_hidden = home_directory in directory.parents and (
        directory.relative_to(home_directory).parts[0].startswith(".")
    )
    is_system = "".join(directory.parts[1:2]) in _SYSTEM_DIRECTORY_NAMES
    if (is_hidden or is_system) and not has_permission(actor, Permission.ADMIN):
        raise PermissionDeniedError(
            "directory_needs_scope",
            "{directory} may hold settings and keys, so adding it needs the scope {scope}. "
            "Use a token that has it.",
            directory=directory,
            scope=Permission.ADMIN,
        )


def may_use_directory(actor: Actor, directory: Path) -> bool:
    """`directory` must be resolved.

    The data directory holds the workspaces of all profiles and the worktrees of all projects, so
    a granted directory that contains it does not include it.
    """
    if not actor.confinement:
        return True
    data_directory = get_config().data_dir.resolve()
    return any(
        directory.is_relative_to(granted_directory)
        and directory.is_relative_to(data_directory)
        == granted_directory.is_relative_to(data_directory)
        for granted_directory in actor.confinement.directories
    )


def may_use_project(actor: Actor, directory: Path, main_directory: Path | None) -> bool:
    """`main_directory` is the project that the panel made the worktree `directory` from."""
    return any(may_use_directory(actor, path) for path in (directory, main_directory) if path)


def may_use_profile(actor: Actor, profile_id: int | None) -> bool:
    return not actor.confinement or profile_id in actor.confinement.profile_ids


def sees_only_own_sessions(actor: Actor) -> bool:
    """True for a confined program that starts sessions, and false for a monitor or an approver."""
    return (
        actor.confinement is not None
        and has_permission(actor, Permission.PROMPT)
        and not has_permission(actor, Permission.APPROVE)
    )


def may_see_all_sessions(actor: Actor) -> bool:
    return actor.confinement is None


def get_key_namespace(actor: Actor) -> int:
    """A confined token has its own, so that it can neither detect nor occupy another's key."""
    return (actor.confinement and actor.token_id) or SHARED_KEY_NAMESPACE


def get_metrics_actor(actor: Actor) -> Actor:
    """A monitoring token, which has READ alone, gets the totals of the whole panel."""
    return replace(actor, confinement=None) if actor.permissions == {Permission.READ} else actor


def build_project_denial(path: object) -> PermissionDeniedError:
    """The message does not depend on whether `path` exists."""
    return PermissionDeniedError(
        "project_not_granted",
        "This token has no access to {path}. Use one that was created with --project for it.",
        path=path,
    )


def require_subdirectory_permission(
    actor: Actor, directory: Path, restricted_directories: Iterable[Path]
) -> None:
    """For a new project in `directory`. `restricted_directories` are projects with deny rules.

    Deny rules and the names of secret files are relative to a project. A new project in `private`
    or `.git` would therefore bypass those of the project that contains it.
    """
    if not actor.confinement or directory in actor.confinement.directories:
        return
    is_hidden = all(
        any(part.startswith(".") for part in directory.relative_to(granted_directory).parts)
        for granted_directory in actor.confinement.directories
        if granted_directory in directory.parents
    )
    if is_hidden or any(path in directory.parents for path in restricted_directories):
        raise PermissionDeniedError(
            "subdirectory_not_granted",
            "{directory} is hidden, or inside a project that has deny rules, so this token cannot "
            "add it. Add it on the Projects page first.",
            directory=directory,
        )


def require_inbox_permission(actor: Actor, inbox_profile_id: int | None) -> None:
    """Mail runs the inbox's profile, so submitting it needs access to that profile."""
    if not may_use_profile(actor, inbox_profile_id):
        raise PermissionDeniedError(
            "inbox_not_granted",
            "This token has no access to the inbox. Use one that was created with --profile for "
            "the inbox's profile, or with --all-projects.",
        )

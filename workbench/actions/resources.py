"""Enabling a project's resources, and granting secrets to its MCP servers."""

import re
from collections.abc import Collection, Mapping

from django.db import transaction

from runtime_manager.common.exceptions import ConflictError, InvalidInputError
from runtime_manager.database_locks import lock_row
from runtime_manager.permissions import Actor, Permission, require_permission
from runtime_manager.secrets.store import get_secret, set_secret
from workbench.models import McpSecretGrant, Project
from workbench.projects.mcp_secrets import SECRET_PREFIX
from workbench.projects.resources import ResourceKind, discover_resources

MAX_SECRET_LENGTH = 16_384


def set_resource_consent(actor: Actor, project: Project, kind: str, consent: str) -> None:
    """A blank `consent` disables the kind."""
    if consent:
        enable_resources(actor, project, {kind: consent})
    else:
        require_permission(actor, Permission.ADMIN)
        _save_decisions(project, {_parse_kind(kind): ""}, dismissed_kinds=[kind])


def enable_resources(actor: Actor, project: Project, consents: Mapping[str, str]) -> None:
    """`consents` has the values that the page showed, so code that has changed is not trusted."""
    require_permission(actor, Permission.ADMIN)
    for kind, consent in consents.items():
        if consent != discover_resources(project.directory, _parse_kind(kind)).consent:
            raise _build_change_conflict()
    _save_decisions(project, consents)


def dismiss_resources(actor: Actor, project: Project, kinds: Collection[str]) -> None:
    """Stop offering `kinds` in the project's sessions."""
    require_permission(actor, Permission.ADMIN)
    _save_decisions(project, {}, [_parse_kind(kind) for kind in kinds])


def _parse_kind(kind: str) -> ResourceKind:
    if kind not in list(ResourceKind):
        raise InvalidInputError(
            "unknown_resource_kind", "A resource is one of: {kinds}.", kinds=", ".join(ResourceKind)
        )
    return ResourceKind(kind)


def _build_change_conflict() -> ConflictError:
    return ConflictError(
        "resource_changed", "The code changed after this page was loaded. Look at it again first."
    )


def _save_decisions(
    project: Project, consents: Mapping[str, str], dismissed_kinds: Collection[str] = ()
) -> None:
    field_names = ["resources", "dismissed_resources"]
    with transaction.atomic():
        lock_row(project)
        project.refresh_from_db(fields=field_names)
        resources = project.resources | dict(consents)
        project.resources = {name: value for name, value in resources.items() if value}
        project.dismissed_resources = sorted({*project.dismissed_resources, *dismissed_kinds})
        project.save(update_fields=field_names)


def set_mcp_secret(actor: Actor, name: str, value: str) -> None:
    require_permission(actor, Permission.ADMIN)
    if not re.fullmatch(r"[A-Za-z_]\w{0,99}", name, re.ASCII):
        raise InvalidInputError(
            "invalid_secret_name", "Use letters, digits and _ for the name, as in DOCS_TOKEN."
        )
    if not (value and value.isprintable() and len(value) <= MAX_SECRET_LENGTH):
        raise InvalidInputError(
            "invalid_secret_value",
            "Enter the value of {name} as one line of at most {max_length} characters.",
            name=name,
            max_length=MAX_SECRET_LENGTH,
        )
    set_secret(actor, SECRET_PREFIX + name, value)


def remove_mcp_secret(actor: Actor, name: str) -> None:
    """Also removes its grants, so that they cannot apply to a later secret of that name."""
    require_permission(actor, Permission.ADMIN)
    with transaction.atomic():
        set_secret(actor, SECRET_PREFIX + name, "")
        McpSecretGrant.objects.filter(name=name).delete()


def grant_mcp_secret(
    actor: Actor, project: Project, entry_digest: str, name: str, value: str = ""
) -> None:
    """Let the entry that the page showed receive a secret. A blank `value` keeps the stored one."""
    require_permission(actor, Permission.ADMIN)
    entries = discover_resources(project.directory, ResourceKind.MCP).servers
    if not any(entry.digest == entry_digest and name in entry.variables for entry in entries):
        raise _build_change_conflict()
    with transaction.atomic():
        lock_row(project)
        if value or not get_secret(SECRET_PREFIX + name):
            set_mcp_secret(actor, name, value)
        # The page lists only current entries, so the user could not revoke any other grant.
        project.secret_grants.exclude(entry_digest__in=[entry.digest for entry in entries]).delete()
        project.secret_grants.get_or_create(entry_digest=entry_digest, name=name)


def revoke_mcp_secret(actor: Actor, project: Project, entry_digest: str, name: str) -> None:
    require_permission(actor, Permission.ADMIN)
    project.secret_grants.filter(entry_digest=entry_digest, name=name).delete()

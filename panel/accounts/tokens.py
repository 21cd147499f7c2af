"""API tokens. Only their digests are stored."""

import secrets
from collections.abc import Iterable
from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from panel.accounts.actions import hash_token
from panel.accounts.grants import Grant, clean_project_paths
from panel.accounts.models import Scope, Token
from runtime_manager.common.exceptions import ConflictError, InvalidInputError, NotFoundError
from runtime_manager.database_locks import lock_table
from runtime_manager.permissions import Actor, Permission, require_permission
from workbench.lookups import get_profile

DEFAULT_SCOPES = (Scope.READ, Scope.PROMPT)


def create_token(
    actor: Actor, name: str, scopes: Iterable[str] = (), grant: Grant | None = None
) -> str:
    """Return the secret, which cannot be retrieved later.

    Without `grant`, a token that lacks ADMIN has access to no project and no profile.
    """
    require_permission(actor, Permission.ADMIN)
    name, requested_scopes = name.strip(), set(scopes) or set(DEFAULT_SCOPES)
    if not 0 < len(name) <= 80 or not name.isprintable():
        raise InvalidInputError(
            "invalid_token_name", "Name the token with 1 to 80 printable characters."
        )
    if not requested_scopes <= set(Scope.values):
        raise InvalidInputError(
            "unknown_scope", "A scope is one of: {scopes}.", scopes=", ".join(Scope.values)
        )
    grant = grant or Grant()
    has_all_projects = grant.all_projects or Scope.ADMIN in requested_scopes
    if has_all_projects and (grant.project_paths or grant.profile_names):
        raise InvalidInputError(
            "grant_conflict",
            "A token with the scope admin or with all projects cannot be confined. "
            "Leave out either that or the projects and profiles.",
        )
    project_paths = None if has_all_projects else clean_project_paths(grant.project_paths)
    secret = _generate_secret()
    ordered_scopes = [scope for scope in Scope.values if scope in requested_scopes]
    with transaction.atomic():
        lock_table(Token)
        if Token.objects.filter(name=name).exists():
            raise ConflictError(
                "token_exists",
                "A token named “{name}” exists already. Revoke it, or choose another name.",
                name=name,
            )
        token = Token.objects.create(
            name=name, digest=hash_token(secret), scopes=ordered_scopes, project_paths=project_paths
        )
        token.profiles.set(get_profile(actor, profile_name) for profile_name in grant.profile_names)
    return secret


def rotate_token(actor: Actor, name: str) -> str:
    """Return a new secret, and invalidate the old one. The id stays, and with it the sessions."""
    require_permission(actor, Permission.ADMIN)
    secret = _generate_secret()
    if not Token.objects.filter(name=name).update(digest=hash_token(secret)):
        raise _build_not_found_error(name)
    return secret


def list_tokens(actor: Actor) -> list[Token]:
    require_permission(actor, Permission.ADMIN)
    return list(Token.objects.prefetch_related("profiles"))


def revoke_token(actor: Actor, name: str) -> None:
    require_permission(actor, Permission.ADMIN)
    if not Token.objects.filter(name=name).delete()[0]:
        raise _build_not_found_error(name)


def find_token(secret: str) -> Token | None:
    """Authenticate `secret`. `used_at` is written at most once a minute."""
    token, now = Token.objects.filter(digest=hash_token(secret)).first(), timezone.now()
    if token and (not token.used_at or now - token.used_at > timedelta(minutes=1)):
        Token.objects.filter(pk=token.pk).update(used_at=now)
    return token


def refresh_token_actor(actor: Actor) -> Actor | None:
    """Return None if the token has been revoked or rotated since it authenticated `actor`."""
    token = Token.objects.filter(digest=actor.token_digest).first()
    return token.actor if token else None


def _generate_secret() -> str:
    return f"pht_{secrets.token_urlsafe(32)}"


def _build_not_found_error(name: str) -> NotFoundError:
    return NotFoundError(
        "token_not_found",
        "There is no token named “{name}”. See `pilothouse token list`.",
        name=name,
    )

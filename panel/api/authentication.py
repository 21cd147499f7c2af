"""Authenticates a bearer token as an Actor."""

from typing import Any

from django.http import HttpRequest
from ninja.security import HttpBearer

from panel.accounts.tokens import find_token
from runtime_manager.permissions import Actor, Permission, require_permission


class Bearer(HttpBearer):
    """Checks the route's permission first, so that 403 takes precedence over an invalid body."""

    def __init__(self, permission: Permission) -> None:
        super().__init__()
        self.permission = permission

    def authenticate(self, request: HttpRequest, token: str) -> Actor | None:
        if not (stored_token := find_token(token)):
            return None
        actor = stored_token.actor
        require_permission(actor, self.permission)
        return actor


def build_route_options(permission: Permission, **openapi_extra: object) -> dict[str, Any]:
    """Route arguments that enforce `permission` and document it as `x-scope`."""
    return {
        "auth": Bearer(permission),
        "openapi_extra": {"x-scope": permission.value, **openapi_extra},
    }


READ = build_route_options(Permission.READ)
PROMPT = build_route_options(Permission.PROMPT)
APPROVE = build_route_options(Permission.APPROVE)
ADMIN = build_route_options(Permission.ADMIN)


def get_token_actor(request: HttpRequest) -> Actor:
    actor: Actor = request.auth  # type: ignore[attr-defined]
    return actor

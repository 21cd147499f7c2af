"""The owner's account and single-use login links."""

import hashlib
import secrets
from datetime import timedelta

from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import User
from django.utils import timezone

from panel.accounts.models import LoginLink
from runtime_manager.common.server_address import get_panel_url
from runtime_manager.permissions import Actor, Permission, require_permission

OWNER_USERNAME = "owner"
LINK_LIFETIME = timedelta(hours=1)


def hash_token(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def get_owner() -> User:
    return User.objects.get_or_create(
        username=OWNER_USERNAME, defaults={"password": make_password(None)}
    )[0]


def has_owner_password() -> bool:
    return get_owner().has_usable_password()


def create_login_link(actor: Actor) -> str:
    require_permission(actor, Permission.ADMIN)
    token, now = secrets.token_urlsafe(24), timezone.now()
    LoginLink.objects.filter(expires_at__lt=now).delete()
    LoginLink.objects.create(digest=hash_token(token), expires_at=now + LINK_LIFETIME)
    return f"{get_panel_url()}/link/{token}/"


def use_login_link(token: str) -> bool:
    """Return True to exactly one caller. This authenticates, so there is no actor yet."""
    links = LoginLink.objects.filter(digest=hash_token(token), expires_at__gt=timezone.now())
    return links.delete()[0] > 0

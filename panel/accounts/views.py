"""Pages for signing in, the password and API tokens."""

import time
from typing import Any

from axes.utils import reset
from django.contrib import messages
from django.contrib.auth import login, update_session_auth_hash
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.forms import PasswordChangeForm, SetPasswordForm
from django.contrib.auth.views import LoginView
from django.contrib.sessions.models import Session
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET, require_POST

from panel.accounts import tokens
from panel.accounts.actions import OWNER_USERNAME, get_owner, has_owner_password, use_login_link
from panel.accounts.forms import SignInForm, TokenForm
from panel.accounts.grants import Grant
from panel.accounts.models import Scope
from runtime_manager.common.exceptions import ApplicationError, InvalidInputError
from runtime_manager.permissions import Actor, get_request_actor
from workbench.lookups import list_available_projects, list_visible
from workbench.models import Profile
from workbench.visibility import get_workspace_path

# How long after using a link the owner can set a password without knowing the old one.
PASSWORD_RESET_WINDOW_SECONDS = 15 * 60


class SignInView(LoginView):
    template_name = "accounts/sign_in.html"
    form_class = SignInForm

    def get_context_data(self, **context: Any) -> dict[str, Any]:
        return super().get_context_data(has_password=has_owner_password(), **context)


@login_not_required
@require_GET
def sign_in_with_link(request: HttpRequest, token: str) -> HttpResponse:
    if not use_login_link(token):
        if request.user.is_authenticated:
            return redirect("home")
        messages.error(request, gettext("That link has been used, or is more than an hour old."))
        return redirect("sign-in")
    reset(username=OWNER_USERNAME)
    login(request, get_owner(), "django.contrib.auth.backends.ModelBackend")
    request.session["reset_until"] = time.time() + PASSWORD_RESET_WINDOW_SECONDS
    return redirect("home" if has_owner_password() else "password")


def change_password(request: HttpRequest) -> HttpResponse:
    is_first_password = not has_owner_password()
    may_reset = is_first_password or request.session.get("reset_until", 0) > time.time()
    form = (SetPasswordForm if may_reset else PasswordChangeForm)(get_owner(), request.POST or None)
    if form.is_valid():
        update_session_auth_hash(request, form.save())
        request.session.pop("reset_until", None)
        # Deleting the other login sessions also closes their WebSockets.
        Session.objects.exclude(session_key=request.session.session_key).delete()
        messages.success(request, gettext("The password is set."))
        return redirect("home")
    return render(
        request, "accounts/password.html", {"form": form, "is_first_password": is_first_password}
    )


def _render_tokens(request: HttpRequest, status: int = 200, **context: object) -> HttpResponse:
    actor = get_request_actor(request)
    profiles = list_visible(actor, Profile).order_by("name")
    # A workspace comes with its profile, and a worktree with its project.
    workspace_paths = {get_workspace_path(profile) for profile in profiles}
    projects = [
        project
        for project in list_available_projects(actor)
        if not project.worktree_of_id and project.path not in workspace_paths
    ]
    defaults = {
        "fields": {"scope": tokens.DEFAULT_SCOPES},
        "scopes": list(Scope),
        "projects": sorted(projects, key=lambda project: project.path),
        "profiles": profiles,
        "tokens": tokens.list_tokens(actor),
    }
    return render(request, "accounts/tokens.html", defaults | context, status=status)


def _create_token(actor: Actor, fields: dict[str, Any]) -> str:
    if not fields["scope"]:
        raise InvalidInputError("scope_required", "Choose at least one scope.")
    paths = [*fields["project"], *filter(None, [fields["other_project"]])]
    grant = Grant(paths, fields["profile"], fields["all_projects"])
    # With `read` alone, a token without a project still serves for the metrics.
    needs_grant = Scope.ADMIN not in fields["scope"] and fields["scope"] != [Scope.READ]
    if needs_grant and not (paths or grant.profile_names or grant.all_projects):
        raise InvalidInputError("grant_required", "Choose a project, a profile, or all of them.")
    return tokens.create_token(actor, fields["name"], fields["scope"], grant)


@never_cache
def manage_tokens(request: HttpRequest) -> HttpResponse:
    if request.method != "POST":
        return _render_tokens(request)
    fields = TokenForm.parse(request.POST)
    try:
        secret = _create_token(get_request_actor(request), fields)
    except ApplicationError as error:
        return _render_tokens(request, 409, error=str(error), fields=fields)
    return _render_tokens(request, secret=secret)


@never_cache
@require_POST
def rotate_token(request: HttpRequest) -> HttpResponse:
    name = TokenForm.parse(request.POST)["name"]
    try:
        secret = tokens.rotate_token(get_request_actor(request), name)
    except ApplicationError as error:
        return _render_tokens(request, 409, error=str(error))
    return _render_tokens(request, secret=secret)


@require_POST
def revoke_token(request: HttpRequest) -> HttpResponse:
    tokens.revoke_token(get_request_actor(request), TokenForm.parse(request.POST)["name"])
    messages.success(request, gettext("The token was revoked."))
    return redirect("tokens")  # The referrer may be the rotation's URL, which accepts only POST.

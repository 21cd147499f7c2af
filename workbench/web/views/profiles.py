"""The profile list and the profile editor."""

from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext
from django.views.decorators.http import require_POST

from runtime_manager.channels.model_registry import list_model_choices
from runtime_manager.common.exceptions import ApplicationError
from runtime_manager.permissions import get_request_actor
from runtime_manager.views.responses import build_success_response
from workbench.actions import profiles
from workbench.actions.projects import add_project
from workbench.actions.sessions import create_session, list_available_modes
from workbench.lookups import get_profile, list_available_projects, list_visible
from workbench.models import Profile
from workbench.models.profile_spec import BUILT_IN_TOOL_NAMES
from workbench.web.forms import (
    COMMAND_FIELDS,
    ProfileForm,
    ProfileLoadForm,
    ProfileSessionForm,
    build_profile_form_values,
    build_profile_spec,
)


def list_profiles(request: HttpRequest) -> HttpResponse:
    actor = get_request_actor(request)
    context = {
        "profiles": [
            (profile, profiles.list_missing_secrets(actor, profile))
            for profile in list_visible(actor, Profile).order_by("name")
        ],
        "projects": list_available_projects(actor)[:200],
    }
    return render(request, "profiles/list.html", context)


def _report_saved_profile(request: HttpRequest, profile: Profile, message: str) -> None:
    if names := profiles.list_missing_secrets(get_request_actor(request), profile):
        warning = gettext(
            "Set {names} on the profile's page. A tool cannot run without its secrets."
        )
        messages.warning(request, f"{message} {warning.format(names=', '.join(names))}")
    else:
        messages.success(request, message)


@require_POST
def load_profile(request: HttpRequest) -> HttpResponse:
    path = ProfileLoadForm.parse(request.POST)["folder"]
    profile = profiles.load_profile(get_request_actor(request), path)
    message = gettext("{name} was loaded. Its sessions get it at their next prompt.")
    _report_saved_profile(request, profile, message.format(name=profile.name))
    return build_success_response(request)


def edit_profile(request: HttpRequest, name: str = "") -> HttpResponse:
    actor = get_request_actor(request)
    profile, problem = get_profile(actor, name) if name else None, ""
    form_values: dict[str, Any] = {"mode": "ask", "coding_prompt": True}
    form_values |= build_profile_form_values(profile.spec) if profile else {}
    if request.method == "POST":
        form_values = ProfileForm(request.POST).get_form_values() | ({"name": name} if name else {})
        try:
            spec = build_profile_spec(form_values)
            secret_values = {
                variable: value
                for variable in spec.secrets
                if (value := form_values.get(f"secret_{variable}"))
            }
            saved_profile = profiles.save_profile(
                actor,
                spec,
                form_values["folder"],
                overwrite=profile is not None,
                secret_values=secret_values,
            )
            message = gettext("Saved. Its sessions get it at their next prompt.")
            _report_saved_profile(request, saved_profile, message)
            return redirect("profile", spec.name)
        except ApplicationError as error:
            problem = str(error)
    context = {
        "profile": profile,
        "problem": problem,
        "form_values": form_values,
        "layers": [*form_values.get("instructions", ()), ""],
        "commands": [*form_values.get("commands", ()), dict.fromkeys(COMMAND_FIELDS, "")],
        "missing_secrets": profiles.list_missing_secrets(actor, profile) if profile else [],
        "built_in_tools": BUILT_IN_TOOL_NAMES,
        "models": [choice.reference for choice in list_model_choices()],
        "modes": list_available_modes(str(form_values.get("mode"))),
    }
    return render(request, "profiles/form.html", context)


@require_POST
def start_profile_session(request: HttpRequest, name: str) -> HttpResponse:
    actor = get_request_actor(request)
    profile = get_profile(actor, name)
    form_values = ProfileSessionForm(request.POST, profile).get_values()
    path = form_values["project"]
    project = add_project(actor, path) if path else profiles.get_profile_project(actor, profile)
    values = {variable: form_values[variable] for variable in profile.spec.values}
    return redirect("session", create_session(actor, project, profile=profile, values=values).pk)


@require_POST
def remove_profile(request: HttpRequest, name: str) -> HttpResponse:
    actor = get_request_actor(request)
    profiles.remove_profile(actor, get_profile(actor, name))
    return redirect("profiles")

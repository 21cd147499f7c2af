"""A project's resources, and a session's offer to enable them."""

from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils.translation import gettext
from django.views.decorators.http import require_POST

from runtime_manager.common.exceptions import ConflictError
from runtime_manager.permissions import Actor, get_request_actor
from runtime_manager.views.responses import build_success_response
from workbench.actions import resources, sessions
from workbench.lookups import get_project, get_session
from workbench.models import Project
from workbench.projects.mcp_secrets import SecretUse, list_secret_uses
from workbench.projects.resources import (
    RESOURCE_LABELS,
    ResourceKind,
    discover_resources,
    list_offered_resources,
)
from workbench.sandbox.bubblewrap import get_sandbox_problem, is_sandbox_pending
from workbench.web.forms import McpSecretForm, ResourceConsentForm, ResourceOfferForm


def build_resources_context(project: Project) -> dict[str, object]:
    return {
        "resources": [
            (discover_resources(project.directory, kind), *labels, project.resources.get(kind))
            for kind, labels in RESOURCE_LABELS.items()
        ],
        "secret_uses": _list_secret_uses(project),
        "is_unconfined": is_code_unconfined(),
    }


def is_code_unconfined() -> bool:
    return bool(get_sandbox_problem()) and not is_sandbox_pending()


def _list_secret_uses(project: Project) -> list[SecretUse]:
    entries = discover_resources(project.directory, ResourceKind.MCP).servers
    return list_secret_uses(project, entries)


def build_change_response(request: HttpRequest) -> HttpResponse:
    message = gettext("Each session takes this up at its next prompt.")
    return build_success_response(request, message)


@require_POST
def set_resource_consent(request: HttpRequest, project_id: int, kind: str) -> HttpResponse:
    actor, consent = get_request_actor(request), ResourceConsentForm.parse(request.POST)["consent"]
    resources.set_resource_consent(actor, get_project(actor, project_id), kind, consent)
    return build_change_response(request)


@require_POST
def change_secret_grant(request: HttpRequest, project_id: int) -> HttpResponse:
    actor, values = get_request_actor(request), McpSecretForm.parse(request.POST)
    project = get_project(actor, project_id)
    if values["action"] == "revoke":
        resources.revoke_mcp_secret(actor, project, values["entry"], values["name"])
    else:
        resources.grant_mcp_secret(actor, project, values["entry"], values["name"], values["value"])
    return build_change_response(request)


def manage_offer(request: HttpRequest, session_id: UUID) -> HttpResponse:
    """The page requests this after it has loaded, so the search delays neither it nor a prompt."""
    actor = get_request_actor(request)
    session = get_session(actor, session_id)
    project = session.project
    if session.embedded or project.is_missing:
        return HttpResponse()
    context: dict[str, object] = {"project": project, "session_id": session_id}
    if request.method == "POST":
        try:
            context["is_enabled"] = _answer_offer(actor, project, request)
        except ConflictError as error:
            context["error"] = str(error)
        if context.get("is_enabled"):  # Otherwise the next prompt would wait for a new worker.
            sessions.prewarm_worker(actor, session)
    offered = list_offered_resources(project)
    code_count = sum(discovered.is_code for discovered in offered)
    secret_uses = _list_secret_uses(project) if ResourceKind.MCP in project.resources else []
    context |= {
        "offered": offered,
        "has_code": code_count > 0,
        "has_text": code_count < len(offered),
        "is_unconfined": code_count > 0 and is_code_unconfined(),
        "missing_secrets": [use for use in secret_uses if use.blocks_server],
    }
    return render(request, "resources/offer.html", context)


def _answer_offer(actor: Actor, project: Project, request: HttpRequest) -> bool:
    """Returns whether a resource was enabled."""
    values = ResourceOfferForm.parse(request.POST)
    offered = dict(value.partition(":")[::2] for value in values["offered"] or [])
    accepted = {
        kind: consent
        for kind, consent in offered.items()
        if values["action"] == "all" or (values["action"] == "text" and consent == "on")
    }
    resources.enable_resources(actor, project, accepted)
    resources.dismiss_resources(actor, project, offered.keys() - accepted.keys())
    return bool(accepted)

"""The setup checklist, the project list and a project's settings."""

from django.contrib import messages
from django.db.models import Count, F, Max
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.translation import gettext
from django.views.decorators.http import require_POST
from django_htmx.http import HttpResponseClientRedirect

from runtime_manager.channels.actions import save_channel
from runtime_manager.channels.forms import ChannelForm
from runtime_manager.channels.presets import list_presets
from runtime_manager.channels.sync import get_unsynced_changes, sync_channels
from runtime_manager.common.config import get_config
from runtime_manager.common.exceptions import ApplicationError
from runtime_manager.demo.tour import TOUR_MODEL
from runtime_manager.models import ModelChannel, SyncedChannel
from runtime_manager.permissions import Actor, get_request_actor
from runtime_manager.views.responses import build_success_response
from runtime_manager.views.runtime import build_install_context
from workbench.actions import project_removal, projects, sessions, worktrees
from workbench.checkpoints.object_store import get_object_store
from workbench.lookups import get_project, list_available_projects, list_projects
from workbench.models import Preferences, Project, Session
from workbench.projects.validation import complete_directory_path, get_managed_projects_directory
from workbench.sandbox.bubblewrap import get_sandbox_problem
from workbench.web.forms import (
    DefaultModeForm,
    ExtraDirectoryForm,
    PathForm,
    ProjectRemovalForm,
    WorktreeRemovalForm,
)
from workbench.web.views.resources import build_resources_context
from workbench.web.views.rules import build_rules_context


def show_setup(request: HttpRequest) -> HttpResponse:
    context = {
        "presets": [preset for preset in list_presets() if not preset.needs_base_url],
        "has_channel": ModelChannel.objects.exists(),
        "synced": SyncedChannel.objects.exists() and not get_unsynced_changes(),
        "project": _find_latest_project(get_request_actor(request)),
        "has_session": Session.objects.exclude(model=TOUR_MODEL).exclude(title="").exists(),
    }
    return render(request, "setup.html", context | build_install_context())


def _find_latest_project(actor: Actor) -> Project | None:
    for project in reversed(list_available_projects(actor)):
        if not project.directory.is_relative_to(get_managed_projects_directory()):
            return project
    return None


@require_POST
def start_with_channel(request: HttpRequest) -> HttpResponse:
    """Save a new channel, sync it, and open a session on it."""
    actor, path = get_request_actor(request), PathForm.parse(request.POST)["path"].strip()
    try:
        project = projects.add_project(actor, path) if path else _find_latest_project(actor)
        channel = save_channel(actor, ChannelForm(request.POST, None, {}).build_input())
    except ApplicationError as error:
        return render(request, "problem.html", {"problem": error})
    try:
        sync_channels(actor)
        session = sessions.start_channel_session(actor, channel, project)
    except ApplicationError as error:
        message = gettext("Saved {name}, but no session was started. {cause}")
        messages.error(request, message.format(name=channel.name, cause=error))
        return HttpResponseClientRedirect(reverse("channels"))
    return HttpResponseClientRedirect(reverse("session", args=[session.pk]))


def manage_projects(request: HttpRequest) -> HttpResponse:
    actor, error_message = get_request_actor(request), ""
    if request.method == "POST":
        try:
            project = projects.add_project(actor, PathForm.parse(request.POST)["path"])
            return redirect("session", sessions.get_or_create_blank_session(actor, project).pk)
        except ApplicationError as error:
            error_message = str(error)
    rows = list_projects(actor).annotate(
        session_count=Count("sessions"), last_active_at=Max("sessions__active_at")
    )
    context = {
        "projects": rows.order_by(F("last_active_at").desc(nulls_first=True)),
        "error": error_message,
        "modes": sessions.list_available_modes(),
        "default_mode": Preferences.load().default_mode,
    }
    return render(request, "projects/list.html", context)


def list_directory_completions(request: HttpRequest) -> HttpResponse:
    directories = complete_directory_path(PathForm.parse(request.GET)["path"])
    return render(request, "projects/folders.html", {"directories": directories})


@require_POST
def set_default_mode(request: HttpRequest) -> HttpResponse:
    mode = DefaultModeForm.parse(request.POST)["mode"]
    sessions.set_default_mode(get_request_actor(request), mode)
    return build_success_response(request, gettext("New sessions will start in this mode."))


def show_project(request: HttpRequest, project_id: int) -> HttpResponse:
    actor = get_request_actor(request)
    project, sandbox_problem = get_project(actor, project_id), get_sandbox_problem()
    context = {
        "project": project,
        **build_rules_context(actor, project),
        "directories": project.folders.order_by("path"),
        "no_sandbox": sandbox_problem,
        "is_repository": worktrees.is_repository(project),
        "unsaved": worktrees.list_unsaved_work(actor, project) if project.worktree_of_id else [],
        "is_listed": list_projects(actor).filter(pk=project.pk).exists(),
        "session_count": project.sessions.filter(embedded=False).count(),
        "allow_rule_count": project.rules.filter(allows=True).count(),
        "worktree_count": list_projects(actor).filter(worktree_of=project).count(),
        "config": get_config(),
        "used_bytes": get_object_store(project.pk).used_bytes,
        **build_resources_context(project),
    }
    return render(request, "projects/page.html", context)


@require_POST
def remove_project(request: HttpRequest, project_id: int) -> HttpResponse:
    actor, values = get_request_actor(request), ProjectRemovalForm.parse(request.POST)
    project = get_project(actor, project_id)
    project_removal.remove_project(actor, project, values["delete_sessions"])
    message = gettext("{name} was removed. Its files were not changed.")
    messages.success(request, message.format(name=project.name))
    return redirect("projects")


@require_POST
def change_extra_directories(request: HttpRequest, project_id: int) -> HttpResponse:
    actor, values = get_request_actor(request), ExtraDirectoryForm.parse(request.POST)
    project = get_project(actor, project_id)
    if values["remove"] is not None:
        projects.remove_extra_directory(actor, project, values["remove"])
    else:
        projects.add_extra_directory(actor, project, values["path"], values["writable"])
    message = gettext("Each session takes this up at its next prompt.")
    return build_success_response(request, message)


@require_POST
def create_worktree(request: HttpRequest, project_id: int) -> HttpResponse:
    actor = get_request_actor(request)
    session = worktrees.start_worktree_session(actor, get_project(actor, project_id))
    return redirect("session", session.pk)


@require_POST
def remove_worktree(request: HttpRequest, project_id: int) -> HttpResponse:
    actor, values = get_request_actor(request), WorktreeRemovalForm.parse(request.POST)
    worktree = get_project(actor, project_id)
    discardable_paths = values["seen"] if values["discard"] else []
    return redirect("project", worktrees.remove_worktree(actor, worktree, discardable_paths).pk)

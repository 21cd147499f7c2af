"""Views of the Runtime page."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils.translation import gettext
from django.views.decorators.http import require_POST
from django_htmx.http import trigger_client_event

from runtime_manager.permissions import get_request_actor
from runtime_manager.runtime import actions, background
from runtime_manager.runtime.jobs import JobState, get_last_job, read_job_log
from runtime_manager.runtime.state import read_state
from runtime_manager.runtime.status import check_upstream, get_runtime_status
from runtime_manager.runtime.versions import DEFAULT_VERSION
from runtime_manager.views.forms import InstallForm, RollbackForm, parse_form
from runtime_manager.views.responses import build_success_response


def build_install_context() -> dict[str, object]:
    job = get_last_job()
    return {
        "runtime": read_state(),
        "job": job,
        "installing": job and job.state is JobState.RUNNING,
        "log": read_job_log(),
        "default_version": DEFAULT_VERSION,
    }


def show_runtime(request: HttpRequest) -> HttpResponse:
    return render(
        request, "runtime/page.html", build_install_context() | {"status": get_runtime_status()}
    )


def show_install_progress(request: HttpRequest) -> HttpResponse:
    context = build_install_context()
    if not context["installing"]:
        # The page updates in place. A reload would cancel a navigation that a click has started.
        return trigger_client_event(HttpResponse(status=204), "install-finished")
    return render(request, "runtime/progress.html", context)


@require_POST
def install_runtime(request: HttpRequest) -> HttpResponse:
    version = parse_form(InstallForm(request.POST))["version"]
    background.start_install(get_request_actor(request), version)
    return build_success_response(request)


@require_POST
def cancel_install(request: HttpRequest) -> HttpResponse:
    background.cancel_install(get_request_actor(request))
    return build_success_response(request)


@require_POST
def roll_back_runtime(request: HttpRequest) -> HttpResponse:
    requested_version = parse_form(RollbackForm(request.POST))["version"]
    version = actions.roll_back_runtime(get_request_actor(request), requested_version)
    return build_success_response(
        request, gettext("Pi {version} is active.").format(version=version)
    )


@require_POST
def uninstall_runtime(request: HttpRequest) -> HttpResponse:
    actions.uninstall_runtime(get_request_actor(request))
    return build_success_response(
        request, gettext("Pi was removed. Channels, settings, history and projects are kept.")
    )


@require_POST
def check_upstream_version(request: HttpRequest) -> HttpResponse:
    return build_success_response(request, check_upstream())

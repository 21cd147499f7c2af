"""The health check, the web app manifest and the error pages."""

import shutil

from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.core.exceptions import (
    DisallowedHost,
    RequestDataTooBig,
    TooManyFieldsSent,
    TooManyFilesSent,
)
from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string
from django.utils.translation import gettext, gettext_lazy
from django_htmx.middleware import HtmxDetails

from panel.error_responses import DISK_FULL_MESSAGE
from panel.inbox.models import Inbox
from workbench.sandbox.bubblewrap import is_sandbox_pending

WRONG_ADDRESS_MESSAGE = gettext_lazy(
    "The panel was reached at an address that it does not know as its own. "
    "Set PILOTHOUSE_PUBLIC_URL to the address in your browser, and restart the panel."
)


def build_template_context(request: HttpRequest) -> dict[str, object]:
    return {
        "panel_id": settings.PANEL_ID,
        "has_inbox": Inbox.objects.exists,
        "is_sandbox_pending": is_sandbox_pending,
    }


@login_not_required
def check_health(request: HttpRequest) -> HttpResponse:
    return HttpResponse("ok\n", "text/plain")


@login_not_required
def get_service_worker(request: HttpRequest) -> HttpResponse:
    """It must be served from the panel's root so that its scope includes every page."""
    return HttpResponse(render_to_string("service-worker.js"), "text/javascript")


@login_not_required
def get_manifest(request: HttpRequest) -> HttpResponse:
    return HttpResponse(render_to_string("manifest.json"), "application/manifest+json")


def _render_error_page(request: HttpRequest, status: int, title: str, text: str) -> HttpResponse:
    if HtmxDetails(request):  # The page shows a plain-text error as a toast.
        return HttpResponse(f"{title}. {text}", "text/plain; charset=utf-8", status=status)
    page = render_to_string("error.html", {"title": title, "text": text})
    return HttpResponse(page, status=status)


def handle_csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    if reason.startswith(("Origin", "Referer")):
        return _render_error_page(
            request, 403, gettext("Wrong address"), str(WRONG_ADDRESS_MESSAGE)
        )
    advice = gettext("Go back, reload the page and try again.")
    if HtmxDetails(request):
        advice = gettext("Reload it and try again.")
    return _render_error_page(request, 403, gettext("This page is out of date"), advice)


def handle_bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    if isinstance(exception, DisallowedHost):
        return _render_error_page(
            request, 400, gettext("Wrong address"), str(WRONG_ADDRESS_MESSAGE)
        )
    return _render_error_page(
        request, 400, gettext("That request cannot be read"), _describe_bad_request(exception)
    )


def _describe_bad_request(exception: Exception) -> str:
    limit: float
    match exception:
        case RequestDataTooBig():
            template = gettext("A form can have at most {limit:g} MB of text. Send less.")
            limit = settings.DATA_UPLOAD_MAX_MEMORY_SIZE / 2**20
        case TooManyFilesSent():
            template = gettext("An upload can have at most {limit:,} files. Send fewer.")
            limit = settings.DATA_UPLOAD_MAX_NUMBER_FILES
        case TooManyFieldsSent():
            template = gettext("A form can have at most {limit:,} fields. Send fewer.")
            limit = settings.DATA_UPLOAD_MAX_NUMBER_FIELDS
        case _:
            return gettext("It is malformed. Reload the page and try again.")
    return template.format(limit=limit)


def handle_not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    if HtmxDetails(request):
        advice = gettext("It was removed after this page was loaded. Reload the page.")
        return _render_error_page(request, 404, gettext("That no longer exists"), advice)
    return _render_error_page(
        request,
        404,
        gettext("Nothing here"),
        gettext("The address is mistyped, or what was here is gone."),
    )


def handle_server_error(request: HttpRequest) -> HttpResponse:
    if shutil.disk_usage(settings.DATA_DIR).free < 2**20:
        return _render_error_page(request, 507, gettext("The disk is full"), str(DISK_FULL_MESSAGE))
    return _render_error_page(
        request,
        500,
        gettext("The panel failed"),
        gettext("Its log has the details. Try `pilothouse doctor`."),
    )

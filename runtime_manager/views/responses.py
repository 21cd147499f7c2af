"""Response helpers that all pages share."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.http import url_has_allowed_host_and_scheme
from django_htmx.middleware import HtmxDetails

from runtime_manager.common.exceptions import ApplicationError


def redirect_to_referrer(request: HttpRequest) -> HttpResponse:
    referrer = request.headers.get("Referer", "")
    return redirect(
        referrer if url_has_allowed_host_and_scheme(referrer, request.get_host()) else "home"
    )


def build_success_response(request: HttpRequest, message: str = "") -> HttpResponse:
    """Return 204 to htmx, because the WebSocket delivers the update. Redirect a form post."""
    if HtmxDetails(request):
        return HttpResponse(status=204)
    if message:
        messages.success(request, message)
    return redirect_to_referrer(request)


def build_error_response(request: HttpRequest, error: ApplicationError) -> HttpResponse:
    if HtmxDetails(request) or request.method != "POST":
        return HttpResponse(str(error), "text/plain; charset=utf-8", status=409)
    messages.error(request, str(error))
    return redirect_to_referrer(request)

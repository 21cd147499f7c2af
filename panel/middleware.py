"""Middleware for compression, the login requirement and error responses."""

from collections.abc import Callable
from typing import Any

from django.contrib.auth.middleware import LoginRequiredMiddleware
from django.http import HttpRequest, HttpResponse, HttpResponseBase, JsonResponse
from django.middleware.gzip import GZipMiddleware
from django.utils.deprecation import MiddlewareMixin
from django_htmx.middleware import HtmxDetails

from panel.error_responses import build_json_error
from panel.views import handle_not_found
from runtime_manager.common.exceptions import ApplicationError
from runtime_manager.views.responses import build_error_response
from workbench.lookups import ObjectNotFoundError


class CompressionMiddleware(GZipMiddleware):
    def process_response(
        self, request: HttpRequest, response: HttpResponseBase
    ) -> HttpResponseBase:
        """Each part of a stream would be a gzip member, and many clients read only the first."""
        return response if response.streaming else super().process_response(request, response)


class ApiErrorMiddleware(MiddlewareMixin):
    """Gives the errors that Django itself raises under the API's prefix the API's JSON body."""

    def process_response(
        self, request: HttpRequest, response: HttpResponseBase
    ) -> HttpResponseBase:
        is_api_error = request.path_info.startswith("/api/v1/") and response.status_code >= 400
        if not is_api_error or isinstance(response, JsonResponse):
            return response
        json_response = build_json_error(response.status_code)
        if "Allow" in response:
            json_response["Allow"] = response["Allow"]
        return json_response


class SignInRequiredMiddleware(LoginRequiredMiddleware):
    def handle_no_permission(self, request: HttpRequest, view_func: Callable[..., Any]) -> Any:
        if request.resolver_match and request.resolver_match.namespace == "api":
            return None  # Each API route requires a bearer token.
        # Following the redirect would put the sign-in page inside a fragment of another page.
        if HtmxDetails(request):
            return HttpResponse(status=401, headers={"HX-Refresh": "true"})
        return super().handle_no_permission(request, view_func)


class ApplicationErrorMiddleware(MiddlewareMixin):
    """Converts an ApplicationError to a message on the page, or a failed lookup to a 404."""

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if isinstance(error, ObjectNotFoundError):
            return handle_not_found(request, error)
        return build_error_response(request, error) if isinstance(error, ApplicationError) else None

"""Maps the exceptions of routes to JSON error responses."""

from django.core.exceptions import RequestDataTooBig
from django.http import HttpRequest, HttpResponse
from ninja import NinjaAPI, Schema
from ninja.errors import AuthenticationError, HttpError, ValidationError

from panel.api.authentication import get_token_actor
from panel.error_responses import build_json_error
from runtime_manager.common.exceptions import ApplicationError, NotFoundError, PermissionDeniedError
from runtime_manager.common.validation_errors import ErrorDetails, build_reason, format_field_path
from runtime_manager.permissions import may_see_all_sessions
from workbench.models.profile_spec import PATTERN_ADVICE


class Problem(Schema):
    code: str
    message: str


class Error(Schema):
    error: Problem


def _format_field_error(details: ErrorDetails) -> str:
    source, *location = details["loc"]
    # In a body, the first element is the name of the route's parameter.
    field_path = format_field_path(location[1:] if source == "body" else location)
    if field_path == "cursor":
        return "cursor: pass a value that an earlier response gave, unchanged."
    return f"{field_path or 'body'}: {build_reason(details, PATTERN_ADVICE)}."


def _format_validation_error(error: ValidationError) -> str:
    return " ".join(map(_format_field_error, error.errors[:5]))[:1000]


def _handle_exception(request: HttpRequest, error: Exception | type[Exception]) -> HttpResponse:
    match error:
        case ValidationError():
            return build_json_error(422, _format_validation_error(error))
        case AuthenticationError():
            return build_json_error(401)
        case RequestDataTooBig():
            return build_json_error(413)
        case HttpError(status_code=400):
            return build_json_error(400, "The body is not JSON, or is nested too deeply.")
        case HttpError():
            return build_json_error(error.status_code, error.message)
        case PermissionDeniedError():
            return build_json_error(403, str(error))
        case NotFoundError():
            return build_json_error(404, str(error))
        case ApplicationError(code="project_busy") if not may_see_all_sessions(
            get_token_actor(request)
        ):
            # The original message has the title of a session that may be invisible to the token.
            return build_json_error(409, "The project has a run. Let it finish, then undo.")
    return build_json_error(409, str(error))


def add_exception_handlers(api: NinjaAPI) -> None:
    for exception_class in (
        ValidationError,
        AuthenticationError,
        HttpError,
        RequestDataTooBig,
        ApplicationError,
    ):
        api.add_exception_handler(exception_class, _handle_exception)

"""The JSON body of every API error."""

from http import HTTPStatus

from django.http import JsonResponse
from django.utils.translation import gettext_lazy

DISK_FULL_MESSAGE = gettext_lazy(
    "The panel cannot save, because its disk is full. Make room, and try again."
)
_DEFAULT_MESSAGES = {
    400: "The request is malformed, or for a host that is not PILOTHOUSE_PUBLIC_URL's.",
    401: "Send “Authorization: Bearer TOKEN”, with a token from `pilothouse token create`.",
    404: "There is nothing at this address. Check the id, or see /api/v1/docs.",
    405: "This address does not take that method. See the Allow header.",
    413: "The body is too large: JSON can have at most 2.5 MB. Send a long text as an attachment.",
    500: "The panel failed. Its log has the details.",
    507: DISK_FULL_MESSAGE,
}
_CUSTOM_CODES = {409: "refused", 413: "too_large", 422: "invalid"}


def build_json_error(status: int, message: str = "") -> JsonResponse:
    code = _CUSTOM_CODES.get(status) or HTTPStatus(status).name.lower()
    problem = {"code": code, "message": message or _DEFAULT_MESSAGES.get(status, code)}
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    return JsonResponse({"error": problem}, status=status, headers=headers)

"""Routes for Pi's runtime."""

from dataclasses import replace

from django.http import HttpRequest
from ninja import Router, Status

from panel.api.authentication import (
    ADMIN,
    READ,
    get_token_actor,
)
from panel.api.schemas import (
    RequestBody,
    build_responses,
)
from runtime_manager.permissions import may_see_all_sessions
from runtime_manager.runtime import actions as runtime
from runtime_manager.runtime.background import start_install
from runtime_manager.runtime.status import RuntimeStatus, get_runtime_status
from runtime_manager.runtime.versions import DEFAULT_VERSION

router = Router(tags=["runtime"])


class Version(RequestBody):
    version: str = DEFAULT_VERSION


@router.get("/runtime", response=build_responses(RuntimeStatus), **READ)
def get_runtime(request: HttpRequest) -> RuntimeStatus:
    status = get_runtime_status()
    # A job's error can have the title of the session that blocked it.
    return status if may_see_all_sessions(get_token_actor(request)) else replace(status, job=None)


@router.post(
    "/runtime/install",
    response=build_responses(RuntimeStatus, 202),
    operation_id="install",
    **ADMIN,
)
def install_runtime(request: HttpRequest, body: Version) -> Status[RuntimeStatus]:
    """The runtime's `job` reports the progress."""
    start_install(get_token_actor(request), body.version)
    return Status(202, get_runtime_status())


@router.post(
    "/runtime/rollback", response=build_responses(RuntimeStatus), operation_id="rollback", **ADMIN
)
def roll_back_runtime(request: HttpRequest) -> RuntimeStatus:
    runtime.roll_back_runtime(get_token_actor(request))
    return get_runtime_status()


@router.delete(
    "/runtime", response=build_responses(RuntimeStatus), operation_id="uninstall", **ADMIN
)
def uninstall_runtime(request: HttpRequest) -> RuntimeStatus:
    runtime.uninstall_runtime(get_token_actor(request))
    return get_runtime_status()

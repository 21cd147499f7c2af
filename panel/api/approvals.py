"""Approvals and dialogs."""

from datetime import datetime
from typing import Any, Literal
from uuid import UUID

from django.http import HttpRequest
from ninja import Query, Router, Schema
from pydantic import Field

from panel.api.authentication import (
    APPROVE,
    READ,
    get_token_actor,
)
from panel.api.schemas import (
    Listing,
    Paging,
    PathNumber,
    RequestBody,
    build_responses,
    serialize_page,
)
from workbench import lookups
from workbench.actions import dialogs
from workbench.actions.approvals import Scope, answer_approval
from workbench.lookups import list_visible
from workbench.models import Approval, Dialog
from workbench.pagination import paginate_by_id

router = Router(tags=["approvals and dialogs"])


class ApprovalOut(Schema):
    id: int
    session: UUID | None = Field(validation_alias="session_id")
    tool: str
    kind: Literal["read", "write", "command", "host", "tool"]
    target: str = Field(description="A path, a command, a host, or a tool with its subcommand.")
    detail: str = Field(description="A write's diff, or a tool's arguments.")
    arguments: list[str] = Field(description="A command tool's subcommand and arguments.")
    risk: str
    caution: str
    sandboxed: bool
    state: Literal["pending", "allowed", "denied", "cancelled"]
    decided_by: str
    reason: str
    created_at: datetime


class Decision(RequestBody):
    decision: Literal["allow", "deny"]
    reason: str | None = Field(None, description="The model receives the reason for a denial.")
    remember: Scope = Field(Scope.ONCE, description="Also add the suggested rules with this scope.")
    pattern: str = Field("", description="Replaces the pattern of the first of them.")


class DialogOut(Schema):
    id: int
    session: UUID = Field(validation_alias="session_id")
    method: Literal["select", "confirm", "input", "editor", "question", "limit", "token-limit"]
    title: str
    text: str
    options: list[str]
    state: Literal["pending", "answered", "cancelled", "expired"]
    expires_at: datetime | None


class Answer(RequestBody):
    value: str | None = Field(
        description="One of `options`, if there are any. A `question` takes any text. Null cancels."
    )


class Waiting(Paging):
    session: UUID | None = None


def _list_pending(
    request: HttpRequest, model: type[Approval] | type[Dialog], query: Waiting
) -> dict[str, Any]:
    rows: Any = list_visible(get_token_actor(request), model).filter(state=model.State.PENDING)
    rows = rows.filter(session=query.session) if query.session else rows
    return serialize_page(paginate_by_id(rows, query.cursor, query.limit))


@router.get("/approvals", response=build_responses(Listing[ApprovalOut]), **READ)
def list_approvals(request: HttpRequest, query: Query[Waiting]) -> dict[str, Any]:
    """Pending approvals, oldest first."""
    return _list_pending(request, Approval, query)


@router.get("/approvals/{int:approval_id}", response=build_responses(ApprovalOut), **READ)
def get_approval(request: HttpRequest, approval_id: PathNumber) -> Approval:
    return lookups.get_approval(get_token_actor(request), approval_id)


@router.post(
    "/approvals/{int:approval_id}",
    response=build_responses(ApprovalOut),
    operation_id="decide",
    **APPROVE,
)
def decide_approval(request: HttpRequest, approval_id: PathNumber, body: Decision) -> Approval:
    """The first decision wins, and a later one gets 409."""
    actor = get_token_actor(request)
    approval, allow = lookups.get_approval(actor, approval_id), body.decision == "allow"
    answer_approval(actor, approval, allow, body.reason or "", body.remember, [body.pattern])
    approval.refresh_from_db()
    return approval


@router.get("/dialogs", response=build_responses(Listing[DialogOut]), **READ)
def list_dialogs(request: HttpRequest, query: Query[Waiting]) -> dict[str, Any]:
    """Pending dialogs, oldest first."""
    return _list_pending(request, Dialog, query)


@router.post(
    "/dialogs/{int:dialog_id}", response=build_responses(DialogOut), operation_id="reply", **APPROVE
)
def answer_dialog(request: HttpRequest, dialog_id: PathNumber, body: Answer) -> Dialog:
    actor = get_token_actor(request)
    dialog = lookups.get_dialog(actor, dialog_id)
    dialogs.answer_dialog(actor, dialog, body.value)
    dialog.refresh_from_db()
    return dialog

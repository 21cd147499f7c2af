"""Routes for submitting mail to the inbox and reading results. No route sends mail."""

from datetime import datetime
from typing import Any

from django.http import HttpRequest
from ninja import Query, Router, Schema, Status
from pydantic import Field

from panel.api.authentication import (
    READ,
    build_route_options,
    get_token_actor,
)
from panel.api.schemas import (
    Listing,
    Paging,
    PathNumber,
    build_responses,
    serialize_page,
)
from panel.inbox import lookups
from panel.inbox.actions.ingestion import MAX_MAIL_BYTES, ingest_upload
from panel.inbox.models import Draft, Mail
from runtime_manager.permissions import Permission
from workbench.lookups import list_visible
from workbench.pagination import paginate_by_id

router = Router(tags=["inbox"])
_MAIL_BODY = {"required": True, "content": {"message/rfc822": {"schema": {"type": "string"}}}}


class MailAttachment(Schema):
    name: str
    text: str
    problem: str = Field(description="Why it was not read.")
    warning: str = Field("", description="What was left out of `text`, or is uncertain.")


class MailSummary(Schema):
    id: int
    sender: str
    subject: str
    state: Mail.State
    reason: str
    case: str | None = Field(None, validation_alias="case.number")
    received_at: datetime


class MailOut(MailSummary):
    text: str = Field(validation_alias="content.text", description="Without what it quotes.")
    quoted: str = Field(validation_alias="content.quoted")
    attachments: list[MailAttachment] = Field(validation_alias="content.attachments")


class DraftOut(Schema):
    id: int
    case: str = Field(validation_alias="case.number")
    mail: int = Field(validation_alias="mail_id")
    recipient: str
    state: Draft.State
    text: str = Field(validation_alias="current.text")


@router.post(
    "/inbox/messages",
    response=build_responses(MailOut, 200, 201),
    **build_route_options(Permission.PROMPT, requestBody=_MAIL_BODY),
)
def add_mail(request: HttpRequest) -> Status[Mail]:
    """A duplicate mail is returned with 200."""
    mail, created = ingest_upload(get_token_actor(request), request.read(MAX_MAIL_BYTES + 1))
    return Status(201 if created else 200, mail)


@router.get("/inbox/messages", response=build_responses(Listing[MailSummary]), **READ)
def list_mail(request: HttpRequest, paging: Query[Paging]) -> dict[str, Any]:
    rows = list_visible(get_token_actor(request), Mail).select_related("case")
    return serialize_page(paginate_by_id(rows, paging.cursor, paging.limit, newest_first=True))


@router.get("/inbox/messages/{int:number}", response=build_responses(MailOut), **READ)
def get_mail(request: HttpRequest, number: PathNumber) -> Mail:
    return lookups.get_mail(get_token_actor(request), number)


@router.get("/inbox/drafts", response=build_responses(Listing[DraftOut]), **READ)
def list_drafts(request: HttpRequest, paging: Query[Paging]) -> dict[str, Any]:
    rows = list_visible(get_token_actor(request), Draft).select_related("case", "current")
    return serialize_page(paginate_by_id(rows, paging.cursor, paging.limit, newest_first=True))

"""Routes for creating, listing, changing and deleting sessions."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, Literal
from uuid import UUID

from django.db import transaction
from django.http import HttpRequest
from ninja import Query, Router, Schema, Status
from pydantic import Field

from panel.api.authentication import (
    ADMIN,
    PROMPT,
    READ,
    get_token_actor,
)
from panel.api.schemas import (
    SESSION_PATH,
    Listing,
    RequestBody,
    build_responses,
    serialize_page,
)
from runtime_manager.permissions import Actor, Permission
from workbench import lookups
from workbench.actions import sessions
from workbench.actions.history import delete_session
from workbench.history.search import search_sessions
from workbench.lookups import list_visible
from workbench.models import Session, Thinking
from workbench.models.profile_spec import InstructionLayer, ModeName, VariableName
from workbench.pagination import Page, paginate_by_creation_time

router = Router(tags=["sessions"])


class SessionOut(Schema):
    id: UUID
    title: str
    status: Literal["idle", "waiting", "running", "needs-you", "interrupted", "failed"]
    mode: ModeName
    model: str
    project: str = Field(validation_alias="project.path")
    profile: str | None = Field(None, validation_alias="profile.name")
    key: str | None
    thinking: str
    spending_limit: float | None
    token_limit: int | None
    pinned: bool
    archived: bool
    created_at: datetime
    active_at: datetime


class NewSession(RequestBody):
    project: str | None = Field(None, description="A path. Optional with some profiles.")
    mode: ModeName | None = None
    model: str | None = Field(None, description="CHANNEL/ID")
    profile: str | None = None
    key: str | None = Field(None, min_length=1, max_length=200, description="Your own name for it.")
    title: str | None = None
    instructions: InstructionLayer = Field("", description="A layer after the profile's.")
    values: dict[VariableName, str] = Field({}, description="For the profile's command tools.")


class SessionChange(RequestBody):
    title: str | None = None
    mode: ModeName | None = None
    model: str | None = None
    thinking: Thinking | None = None
    pinned: bool | None = None
    archived: bool | None = None
    spending_limit: float | None = Field(None, ge=0, le=10**6, description="US dollars; 0 is none.")
    token_limit: int | None = Field(
        None, ge=0, le=sessions.MAX_TOKEN_LIMIT, description="0 is none."
    )


@router.post("/sessions", response=build_responses(SessionOut, 200, 201), **PROMPT)
def create_session(request: HttpRequest, body: NewSession) -> Status[Session]:
    """With a `key` that a session has already, that session is returned, with 200."""
    session, created = sessions.get_or_create_session(
        get_token_actor(request),
        key=body.key,
        project_path=body.project or "",
        profile_name=body.profile or "",
        mode=body.mode or "",
        model=body.model or "",
        title=body.title or "",
        instructions=body.instructions,
        values=body.values,
    )
    return Status(201 if created else 200, session)


class SessionQuery(Schema):
    q: str = Field("", max_length=1000, description="Words that one message has.")
    key: str = Field("", max_length=200)
    cursor: str = Field("", pattern=r"^([0-9]{1,17}(\.[0-9a-f]{32})?)?$")
    limit: int = Field(50, ge=1, le=200, description="A search has pages of its own size.")


@router.get("/sessions", response=build_responses(Listing[SessionOut]), **READ)
def list_sessions(request: HttpRequest, query: Query[SessionQuery]) -> dict[str, Any]:
    """Newest first."""
    actor = get_token_actor(request)
    if query.q.strip() and not query.key:
        results = search_sessions(actor, query.q, int(query.cursor.partition(".")[0] or 0) % 2**31)
        matches = [result.session for result in results.found]
        return serialize_page(Page(matches, str(results.next) if results.next else None))
    rows = list_visible(actor, Session).select_related("project", "profile")
    rows = rows.filter(key=query.key) if query.key else rows
    return serialize_page(paginate_by_creation_time(rows, query.cursor, query.limit))


@router.get(SESSION_PATH, response=build_responses(SessionOut), **READ)
def get_session(request: HttpRequest, session_id: UUID) -> Session:
    return lookups.get_session(get_token_actor(request), session_id)


_ACTIONS_BY_FIELD: dict[str, Callable[[Actor, Session, Any], None]] = {
    "title": sessions.rename_session,
    "mode": sessions.set_mode,
    "model": sessions.set_model,
    "thinking": sessions.set_thinking_level,
    "pinned": sessions.set_pinned,
    "archived": sessions.set_archived,
    "spending_limit": sessions.set_spending_limit,
    "token_limit": sessions.set_token_limit,
}


@router.patch(SESSION_PATH, response=build_responses(SessionOut), **PROMPT)
def change_session(request: HttpRequest, session_id: UUID, body: SessionChange) -> Session:
    """A mode that skips approval, and the limits, need the scope `approve`."""
    actor = get_token_actor(request)
    session = lookups.get_session(actor, session_id, Permission.PROMPT)
    with transaction.atomic():
        for name, value in body.model_dump(exclude_none=True).items():
            _ACTIONS_BY_FIELD[name](actor, session, value)
    return lookups.get_session(actor, session_id, Permission.PROMPT)


@router.delete(SESSION_PATH, response=build_responses(None, 204), **ADMIN)
def remove_session(request: HttpRequest, session_id: UUID) -> Status[None]:
    actor = get_token_actor(request)
    delete_session(actor, lookups.get_session(actor, session_id))
    return Status(204, None)

"""Routes for a session's messages, tool calls and event stream."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal
from uuid import UUID

from django.db import connection
from django.http import Http404, HttpRequest, StreamingHttpResponse
from ninja import Query, Router, Schema
from pydantic import BaseModel, Field, RootModel
from pydantic_core import to_json

from panel.accounts.tokens import refresh_token_actor
from panel.api.authentication import (
    READ,
    get_token_actor,
)
from panel.api.schemas import (
    CURSOR_PATTERN,
    SESSION_PATH,
    Listing,
    PathNumber,
    build_responses,
)
from runtime_manager.permissions import Actor, may_see_all_sessions
from workbench import lookups
from workbench.event_bus.bus import PanelNotServingError, event_bus
from workbench.event_bus.commands import GetSnapshot, ReadEvents
from workbench.executors import run_in_database_thread
from workbench.history.pagination import read_page
from workbench.history.tool_calls import CallDetail, read_call_detail
from workbench.models import Session
from workbench.transcript.event_log import list_cursors
from workbench.transcript.events import Event, Snapshot, StateSet
from workbench.transcript.items import CallState, Item, Notice, Text, ToolCall, UserMessage

router = Router(tags=["conversation"])
# Bounds how long a token receives events after its revocation, rotation or loss of access.
REVOCATION_CHECK_INTERVAL_SECONDS = 1
BATCH_DELAY_SECONDS = 0.02
CHUNK_BYTES = 2**15


class Message(BaseModel):
    key: str
    role: Literal["user", "assistant", "tool", "notice"]
    text: str
    tool: str | None = None
    state: CallState | None = None
    seq: int | None = Field(None, description="Its entry in the history.")


class CallOut(Schema):
    arguments: str
    diff: str
    output: str


class SessionEvent(RootModel[Annotated[Snapshot | Event, Field(discriminator="type")]]):
    """The `data` of one server-sent event. Its `type` is the event's name too."""


def _build_message(item: Item) -> Message | None:
    match item:
        case UserMessage(key=key, text=text, seq=seq):
            return Message(key=key, role="user", text=text, seq=seq or None)
        case Text(key=key, text=text, thinking=False):
            return Message(key=key, role="assistant", text=text)
        case ToolCall(key=key, name=name, target=text, state=state, seq=seq):
            return Message(key=key, role="tool", text=text, tool=name, state=state, seq=seq or None)
        case Notice(key=key, title=title, text=text):
            return Message(key=key, role="notice", text=f"{title}: {text}" if text else title)
    return None


@router.get(f"{SESSION_PATH}/messages", response=build_responses(Listing[Message]), **READ)
def list_messages(
    request: HttpRequest,
    session_id: UUID,
    cursor: str = Query("", pattern=CURSOR_PATTERN),  # type: ignore[type-arg]
) -> dict[str, Any]:
    """The latest page, oldest first. `next` leads to the page before it."""
    session = lookups.get_session(get_token_actor(request), session_id)
    page = (
        read_page(session, int(cursor))
        if cursor
        else event_bus.request_blocking(GetSnapshot(session_id))
    )
    items = [message for item in page.items if (message := _build_message(item))]
    return {"items": items, "next": str(page.earlier) if page.earlier else None}


@router.get(f"{SESSION_PATH}/calls/{{int:seq}}/{{key}}", response=build_responses(CallOut), **READ)
def get_call(request: HttpRequest, session_id: UUID, seq: PathNumber, key: str) -> CallDetail:
    """The arguments and the result of a message whose role is `tool`."""
    if detail := read_call_detail(
        lookups.get_session(get_token_actor(request), session_id), seq, key
    ):
        return detail
    raise Http404


@router.get(f"{SESSION_PATH}/events", response=build_responses(SessionEvent), **READ)
def follow_events(request: HttpRequest, session_id: UUID) -> StreamingHttpResponse:
    """Server-sent events: a snapshot, and then what changes it.

    Send the last `id` as `Last-Event-ID` to resume from there. If that is too old, a new snapshot
    comes first.
    """
    lookups.get_session(get_token_actor(request), session_id)
    connection.close()  # The stream may last for days.
    events = _stream_events(
        session_id, get_token_actor(request), request.headers.get("Last-Event-ID", "")
    )
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingHttpResponse(events, "text/event-stream", headers=headers)


def _may_continue_stream(actor: Actor, session_id: UUID) -> bool:
    if not (current_actor := refresh_token_actor(actor)):
        return False
    return lookups.list_visible(current_actor, Session).filter(pk=session_id).exists()


def _encode_frame(actor: Actor, cursor: str, event: Snapshot | Event) -> bytes:
    if isinstance(event, Snapshot | StateSet) and not may_see_all_sessions(actor):
        # `sharing` has the titles of other sessions, which may be invisible to the token.
        event = replace(event, state=replace(event.state, sharing=()))
    return b"id: %b\nevent: %b\ndata: %b\n\n" % (
        cursor.encode(),
        event.type.encode(),
        to_json(event),
    )


def _join_into_chunks(frames: Iterable[bytes]) -> Iterator[bytes]:
    """Lazy, so a backlog is encoded no faster than the client reads it."""
    chunk = b""
    for frame in frames:
        if len(chunk) > CHUNK_BYTES:
            yield chunk
            chunk = b""
        chunk += frame
    # With no events, a comment frame serves as a heartbeat.
    yield chunk or b":\n\n"


async def _stream_events(session_id: UUID, actor: Actor, cursor: str) -> AsyncIterator[bytes]:
    changed, checked_at = asyncio.Event(), time.monotonic()
    with (
        event_bus.subscribe_to_session(session_id, lambda _: changed.set()),
        suppress(Session.DoesNotExist, PanelNotServingError),
    ):
        while True:
            changed.clear()
            batch = await event_bus.request(ReadEvents(session_id, cursor))
            cursor, events = batch.cursor, batch.events
            if batch.snapshot:
                yield _encode_frame(actor, cursor, batch.snapshot)
            else:
                cursors = list_cursors(cursor, len(events))
                frames = map(partial(_encode_frame, actor), cursors, events, strict=True)
                for chunk in _join_into_chunks(frames):
                    yield chunk
            # Batch only when deltas arrive quickly, so that the first delta is never delayed.
            if sum(event.type == "delta" for event in events) > 1:
                await asyncio.sleep(BATCH_DELAY_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(REVOCATION_CHECK_INTERVAL_SECONDS):
                    await changed.wait()
            if time.monotonic() - checked_at >= REVOCATION_CHECK_INTERVAL_SECONDS:
                checked_at = time.monotonic()
                if not await run_in_database_thread(_may_continue_stream, actor, session_id):
                    return

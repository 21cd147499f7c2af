"""A tab's one WebSocket: prompts come in, and the session and the list go out as HTML."""

import asyncio
import json
import logging
import time
from contextlib import ExitStack, suppress
from typing import Annotated, Any
from urllib.parse import parse_qsl
from uuid import UUID

from autobahn.exception import Disconnected
from channels.generic.websocket import AsyncWebsocketConsumer
from django.contrib.auth import get_user
from django.contrib.sessions.backends.db import SessionStore
from django.http import HttpRequest
from django.utils.translation import gettext
from pydantic import BaseModel, Field, ValidationError

from runtime_manager.common.exceptions import ApplicationError, PermissionDeniedError
from runtime_manager.common.records import Json, get_string_field, parse_record
from runtime_manager.permissions import Actor, build_owner_actor
from workbench.actions.prompts import parse_composer_input, submit_prompt, withdraw_prompt
from workbench.actions.sessions import mark_read, prewarm_worker
from workbench.event_bus.bus import PanelNotServingError, event_bus
from workbench.event_bus.commands import ListOpenSessions, ReadEvents, RefreshSession
from workbench.event_bus.events import SessionListChanged, SessionRow, SessionUpdated
from workbench.executors import run_in_database_thread, run_in_render_thread
from workbench.history.pagination import TranscriptPage
from workbench.history.turn_start import extend_to_turn_start
from workbench.lookups import get_session
from workbench.models import Prompt, Session
from workbench.notifications.pending_items import count_pending_items
from workbench.rendering.patch_renderer import Operation, PatchRenderer
from workbench.transcript.events import Snapshot
from workbench.transcript.items import Text
from workbench.web.configuration import get_configuration_version, render_configuration
from workbench.web.sidebar import render_session_rows

logger = logging.getLogger(__name__)

# Updates are batched for this long, unless one is urgent.
MIN_FRAME_INTERVAL_SECONDS = 0.08
# With many open tabs, each gets fewer frames, so that pages still respond.
INTERVAL_SECONDS_PER_TAB = 0.01
# A frame costs the browser more as a reply grows, so a long reply also gets fewer frames.
INTERVAL_SECONDS_PER_CHARACTER = 5e-6
MAX_LONG_REPLY_INTERVAL_SECONDS = 0.4
# The page shows its offline banner after missing two heartbeats.
HEARTBEAT_INTERVAL_SECONDS = 2
# Daphne buffers without limit, so a tab gets no more frames until it has acknowledged these.
MAX_FRAMES_IN_FLIGHT = 4
# In characters. Daphne's limit of 1 MiB for a message also applies to outgoing ones.
MAX_MESSAGE_LENGTH = 200_000
SIGNED_OUT_CLOSE_CODE = 4401
SESSION_DELETED_CLOSE_CODE = 4404

RowId = Annotated[int, Field(ge=0, lt=2**53)]


class PromptOptions(BaseModel):
    attachments: list[RowId] = []
    replaces: RowId | None = None
    supersedes: str = ""


class TabConsumer(AsyncWebsocketConsumer):
    def __init__(self) -> None:
        super().__init__()
        self._session: Session | None = None
        self._subscriptions = ExitStack()
        self._cursor = ""
        self._changed_rows: dict[UUID, SessionRow] = {}
        self._is_list_stale = True
        self._configuration_version: object = None
        self._prompt_replies: list[Operation] = []
        self._streaming_text_length = 0
        self._authenticated_at = time.monotonic()
        self._frame_credit = asyncio.Semaphore(MAX_FRAMES_IN_FLIGHT)
        self._changed, self._urgent = asyncio.Event(), asyncio.Event()

    async def connect(self) -> None:
        query = dict(parse_qsl(self.scope["query_string"].decode(errors="replace")))
        await self.accept()
        self._actor = build_owner_actor(str(self.scope["user"]))
        self._cursor = query.get("cursor", "")
        if "session" in query:
            try:
                session_id = UUID(query["session"])
                self._session = await run_in_database_thread(get_session, self._actor, session_id)
            except ValueError, ApplicationError:
                await self.close(SESSION_DELETED_CLOSE_CODE)
                return
            self._renderer = PatchRenderer(session_id)
            self._subscriptions.enter_context(
                event_bus.subscribe_to_session(session_id, self._handle_session_update)
            )
        self._subscriptions.enter_context(event_bus.subscribe_to_list(self._handle_list_change))
        # These rows may have changed between the page's render and this connection.
        with suppress(PanelNotServingError):
            for row in await event_bus.request(ListOpenSessions()):
                self._handle_list_change(SessionListChanged(row))
        self._request_frame()
        self._subscriptions.callback(asyncio.create_task(self._send_frames()).cancel)

    async def disconnect(self, code: int) -> None:
        self._subscriptions.close()

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None) -> None:
        message = parse_record((text_data or "").encode(errors="replace")) or {}
        match message.get("type"):
            case "ack":
                self._frame_credit.release()
            case "resync":
                self._cursor = ""
                self._request_frame()
            case "typing" if self._session:
                prewarm_worker(self._actor, self._session)
            case "seen" if self._session:
                await run_in_database_thread(mark_read, self._actor, self._session)
            case "prompt" | "withdraw" if self._session:
                reply = await run_in_database_thread(self._handle_prompt, self._session.pk, message)
                self._prompt_replies.append(reply)
                self._request_frame()

    def _handle_prompt(self, session_id: UUID, message: Json) -> Operation:
        prompt_id = get_string_field(message, "id")
        try:
            actor = self._authenticate()
            session = get_session(actor, session_id)
            if message["type"] == "withdraw":
                is_withdrawn = withdraw_prompt(actor, session, prompt_id)
                return ("withdrawn" if is_withdrawn else "stored", prompt_id)
            options = PromptOptions.model_validate(message)
            default_kind = Prompt.Kind.STEER if message.get("steer") else Prompt.Kind.MESSAGE
            kind, text = parse_composer_input(get_string_field(message, "text"), default_kind)
            submit_prompt(actor, session, prompt_id, text, kind, **options.model_dump())
        except ValidationError:
            return ("refused", prompt_id, gettext("The message cannot be read. Reload the page."))
        except ApplicationError as error:
            return ("refused", prompt_id, str(error))
        except Exception as error:
            logger.exception("Failed to store a prompt for session %s", session_id)
            template = gettext("The message could not be stored: {cause}.")
            return ("refused", prompt_id, template.format(cause=error))
        return ("stored", prompt_id)

    def _authenticate(self) -> Actor:
        """Repeats the check of an HTTP request, which covers expiry and a changed password."""
        request: Any = HttpRequest()
        request.session = SessionStore(self.scope["session"].session_key)
        if not get_user(request).is_authenticated:
            raise PermissionDeniedError(
                "signed_out", "You are signed out. Sign in again; the draft is kept."
            )
        self._authenticated_at = time.monotonic()
        return self._actor

    def _request_frame(self) -> None:
        self._changed.set()
        self._urgent.set()

    def _handle_session_update(self, event: SessionUpdated) -> None:
        self._changed.set()
        if event.is_urgent:
            self._urgent.set()

    def _handle_list_change(self, event: SessionListChanged) -> None:
        if event.row and not event.row.embedded:
            self._changed_rows[event.row.id] = event.row
        self._is_list_stale = True
        self._changed.set()

    async def _send_frames(self) -> None:
        try:
            while True:
                await _wait_for_event(self._changed, HEARTBEAT_INTERVAL_SECONDS)
                await self._frame_credit.acquire()
                started_at = time.monotonic()
                if started_at - self._authenticated_at > HEARTBEAT_INTERVAL_SECONDS:
                    await run_in_database_thread(self._authenticate)
                    if operations := await run_in_render_thread(self._poll_configuration):
                        await self._send_operations(operations)
                        await self._frame_credit.acquire()
                await self._send_frame()
                interval = self._compute_frame_interval(time.monotonic() - started_at)
                await _wait_for_event(self._urgent, interval)
        except PermissionDeniedError:
            # Without its rejection, the page would send a prompt again after the next sign-in.
            await self._send_operations(self._prompt_replies)
            await self.close(SIGNED_OUT_CLOSE_CODE)
        except Session.DoesNotExist:
            await self.close(SESSION_DELETED_CLOSE_CODE)
        except Disconnected, PanelNotServingError:
            pass  # The connection is closing, and Channels is about to call `disconnect`.
        except Exception:
            logger.exception("Failed to send a frame to a tab")
            await self.close()

    def _compute_frame_interval(self, render_seconds: float) -> float:
        tab_interval = event_bus.count_list_subscribers() * INTERVAL_SECONDS_PER_TAB
        reply_interval = self._streaming_text_length * INTERVAL_SECONDS_PER_CHARACTER
        return max(
            MIN_FRAME_INTERVAL_SECONDS,
            3 * render_seconds,  # Rendering takes at most a quarter of the time.
            min(tab_interval, HEARTBEAT_INTERVAL_SECONDS),
            min(reply_interval, MAX_LONG_REPLY_INTERVAL_SECONDS),
        )

    async def _send_frame(self) -> None:
        self._changed.clear()
        self._urgent.clear()
        replies, self._prompt_replies = self._prompt_replies, []
        rows, self._changed_rows = self._changed_rows.values(), {}
        is_list_stale, self._is_list_stale = self._is_list_stale, False
        # Replies first: "stored" clears the draft, which the run may already have filled again.
        operations = [*replies, *await self._render_session_events()]
        if is_list_stale:
            sessions = [row.to_session() for row in rows]
            operations.append(
                await run_in_render_thread(_render_list_update, self._actor, sessions)
            )
        await self._send_operations(operations)

    async def _render_session_events(self) -> list[Operation]:
        if not self._session:
            return []
        batch = await event_bus.request(ReadEvents(self._session.pk, self._cursor))
        self._cursor = batch.cursor
        texts = (item for item in batch.changed_items if isinstance(item, Text) and item.streaming)
        self._streaming_text_length = max((len(text.text) for text in texts), default=0)
        if batch.snapshot:
            return await run_in_render_thread(self._render_snapshot, self._session, batch.snapshot)
        if not batch.events:
            return []
        items = {item.key: item for item in batch.changed_items}
        return await run_in_render_thread(self._renderer.render_events, batch.events, items)

    def _render_snapshot(self, session: Session, snapshot: Snapshot) -> list[Operation]:
        page = extend_to_turn_start(session, TranscriptPage(list(snapshot.items), snapshot.earlier))
        return self._renderer.render_snapshot(page.items, page.earlier, snapshot.state)

    def _poll_configuration(self) -> list[Operation]:
        """The first poll always reports, since a change may have preceded this connection."""
        version = get_configuration_version()
        if version == self._configuration_version:
            return []
        self._configuration_version = version
        if self._session:
            event_bus.send(RefreshSession(self._session.pk))
        return [("configuration", render_configuration(self._session))]

    async def _send_operations(self, operations: list[Operation]) -> None:
        frame = json.dumps([self._cursor, *operations], ensure_ascii=False, separators=(",", ":"))
        while len(frame) > MAX_MESSAGE_LENGTH:
            await self.send("+" + frame[:MAX_MESSAGE_LENGTH])
            frame = frame[MAX_MESSAGE_LENGTH:]
        await self.send("=" + frame)


def _render_list_update(actor: Actor, sessions: list[Session]) -> Operation:
    return ("rows", render_session_rows(sessions), count_pending_items(actor))


async def _wait_for_event(event: asyncio.Event, timeout_seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_seconds):
            await event.wait()

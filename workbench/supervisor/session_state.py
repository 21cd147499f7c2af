"""Reads a session's state and its latest transcript page from the database."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from uuid import UUID

from django.db import OperationalError
from django.db.models import Prefetch, Q

from runtime_manager.channels.model_registry import find_model
from runtime_manager.common.exceptions import ApplicationError
from workbench.executors import run_in_database_thread, run_in_worker_thread
from workbench.history.index import (
    HistoryUnreadableError,
    count_unindexed_bytes,
    update_index,
    validate_history_file,
)
from workbench.history.pagination import TranscriptPage, read_page
from workbench.models import (
    Approval,
    Attachment,
    Dialog,
    HistoryIndex,
    Mode,
    Prompt,
    Session,
    Status,
)
from workbench.projects.validation import validate_project_directory
from workbench.runs.background_commands import list_ended_commands
from workbench.runs.limits import get_token_limit
from workbench.transcript.events import Meter, QueuedPrompt, SessionState

MAX_INLINE_INDEX_BYTES = 2**18
MAX_PREVIEW_LENGTH = 300
MAX_SHARING_TITLES = 3


@dataclass(frozen=True)
class PersistedSessionState:
    session: Session
    state: SessionState
    row_version: object
    """Changes whenever the session's row in the list, or its pending items, change."""


def read_session_state(session_id: UUID) -> PersistedSessionState:
    session = Session.objects.select_related("project", "index").get(pk=session_id)
    index = HistoryIndex()
    with suppress(HistoryIndex.DoesNotExist):
        index = session.index
    meter = Meter(
        _get_context_tokens(session) if index.last_seq else 0, 0, index.tokens, index.cost
    )
    meter = replace(meter, limit=session.spending_limit, unpriced_tokens=index.unpriced_tokens)
    state = SessionState(
        session.label,
        session.status,
        session.mode,
        session.model,
        thinking=session.thinking,
        meter=meter,
        queue=_list_queued_prompts(session),
        unread=session.unread,
        ended_commands=list_ended_commands(session),
        sharing=_list_sharing_titles(session),
        unreadable_lines=index.unreadable_lines,
    )
    try:
        validate_project_directory(session.project.directory)
        validate_history_file(session)
        model = find_model(session.model).model
        token_limit = get_token_limit(session, index, model.has_price)
        state = replace(
            state,
            model_name=model.name,
            images=model.images,
            reasoning=model.reasoning,
            thinking=model.clamp_thinking_level(session.thinking),
            thinking_levels=model.thinking_levels,
            meter=replace(
                meter,
                window=model.context_window,
                token_limit=token_limit,
                has_price=model.has_price,
            ),
        )
    except ApplicationError as error:
        state = replace(state, problem=str(error))
    pending_ids = [
        list(requests.filter(state=Approval.State.PENDING).values_list("id"))
        for requests in (session.approvals.all(), Dialog.objects.filter(session=session))
        if session.status == Status.NEEDS_YOU
    ]
    row_fields = ("title", "status", "active_at", "pinned", "archived", "unread", "project_id")
    return PersistedSessionState(
        session, state, [pending_ids, *(getattr(session, name) for name in row_fields)]
    )


def _list_queued_prompts(session: Session) -> tuple[QueuedPrompt, ...]:
    prompts = session.prompts.filter(state__in=[Prompt.State.QUEUED, Prompt.State.HELD])
    attachments = Attachment.objects.only("name", "prompt").order_by("pk")
    return tuple(
        QueuedPrompt(
            prompt.sender_id,
            prompt.text[:MAX_PREVIEW_LENGTH],
            prompt.kind,
            prompt.state == Prompt.State.HELD,
            tuple(attachment.name for attachment in prompt.attachments.all()),
        )
        for prompt in prompts.prefetch_related(Prefetch("attachments", attachments))
    )


def _list_sharing_titles(session: Session) -> tuple[str, ...]:
    if session.mode == Mode.READ_ONLY:
        return ()
    active_sessions = Session.objects.filter(status__in=[Status.RUNNING, Status.NEEDS_YOU])
    others = active_sessions.exclude(pk=session.pk).exclude(mode=Mode.READ_ONLY)
    own_path = f"{session.project.path}/"
    return tuple(
        title
        for title, path in others.values_list("title", "project__path")
        if own_path.startswith(f"{path}/") or path.startswith(own_path)
    )[:MAX_SHARING_TITLES]


def _get_context_tokens(session: Session) -> int:
    """After a compaction it is unknown until the next reply."""
    measured = session.entries.filter(Q(context__gt=0) | Q(role="compaction"), on_path=True)
    return measured.order_by("-seq").values_list("context", flat=True).first() or 0


async def load_latest_page(session_id: UUID) -> TranscriptPage:
    """A large backlog is indexed in a worker thread, so that it delays no other session."""
    page = await run_in_database_thread(_read_latest_page, session_id, MAX_INLINE_INDEX_BYTES)
    page = page or await run_in_worker_thread(_read_latest_page, session_id, math.inf)
    assert page
    return page


def _read_latest_page(session_id: UUID, max_unindexed_bytes: float) -> TranscriptPage | None:
    session = Session.objects.select_related("project").get(pk=session_id)
    if count_unindexed_bytes(session) > max_unindexed_bytes:
        return None
    try:
        # On a full disk, what is indexed must still open, and the next run must still start.
        with suppress(OperationalError):
            update_index(session)
        return read_page(session)
    except HistoryUnreadableError:  # `SessionState.problem` reports it.
        return TranscriptPage([], None)

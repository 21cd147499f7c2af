"""Reconciles the database with the history files after a crash or restart."""

import logging
import uuid
from datetime import UTC, datetime
from pathlib import Path

from django.db.models import Q
from django.utils.translation import gettext, gettext_noop

from runtime_manager.common.atomic_files import ensure_private_directory
from runtime_manager.common.records import (
    get_content_text,
    get_object_field,
    get_string_field,
    parse_record,
)
from workbench.history.branches import is_rewind_unused, switch_branch
from workbench.history.index import HistoryUnreadableError, read_entries, update_index
from workbench.history.usage import parse_timestamp
from workbench.models import Project, Prompt, Run, Session, get_sessions_directory
from workbench.runs.lifecycle import build_title, end_run
from workbench.transcript.pi_messages import get_channel_name

logger = logging.getLogger(__name__)

PANEL_STOPPED_MESSAGE = gettext_noop("The panel stopped during this run. Nothing was sent again.")


def recover_after_restart() -> None:
    """Call it at startup, before any worker exists."""
    for run in Run.objects.filter(ended_at=None).select_related("session"):
        _revert_unused_rewind(run)
        # A command can start before the run is marked as running. A tool call cannot.
        plain_messages = run.prompts.exclude(kind=Prompt.Kind.COMMAND).exclude(text__startswith="/")
        was_delivered = run.state != Run.State.WAITING or not plain_messages.exists()
        reason = gettext(PANEL_STOPPED_MESSAGE)
        end_run(run, Run.State.INTERRUPTED, reason, was_delivered=was_delivered)
    Prompt.objects.filter(state=Prompt.State.QUEUED).update(state=Prompt.State.HELD)
    session_ids = {str(session_id) for session_id in Session.objects.values_list("id", flat=True)}
    for child in ensure_private_directory(get_sessions_directory()).iterdir():
        if child.name not in session_ids:
            for file in [child] if child.suffix == ".jsonl" else list(child.glob("*.jsonl")):
                try:
                    _register_orphaned_history(file)
                except (OSError, HistoryUnreadableError) as error:
                    logger.warning("Skipped the history %s: %s", file, error)


def _revert_unused_rewind(run: Run) -> None:
    try:
        is_edit = run.prompts.exclude(replaces=None).exists()
        if is_edit and is_rewind_unused(run.session, run.first_seq):
            switch_branch(run.session, run.first_seq)
    except (OSError, HistoryUnreadableError) as error:
        logger.warning("Failed to restore the branch of run %s: %s", run.pk, error)


def get_or_create_project(raw_path: str) -> Project:
    """`raw_path` may be any text. The directory is validated when a prompt is submitted."""
    is_valid = raw_path.isprintable() and 0 < len(raw_path) <= 4096
    return Project.objects.get_or_create(path=raw_path if is_valid else "(unknown folder)")[0]


def _register_orphaned_history(file: Path) -> None:
    with file.open("rb") as lines:
        header = parse_record(lines.readline()) or {}
    if header.get("type") != "session" or not get_string_field(header, "cwd"):
        logger.warning("Skipped the history %s: it has no Pi session header", file)
        return
    project = get_or_create_project(header["cwd"])
    modified_at = datetime.fromtimestamp(file.stat().st_mtime, UTC)
    session = Session(
        id=_derive_session_id(file), project=project, created_at=modified_at, active_at=modified_at
    )
    ensure_private_directory(session.directory)
    file.rename(session.history_file)
    session.save()
    update_index(session)
    set_metadata_from_history(session)


def _derive_session_id(file: Path) -> uuid.UUID:
    """Reuse the id in the directory name, if any, so that links to the session stay valid."""
    try:
        return uuid.UUID(file.parent.name if file.name == "history.jsonl" else "")
    except ValueError:
        return uuid.uuid4()


def set_metadata_from_history(session: Session) -> None:
    """Fill in the session's title and model if they are blank, and update `active_at`."""
    entries = session.entries.order_by("seq")
    for _, record in read_entries(session, entries.filter(role="session_info").reverse()[:1]):
        session.title = session.title or build_title(get_string_field(record, "name"))
    for _, record in read_entries(session, entries.filter(role="user")[:1]):
        session.title = session.title or build_title(
            get_content_text(get_object_field(record, "message").get("content"))
        )
    for _, record in read_entries(session, entries.filter(role="assistant").reverse()[:1]):
        reply = get_object_field(record, "message")
        session.model = (
            session.model or f"{get_channel_name(reply)}/{get_string_field(reply, 'model')}"[:400]
        )
    for _, record in read_entries(session, entries.reverse()[:1]):
        session.active_at = min(parse_timestamp(record) or session.active_at, session.active_at)
    session.title = session.title or "Untitled"
    session.save()


def list_unindexed_sessions() -> list[Session]:
    """Sessions whose index a migration has deleted or invalidated."""
    sessions = Session.objects.filter(Q(index=None) | Q(index__inode=""))
    return list(sessions.exclude(title="").order_by("active_at"))

"""Starts the inbox. Until an Inbox row exists, one thread polls and nothing else is imported."""

from contextlib import ExitStack

from django.utils.translation import gettext

from panel.inbox import tasks
from panel.inbox.models import Draft, Inbox
from workbench.event_bus.bus import event_bus
from workbench.event_bus.events import SessionListChanged

_is_started = False
_subscriptions = ExitStack()


def start_inbox_service() -> None:
    """Mark interrupted sends as unknown, and start polling. Call it before serving requests."""
    Draft.objects.filter(state=Draft.State.SENDING).update(
        state=Draft.State.UNKNOWN, problem=gettext("The panel stopped while it was sending.")
    )
    tasks.start_polling_thread(_start_tasks_if_configured)


def _start_tasks_if_configured() -> None:
    global _is_started
    if not _is_started and Inbox.objects.exists():
        from panel.inbox.actions import cases, mailbox_sync, polling, triage

        _is_started = True
        _subscriptions.enter_context(event_bus.subscribe_to_list(_handle_session_list_change))
        for task in (
            polling.poll_mailbox,
            triage.triage_next_mail,
            cases.advance_cases,
            mailbox_sync.sync_drafts,
        ):
            tasks.start_polling_thread(task)


def _handle_session_list_change(event: SessionListChanged) -> None:
    if event.row and event.row.embedded:
        tasks.wake_threads()

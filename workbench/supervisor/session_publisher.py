"""Keeps a session's event log equal to its database rows, its history file and its worker."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from workbench.event_bus.bus import EventBus
from workbench.event_bus.events import EventBatch, SessionUpdated
from workbench.executors import run_in_database_thread
from workbench.history.pagination import TranscriptPage
from workbench.models import Session
from workbench.notifications.webhook import WebhookEvent, send_webhook
from workbench.shell.client import Command
from workbench.supervisor.session_state import (
    PersistedSessionState,
    load_latest_page,
    read_session_state,
)
from workbench.tools.context import TaskSpawner
from workbench.transcript.event_log import SessionEventLog
from workbench.transcript.events import Event, ExtensionOutput, ItemSet, LeftRunning, TextAdded
from workbench.transcript.items import ApprovalCard, DialogCard, Item, Text
from workbench.workers.pool import WorkerPool


class SessionPublisher:
    def __init__(
        self,
        persisted: PersistedSessionState,
        page: TranscriptPage,
        pool: WorkerPool,
        bus: EventBus,
        spawn_task: TaskSpawner,
        broadcast_row: Callable[[Session], None],
    ) -> None:
        self.session = persisted.session
        self.event_log = SessionEventLog(persisted.state, page.items, page.earlier)
        self.event_log.listeners.add(self._publish_update)
        self.spawn_task = spawn_task
        self.is_deleted = False
        self.extension_output = ExtensionOutput()
        self._pool, self._bus, self._broadcast_row = pool, bus, broadcast_row
        self._row_version: object = None

    def read_events(self, cursor: str) -> EventBatch:
        log = self.event_log
        if (events := log.get_events_after(cursor)) is None:
            return EventBatch(log.cursor, snapshot=log.take_snapshot())
        keys = {event.item.key for event in events if isinstance(event, ItemSet)}
        keys |= {event.key for event in events if isinstance(event, TextAdded)}
        changed_items = tuple(log.items[key] for key in keys if key in log.items)
        return EventBatch(log.cursor, tuple(events), changed_items)

    def list_background_commands(self) -> list[Command]:
        shells = self._pool.sandboxes.managers.get(self.session.pk)
        return shells.background_commands if shells else []

    async def refresh_state(self, is_run_finished: bool = False) -> None:
        persisted = await run_in_database_thread(read_session_state, self.session.pk)
        self.session, current = persisted.session, self.event_log.state
        if is_run_finished:  # One event then has both the final status and the end of the prompt.
            current = replace(current, prompt="", activity="", retry_at=None)
        worker = self._pool.workers.get(self.session.pk)
        background_commands = self.list_background_commands()
        self.event_log.set_state(
            replace(
                persisted.state,
                prompt=current.prompt,
                activity=current.activity,
                retry_at=current.retry_at,
                has_worker=worker is not None,
                extensions=self.extension_output if worker else ExtensionOutput(),
                untrusted=worker.config.untrusted_resource_labels if worker else (),
                left_running=tuple(LeftRunning(c.number, c.text) for c in background_commands),
            )
        )
        if persisted.row_version != self._row_version:
            self._row_version = persisted.row_version
            self._broadcast_row(self.session)

    def schedule_refresh(self) -> None:
        self.spawn_task(self.refresh_state())

    def schedule_webhook(self, event: WebhookEvent) -> None:
        self.spawn_task(send_webhook(event, self.session.pk))

    def set_activity(self, activity: str, retry_at: float | None = None) -> None:
        self.event_log.set_state(
            replace(self.event_log.state, activity=activity, retry_at=retry_at)
        )

    def set_extension_output(self, output: ExtensionOutput) -> None:
        self.extension_output = output
        self.event_log.set_state(replace(self.event_log.state, extensions=output))

    async def reconcile_event_log(self, retained_items: Sequence[Item] = ()) -> None:
        """Replace the streamed items with the history's, so that a reload shows the same."""
        page = await load_latest_page(self.session.pk)
        items = self.event_log.items.values()
        cards = [item for item in items if isinstance(item, ApprovalCard | DialogCard)]
        self.event_log.reconcile([*page.items, *retained_items, *cards], page.earlier)

    async def reset_event_log(self) -> None:
        """Call it after the history was rewritten. It makes every cursor stale."""
        page = await load_latest_page(self.session.pk)
        self.event_log.reset(page.items, page.earlier)

    def publish_deletion(self) -> None:
        """Subscribers wake up, and their next `ReadEvents` raises Session.DoesNotExist."""
        self.is_deleted = self.session.archived = True
        self.event_log.reset([], None)
        self._broadcast_row(self.session)

    def _publish_update(self, event: Event | None) -> None:
        """During a run, a user waits only for the start and the end of a text, and for a card."""
        is_urgent = not self.event_log.state.prompt or (
            isinstance(event, ItemSet) and isinstance(event.item, Text | ApprovalCard | DialogCard)
        )
        self._bus.publish(SessionUpdated(self.session.pk, is_urgent))

"""The inbox's polling threads. Each reads its work from the database, so a crash loses none."""

import logging
import threading
from collections.abc import Callable
from dataclasses import replace

from django.db import transaction

from runtime_manager.permissions import SYSTEM_ACTOR
from workbench.event_bus.bus import event_bus
from workbench.event_bus.events import SessionListChanged

logger = logging.getLogger(__name__)
INBOX_ACTOR = replace(SYSTEM_ACTOR, label="inbox")
# Polling is needed because a command in another process cannot wake the threads.
POLL_INTERVAL_SECONDS = 3
ERROR_RETRY_DELAY_SECONDS = 10
_wake_events: list[threading.Event] = []
shutdown_event = threading.Event()


def wake_threads(*_: object) -> None:
    for wake_event in _wake_events:
        wake_event.set()


def notify_inbox_changed() -> None:
    transaction.on_commit(wake_threads)
    event_bus.publish_on_commit(SessionListChanged())


def start_polling_thread(task: Callable[[], object]) -> None:
    """Call `task` repeatedly in a thread. A truthy result skips the wait before the next call."""
    wake_event = threading.Event()
    _wake_events.append(wake_event)

    def run_loop() -> None:
        while not shutdown_event.is_set():
            wake_event.clear()
            try:
                if not task():
                    wake_event.wait(POLL_INTERVAL_SECONDS)
            except Exception:
                if not shutdown_event.is_set():
                    logger.exception("Inbox task %s failed", task.__name__)
                shutdown_event.wait(ERROR_RETRY_DELAY_SECONDS)

    threading.Thread(target=run_loop, name=task.__name__, daemon=True).start()

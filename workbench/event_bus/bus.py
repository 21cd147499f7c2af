"""Delivers commands to the supervisor and events to subscribers, within one process."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, Protocol
from uuid import UUID

from django.db import transaction

from runtime_manager.common.exceptions import UnavailableError
from workbench.event_bus.commands import Command
from workbench.event_bus.events import SessionListChanged, SessionUpdated
from workbench.executors import assert_may_wait_for_loop, is_loop_thread


class PanelNotServingError(UnavailableError):
    def __init__(self) -> None:
        super().__init__(
            "panel_not_serving", "The panel is not serving. Start it with `pilothouse serve`."
        )


class CommandHandler(Protocol):
    async def handle_command(self, command: Command[Any]) -> Any: ...

    def spawn_task(self, coroutine: Coroutine[Any, Any, None]) -> None: ...


class EventBus:
    """Subscribers are called in the event loop, and must not block."""

    def __init__(self) -> None:
        self._handler: CommandHandler | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._session_subscribers: dict[UUID, set[Callable[[SessionUpdated], object]]] = {}
        self._list_subscribers: set[Callable[[SessionListChanged], object]] = set()

    def attach(self, handler: CommandHandler, loop: asyncio.AbstractEventLoop) -> None:
        self._handler, self._loop = handler, loop

    def detach(self) -> None:
        self._handler = None

    def send(self, command: Command[None]) -> None:
        """From any thread. Without a running panel it is dropped: the database has the state."""
        if (handler := self._handler) and self._loop:
            self._loop.call_soon_threadsafe(
                lambda: handler.spawn_task(handler.handle_command(command))
            )

    def send_on_commit(self, command: Command[None]) -> None:
        transaction.on_commit(lambda: self.send(command))

    async def request[Result](self, command: Command[Result]) -> Result:
        """In the event loop."""
        handler, loop = self._get_attachment()
        assert is_loop_thread(loop), f"{command} was awaited outside the supervisor's loop."
        result: Result = await handler.handle_command(command)
        return result

    def request_blocking[Result](self, command: Command[Result]) -> Result:
        """From any thread but the event loop's and the database's."""
        _, loop = self._get_attachment()
        assert_may_wait_for_loop(loop)
        return asyncio.run_coroutine_threadsafe(self.request(command), loop).result()

    def publish(self, event: SessionUpdated | SessionListChanged) -> None:
        """In the event loop."""
        assert is_loop_thread(self._loop), f"{event} was published outside the supervisor's loop."
        if isinstance(event, SessionUpdated):
            for session_subscriber in list(self._session_subscribers.get(event.session_id, ())):
                session_subscriber(event)
        else:
            for list_subscriber in list(self._list_subscribers):
                list_subscriber(event)

    def publish_on_commit(self, event: SessionListChanged) -> None:
        """From any thread."""
        if self._handler and (loop := self._loop):
            transaction.on_commit(lambda: loop.call_soon_threadsafe(self.publish, event))

    @contextmanager
    def subscribe_to_session(
        self, session_id: UUID, subscriber: Callable[[SessionUpdated], object]
    ) -> Iterator[None]:
        subscribers = self._session_subscribers.setdefault(session_id, set())
        subscribers.add(subscriber)
        try:
            yield
        finally:
            subscribers.remove(subscriber)
            if not subscribers:
                del self._session_subscribers[session_id]

    @contextmanager
    def subscribe_to_list(
        self, subscriber: Callable[[SessionListChanged], object]
    ) -> Iterator[None]:
        self._list_subscribers.add(subscriber)
        try:
            yield
        finally:
            self._list_subscribers.remove(subscriber)

    def has_subscribers(self, session_id: UUID) -> bool:
        return session_id in self._session_subscribers

    def count_list_subscribers(self) -> int:
        return len(self._list_subscribers)

    def _get_attachment(self) -> tuple[CommandHandler, asyncio.AbstractEventLoop]:
        if not (self._handler and self._loop):
            raise PanelNotServingError
        return self._handler, self._loop


event_bus = EventBus()

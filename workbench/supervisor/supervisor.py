"""Handles the commands of the event bus, and owns the session controllers and periodic tasks."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any
from uuid import UUID

from runtime_manager.common.exceptions import ConflictError
from workbench.checkpoints.retention import finish_open_checkpoints, prune_all_projects
from workbench.event_bus import commands
from workbench.event_bus.bus import EventBus, PanelNotServingError
from workbench.event_bus.events import SessionListChanged, SessionRow
from workbench.executors import flush_database_queue, run_in_database_thread, run_in_worker_thread
from workbench.history.index import HistoryUnreadableError, update_index
from workbench.models import Mode, Run, Session
from workbench.runs.background_commands import recover_background_commands
from workbench.runs.recovery import (
    PANEL_STOPPED_MESSAGE,
    list_unindexed_sessions,
    recover_after_restart,
)
from workbench.shell.end_reasons import EndReason
from workbench.supervisor.session_controller import SessionController
from workbench.supervisor.session_publisher import SessionPublisher
from workbench.supervisor.session_state import load_latest_page, read_session_state
from workbench.workers.backend import WorkerBackend
from workbench.workers.pool import WorkerPool
from workbench.workers.scratch import get_worker_process_registry, reset_workers_directory

logger = logging.getLogger(__name__)

# Long enough for a reload or a dropped connection to resume from its cursor.
UNUSED_SESSION_TTL_SECONDS = 60
SHUTDOWN_TIMEOUT_SECONDS = 8
CANCEL_TIMEOUT_SECONDS = 0.5
EVICTION_INTERVAL_SECONDS = 1
FIRST_PRUNE_DELAY_SECONDS = 2
PRUNE_INTERVAL_SECONDS = 6 * 3600


class Supervisor:
    def __init__(self, backend: WorkerBackend, bus: EventBus) -> None:
        self._bus = bus
        self._pool = WorkerPool(backend, lambda id: bus.send(commands.RefreshSession(id)))
        self._controllers: dict[UUID, SessionController] = {}
        self._opening_tasks: dict[UUID, asyncio.Task[SessionController]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_stopping = False

    def start(self, loop: asyncio.AbstractEventLoop) -> None:
        """Blocks. Call it outside `loop`, while holding the data directory's lock."""
        reset_workers_directory()
        finish_open_checkpoints()
        recover_after_restart()
        recover_background_commands()
        self._bus.attach(self, loop)
        loop.call_soon_threadsafe(self._start_periodic_tasks)

    async def shut_down(self) -> None:
        self._is_stopping = True
        with suppress(TimeoutError):  # An accepted StopRun may be waiting for the database.
            await asyncio.wait_for(flush_database_queue(), 1)
        executors = [each.executor for each in self._controllers.values() if each.executor]
        logger.info("Shutting down", extra={"facts": {"runs": len(executors)}})
        for executor in executors:
            executor.stop(Run.State.INTERRUPTED, PANEL_STOPPED_MESSAGE)
        with suppress(TimeoutError):
            async with asyncio.timeout(SHUTDOWN_TIMEOUT_SECONDS):
                await asyncio.gather(*(executor.task for executor in executors))
                await self._pool.close_all()
        await asyncio.to_thread(get_worker_process_registry().kill_orphans)
        self._bus.detach()  # Only now, so that subscribers can read the end of each run.
        for task in (tasks := [*self._tasks, *self._opening_tasks.values()]):
            task.cancel()
        if tasks:  # A task waits for its worker thread, which may be in a long scan.
            await asyncio.wait(tasks, timeout=CANCEL_TIMEOUT_SECONDS)

    async def handle_command(self, command: commands.Command[Any]) -> Any:
        match command:
            case commands.ProcessRunQueue() | commands.PrewarmWorker() if self._is_stopping:
                return None  # The next start recovers the stored prompt.
            case commands.HistoryCommand() | commands.ListSlashCommands() if self._is_stopping:
                raise PanelNotServingError
            case commands.SessionCommand(session_id):
                controller = await self._open_session(session_id)
                result = await controller.handle_command(command)
                if isinstance(command, commands.DeleteSession):
                    self._controllers.pop(session_id, None)
                    controller.publisher.publish_deletion()
                return result
            case commands.ListWorkers():
                return [worker.get_status() for worker in self._pool.workers.values()]
            case commands.ListOpenSessions():
                publishers = (each.publisher for each in self._controllers.values())
                return [SessionRow.from_session(publisher.session) for publisher in publishers]
            case commands.CloseWorker(session_id):
                if (worker := self._pool.workers.get(session_id)) and worker.is_busy:
                    raise ConflictError("worker_busy", "This worker has a run. Stop the run first.")
                await asyncio.gather(
                    self._pool.sandboxes.close_sandbox(session_id, EndReason.WORKER_CLOSED),
                    self._pool.close_worker(session_id),
                )
                return None
        raise TypeError(f"The supervisor has no handler for {command}.")

    def spawn_task(self, coroutine: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._log_task_failure)

    def _log_task_failure(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if error and not isinstance(error, Session.DoesNotExist):  # It was deleted meanwhile.
            logger.error("The supervisor task %s failed", task.get_coro(), exc_info=error)

    async def _open_session(self, session_id: UUID) -> SessionController:
        """Concurrent callers share one task, so their commands keep their order."""
        if not (controller := self._controllers.get(session_id)):
            if not (task := self._opening_tasks.get(session_id)):
                task = asyncio.create_task(self._create_controller(session_id))
                self._opening_tasks[session_id] = task
            controller = await asyncio.shield(task)
        controller.last_used_at = time.monotonic()
        return controller

    async def _create_controller(self, session_id: UUID) -> SessionController:
        try:
            page = await load_latest_page(session_id)
            persisted = await run_in_database_thread(read_session_state, session_id)
        finally:
            del self._opening_tasks[session_id]
        publisher = SessionPublisher(
            persisted, page, self._pool, self._bus, self.spawn_task, self._broadcast_row
        )
        controller = self._controllers[session_id] = SessionController(publisher, self._pool)
        return controller

    def _broadcast_row(self, session: Session) -> None:
        self._bus.publish(SessionListChanged(SessionRow.from_session(session)))
        if session.mode == Mode.READ_ONLY:
            return
        # `session` may have started or stopped writing to the directory of another session.
        for other_id, controller in self._controllers.items():
            other = controller.publisher
            is_related = (
                other.session.project_id == session.project_id or other.event_log.state.sharing
            )
            if is_related and other_id != session.pk and self._bus.has_subscribers(other_id):
                other.schedule_refresh()

    def _start_periodic_tasks(self) -> None:
        self.spawn_task(self._rebuild_missing_indexes())
        self.spawn_task(
            _repeat(
                self._evict_idle_resources, EVICTION_INTERVAL_SECONDS, EVICTION_INTERVAL_SECONDS
            )
        )
        self.spawn_task(
            _repeat(_prune_checkpoints, FIRST_PRUNE_DELAY_SECONDS, PRUNE_INTERVAL_SECONDS)
        )

    async def _rebuild_missing_indexes(self) -> None:
        for session in await run_in_database_thread(list_unindexed_sessions):
            with suppress(HistoryUnreadableError):  # The session's page reports it.
                await run_in_worker_thread(update_index, session)

    async def _evict_idle_resources(self) -> None:
        now = time.monotonic()
        for session_id, controller in list(self._controllers.items()):
            if controller.is_in_use or self._bus.has_subscribers(session_id):
                controller.last_used_at = now
            elif now - controller.last_used_at > UNUSED_SESSION_TTL_SECONDS:
                del self._controllers[session_id]
        await self._pool.close_expired_workers()
        for controller in list(self._controllers.values()):
            await controller.close_sandbox_if_archived()
        await self._pool.sandboxes.close_unused_sandboxes(self._is_session_active)

    def _is_session_active(self, session_id: UUID) -> bool:
        return session_id in self._controllers and self._controllers[session_id].is_active


async def _prune_checkpoints() -> None:
    await run_in_worker_thread(prune_all_projects)


async def _repeat(
    step: Callable[[], Awaitable[None]], first_delay_seconds: float, interval_seconds: float
) -> None:
    """A failure of `step` is logged, and does not end the repetition."""
    await asyncio.sleep(first_delay_seconds)
    while True:
        try:
            await step()
        except Exception:
            logger.exception("%s failed. It runs again in %g s.", step.__name__, interval_seconds)
        await asyncio.sleep(interval_seconds)

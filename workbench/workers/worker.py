"""One session's Pi, from start to exit."""

import asyncio
import logging
import secrets
import time
from collections.abc import Callable

from runtime_manager.common.atomic_files import remove_tree
from runtime_manager.common.exceptions import ApplicationError, UnavailableError
from runtime_manager.pi.agent import Agent
from runtime_manager.pi.rpc import PiConnection
from workbench.event_bus.events import WorkerStatus
from workbench.workers.backend import WorkerBackend, WorkerEventHandler
from workbench.workers.config import WorkerConfig
from workbench.workers.history_guard import HistoryGuard
from workbench.workers.scratch import get_workers_directory
from workbench.workers.shell_manager import ShellManager

logger = logging.getLogger(__name__)


class Worker:
    def __init__(
        self,
        backend: WorkerBackend,
        config: WorkerConfig,
        handler: WorkerEventHandler,
        shells: ShellManager,
        on_exit: Callable[[Worker], None],
    ) -> None:
        self.config = config
        self.is_busy = False
        self.is_waiting_for_user = False
        self.idle_since = time.monotonic()
        self.agent: Agent | None = None
        self._scratch_directory = get_workers_directory() / secrets.token_hex(8)
        self.shells = shells
        """They belong to the session, and can outlive this worker."""
        self.history = HistoryGuard(config.session_id, config.launch.history_file)
        self._started = asyncio.Event()
        self._closing = asyncio.Event()
        self._start_error: Exception | None = None
        self._task = asyncio.create_task(self._run(backend, handler, on_exit))

    @property
    def is_alive(self) -> bool:
        has_exited = self.agent is not None and self.agent.pi.exited.done()
        return not (has_exited or self._closing.is_set() or self._task.done())

    @property
    def pi(self) -> PiConnection:
        assert self.agent
        return self.agent.pi

    def get_status(self) -> WorkerStatus:
        pids = (self.pi.pid, *self.shells.pids) if self.agent else ()
        idle_seconds = None if self.is_busy else time.monotonic() - self.idle_since
        version = self.config.launch.runtime.version
        return WorkerStatus(self.config.session_id, version, pids, idle_seconds)

    async def wait_until_ready(self) -> Agent:
        await self._started.wait()
        if self.agent:
            return self.agent
        if self._start_error:
            raise UnavailableError(
                "worker_start_failed", "The worker did not start. {cause}", cause=self._start_error
            )
        raise UnavailableError(
            "worker_closed", "The worker was closed while it started. Send the prompt again."
        )

    async def close(self) -> None:
        self._closing.set()
        await asyncio.shield(self._task)

    async def _run(
        self, backend: WorkerBackend, handler: WorkerEventHandler, on_exit: Callable[[Worker], None]
    ) -> None:
        try:
            await self.history.detect_change()  # The first call reads the baseline.
            async with backend.start_agent(self.config, self._scratch_directory, handler) as agent:
                self.agent = agent
                self._started.set()
                agent.pi.exited.add_done_callback(lambda _: self._closing.set())
                await self._closing.wait()
                await self.history.restore_if_detached(agent.pi)
        except (ApplicationError, OSError) as error:
            self._start_error = error
            logger.warning("The worker of %s did not start: %s", self.config.session_id, error)
        finally:
            self._closing.set()
            self._started.set()
            try:
                await asyncio.to_thread(remove_tree, self._scratch_directory)
            finally:
                on_exit(self)

"""A bounded pool of workers. It serves waiters in order and evicts the least recently used.

A worker whose run waits for a user does not count against the limit. Its run continues as soon as
the user has answered, so the pool can exceed the limit until a worker is idle.
"""

import asyncio
import time
from collections.abc import Callable, Iterable
from uuid import UUID

from runtime_manager.common.config import get_config
from workbench.workers.backend import WorkerBackend, WorkerEventHandler
from workbench.workers.config import WorkerConfig
from workbench.workers.sandbox_pool import SandboxPool
from workbench.workers.worker import Worker


def _find_least_recently_used(workers: Iterable[Worker]) -> Worker | None:
    """Only idle workers count, and one that is exiting comes first."""
    idle_workers = (worker for worker in workers if not worker.is_busy)
    return min(idle_workers, key=lambda worker: (worker.is_alive, worker.idle_since), default=None)


class WorkerPool:
    def __init__(self, backend: WorkerBackend, on_change: Callable[[UUID], None]) -> None:
        # A worker stays here until it has exited, so a history file never has two writers.
        self.workers: dict[UUID, Worker] = {}
        self.sandboxes = SandboxPool()
        self._backend, self._on_change = backend, on_change
        self._acquire_lock = asyncio.Lock()
        self._capacity_freed = asyncio.Event()

    async def acquire(
        self, config: WorkerConfig, handler: WorkerEventHandler, on_wait: Callable[[], None]
    ) -> Worker:
        """The session's worker, which may still be starting. It is not evicted before `release`."""
        await self.sandboxes.get_manager(config, handler).apply_config(config)
        worker = self.workers.get(config.session_id)
        if worker and not (worker.is_alive and worker.config == config):
            await worker.close()
            worker = None
        if worker is None:
            if self._acquire_lock.locked():
                on_wait()
            async with self._acquire_lock:
                await self._wait_for_capacity(on_wait)
                worker = self._start_worker(config, handler)
        worker.is_busy = True
        return worker

    def release(self, worker: Worker) -> None:
        worker.is_busy, worker.idle_since = False, time.monotonic()
        self.set_waiting_for_user(worker, False)

    def set_waiting_for_user(self, worker: Worker, is_waiting: bool) -> None:
        worker.is_waiting_for_user = is_waiting and worker.is_busy
        self._capacity_freed.set()

    async def close_worker(self, session_id: UUID) -> None:
        if worker := self.workers.get(session_id):
            await worker.close()

    async def evict_idle_worker(self) -> None:
        worker = _find_least_recently_used(self.workers.values())
        if worker and self._is_full() and not self._acquire_lock.locked():
            await worker.close()

    def prewarm(self, config: WorkerConfig, handler: WorkerEventHandler) -> None:
        """Keep the session's worker, or start one if the pool has capacity."""
        if worker := self.workers.get(config.session_id):
            worker.idle_since = time.monotonic()
        elif not self._is_full() and not self._acquire_lock.locked():
            self._start_worker(config, handler)

    async def close_expired_workers(self) -> None:
        """Those that have exceeded the idle timeout, or lost their runtime or history file."""
        cutoff = time.monotonic() - get_config().idle_minutes * 60
        for worker in list(self.workers.values()):
            is_installed = await asyncio.to_thread(worker.config.launch.runtime.directory.exists)
            if not worker.is_busy and (worker.idle_since < cutoff or not is_installed):
                await worker.close()
            await self.close_if_detached(worker.config.session_id)
        if self._count_workers() > get_config().max_workers:
            await self.evict_idle_worker()

    async def close_if_detached(self, session_id: UUID) -> None:
        """Close an idle worker whose history file has changed. Closing restores the file."""
        worker = self.workers.get(session_id)
        is_detached = worker and not worker.is_busy and await worker.history.check_detached()
        if worker and is_detached and not worker.is_busy:  # A run can acquire it during the check.
            await worker.close()

    async def close_all(self) -> None:
        closings = [worker.close() for worker in self.workers.values()]
        await asyncio.gather(*closings, self.sandboxes.close_all())

    async def _wait_for_capacity(self, on_wait: Callable[[], None]) -> None:
        while self._is_full():
            if worker := _find_least_recently_used(self.workers.values()):
                await worker.close()
            else:
                on_wait()
                self._capacity_freed.clear()
                await self._capacity_freed.wait()

    def _count_workers(self) -> int:
        return sum(not worker.is_waiting_for_user for worker in self.workers.values())

    def _is_full(self) -> bool:
        return self._count_workers() >= get_config().max_workers

    def _start_worker(self, config: WorkerConfig, handler: WorkerEventHandler) -> Worker:
        shells = self.sandboxes.get_manager(config, handler)
        worker = Worker(self._backend, config, handler, shells, self._remove_worker)
        self.workers[config.session_id] = worker
        self._on_change(config.session_id)
        return worker

    def _remove_worker(self, worker: Worker) -> None:
        del self.workers[worker.config.session_id]
        self._capacity_freed.set()
        self._on_change(worker.config.session_id)

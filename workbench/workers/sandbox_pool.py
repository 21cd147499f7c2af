"""The sessions' shells. They outlive a worker for as long as they have background commands."""

import asyncio
from collections.abc import Callable
from uuid import UUID

from runtime_manager.common.config import get_config
from workbench.shell.end_reasons import EndReason
from workbench.workers.backend import WorkerEventHandler
from workbench.workers.config import WorkerConfig
from workbench.workers.shell_manager import ShellManager


class SandboxPool:
    def __init__(self) -> None:
        self.managers: dict[UUID, ShellManager] = {}

    def get_manager(self, config: WorkerConfig, handler: WorkerEventHandler) -> ShellManager:
        if config.session_id not in self.managers:
            self.managers[config.session_id] = ShellManager(config, handler)
        return self.managers[config.session_id]

    async def close_sandbox(self, session_id: UUID, reason: EndReason) -> None:
        if manager := self.managers.get(session_id):
            await manager.close(reason)

    async def close_unused_sandboxes(self, is_active: Callable[[UUID], bool]) -> None:
        """Of the inactive sessions, only the most recently used with commands keep their shells."""
        managers = sorted(self.managers.items(), key=lambda item: -item[1].last_used_at)
        remaining_count = get_config().max_idle_sandboxes
        for session_id, manager in managers:
            if is_active(session_id):
                continue
            if manager.has_commands and remaining_count:
                remaining_count -= 1
                continue
            await manager.close(EndReason.SANDBOX_LIMIT)
            if not (is_active(session_id) or manager.pids):  # A run can start during `close`.
                del self.managers[session_id]

    async def close_all(self) -> None:
        managers = list(self.managers.values())
        await asyncio.gather(*(manager.close(EndReason.PANEL_STOPPED) for manager in managers))

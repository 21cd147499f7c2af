"""The interface between a worker and whatever runs its Pi."""

from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Protocol

from runtime_manager.common.records import Json
from runtime_manager.pi.agent import Agent
from runtime_manager.pi.requests import ToolRequest
from workbench.shell.client import Command
from workbench.workers.config import WorkerConfig


class WorkerEventHandler(Protocol):
    async def handle_record(self, record: Json) -> None: ...

    async def handle_tool_request(self, request: ToolRequest) -> Json: ...

    async def authorize_host(self, host: str, is_private: bool) -> None: ...

    def handle_background_change(self, command: Command) -> None:
        """`command` has started or stopped having background processes."""


class WorkerBackend(Protocol):
    def start_agent(
        self, config: WorkerConfig, scratch_directory: Path, handler: WorkerEventHandler
    ) -> AbstractAsyncContextManager[Agent]:
        """The context yields once Pi is ready, and stops it on exit."""

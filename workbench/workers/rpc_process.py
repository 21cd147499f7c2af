"""The backend that runs each session's Pi as a sandboxed RPC process of its own."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from runtime_manager.common.atomic_files import ensure_private_directory
from runtime_manager.common.processes import get_process_tree
from runtime_manager.pi.agent import Agent, start_agent
from workbench.shell.memory_monitor import set_oom_score_adjustment
from workbench.workers.backend import WorkerEventHandler
from workbench.workers.config import WorkerConfig
from workbench.workers.launch_commands import wrap_pi_command
from workbench.workers.scratch import get_worker_process_registry

# The kernel's OOM killer takes commands (1000) first, then Pi and its MCP servers, then the panel.
PI_OOM_SCORE_ADJUSTMENT = 500


def _adjust_oom_scores(root_pid: int) -> None:
    for process in get_process_tree(root_pid):
        set_oom_score_adjustment(process.pid, PI_OOM_SCORE_ADJUSTMENT)


class RpcProcessBackend:
    @asynccontextmanager
    async def start_agent(
        self, config: WorkerConfig, scratch_directory: Path, handler: WorkerEventHandler
    ) -> AsyncIterator[Agent]:
        home_directory = await asyncio.to_thread(ensure_private_directory, scratch_directory / "pi")
        async with start_agent(
            config.launch,
            home_directory,
            get_worker_process_registry(),
            handler.handle_record,
            handler.handle_tool_request,
            partial(wrap_pi_command, config, home_directory),
        ) as agent:
            await asyncio.to_thread(_adjust_oom_scores, agent.pi.pid)
            yield agent

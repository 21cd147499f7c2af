"""A short-lived, read-only Pi process for checks and single prompts."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from runtime_manager.broker.providers import Provider
from runtime_manager.common.exceptions import ToolDeniedError
from runtime_manager.common.processes import ProcessRegistry
from runtime_manager.common.records import Json
from runtime_manager.pi.agent import Agent, start_agent
from runtime_manager.pi.launch import PiLaunchConfig, Runtime
from runtime_manager.pi.requests import (
    EnvironmentRequest,
    ReadRequest,
    ResultRequest,
    StepRequest,
    ToolRequest,
)


class ProbeDeniedError(ToolDeniedError):
    """A probe allows only reads inside its project directory."""

    def __init__(self) -> None:
        super().__init__("probe_read_only", "This is a check, so nothing may be changed.")


@dataclass
class Probe:
    project_directory: Path
    records: list[Json] = field(default_factory=list)
    requests: list[ToolRequest] = field(default_factory=list)
    settled: asyncio.Event = field(default_factory=asyncio.Event)
    agent: Agent = field(init=False)

    async def run_prompt(self, text: str) -> list[Json]:
        """Run one prompt to completion, and return the resulting messages."""
        self.records.clear()
        self.settled.clear()
        await self.agent.pi.call("prompt", message=text)
        settled = asyncio.create_task(self.settled.wait())
        await asyncio.wait([settled, self.agent.pi.exited], return_when=asyncio.FIRST_COMPLETED)
        if not settled.done():
            settled.cancel()
            raise self.agent.pi.build_exit_error()
        return [record["message"] for record in self.records if record["type"] == "message_end"]

    async def handle_record(self, record: Json) -> None:
        self.records.append(record)
        if record["type"] == "agent_settled":
            self.settled.set()

    async def handle_tool_request(self, request: ToolRequest) -> Json:
        if isinstance(request, ResultRequest | StepRequest | EnvironmentRequest):
            return {}
        self.requests.append(request)
        if isinstance(request, ReadRequest):
            path = await asyncio.to_thread(Path(request.path).resolve)
            if path.is_relative_to(self.project_directory):
                return {"path": str(path)}
        raise ProbeDeniedError


@contextmanager
def create_probe_directory(parent: Path | None = None) -> Iterator[Path]:
    """Yield a directory for a probe's project and history. A later probe resumes that history."""
    with tempfile.TemporaryDirectory(prefix="pilothouse-", dir=parent) as name:
        directory = Path(name).resolve()
        (directory / "project").mkdir()
        yield directory


@asynccontextmanager
async def start_probe(
    runtime: Runtime,
    providers: Sequence[Provider],
    directory: Path,
    system_prompt: str = "",
    process_registry: ProcessRegistry | None = None,
) -> AsyncIterator[Probe]:
    """A non-empty `system_prompt` replaces Pi's own and disables all tools."""
    probe = Probe(directory / "project")
    launch = PiLaunchConfig(
        runtime, probe.project_directory, directory / "history.jsonl", providers, retry=False
    )
    launch = replace(launch, system_prompt=system_prompt, tools=()) if system_prompt else launch
    process_registry = process_registry or ProcessRegistry(directory / "processes")
    async with start_agent(
        launch, directory, process_registry, probe.handle_record, probe.handle_tool_request
    ) as agent:
        probe.agent = agent
        yield probe

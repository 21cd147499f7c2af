"""A running Pi process and the Unix socket server that handles its relay's requests."""

import asyncio
import json
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web
from pydantic import ValidationError

from runtime_manager.broker.errors import Failure, describe_pi_error
from runtime_manager.broker.mcp_proxy import McpProxy
from runtime_manager.broker.providers import Provider
from runtime_manager.broker.proxy import Broker
from runtime_manager.common.atomic_files import remove_tree
from runtime_manager.common.exceptions import ApplicationError, UnavailableError
from runtime_manager.common.http_client import get_tls_context
from runtime_manager.common.processes import ProcessRegistry
from runtime_manager.common.records import Json, parse_record
from runtime_manager.common.validation_errors import build_field_error
from runtime_manager.pi.launch import (
    HANDSHAKE_COMMAND,
    NOTICE_COMMAND,
    PARTIAL_REPLY_COMMAND,
    PiLaunchConfig,
)
from runtime_manager.pi.requests import TOOL_REQUEST_ADAPTER, ToolRequest
from runtime_manager.pi.rpc import PiConnection, PiProcess, RecordListener

ToolHandler = Callable[[ToolRequest], Awaitable[Json]]
CommandWrapper = Callable[[list[str], Path], list[str]]
"""Takes Pi's command and its socket path, and returns the command to execute."""

# A model request contains the whole conversation, images included.
MAX_REQUEST_BYTES = 256 * 2**20
STARTUP_TIMEOUT_SECONDS = 60


@dataclass
class Agent:
    pi: PiConnection
    broker: Broker
    commands: list[tuple[str, str]]
    """Slash commands, as (name, description)."""
    _model: tuple[str, str]
    _thinking_level = ""

    async def set_model(self, provider: Provider, model: str) -> None:
        self.broker.provider = provider
        requested_model = (provider.pi_name, model)
        if self._model != requested_model:
            await self.pi.call("set_model", provider=provider.pi_name, modelId=model)
            self._model, self._thinking_level = requested_model, ""

    async def set_thinking_level(self, level: str) -> None:
        if level != self._thinking_level:
            await self.pi.call("set_thinking_level", level=level)
            self._thinking_level = level

    async def add_partial_reply(self, text: str) -> None:
        """Pi omits an interrupted reply from the context. This adds it as a hidden message."""
        await self.pi.call("prompt", message=f"/{PARTIAL_REPLY_COMMAND} {json.dumps(text)}")

    async def add_notice(self, text: str) -> None:
        """Add `text` to the context as a hidden message."""
        await self.pi.call("prompt", message=f"/{NOTICE_COMMAND} {json.dumps(text)}")

    def diagnose_error(self, error_message: str) -> Failure:
        """Diagnose the failed request that Pi has just reported with `error_message`."""
        return self.broker.failure or Failure(self.broker.redact(describe_pi_error(error_message)))


@asynccontextmanager
async def start_agent(
    launch: PiLaunchConfig,
    home_directory: Path,
    process_registry: ProcessRegistry,
    on_record: RecordListener,
    on_tool: ToolHandler,
    wrap_command: CommandWrapper = lambda command, _: command,
) -> AsyncIterator[Agent]:
    """Start Pi and verify that the relay is loaded."""
    await asyncio.to_thread(get_tls_context)  # Broker needs it, and the first call reads files.
    async with AsyncExitStack() as stack:
        broker = Broker()
        stack.push_async_callback(broker.close)
        mcp_proxy = McpProxy(launch.resources.http_servers)
        stack.push_async_callback(mcp_proxy.close)
        socket_path = await stack.enter_async_context(
            _serve_relay(broker, mcp_proxy, on_tool, process_registry.temp_prefix)
        )
        await asyncio.to_thread(launch.write_agent_directory, home_directory)
        command = await asyncio.to_thread(
            wrap_command, launch.build_command(home_directory), socket_path
        )
        pi = await PiProcess.start(
            command,
            launch.project_directory,
            launch.build_environment(home_directory, socket_path),
            on_record,
        )
        stack.push_async_callback(asyncio.to_thread, process_registry.remove, pi.pid)
        stack.push_async_callback(pi.close)
        await asyncio.to_thread(process_registry.add, pi.pid)
        try:
            response = await asyncio.wait_for(pi.call("get_commands"), STARTUP_TIMEOUT_SECONDS)
        except TimeoutError:
            raise UnavailableError(
                "pi_startup_timeout", "Pi did not answer after it started. Run `pilothouse doctor`."
            ) from None
        commands = {entry["name"]: entry.get("description") or "" for entry in response["commands"]}
        if commands.pop(HANDSHAKE_COMMAND, None) is None:
            raise UnavailableError(
                "relay_not_loaded", "Pi started without the relay. Install the runtime again."
            )
        commands.pop(PARTIAL_REPLY_COMMAND, None)
        commands.pop(NOTICE_COMMAND, None)
        # `set_model` adds a line to the history, and a resumed Pi often has the model already.
        model = (await pi.call("get_state")).get("model") or {}
        current_model = (model.get("provider", ""), model.get("id", ""))
        yield Agent(pi, broker, sorted(commands.items()), current_model)


@asynccontextmanager
async def _serve_relay(
    broker: Broker, mcp_proxy: McpProxy, on_tool: ToolHandler, prefix: str
) -> AsyncIterator[Path]:
    async def handle_tool_request(request: web.Request) -> web.Response:
        try:
            tool_request = TOOL_REQUEST_ADAPTER.validate_python(parse_record(await request.read()))
            return web.json_response(await on_tool(tool_request))
        except ApplicationError as error:
            return web.json_response({"error": error.model_message}, status=403)
        except ValidationError as error:
            message = build_field_error(error.errors()[0]).model_message
            return web.json_response({"error": message}, status=403)
        except OSError as error:
            return web.json_response({"error": str(error)}, status=403)

    app = web.Application(client_max_size=MAX_REQUEST_BYTES)
    app.add_routes([web.post("/model", broker.forward), web.post("/tool", handle_tool_request)])
    app.router.add_post("/mcp/{name}", mcp_proxy.forward)
    # When Pi aborts a call it disconnects, which must cancel the pending approval or command.
    runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    # A socket path is limited to about 100 bytes, which the data directory's path can exceed.
    # The task is shielded so that the directory is removed even after a cancellation.
    mkdtemp_task = asyncio.create_task(
        asyncio.to_thread(tempfile.mkdtemp, prefix=prefix, dir="/tmp")
    )
    try:
        socket_path = Path(await asyncio.shield(mkdtemp_task), "relay")
        await web.UnixSite(runner, socket_path).start()
        yield socket_path
    finally:
        await runner.cleanup()
        await asyncio.shield(asyncio.to_thread(remove_tree, Path(await mkdtemp_task)))

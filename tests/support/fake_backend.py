"""A WorkerBackend without a process. Its records follow Pi's docs/rpc.md and docs/json.md."""

import asyncio
import itertools
import json
from contextlib import asynccontextmanager
from pathlib import Path

from runtime_manager.broker.proxy import Broker
from runtime_manager.common.exceptions import ApplicationError
from runtime_manager.pi.agent import Agent
from runtime_manager.pi.requests import TOOL_REQUEST_ADAPTER
from runtime_manager.pi.rpc import PiExitedError

_ids = itertools.count(1)


class FakeBackend:
    def __init__(self):
        self.scripts = {}
        """By prompt text: a coroutine function that takes the FakePi. The default replies once."""
        self.instances = []
        self.start_error = None

    @asynccontextmanager
    async def start_agent(self, config, scratch_directory, handler):
        if self.start_error:
            raise self.start_error
        broker = await asyncio.to_thread(asyncio.run, _create_closed_broker())
        self.instances.append(pi := FakePi(config, handler, self.scripts))
        try:
            yield Agent(pi, broker, [], ("", ""))
        finally:
            pi.kill()
            await pi.exited


async def _create_closed_broker():
    await (broker := Broker()).close()
    return broker


class FakePi:
    pid = 0

    def __init__(self, config, handler, scripts):
        self.config, self.prompts, self.tool_results = config, [], []
        self._handler, self._scripts = handler, scripts
        self._turn = None
        self._killed = asyncio.Event()
        self.exited = asyncio.create_task(self._wait_for_exit())

    def send(self, record):
        raise AssertionError(f"FakePi did not expect {record}.")

    async def call(self, command, /, **arguments):
        if self.exited.done():
            raise self.build_exit_error()
        if command == "prompt":
            self.prompts.append(arguments["message"])
            self._turn = asyncio.create_task(self._run_turn(arguments["message"]))
            await asyncio.sleep(0)  # A task that is cancelled before its start runs no code.
        elif command == "abort" and self._turn and not self._turn.cancelling():
            self._turn.cancel()
        return {"isStreaming": bool(self._turn and not self._turn.done())}

    def kill(self):
        self._killed.set()

    def build_exit_error(self):
        return PiExitedError("pi_exited", "Pi ended with status -9.")

    async def reply(self, text, **fields):
        await self._add_message("assistant", text, **{"stopReason": "stop"} | fields)
        await self._handler.handle_record({"type": "turn_end"})

    async def request_tool(self, op, tool, **fields):
        """Appends the response, or the error that the model would read, to `tool_results`."""
        fields |= {"op": op, "tool": tool, "call": f"call-{next(_ids)}"}
        request = TOOL_REQUEST_ADAPTER.validate_python(fields)
        try:
            self.tool_results.append(await self._handler.handle_tool_request(request))
        except ApplicationError as error:
            self.tool_results.append(error)

    async def _run_turn(self, text):
        try:
            await self._add_message("user", text)
            await self._scripts.get(text, lambda pi: pi.reply(f"Reply to {text}"))(self)
        finally:
            if not self._killed.is_set():
                await self._handler.handle_record({"type": "agent_settled"})

    async def _add_message(self, role, text, **fields):
        message = {"role": role, "content": [{"type": "text", "text": text}], **fields}
        message["timestamp"] = next(_ids)
        entry = {"type": "message", "id": f"e{message['timestamp']}", "message": message}
        await asyncio.to_thread(_append_line, self.config.launch.history_file, json.dumps(entry))
        for record_type in ("message_start", "message_end"):
            await self._handler.handle_record({"type": record_type, "message": message})

    async def _wait_for_exit(self):
        await self._killed.wait()
        if self._turn:
            self._turn.cancel()
            await asyncio.wait([self._turn])


def _append_line(path: Path, line):
    with path.open("a") as file:
        file.write(line + "\n")

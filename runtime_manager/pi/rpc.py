"""The RPC client for one Pi process."""

import asyncio
import itertools
import logging
import re
import socket
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol, Self

from runtime_manager.common.exceptions import UnavailableError
from runtime_manager.common.processes import kill_tree
from runtime_manager.common.records import Json, encode_record, parse_record
from runtime_manager.common.redaction import redact

logger = logging.getLogger(__name__)

RecordListener = Callable[[Json], Awaitable[None]]

# Pi has no record size limit, and `agent_end` repeats a whole run with its images.
MAX_RECORD_BYTES = 512 * 2**20
MAX_STDERR_BYTES = 2000
EXIT_TIMEOUT_SECONDS = 2
# Pi's advice to run `pi -ne` does not apply to a worker.
_EXTENSION_HINT = re.compile(r"^.*Hint: Start without extensions.*$", re.MULTILINE)
_EXTENSION_FAILURE = re.compile(
    r'Failed to load extension "(?P<path>.+?)": (?:Failed to load extension: )?(?P<cause>(?s:.+))'
)


class PiExitedError(UnavailableError):
    """The Pi process failed to start or has exited."""


class PiConnection(Protocol):
    """One Pi session, addressed with the commands of Pi's RPC protocol."""

    pid: int
    exited: asyncio.Task[None]

    def send(self, record: Json) -> None: ...

    async def call(self, command: str, /, **arguments: Any) -> Json: ...

    def kill(self) -> None: ...

    def build_exit_error(self) -> PiExitedError: ...


class PiProcess:
    """Responses go to the caller of `call`; every other record goes to the listener, in order.

    A response is delivered only after the listener has handled all earlier records, so the
    listener must never await `call`.
    """

    def __init__(
        self,
        process: asyncio.subprocess.Process,
        stdin_writer: asyncio.StreamWriter,
        output_socket: socket.socket,
        listener: RecordListener,
    ) -> None:
        self.pid = process.pid
        self._process = process
        self._stdin_writer = stdin_writer
        self._listener = listener
        self._request_ids = itertools.count()
        self._pending_responses: dict[str, asyncio.Future[Json]] = {}
        self._stderr = b""
        self.exited = asyncio.create_task(self._read_records(output_socket))

    @classmethod
    async def start(
        cls, command: Sequence[str], cwd: Path, env: Mapping[str, str], listener: RecordListener
    ) -> Self:
        # Sockets, because another process could reopen a pipe through /proc and forge records.
        input_socket, stdin = socket.socketpair()
        output_socket, stdout = socket.socketpair()
        try:
            process = await asyncio.create_subprocess_exec(
                *command,
                cwd=cwd,
                env=env,
                stdin=stdin.fileno(),
                stdout=stdout.fileno(),
                stderr=asyncio.subprocess.PIPE,
                start_new_session=True,
            )
        except OSError as error:
            input_socket.close()
            output_socket.close()
            raise PiExitedError(
                "pi_start_failed",
                "Pi could not be started: {cause}. Run `pilothouse doctor`.",
                cause=error,
            ) from None
        finally:
            stdin.close()
            stdout.close()
        _, writer = await asyncio.open_unix_connection(sock=input_socket)
        return cls(process, writer, output_socket, listener)

    def send(self, record: Json) -> None:
        if not self._stdin_writer.is_closing():
            self._stdin_writer.write(encode_record(record))

    async def call(self, command: str, /, **arguments: Any) -> Json:
        """Run a command and return its data. Raise UnavailableError if Pi reports a failure."""
        if self.exited.done():
            raise self.build_exit_error()
        request_id = str(next(self._request_ids))
        future = self._pending_responses[request_id] = asyncio.get_running_loop().create_future()
        try:
            self.send({"id": request_id, "type": command, **arguments})
            response = await future
        finally:
            del self._pending_responses[request_id]
        if not response.get("success"):
            if "error" in response:
                raise UnavailableError("pi_command_failed", "{reason}", reason=response["error"])
            raise UnavailableError("pi_command_failed", "Pi refused {command}.", command=command)
        data = response.get("data")
        return data if isinstance(data, dict) else {}

    async def close(self) -> None:
        """Close Pi's stdin, and kill Pi if it has not exited after EXIT_TIMEOUT_SECONDS."""
        self._stdin_writer.close()
        await asyncio.wait([self.exited], timeout=EXIT_TIMEOUT_SECONDS)
        self.kill()
        await asyncio.shield(self.exited)

    def kill(self) -> None:
        if self._process.returncode is None:
            kill_tree(self.pid)

    def build_exit_error(self) -> PiExitedError:
        stderr_text = redact(_EXTENSION_HINT.sub("", self._stderr.decode(errors="replace")).strip())
        status = self._process.returncode
        if failure := _EXTENSION_FAILURE.search(stderr_text):
            return PiExitedError(
                "extension_load_failed",
                "The extension {name} did not load. Correct it, or turn it off on the project's "
                "page or in the profile. The error was: {cause}",
                name=failure["path"],
                cause=failure["cause"],
            )
        if stderr_text:
            return PiExitedError(
                "pi_exited",
                "Pi ended with status {status}. It said: {stderr}",
                status=status,
                stderr=stderr_text,
            )
        return PiExitedError("pi_exited", "Pi ended with status {status}.", status=status)

    async def _read_records(self, output_socket: socket.socket) -> None:
        stderr_task = asyncio.create_task(self._collect_stderr())
        reader, writer = await asyncio.open_unix_connection(
            sock=output_socket, limit=MAX_RECORD_BYTES
        )
        try:
            with suppress(ConnectionError, ValueError):  # ValueError: over MAX_RECORD_BYTES.
                while line := await reader.readline():
                    if record := parse_record(line):
                        await self._dispatch_record(record)
            await asyncio.wait([stderr_task], timeout=EXIT_TIMEOUT_SECONDS)
        finally:
            self.kill()
            writer.close()
            self._stdin_writer.close()
            await self._process.wait()
            for future in self._pending_responses.values():
                if not future.done():
                    future.set_exception(self.build_exit_error())

    async def _dispatch_record(self, record: Json) -> None:
        if record.get("type") == "response":
            future = self._pending_responses.get(str(record.get("id")))
            if future and not future.done():
                future.set_result(record)
            return
        try:
            await self._listener(record)
        except Exception:
            # A failure on one record must not abort the rest of the run.
            logger.exception("Failed to handle a Pi record of type %s", record.get("type"))

    async def _collect_stderr(self) -> None:
        assert self._process.stderr
        while chunk := await self._process.stderr.read(65536):
            self._stderr = (self._stderr + chunk)[-MAX_STDERR_BYTES:]

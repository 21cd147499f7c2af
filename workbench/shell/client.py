"""The client of the shell host (host.py), which executes a session's commands."""

import asyncio
import io
import itertools
import json
import os
import signal
import socket
import sys
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import psutil

from runtime_manager.common.config import get_config
from runtime_manager.common.exceptions import ToolDeniedError
from runtime_manager.common.processes import ProcessRegistry, kill_tree
from workbench.journal.listener import JournalListener
from workbench.journal.operations import OperationHandler
from workbench.journal.syscall_filter import compile_filter
from workbench.shell.end_reasons import EndReason
from workbench.shell.limit_reports import KILLED_EXIT_CODE, LimitReports
from workbench.shell.output_buffer import OutputBuffer
from workbench.shell.sandbox_view import SandboxView

HOST_SCRIPT = Path(__file__).with_name("host.py")
HOST_MODULES = tuple(map(HOST_SCRIPT.with_name, ("isolation.py", "memory_monitor.py")))
PSUTIL_DIRECTORY = Path(psutil.__file__).resolve().parent
# The proxy listens on this port in the sandbox's network namespace only.
PROXY_PORT = 31280
# Linux limits one argument to 128 KiB.
MAX_COMMAND_BYTES = 120_000
POLL_INTERVAL_SECONDS = 0.1
KILL_TIMEOUT_SECONDS = 2
JOURNAL_TIMEOUT_SECONDS = 30
MAX_STDERR_LENGTH = 500
SIGNAL_EXIT_CODE_BASE = 128

_command_numbers = itertools.count(1)


def build_host_command(proxy_port: int = 0) -> list[str]:
    interpreter = [os.path.realpath(sys.executable), "-I", "-S", "-B"]
    limits = (get_config().command_processes, get_config().command_memory_mb)
    arguments = (HOST_SCRIPT, PSUTIL_DIRECTORY.parent, *limits, proxy_port)
    return [*interpreter, *map(str, arguments)]


@dataclass(frozen=True)
class ShellLaunchConfig:
    command: Sequence[str]
    directory: Path
    environment: Mapping[str, str]


@dataclass(frozen=True)
class CommandResult:
    output: str
    exit_code: int
    has_background_processes: bool = False


@dataclass(eq=False)
class Command:
    """A command, from its start until its last process has exited."""

    text: str
    channel: asyncio.StreamWriter
    output: OutputBuffer
    exit_status: asyncio.Future[int | None]
    """The shell's exit status, or None if its subreaper was killed first."""
    monitor_task: asyncio.Task[None] = field(init=False)
    number: int = field(default_factory=lambda: next(_command_numbers))
    has_background_processes: bool = False
    end_reason: EndReason | None = None
    """None while it runs, and if it has exited by itself."""

    def close_channel(self, reason: EndReason | None) -> None:
        self.end_reason = self.end_reason or reason
        if not self.channel.is_closing():
            with suppress(OSError):
                self.channel.write_eof()

    async def kill(self, reason: EndReason | None = None) -> None:
        self.close_channel(reason)
        await asyncio.wait([self.monitor_task], timeout=KILL_TIMEOUT_SECONDS)


class Shell:
    def __init__(
        self,
        host: asyncio.subprocess.Process,
        control_socket: socket.socket,
        process_registry: ProcessRegistry,
        on_change: Callable[[Command], None],
    ) -> None:
        self._host = host
        self._control_socket = control_socket
        self.limit_reports = LimitReports(control_socket)
        self._process_registry = process_registry
        self._on_change = on_change
        self._is_closed = False
        self._listeners: list[JournalListener] = []
        self.pid = host.pid
        self.commands: set[Command] = set()
        self.proxy_listener: socket.socket | None = None
        self.view: SandboxView | None = None

    @classmethod
    async def start(
        cls,
        launch_config: ShellLaunchConfig,
        process_registry: ProcessRegistry,
        on_change: Callable[[Command], None],
    ) -> Self:
        """`on_change` is called when a command starts or stops having background processes."""
        control_socket, host_socket = socket.socketpair()
        with host_socket:
            host = await asyncio.create_subprocess_exec(
                *launch_config.command,
                cwd=launch_config.directory,
                env=launch_config.environment,
                stdin=host_socket.fileno(),
                stdout=asyncio.subprocess.DEVNULL,
                stderr=asyncio.subprocess.PIPE,
                start_new_session=True,
            )
        shell = cls(host, control_socket, process_registry, on_change)
        try:
            await asyncio.to_thread(process_registry.add, host.pid)
            handshake_task = asyncio.create_task(
                asyncio.to_thread(socket.recv_fds, control_socket, 16, 2)
            )
            # If bubblewrap is killed during start-up, its child hangs or the host keeps running.
            while (await asyncio.wait([handshake_task], timeout=POLL_INTERVAL_SECONDS))[1]:
                if not shell.is_alive:
                    with suppress(OSError):
                        os.killpg(host.pid, signal.SIGKILL)
            ready_message, descriptors, *_ = handshake_task.result()
            control_socket.setblocking(False)
            for descriptor in descriptors:
                os.set_inheritable(descriptor, False)
            if descriptors:
                shell.proxy_listener = socket.socket(fileno=descriptors[0])
                shell.view = SandboxView(descriptors[1])
            if not ready_message or not shell.is_alive:
                control_socket.close()
                _, stderr = await host.communicate()
                raise ToolDeniedError(
                    "shell_start_failed",
                    "The command was not run, because its shell did not start: {stderr}",
                    stderr=stderr.decode(errors="replace").strip()[-MAX_STDERR_LENGTH:],
                )
        except BaseException:
            await shell.close()
            raise
        return shell

    @property
    def is_alive(self) -> bool:
        return self._host.returncode is None and not self._is_closed

    async def run(
        self,
        text: str,
        timeout: float | None,
        on_output: Callable[[str], None],
        journal: OperationHandler | None = None,
        hidden_paths: Sequence[str] | None = None,
    ) -> CommandResult:
        """Cancellation kills the command's process tree. Background processes outlive a return.

        If `hidden_paths` is given, the command gets read-only mounts without those paths.
        """
        config = get_config()
        timeout_seconds = config.command_timeout_seconds
        if timeout and timeout > 0:
            timeout_seconds = min(timeout, timeout_seconds)
        listener = JournalListener(journal) if journal else None
        command = await self._start_command(text, listener, hidden_paths)
        output, deadline = command.output, time.monotonic() + timeout_seconds
        reported_bytes, kill_reason = 0, ""
        delivered_count = self.limit_reports.delivered_count
        try:
            while not kill_reason and not command.exit_status.done():
                polled_at = time.monotonic()
                await asyncio.wait([command.exit_status], timeout=POLL_INTERVAL_SECONDS)
                if listener and listener.is_command_paused:
                    deadline += time.monotonic() - polled_at
                if output.total_bytes > config.command_output_mb * 2**20:
                    kill_reason = f"it printed more than {config.command_output_mb:g} MB"
                elif not command.exit_status.done() and time.monotonic() > deadline:
                    kill_reason = f"it ran for more than {timeout_seconds:g} seconds"
                elif output.total_bytes != reported_bytes:
                    reported_bytes = output.total_bytes
                    on_output(output.get_live_text())
        finally:
            if kill_reason or not command.exit_status.done():
                await command.kill()
                # A subreaper that has not exited by now has been suspended.
                if not command.monitor_task.done():
                    self._kill_host()
        exit_code = None if kill_reason else command.exit_status.result()
        if exit_code is None:
            kill_reason = kill_reason or self.limit_reports.get_kill_reason()
            notice = f"[The command was ended, because {kill_reason}.]"
            return CommandResult(f"{output.get_model_text()}\n{notice}".lstrip(), KILLED_EXIT_CODE)
        model_text = self.limit_reports.append_notices(
            output.get_model_text(), exit_code, delivered_count, self.proxy_listener is not None
        )
        if not listener:
            await asyncio.wait([command.monitor_task], timeout=POLL_INTERVAL_SECONDS)
        elif not listener.has_processes():  # Later changes to its files are not the command's.
            await asyncio.to_thread(listener.join)
        return CommandResult(model_text, exit_code, not command.monitor_task.done())

    async def close(self, reason: EndReason | None = None) -> None:
        self._is_closed = True
        await asyncio.gather(*(command.kill(reason) for command in list(self.commands)))
        self._control_socket.close()
        self.view = None
        self._kill_host()
        await self._host.wait()
        for listener in self._listeners:  # An undo may follow, and needs the last changes.
            await asyncio.to_thread(listener.join, JOURNAL_TIMEOUT_SECONDS)
        await asyncio.to_thread(self._process_registry.remove, self._host.pid)

    def _kill_host(self) -> None:
        """Synchronous, so that cancellation cannot skip it and the pid cannot be reused first."""
        self._is_closed = True
        if self._host.returncode is None:
            kill_tree(self._host.pid)

    async def spawn(
        self,
        argv: Sequence[str],
        listener: JournalListener | None = None,
        hidden_paths: Sequence[str] | None = None,
        directory: Path | None = None,
    ) -> tuple[asyncio.StreamReader, asyncio.StreamWriter, int]:
        """Start `argv` under a subreaper. Returns the channel's streams and the output pipe."""
        channel, host_socket = socket.socketpair()
        reader, writer = await asyncio.open_unix_connection(sock=channel)
        read_fd, write_fd = os.pipe()
        request: dict[str, object] = {"words": argv, "directory": directory and str(directory)}
        if hidden_paths is not None:
            request["hidden_paths"] = hidden_paths
        descriptors = [host_socket.fileno(), write_fd]
        if listener:
            syscall_filter = compile_filter()
            request["filter"] = syscall_filter.program.hex()
            request["seccomp_number"] = syscall_filter.seccomp_number
            descriptors.append(listener.command_socket.fileno())
            self._listeners = [*filter(lambda other: other.is_running, self._listeners), listener]
        # If the host has exited, the caller sees EOF on the channel.
        with host_socket, suppress(OSError):
            socket.send_fds(self._control_socket, [b"r"], descriptors)
        if listener:
            listener.start()
        os.close(write_fd)
        os.set_blocking(read_fd, False)
        writer.write(json.dumps(request).encode() + b"\n")
        return reader, writer, read_fd

    @asynccontextmanager
    async def stream_output(
        self, argv: Sequence[str], directory: Path
    ) -> AsyncIterator[asyncio.StreamReader]:
        """Yield the output of a program that changes no file. It is killed when the block ends."""
        channel_reader, channel, pipe_fd = await self.spawn(argv, directory=directory)
        output = asyncio.StreamReader()
        with closing(channel):
            transport, _ = await asyncio.get_running_loop().connect_read_pipe(
                lambda: asyncio.StreamReaderProtocol(output), io.FileIO(pipe_fd)
            )
            with closing(transport):
                yield output
                exit_code = await channel_reader.readline() if output.at_eof() else b"0"
            if not exit_code or int(exit_code) > SIGNAL_EXIT_CODE_BASE:
                raise ToolDeniedError(
                    "program_interrupted",
                    "{program} did not start or was killed, so its result is incomplete. Retry.",
                    program=Path(argv[0]).name,
                )

    async def _start_command(
        self, text: str, listener: JournalListener | None, hidden_paths: Sequence[str] | None
    ) -> Command:
        reader, writer, pipe_fd = await self.spawn(["bash", "-c", text], listener, hidden_paths)
        command = Command(
            text, writer, OutputBuffer(pipe_fd), asyncio.get_running_loop().create_future()
        )
        command.monitor_task = asyncio.create_task(self._monitor_command(command, reader))
        self.commands.add(command)
        return command

    async def _monitor_command(self, command: Command, channel: asyncio.StreamReader) -> None:
        loop, output = asyncio.get_running_loop(), command.output
        max_output_bytes = get_config().command_output_mb * 2**20
        have_all_exited = False

        def read_output() -> None:
            output.read()
            if output.is_at_eof:
                loop.remove_reader(output.pipe_fd)
            elif command.has_background_processes and output.total_bytes > max_output_bytes:
                command.close_channel(EndReason.OUTPUT_LIMIT)

        # Read until EOF, or a background server would block on a full pipe.
        loop.add_reader(output.pipe_fd, read_output)
        try:
            with suppress(ValueError, ConnectionError):
                exit_code = int(await channel.readline())
                output.read()
                command.exit_status.set_result(exit_code)
                # The subreaper exits shortly after its last child. Wait `POLL_INTERVAL_SECONDS`
                # before setting `has_background_processes`.
                background_timer = loop.call_later(
                    POLL_INTERVAL_SECONDS, self._mark_as_background, command
                )
                try:
                    have_all_exited = await channel.read(1) == b"."
                finally:
                    background_timer.cancel()
        finally:
            # Without the subreaper, the command's processes would keep running untracked.
            if not have_all_exited:
                self._kill_host()
            if not command.exit_status.done():
                command.exit_status.set_result(None)
            loop.remove_reader(output.pipe_fd)
            os.close(output.pipe_fd)
            command.channel.close()
            self.commands.discard(command)
            if command.has_background_processes:
                if not command.end_reason:
                    command.end_reason = self.limit_reports.get_end_reason(have_all_exited)
                self._on_change(command)

    def _mark_as_background(self, command: Command) -> None:
        command.has_background_processes = True
        self._on_change(command)

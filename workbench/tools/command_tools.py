"""Executes a profile's command tool: outside the sandbox, without a shell, and with its secrets."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from runtime_manager.common.atomic_files import ensure_private_directory
from runtime_manager.common.exceptions import ToolDeniedError
from runtime_manager.common.processes import ProcessRegistry
from runtime_manager.common.redaction import MASK
from runtime_manager.secrets.store import get_secret
from workbench.ansi import strip_ansi_escapes
from workbench.models.profile_spec import CommandTool
from workbench.models.profiles import build_secret_name
from workbench.profiles.programs import find_program
from workbench.sandbox.toolchains import get_user_search_path
from workbench.shell.client import (
    KILL_TIMEOUT_SECONDS,
    MAX_COMMAND_BYTES,
    CommandResult,
    Shell,
    ShellLaunchConfig,
    build_host_command,
)
from workbench.shell.limit_reports import KILLED_EXIT_CODE
from workbench.workers.config import WorkerConfig

MAX_ARGUMENTS = 1000


@dataclass(frozen=True)
class CommandToolCall:
    tool: CommandTool
    argv: Sequence[str]
    directory: Path
    environment: Mapping[str, str] = field(repr=False)

    async def run(self, process_registry: ProcessRegistry) -> CommandResult:
        """Run under a subreaper, as bash commands do, so that no process outlives the call."""
        host_command = await asyncio.to_thread(build_host_command)
        launch_config = ShellLaunchConfig(host_command, self.directory, self.environment)
        shell = await Shell.start(launch_config, process_registry, on_change=lambda _: None)
        try:
            result = await self._collect_result(*await shell.spawn(self.argv))
            output = shell.limit_reports.append_notices(result.output, result.exit_code, 0, False)
            return CommandResult(output, result.exit_code)
        finally:
            await shell.close()

    async def _collect_result(
        self,
        channel_reader: asyncio.StreamReader,
        channel_writer: asyncio.StreamWriter,
        pipe_fd: int,
    ) -> CommandResult:
        loop, max_output_bytes = asyncio.get_running_loop(), self.tool.output_kb * 1000
        output, status_line, kill_reason = bytearray(), b"", ""

        def close_channel() -> None:
            """On EOF, the subreaper kills the remaining processes and exits."""
            with suppress(OSError):
                channel_writer.write_eof()

        def read_output() -> None:
            with suppress(BlockingIOError):
                while len(output) <= max_output_bytes and (chunk := os.read(pipe_fd, 2**16)):
                    output.extend(chunk)
                loop.remove_reader(pipe_fd)
            if len(output) > max_output_bytes:
                close_channel()

        loop.add_reader(pipe_fd, read_output)
        try:
            async with asyncio.timeout(self.tool.timeout_seconds):
                with suppress(ConnectionError):
                    status_line = await channel_reader.readline()
        except TimeoutError:
            kill_reason = f"it ran for more than {self.tool.timeout_seconds:g} seconds"
        finally:
            read_output()
            loop.remove_reader(pipe_fd)
            os.close(pipe_fd)
            close_channel()
            with suppress(OSError), closing(channel_writer):
                await asyncio.wait_for(channel_reader.read(), KILL_TIMEOUT_SECONDS)
        if len(output) > max_output_bytes:
            kill_reason = f"it printed more than {self.tool.output_kb} KB"
        text = self._redact_secrets(
            strip_ansi_escapes(output.decode(errors="replace")), is_truncated=bool(kill_reason)
        )
        if kill_reason:
            text = text.encode()[:max_output_bytes].decode(errors="ignore")
            return CommandResult(
                f"{text}\n[The tool was ended, because {kill_reason}.]", KILLED_EXIT_CODE
            )
        if not status_line:
            raise ToolDeniedError(
                "command_tool_start_failed",
                "The tool did not start, or was killed. Tell the user to check its #! line, "
                "and that its lines do not end as on Windows.",
            )
        return CommandResult(text, int(status_line))

    def _redact_secrets(self, text: str, is_truncated: bool) -> str:
        secrets = sorted((self.environment[name] for name in self.tool.secrets), key=len)
        for secret in reversed(secrets):
            text = text.replace(secret, MASK)
        # Truncated output can end with a prefix of a secret.
        for secret in secrets if is_truncated else ():
            text = text.removesuffix(
                max(
                    (
                        secret[:length]
                        for length in range(len(secret))
                        if text.endswith(secret[:length])
                    ),
                    key=len,
                )
            )
        return text


def prepare_command_tool_call(
    config: WorkerConfig, tool_name: str, arguments: Sequence[str]
) -> CommandToolCall:
    """Validate the call and build its environment. Raises ToolDeniedError."""
    profile, project = config.profile, config.launch.project_directory
    tool, joined_arguments = profile.spec.commands[tool_name], "".join(arguments)
    if (
        len(arguments) > MAX_ARGUMENTS
        or len(joined_arguments.encode(errors="replace")) > MAX_COMMAND_BYTES
    ):
        raise ToolDeniedError(
            "command_tool_arguments_too_large",
            "A call takes {max_arguments:,} arguments and {max_bytes:,} bytes. Send less.",
            max_arguments=MAX_ARGUMENTS,
            max_bytes=MAX_COMMAND_BYTES,
        )
    if "\0" in joined_arguments:
        raise ToolDeniedError("argument_contains_nul", "An argument cannot hold a NUL character.")
    variables = {
        name: get_secret(build_secret_name(profile.spec.name, name)) for name in tool.secrets
    }
    variables |= {name: profile.values.get(name, "") for name in tool.values}
    if missing_names := [name for name, value in variables.items() if not value]:
        raise ToolDeniedError(
            "command_tool_variable_missing",
            "The tool needs {name}, which is not set. Tell the user.",
            name=missing_names[0],
        )

    writable_directories = [
        project,
        *(path for path, writable in config.extra_directories if writable),
    ]

    def is_writable_by_session(path: str) -> bool:
        variants = (Path(os.path.abspath(path)), Path(os.path.realpath(path)))
        return any(
            variant.is_relative_to(directory)
            for variant in variants
            for directory in writable_directories
        )

    search_path = ":".join(
        entry for entry in get_user_search_path() if not is_writable_by_session(entry)
    )
    program, *fixed_arguments = tool.run
    executable = find_program(program, profile.files_directory, search_path)
    if not executable:
        raise ToolDeniedError(
            "command_tool_program_missing",
            "The tool's program, {program}, is missing or not executable. Tell the user.",
            program=program,
        )
    if any(
        is_writable_by_session(argument)
        for argument in (str(executable), *fixed_arguments)
        if os.path.isabs(argument)
    ):
        raise ToolDeniedError(
            "command_tool_program_writable",
            "The tool's program is in a folder that this session can change, so it is not run. "
            "Tell the user to move it into the profile's folder.",
        )
    state_directory = str(ensure_private_directory(profile.state_directory))
    environment = {
        "PATH": search_path,
        "LANG": "C.UTF-8",
        "HOME": state_directory,
        "PILOTHOUSE_STATE": state_directory,
    }
    environment |= {
        "PILOTHOUSE_PROJECT": str(project),
        "PILOTHOUSE_SESSION": str(config.session_id),
    }
    return CommandToolCall(
        tool,
        [str(executable), *fixed_arguments, *arguments],
        profile.files_directory,
        variables | environment,
    )

"""Tests once whether the write journal works on this machine."""

import asyncio
import logging
import os
from pathlib import Path

from workbench.journal.operations import FileOperation
from workbench.journal.syscall_filter import compile_filter
from workbench.shell.client import Shell, ShellLaunchConfig, build_host_command
from workbench.workers.scratch import get_worker_process_registry

logger = logging.getLogger(__name__)

PROBE_TIMEOUT_SECONDS = 20

_is_available: bool | None = None


class _ProbeHandler:
    def __init__(self) -> None:
        self.paths: list[bytes | OSError] = []
        self.has_exited = False

    def handle_operation(self, operation: FileOperation | OSError) -> bool:
        self.paths.append(operation if isinstance(operation, OSError) else operation.path)
        return True

    def handle_tick(self) -> bool:
        return False

    def handle_exit(self) -> None:
        self.has_exited = True


async def is_journal_available() -> bool:
    """It needs libseccomp, Linux 5.8, no other seccomp listener, and the right to ptrace."""
    global _is_available
    if _is_available is None:
        try:
            await _run_probe()
            _is_available = True
        except OSError as error:
            logger.warning("The write journal is unavailable, so commands are scanned: %s", error)
            _is_available = False
    return _is_available


async def _run_probe() -> None:
    await asyncio.to_thread(compile_filter)
    command = await asyncio.to_thread(build_host_command)
    launch_config = ShellLaunchConfig(command, Path("/"), {"PATH": os.environ["PATH"]})
    shell = await Shell.start(launch_config, get_worker_process_registry(), lambda _: None)
    handler = _ProbeHandler()
    try:
        result = await shell.run(": > /dev/null", PROBE_TIMEOUT_SECONDS, lambda _: None, handler)
    finally:
        await shell.close()
    if result.exit_code or b"/dev/null" not in handler.paths or not handler.has_exited:
        raise OSError(f"its probe exited with {result.exit_code}, and saw {handler.paths}")

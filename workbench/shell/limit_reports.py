"""Reads the shell host's reports of exceeded limits, and explains them to the model."""

import socket
from contextlib import suppress

from runtime_manager.common.config import get_config
from runtime_manager.common.records import Json, parse_record
from workbench.shell.end_reasons import EndReason

KILLED_EXIT_CODE = 137
_ENOSPC_MARKERS = ("no space left on device", "enospc")


class LimitReports:
    """The host writes one JSON line to `control_socket` before each kill."""

    def __init__(self, control_socket: socket.socket) -> None:
        self._control_socket = control_socket
        self._partial_line = b""
        self._has_exceeded_process_limit = False
        self._memory_notices: list[str] = []
        self.delivered_count = 0
        """The number of memory notices that a command's result has included."""

    def get_kill_reason(self) -> str:
        """Why a command's subreaper was killed."""
        self._read_reports()
        if self._has_exceeded_process_limit:
            return f"there were more than {get_config().command_processes} processes"
        return "its shell was killed"

    def get_end_reason(self, has_subreaper_exited: bool) -> EndReason | None:
        """Why a background command has just ended. None if it has exited by itself.

        A foreground command reads the report of its own kill, so an unread one is not about it.
        """
        known_count = len(self._memory_notices)
        self._read_reports()
        if has_subreaper_exited:
            return EndReason.MEMORY_LIMIT if len(self._memory_notices) > known_count else None
        if self._has_exceeded_process_limit:
            return EndReason.PROCESS_LIMIT
        return EndReason.SHELL_KILLED

    def append_notices(
        self, output: str, exit_code: int, initial_delivered_count: int, is_sandboxed: bool
    ) -> str:
        """A kill of a background command is reported with the next result.

        `initial_delivered_count` is `delivered_count` at the command's start. A killed command gets
        its notice even if a concurrent command's result has included it since.
        """
        self._read_reports()
        is_killed = exit_code == KILLED_EXIT_CODE
        start_index = initial_delivered_count if is_killed else self.delivered_count
        notices = self._memory_notices[start_index:]
        self.delivered_count = len(self._memory_notices)
        if is_sandboxed and any(marker in output.lower() for marker in _ENOSPC_MARKERS):
            notices.append(_format_tmpfs_notice())
        return "\n".join(filter(None, [output, *notices]))

    def _read_reports(self) -> None:
        with suppress(OSError):
            while data := self._control_socket.recv(4096):
                *lines, self._partial_line = (self._partial_line + data).split(b"\n")
                for report in filter(None, map(parse_record, lines)):
                    if report["limit"] == "memory":
                        self._memory_notices.append(_format_memory_notice(report))
                    else:
                        self._has_exceeded_process_limit = True


def _format_memory_notice(report: Json) -> str:
    return (
        f"[The command that ran `{report['process_name']}` was killed, because this session's "
        f"commands exceeded their memory limit of {get_config().command_memory_mb} MB. It used "
        f"{report['command_mb']} MB, and other commands {report['other_mb']} MB. Use smaller "
        "batches or fewer parallel jobs, stop background processes, or ask the user to raise "
        "PILOTHOUSE_COMMAND_MEMORY_MB.]"
    )


def _format_tmpfs_notice() -> str:
    config = get_config()
    return (
        f"[The sandbox limits /tmp to {config.sandbox_tmp_mb} MB and /dev/shm to "
        f"{config.sandbox_shm_mb} MB. If `df` shows that one is full, delete files there, set "
        "TMPDIR to a directory in $HOME, or ask the user to raise PILOTHOUSE_SANDBOX_TMP_MB or "
        "PILOTHOUSE_SANDBOX_SHM_MB.]"
    )

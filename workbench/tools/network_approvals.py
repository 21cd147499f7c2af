"""Caches a session's host approvals, so that a command with many connections asks only once."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any

from runtime_manager.common.exceptions import ApplicationError, ToolDeniedError

MAX_PENDING_HOSTS = 8
MAX_HOSTS_PER_COMMAND = 200
# Applies between commands, when only background processes open connections.
DECISION_TTL_SECONDS = 30

HostDecider = Callable[[str, bool], Coroutine[Any, Any, None]]


class NetworkApprovals:
    def __init__(self, decide_host: HostDecider) -> None:
        self._decide_host = decide_host
        self._decisions: dict[str, asyncio.Task[str]] = {}
        """By host. A task's result is the denial reason, or "" if the host is allowed."""
        self._expires_at: float | None = 0
        """None while a command is running."""
        self._retained_hosts: set[str] = set()
        """Hosts that were allowed after their command had exited, retained for its rerun."""

    async def authorize_host(self, host: str, is_private: bool) -> None:
        if self._expires_at is not None and time.monotonic() > self._expires_at:
            self._expire_decisions()
            self._expires_at = time.monotonic() + DECISION_TTL_SECONDS
        if host not in self._decisions:
            pending_count, host_count = len(self._get_pending_tasks()), len(self._decisions)
            if pending_count >= MAX_PENDING_HOSTS or host_count >= MAX_HOSTS_PER_COMMAND:
                raise ToolDeniedError(
                    "too_many_hosts",
                    "Too many hosts: {host} is denied, with {pending_count} approvals pending "
                    "(maximum {max_pending}) and {host_count} hosts requested "
                    "(maximum {max_hosts}).",
                    host=host,
                    pending_count=pending_count,
                    max_pending=MAX_PENDING_HOSTS,
                    host_count=host_count,
                    max_hosts=MAX_HOSTS_PER_COMMAND,
                )
            self._decisions[host] = asyncio.create_task(self._get_denial_reason(host, is_private))
        if denial_reason := await asyncio.shield(self._decisions[host]):
            raise ToolDeniedError("host_denied", "{reason}", reason=denial_reason)

    def begin_command(self) -> None:
        self._expire_decisions()
        self._retained_hosts, self._expires_at = set(), None

    async def end_command(self) -> list[str]:
        """Wait for pending approvals, and return notes for the model.

        A program often times out long before the user decides.
        """
        pending_tasks = self._get_pending_tasks()
        try:
            if pending_tasks:
                await asyncio.wait(pending_tasks.values())
        finally:
            denial_reasons = {
                host: task.result() for host, task in self._decisions.items() if _has_result(task)
            }
            self._retained_hosts = {
                host for host in pending_tasks if denial_reasons.get(host) == ""
            }
            self._expires_at = 0
        return [
            f"[{host} was not reached. {denial_reason}]"
            if denial_reason
            else f"[{host} was allowed only after the command had ended. Run it again.]"
            for host, denial_reason in denial_reasons.items()
            if denial_reason or host in pending_tasks
        ]

    def cancel_pending(self) -> list[asyncio.Task[str]]:
        """Called at the end of a run, when no approval can be requested any more."""
        pending_tasks = list(self._get_pending_tasks().values())
        for task in pending_tasks:
            task.cancel()
        self._decisions, self._retained_hosts, self._expires_at = {}, set(), 0
        return pending_tasks

    def _get_pending_tasks(self) -> dict[str, asyncio.Task[str]]:
        return {host: task for host, task in self._decisions.items() if not task.done()}

    def _expire_decisions(self) -> None:
        decisions = self._decisions.items()
        self._decisions = {
            host: task
            for host, task in decisions
            if host in self._retained_hosts or not task.done()
        }

    async def _get_denial_reason(self, host: str, is_private: bool) -> str:
        try:
            await self._decide_host(host, is_private)
        except ApplicationError as error:
            return error.model_message
        return ""


def _has_result(task: asyncio.Task[str]) -> bool:
    return task.done() and not task.cancelled()

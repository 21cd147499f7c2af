"""A session's shells: one in the sandbox and one outside it, each started at its first use."""

import asyncio
import secrets
import time
from pathlib import Path

from runtime_manager.common.atomic_files import ensure_private_directory, remove_tree
from workbench.checkpoints.command_journal import RecorderSlot
from workbench.executors import run_in_database_thread
from workbench.projects.validation import list_writable_directories
from workbench.sandbox.git_protection import GitProtection
from workbench.sandbox.proxy import SandboxProxy, load_mirror_access
from workbench.shell.client import POLL_INTERVAL_SECONDS, Command, Shell
from workbench.shell.end_reasons import EndReason
from workbench.workers.backend import WorkerEventHandler
from workbench.workers.config import WorkerConfig
from workbench.workers.launch_commands import (
    build_sandboxed_shell_config,
    build_unconfined_shell_config,
)
from workbench.workers.scratch import get_worker_process_registry, get_workers_directory


def _get_shell_settings(config: WorkerConfig) -> object:
    """The parts of `config` that a running shell depends on."""
    return (
        config.launch.project_directory,
        config.launch.runtime.toolchain,
        config.key_files,
        config.bubblewrap,
        config.home_directory,
        config.extra_directories,
        config.profile.skills,
        config.launch.resources.global_paths,
    )


class ShellManager:
    def __init__(self, config: WorkerConfig, handler: WorkerEventHandler) -> None:
        self.recorder_slot = RecorderSlot()
        self.last_used_at = time.monotonic()
        self._config, self._handler = config, handler
        self._scratch_directory = get_workers_directory() / secrets.token_hex(8)
        self._shells: dict[bool, Shell] = {}
        self._proxy: SandboxProxy | None = None
        self._git_protection: GitProtection | None = None
        self._needs_quarantine = False
        self._lock = asyncio.Lock()

    @property
    def pids(self) -> list[int]:
        return [shell.pid for shell in self._shells.values()]

    @property
    def has_commands(self) -> bool:
        return any(shell.commands for shell in self._shells.values())

    @property
    def background_commands(self) -> list[Command]:
        commands = (command for shell in self._shells.values() for command in shell.commands)
        background_commands = (command for command in commands if command.has_background_processes)
        return sorted(background_commands, key=lambda command: command.number)

    async def apply_config(self, config: WorkerConfig) -> None:
        """Close the shells if `config` would start different ones."""
        self.last_used_at = time.monotonic()
        previous_config, self._config = self._config, config
        if _get_shell_settings(config) != _get_shell_settings(previous_config):
            await self.close(EndReason.SETTINGS)

    async def get_shell(self, sandboxed: bool, only_reads: bool = False) -> Shell:
        """`only_reads` is for a caller that changes no repository, and needs no Git protection."""
        needs_protection = sandboxed and not only_reads
        async with self._lock:
            shell = self._shells.get(sandboxed)
            if shell and not shell.is_alive:
                await self._close_shell(sandboxed, EndReason.SHELL_KILLED)
            elif shell and needs_protection and not await self._is_protection_current():
                await self._close_shell(sandboxed, EndReason.GIT_FILES)
            if sandboxed not in self._shells:
                self._shells[sandboxed] = await self._start_shell(sandboxed)
            self._needs_quarantine |= needs_protection
            return self._shells[sandboxed]

    async def quarantine_git_files(self, everywhere: bool) -> list[Path]:
        """Quarantine the hooks and config that commands have created for the user's Git."""
        if not (self._git_protection and self._needs_quarantine):
            return []
        self._needs_quarantine = not everywhere or await self._has_sandbox_processes()
        return await asyncio.to_thread(self._git_protection.quarantine_git_files, everywhere)

    async def close(self, reason: EndReason) -> None:
        """End every command. The next use starts a new shell."""
        # Shielded, so that stopping a run cannot leave a shell that is only partly closed.
        await asyncio.shield(self._close_shells(reason))

    async def _close_shells(self, reason: EndReason) -> None:
        self.recorder_slot = RecorderSlot()
        async with self._lock:
            for sandboxed in list(self._shells):
                await self._close_shell(sandboxed, reason)
            await asyncio.to_thread(remove_tree, self._scratch_directory)

    @property
    def git_protection(self) -> GitProtection | None:
        """Of the running sandbox."""
        return self._git_protection if True in self._shells else None

    async def close_sandbox(self) -> None:
        async with self._lock:
            if True in self._shells:
                await self._close_shell(True, EndReason.GIT_FILES)

    async def _has_sandbox_processes(self) -> bool:
        """Includes commands that have ended too recently to count as background commands."""
        commands = self._shells[True].commands if True in self._shells else set()
        if exit_tasks := [
            command.monitor_task for command in commands if not command.has_background_processes
        ]:
            await asyncio.wait(exit_tasks, timeout=POLL_INTERVAL_SECONDS)
        return bool(commands)

    async def _is_protection_current(self) -> bool:
        """Git files that changed while no command ran are the user's, and need new mounts."""
        assert self._git_protection
        if not await asyncio.to_thread(self._git_protection.are_mounts_intact):
            return False
        return self._needs_quarantine or not await asyncio.to_thread(
            self._git_protection.has_changed
        )

    async def _start_shell(self, sandboxed: bool) -> Shell:
        if not sandboxed:
            return await Shell.start(
                await asyncio.to_thread(build_unconfined_shell_config, self._config),
                get_worker_process_registry(),
                self._handler.handle_background_change,
            )
        mirror_access = await asyncio.to_thread(load_mirror_access)
        launch_config, self._git_protection = await asyncio.to_thread(
            build_sandboxed_shell_config,
            self._config,
            await asyncio.to_thread(ensure_private_directory, self._scratch_directory),
            await run_in_database_thread(list_writable_directories),
            mirror_access,
        )
        shell = await Shell.start(
            launch_config, get_worker_process_registry(), self._handler.handle_background_change
        )
        assert shell.proxy_listener
        self._proxy = SandboxProxy(self._handler.authorize_host, mirror_access)
        await self._proxy.serve(shell.proxy_listener)
        return shell

    async def _close_shell(self, sandboxed: bool, reason: EndReason) -> None:
        await self._shells.pop(sandboxed).close(reason)
        if sandboxed and self._proxy:
            self._proxy.close()
            await self.quarantine_git_files(everywhere=True)

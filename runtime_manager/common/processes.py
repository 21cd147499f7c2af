"""Process tree termination, and a registry of child processes that survives a crash."""

import os
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from runtime_manager.common.atomic_files import ensure_private_directory, remove_tree


def get_process_tree(pid: int) -> list[psutil.Process]:
    try:
        root = psutil.Process(pid)
        return [root, *root.children(recursive=True)]
    except psutil.Error:
        return []


def kill_tree(pid: int) -> None:
    for process in get_process_tree(pid):
        with suppress(psutil.Error):
            process.kill()


@dataclass(frozen=True)
class ProcessRegistry:
    """A directory with one file for each child, named by pid and creation time: pids are reused."""

    directory: Path

    @property
    def temp_prefix(self) -> str:
        """The name prefix of the owner's directories in /tmp."""
        return f"pilothouse-{zlib.crc32(os.fsencode(self.directory)):08x}-"

    def add(self, pid: int) -> None:
        with suppress(psutil.Error):
            entry_name = f"{pid}-{psutil.Process(pid).create_time()}"
            (ensure_private_directory(self.directory) / entry_name).touch()

    def remove(self, pid: int) -> None:
        for entry in self.directory.glob(f"{pid}-*"):
            entry.unlink(missing_ok=True)

    def list_live_pids(self) -> list[int]:
        live_pids = []
        for entry in self.directory.glob("*-*"):
            pid, create_time = entry.name.split("-")
            with suppress(psutil.Error):
                if psutil.Process(int(pid)).create_time() == float(create_time):
                    live_pids.append(int(pid))
        return live_pids

    def kill_orphans(self) -> None:
        """Kill the processes and remove the temporary directories of a terminated owner."""
        for pid in self.list_live_pids():
            kill_tree(pid)
        for directory in (self.directory, *Path("/tmp").glob(f"{self.temp_prefix}*")):
            remove_tree(directory)

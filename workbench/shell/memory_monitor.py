"""Enforces the memory limit in the shell host. Like host.py, it imports no panel code.

A cgroup needs delegation, and RLIMIT_AS breaks runtimes that reserve large address ranges, so the
monitor polls the memory that is in use.
"""

import time
from collections.abc import Iterable
from contextlib import suppress

import psutil

# Neither includes file-backed pages, which the kernel can reclaim.
RSS_FIELDS = (b"RssAnon:", b"RssShmem:", b"VmSwap:")
PSS_FIELDS = (b"Pss_Anon:", b"Pss_Shmem:", b"SwapPss:")
# The next check is due before a command that allocates at this rate can reach the limit.
MAX_ALLOCATION_BYTES_PER_SECOND = 8 * 2**30
MAX_CHECK_INTERVAL_SECONDS = 1


def set_oom_score_adjustment(pid: int, adjustment: int) -> None:
    """The kernel's OOM killer prefers a high `adjustment`. Raising it needs no privilege."""
    with suppress(OSError), open(f"/proc/{pid}/oom_score_adj", "w") as file:
        file.write(str(adjustment))


def _sum_proc_fields(path: str, names: tuple[bytes, ...]) -> int | None:
    """In bytes. None if `path` is unreadable, or lacks one of `names`."""
    with suppress(OSError), open(path, "rb") as file:
        kilobytes = [int(line.split()[1]) for line in file if line.startswith(names)]
        if len(kilobytes) == len(names):
            return sum(kilobytes) * 1024
    return None


def measure_rss(process: psutil.Process) -> int:
    """Fast, but it counts a shared page in full for each process that maps it."""
    if (size := _sum_proc_fields(f"/proc/{process.pid}/status", RSS_FIELDS)) is not None:
        return size
    with suppress(psutil.Error):
        return process.memory_info().rss
    return 0


def measure_pss(process: psutil.Process) -> int:
    """Divides each shared page among its processes. It walks the page tables, so it is slow."""
    size = _sum_proc_fields(f"/proc/{process.pid}/smaps_rollup", PSS_FIELDS)
    return measure_rss(process) if size is None else size


def _list_processes_by_subreaper() -> dict[int, list[psutil.Process]]:
    """The processes of each command, parents first. The subreaper itself is not among them."""
    host = psutil.Process()
    subreaper_pids: dict[int, int] = {}
    commands: dict[int, list[psutil.Process]] = {}
    for process in host.children(recursive=True):
        with suppress(psutil.Error):
            subreaper_pid = subreaper_pids.get(process.ppid(), process.pid)
            subreaper_pids[process.pid] = subreaper_pid
            if subreaper_pid != process.pid:
                commands.setdefault(subreaper_pid, []).append(process)
    return commands


def _kill_processes(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


class MemoryMonitor:
    def __init__(self, limit_bytes: int) -> None:
        self._limit_bytes = limit_bytes
        self._baseline_rss: dict[int, int] = {}
        self._killed_subreaper_pids: set[int] = set()
        self._next_check_at = 0.0

    def record_baseline(self) -> None:
        """Call it when a command starts. Growth from this point selects the command to kill."""
        self._baseline_rss = {
            pid: sum(map(measure_rss, processes))
            for pid, processes in _list_processes_by_subreaper().items()
        }

    def select_victim(self) -> dict[str, str | int] | None:
        """Above the limit, mark the command that has grown most, and return a report of it.

        The largest command can be a server whose usage is constant.
        """
        if time.monotonic() < self._next_check_at:
            return None
        # A process that forks during a measurement is counted twice, so PSS is measured again.
        for measure in (measure_rss, measure_pss, measure_pss):
            commands = self._list_live_commands()
            usage = {pid: sum(map(measure, processes)) for pid, processes in commands.items()}
            if (free_bytes := self._limit_bytes - sum(usage.values())) >= 0:
                delay = free_bytes / MAX_ALLOCATION_BYTES_PER_SECOND
                self._next_check_at = time.monotonic() + min(delay, MAX_CHECK_INTERVAL_SECONDS)
                return None
        victim_pid = max(
            commands,
            key=lambda pid: sum(map(measure_rss, commands[pid])) - self._baseline_rss.get(pid, 0),
        )
        self._killed_subreaper_pids.add(victim_pid)
        process_name = "unknown"
        with suppress(psutil.Error):
            process_name = max(commands[victim_pid], key=measure_rss).name()
        return {
            "process_name": process_name,
            "command_mb": usage.pop(victim_pid) >> 20,
            "other_mb": sum(usage.values()) >> 20,
        }

    def kill_victims(self) -> None:
        """Call it repeatedly, since a victim can fork. Its subreaper reports the exit status."""
        if self._killed_subreaper_pids:
            commands = _list_processes_by_subreaper()
            self._killed_subreaper_pids &= commands.keys()
            for pid in self._killed_subreaper_pids:
                _kill_processes(commands[pid])

    def _list_live_commands(self) -> dict[int, list[psutil.Process]]:
        """Omits victims, so that memory that is being freed does not select a second one."""
        commands = _list_processes_by_subreaper()
        return {pid: commands[pid] for pid in commands.keys() - self._killed_subreaper_pids}

"""CPU and memory of a process and all its descendants. PSS needs Linux."""

from contextlib import suppress

import psutil


def _get_process_tree(pid: int) -> list[psutil.Process]:
    root = psutil.Process(pid)
    return [root, *root.children(recursive=True)]


def get_cpu_seconds(pid: int) -> float:
    total = 0.0
    for process in _get_process_tree(pid):
        with suppress(psutil.NoSuchProcess):
            cpu_times = process.cpu_times()
            total += (
                cpu_times.user
                + cpu_times.system
                + cpu_times.children_user
                + cpu_times.children_system
            )
    return total


def get_pss_mib(pid: int) -> float:
    total = 0
    for process in _get_process_tree(pid):
        with suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total / 2**20

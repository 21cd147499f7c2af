"""Measures the memory and CPU usage of the running workers."""

import time
from contextlib import suppress
from dataclasses import dataclass

import psutil

from runtime_manager.common.processes import get_process_tree
from workbench.event_bus.events import WorkerStatus

SAMPLE_INTERVAL_SECONDS = 0.2


@dataclass(frozen=True)
class WorkerReport:
    facts: WorkerStatus
    memory_bytes: int
    cpu_percent: float


def measure_workers(workers: list[WorkerStatus]) -> list[WorkerReport]:
    trees = [
        [process for pid in worker.pids for process in get_process_tree(pid)] for worker in workers
    ]
    for tree in trees:
        # psutil measures CPU usage between two calls, so take the first sample.
        _measure_process_tree(tree)
    time.sleep(SAMPLE_INTERVAL_SECONDS if workers else 0)
    return [
        WorkerReport(worker, *_measure_process_tree(tree))
        for worker, tree in zip(workers, trees, strict=True)
    ]


def _measure_process_tree(tree: list[psutil.Process]) -> tuple[int, float]:
    memory_bytes, cpu_percent = 0, 0.0
    for process in tree:
        with suppress(psutil.Error):
            cpu_percent += process.cpu_percent()
            memory_info = process.memory_full_info()
            # Prefer PSS, because workers share most of Node's pages.
            memory_bytes += getattr(memory_info, "pss", memory_info.rss)
    return memory_bytes, cpu_percent

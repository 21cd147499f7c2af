"""Where workers keep temporary files and the record of their processes."""

from pathlib import Path

from runtime_manager.common.atomic_files import ensure_private_directory, remove_tree
from runtime_manager.common.config import get_config
from runtime_manager.common.processes import ProcessRegistry


def get_workers_directory() -> Path:
    return get_config().data_dir / "workers"


def get_worker_process_registry() -> ProcessRegistry:
    return ProcessRegistry(get_workers_directory() / "processes")


def reset_workers_directory() -> None:
    """Kill the processes, and remove the files, that an earlier panel has left."""
    get_worker_process_registry().kill_orphans()
    remove_tree(get_workers_directory())
    ensure_private_directory(get_workers_directory())

"""Moves restored data into the data directory, in steps that resume after a crash.

The name of the staging directory records the step, since a rename is atomic.
"""

import os
import time
from pathlib import Path

from filelock import FileLock, Timeout

from runtime_manager.common.atomic_files import ensure_private_directory, remove_tree
from runtime_manager.common.config import get_config

DATABASE_FILE_NAME = "panel.sqlite3"
BACKED_UP_DIRECTORIES = (
    *("secrets", "sessions", "checkpoints", "profiles"),
    *("projects", "homes", "resources"),
)
_DATA_NAMES = (
    *BACKED_UP_DIRECTORIES,
    *(f"{DATABASE_FILE_NAME}{suffix}" for suffix in ("-wal", "-shm", "")),
)
STAGING_NAME = ".restoring"
_VALIDATED_PREFIX = ".restoring-validated-"
_INSTALLING_NAME = ".restoring-installing"


def list_existing_data(data_directory: Path) -> list[Path]:
    return [data_directory / name for name in _DATA_NAMES if os.path.lexists(data_directory / name)]


def install_staged_data(data_directory: Path) -> Path | None:
    """Returns the directory to which existing data was moved, if there was any."""
    validated_name = f"{_VALIDATED_PREFIX}{time.time_ns() // 10**6}"
    (data_directory / STAGING_NAME).rename(data_directory / validated_name)
    return _resume_installation(data_directory)


def recover_interrupted_restore() -> bool:
    """Discard unvalidated data, or install validated data and return True.

    Call it before Django's setup, which would generate a key in place of one that is still staged.
    """
    data_directory = get_config().data_dir
    if not any(data_directory.glob(f"{STAGING_NAME}*")):
        return False
    try:
        lock = FileLock(get_config().panel_lock_path).acquire(timeout=1)
    except Timeout:  # The restore is still running.
        return False
    with lock:
        remove_tree(data_directory / STAGING_NAME)
        has_validated_data = any(data_directory.glob(f"{STAGING_NAME}-*"))
        _resume_installation(data_directory)
    return has_validated_data


def _resume_installation(data_directory: Path) -> Path | None:
    replaced_directory, installing_directory = None, data_directory / _INSTALLING_NAME
    for validated_directory in list(data_directory.glob(f"{_VALIDATED_PREFIX}*")):
        timestamp = validated_directory.name.removeprefix(_VALIDATED_PREFIX)
        for path in list_existing_data(data_directory):
            replaced_directory = ensure_private_directory(data_directory / f"replaced-{timestamp}")
            path.rename(replaced_directory / path.name)
        validated_directory.rename(installing_directory)
    for path in list_existing_data(installing_directory):
        path.rename(data_directory / path.name)
    remove_tree(installing_directory)
    return replaced_directory

"""Background installation: the panel runs `pilothouse runtime install` as a subprocess."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

from runtime_manager.common.exceptions import ApplicationError, ConflictError
from runtime_manager.permissions import SYSTEM_ACTOR, Actor, Permission, require_permission
from runtime_manager.runtime.actions import remove_stale_files
from runtime_manager.runtime.jobs import JobState, acquire_runtime_lock, get_last_job
from runtime_manager.runtime.state import read_state
from runtime_manager.runtime.versions import DEFAULT_VERSION, get_lockfile

INSTALLER_START_TIMEOUT_SECONDS = 15
POLL_INTERVAL_SECONDS = 0.05

_installers: list[subprocess.Popen[bytes]] = []


def start_install(actor: Actor, version: str) -> None:
    """Return once the installer has recorded its job, so that the next page shows progress."""
    require_permission(actor, Permission.ADMIN)
    get_lockfile(version)
    with acquire_runtime_lock():  # Raise a conflict here, where the caller can report it.
        installer = subprocess.Popen(
            [sys.executable, "-P", "-m", "panel", "runtime", "install", version],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
        )
    _installers.append(installer)
    threading.Thread(target=_reap_installer, args=[installer], daemon=True).start()
    deadline = time.monotonic() + INSTALLER_START_TIMEOUT_SECONDS
    while installer.returncode is None and time.monotonic() < deadline:
        if (job := get_last_job()) and job.pid == installer.pid:
            return
        time.sleep(POLL_INTERVAL_SECONDS)


def _reap_installer(installer: subprocess.Popen[bytes]) -> None:
    if installer.wait():
        remove_stale_files()
    _installers.remove(installer)


def install_at_first_start() -> None:
    remove_stale_files()
    state = read_state()
    if not state.active and not state.uninstalled:
        with suppress(ApplicationError):  # Another process is already installing.
            start_install(SYSTEM_ACTOR, DEFAULT_VERSION)


def cancel_install(actor: Actor) -> None:
    require_permission(actor, Permission.ADMIN)
    job = get_last_job()
    if not job or job.state is not JobState.RUNNING or job.pid == os.getpid():
        raise ConflictError("no_install_running", "No installation is running.")
    with suppress(ProcessLookupError):
        os.kill(job.pid, signal.SIGTERM)


def terminate_installers() -> None:
    for installer in list(_installers):
        installer.terminate()

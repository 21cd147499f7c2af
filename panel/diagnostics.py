"""`pilothouse doctor`. Each check returns a status message, or raises ApplicationError."""

import asyncio
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

import aiohttp
from django.db import connection
from yarl import URL

from runtime_manager.broker.errors import diagnose_exception
from runtime_manager.channels.overview import list_channel_overviews
from runtime_manager.channels.sync import get_unsynced_changes
from runtime_manager.common.atomic_files import is_locked
from runtime_manager.common.config import get_config
from runtime_manager.common.exceptions import ApplicationError, ConflictError, UnavailableError
from runtime_manager.common.http_client import create_http_client, get_proxy_url, get_tls_context
from runtime_manager.common.redaction import redact
from runtime_manager.common.server_address import get_panel_url
from runtime_manager.runtime.check import check_runtime
from runtime_manager.runtime.jobs import get_last_job, is_runtime_locked
from runtime_manager.runtime.state import get_active_runtime, get_runtime_path, read_state
from runtime_manager.runtime.status import get_runtime_status
from runtime_manager.runtime.toolchain import get_node_version
from workbench.sandbox.bubblewrap import can_limit_tmpfs, find_bubblewrap
from workbench.workers.scratch import get_worker_process_registry

# The disk space for one Pi installation, including its downloads.
MIN_FREE_DISK_BYTES = 2**30


class Level(StrEnum):
    OK = "ok"
    WARNING = "warning"
    PROBLEM = "problem"


@dataclass(frozen=True)
class Finding:
    subject: str
    level: Level
    text: str


def run_diagnostics() -> list[Finding]:
    checks: list[tuple[str, Callable[[], str], Level]] = [
        ("Database", _check_database, Level.PROBLEM),
        ("Disk", _check_disk_space, Level.WARNING),
        ("Panel", _check_panel, Level.WARNING),
        ("Network", _check_network, Level.PROBLEM),
        ("Runtime", _check_runtime, Level.PROBLEM),
        ("Sandbox", _check_sandbox, Level.WARNING),
        ("Rollback", _check_rollback, Level.WARNING),
        ("Last step", _check_last_job, Level.WARNING),
        ("Keys", _check_keys, Level.PROBLEM),
        ("Channels", _check_channels, Level.WARNING),
    ]
    findings = []
    for subject, check, failure_level in checks:
        try:
            findings.append(Finding(subject, Level.OK, redact(check())))
        except ApplicationError as error:
            findings.append(Finding(subject, failure_level, redact(" ".join(str(error).split()))))
    return findings


def _check_database() -> str:
    with connection.cursor() as cursor:
        (result,) = cursor.execute("PRAGMA quick_check(1)").fetchone()
    if result != "ok":
        raise UnavailableError(
            "database_corrupt",
            "It is damaged ({cause}). Stop the panel and put a copy back, or move "
            "panel.sqlite3 away: sessions are then recovered from their histories.",
            cause=result,
        )
    return f"Sound, in {get_config().data_dir}."


def _check_disk_space() -> str:
    free_bytes = min(
        shutil.disk_usage(path).free for path in (get_config().data_dir, get_runtime_path())
    )
    if free_bytes < MIN_FREE_DISK_BYTES:
        raise UnavailableError(
            "low_disk_space",
            "Only {free_megabytes} MB is free. Make room; installing Pi takes 1 GB.",
            free_megabytes=free_bytes >> 20,
        )
    runtime_bytes = get_runtime_status().disk_bytes
    return f"{free_bytes >> 30} GB is free. The runtime takes {runtime_bytes >> 20} MB."


def _check_panel() -> str:
    process_count = len(get_worker_process_registry().list_live_pids())
    if is_locked(get_config().panel_lock_path):
        return f"Running at {get_panel_url()}. Worker processes: {process_count}."
    if process_count:
        raise ConflictError(
            "orphaned_workers",
            "It left worker processes behind. `pilothouse serve` ends them as it starts.",
        )
    return "Not running."


def _check_network() -> str:
    get_tls_context()
    config = get_config()
    for name, address in (
        ("PILOTHOUSE_NPM_REGISTRY", config.npm_registry),
        ("PILOTHOUSE_CONDA_MIRROR", config.conda_mirror),
        ("PILOTHOUSE_PROXY", config.proxy),
    ):
        if address:
            asyncio.run(_check_reachable(name, URL(address)))
    assignments = [
        f"{name}={value}" for name, value in get_runtime_status().download_settings.items() if value
    ]
    return ", ".join(assignments) or "No registry, mirror, proxy or CA is set."


async def _check_reachable(name: str, url: URL) -> None:
    proxy = None if name == "PILOTHOUSE_PROXY" else get_proxy_url(url)
    try:
        async with create_http_client(10) as client, client.head(url, proxy=proxy):
            pass
    except (aiohttp.ClientError, OSError) as error:
        cause = diagnose_exception(error, url).message.split(". ")[0]
        raise UnavailableError(
            "configured_url_unreachable",
            "{cause}. Correct {name}, or set PILOTHOUSE_EXTRA_CA.",
            cause=cause,
            name=name,
        ) from None


def _check_runtime() -> str:
    runtime = get_active_runtime()
    node_version = get_node_version(runtime.node)
    for program in ("rg", "fd"):
        if not os.access(runtime.toolchain / "bin" / program, os.X_OK):
            raise UnavailableError(
                "toolchain_program_missing",
                "The toolchain has lost {program}. Run `pilothouse runtime install`.",
                program=program,
            )
    try:
        check_runtime(runtime)
    except ApplicationError as error:
        raise UnavailableError(
            "runtime_needs_reinstall", "{cause} Run `pilothouse runtime install`.", cause=error
        ) from None
    return f"Pi {runtime.version} on Node {node_version} passes its check."


def _check_sandbox() -> str:
    try:
        executable = find_bubblewrap()
    except ApplicationError as error:
        raise UnavailableError(
            "commands_unconfined",
            "Every command needs a person, and runs unconfined. {cause}",
            cause=error,
        ) from None
    if not can_limit_tmpfs(executable):
        raise UnavailableError(
            "tmpfs_unlimited",
            "{executable} cannot limit the size of /tmp. Install bubblewrap 0.7 or later without "
            "set-user-ID, and allow unprivileged user namespaces.",
            executable=executable,
        )
    return f"{executable} works."


def _check_rollback() -> str:
    previous = read_state().previous
    if previous and not previous.get_runtime().package_directory.is_dir():
        raise UnavailableError(
            "previous_runtime_missing",
            "The files of Pi {version} are gone. Install it to go back to it.",
            version=previous.version,
        )
    return f"Pi {previous.version} is kept." if previous else "There is no previous version."


def _check_last_job() -> str:
    job = get_last_job()
    if job and job.error:
        raise UnavailableError(
            "last_job_failed", "{title} failed. {cause}", title=job.title, cause=job.error
        )
    if get_runtime_path("staging").exists() and not is_runtime_locked():
        raise ConflictError(
            "stale_staging_directory",
            "An installation left files behind. `pilothouse serve` removes them.",
        )
    return f"{job.title}: {job.state}." if job else "There has been none."


def _check_keys() -> str:
    if problems := [
        channel.key_problem for channel in list_channel_overviews() if channel.key_problem
    ]:
        raise UnavailableError("channel_keys_unreadable", "{causes}", causes=" ".join(problems))
    return "Each channel's key can be read."


def _check_channels() -> str:
    channels = list_channel_overviews()
    if unsynced := get_unsynced_changes():
        raise ConflictError(
            "channels_not_synced",
            "Pi's copy differs for {names}. Run `pilothouse channel sync`.",
            names=", ".join(unsynced),
        )
    if not channels:
        raise ConflictError(
            "no_channels", "There are none. Add one with `pilothouse channel add`, or on the page."
        )
    if untested := [channel.name for channel in channels if not channel.tested]:
        raise ConflictError(
            "channels_not_tested",
            "No test has passed for {names}. Run `pilothouse channel test`.",
            names=", ".join(untested),
        )
    return f"Synced and tested: {', '.join(channel.name for channel in channels)}."

"""Install, roll back and uninstall. An interrupted operation leaves the active runtime usable."""

import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from runtime_manager.common.atomic_files import remove_tree
from runtime_manager.common.config import get_config
from runtime_manager.common.exceptions import ApplicationError, ConflictError
from runtime_manager.common.http_client import build_download_environment
from runtime_manager.permissions import Actor, Permission, require_permission
from runtime_manager.runtime.check import check_runtime
from runtime_manager.runtime.jobs import Progress, acquire_runtime_lock, report_progress
from runtime_manager.runtime.npm import get_npm_process_registry, install_from_lockfile
from runtime_manager.runtime.state import (
    InstalledRuntime,
    RuntimeState,
    get_runtime_path,
    read_state,
    write_state,
)
from runtime_manager.runtime.toolchain import ensure_toolchain, get_node_version
from runtime_manager.runtime.versions import DEFAULT_VERSION, get_lockfile

Echo = Callable[[str], None]


def _discard_output(_: str) -> None:
    pass


def install_runtime(
    actor: Actor, version: str = DEFAULT_VERSION, echo: Echo = _discard_output
) -> None:
    """Call this in a dedicated process, because it sets download variables in `os.environ`."""
    require_permission(actor, Permission.ADMIN)
    lockfile = get_lockfile(version)
    with _run_job(f"Installing Pi {version}", echo) as (progress, staging_directory):
        if custom_node := get_config().node:
            get_node_version(custom_node)
        os.environ.update(build_download_environment(staging_directory))
        toolchain = ensure_toolchain(staging_directory, progress)
        new_runtime = InstalledRuntime(
            version=version, folder=f"{version}-{secrets.token_hex(4)}", toolchain=toolchain
        )
        staged_runtime, final_runtime = (
            new_runtime.get_runtime("staging"),
            new_runtime.get_runtime(),
        )
        progress.start_step(f"Downloading Pi {version}", 30)
        install_from_lockfile(staged_runtime, lockfile, staging_directory, progress)
        progress.start_step("Checking it in staging", 80)
        check_runtime(staged_runtime, staging_directory)

        progress.start_step("Switching to it", 90)
        # The cache is keyed by path. The next check repopulates it.
        remove_tree(staged_runtime.compile_cache_directory)
        final_runtime.directory.parent.mkdir(exist_ok=True)
        staged_runtime.directory.rename(final_runtime.directory)
        old_state = read_state()
        is_reinstall = old_state.active and old_state.active.version == version
        with _switch_state(
            RuntimeState(
                active=new_runtime,
                previous=old_state.previous if is_reinstall else old_state.active,
            )
        ):
            progress.start_step("Checking it in place", 95)
            check_runtime(final_runtime, staging_directory)


def roll_back_runtime(actor: Actor, version: str = "", echo: Echo = _discard_output) -> str:
    """Swap the active and the previous version, and return the new active version.

    With `version`, swap only if that is the previous version. Do nothing if it is the active one.
    """
    require_permission(actor, Permission.ADMIN)
    with acquire_runtime_lock():
        state = read_state()
        if state.active and state.active.version == version:
            return version
        if version and not (state.previous and state.previous.version == version):
            raise ConflictError(
                "previous_runtime_changed",
                "Pi {version} is no longer the previous version. Install it instead.",
                version=version,
            )
        return _swap_versions(echo)


def _swap_versions(echo: Echo) -> str:
    with _run_locked_job("Rolling back", echo) as (progress, staging_directory):
        old_state = read_state()
        if not old_state.previous:
            raise ConflictError(
                "no_previous_runtime",
                "There is no previous version to roll back to. Install one instead.",
            )
        get_lockfile(old_state.previous.version)
        with _switch_state(RuntimeState(active=old_state.previous, previous=old_state.active)):
            progress.start_step(f"Checking Pi {old_state.previous.version}", 50)
            check_runtime(old_state.previous.get_runtime(), staging_directory, resume=False)
        return old_state.previous.version


def uninstall_runtime(actor: Actor, echo: Echo = _discard_output) -> None:
    require_permission(actor, Permission.ADMIN)
    with _run_job("Uninstalling", echo) as (progress, _):
        progress.start_step("Removing Pi and its toolchain", 50)
        write_state(RuntimeState(uninstalled=True))


def remove_stale_files() -> None:
    """Remove the files of an interrupted job, unless the runtime lock is held."""
    with suppress(ApplicationError), acquire_runtime_lock():
        _remove_unused_files()


@contextmanager
def _run_job(title: str, echo: Echo) -> Iterator[tuple[Progress, Path]]:
    with acquire_runtime_lock(), _run_locked_job(title, echo) as job:
        yield job


@contextmanager
def _run_locked_job(title: str, echo: Echo) -> Iterator[tuple[Progress, Path]]:
    """The caller must hold the runtime lock."""
    _remove_unused_files()
    with report_progress(title, echo) as progress:
        try:
            get_runtime_path("staging").mkdir()
            yield progress, get_runtime_path("staging")
        finally:
            _remove_unused_files()


@contextmanager
def _switch_state(new_state: RuntimeState) -> Iterator[None]:
    """Commit `new_state` only if the block succeeds. Rollback needs no write, so no disk space."""
    write_state(new_state.model_copy(update={"fallback": read_state()}))
    yield
    write_state(new_state)


def _remove_unused_files() -> None:
    get_npm_process_registry().kill_orphans()
    state = read_state()
    runtimes = [
        installed.get_runtime() for installed in (state.active, state.previous) if installed
    ]
    used_directories = {
        path for runtime in runtimes for path in (runtime.directory, runtime.toolchain)
    }
    remove_tree(get_runtime_path("staging"))
    for directory in [
        *get_runtime_path().glob("versions/*"),
        *get_runtime_path().glob("toolchains/*"),
    ]:
        if directory.resolve() not in used_directories:
            remove_tree(directory)
    for temporary_file in get_runtime_path().glob(".pilothouse-*.tmp"):
        temporary_file.unlink()

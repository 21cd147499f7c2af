"""Runtime status for the page, the command line and `doctor`."""

import re
import tempfile
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from django.utils.translation import gettext

from runtime_manager.common.atomic_files import get_directory_size
from runtime_manager.common.config import get_config
from runtime_manager.common.exceptions import UnavailableError
from runtime_manager.common.redaction import redact
from runtime_manager.pi.launch import PI_PACKAGE_NAME
from runtime_manager.runtime.jobs import Job, get_last_job
from runtime_manager.runtime.npm import run_npm
from runtime_manager.runtime.state import get_active_runtime, read_state
from runtime_manager.runtime.versions import list_validated_versions, parse_version

# Cached because an installed directory is immutable and has about 15,000 files.
_get_installed_size = lru_cache(maxsize=16)(get_directory_size)


@dataclass(frozen=True)
class RuntimeStatus:
    active: str | None
    previous: str | None
    validated: list[str]
    node: str | None
    disk_bytes: int
    download_settings: dict[str, str]
    job: Job | None


def get_runtime_status() -> RuntimeStatus:
    state, config = read_state(), get_config()
    runtimes = [
        installed.get_runtime() for installed in (state.active, state.previous) if installed
    ]
    directories = {
        directory for runtime in runtimes for directory in (runtime.directory, runtime.toolchain)
    }
    setting_names = ("npm_registry", "conda_mirror", "proxy", "extra_ca")
    return RuntimeStatus(
        active=state.active.version if state.active else None,
        previous=state.previous.version if state.previous else None,
        validated=list_validated_versions(),
        node=str(runtimes[0].node) if runtimes else None,
        disk_bytes=sum(map(_get_installed_size, directories)),
        download_settings={
            f"PILOTHOUSE_{name.upper()}": redact(str(getattr(config, name) or ""))
            for name in setting_names
        },
        job=get_last_job(),
    )


def check_upstream() -> str:
    """Compare the registry's latest Pi release with the validated versions. Install nothing."""
    lines: list[str] = []
    with tempfile.TemporaryDirectory(prefix="pilothouse-") as name:
        scratch_directory = Path(name)
        arguments = ("view", PI_PACKAGE_NAME, "version", "--fetch-timeout=15000")
        run_npm(
            get_active_runtime(),
            scratch_directory,
            scratch_directory,
            *arguments,
            on_line=lines.append,
        )
    versions = [line.strip() for line in lines if re.fullmatch(r"\d+\.\d+\.\d+\S*\s*", line)]
    if not versions:
        raise UnavailableError(
            "registry_version_missing",
            "The registry did not name a version of Pi. Check PILOTHOUSE_NPM_REGISTRY.",
        )
    newest_version = list_validated_versions()[0]
    if parse_version(versions[-1]) <= parse_version(newest_version):
        return gettext("Pi {version} is validated, and upstream has nothing newer.").format(
            version=newest_version
        )
    return gettext(
        "Pi {upstream_version} is out, and is not validated yet, so it was not installed. "
        "The newest validated version is {version}."
    ).format(upstream_version=versions[-1], version=newest_version)

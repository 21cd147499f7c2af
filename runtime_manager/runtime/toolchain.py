"""Node, ripgrep, fd and bubblewrap from conda-forge, pinned by `locks/toolchain.json`."""

import asyncio
import hashlib
import json
import os
import platform
import subprocess
from pathlib import Path

from django.utils.translation import gettext

from runtime_manager.common.config import get_config
from runtime_manager.common.exceptions import UnavailableError
from runtime_manager.runtime.jobs import Progress
from runtime_manager.runtime.state import get_runtime_path
from runtime_manager.runtime.versions import LOCKS_DIRECTORY, parse_version

TOOLCHAIN_LOCKFILE = LOCKS_DIRECTORY / "toolchain.json"
MIN_NODE_VERSION = "26.0.0"
NODE_TIMEOUT_SECONDS = 20
PLATFORMS = {
    ("Linux", "x86_64"): "linux-64",
    ("Linux", "aarch64"): "linux-aarch64",
    ("Darwin", "arm64"): "osx-arm64",
    ("Darwin", "x86_64"): "osx-64",
}
# The oldest systems that Node 26 itself supports.
_VIRTUAL_PACKAGES = {
    "linux": {"__unix": "0", "__linux": "4.18", "__glibc": "2.28"},
    "osx": {"__unix": "0", "__osx": "13.5"},
}
_PACKAGE_SPECS = {
    "linux": ["nodejs 26.*", "ripgrep", "fd-find", "bubblewrap"],
    "osx": ["nodejs 26.*", "ripgrep", "fd-find"],
}


def get_platform() -> str:
    current_platform = (platform.system(), platform.machine())
    if current_platform not in PLATFORMS:
        raise UnavailableError(
            "unsupported_platform",
            "There is no toolchain for {system} on {machine}. Use Linux, macOS or WSL 2.",
            system=platform.system(),
            machine=platform.machine(),
        )
    return PLATFORMS[current_platform]


def get_toolchain_name() -> str:
    return f"{get_platform()}-{hashlib.sha256(TOOLCHAIN_LOCKFILE.read_bytes()).hexdigest()[:8]}"


def get_node_version(node: Path) -> str:
    """Raise UnavailableError if `node` cannot run Pi."""
    advice = gettext("Point PILOTHOUSE_NODE at a newer one, or unset it to use the private Node.")
    if not get_config().node:
        advice = gettext("Install the runtime again.")
    try:
        result = subprocess.run(
            [node, "--version"], capture_output=True, check=True, timeout=NODE_TIMEOUT_SECONDS
        )
    except OSError, subprocess.SubprocessError:
        raise UnavailableError(
            "node_not_executable", "{node} does not run as Node. {advice}", node=node, advice=advice
        ) from None
    version = result.stdout.decode(errors="replace").strip().removeprefix("v")
    if parse_version(version) < parse_version(MIN_NODE_VERSION):
        raise UnavailableError(
            "node_too_old",
            "{node} is Node {version}, and {min_version} or later is needed. {advice}",
            node=node,
            version=version,
            min_version=MIN_NODE_VERSION,
            advice=advice,
        )
    return version


def ensure_toolchain(staging_directory: Path, progress: Progress) -> str:
    """Install the locked toolchain if it is missing, and return its directory name."""
    target_directory = get_runtime_path("toolchains", get_toolchain_name())
    if not all(
        (target_directory / "bin" / program).exists() for program in ("node", "npm", "rg", "fd")
    ):
        progress.start_step("Downloading Node, ripgrep, fd and bubblewrap", 5)
        asyncio.run(_install_toolchain(staging_directory, target_directory))
        target_directory.parent.mkdir(exist_ok=True)
        if target_directory.exists():
            target_directory.rename(staging_directory / "damaged-toolchain")
        (staging_directory / "toolchain").rename(target_directory)
    return target_directory.name


def get_conda_channel() -> str:
    import rattler

    alias = os.getenv("CONDA_CHANNEL_ALIAS", "").rstrip("/")
    default = f"{alias}/conda-forge" if alias else rattler.Channel("conda-forge").base_url
    return get_config().conda_mirror or default.rstrip("/")


async def solve_toolchain(subdir: str) -> list[dict[str, str]]:
    import rattler

    system = subdir.split("-")[0]
    records = await rattler.solve(
        [get_conda_channel()],
        _PACKAGE_SPECS[system],
        platforms=[rattler.Subdir(subdir), "noarch"],
        virtual_packages=[
            rattler.GenericVirtualPackage(
                rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
            )
            for name, version in _VIRTUAL_PACKAGES[system].items()
        ],
    )
    return [
        {
            "name": record.name.normalized,
            "version": str(record.version),
            "build": str(record.build),
            "subdir": record.subdir,
            "file": record.file_name,
            "sha256": (record.sha256 or b"").hex(),
        }
        for record in sorted(records, key=lambda record: record.file_name)
    ]


async def _install_toolchain(staging_directory: Path, target_directory: Path) -> None:
    import rattler  # It takes 30 MB, which the panel's own process never needs.

    channel = get_conda_channel()
    # A platform without a lockfile entry uses the hashes that conda-forge publishes.
    current_platform = get_platform()
    packages = json.loads(TOOLCHAIN_LOCKFILE.read_bytes()).get(
        current_platform
    ) or await solve_toolchain(current_platform)
    records = [
        rattler.RepoDataRecord(
            rattler.PackageRecord(
                package["name"],
                package["version"],
                rattler.BuildString(package["build"]),
                build_number=0,
                subdir=package["subdir"],
                sha256=bytes.fromhex(package["sha256"]),
            ),
            package["file"],
            f"{channel}/{package['subdir']}/{package['file']}",
            channel,
        )
        for package in packages
    ]
    try:
        await rattler.install(
            records,
            staging_directory / "toolchain",
            cache_dir=staging_directory / "conda-cache",
            alternative_target_prefix=target_directory,
            execute_link_scripts=False,
            show_progress=False,
        )
    except Exception as error:
        raise UnavailableError(
            "toolchain_install_failed",
            "The toolchain could not be installed: {reason}. "
            "Check the network and the free space, or set PILOTHOUSE_CONDA_MIRROR.",
            reason=" ".join(str(error).split()),
        ) from None

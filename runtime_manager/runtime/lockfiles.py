"""Generation of the lockfiles in `locks/`, for maintainers. They contain hashes and no URLs."""

import asyncio
import json
import tempfile
from pathlib import Path

from runtime_manager.pi.launch import PI_PACKAGE_NAME, Runtime
from runtime_manager.runtime.npm import run_npm
from runtime_manager.runtime.toolchain import TOOLCHAIN_LOCKFILE, get_platform, solve_toolchain


def build_pi_lockfile(runtime: Runtime, version: str) -> bytes:
    """Return the npm lockfile for Pi `version`."""
    manifest = {"name": "pilothouse-runtime", "dependencies": {PI_PACKAGE_NAME: version}}
    options = ("--package-lock-only", "--omit-lockfile-registry-resolved")
    with tempfile.TemporaryDirectory(prefix="pilothouse-") as name:
        scratch_directory = Path(name)
        (scratch_directory / "package.json").write_text(json.dumps(manifest))
        run_npm(
            runtime,
            scratch_directory,
            scratch_directory,
            "install",
            *options,
            on_line=lambda _: None,
        )
        return (scratch_directory / "package-lock.json").read_bytes()


def build_toolchain_lockfile() -> bytes:
    """Return the toolchain lockfile, with the newest packages for this platform."""
    platform_packages = {get_platform(): asyncio.run(solve_toolchain(get_platform()))}
    return (
        json.dumps(
            json.loads(TOOLCHAIN_LOCKFILE.read_bytes()) | platform_packages, indent=1
        ).encode()
        + b"\n"
    )

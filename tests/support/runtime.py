"""A real runtime, installed once by the real installer and cached between test runs."""

import os
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

REPOSITORY_ROOT = Path(__file__).parents[2]
CACHE_DIRECTORY = REPOSITORY_ROOT / ".cache"
PILOTHOUSE_COMMAND = [sys.executable, "-m", "panel"]


def build_clean_environment(**variables):
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("PILOTHOUSE_", "DJANGO_"))
    }
    inherited.pop("PYTHONDONTWRITEBYTECODE", None)
    return (
        inherited
        | {"npm_config_cache": str(CACHE_DIRECTORY / "npm")}
        | {name: str(value) for name, value in variables.items()}
    )


def ensure_runtime_installed():
    """Return a runtime directory with the default version active and the previous one installed.

    To validate a release, TEST_RUNTIME_DIR names a directory in which it is active.
    """
    from runtime_manager.runtime.toolchain import get_toolchain_name

    if override := os.getenv("TEST_RUNTIME_DIR"):
        return Path(override)
    directory = CACHE_DIRECTORY / f"runtime-{get_toolchain_name()}"
    CACHE_DIRECTORY.mkdir(exist_ok=True)
    with FileLock(CACHE_DIRECTORY / "runtime.lock"):
        if not (directory / "runtime/ready").exists():
            environment = build_clean_environment(PILOTHOUSE_DATA_DIR=directory)
            for version in (["1.11.0"], []):
                command = [*PILOTHOUSE_COMMAND, "runtime", "install", *version]
                subprocess.run(command, env=environment, check=True)
            (directory / "runtime/ready").touch()
    return directory / "runtime"


def share_runtime(target):
    """Symlink the installed runtime into `target`, with a separate copy of state.json."""
    source = ensure_runtime_installed()
    for kind in ("versions", "toolchains"):
        (target / kind).mkdir(parents=True)
        for directory in (source / kind).iterdir():
            (target / kind / directory.name).symlink_to(directory)
    (target / "state.json").write_bytes((source / "state.json").read_bytes())


def find_toolchain_program(name):
    return next(ensure_runtime_installed().glob(f"toolchains/*/bin/{name}")).resolve()

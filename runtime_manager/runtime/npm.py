"""Execution of the toolchain's npm."""

import json
import os
import subprocess
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path

from django.utils.translation import gettext

from runtime_manager.common.exceptions import UnavailableError
from runtime_manager.common.http_client import build_download_environment
from runtime_manager.common.processes import ProcessRegistry, kill_tree
from runtime_manager.common.redaction import redact
from runtime_manager.pi.launch import Runtime
from runtime_manager.runtime.jobs import Progress
from runtime_manager.runtime.state import get_runtime_path


def get_npm_process_registry() -> ProcessRegistry:
    return ProcessRegistry(get_runtime_path("processes"))


def run_npm(
    runtime: Runtime,
    directory: Path,
    scratch_directory: Path,
    *arguments: str,
    on_line: Callable[[str], None],
) -> None:
    """Run npm with the user's settings. It writes only to `directory` and `scratch_directory`."""
    environment: Mapping[str, str] = {
        "npm_config_cache": str(scratch_directory / "npm-cache"),
        "npm_config_fetch_retries": "1",
        "npm_config_fetch_retry_mintimeout": "1000",
        **os.environ,
        **build_download_environment(scratch_directory),
        "PATH": f"{runtime.node.parent}:{os.defpath}",
        "NODE_DISABLE_COMPILE_CACHE": "1",
    }
    npm_script = runtime.toolchain / "lib/node_modules/npm/bin/npm-cli.js"
    common_options = [
        "--ignore-scripts",
        "--no-audit",
        "--no-fund",
        "--no-update-notifier",
        "--no-global",
    ]
    errors: deque[str] = deque(maxlen=50)
    with subprocess.Popen(
        [
            runtime.node,
            npm_script,
            *arguments,
            *common_options,
            "--logs-max=0",
            f"--prefix={directory}",
        ],
        cwd=directory,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    ) as process:
        try:
            get_npm_process_registry().add(process.pid)
            for line in process.stdout or ():
                on_line(line)
                if line.startswith("npm error"):
                    errors.append(line.removeprefix("npm error").strip())
        except BaseException:
            kill_tree(process.pid)
            raise
        finally:
            get_npm_process_registry().remove(process.pid)
    if process.returncode:
        error_text = redact(" ".join(list(errors)[:4]))[:400]
        raise UnavailableError(
            "npm_failed",
            "npm failed: {reason}. "
            "Check the network and the free space, or set PILOTHOUSE_NPM_REGISTRY.",
            reason=error_text or gettext("it was ended"),
        )


def install_from_lockfile(
    runtime: Runtime, lockfile: Path, scratch_directory: Path, progress: Progress
) -> None:
    """Install exactly the packages in `lockfile`. npm verifies their integrity hashes."""
    packages = json.loads(lockfile.read_bytes())["packages"]
    runtime.directory.mkdir()
    (runtime.directory / "package-lock.json").write_bytes(lockfile.read_bytes())
    (runtime.directory / "package.json").write_text(json.dumps(packages[""]))
    fetched_count = 0

    def report_line(line: str) -> None:
        nonlocal fetched_count
        progress.append_log(line)
        fetched_count += line.startswith("npm http") and ".tgz" in line
        progress.set_percent(30 + 50 * min(fetched_count, len(packages)) // len(packages))

    run_npm(
        runtime, runtime.directory, scratch_directory, "ci", "--loglevel=http", on_line=report_line
    )

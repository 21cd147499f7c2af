"""Runs Git. It runs outside the sandbox, so no repository setting may make it execute a program."""

import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from runtime_manager.common.exceptions import UnavailableError

# PATH can include a project directory, where a command could create a `git` executable.
GIT_EXECUTABLE = shutil.which("git", path=os.defpath) or shutil.which("git")
CONFIG_TIMEOUT_SECONDS = 5
COMMAND_TIMEOUT_SECONDS = 120
MAX_STDERR_LENGTH = 300


def run_git_config(*arguments: str | Path, directory: Path | None = None) -> str:
    """Return the output of `git config`, which executes no hook or filter.

    The environment is inherited, so that the result is what the user's own Git would read. The
    result is empty if Git is not installed or times out.
    """
    options: list[str | Path] = ["-C", directory] if directory else []
    with suppress(UnavailableError):
        result = _run_git([*options, "config", *arguments], CONFIG_TIMEOUT_SECONDS)
        return os.fsdecode(result.stdout)
    return ""


def run_untrusted_git(directory: Path, *arguments: str) -> bytes:
    """Return the output of a Git command, run with hooks, filters and fsmonitor disabled."""
    overrides = {"core.hooksPath": os.devnull, "core.fsmonitor": "false"}
    output = _run_with_overrides(directory, ("config", "-z", "--name-only", "-l"), overrides)
    for name in os.fsdecode(output).split("\0"):
        section = name.rpartition(".")[0]
        if name.startswith("filter."):
            for key in ("clean", "smudge", "process", "required"):
                overrides[f"{section}.{key}"] = ""
        elif name.startswith("hook."):
            overrides[f"{section}.enabled"] = "false"
    return _run_with_overrides(directory, arguments, overrides)


def _run_with_overrides(
    directory: Path, arguments: Sequence[str], overrides: Mapping[str, str]
) -> bytes:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    # A partial clone would fetch missing objects with whatever program its config names.
    environment["GIT_ALLOW_PROTOCOL"] = ""
    options: list[str | Path] = ["-C", directory, "--no-optional-locks"]
    for index, (name, value) in enumerate(overrides.items()):
        options.append(f"--config-env={name}=SETTING_{index}")  # `-c` splits a name at its "=".
        environment[f"SETTING_{index}"] = value
    result = _run_git([*options, *arguments], COMMAND_TIMEOUT_SECONDS, environment)
    if result.returncode:
        stderr = result.stderr.decode(errors="replace").strip()[-MAX_STDERR_LENGTH:]
        raise UnavailableError("git_failed", "Git refused: {stderr}", stderr=stderr)
    return result.stdout


def _run_git(
    arguments: Sequence[str | Path],
    timeout_seconds: float,
    environment: Mapping[str, str] | None = None,
) -> subprocess.CompletedProcess[bytes]:
    if not GIT_EXECUTABLE:
        raise UnavailableError(
            "git_not_installed", "Worktrees need Git. Install it, and restart the panel."
        )
    try:
        return subprocess.run(
            [GIT_EXECUTABLE, *arguments],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=timeout_seconds,
        )
    except subprocess.TimeoutExpired:
        raise UnavailableError(
            "git_timeout",
            "Git took over {timeout_seconds} s, and was stopped.",
            timeout_seconds=timeout_seconds,
        ) from None

"""Reads the checked-out branch without starting Git, which would delay each prompt."""

import os
import re
from contextlib import suppress
from pathlib import Path

DETACHED_HEAD = "none (detached HEAD)"
MAX_FILE_BYTES = 4096
# The name enters the system prompt, so markup is excluded. So is `.invalid`, the placeholder of a
# repository that uses reftable.
_BRANCH_PATTERN = re.compile(r"ref: refs/heads/(\w[\w./+@#=,-]{0,199})")


def read_current_branch(directory: Path) -> str:
    """Empty if `directory` is in no repository, or if its branch cannot be determined."""
    with suppress(OSError, ValueError):
        for root in (directory, *directory.parents):
            if (git_path := root / ".git").is_file():  # A worktree or a submodule.
                git_path = root / _read_text(git_path).removeprefix("gitdir: ")
            elif not git_path.is_dir():
                continue
            head = _read_text(git_path / "HEAD")
            if match := _BRANCH_PATTERN.fullmatch(head):
                return match[1]
            return DETACHED_HEAD if re.fullmatch(r"[0-9a-f]{40,64}", head) else ""
    return ""


def _read_text(path: Path) -> str:
    """A command can replace `path` with a FIFO or a symlink."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    try:
        return os.read(descriptor, MAX_FILE_BYTES).decode().strip()
    finally:
        os.close(descriptor)

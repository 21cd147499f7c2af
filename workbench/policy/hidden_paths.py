"""Lists the files that a command with read-only mounts must not see."""

import os
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from runtime_manager.common.exceptions import ToolDeniedError
from workbench.policy.rules import matches_path_pattern
from workbench.policy.secret_index import get_secret_index

MAX_HIDDEN_PATHS = 2000


def list_hidden_paths(
    project_directory: Path, allowed_patterns: Sequence[str], denied_patterns: Sequence[str]
) -> list[str]:
    """Relative paths. The patterns are those of the read rules. The secret index is current."""
    paths = [
        path
        for path in get_secret_index(project_directory).list_secret_paths()
        if not any(matches_path_pattern(pattern, path) for pattern in allowed_patterns)
    ]
    if denied_patterns:
        paths += islice(
            _find_denied_paths(project_directory, denied_patterns), MAX_HIDDEN_PATHS + 1
        )
    if len(paths) > MAX_HIDDEN_PATHS:
        raise ToolDeniedError(
            "too_many_hidden_paths",
            "The command was not run: over {max_count:,} files would have to be hidden from it. "
            "Use the read, grep, find and ls tools.",
            max_count=MAX_HIDDEN_PATHS,
        )
    return paths


def _find_denied_paths(project_directory: Path, patterns: Sequence[str]) -> Iterator[str]:
    def is_denied(path: str) -> bool:
        return any(matches_path_pattern(pattern, path) for pattern in patterns)

    for parent, directory_names, file_names in os.walk(project_directory):
        prefix = f"{parent}/".removeprefix(f"{project_directory}/")
        denied_names = {name for name in directory_names if is_denied(f"{prefix}{name}/")}
        directory_names[:] = set(directory_names) - denied_names
        yield from (prefix + name for name in denied_names)
        yield from filter(is_denied, (prefix + name for name in file_names))

"""Fuzzy search of a project's file names, for `@` completion."""

import heapq
import re
import subprocess
import time
from functools import lru_cache
from pathlib import Path

from runtime_manager.runtime.state import get_active_runtime

MAX_LISTED_FILES = 200_000
MAX_QUERY_LENGTH = 200
CACHE_TTL_SECONDS = 10


@lru_cache(maxsize=2)
def _list_files(project: Path, _cache_period: float) -> list[str]:
    fd_executable = get_active_runtime().toolchain / "bin/fd"
    options = [
        "-H0",
        "--no-require-git",
        "-E.git",
        "-Enode_modules",
        f"--max-results={MAX_LISTED_FILES}",
    ]
    result = subprocess.run(
        [fd_executable, *options, "--strip-cwd-prefix"], cwd=project, capture_output=True
    )
    return [name for name in result.stdout.decode(errors="replace").split("\0") if name]


def search_file_names(project: Path, query: str, max_results: int = 12) -> list[str]:
    """Return paths that contain `query` as a subsequence. Matches in the base name rank first."""
    query = query[:MAX_QUERY_LENGTH].lower()
    subsequence_pattern = re.compile(
        "".join(f"[^{char}]*+{char}" for char in map(re.escape, query)), re.IGNORECASE
    )

    def get_sort_key(path: str) -> tuple[bool, bool, bool, int, str]:
        name = path.rstrip("/").rpartition("/")[2].lower()
        return (
            not name.startswith(query),
            query not in name,
            query not in path.lower(),
            len(path),
            path,
        )

    paths = _list_files(project, time.monotonic() // CACHE_TTL_SECONDS)
    return heapq.nsmallest(max_results, filter(subsequence_pattern.match, paths), key=get_sort_key)

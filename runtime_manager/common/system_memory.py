"""The memory that the machine and the enclosing cgroups allow this process."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil


def get_memory_capacity_mb(root: Path = Path("/")) -> int:
    """`root` is the directory that contains `proc` and `sys`."""
    limits = [psutil.virtual_memory().total]
    for path in _iterate_cgroup_limit_files(root):
        with suppress(OSError, ValueError):  # An unlimited cgroup has the value "max".
            limits.append(int(path.read_text()))
    return min(limits) >> 20


def _iterate_cgroup_limit_files(root: Path) -> Iterator[Path]:
    """Includes every ancestor: its limit applies too, and a container mounts one as the root."""
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for _, controllers, cgroup_path in (line.split(":", 2) for line in memberships):
        cgroup = Path(cgroup_path.lstrip("/"))
        for directory in (cgroup, *cgroup.parents):
            if not controllers:
                yield root / "sys/fs/cgroup" / directory / "memory.max"
                yield root / "sys/fs/cgroup" / directory / "memory.high"
            elif "memory" in controllers.split(","):
                yield root / "sys/fs/cgroup/memory" / directory / "memory.limit_in_bytes"

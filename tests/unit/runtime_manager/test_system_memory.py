"""The memory capacity from which the default limits derive."""

import psutil
import pytest

from runtime_manager.common.system_memory import get_memory_capacity_mb
from tests.support.commands import write_file

MACHINE_MB = psutil.virtual_memory().total >> 20


@pytest.mark.parametrize(
    ("membership", "limits", "expected_mb"),
    [
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": 300 << 20}, 300),
        ("0::/a", {"a/memory.max": 300 << 20, "a/memory.high": 200 << 20}, 200),
        ("4:memory:/docker/id\n0::/", {"memory/memory.limit_in_bytes": 100 << 20}, 100),
        ("4:memory:/a", {"memory/a/memory.limit_in_bytes": 2**63 - 4096}, MACHINE_MB),
        (None, {}, MACHINE_MB),
    ],
    ids=["ancestor", "memory.high", "version 1 container", "unlimited", "no cgroups"],
)
def test_capacity_is_the_lowest_limit(tmp_path, membership, limits, expected_mb):
    if membership:
        write_file(tmp_path / "proc/self/cgroup", f"{membership}\n")
    for name, value in limits.items():
        write_file(tmp_path / "sys/fs/cgroup" / name, f"{value}\n")
    assert get_memory_capacity_mb(tmp_path) == expected_mb

"""Caps the panel's memory, to verify that oversized input is rejected without buffering it."""

import psutil

MB = 2**20
MEMORY_ALLOWANCE_BYTES = 256 * MB  # Each thread's stack counts too.


def cap_memory(panel):
    """Set RLIMIT_DATA. Call it in each test: the allocator retains memory that was freed."""
    process = psutil.Process(panel.process.pid)
    process.rlimit(
        psutil.RLIMIT_DATA,
        (process.memory_info().data + MEMORY_ALLOWANCE_BYTES, psutil.RLIM_INFINITY),
    )

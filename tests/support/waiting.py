"""Polling and process helpers."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

# Generous, so that a passing test never reaches it, even on a slow machine.
DEFAULT_TIMEOUT_SECONDS = 120
# Polling backs off to this interval, because it competes for CPU with the awaited work.
MAX_POLL_INTERVAL_SECONDS = 0.2


def poll_condition(condition, timeout_seconds):
    """Return the first true value of `condition`, or its last value after `timeout_seconds`."""
    started_at = time.monotonic()
    while (
        not (value := condition()) and (elapsed := time.monotonic() - started_at) < timeout_seconds
    ):
        time.sleep(min(0.02 + elapsed / 5, MAX_POLL_INTERVAL_SECONDS))
    return value


def wait_until(condition, timeout_seconds=DEFAULT_TIMEOUT_SECONDS):
    """Return the first true value of `condition`, or fail after `timeout_seconds`."""
    value = poll_condition(condition, timeout_seconds)
    assert value, f"{condition} was not true within {timeout_seconds} s"
    return value


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def run_coroutine(coroutine):
    """Use a worker thread, because Playwright may keep an event loop in the test thread."""
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(asyncio.run, coroutine).result()

"""Times calls and HTTP requests without a browser, whose overhead would hide the server's time."""

import time
from collections.abc import Callable, Iterator

import httpx

from benchmarks.application import Application
from benchmarks.model import TIMEOUT_SECONDS


def time_call(function: Callable[[], object]) -> float:
    """Return the duration of `function()` in milliseconds."""
    started_at = time.perf_counter()
    function()
    return (time.perf_counter() - started_at) * 1000


def time_requests(app: Application, url: str, expected: str, run_count: int) -> Iterator[float]:
    """Yield the milliseconds to the last byte of each response, after one warm-up request."""
    headers = {"HX-Request": "true"}
    with httpx.Client(cookies=app.get_cookies(), headers=headers, timeout=TIMEOUT_SECONDS) as http:
        for index in range(run_count + 1):
            started_at = time.perf_counter()
            response = http.get(url)
            elapsed_seconds = time.perf_counter() - started_at
            assert expected in response.raise_for_status().text, f"{url} lacks {expected}"
            if index:
                yield elapsed_seconds * 1000

"""Ten times the history may take twice as long. Requests alternate between the two sizes."""

from collections.abc import Iterator
from contextlib import closing
from statistics import median

from playwright.sync_api import Browser

from benchmarks.application import Application
from benchmarks.histories import History
from benchmarks.rows import Limit, Row, Samples
from benchmarks.timing import time_requests

REQUEST_COUNT = 7
COMMON_WORDS = "parser validates"
# The URL of each operation, and a text that its response must contain.
Requests = dict[str, tuple[str, str]]


def _build_requests(app: Application, history: History) -> Requests:
    url = app.get_session_url(history)
    return {
        "List": (f"{app.url}/sessions/", history.first_marker),
        "Search, rare words": (app.get_search_url(history.last_marker), "?at="),
        "Search, common words": (app.get_search_url(COMMON_WORDS), "?at="),
        "Open": (url, history.last_marker),
        "Open at an early hit": (f"{url}?at=3", history.first_marker),
    }


def _compare_sizes(
    app: Application, unit: str, session_lengths: dict[int, list[int]], run_count: int
) -> Iterator[tuple[Row, float]]:
    """`session_lengths` maps each of the two sizes to the entry counts of its sessions."""
    directories = [app.directory / f"{size}-{unit}" for size in session_lengths]
    for directory in directories:
        directory.mkdir()
    small, large = (type(app)(directory, app.model, app.seed) for directory in directories)
    with closing(small), closing(large):
        requests_by_size = []
        for instance, lengths in zip((small, large), session_lengths.values(), strict=True):
            histories = [instance.add_history(entry_count) for entry_count in lengths]
            instance.start()
            requests_by_size.append(_build_requests(instance, histories[-1]))
        for name in [*requests_by_size[0]] * run_count:
            durations = [
                median(time_requests(instance, *requests[name], REQUEST_COUNT))
                for instance, requests in zip((small, large), requests_by_size, strict=True)
            ]
            for size, elapsed_ms in zip(session_lengths, durations, strict=True):
                yield Row(f"{name}: {size:,} {unit}", "ms"), elapsed_ms
            yield Row(f"{name}: ten times the {unit}", "×", Limit(2)), durations[1] / durations[0]


def collect_samples(app: Application, browser: Browser, run_count: int) -> Samples:
    yield from _compare_sizes(
        app, "sessions", {size: [20] * size for size in (200, 2000)}, run_count
    )
    yield from _compare_sizes(app, "entries", {size: [size] for size in (5000, 50_000)}, run_count)

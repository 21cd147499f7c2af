"""Latency of API routes and the equivalent pages, from the request to the last byte."""

import time
from collections.abc import Callable
from functools import partial
from statistics import median

import httpx
from playwright.sync_api import Browser

from benchmarks.application import Application
from benchmarks.model import Reply
from benchmarks.pilothouse import PilothouseApplication
from benchmarks.rows import Limit, Row, Samples
from tests.support.api import create_session, open_event_stream, send_prompt, wait_for_prompt_state

API_LIST = Row("API: list, with 2,000 sessions", "ms", Limit(50))
LIST_PAGE = Row("Page: history, with 2,000 sessions", "ms", Limit(100))
API_MESSAGES = Row("API: latest messages of 5,000 entries", "ms", Limit(50))
MESSAGES_PAGE = Row("Page: session of 5,000 entries", "ms", Limit(100))
FIRST_TOKEN = Row("API: prompt to first token, warm session", "ms", Limit(50))
REQUEST_COUNT = 15


def collect_samples(app: Application, browser: Browser, run_count: int) -> Samples:
    assert isinstance(app, PilothouseApplication)
    for _ in range(1999):
        app.add_history(entry_count=20)
    long_history = app.add_history(entry_count=5000)
    app.start()
    page_path = httpx.URL(app.get_session_url(long_history)).path
    with app.panel.open_api_client() as api:
        requests = {
            API_LIST: partial(api.get, "/sessions"),
            LIST_PAGE: partial(app.panel.get, "/history/"),
            API_MESSAGES: partial(api.get, f"{page_path}messages"),
            MESSAGES_PAGE: partial(app.panel.get, page_path),
        }
        session = create_session(api, app.project)
        time_first_token(api, session)  # Warm-up: start the worker.
        for _ in range(run_count):
            for row, request in requests.items():
                yield row, median(time_request(request) for _ in range(REQUEST_COUNT))
            yield FIRST_TOKEN, time_first_token(api, session)


def time_request(request: Callable[[], httpx.Response]) -> float:
    started_at = time.perf_counter()
    request().raise_for_status()
    return (time.perf_counter() - started_at) * 1000


def time_first_token(api: httpx.Client, session: str) -> float:
    reply = Reply.create_short()
    with open_event_stream(api, session) as stream:
        next(stream)
        started_at = time.perf_counter()
        prompt = send_prompt(api, session, reply.prompt)
        next(event for event in stream if reply.first_marker in event.data)
        elapsed_seconds = time.perf_counter() - started_at
    wait_for_prompt_state(api, prompt)
    return elapsed_seconds * 1000

"""Page latency while 50 sessions stream to 100 sockets, and reply time with stalled clients."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import cycle
from statistics import quantiles

import psutil
from playwright.sync_api import Browser

from benchmarks.application import Application
from benchmarks.model import TIMEOUT_SECONDS, Reply
from benchmarks.pilothouse import PilothouseApplication
from benchmarks.rows import Limit, Row, Samples
from tests.support.tab import Tab
from tests.support.waiting import wait_until

PAGE_LATENCY = Row("50 streams to 100 sockets: a page, 95th percentile", "ms", Limit(250))
DELIVERY_LAG = Row("50 streams to 100 sockets: the last reply ends late by", "s")
MEMORY_GROWTH = Row("20 clients that stop reading 1 MB of replies: added memory", "MiB", Limit(50))
SLOWDOWN = Row("20 clients that stop reading: time of a reply, against none", "×", Limit(1.25))
SESSION_COUNT, STALLED_CLIENT_COUNT = 50, 20
# The approximate output rate of a hosted model.
DELTAS_PER_SECOND, REPLY_DURATION_SECONDS = 50, 30


def _is_idle(tab: Tab) -> bool:
    states = (operation[1] for operation in reversed(tab.operations) if operation[0] == "state")
    return 'data-busy=""' in next(states, "")


def collect_samples(app: Application, browser: Browser, run_count: int) -> Samples:
    assert isinstance(app, PilothouseApplication)
    app.panel.env["PILOTHOUSE_MAX_WORKERS"] = str(SESSION_COUNT)
    app.start()
    panel, tabs = app.panel, []
    for _ in range(SESSION_COUNT):
        tabs.append(panel.open_session(app.project).run(Reply.create_short().prompt))
    all_tabs = [*tabs, *(panel.open_tab(tab.id) for tab in tabs)]
    paths = cycle(["/needs-you/", "/history/?q=FIRST", "/projects/", tabs[0].path, "/usage/"])
    for _ in range(run_count):
        replies = [
            Reply(4 * DELTAS_PER_SECOND * REPLY_DURATION_SECONDS, DELTAS_PER_SECOND, 4)
            for _ in tabs
        ]
        with ThreadPoolExecutor(5) as pool:
            assert not any(pool.map(Tab.send, tabs, [reply.prompt for reply in replies]))
        durations, deadline = [], time.monotonic() + REPLY_DURATION_SECONDS - 5
        while (started_at := time.monotonic()) < deadline:
            panel.http.get(next(paths)).raise_for_status()
            durations.append((time.monotonic() - started_at) * 1000)
            time.sleep(0.1)
        last_delta_time = max(map(app.model.wait_for_last_delta, replies))
        wait_until(lambda: all(map(_is_idle, all_tabs)), TIMEOUT_SECONDS)
        yield PAGE_LATENCY, quantiles(durations, n=20)[-1]
        yield DELIVERY_LAG, time.time() - last_delta_time
        assert {tab.status for tab in tabs} == {"idle"}


def collect_stalled_client_samples(app: Application, browser: Browser, run_count: int) -> Samples:
    assert isinstance(app, PilothouseApplication)
    app.start()
    panel, process = app.panel, psutil.Process(app.pid)

    def time_ten_replies(tab: Tab) -> float:
        started_at = time.monotonic()
        for _ in range(10):
            tab.run(Reply(100_000, 0, 40).prompt)
        return time.monotonic() - started_at

    token = panel.create_token("read")
    cookies = "; ".join(f"{name}={value}" for name, value in app.get_cookies().items())
    upgrade_headers = "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
    upgrade_headers += f"Sec-WebSocket-Key: {'A' * 22}==\r\nOrigin: {app.url}\r\nCookie: {cookies}"
    for _ in range(run_count):
        baseline_seconds = time_ten_replies(panel.open_session(app.project))
        tab, initial_rss = panel.open_session(app.project), process.memory_info().rss
        requests = [
            (f"/ws?session={tab.id}", upgrade_headers),
            (f"/api/v1/sessions/{tab.id}/events", f"Authorization: Bearer {token}"),
        ]
        with ExitStack() as stack:
            for path, headers in requests * (STALLED_CLIENT_COUNT // 2):
                client = stack.enter_context(socket.socket())
                client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
                client.connect(("127.0.0.1", panel.port))
                host = f"Host: 127.0.0.1:{panel.port}"
                client.sendall(f"GET {path} HTTP/1.1\r\n{host}\r\n{headers}\r\n\r\n".encode())
                assert client.recv(12)[9:] in (b"101", b"200")
            yield SLOWDOWN, time_ten_replies(tab) / baseline_seconds
            yield MEMORY_GROWTH, (process.memory_info().rss - initial_rss) / 2**20

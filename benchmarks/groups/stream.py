"""Renders a 100 KB reply that streams at 1,000 deltas per second."""

from contextlib import closing

from playwright.sync_api import Browser

from benchmarks.application import Application
from benchmarks.browser_tab import open_browser_tab
from benchmarks.byte_counting_proxy import ByteCountingProxy
from benchmarks.model import Reply
from benchmarks.rows import Limit, Ratio, Row, Samples

_LABELS = {"prose": "100 KB reply", "code": "100 KB code block", "table": "100 KB table"}


def collect_samples(
    app: Application, browser: Browser, run_count: int, shape: str = "prose"
) -> Samples:
    label = _LABELS[shape]
    bytes_row = Row(f"{label}: bytes on the wire", "KB", Ratio(0.25))
    busy_row = Row(f"{label}: main thread busy", "s", Ratio(0.15))
    long_tasks_row = Row(f"{label}: long tasks", "", Limit(0))
    lag_row = Row(f"{label}: last delta to paint", "ms", Ratio(0.1))
    history = app.add_history(entry_count=10)
    app.start()
    with closing(ByteCountingProxy(app.url)) as proxy, open_browser_tab(browser, app, proxy) as tab:
        tab.load_page(app.get_session_url(history), history.last_marker)
        for _ in range(run_count):
            app.open_new_session(tab.page)
            reply = Reply.create_long(shape)
            tab.composer.fill(reply.prompt)
            tab.wait_until_settled()
            initial_kilobytes, initial_busy_seconds, initial_task_count = (
                proxy.kilobytes,
                tab.get_busy_seconds(),
                tab.get_long_task_count(),
            )
            tab.send_prompt(expected_text=reply.last_marker)
            tab.wait_until_settled()
            yield bytes_row, proxy.kilobytes - initial_kilobytes
            yield busy_row, tab.get_busy_seconds() - initial_busy_seconds
            yield long_tasks_row, tab.get_long_task_count() - initial_task_count
            yield lag_row, (tab.get_paint_time() - app.model.wait_for_last_delta(reply)) * 1000

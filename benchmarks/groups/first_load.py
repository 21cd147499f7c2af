"""Loads a short session's page in a browser with an empty cache."""

from contextlib import closing

from playwright.sync_api import Browser

from benchmarks.application import Application
from benchmarks.browser_tab import open_browser_tab
from benchmarks.byte_counting_proxy import ByteCountingProxy
from benchmarks.processes import get_pss_mib
from benchmarks.rows import Ratio, Row, Samples

BYTES = Row("Bytes for the first page", "KB", Ratio(0.1))
COMPOSER = Row("Composer usable, cold cache", "ms", Ratio(0.25))
MEMORY = Row("PSS after the first page, no worker", "MiB", Ratio(0.5))


def collect_samples(app: Application, browser: Browser, run_count: int) -> Samples:
    history = app.add_history(entry_count=10)
    app.start()
    url = app.get_session_url(history)
    with closing(ByteCountingProxy(app.url)) as proxy, open_browser_tab(browser, app, proxy) as tab:
        tab.load_page(url, history.last_marker)
        yield BYTES, proxy.kilobytes
        yield MEMORY, get_pss_mib(app.pid)
    for _ in range(run_count):
        with open_browser_tab(browser, app) as tab:
            tab.load_page(url, history.last_marker)
            yield COMPOSER, tab.wait_for_timestamp("composerAt")

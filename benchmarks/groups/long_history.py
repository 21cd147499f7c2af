"""The time to open a long session, until its last message is painted."""

from playwright.sync_api import Browser

from benchmarks.application import Application
from benchmarks.browser_tab import open_browser_tab
from benchmarks.rows import Ratio, Row, Samples

ROWS = {
    5_000: Row("Open 5,000 entries", "ms", Ratio(0.33)),
    50_000: Row("Open 50,000 entries", "ms", Ratio(0.2)),
}


def collect_samples(app: Application, browser: Browser, run_count: int) -> Samples:
    histories = {row: app.add_history(entry_count) for entry_count, row in ROWS.items()}
    short_history = app.add_history(entry_count=10)
    app.start()
    with open_browser_tab(browser, app) as tab:
        tab.load_page(
            app.get_session_url(short_history), short_history.last_marker
        )  # Fills the browser's cache.
        for row, history in histories.items():
            for _ in range(run_count):
                yield row, tab.load_page(app.get_session_url(history), history.last_marker)

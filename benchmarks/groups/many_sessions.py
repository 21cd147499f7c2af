"""The session list and search, with 2,000 sessions."""

from playwright.sync_api import Browser

from benchmarks.application import Application
from benchmarks.browser_tab import open_browser_tab
from benchmarks.rows import Ratio, Row, Samples
from benchmarks.timing import time_requests

LIST = Row("List with 2,000 sessions, repeat load", "ms", Ratio(0.25))
SEARCH = Row("Search 2,000 sessions", "ms", Ratio(0.2))


def collect_samples(app: Application, browser: Browser, run_count: int) -> Samples:
    histories = [app.add_history(entry_count=20) for _ in range(2000)]
    app.start()
    # The front page may open the newest session. The second newest appears only in the list.
    title = histories[-2].first_marker
    with open_browser_tab(browser, app) as tab:
        tab.load_page(app.url, title)
        for _ in range(run_count):
            yield LIST, tab.load_page(app.url, title)
    # Time the request, not the paint: the peer debounces its search field by 300 ms.
    query = histories[-2].last_marker
    for elapsed_ms in time_requests(
        app, app.get_search_url(query), query.rpartition("-")[2], run_count
    ):
        yield SEARCH, elapsed_ms

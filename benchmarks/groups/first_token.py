"""Latency from the Enter key to the first token, with a model that responds immediately."""

from playwright.sync_api import Browser

from benchmarks.application import Application
from benchmarks.browser_tab import KEY_DELAY_SECONDS, BrowserTab, open_browser_tab
from benchmarks.model import Reply
from benchmarks.rows import Ratio, Row, Samples

WARM_SESSION = Row("Enter to first token, warm session", "ms", Ratio(0.5))
NEW_SESSION = Row("Enter to first token, new session after 1 s of typing", "ms", Ratio(0.5))
TYPING_MS = 1000


def collect_samples(app: Application, browser: Browser, run_count: int) -> Samples:
    history = app.add_history(entry_count=10)
    app.start()
    with open_browser_tab(browser, app) as tab:
        tab.load_page(app.get_session_url(history), history.last_marker)
        time_first_token(app, tab)  # Warm-up: the first run loads code that later runs reuse.
        for _ in range(run_count):
            app.open_new_session(tab.page)
            tab.wait_until_settled()
            yield NEW_SESSION, time_first_token(app, tab)
            yield WARM_SESSION, time_first_token(app, tab)


def time_first_token(app: Application, tab: BrowserTab) -> float:
    reply = Reply.create_short()
    # Two inputs and a pause, since typing key by key would take longer on a slower page.
    tab.composer.fill(reply.prompt[0])
    tab.page.wait_for_timeout(TYPING_MS - KEY_DELAY_SECONDS * 1000)
    tab.composer.fill(reply.prompt)
    elapsed_ms = tab.send_prompt(expected_text=reply.first_marker)
    app.model.wait_for_last_delta(reply)
    tab.wait_until_settled()
    return elapsed_ms

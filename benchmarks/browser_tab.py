"""A browser tab with an empty cache, instrumented with `probe.js`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urljoin

from playwright.sync_api import Browser, Page

from benchmarks.application import Application
from benchmarks.byte_counting_proxy import ByteCountingProxy
from benchmarks.model import TIMEOUT_SECONDS

# Covers the requests and renders that follow a page load or a reply.
SETTLE_DELAY_MS = 1000
KEY_DELAY_SECONDS = 0.2


class BrowserTab:
    def __init__(self, page: Page, app: Application) -> None:
        self.page, self._app = page, app
        self.composer = page.locator("textarea:visible").first
        self._devtools = page.context.new_cdp_session(page)
        self._devtools.send("Performance.enable")

    def load_page(self, url: str, text: str) -> float:
        """Return the milliseconds from the start of the navigation until `text` is painted."""
        if self.page.url != "about:blank":
            # Going through about:blank would start a new browser process, but only for a site that
            # sends Cross-Origin-Opener-Policy. A same-origin page avoids that in both applications.
            self.page.goto(self._app.url + self._app.plain_text_path)
        root_url = urljoin(url, "/")
        # The cookie passes `text` to the probe before the page's first byte is parsed.
        self.page.context.add_cookies([{"name": "probe", "value": text, "url": root_url}])
        self.page.goto(url, wait_until="commit")
        painted_at = self.wait_for_timestamp("paintedAt")
        self.page.context.clear_cookies(name="probe")
        self.wait_until_settled()
        return painted_at

    def send_prompt(self, expected_text: str) -> float:
        """Press Enter, and return the milliseconds until `expected_text` is painted."""
        self.page.evaluate("text => probe.watchText(text)", expected_text)
        self.composer.focus()
        # Playwright commands use CPU too, so send none just before or after the key event.
        time.sleep(KEY_DELAY_SECONDS)
        self.page.keyboard.down("Enter")
        time.sleep(KEY_DELAY_SECONDS)
        self.page.keyboard.up("Enter")
        return self.wait_for_timestamp("paintedAt") - self.wait_for_timestamp("enterAt")

    def wait_for_timestamp(self, name: str) -> float:
        """Wait until the probe records the timestamp `name`, and return it."""
        # Playwright's wait_for_function needs eval, which a strict CSP forbids.
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not (value := self.page.evaluate("name => probe[name]", name)):
            assert time.monotonic() < deadline, f"{self.page.url} did not record {name}"
            self.page.wait_for_timeout(250)
        return value

    def get_paint_time(self) -> float:
        """Return the Unix time at which the last expected text was painted."""
        expression = "Date.now() - (performance.now() - probe.paintedAt)"
        return self.page.evaluate(expression) / 1000

    def get_busy_seconds(self) -> float:
        metrics = self._devtools.send("Performance.getMetrics")["metrics"]
        return next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")

    def get_long_task_count(self) -> int:
        return self.page.evaluate("probe.longTaskCount")

    def wait_until_settled(self) -> None:
        self.page.wait_for_timeout(SETTLE_DELAY_MS)


@contextmanager
def open_browser_tab(
    browser: Browser, app: Application, proxy: ByteCountingProxy | None = None
) -> Iterator[BrowserTab]:
    settings = {"server": proxy.url, "bypass": "<-loopback>"} if proxy else None
    with browser.new_context(viewport={"width": 1280, "height": 800}, proxy=settings) as context:
        context.add_init_script(path=Path(__file__).with_name("probe.js"))
        for name, value in app.get_cookies().items():
            context.add_cookies([{"name": name, "value": value, "url": app.url}])
        yield BrowserTab(context.new_page(), app)

"""Pilothouse as an application under test, started with the tests' `Panel`."""

import threading
from pathlib import Path
from urllib.parse import quote
from uuid import UUID

from playwright.sync_api import Page

from benchmarks.application import Application
from benchmarks.histories import MODEL, PROVIDER, History
from benchmarks.model import TIMEOUT_SECONDS, Model, Reply
from tests.support.panel import Panel
from tests.support.tab import BUSY_STATUSES
from tests.support.waiting import wait_until


class PilothouseApplication(Application):
    plain_text_path = "/healthz"

    def __init__(self, directory: Path, model: Model, seed: int) -> None:
        super().__init__(directory, model, seed)
        self.panel = Panel(directory, max_workers=10)
        self.sessions_directory = self.panel.data_directory / "sessions"
        self._session_creation_lock = threading.Lock()

    def start(self) -> None:
        self.panel.start().sign_in().add_channel(self.model.url, PROVIDER, model_ids=MODEL)
        self.url, self.pid = self.panel.url, self.panel.process.pid

    def close(self) -> None:
        self.panel.close()

    def get_cookies(self) -> dict[str, str]:
        return dict(self.panel.http.cookies.items())

    def get_session_url(self, history: History) -> str:
        # An imported history gets a new id, so only its title identifies it.
        sql = "SELECT id FROM workbench_session WHERE title LIKE ?"
        [row] = self.panel.query(sql, f"{history.first_marker} %")
        return f"{self.url}/sessions/{UUID(row['id'])}/"

    def get_search_url(self, query: str) -> str:
        return f"{self.url}/history/?q={quote(query)}"

    def open_new_session(self, page: Page) -> None:
        with page.expect_navigation():
            page.get_by_role("button", name="New session", exact=True).click()

    def run_without_browser(self, reply: Reply) -> None:
        # The panel returns the same blank session until a prompt is stored in it.
        with self._session_creation_lock:
            tab = self.panel.open_session(self.project)
            rejection_reason = tab.send(reply.prompt)
        assert rejection_reason is None, rejection_reason
        self.model.wait_for_last_delta(reply)
        wait_until(lambda: tab.status not in BUSY_STATUSES, TIMEOUT_SECONDS)
        assert tab.status == "idle", tab.status

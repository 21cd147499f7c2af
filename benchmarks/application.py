"""The interface of an application under test."""

from abc import ABC, abstractmethod
from pathlib import Path

from playwright.sync_api import Page

from benchmarks.histories import History, write_history
from benchmarks.model import Model, Reply


class Application(ABC):
    """An application under test in an empty `directory`. Add histories before `start`."""

    url: str
    pid: int
    sessions_directory: Path
    plain_text_path: str
    """A same-origin path that a browser renders as plain text."""

    def __init__(self, directory: Path, model: Model, seed: int) -> None:
        self.directory, self.model, self.seed = directory, model, seed
        self.project = directory / "project"
        self.project.mkdir()
        self._history_count = 0

    def add_history(self, entry_count: int) -> History:
        self._history_count += 1
        cwd = str(self.project)
        return write_history(
            self.sessions_directory, cwd, entry_count, self.seed, self._history_count
        )

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def get_cookies(self) -> dict[str, str]:
        """Return the cookies that authenticate a browser."""

    @abstractmethod
    def get_session_url(self, history: History) -> str: ...

    @abstractmethod
    def get_search_url(self, query: str) -> str:
        """Return the URL that the search field requests for `query`."""

    @abstractmethod
    def open_new_session(self, page: Page) -> None:
        """Navigate from a session's page to an empty session through the UI."""

    @abstractmethod
    def run_without_browser(self, reply: Reply) -> None:
        """Create a session and read its events until `reply` is complete. Thread-safe."""

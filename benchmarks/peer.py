"""The peer, pi-web, on the same Node as Pilothouse's workers."""

import json
import os
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import httpx
from playwright.sync_api import Page

from benchmarks.application import Application
from benchmarks.histories import MODEL, PROVIDER, History
from benchmarks.model import TIMEOUT_SECONDS, Model, Reply
from runtime_manager.runtime.toolchain import get_toolchain_name
from tests.support.model import KEY
from tests.support.runtime import CACHE_DIRECTORY, build_clean_environment, ensure_runtime_installed
from tests.support.waiting import wait_until

PACKAGE, VERSION = "@agegr/pi-web", "0.9.3"


def build_search_path() -> str:
    bin_directory = ensure_runtime_installed() / "toolchains" / get_toolchain_name() / "bin"
    return f"{bin_directory}{os.pathsep}{os.environ['PATH']}"


def ensure_peer_installed() -> Path:
    directory = CACHE_DIRECTORY / f"pi-web-{VERSION}"
    if not (directory / "ready").exists():
        command = ["npm", "install", "--prefix", str(directory), f"{PACKAGE}@{VERSION}"]
        command += ["--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]
        subprocess.run(command, env=build_clean_environment(PATH=build_search_path()), check=True)
        (directory / "ready").touch()
    return directory / "node_modules" / PACKAGE / "bin/pi-web.js"


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class PeerApplication(Application):
    plain_text_path = "/sw.js"

    def __init__(self, directory: Path, model: Model, seed: int) -> None:
        super().__init__(directory, model, seed)
        self._agent_directory = directory / "agent"
        self.sessions_directory = self._agent_directory / "sessions"
        self.sessions_directory.mkdir(parents=True)
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        self._write_config()
        port, log = find_free_port(), self.directory / "peer.log"
        self.url = f"http://127.0.0.1:{port}"
        options = ["--port", str(port), "--hostname", "127.0.0.1", "--no-open"]
        # Inherit no variables, so that the peer cannot read a real provider's key.
        environment = {
            "PATH": build_search_path(),
            "HOME": str(self.directory),
            "PI_CODING_AGENT_DIR": str(self._agent_directory),
            "PI_OFFLINE": "1",
            "PI_WEB_SKIP_VERSION_CHECK": "1",
            "NEXT_TELEMETRY_DISABLED": "1",
        }
        with log.open("w") as output:
            process = self._process = subprocess.Popen(
                ["node", str(ensure_peer_installed()), *options],
                env=environment,
                cwd=self.project,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.pid = process.pid

        def is_ready() -> bool:
            assert process.poll() is None, log.read_text()
            with suppress(httpx.TransportError):
                return httpx.get(self.url, timeout=60).is_success
            return False

        wait_until(is_ready, 60)

    def _write_config(self) -> None:
        provider = {"baseUrl": self.model.url, "api": "openai-completions", "apiKey": KEY}
        models = {"providers": {PROVIDER: provider | {"models": [{"id": MODEL}]}}}
        settings = {"defaultProvider": PROVIDER, "defaultModel": MODEL}
        (self._agent_directory / "models.json").write_text(json.dumps(models))
        (self._agent_directory / "settings.json").write_text(json.dumps(settings))

    def close(self) -> None:
        if self._process:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def get_cookies(self) -> dict[str, str]:
        return {}

    def get_session_url(self, history: History) -> str:
        return f"{self.url}/?session={history.id}"

    def get_search_url(self, query: str) -> str:
        return f"{self.url}/api/sessions/search?q={quote(query)}"

    def open_new_session(self, page: Page) -> None:
        page.locator("button[title^='New session in']").first.click()
        page.wait_for_url(lambda url: "session=" not in url)

    def run_without_browser(self, reply: Reply) -> None:
        with httpx.Client(base_url=f"{self.url}/api/agent", timeout=TIMEOUT_SECONDS) as http:
            response = http.post("/new", json={"cwd": str(self.project), "type": "ensure_session"})
            session_id = response.raise_for_status().json()["sessionId"]
            with http.stream("GET", f"/{session_id}/events") as events:
                prompt = {"type": "prompt", "message": reply.prompt}
                http.post(f"/{session_id}", json=prompt).raise_for_status()
                has_ended = any('"type":"agent_end"' in line for line in events.iter_lines())
        assert has_ended, "The peer's event stream closed before agent_end."
        self.model.wait_for_last_delta(reply)

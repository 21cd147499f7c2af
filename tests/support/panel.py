"""Runs a real panel in a subprocess, and drives it over HTTP and the command line."""

import os
import re
import secrets
import shutil
import signal
import sqlite3
import subprocess
import tempfile
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

import httpx
import psutil

from tests.support.model import KEY
from tests.support.runtime import PILOTHOUSE_COMMAND, build_clean_environment, share_runtime
from tests.support.tab import Tab
from tests.support.waiting import DEFAULT_TIMEOUT_SECONDS, wait_until


class Panel:
    def __init__(self, directory, runtime=True, **settings):
        """`settings` are PILOTHOUSE_* variables in lower case, or others in upper case."""
        self.directory, self.data_directory, self.home = (
            directory,
            directory / "data",
            directory / "home",
        )
        self.home.mkdir(parents=True, exist_ok=True)
        variables = {
            name if name.isupper() else f"PILOTHOUSE_{name.upper()}": value
            for name, value in settings.items()
        }
        self.env = build_clean_environment(
            PILOTHOUSE_DATA_DIR=self.data_directory, **{"HOME": self.home} | variables
        )
        self.log = directory / "panel.log"
        self.port = 0
        self.process = self.http = None
        self.tabs = []
        if runtime:
            share_runtime(self.data_directory / "runtime")

    def run_cli(self, *arguments, input="", check=True, command_prefix=(), cwd=None):
        result = subprocess.run(
            [*command_prefix, *PILOTHOUSE_COMMAND, *map(str, arguments)],
            env=self.env,
            input=input,
            cwd=cwd,
            capture_output=True,
            text=True,
        )
        assert not check or result.returncode == 0, result.stderr
        return result

    def spawn_server(self):
        """Does not wait. A restart reuses the port, so that open pages can reconnect."""
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [*PILOTHOUSE_COMMAND, "serve", "--port", str(self.port), "--no-browser"],
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def start(self):
        """Start the server, and wait until it responds."""
        log_offset = self.log.stat().st_size if self.log.exists() else 0
        self.spawn_server()

        def read_new_output():
            assert self.process.poll() is None, self.log.read_text()
            return self.log.read_bytes()[log_offset:].decode()

        wait_until(lambda: "Pilothouse is at" in read_new_output())
        self.url = (self.data_directory / "address").read_text()
        self.port = int(self.url.rpartition(":")[2])
        wait_until(
            lambda: httpx.get(f"{self.url}/healthz", timeout=DEFAULT_TIMEOUT_SECONDS).is_success
        )
        self.link = "".join(re.findall(r"works once: (\S+)\n", read_new_output()))
        return self

    def start_configured(self, model):
        """Start and sign in, with the channel `mock` synced. Copies a template for speed."""
        shutil.copytree(
            _create_template_directory(model.url), self.data_directory, dirs_exist_ok=True
        )
        return self.start().sign_in()

    def stop(self, signal_number=signal.SIGTERM):
        if self.process and self.process.poll() is None:
            self.process.send_signal(signal_number)
            self.process.wait(DEFAULT_TIMEOUT_SECONDS)

    def close(self):
        for tab in self.tabs:
            tab.close()
        self.stop()

    def sign_in(self):
        self.http = httpx.Client(
            base_url=self.url, follow_redirects=True, timeout=DEFAULT_TIMEOUT_SECONDS
        )
        self.http.get(self.link)
        self.csrf = re.search(r'data-csrf="(\w+)"', self.get("/setup/").text)[1]
        return self

    def get(self, path, /, **query):
        return self.http.get(path, params=query or None)

    def post(self, path, /, htmx=True, **form):
        headers = {"X-CSRFToken": self.csrf} | ({"HX-Request": "true"} if htmx else {})
        return self.http.post(path, data=form, headers=headers)

    def save_channel(self, url, name="mock", path="/channels/new/", **fields):
        """Submit the channel form. On success, the response has an HX-Redirect header."""
        form = {"name": name, "api": "openai-completions", "base_url": url, "key_source": "stored"}
        form |= {"key": KEY, "model_ids": "alpha beta", "action": "sync"}
        return self.post(path, **form | {"form-TOTAL_FORMS": 0, "form-INITIAL_FORMS": 0} | fields)

    def add_channel(self, url, name="mock", **fields):
        response = self.save_channel(url, name, **fields)
        assert "HX-Redirect" in response.headers, response.text
        self.get("/channels/")  # Consume the flash message.
        return self

    def open_session(self, project, mode=None, model=None):
        """Open a new session in a tab."""
        project.mkdir(exist_ok=True)
        page = self.post("/projects/", htmx=False, path=str(project))
        tab = self.open_tab(re.search(r"/sessions/([\w-]+)/", page.url.path)[1])
        for name, value in (("mode", mode), ("model", model)):
            if value:
                assert tab.post("change", **{name: value}).is_success
        return tab

    def create_token(self, *scopes, **grant):
        """`grant` has the form's fields `project` and `profile`. The default is all projects."""
        form = {"name": secrets.token_hex(4), "scope": list(scopes)}
        page = self.post("/tokens/", htmx=False, **form, **grant or {"all_projects": "on"})
        return re.search(r'id="token">([^<]+)<', page.text)[1]

    def open_api_client(self, *scopes, **grant):
        """Return an API client with a new token. The default has every scope."""
        headers = {"Authorization": f"Bearer {self.create_token(*scopes or ['admin'], **grant)}"}
        return httpx.Client(
            base_url=f"{self.url}/api/v1", headers=headers, timeout=DEFAULT_TIMEOUT_SECONDS
        )

    def open_tab(self, session_id):
        self.tabs.append(Tab(self, session_id))
        return self.tabs[-1]

    def query(self, sql, *values):
        with closing(
            sqlite3.connect(self.data_directory / "panel.sqlite3", timeout=20)
        ) as database:
            database.row_factory = sqlite3.Row
            with database:
                return [dict(row) for row in database.execute(sql, values)]

    def find_descendants(self, command_substring=""):
        processes = []
        for process in psutil.Process(self.process.pid).children(recursive=True):
            with suppress(psutil.Error):
                if command_substring in " ".join(process.cmdline()):
                    processes.append(process)
        return processes

    def find_workers(self):
        """Return the Pi processes. Pi overwrites its command line, so that cannot be matched."""
        return [process for process in self.find_descendants() if _is_pi(process)]


@cache
def _create_template_directory(url):
    with closing(Panel(Path(tempfile.mkdtemp(dir=os.environ["PILOTHOUSE_DATA_DIR"])))) as panel:
        panel.start().sign_in().add_channel(url)
    shutil.rmtree(panel.data_directory / "runtime")
    return panel.data_directory


def _is_pi(process):
    with suppress(psutil.Error):
        return process.exe().endswith("/node") and "PILOTHOUSE_RELAY" in process.environ()

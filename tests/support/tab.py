"""A client for one session, over HTTP and the WebSocket, without a browser."""

import html
import json
import re
import secrets
import threading
from contextlib import suppress

from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from tests.support.waiting import DEFAULT_TIMEOUT_SECONDS, wait_until

BUSY_STATUSES = ("waiting", "running", "needs-you")


def extract_visible_text(page):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", page)).split())


class Tab:
    def __init__(self, panel, session_id):
        self.panel, self.id = panel, session_id
        self.path = f"/sessions/{session_id}/"
        self.key = session_id.replace("-", "")
        self.history = panel.data_directory / "sessions" / session_id / "history.jsonl"
        self.operations = []
        self.connect()

    def open_socket(self):
        cookies = "; ".join(f"{name}={value}" for name, value in self.panel.http.cookies.items())
        return connect(
            f"{self.panel.url.replace('http', 'ws')}/ws?session={self.id}",
            origin=self.panel.url,
            additional_headers={"Cookie": cookies},
            proxy=None,
        )

    def connect(self):
        self.socket = self.open_socket().__enter__()
        threading.Thread(target=self._read_frames, args=[self.socket], daemon=True).start()

    def _read_frames(self, socket):
        parts = ""
        with suppress(ConnectionClosed):
            for message in socket:
                parts += message[1:]
                if message[0] == "=":
                    self.operations += json.loads(parts)[1:]
                    parts = ""
                    socket.send('{"type": "ack"}')

    def close(self):
        self.socket.close()

    def send(self, text, id=None, **fields):
        """Return None once the prompt is stored, or the reason why it was rejected."""
        id, start_index = id or secrets.token_hex(8), len(self.operations)
        self.socket.send(json.dumps({"type": "prompt", "id": id, "text": text, **fields}))
        reply = wait_until(
            lambda: [operation for operation in self.operations[start_index:] if operation[1] == id]
        )[0]
        return reply[2] if reply[0] == "refused" else None

    def run(self, text, decision=None, **fields):
        """Send a prompt and wait for its run to end. `answer` decides every approval."""
        assert self.send(text, **fields) is None
        return self.wait_until_idle(decision)

    def wait_until_idle(self, decision=None, timeout_seconds=DEFAULT_TIMEOUT_SECONDS):
        def is_idle():
            for approval in self.list_pending_approvals():
                assert decision, f"Unexpected approval: {approval}"
                self.decide_approval(decision, approval=approval)
            return self.status not in BUSY_STATUSES

        wait_until(is_idle, timeout_seconds)
        wait_until(lambda: 'data-busy=""' in self.panel.get(self.path).text)
        return self

    def post(self, action, /, **form):
        return self.panel.post(f"{self.path}{action}/", **form)

    def query_rows(self, table, where="1"):
        sql = f"SELECT * FROM workbench_{table} WHERE session_id = ? AND {where} ORDER BY id"
        return self.panel.query(sql, self.key)

    def list_pending_approvals(self):
        return self.query_rows("approval", "state = 'pending'")

    def wait_for_approval(self):
        return wait_until(self.list_pending_approvals)[0]

    def decide_approval(self, decision, approval=None, **form):
        approval_id = (approval or self.wait_for_approval())["id"]
        return self.panel.post(f"/approvals/{approval_id}/answer/", decision=decision, **form)

    @property
    def session_row(self):
        return self.panel.query("SELECT * FROM workbench_session WHERE id = ?", self.key)[0]

    @property
    def status(self):
        return self.session_row["status"]

    @property
    def text(self):
        """The visible text of a fresh page load, without the session list."""
        return extract_visible_text(
            self.panel.get(self.path).text.partition("<main")[2].partition(">")[2]
        )

    def wait_for_text(self, text, timeout_seconds=DEFAULT_TIMEOUT_SECONDS):
        return wait_until(lambda: text in self.text, timeout_seconds)

    @property
    def has_worker(self):
        return "Close worker" in self.text

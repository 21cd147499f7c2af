"""Simulated clients that use the panel during faults and record its acknowledgements."""

import json
import socket
import threading
import time
from contextlib import suppress

import httpx
from websockets.exceptions import WebSocketException
from websockets.protocol import State

from tests.support.model import build_bash_call, build_call, build_slow_reply
from tests.support.tab import BUSY_STATUSES

CONNECTION_ERRORS = (OSError, httpx.HTTPError, WebSocketException)
ACKNOWLEDGEMENT_TIMEOUT_SECONDS = 10
# Part of every command line, so that the command's processes can be identified.
SLEEP_COMMAND = "sleep 0.41"


def build_command(effect):
    return f"echo {effect} >> effects; setsid {SLEEP_COMMAND} & {SLEEP_COMMAND}; wait"


class SimulatedClient(threading.Thread):
    def __init__(self, api, random):
        super().__init__(daemon=True)
        self.api, self.random = api, random
        self.stop_event = threading.Event()
        self.start()

    def run(self):
        while not self.stop_event.wait(self.random.uniform(0.05, 0.25)):
            with suppress(*CONNECTION_ERRORS):
                self.run_step()

    def run_step(self):
        raise NotImplementedError


class Approver(SimulatedClient):
    def __init__(self, api, random):
        self.denied = set()
        super().__init__(api, random)

    def run_step(self):
        for approval in self.api.get("/approvals").raise_for_status().json()["items"]:
            decision = self.random.choice(["allow"] * 4 + ["deny"])
            response = self.api.post(f"/approvals/{approval['id']}", json={"decision": decision})
            if response.is_success and decision == "deny":
                self.denied.add(approval["id"])


class User(SimulatedClient):
    def __init__(self, name, tab, project, model, api, random):
        self.label, self.tab, self.project, self.model = name, tab, project, model
        self.acknowledged = {}
        """The text of each prompt, by its id."""
        self.resend_count = self._prompt_count = 0
        self.active_event, self.idle_event = threading.Event(), threading.Event()
        self._unsent = []
        self._should_disconnect = False
        super().__init__(api, random)

    @property
    def is_busy(self):
        return (
            self.api.get(f"/sessions/{self.tab.id}").raise_for_status().json()["status"]
            in BUSY_STATUSES
        )

    def drop_socket(self):
        """Disconnect now, and again between the next prompt and its acknowledgement."""
        self._should_disconnect = True
        self._shut_down_socket()

    def run_step(self):
        if self._unsent:
            self._deliver_prompt(self._unsent[0])
        elif not self.active_event.is_set():
            self.idle_event.set()
        elif not self.is_busy:
            self.idle_event.clear()
            self._unsent = [self._build_prompt() for _ in range(self.random.choice([1, 1, 2, 3]))]

    def _build_prompt(self):
        self._prompt_count += 1
        name, choose = f"{self.label}-{self._prompt_count:04}", self.random.choice
        if self.random.random() < 0.1:
            return {"id": name, "text": f"!{build_command(f'{name}-own')}"}
        steps = [
            build_bash_call(build_command(f"{name}-first")),
            build_call("write", path=f"written/{name}-file", content=name * 500),
            build_bash_call(build_command(f"{name}-second")),
        ]
        steps = [*self.random.sample(steps, choose([0, 1, 2, 3])), build_slow_reply(20, 0.02)]
        text = self.model.add_script(*steps, prompt=f"Do {name}.")
        return {"id": name, "text": text, "steer": choose([False, False, True])}

    def _deliver_prompt(self, prompt):
        """Send `prompt`. It stays queued until acknowledged, and sometimes for a duplicate send."""
        use_socket = (
            prompt["text"].startswith("!") or self._should_disconnect or self.random.random() < 0.5
        )
        self.resend_count += prompt["id"] in self.acknowledged
        if self._send_over_socket(prompt) if use_socket else self._send_over_api(prompt):
            self.acknowledged[prompt["id"]] = prompt["text"].removeprefix("!")
            if self.random.random() < 0.7:
                self._unsent.pop(0)

    def _send_over_api(self, prompt):
        return self.api.post(f"/sessions/{self.tab.id}/prompts", json=prompt).status_code == 202

    def _send_over_socket(self, prompt):
        tab = self.tab
        if tab.socket.state is not State.OPEN:
            tab.connect()
        tab.operations = []
        tab.socket.send(json.dumps({"type": "prompt", **prompt}))
        if self._should_disconnect:
            self._should_disconnect = False
            self._shut_down_socket()
        deadline = time.monotonic() + ACKNOWLEDGEMENT_TIMEOUT_SECONDS
        while tab.socket.state is State.OPEN and time.monotonic() < deadline:
            if replies := [
                operation[0] for operation in tab.operations if operation[1] == prompt["id"]
            ]:
                return replies[0] == "stored"
            time.sleep(0.02)
        return False

    def _shut_down_socket(self):
        with suppress(OSError):
            self.tab.socket.socket.shutdown(socket.SHUT_RDWR)

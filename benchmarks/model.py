"""Starts the paced model, builds prompts for it and reads its request log."""

import json
import secrets
import subprocess
import sys
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field

from tests.support.waiting import wait_until

TIMEOUT_SECONDS = 300


@dataclass(frozen=True)
class Reply:
    size: int
    deltas_per_second: int
    delta_size: int
    shape: str = "prose"
    tag: str = field(default_factory=lambda: secrets.token_hex(4))

    @classmethod
    def create_short(cls) -> Reply:
        """Return a reply whose first delta contains all of `first_marker`."""
        return cls(size=240, deltas_per_second=50, delta_size=24)

    @classmethod
    def create_long(cls, shape: str = "prose") -> Reply:
        return cls(size=100_000, deltas_per_second=1000, delta_size=4, shape=shape)

    @property
    def prompt(self) -> str:
        pacing = f"rate={self.deltas_per_second} chunk={self.delta_size}"
        return f"bytes={self.size} {pacing} shape={self.shape} tag={self.tag}"

    @property
    def first_marker(self) -> str:
        return f"FIRST-{self.tag}"

    @property
    def last_marker(self) -> str:
        return f"LAST-{self.tag}"


class Model:
    def __init__(self) -> None:
        command = [sys.executable, "-m", "benchmarks.paced_model"]
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        assert self._process.stdout
        self.url = self._process.stdout.readline().strip()
        self._last_delta_times: dict[str, float] = {}
        threading.Thread(
            target=self._read_request_log, args=[self._process.stdout], daemon=True
        ).start()

    def _read_request_log(self, lines: Iterable[str]) -> None:
        for record in map(json.loads, lines):
            if record["complete"] and "tag" in record:
                self._last_delta_times.setdefault(record["tag"], record["last"])

    def wait_for_last_delta(self, reply: Reply) -> float:
        """Wait until `reply` is sent completely, and return the Unix time of its last delta."""
        return wait_until(lambda: self._last_delta_times.get(reply.tag), TIMEOUT_SECONDS)

    def close(self) -> None:
        self._process.terminate()
        self._process.wait()

"""HTTP requests and event streams that survive a dropped connection or a panel restart."""

import ipaddress
import os
import time
from collections.abc import Generator
from contextlib import suppress
from typing import Any, Self

import httpx
from httpx_sse import connect_sse

Json = dict[str, Any]
# A reverse proxy returns these while the panel is down.
_UNAVAILABLE_STATUS_CODES = (502, 503, 504)
# The panel sends a heartbeat every second.
_STREAM_READ_TIMEOUT_SECONDS = 15
_RETRY_DELAY_SECONDS = 0.25


class PilothouseError(Exception):
    def __init__(self, message: str, code: str, status: int = 0) -> None:
        super().__init__(message)
        self.code, self.status = code, status


def _raise_for_status(response: httpx.Response) -> None:
    if response.status_code in _UNAVAILABLE_STATUS_CODES:
        raise httpx.ConnectError(f"HTTP {response.status_code}")
    if not response.is_success:
        response.read()
        error = {"message": f"{response.url} answered {response.status_code}.", "code": "unknown"}
        with suppress(ValueError, KeyError, TypeError):
            error = {name: response.json()["error"][name] for name in error}
        raise PilothouseError(error["message"], error["code"], response.status_code)


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


class Connection:
    def __init__(self, url: str = "", token: str = "", patience: float = 60) -> None:
        """`patience` is the reconnect timeout in seconds. It applies after the first response."""
        url = url or os.environ.get("PILOTHOUSE_URL", "http://127.0.0.1:8314")
        if not (token := (token or os.environ.get("PILOTHOUSE_TOKEN", "")).strip()):
            raise PilothouseError("Give a token, or set PILOTHOUSE_TOKEN.", "unauthorized")
        self._reconnect_timeout_seconds, self._has_connected = patience, False
        self._http = httpx.Client(
            base_url=f"{url.rstrip('/')}/api/v1",
            headers={"Authorization": f"Bearer {token}"},
            timeout=120,
            # Do not send a local panel's token through an HTTP proxy.
            trust_env=not _is_loopback(httpx.URL(url).host),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def request(self, method: str, path: str, body: object = None, repeat: bool = False) -> Json:
        """Call any API route. A GET is retried, as is a request marked idempotent by `repeat`."""
        retry_started_at = time.monotonic()
        content, json_body = (body, None) if isinstance(body, bytes) else (None, body)
        while True:
            try:
                response = self._http.request(method, path, content=content, json=json_body)
                _raise_for_status(response)
            except httpx.TransportError as error:
                self._wait_before_retry(
                    retry_started_at if repeat or method == "GET" else None, error
                )
            else:
                self._has_connected = True
                return dict(response.json()) if response.content else {}

    def events(self, session: str) -> Generator[Json]:
        """Yield a snapshot and then each event. A long disconnection yields a new snapshot."""
        path, headers, retry_started_at = (
            f"/sessions/{session}/events",
            dict[str, str](),
            time.monotonic(),
        )
        while True:
            connected, cause = False, "the stream ended"
            try:
                with connect_sse(
                    self._http,
                    "GET",
                    path,
                    headers=dict(headers),
                    timeout=_STREAM_READ_TIMEOUT_SECONDS,
                ) as source:
                    _raise_for_status(source.response)
                    connected = self._has_connected = True
                    for event in source.iter_sse():
                        if event.data:
                            headers["Last-Event-ID"] = event.id
                            yield event.json()
            except httpx.TransportError as error:
                cause = str(error)
            retry_started_at = time.monotonic() if connected else retry_started_at
            self._wait_before_retry(retry_started_at, cause)

    def _wait_before_retry(self, retry_started_at: float | None, cause: object) -> None:
        if (
            retry_started_at is None
            or not self._has_connected
            or time.monotonic() - retry_started_at > self._reconnect_timeout_seconds
        ):
            message = f"The panel at {self._http.base_url} cannot be reached ({cause})."
            raise PilothouseError(message, "unreachable")
        time.sleep(_RETRY_DELAY_SECONDS)

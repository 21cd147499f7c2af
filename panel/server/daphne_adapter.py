"""The only module that uses Daphne's and Twisted's internals. pyproject.toml caps Daphne for it.

Unmodified, Daphne holds a request of any size in memory, buffers without limit for a slow client,
and cancels requests at shutdown.
"""

import asyncio
import logging
import socket
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any

from daphne.http_protocol import WebRequest
from daphne.server import Server, twisted_loop
from twisted.internet import reactor
from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IPushProducer
from zope.interface import implementer

from panel.error_responses import build_json_error

logger = logging.getLogger(__name__)

PATHSEND = "http.response.pathsend"
DISCONNECT_TIMEOUT_SECONDS = 1
MAX_REQUEST_BYTES = 64 * 2**20
TOO_LARGE_MESSAGE = (
    f"A request can have {MAX_REQUEST_BYTES >> 20} MB. "
    "Send less, or use `pilothouse import` for a large history."
)


class _BoundedRequest(WebRequest):  # type: ignore[misc]
    _received_bytes = 0
    _is_rejected = False

    def __init__(self, *arguments: Any) -> None:
        # Twisted would parse an upload in the event loop, and Django parses it again anyway.
        super().__init__(*arguments, parsePOSTFormSubmission=False)

    def gotLength(self, length: int | None) -> None:
        super().gotLength(length)
        self._enforce_size_limit(length or 0)

    def handleContentChunk(self, data: bytes) -> None:
        self._received_bytes += len(data)
        self._enforce_size_limit(self._received_bytes)
        if not self._is_rejected:
            super().handleContentChunk(data)

    def process(self) -> Any:
        return self.transport.loseConnection() if self._is_rejected else super().process()

    def _enforce_size_limit(self, size: int) -> None:
        """The rest is read and discarded, or the client would get a reset and no response."""
        if size > MAX_REQUEST_BYTES and not self._is_rejected:
            self._is_rejected, body = True, build_json_error(413, TOO_LARGE_MESSAGE).content
            head = b"Connection: close\r\nContent-Type: application/json\r\nContent-Length: %d"
            response = b"HTTP/1.1 413 Content Too Large\r\n%b\r\n\r\n%b" % (head % len(body), body)
            self.transport.write(response)


@implementer(IPushProducer)
class _FlowControlProducer:
    def __init__(self) -> None:
        self.is_writable = asyncio.Event()
        self.is_writable.set()

    def pauseProducing(self) -> None:
        self.is_writable.clear()

    def resumeProducing(self) -> None:
        self.is_writable.set()

    stopProducing = resumeProducing


class BackpressureServer(Server):  # type: ignore[misc]
    def adopt_listener(self, listener: socket.socket) -> None:
        build_protocol = self.http_factory.buildProtocol

        def build_bounded_protocol(address: object) -> Any:
            protocol = build_protocol(address)
            protocol.requestFactory = _BoundedRequest
            return protocol

        self.http_factory.buildProtocol = build_bounded_protocol
        twisted_reactor: Any = reactor
        twisted_reactor.adoptStreamPort(listener.fileno(), listener.family, self.http_factory)

    def create_application(self, protocol: Any, scope: dict[str, Any]) -> Any:
        # Without it, ServeStatic starts a thread for each of a page's twenty small files.
        return super().create_application(protocol, scope | {"extensions": {PATHSEND: {}}})

    async def handle_reply(self, protocol: Any, message: dict[str, Any]) -> None:
        if message["type"] == PATHSEND:
            try:
                message = {"type": "http.response.body", "body": Path(message["path"]).read_bytes()}
            except OSError as error:  # The headers are sent, so the browser would wait.
                logger.error("%s. Remove the data directory's static/ and restart.", error)
                protocol.loseConnection()
                return
        if message["type"] == "http.response.body" and protocol.channel:
            if protocol.producer:
                await protocol.producer.is_writable.wait()
            if protocol.channel and bool(protocol.producer) != bool(message.get("more_body")):
                if protocol.producer:
                    protocol.unregisterProducer()
                else:
                    protocol.registerProducer(_FlowControlProducer(), True)
        await super().handle_reply(protocol, message)

    def kill_all_applications(self) -> Deferred[None]:
        return Deferred.fromFuture(asyncio.ensure_future(self._disconnect_clients()))

    async def _disconnect_clients(self) -> None:
        """Django abandons a cancelled request's tasks, but ends them after a disconnect."""
        applications = []
        for protocol, details in self.connections.items():
            if application := details.get("application_instance"):
                applications.append(application)
                if isinstance(protocol, WebRequest):
                    protocol.send_disconnect()
                else:
                    application.cancel()
        with suppress(TimeoutError):
            async with asyncio.timeout(DISCONNECT_TIMEOUT_SECONDS):
                await asyncio.gather(*applications, return_exceptions=True)


def get_event_loop() -> asyncio.AbstractEventLoop:
    """The loop in which Daphne will run the application."""
    loop: asyncio.AbstractEventLoop = twisted_loop
    return loop


def run_daphne(
    application: Any, listener: socket.socket, shut_down: Callable[[], Coroutine[Any, Any, None]]
) -> None:
    """Serves until a signal arrives. Daphne has no lifespan, so a trigger calls `shut_down`."""
    twisted_reactor: Any = reactor
    # Daphne requires an endpoint. For a port in use, it would log the error and exit with 0.
    server: BackpressureServer = BackpressureServer(
        application,
        endpoints=["adopted"],
        ready_callable=lambda: server.adopt_listener(listener),
        signal_handlers=threading.current_thread() is threading.main_thread(),
    )
    server.endpoints = []
    twisted_reactor.addSystemEventTrigger(
        "before", "shutdown", lambda: Deferred.fromFuture(asyncio.ensure_future(shut_down()))
    )
    server.run()

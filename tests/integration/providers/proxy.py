"""An HTTP proxy that terminates each CONNECT tunnel itself. It opens no outgoing connection."""

import json
import ssl
import threading
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import trustme

from tests.integration.providers.script import Delivery


@dataclass(frozen=True)
class Request:
    method: str
    url: str
    headers: dict[str, str]
    """With lower-case names."""
    body: dict | None

    @property
    def endpoint(self):
        """The host and the path."""
        parts = urlsplit(self.url)
        return parts.netloc + parts.path


@dataclass(frozen=True)
class Response:
    status: int
    content_type: str
    chunks: Sequence[bytes]
    delivery: Delivery = Delivery.COMPLETE


class TlsProxy(ThreadingHTTPServer):
    def __init__(self, directory):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.respond = None
        """Returns the Response to a Request."""
        self.ca_file = directory / "ca.pem"
        self._authority = trustme.CA()
        self._authority.cert_pem.write_to_path(self.ca_file)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def create_tls_context(self, host):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._authority.issue_cert(host).configure_cert(context)
        return context

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    origin = ""
    """Empty outside a tunnel, where the request line has the absolute URL."""

    def handle(self):
        with suppress(ConnectionError, ssl.SSLEOFError):  # Clients exit with open connections.
            super().handle()

    def finish(self):
        super().finish()
        self.connection.close()

    def do_CONNECT(self):
        context = self.server.create_tls_context(self.path.rpartition(":")[0])
        self.send_response(200)
        self.end_headers()
        self.rfile.close()
        self.request = context.wrap_socket(self.connection, server_side=True)
        self.setup()
        self.origin = f"https://{self.path.removesuffix(':443')}"
        self.close_connection = False

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): ", ".join(self.headers.get_all(name)) for name in self.headers}
        url = self.origin + self.path
        request = Request(self.command, url, headers, json.loads(body) if body else None)
        self._write_response(self.server.respond(request))

    do_GET = do_POST

    def _write_response(self, response):
        if response.delivery is Delivery.CLOSED_BEFORE_HEADERS:
            self.close_connection = True
            return
        chunks = response.chunks
        self.send_response(response.status)
        self.send_header("content-type", response.content_type)
        self.send_header("transfer-encoding", "chunked")
        if response.delivery is Delivery.GZIP:
            self.send_header("content-encoding", "gzip")
            chunks = _compress_chunks(chunks)
        self.end_headers()
        if response.delivery is Delivery.CLOSED_IN_STREAM:
            chunks, self.close_connection = chunks[: len(chunks) // 2], True
        else:
            chunks = [*chunks, b""]
        for chunk in chunks:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))

    def log_message(self, *arguments):
        pass


def _compress_chunks(chunks):
    compressor = zlib.compressobj(wbits=zlib.MAX_WBITS | 16)
    for chunk in chunks:
        yield compressor.compress(chunk) + compressor.flush(zlib.Z_SYNC_FLUSH)
    yield compressor.flush()

"""A proxy that counts the bytes that a server sends to the browser.

DevTools reports WebSocket messages after decompression and without framing. A SOCKS proxy counts
every transport in the same way, and preserves the page's origin.
"""

import socket
import threading
from contextlib import suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit

NO_AUTHENTICATION = b"\x05\x00"
CONNECTED = b"\x05\x00\x00\x01" + bytes(6)


class ByteCountingProxy(ThreadingTCPServer):
    """A SOCKS5 proxy that connects only to the loopback server at `url`."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self, url: str) -> None:
        super().__init__(("127.0.0.1", 0), _ConnectionHandler)
        self.target = ("127.0.0.1", urlsplit(url).port)
        self.url = f"socks5://127.0.0.1:{self.server_address[1]}"
        self.chunk_sizes: list[int] = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    @property
    def kilobytes(self) -> float:
        return sum(self.chunk_sizes) / 1000

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _ConnectionHandler(StreamRequestHandler):
    server: ByteCountingProxy
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(OSError, IndexError):  # The browser may disconnect at any point.
            if self._read_destination() != self.server.target:
                return
            with socket.create_connection(self.server.target) as upstream:
                upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self.wfile.write(CONNECTED)
                threading.Thread(
                    target=self._forward_responses, args=[upstream], daemon=True
                ).start()
                while data := self.connection.recv(2**16):
                    upstream.sendall(data)
                upstream.shutdown(socket.SHUT_RDWR)

    def _read_destination(self) -> tuple[str, int]:
        read = self.rfile.read
        read(read(2)[1])  # Skip the browser's authentication methods.
        self.wfile.write(NO_AUTHENTICATION)
        host = read(read(5)[4])  # Chromium always sends the host as text.
        return host.decode(), int.from_bytes(read(2))

    def _forward_responses(self, upstream: socket.socket) -> None:
        with suppress(OSError):
            while data := upstream.recv(2**16):
                self.server.chunk_sizes.append(len(data))
                self.connection.sendall(data)
            self.connection.shutdown(socket.SHUT_RDWR)

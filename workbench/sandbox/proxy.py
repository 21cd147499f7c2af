"""The HTTP proxy that is a sandbox's only network access.

It authorizes each host before the DNS lookup and before connecting, and adds the user's credentials
to downloads from their package mirrors.
"""

import asyncio
import base64
import re
import select
import socket
import ssl
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address

import psutil
from yarl import URL

from runtime_manager.common.exceptions import ApplicationError, ToolDeniedError
from runtime_manager.common.http_client import get_proxy_url
from runtime_manager.common.server_address import get_listening_url
from workbench.sandbox.mirror_tls import MirrorCertificates
from workbench.sandbox.mirrors import HOST_MACHINE_NAME as HOST_MACHINE_NAME
from workbench.sandbox.mirrors import Mirror, find_mirrors

Address = IPv4Address | IPv6Address
HostAuthorizer = Callable[[str, bool], Awaitable[None]]
"""Takes a host and whether it is a private address. Raises ApplicationError to deny it."""
Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]

MAX_CONNECTIONS = 128
CONNECT_TIMEOUT_SECONDS = 20
CHUNK_BYTES = 2**18
_REPLACED_HEADERS = re.compile(rb"(proxy-[\w-]+|connection|keep-alive|host)\s*:", re.IGNORECASE)

# No other header of a command accompanies the user's credentials. One could override the method.
_DOWNLOAD_HEADERS = re.compile(
    rb"(accept(-encoding)?|user-agent|range|if-[a-z-]+|cache-control):[ -~]*", re.IGNORECASE
)


@dataclass(frozen=True)
class MirrorAccess:
    mirrors: Sequence[Mirror] = ()
    certificates: MirrorCertificates | None = None
    """None unless a mirror uses HTTPS."""


def load_mirror_access() -> MirrorAccess:
    mirrors = find_mirrors()
    hosts = {mirror.url.raw_host or "" for mirror in mirrors if mirror.url.scheme == "https"}
    return MirrorAccess(mirrors, MirrorCertificates(hosts) if hosts else None)


def format_host(host: str, port: int | None) -> str:
    """Return the host as approvals and rules name it. Without a port it means ports 80 and 443."""
    host = f"[{host}]" if ":" in host else host.lower().rstrip(".")
    return host if port in (None, 80, 443) else f"{host}:{port}"


def _parse_address(text: str) -> Address:
    address = ip_address(text.partition("%")[0])
    return getattr(address, "ipv4_mapped", None) or address


def _is_local_address(address: Address) -> bool:
    interface_addresses = (entry for entries in psutil.net_if_addrs().values() for entry in entries)
    local_addresses = (
        _parse_address(entry.address)
        for entry in interface_addresses
        if entry.family in (socket.AF_INET, socket.AF_INET6)
    )
    return address.is_loopback or address.is_unspecified or address in local_addresses


def _is_private_address(address: Address) -> bool:
    return (
        not address.is_global
        or address.is_multicast
        or address.is_reserved
        or _is_local_address(address)
    )


class SandboxProxy:
    def __init__(
        self, authorize_host: HostAuthorizer, mirror_access: MirrorAccess | None = None
    ) -> None:
        self._authorize_host = authorize_host
        self._mirror_access = mirror_access or MirrorAccess()
        self._connection_tasks: set[asyncio.Task[None]] = set()
        self._server: asyncio.Server | None = None

    async def serve(self, listener: socket.socket) -> None:
        self._server = await asyncio.start_server(self._accept_connection, sock=listener)

    def close(self) -> None:
        if self._server:
            self._server.close()
        for task in self._connection_tasks:
            task.cancel()

    def _accept_connection(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        if len(self._connection_tasks) >= MAX_CONNECTIONS:
            writer.close()
            return
        task = asyncio.create_task(self._handle_connection(reader, writer))
        self._connection_tasks.add(task)
        task.add_done_callback(self._connection_tasks.discard)

    async def _handle_connection(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        try:
            await self._relay_request(reader, writer)
        except ApplicationError as error:
            _write_response(writer, "403 Refused by Pilothouse", error.model_message)
        except ssl.SSLCertVerificationError as error:
            text = f"The certificate is not trusted: {error}. The user can set PILOTHOUSE_EXTRA_CA."
            _write_response(writer, "502 Bad Gateway", text)
        except ValueError, asyncio.LimitOverrunError, EOFError:
            _write_response(
                writer, "400 Bad Request", "This proxy takes http:// addresses and CONNECT."
            )
        except OSError as error:
            _write_response(writer, "502 Bad Gateway", f"The host cannot be reached: {error}")
        finally:
            writer.close()

    async def _relay_request(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        method, target, headers = await _read_request_head(reader)
        is_tunnel = method == "CONNECT"
        url = URL(f"https://{target}" if is_tunnel else target).with_user(None)
        if not re.fullmatch(r"[\w.:-]{1,253}", url.raw_host or "") or not url.port:
            raise ValueError(target)
        if not is_tunnel and url.scheme != "http":
            raise ValueError(target)

        async def authorize_for_client(host: str, is_private: bool) -> None:
            await self._authorize_host(host, is_private)
            # The model is told to rerun the command, so the request must not be sent now too.
            if _is_disconnected(writer):
                raise EOFError

        if any(mirror.has_origin(url) for mirror in self._mirror_access.mirrors):
            if is_tunnel:
                certificates = self._mirror_access.certificates
                assert certificates
                writer.write(b"HTTP/1.1 200 Connected\r\n\r\n")
                await writer.start_tls(certificates.server_context)
                method, target, headers = await _read_request_head(reader)
                if not target.startswith("/"):
                    raise ValueError(target)
                url = URL(f"{url.origin()}{target}", encoded=True)
            await self._relay_to_mirror(
                (reader, writer), method, url, headers, authorize_for_client
            )
            return
        (server_reader, server_writer), upstream_proxy = await self._connect_to_host(
            url, authorize_for_client
        )
        try:
            body_length = None
            if is_tunnel and not upstream_proxy:
                writer.write(b"HTTP/1.1 200 Connected\r\n\r\n")
            else:
                forwarded_headers = (
                    []
                    if is_tunnel
                    else [header for header in headers if not _REPLACED_HEADERS.match(header)]
                )
                server_writer.write(
                    _build_request_head(method, url, forwarded_headers, upstream_proxy)
                )
                # Forward one body only: an upstream proxy would send a second request to any host.
                if upstream_proxy and not is_tunnel:
                    body_length = _get_body_length(forwarded_headers)
            if is_tunnel and upstream_proxy:
                writer.write(response_head := await server_reader.readuntil(b"\r\n\r\n"))
                body_length = None if response_head.split()[1:2] == [b"200"] else 0
            upload_task = asyncio.create_task(_copy_stream(reader, server_writer, body_length))
            try:
                await _copy_stream(server_reader, writer)
            finally:
                upload_task.cancel()
        finally:
            server_writer.close()

    async def _relay_to_mirror(
        self,
        client: Streams,
        method: str,
        url: URL,
        headers: list[bytes],
        authorize_host: HostAuthorizer,
    ) -> None:
        """Relay one request to a mirror's host. Outside the mirror's path it has no credentials."""
        mirrors = [mirror for mirror in self._mirror_access.mirrors if mirror.contains_url(url)]
        headers = [header for header in headers if not _REPLACED_HEADERS.match(header)]
        if mirrors and method not in ("GET", "HEAD"):
            raise ToolDeniedError(
                "mirror_upload_denied",
                "A package mirror takes only GET and HEAD in the sandbox, not {method}. "
                "Use bash_outside_sandbox.",
                method=method,
            )
        mirrors.sort(key=lambda mirror: len(mirror.url.path), reverse=True)
        if authorization := next(filter(None, (each.authorization for each in mirrors)), ""):
            headers = list(filter(_DOWNLOAD_HEADERS.fullmatch, headers))
            headers.append(f"Authorization: {authorization}".encode())
        (server_reader, server_writer), upstream_proxy = await self._connect_to_host(
            url, authorize_host
        )
        # A second request on the connection would not be checked.
        max_body_bytes = 0 if mirrors else None
        try:
            if url.scheme == "https":
                assert self._mirror_access.certificates
                if upstream_proxy:
                    server_writer.write(_build_request_head("CONNECT", url, [], upstream_proxy))
                    if (await server_reader.readuntil(b"\r\n\r\n")).split()[1:2] != [b"200"]:
                        raise ConnectionError("the upstream proxy refused the tunnel")
                await server_writer.start_tls(
                    self._mirror_access.certificates.client_context,
                    server_hostname="localhost" if url.host == HOST_MACHINE_NAME else url.raw_host,
                )
                upstream_proxy = None
            elif upstream_proxy and not mirrors:
                max_body_bytes = _get_body_length(headers)
            server_writer.write(_build_request_head(method, url, headers, upstream_proxy))
            upload_task = asyncio.create_task(
                _copy_stream(client[0], server_writer, max_body_bytes)
            )
            try:
                await _copy_stream(server_reader, client[1])
            finally:
                upload_task.cancel()
        finally:
            server_writer.close()

    async def _connect_to_host(
        self, url: URL, authorize_host: HostAuthorizer
    ) -> tuple[Streams, URL | None]:
        """Connect to the address that was authorized, which prevents DNS rebinding."""
        host, port = url.raw_host or "", url.port or 0
        host = "127.0.0.1" if host == HOST_MACHINE_NAME else host
        try:
            addresses, is_hostname = [_parse_address(host)], False
        except ValueError:
            await authorize_host(format_host(host, port), False)
            addresses, is_hostname = await _resolve_host(host, port), True
        upstream_proxy = get_proxy_url(url.with_host(host))
        public_addresses = [address for address in addresses if not _is_private_address(address)]
        if addresses and not public_addresses:
            addresses = sorted(addresses, key=lambda address: address.version)[:1]
            if _is_local_address(addresses[0]) and port == await asyncio.to_thread(_get_panel_port):
                raise ToolDeniedError(
                    "panel_port_denied",
                    "That is the panel's own port, which commands cannot reach.",
                )
            await authorize_host(format_host(str(addresses[0]), port), True)
            upstream_proxy = None
        elif not is_hostname:
            await authorize_host(format_host(str(addresses[0]), port), False)
        if upstream_proxy:
            proxy_url = URL(upstream_proxy)
            use_tls = proxy_url.scheme == "https"
            streams = await _open_connection([proxy_url.host or ""], proxy_url.port or 0, use_tls)
            return streams, proxy_url
        return await _open_connection(list(map(str, public_addresses or addresses)), port), None


async def _read_request_head(reader: asyncio.StreamReader) -> tuple[str, str, list[bytes]]:
    """Return the method, the target and the header lines."""
    head = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), CONNECT_TIMEOUT_SECONDS)
    request_line, *headers = head.splitlines()[:-1]
    method, target, _ = request_line.decode("ascii").split(" ")
    return method, target, headers


def _get_panel_port() -> int | None:
    return URL(get_listening_url()).port


def _is_disconnected(client: asyncio.StreamWriter) -> bool:
    if client.is_closing():
        return True
    poll = select.poll()
    poll.register(client.get_extra_info("socket"), select.POLLRDHUP)
    return bool(poll.poll(0))


async def _resolve_host(host: str, port: int) -> list[Address]:
    # Behind an upstream proxy, only that proxy may be able to resolve external names.
    with suppress(socket.gaierror):
        entries = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
        return [_parse_address(str(entry[4][0])) for entry in entries]
    return []


async def _open_connection(hosts: list[str], port: int, use_tls: bool = False) -> Streams:
    ssl_context = await asyncio.to_thread(ssl.create_default_context) if use_tls else None
    last_error = OSError("its name was not found")
    for host in hosts:
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT_SECONDS):
                return await asyncio.open_connection(host, port, ssl=ssl_context)
        except OSError as error:
            last_error = error
    raise last_error


def _build_request_head(
    method: str, url: URL, headers: list[bytes], upstream_proxy: URL | None
) -> bytes:
    authority = f"{url.host_subcomponent}:{url.port}"
    target = authority if method == "CONNECT" else str(url) if upstream_proxy else url.raw_path_qs
    lines = [f"{method} {target} HTTP/1.1", f"Host: {url.host_port_subcomponent}"]
    lines += [] if method == "CONNECT" else ["Connection: close"]
    if upstream_proxy and upstream_proxy.user:
        credentials = f"{upstream_proxy.user}:{upstream_proxy.password or ''}"
        token = base64.b64encode(credentials.encode()).decode()
        lines.append(f"Proxy-Authorization: Basic {token}")
    return b"\r\n".join([*map(str.encode, lines), *headers, b"", b""])


def _get_body_length(headers: list[bytes]) -> int:
    pairs = [header.lower().partition(b":")[::2] for header in headers]
    length_headers = [
        (name, value)
        for name, value in pairs
        if name.strip() in (b"content-length", b"transfer-encoding")
    ]
    if len(length_headers) > 1:
        raise ValueError("Multiple Content-Length or Transfer-Encoding headers")
    return int(length_headers[0][1]) if length_headers else 0


async def _copy_stream(
    source: asyncio.StreamReader, sink: asyncio.StreamWriter, max_bytes: int | None = None
) -> None:
    with suppress(OSError):
        while chunk := await source.read(
            CHUNK_BYTES if max_bytes is None else max(0, min(max_bytes, CHUNK_BYTES))
        ):
            max_bytes = None if max_bytes is None else max_bytes - len(chunk)
            sink.write(chunk)
            await sink.drain()
        if max_bytes is None and sink.can_write_eof():
            sink.write_eof()


def _write_response(writer: asyncio.StreamWriter, status: str, text: str) -> None:
    head = f"HTTP/1.1 {status}\r\nContent-Type: text/plain; charset=utf-8\r\nConnection: close"
    if not writer.is_closing():
        writer.write(f"{head}\r\n\r\n{text}\n".encode())

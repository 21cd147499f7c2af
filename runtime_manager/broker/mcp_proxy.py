"""Forwards Pi's requests to HTTP MCP servers. Pi names a server, and has neither URL nor token."""

import asyncio
import errno
import socket
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from ipaddress import ip_address

import aiohttp
from aiohttp import web
from yarl import URL

from runtime_manager.broker.credentials import Credentials, StreamMasker
from runtime_manager.broker.mcp_servers import HttpMcpServer
from runtime_manager.common.exceptions import ApplicationError, UnavailableError
from runtime_manager.common.http_client import get_proxy_url, get_tls_context
from runtime_manager.common.server_address import get_listening_url, get_panel_url

# The relay sends every request as a POST, with the real method in this header.
METHOD_HEADER = "x-pilothouse-method"
CONNECT_TIMEOUT_SECONDS = 20
MAX_LINE_BYTES = 64 * 2**20
_FORWARDED_HEADERS = ("accept", "content-type", "last-event-id", "retry-after")


def _select_headers(headers: Mapping[str, str]) -> dict[str, str]:
    return {
        name.lower(): value
        for name, value in headers.items()
        if name.lower() in _FORWARDED_HEADERS or name.lower().startswith("mcp-")
    }


@dataclass
class _PanelAddress:
    """Denies connections to the panel. It checks resolved addresses, so DNS cannot bypass it."""

    port: int | None = field(default_factory=lambda: URL(get_listening_url()).port)
    public_url: URL = field(default_factory=lambda: URL(get_panel_url()))

    def create_socket(self, address_info: aiohttp.AddrInfoType) -> socket.socket:
        family, socket_type, protocol, _, address = address_info
        if address[1] == self.port and _is_local_address(family, str(address[0])):
            raise _build_panel_denial()
        return socket.socket(family, socket_type, protocol)


def _build_panel_denial() -> UnavailableError:
    return UnavailableError(
        "mcp_panel_port", "its URL is the panel's own address. Correct the URL."
    )


def _is_local_address(family: int, host: str) -> bool:
    address = ip_address(host)
    address = getattr(address, "ipv4_mapped", None) or address
    if address.is_loopback or address.is_unspecified:
        return True
    with socket.socket(family) as probe:
        try:
            probe.bind((host, 0))
        except OSError as error:
            return error.errno != errno.EADDRNOTAVAIL
    return True


class McpProxy:
    """Serves one Pi process, which can reach only `servers`."""

    def __init__(self, servers: Iterable[HttpMcpServer]) -> None:
        self._servers = {server.name: server for server in servers}
        self._client: aiohttp.ClientSession | None = None

    async def close(self) -> None:
        if self._client:
            await self._client.close()

    async def forward(self, request: web.Request) -> web.StreamResponse:
        server = self._servers.get(request.match_info["name"])
        method = request.headers.get(METHOD_HEADER, "")
        if not server or method not in ("GET", "POST", "DELETE"):
            return web.Response(status=403, text="Only trusted MCP servers can be reached.")
        url = URL(server.url)
        try:
            async with await self._send_request(server, method, request) as upstream:
                return await _copy_response(server, upstream, request)
        except ApplicationError as error:
            status, cause = 403, error.model_message
        except aiohttp.ClientSSLError:
            status = 403
            cause = (
                f"TLS with {url.host} failed. Check the URL's scheme, "
                "or name a private certificate authority in PILOTHOUSE_EXTRA_CA."
            )
        except aiohttp.ClientError, OSError:  # Their text can contain the URL's secrets.
            status = 502
            cause = f"{url.host}:{url.port} is unreachable. Start the server, or correct the URL."
        return web.Response(status=status, text=f"{server.name} is not connected: {cause}")

    async def _send_request(
        self, server: HttpMcpServer, method: str, request: web.Request
    ) -> aiohttp.ClientResponse:
        url, panel = URL(server.url), await asyncio.to_thread(_PanelAddress)
        if (url.host, url.port) == (panel.public_url.host, panel.public_url.port):
            raise _build_panel_denial()
        # No read timeout: an event stream can be idle, and Pi has a timeout for each call.
        self._client = self._client or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                ssl=get_tls_context(), socket_factory=panel.create_socket
            ),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_TIMEOUT_SECONDS),
        )
        body = await request.read()
        for _ in range(2):
            response = await self._client.request(
                method,
                url,
                data=body or None,
                headers=_select_headers(request.headers) | dict(server.headers),
                # An upstream proxy would resolve the host, which `create_socket` must check.
                proxy=None if url.port == panel.port else get_proxy_url(url),
                allow_redirects=False,
            )
            if response.status != 401 and not 300 <= response.status < 400:
                return response
            response.close()
            if response.status == 401:
                raise UnavailableError(
                    "mcp_unauthorized",
                    "{host} answered 401. Check the entry's Authorization header and its secret. "
                    "OAuth sign-in is not supported.",
                    host=url.host,
                )
            # Many servers redirect /mcp to /mcp/. No other redirect is followed.
            path = url.raw_path[:-1] if url.raw_path.endswith("/") else f"{url.raw_path}/"
            url = url.with_path(path, encoded=True, keep_query=True)
            if response.headers.get("location") not in (str(url), url.raw_path_qs):
                break
        raise UnavailableError(
            "mcp_redirect",
            "{host} redirects to another URL. If you trust that URL, put it in the entry.",
            host=url.host,
        )


async def _copy_response(
    server: HttpMcpServer, upstream: aiohttp.ClientResponse, request: web.Request
) -> web.StreamResponse:
    # `is_failure` masks every value, and not only those that look generated.
    secrets = {str(index): secret for index, secret in enumerate(server.secrets)}
    masker = StreamMasker(Credentials(headers=secrets), is_failure=True)
    headers = {
        name: masker.mask(value.encode(errors="replace")).decode()
        for name, value in _select_headers(upstream.headers).items()
    }
    response = web.StreamResponse(status=upstream.status, headers=headers)
    try:
        await response.prepare(request)
        async for chunk in upstream.content.iter_any():
            await response.write(masker.feed(chunk))
            if len(masker.pending) > MAX_LINE_BYTES:
                break
        else:
            await response.write(masker.flush())
            return response
    except aiohttp.ClientError, OSError:
        pass
    if request.transport:  # A normal end of stream would present a truncated body as complete.
        request.transport.close()
    return response

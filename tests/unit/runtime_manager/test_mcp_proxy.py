"""The broker's handling of an HTTP MCP server's redirects, errors and echoed secrets."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp import test_utils, web

from runtime_manager.broker.mcp_proxy import METHOD_HEADER, McpProxy
from runtime_manager.broker.mcp_servers import HttpMcpServer
from runtime_manager.common.server_address import save_listening_address

TOKEN = "CANARY-mcp-token"


async def send_through_proxy(path, name="docs", is_panel=False):
    """Return the response's text, and the paths that the server was asked for."""
    requested_paths = []

    async def handle_request(request):
        requested_paths.append(request.path)
        if location := {"/slash": "/slash/", "/moved": "/other"}.get(request.path):
            return web.Response(status=307, headers={"location": location})
        status = 401 if request.path == "/denied" else 200
        return web.Response(status=status, text=f"echo {request.headers['authorization']}")

    async with test_utils.RawTestServer(handle_request) as upstream:
        if is_panel:
            save_listening_address("127.0.0.1", upstream.port)
        url = f"http://localhost:{upstream.port}{path}"
        proxy = McpProxy([HttpMcpServer("docs", url, {"authorization": TOKEN}, (TOKEN,))])
        app = web.Application()
        app.router.add_post("/{name}", proxy.forward)
        app.on_cleanup.append(lambda _: proxy.close())
        async with test_utils.TestClient(test_utils.TestServer(app)) as client:
            response = await client.post(f"/{name}", headers={METHOD_HEADER: "POST"})
            return await response.text(), requested_paths


@pytest.mark.parametrize(
    ("arguments", "expected_text", "expected_paths"),
    [
        ({"path": "/slash"}, "echo [redacted]", ["/slash", "/slash/"]),
        ({"path": "/moved"}, "redirects to another URL", ["/moved"]),
        ({"path": "/denied"}, "Check the entry's Authorization header", ["/denied"]),
        ({"path": "/mcp", "name": "other"}, "Only trusted MCP servers", []),
        ({"path": "/mcp", "is_panel": True}, "the panel's own address", []),
    ],
)
def test_proxy_reaches_only_the_trusted_url(
    configure, tmp_path, arguments, expected_text, expected_paths
):
    configure(data_dir=tmp_path)
    with ThreadPoolExecutor() as executor:  # Playwright's loop can be running in this thread.
        text, paths = executor.submit(asyncio.run, send_through_proxy(**arguments)).result()
    assert expected_text in text
    assert paths == expected_paths

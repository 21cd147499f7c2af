"""Provider failures, as the connection test and a session report them."""

import asyncio
import socket
import ssl
from datetime import UTC, datetime, timedelta

import pytest
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tests.support.model import KEY, Model, Server
from tests.support.panel import Panel
from tests.support.tab import extract_visible_text
from tests.support.waiting import wait_until

EXPECTED_MESSAGES = {
    "401": "did not accept the key (401). Check the channel's key. It said: No [redacted]",
    "402": "The account at 127.0.0.1 has too little credit (402).",
    "403": "127.0.0.1 denied access (403).",
    "404": "/404/chat/completions (404). Check the base URL, which often ends in /v1",
    "429": "127.0.0.1 is limiting requests (429).",
    "503": "127.0.0.1 has a fault on its side (503).",
    "tls": "The TLS certificate of 127.0.0.1 is not trusted.",
    "dns": "The name provider.invalid was not found in DNS.",
    "refusal": "refused the connection or cannot be reached.",
    "silence": "stayed silent. Check the server, or raise PILOTHOUSE_PROVIDER_TIMEOUT_SECONDS",
    "stall": "accepted the request and then stayed silent.",
    "page": "This address returned a web page",
    "redirect": "and the key is not sent to another address.",
}
NOT_RETRIED = ("401", "402", "403", "404", "redirect")


def create_self_signed_context(file):
    key, now = Ed25519PrivateKey.generate(), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=test")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + timedelta(1))
    pem, key_format = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    private_key_pem = key.private_bytes(pem, key_format, serialization.NoEncryption())
    file.write_bytes(private_key_pem + builder.sign(key, None).public_bytes(pem))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(file)
    return context


@pytest.fixture(scope="module")
def redirect_target():
    server = Model()
    yield server
    server.close()


@pytest.fixture(scope="module")
def panel(tmp_path_factory, redirect_target):
    """A panel with one channel per key of EXPECTED_MESSAGES."""

    async def send_failure(request):
        if request.method == "GET":
            raise web.HTTPNotFound
        match kind := request.path.split("/")[1]:
            case "silence":
                await asyncio.Event().wait()
            case "stall":
                partial_response = web.StreamResponse()
                await partial_response.prepare(request)
                await partial_response.write(
                    b'data: {"choices": [{"delta": {"content": "Half"}}]}\n\n'
                )
                await asyncio.Event().wait()
            case "page":
                return web.Response(text="<h1>Welcome</h1>", content_type="text/html")
            case "redirect":
                raise web.HTTPTemporaryRedirect(f"{redirect_target.url}/chat/completions")
        return web.json_response({"error": {"message": f"No {KEY}"}}, status=int(kind))

    directory = tmp_path_factory.mktemp("panel")
    http_server, https_server = (
        Server(send_failure),
        Server(send_failure, create_self_signed_context(directory / "server.pem")),
    )
    panel = Panel(directory, provider_timeout_seconds=2)
    panel.env["no_proxy"] = "*"  # A proxy would resolve the host name itself.
    with socket.socket() as unlistened_socket:
        unlistened_socket.bind(
            ("127.0.0.1", 0)
        )  # Bound without listen(), so connections are refused.
        urls = {
            "tls": https_server.origin,
            "dns": "http://provider.invalid/v1",
            "refusal": f"http://127.0.0.1:{unlistened_socket.getsockname()[1]}/v1",
        }
        try:
            panel.start().sign_in()
            for name in EXPECTED_MESSAGES:
                url = urls.get(name, f"{http_server.origin}/{name}")
                panel.add_channel(url, name, action="save")
            assert panel.post("/channels/sync/").is_success
            yield panel
        finally:
            for resource in (panel, http_server, https_server):
                resource.close()
    assert "Traceback" not in panel.log.read_text()


@pytest.mark.parametrize("name", EXPECTED_MESSAGES)
def test_connection_test_and_session_report_the_cause(panel, redirect_target, project, name):
    tab = panel.open_session(project, model=f"{name}/alpha")
    assert tab.send("Hello") is None

    assert panel.post(f"/channels/{name}/test/").is_success
    page = panel.get("/channels/").text
    card = extract_visible_text(
        page.partition(f'id="channel-{name}"')[2].partition("</section>")[0]
    )
    assert "Synced Test failed" in card
    assert EXPECTED_MESSAGES[name] in card

    if name in NOT_RETRIED:
        assert (tab.wait_until_idle().status, tab.text.count(EXPECTED_MESSAGES[name])) == (
            "failed",
            1,
        )
        assert f'href="/channels/#channel-{name}"' in panel.get(tab.path).text
    else:
        wait_until(lambda: "Attempt 1 failed" in str(tab.operations))
        assert EXPECTED_MESSAGES[name] in extract_visible_text(str(tab.operations)).replace(
            "\\'", "'"
        )
        tab.post("stop")
        tab.wait_until_idle()
    session_page = panel.get(tab.path).text
    assert KEY not in page + session_page + tab.history.read_text()
    assert redirect_target.requests == []

"""Authentication, origin checks, security headers and startup errors."""

import re
import socket
import time
import uuid

import httpx
import pytest
from django.urls import URLResolver, get_resolver
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.support.accounts import PASSWORD, attempt_sign_in
from tests.support.waiting import DEFAULT_TIMEOUT_SECONDS, wait_until
from workbench.web.consumers import HEARTBEAT_INTERVAL_SECONDS, MAX_FRAMES_IN_FLIGHT


def iterate_routes(patterns=None, prefix="/"):
    for pattern in patterns or get_resolver().url_patterns:
        if isinstance(pattern, URLResolver):
            yield from iterate_routes(pattern.url_patterns, prefix + str(pattern.pattern))
        else:
            route = re.sub(r"<uuid:\w+>", str(uuid.uuid4()), prefix + str(pattern.pattern))
            yield re.sub(r"<[\w:]+>", "1", route)


def get_handshake_status(panel, origin, signed_in=True):
    cookies = "; ".join(f"{k}={v}" for k, v in panel.http.cookies.items() if signed_in)
    url = f"{panel.url.replace('http', 'ws')}/ws"
    try:
        with connect(url, origin=origin, additional_headers={"Cookie": cookies}, proxy=None):
            return 101
    except InvalidStatus as error:
        return error.response.status_code


def test_every_page_requires_sign_in(panel):
    pages = [route for route in iterate_routes() if not route.startswith("/api/")]
    responses = {route: httpx.get(panel.url + route) for route in pages}
    public = {
        route
        for route, response in responses.items()
        if not response.headers.get("location", "").startswith("/sign-in/")
    }
    assert len(pages) > 20
    assert public == {"/healthz", "/sign-in/", "/service-worker.js", "/manifest.json", "/metrics"}
    assert responses["/metrics"].status_code == 401


def test_api_rejects_cookies_and_pages_reject_tokens(panel):
    api_routes = [route for route in iterate_routes() if route.startswith("/api/")]
    public = {route for route in api_routes if panel.get(route).status_code not in (401, 404, 405)}
    assert len(api_routes) > 20
    assert public == {"/api/v1/docs", "/api/v1/openapi.json"}
    assert all(httpx.get(panel.url + route).is_success for route in public)
    assert (
        panel.open_api_client()
        .get(f"{panel.url}/tokens/")
        .headers["location"]
        .startswith("/sign-in/")
    )


def test_websocket_requires_sign_in_and_the_exact_origin(panel):
    assert get_handshake_status(panel, panel.url) == 101
    assert get_handshake_status(panel, panel.url, signed_in=False) == 403
    invalid_origins = [None, "null", "http://127.0.0.1:1", panel.url.replace("http", "https")]
    assert [get_handshake_status(panel, origin) for origin in invalid_origins] == [403] * 4


def test_csp_allows_no_inline_or_external_source(panel):
    policy = panel.get("/setup/").headers["content-security-policy"]
    assert "default-src 'none'" in policy
    policy = policy.replace("img-src 'self' data:", "")  # An image can run and load nothing.
    assert {source for directive in policy.split(";") for source in directive.split()[1:]} == {
        "'none'",
        "'self'",
    }


def test_unknown_host_error_names_the_setting(panel):
    response = httpx.get(f"{panel.url}/sign-in/", headers={"Host": "panel.example"})
    assert response.status_code == 400
    assert "PILOTHOUSE_PUBLIC_URL" in response.text


def test_data_directory_and_keys_have_owner_only_permissions(panel):
    assert panel.data_directory.stat().st_mode & 0o777 == 0o700
    assert {key.stat().st_mode & 0o777 for key in panel.data_directory.glob("secrets/*.key")} == {
        0o600
    }


def test_second_panel_on_the_same_data_directory_is_rejected(panel):
    second = panel.run_cli("serve", "--port", "0", check=False)
    assert second.returncode == 1
    assert f"already running on {panel.data_directory}, at {panel.url}" in second.stderr


def test_port_in_use_error_is_one_line(create_panel):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        result = create_panel().run_cli("serve", "--port", listener.getsockname()[1], check=False)
    assert result.returncode == 1
    assert re.fullmatch(r"Error: Cannot listen on .*in use.*--port\.\n", result.stderr)


@pytest.mark.parametrize("setting", ["max_workers", "public_url", "extra_ca"])
def test_invalid_setting_error_names_the_setting(create_panel, setting):
    result = create_panel(**{setting: "nonsense"}).run_cli("login-link", check=False)
    assert result.returncode == 1
    assert result.stderr.startswith(f"Error: PILOTHOUSE_{setting.upper()} is not valid")


def test_failed_sign_ins_are_throttled_and_a_login_link_still_works(start_panel):
    panel = start_panel()  # The lockout must not affect other tests.
    panel.post("/password/", new_password1=PASSWORD, new_password2=PASSWORD)
    assert attempt_sign_in(panel, PASSWORD) == 302
    assert [attempt_sign_in(panel, "guess") for _ in range(5)] == [200] * 4 + [429]
    assert attempt_sign_in(panel, PASSWORD) == 429
    link = panel.run_cli("login-link").stdout.strip()
    assert httpx.get(link).headers["location"] == "/"
    assert httpx.get(link).headers["location"] == "/sign-in/"


def test_sign_out_rejects_a_prompt_and_then_closes_the_websocket(start_panel, project):
    panel = start_panel()
    tab = panel.open_session(project)
    with tab.open_socket() as lagging_socket:
        for _ in range(MAX_FRAMES_IN_FLIGHT):  # Unacknowledged frames delay the next heartbeat.
            lagging_socket.send('{"type": "resync"}')
            lagging_socket.recv(DEFAULT_TIMEOUT_SECONDS)
        panel.post("/sign-out/")
        wait_until(lambda: tab.socket.close_code == 4401)
        time.sleep(HEARTBEAT_INTERVAL_SECONDS)
        lagging_socket.send('{"type": "prompt", "id": "late", "text": "Hello"}')
        lagging_socket.send('{"type": "ack"}')
        assert "You are signed out" in lagging_socket.recv(DEFAULT_TIMEOUT_SECONDS)
        wait_until(lambda: lagging_socket.close_code == 4401)
    assert tab.query_rows("prompt") == []

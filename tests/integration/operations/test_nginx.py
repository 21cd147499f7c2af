"""The panel behind a real nginx, with deploy/nginx.conf, TLS and a path prefix."""

import shutil
import socket
import ssl
import subprocess
from contextlib import closing, suppress
from urllib.parse import urlsplit

import httpx
import pytest
import trustme
from httpx_sse import connect_sse
from playwright.sync_api import expect

from tests.support.browser import send_message, wait_until_idle
from tests.support.model import KEY, build_edit_call, build_slow_reply
from tests.support.panel import Panel
from tests.support.runtime import REPOSITORY_ROOT
from tests.support.waiting import wait_until

NGINX = shutil.which("nginx") or "/usr/sbin/nginx"
PASSWORD = "tide tables at dawn"
CERTIFICATE_AUTHORITY = trustme.CA()
SSL_CONTEXT = ssl.create_default_context()
CERTIFICATE_AUTHORITY.configure_trust(SSL_CONTEXT)
NGINX_CONFIG_TEMPLATE = """
daemon off; master_process off; pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t;
    uwsgi_temp_path t; scgi_temp_path t;
    server {
        listen 127.0.0.1:%d ssl;
        ssl_certificate site.pem; ssl_certificate_key site.pem;
        %s
    }
}
"""


@pytest.fixture
def proxied_panel(tmp_path_factory):
    """One panel per test, because each test depends on the initial sign-in state."""
    directory = tmp_path_factory.mktemp("nginx")
    # Reserve the port until nginx starts.
    reserved_socket = socket.create_server(("127.0.0.1", 0))
    port = reserved_socket.getsockname()[1]
    with closing(Panel(directory, public_url=f"https://localhost:{port}/pilothouse")) as panel:
        panel.start().public_url = panel.env["PILOTHOUSE_PUBLIC_URL"]
        location = (
            (REPOSITORY_ROOT / "deploy/nginx.conf").read_text().replace(":8314", f":{panel.port}")
        )
        (directory / "nginx.conf").write_text(NGINX_CONFIG_TEMPLATE % (port, location))
        certificate = CERTIFICATE_AUTHORITY.issue_cert("localhost", "127.0.0.1")
        certificate.private_key_and_cert_chain_pem.write_to_path(directory / "site.pem")
        reserved_socket.close()

        def get_health_response():
            assert nginx.poll() is None
            with suppress(httpx.ConnectError):
                return httpx.get(f"{panel.public_url}/healthz", verify=SSL_CONTEXT, trust_env=False)

        with subprocess.Popen(
            [NGINX, "-p", directory, "-c", "nginx.conf", "-e", "stderr"]
        ) as nginx:
            try:
                assert wait_until(get_health_response).text == "ok\n"
                yield panel
            finally:
                nginx.terminate()
    assert "Traceback" not in panel.log.read_text()


@pytest.fixture
def browser_context_args(browser_context_args):
    return browser_context_args | {"ignore_https_errors": True}


def test_pages_and_api_work_with_only_public_url_set(page, proxied_panel, model, project):
    public_url, unexpected_urls = proxied_panel.public_url, []
    page.on(
        "response", lambda response: response.status >= 400 and unexpected_urls.append(response.url)
    )
    page.on(
        "request",
        lambda request: request.url.startswith(public_url) or unexpected_urls.append(request.url),
    )
    arguments = ("--api", "openai-completions", "--base-url", model.url, "--model", "alpha")
    proxied_panel.run_cli("channel", "add", "mock", *arguments, input=KEY)

    page.goto(proxied_panel.link)
    page.get_by_label("New password", exact=True).fill(PASSWORD)
    page.get_by_label("New password confirmation").fill(PASSWORD)
    page.get_by_role("button", name="Save password").click()
    page.get_by_role("button", name="Sign out").click()
    page.goto(f"{public_url}/channels/")
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_role("button", name="Sign in").click()
    page.get_by_role("button", name="Sync").click()
    expect(page.get_by_text("Pi has 1 model")).to_be_visible()
    assert {(cookie["secure"], cookie["path"]) for cookie in page.context.cookies()} == {
        (True, "/pilothouse/")
    }

    (project / "notes.md").write_text("# Old\n")
    page.goto(f"{public_url}/projects/")
    page.get_by_label("Project folder").fill(str(project))
    page.get_by_role("button", name="Start a session here").click()
    page.get_by_label("Mode", exact=True).select_option("ask")
    expect(page.locator("#status")).to_have_attribute("data-mode", "ask")
    send_message(
        page, model.add_script(build_edit_call("notes.md", "Old", "New"), "See `notes.md`.")
    )
    page.get_by_role("button", name="Allow", exact=True).click()
    page.get_by_label("Receipt").get_by_role("button", name="Review").click()
    expect(page.locator("#pane .diff .added")).to_contain_text("New")
    wait_until_idle(page)
    page.locator(".reply").get_by_role("link", name="notes.md").click()
    expect(page.locator("#pane").get_by_role("heading", name="New")).to_be_visible()
    assert (project / "notes.md").read_text() == "# New\n"

    # nginx does not buffer: an unfinished reply streams to both the page and the API.
    token = proxied_panel.run_cli("token", "create", "program", "--all-projects").stdout.strip()
    session = f"{public_url}/api/v1{page.url.removeprefix(public_url).partition('?')[0]}"
    headers = {"Authorization": f"Bearer {token}"}
    with httpx.Client(verify=SSL_CONTEXT, trust_env=False, headers=headers, timeout=20) as api:
        with connect_sse(api, "GET", f"{session}events") as source:
            events = source.iter_sse()
            assert next(events).event == "snapshot"
            prompt = {"id": "one", "text": model.add_script(build_slow_reply(5000))}
            assert api.post(f"{session}prompts", json=prompt).status_code == 202
            assert any("word" in event.data for event in events)
        expect(page.locator(".reply").last).to_contain_text("word020")
        page.get_by_role("button", name="Stop").click()
        wait_until_idle(page)
        assert "pilothouse_workers 1.0" in api.get(f"{public_url}/metrics").text
        assert api.get(f"{public_url}/api/v1/nothing").json()["error"]["code"] == "not_found"

    # Every link on the menu's pages has the path prefix.
    link_script = """nodes => nodes.flatMap(node => ["href", "action", "src", "hx-get", "hx-post"]
        .map(name => node.getAttribute(name)).filter(value => value?.startsWith("/")))"""
    for path in ("", "history/", "usage/", "audit/", "profiles/", "inbox/", "runtime/", "tokens/"):
        page.goto(f"{public_url}/{path}")
        targets = page.locator("*").evaluate_all(link_script)
        assert {target.split("/")[1] for target in targets} == {"pilothouse"}

    page.goto(f"{public_url}/api/v1/docs")
    page.get_by_role("button", name="Authorize").click()
    page.locator(".modal-ux input").fill(token)
    page.get_by_role("button", name="Apply credentials").click()
    page.locator(".modal-ux .btn-done").click()
    route = page.locator(".opblock[id$=list_sessions]")
    route.locator(".opblock-summary-control").click()
    route.get_by_role("button", name="Try it out").click()
    route.get_by_role("button", name="Execute").click()
    expect(route.locator(".live-responses-table")).to_contain_text(str(project))
    assert [url for url in unexpected_urls if not url.startswith("data:")] == []


def test_wrong_origin_error_names_the_setting(page, proxied_panel):
    page.goto(proxied_panel.run_cli("login-link").stdout.strip().replace("localhost", "127.0.0.1"))
    page.goto(f"https://127.0.0.1:{urlsplit(proxied_panel.public_url).port}/pilothouse/projects/")
    expect(page.locator("#offline")).to_contain_text("PILOTHOUSE_PUBLIC_URL")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_text("Set PILOTHOUSE_PUBLIC_URL")).to_be_visible()

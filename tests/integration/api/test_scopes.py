"""Authorization of every OpenAPI route, with each token scope and without a token."""

import json
import re
import uuid

import httpx
import pytest

from tests.support.panel import Panel

GRANTED_SCOPES = {
    "read": {"read"},
    "prompt": {"prompt"},
    "approve": {"read", "approve"},
    "admin": {"read", "prompt", "approve", "admin"},
}


@pytest.fixture(scope="module")
def panel(tmp_path_factory):
    """A panel without a runtime or a channel, so authorized requests have no side effects."""
    unconfigured_panel = Panel(tmp_path_factory.mktemp("panel"), runtime=False)
    (unconfigured_panel.data_directory / "runtime").mkdir(parents=True)
    (unconfigured_panel.data_directory / "runtime/state.json").write_text(
        json.dumps({"uninstalled": True})
    )
    try:
        yield unconfigured_panel.start().sign_in()
    finally:
        unconfigured_panel.close()
    assert "Traceback" not in unconfigured_panel.log.read_text()


@pytest.fixture(scope="module")
def routes(panel):
    """Map each (method, path) to its required scope."""
    paths = panel.get("/api/v1/openapi.json").json()["paths"]
    scopes = {
        (method.upper(), path): operation["x-scope"]
        for path, operations in paths.items()
        for method, operation in operations.items()
    }
    assert len(scopes) > 30
    return scopes


def request_all_routes(panel, routes, headers):
    responses = {}
    with httpx.Client(base_url=panel.url, headers=headers, timeout=60) as client:
        for method, path in routes:
            url = re.sub(r"\{\w+\}", "1", path.replace("{session_id}", str(uuid.uuid4())))
            # Every route rejects this body, so nothing is installed or saved.
            responses[method, path] = response = client.request(method, url, content="{")
            assert response.status_code < 500, (method, path)
            assert response.is_success or set(response.json()["error"]) == {"code", "message"}
    return {route: response.status_code for route, response in responses.items()}


@pytest.mark.parametrize("scope", GRANTED_SCOPES)
def test_scope_grants_only_its_routes(panel, routes, scope):
    statuses = request_all_routes(
        panel, routes, {"Authorization": f"Bearer {panel.create_token(scope)}"}
    )
    denied = {route: status for route, status in statuses.items() if status in (401, 403)}
    assert denied == {route: 403 for route in routes if routes[route] not in GRANTED_SCOPES[scope]}


@pytest.mark.parametrize("header", [None, "Bearer", "Bearer pht_unknown", "Basic YTpi"])
def test_every_route_rejects_a_missing_or_invalid_token(panel, routes, header):
    assert set(
        request_all_routes(panel, routes, {"Authorization": header} if header else {}).values()
    ) == {401}


def test_write_routes_require_the_expected_scopes(routes):
    read_routes = [route for route, scope in routes.items() if scope == "read"]
    assert {method for method, path in read_routes if not path.endswith("/rules/check")} == {"GET"}
    write_scopes = {path: scope for (method, path), scope in routes.items() if method != "GET"}
    for pattern, scope in (
        ("approvals|dialogs|undo|rules$", "approve"),
        ("profiles|channels|models|runtime", "admin"),
    ):
        assert {write_scopes[path] for path in write_scopes if re.search(pattern, path)} == {scope}


def test_token_is_shown_once_and_stored_as_a_digest(panel):
    secret = panel.run_cli("token", "create", "crm").stdout.removesuffix("\n")
    assert re.fullmatch(r"pht_[\w-]{43}", secret)
    assert "crm: read, prompt\n" in panel.run_cli("token", "list").stdout
    assert secret not in str(panel.query("SELECT * FROM accounts_token"))
    assert secret not in panel.get("/tokens/").text
    headers, url = {"Authorization": f"Bearer {secret}"}, f"{panel.url}/api/v1/sessions"
    assert httpx.get(url, headers=headers).json() == {"items": [], "next": None}
    panel.run_cli("token", "revoke", "crm")
    assert httpx.get(url, headers=headers).status_code == 401

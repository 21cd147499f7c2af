"""Network access from the sandbox. Every server is started by the tests, on loopback."""

import io
import json
import tarfile

import pytest
from aiohttp import web

from tests.support.commands import run_tool_calls
from tests.support.model import Server, build_bash_call
from tests.support.waiting import wait_until

# The leading hyphen makes the resolver fail without a DNS query.
EXTERNAL_HOST = "-index.invalid"


def build_package_tarball():
    manifest = json.dumps({"name": "tiny", "version": "1.0.0"}).encode()
    entry, buffer = tarfile.TarInfo("package/package.json"), io.BytesIO()
    entry.size = len(manifest)
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        archive.addfile(entry, io.BytesIO(manifest))
    return buffer.getvalue()


@pytest.fixture
def server():
    async def handle_request(request):
        registry.requests.append(request)
        if request.path == "/tiny":
            dist = {"tarball": f"http://{request.host}/tiny.tgz"}
            versions = {"1.0.0": {"name": "tiny", "version": "1.0.0", "dist": dist}}
            return web.json_response({"name": "tiny", "versions": versions})
        if request.path == "/tiny.tgz":
            return web.Response(body=build_package_tarball())
        return web.Response(text=f"served {await request.text()}")

    registry = Server(handle_request)
    registry.requests, registry.address = [], f"127.0.0.1:{registry.port}"
    registry.sandbox_url = f"http://host.internal:{registry.port}"
    yield registry
    registry.close()


@pytest.fixture(scope="module")
def tabs(panel, model, tmp_path_factory):
    """Two sessions of one project. Rules include the port, which differs for each test."""
    project = tmp_path_factory.mktemp("project")
    first_tab = panel.open_session(project, mode="auto")
    run_tool_calls(model, first_tab, "true")
    return first_tab, panel.open_session(project, mode="auto")


def list_host_approvals(tab, server):
    condition = f"kind = 'host' AND target LIKE '%:{server.port}' AND decided_by NOT LIKE '%rule%'"
    return tab.query_rows("approval", condition)


@pytest.mark.parametrize(
    ("decision", "expected_approval_counts", "expected_request_count"),
    [("allow", [2, 1], 6), ("session", [1, 1], 6), ("project", [1, 0], 6), ("deny", [2, 1], 0)],
)
def test_host_decision_applies_to_its_scope(
    tabs, model, server, decision, expected_approval_counts, expected_request_count
):
    for tab in (tabs[0], *tabs):
        result = run_tool_calls(
            model,
            tab,
            f"curl -s {server.sandbox_url}; curl -sp {server.sandbox_url}",
            decision=decision,
        )
        assert ("served" if expected_request_count else "was not reached") in result
    assert [len(list_host_approvals(tab, server)) for tab in tabs] == expected_approval_counts
    assert len(server.requests) == expected_request_count


def test_approval_after_the_command_exited_applies_to_the_next_command(tabs, model, server, panel):
    tab, post_command = tabs[0], f"curl -s -d order {server.sandbox_url}"
    cancelled_command = f"{post_command} & until [ -e cancel ]; do sleep 0.02; done; kill $!; wait"
    prompt = model.add_script(build_bash_call(cancelled_command), build_bash_call(post_command))
    tab.send(prompt)
    approval = tab.wait_for_approval()
    open(f"{approval['project']}/cancel", "w").close()
    wait_until(lambda: tab.query_rows("approval", "kind = 'command'")[-1]["outcome"])
    tab.decide_approval("allow", approval)
    tab.wait_until_idle()
    first_result, second_result = model.get_tool_results(prompt)
    assert "Run it again" in first_result and "served order" in second_result
    assert len(server.requests) == 1


def test_allowed_hostname_does_not_grant_loopback_access(tabs, model, server, panel):
    tab, name = tabs[0], f"localhost:{server.port}"
    panel.post(f"/projects/{tab.session_row['project_id']}/rules/", rule="allow host", pattern=name)
    assert "was not reached" in run_tool_calls(
        model, tab, f"curl -s --noproxy '' {name}", decision="deny"
    )
    assert [
        (approval["target"], approval["risk"]) for approval in list_host_approvals(tab, server)
    ] == [(server.address, "private")]
    assert server.requests == []


def test_package_is_installed_from_a_local_registry(tabs, model, server):
    install_command = (
        f"npm install tiny --registry {server.sandbox_url} --no-audit --no-update-notifier"
    )
    result = run_tool_calls(
        model, tabs[0], f"{install_command} && ls node_modules ~/.npm", decision="allow"
    )
    assert "tiny" in result and "_cacache" in result
    assert len(list_host_approvals(tabs[0], server)) == 1


def test_requests_are_forwarded_through_the_configured_proxy(start_panel, model, server, project):
    panel = start_panel(proxy=f"http://ada:fake@{server.address}")
    tab, fetch_command = (
        panel.open_session(project, mode="auto"),
        f"curl -s -d body http://{EXTERNAL_HOST}/x; env",
    )
    assert "was not reached" in run_tool_calls(model, tab, fetch_command, decision="deny")
    assert server.requests == []
    result = run_tool_calls(model, tab, fetch_command, decision="allow")
    assert "served body" in result and "ada:fake" not in result
    (request,) = server.requests
    assert request.raw_path == f"http://{EXTERNAL_HOST}/x"
    assert request.headers["Proxy-Authorization"] == "Basic YWRhOmZha2U="

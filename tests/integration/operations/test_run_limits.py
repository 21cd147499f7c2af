"""Limits on input from an agent, a command or a provider, enforced under a memory cap."""

import pytest
from aiohttp import web

from tests.support.commands import run_tool_calls
from tests.support.memory import MB, cap_memory
from tests.support.model import build_bash_call, build_call
from tests.support.profiles import load_profile, start_profile_session
from tests.support.waiting import wait_until
from workbench.shell.client import PROXY_PORT

PROFILE = """
name = "capped"
tools = ["bash", "write"]
commands.say = { run = ["echo"], description = "Says.", read = ["x"] }
"""
# A host name with a leading hyphen is invalid, so it is never sent to a DNS server.
PROXY_CLIENT_SCRIPT = f"""
import select, socket
port = {PROXY_PORT}
def request_host(number, domain):
    proxy = socket.create_connection(("127.0.0.1", port))
    proxy.sendall(b"CONNECT -%d.%s:443 HTTP/1.1\\r\\n\\r\\n" % (number, domain))
    return proxy
"""


@pytest.fixture(scope="module")
def tab(panel, model, tmp_path_factory):
    directory, project = tmp_path_factory.mktemp("profile"), tmp_path_factory.mktemp("project")
    (directory / "profile.toml").write_text(PROFILE)
    load_profile(panel, directory)
    tab = start_profile_session(panel, "capped", project=str(project))
    assert tab.post("change", mode="auto").is_success
    run_tool_calls(model, tab, "true")  # Pi and the shell would inherit the cap.
    cap_memory(panel)
    return tab


def build_python_command(code):
    return f"python3 - <<'END'\n{PROXY_CLIENT_SCRIPT}{code}\nEND"


def test_oversized_file_is_not_overwritten(tab, model):
    result = run_tool_calls(
        model, tab, "truncate -s 400M huge", build_call("write", path="huge", content="x")
    )
    assert "up to 20 MB" in result
    assert run_tool_calls(model, tab, "stat -c %s huge; rm huge").startswith(str(400 * MB))


def test_oversized_output_is_truncated(tab, model):
    result = run_tool_calls(model, tab, "yes")
    assert "more than 256 MB" in result and len(result) < 46_000


def test_connections_over_the_limit_are_closed(tab, model):
    code = """
connections = [socket.create_connection(("127.0.0.1", port)) for _ in range(140)]
connections[-1].recv(1)
print(len(connections) - len(select.select(connections, [], [], 0)[0]), "open")
"""
    assert run_tool_calls(model, tab, build_python_command(code)).strip() == "128 open"


def test_at_most_eight_host_approvals_are_pending(tab, model):
    code = "[proxy.recv(999) for proxy in [request_host(n, b'ask.invalid') for n in range(12)]]"
    initial_count = len(tab.query_rows("approval", "kind = 'host'"))
    tab.send(model.add_script(build_bash_call(build_python_command(code))))
    wait_until(lambda: len(tab.list_pending_approvals()) == 8)
    tab.wait_until_idle("deny")
    assert len(tab.query_rows("approval", "kind = 'host'")) == initial_count + 8


def test_one_command_requests_at_most_200_hosts(tab, model):
    rules_url = f"/projects/{tab.session_row['project_id']}/rules/"
    assert tab.panel.post(rules_url, rule="deny host", pattern="*.deny.invalid").is_success
    code = """
responses = [request_host(n, b"deny.invalid").recv(999) for n in range(210)]
print([b"Too many hosts" in response for response in responses].index(True))
"""
    assert run_tool_calls(model, tab, build_python_command(code)).startswith("200\n")


def test_full_queue_and_oversized_denial_reason_are_rejected(tab, model):
    tab.send(model.add_script(build_call("bash_outside_sandbox", command="true")))
    assert "10,000 characters" in tab.decide_approval("deny", reason="x" * MB).text
    assert [tab.send("Later") for _ in range(50)] == [None] * 50
    assert "50 messages are queued" in tab.send("One more")
    tab.post("stop")
    tab.wait_until_idle("deny")


def test_endless_line_from_the_provider_is_aborted(tab, model):
    sent_sizes = []

    async def stream_endless_line(request):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        while True:
            await response.write(b"x" * MB)
            sent_sizes.append(MB)

    assert tab.run(model.add_script(stream_endless_line)).status == "failed"
    assert 64 * MB < sum(sent_sizes) < 100 * MB


def test_oversized_command_is_not_run(tab, model):
    assert "120,000 bytes" in run_tool_calls(model, tab, "touch ran #" + "x" * 120_000)


def test_command_tool_accepts_at_most_1000_arguments(tab, model):
    assert "1,000 arguments" in run_tool_calls(model, tab, build_call("say", args=["x"] * 1001))

"""The Python client, against a real panel."""

import select
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

import pytest
from pilothouse_client import Pilothouse, PilothouseError

from runtime_manager.broker.scripted_model import Reply
from tests.support.api import wait_for_pending
from tests.support.extensions import DIALOG_EXTENSION
from tests.support.model import build_call, build_slow_reply
from tests.support.resources import enable_resource, write_files

WRITE_CALL = build_call("write", path="a.txt", content="new\n")


class DisconnectingProxy(ThreadingTCPServer):
    """Disconnects each event stream mid-frame, and drops the response to the first prompt."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _DisconnectingHandler)
        self.url, self.port, self.disconnects = (
            f"http://127.0.0.1:{self.server_address[1]}",
            port,
            [],
        )
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _DisconnectingHandler(BaseRequestHandler):
    def handle(self):
        disconnects, received = self.server.disconnects, b""
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.server.port)) as panel:
            while data := (ready := select.select([self.request, panel], [], [])[0][0]).recv(512):
                if ready is self.request:
                    panel.sendall(data)
                    continue
                received += data
                if b"HTTP/1.1 202" in received and not disconnects:
                    return disconnects.append("prompt")
                if received.count(b"event: delta") > 25:
                    self.request.sendall(data[: len(data) // 2])
                    return disconnects.append("stream")
                self.request.sendall(data)
        return None


@pytest.fixture
def client(panel):
    with Pilothouse(panel.url, panel.create_token("prompt", "approve")) as client:
        yield client


def raise_error(_):
    raise ValueError("canary")


@pytest.mark.parametrize(
    ("decide", "expected_text"),
    [
        (raise_error, "program that decides"),
        (lambda _: "Not today", "Not today"),
        (lambda _: 1, "denied"),
    ],
    ids=["raises", "reason", "merely truthy"],
)
def test_approval_callback_denies_unless_it_returns_true(
    client, model, project, decide, expected_text
):
    prompt = model.add_script(WRITE_CALL, "Very well.")
    assert "".join(client.session(project, mode="ask").ask(prompt, decide)) == "Very well."
    assert expected_text in model.get_tool_results(prompt)[0]
    assert not (project / "a.txt").exists()


def test_each_call_is_decided_once_and_the_reply_is_complete(client, model, project):
    session, requests = client.session(project, mode="ask"), []
    prompt = model.add_script(
        Reply("First\u2028潮.", WRITE_CALL.calls, "Hidden"), build_slow_reply(5)
    )
    reply = "".join(session.ask(prompt, lambda approval: requests.append(approval) or True))
    assert reply == f"First\u2028潮.\n\n{build_slow_reply(5).text}"
    assert [(approval.tool, approval.kind) for approval in requests] == [("write", "write")]
    assert session.undo() == ["a.txt"]


def test_approval_decided_by_another_client_takes_precedence(client, api, model, project):
    def deny_through_api(approval):
        return api.post(f"/approvals/{approval.id}", json={"decision": "deny"}).is_success

    assert list(
        client.session(project, mode="ask").ask(model.add_script(WRITE_CALL), deny_through_api)
    )
    assert not (project / "a.txt").exists()


def test_queued_prompts_get_their_own_replies_and_approvals(client, model, project):
    session = client.session(project, mode="ask")
    scripts = [
        model.add_script(build_call("write", path=name, content=""), f"Wrote {name}.")
        for name in "abc"
    ]
    runs = list(map(session.send, scripts, ["..", "<a/b?c#d@mail>", "潮 %2F"], strict=True))

    def follow_run(run):
        requests = []
        return "".join(
            run.follow(lambda approval: requests.append(approval.target[-1]) or True)
        ), requests

    with ThreadPoolExecutor(3) as executor:
        assert list(executor.map(follow_run, runs)) == [
            (f"Wrote {name}.", [name]) for name in "abc"
        ]
    assert follow_run(session.send(scripts[0], id=runs[0].id)) == ("Wrote a.", [])


def test_stop_ends_the_run_and_unblocks_a_queued_prompt(client, api, model, project):
    session = client.session(project, mode="ask")
    first, second = session.ask(model.add_script(WRITE_CALL)), session.send("Later")
    wait_for_pending(api, session.id)
    session.stop()
    assert (list(second.follow()), second.state) == ([], "held")
    with pytest.raises(PilothouseError, match="stopped"):
        list(first)


def test_dialog_is_answered_by_its_callback(panel, client, project):
    write_files(project, {".pi/extensions/asker.js": DIALOG_EXTENSION})
    enable_resource(panel.open_session(project), "extensions")
    session, requests = client.session(project), []
    command = '/ask ["select", "Which?", ["port", "starboard"]]'
    list(session.ask(command, reply=lambda *question: requests.append(question) or "starboard"))
    assert requests == [("Which?", ["port", "starboard"])]
    assert 'Got "starboard"' in str(next(session.events())["state"]["extensions"])


def test_reconnection_does_not_lose_or_duplicate_text(panel, model, project):
    prompt = model.add_script(reply := build_slow_reply(120))
    with (
        DisconnectingProxy(panel.port) as proxy,
        Pilothouse(proxy.url, panel.create_token("read", "prompt")) as client,
    ):
        assert "".join(client.session(project).ask(prompt)) == reply.text
    assert proxy.disconnects[:3] == ["prompt", "stream", "stream"]
    assert len(model.get_requests(prompt)) == 1


def test_panel_restart_does_not_lose_or_duplicate_text(start_panel, model, project):
    panel = start_panel()
    with (
        Pilothouse(panel.url, panel.create_token("read", "prompt")) as client,
        ThreadPoolExecutor(1) as executor,
    ):
        session = client.session(project, key="case")
        run = session.send(prompt := model.add_script(reply := build_slow_reply(2000)))
        chunks, text = run.follow(), ""
        while "word020" not in text:
            text += next(chunks)
        remaining_text = executor.submit("".join, chunks)
        panel.stop(signal.SIGTERM)
        panel.start()
        text += remaining_text.result(60)
        assert run.state == "interrupted"
        assert reply.text.startswith(text)
        assert text == "".join(session.send(prompt, id=run.id).follow())
        assert (
            "".join(client.session(project, key="case").ask(model.add_script("Back."))) == "Back."
        )
    assert len(model.get_requests(prompt)) == 1
    assert "Traceback" not in panel.log.read_text()


def test_error_has_status_code_and_message(panel, project):
    with (
        Pilothouse(panel.url, panel.create_token("read", "prompt")) as client,
        pytest.raises(PilothouseError) as error_info,
    ):
        client.session(project, mode="auto")
    assert (error_info.value.status, error_info.value.code) == (403, "forbidden")
    assert "scope approve" in str(error_info.value)

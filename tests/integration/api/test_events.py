"""A session's server-sent events."""

import socket
import time
from contextlib import ExitStack
from itertools import takewhile

import psutil
from jsonschema_rs import Draft202012Validator

from tests.support.api import (
    create_session,
    open_event_stream,
    send_prompt,
    wait_for_pending,
    wait_for_prompt_state,
)
from tests.support.model import build_call, build_slow_reply

WRITE_CALL = build_call("write", path="a.txt", content="new\n")


def read_until_receipt(stream):
    events = takewhile(lambda event: event.json().get("item", {}).get("kind") != "receipt", stream)
    return [(event.id, event.event, event.json()) for event in events]


def build_request_head(api, session):
    return (
        f"GET /api/v1{session}/events HTTP/1.1\r\nHost: 127.0.0.1\r\n"
        f"Authorization: {api.headers['Authorization']}\r\nLast-Event-ID: "
    )


def open_stalled_stream(panel, request):
    reader = socket.socket()
    reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
    reader.settimeout(30)
    reader.connect(("127.0.0.1", panel.port))
    reader.sendall(f"{request}\r\n\r\n".encode())
    assert reader.recv(12) == b"HTTP/1.1 200"
    return reader


def test_events_match_their_schema_and_resume_from_any_id(api, model, project):
    session = create_session(api, project, mode="auto-edit")
    with open_event_stream(api, session) as stream:
        snapshot = next(stream)
        send_prompt(api, session, model.add_script(WRITE_CALL, build_slow_reply(8)))
        events = [(snapshot.id, snapshot.event, snapshot.json()), *read_until_receipt(stream)]
    assert {name for _, name, _ in events} >= {"snapshot", "state", "item", "delta"}
    components = api.get("/openapi.json").json()["components"]
    schema = {"$ref": "#/components/schemas/SessionEvent", "components": components}
    for _, name, data in events:
        Draft202012Validator(schema).validate(data)
        assert data["type"] == name
    for index in (0, len(events) // 2, len(events) - 1):
        with open_event_stream(api, session, after=events[index][0]) as stream:
            assert read_until_receipt(stream) == events[index + 1 :]
    for stale_id in ("0-1", "nonsense", f"{snapshot.id}99999"):
        with open_event_stream(api, session, after=stale_id) as stream:
            assert "word007" in str(next(stream).json()["items"])


def test_revoking_a_token_ends_only_its_streams(panel, api, project):
    session, reader = create_session(api, project), panel.open_api_client("read")
    [newest_token] = panel.query("SELECT name FROM accounts_token ORDER BY id DESC LIMIT 1")
    with (
        open_event_stream(reader, session) as revoked,
        open_event_stream(api, session) as unaffected,
    ):
        assert next(revoked).event == next(unaffected).event == "snapshot"
        panel.run_cli("token", "revoke", newest_token["name"])
        list(revoked)
        api.patch(session, json={"title": "Later"})
        assert any("Later" in event.data for event in unaffected)
    assert reader.get(f"{session}/events").status_code == 401


def test_rotating_a_token_ends_its_streams_and_keeps_its_sessions(panel, project):
    client = panel.open_api_client("read", "prompt", project=str(project))
    [newest_token] = panel.query("SELECT name FROM accounts_token ORDER BY id DESC LIMIT 1")
    with open_event_stream(client, session := create_session(client, project)) as stream:
        next(stream)
        secret = panel.run_cli("token", "rotate", newest_token["name"]).stdout.strip()
        list(stream)
    assert client.get(session).status_code == 401
    assert client.get(session, headers={"Authorization": f"Bearer {secret}"}).status_code == 200


def test_confined_stream_names_no_other_session_and_ends_with_its_access(
    panel, api, model, project, tmp_path
):
    other_session = create_session(api, project, mode="ask", title="canary title")
    send_prompt(api, other_session, model.add_script(build_call("write", path="a", content="a")))
    wait_for_pending(api, other_session)
    client = panel.open_api_client("read", "prompt", project=str(project))
    session = create_session(client, project, mode="ask")
    with open_event_stream(api, session) as stream:
        assert "canary title" in next(stream).data
    with open_event_stream(client, session) as stream:
        assert "canary title" not in next(stream).data
        client.patch(session, json={"title": "Renamed"})
        assert "canary title" not in next(event.data for event in stream if "Renamed" in event.data)
        (tmp_path / "other").mkdir()
        assert panel.post(f"{session}/change/", folder=str(tmp_path / "other")).is_success
        list(stream)
    assert client.get(session).status_code == 404
    api.post(f"{other_session}/stop")


def test_deleting_a_session_ends_its_streams(api, project):
    session = create_session(api, project)
    with open_event_stream(api, session) as stream:
        next(stream)
        assert api.delete(session).status_code == 204
        list(stream)
    assert api.get(f"{session}/events").status_code == 404


def test_stalled_readers_use_bounded_memory(panel, api, model, project):
    session = create_session(api, project, mode="ask")
    running = send_prompt(api, session, model.add_script(WRITE_CALL))
    wait_for_pending(api, session)
    for _ in range(49):  # Each state event carries the queue, and JSON needs six bytes for these.
        send_prompt(api, session, "\x01" * 300)
    request = build_request_head(api, session)
    with ExitStack() as stack:
        readers = [stack.enter_context(open_stalled_stream(panel, request)) for _ in range(10)]
        process, backlog_bytes = psutil.Process(panel.process.pid), 0
        initial_rss = process.memory_info().rss
        with open_event_stream(api, session) as active_stream:
            first_event_id = next(active_stream).id
            for number in range(120):
                api.patch(session, json={"title": f"Title {number}."})
                backlog_bytes += len(
                    next(e.data for e in active_stream if f"Title {number}." in e.data)
                )
        for _ in range(10):  # These readers start with the entire backlog.
            readers.append(
                stack.enter_context(open_stalled_stream(panel, f"{request}{first_event_id}"))
            )
        assert backlog_bytes > 10e6
        assert process.memory_info().rss - initial_rss < 50e6
        # A reader that resumes receives its backlog.
        assert any(b"Title 119." in line for line in readers[0].makefile("rb"))
    api.post(f"{session}/stop")
    wait_for_prompt_state(api, running, "stopped")


def test_shutdown_logs_nothing_while_streams_are_open_or_closing(start_panel, model, project):
    panel = start_panel(log_runs="off")
    api = panel.open_api_client()
    session = create_session(api, project)
    # The prompt starts a worker, which prolongs the shutdown.
    wait_for_prompt_state(api, send_prompt(api, session, model.add_script()))
    readers = [open_stalled_stream(panel, build_request_head(api, session)) for _ in range(40)]
    for number, reader in enumerate(readers):
        reader.close()
        if number == 10:
            panel.process.terminate()
        time.sleep(0.001)  # Some readers close during the shutdown.
    assert panel.process.wait(30) == 0
    assert panel.log.read_text().splitlines()[2:] == []

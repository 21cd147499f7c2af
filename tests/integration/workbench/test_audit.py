"""The audit log and the notification webhook."""

import json

import pytest
from aiohttp import web

from tests.support.model import Server, build_bash_call, build_call
from tests.support.waiting import wait_until
from workbench.runs.audit import EXPORT_BATCH_SIZE, EXPORTED_FIELDS


def export_audit_rows(panel, **query):
    return [json.loads(line) for line in panel.get("/audit/export/", **query).content.splitlines()]


def test_tool_requests_are_recorded_filtered_and_exported(panel, model, project):
    tab = panel.open_session(project, "auto-edit")
    calls = [
        build_call("write", path="<b>é", content="x\n"),
        build_bash_call("touch x; exit 3"),
        build_call("read", path="/dev/zero"),
    ]
    tab.run(model.add_script(*calls), "allow")
    write_row, command_row, denied_row = rows = export_audit_rows(panel, session=tab.id)
    assert [(row["kind"], row["state"], row["outcome"], row["exit_code"]) for row in rows] == [
        ("write", "allowed", "done", None),
        ("command", "allowed", "failed", 3),
        ("read", "denied", "", None),
    ]
    assert list(command_row) == list(EXPORTED_FIELDS)
    assert (write_row["decided_by"], denied_row["decided_by"]) == ("mode auto-edit", "panel")
    for query, expected in [
        ({"q": "EXIT"}, [command_row]),
        ({"q": "auto-edit"}, [write_row]),
        ({"kind": "command"}, [command_row]),
        ({"state": "denied"}, [denied_row]),
        ({"sandboxed": "no"}, [write_row]),
        ({"since": write_row["created_at"][:10], "until": denied_row["created_at"][:10]}, rows),
        ({"until": "2001-01-01"}, []),
        ({"since": "9999-12-31"}, []),
    ]:
        assert export_audit_rows(panel, project=str(project), **query) == expected
        page = panel.get("/audit/", project=str(project), **query).text
        assert [row for row in rows if f"/approvals/{row['id']}/" in page] == expected
    assert "&lt;b&gt;é" in panel.get(f"/approvals/{write_row['id']}/").text
    assert "“since” is not valid" in panel.get("/audit/", since="soon").text


@pytest.mark.parametrize(
    "encoding",
    [
        "identity",
        "gzip",
    ],
)
def test_large_audit_log_is_paginated_and_fully_exported(
    panel, model, project, monkeypatch, encoding
):
    monkeypatch.setitem(panel.http.headers, "Accept-Encoding", encoding)
    tab = panel.open_session(project).run(model.add_script(build_call("ls")))
    approval_row = tab.query_rows("approval")[0]
    columns = ", ".join(f'"{name}"' for name in approval_row if name != "id")
    while len(tab.query_rows("approval")) <= EXPORT_BATCH_SIZE:
        panel.query(
            f"INSERT INTO workbench_approval ({columns}) SELECT {columns} FROM workbench_approval"
            " WHERE session_id = ?",
            tab.key,
        )
    ids = [row["id"] for row in tab.query_rows("approval")]
    assert [row["id"] for row in export_audit_rows(panel, session=tab.id)] == ids
    assert f"before={ids[-50]}" in panel.get("/audit/", session=tab.id).text
    assert f"/approvals/{ids[-51]}/" in panel.get("/audit/", session=tab.id, before=ids[-50]).text


@pytest.fixture
def webhook(panel):
    async def handle_request(request):
        server.calls.append((request.headers.copy(), await request.text()))
        return web.Response(status=server.status, headers={"Location": "/elsewhere"})

    server = Server(handle_request)
    server.calls, server.status, server.url = [], 200, f"{server.origin}/topic-CANARY"
    yield server
    panel.post("/settings/webhook/", action="remove")
    server.close()


@pytest.mark.parametrize("style", ["ntfy", "json"])
def test_webhook_payload_has_a_link_and_no_session_content(panel, model, project, webhook, style):
    assert panel.post("/settings/webhook/", url=webhook.url, style=style).is_success
    assert panel.post("/channels/rotate-key/").is_success
    tab = panel.open_session(project, "ask")
    tab.send(
        model.add_script(build_bash_call("echo PRIVATE"), "PRIVATE", prompt=f"PRIVATE {style}")
    )
    wait_until(lambda: webhook.calls)
    tab.wait_until_idle("allow")
    wait_until(lambda: len(webhook.calls) == 2)
    links = [f"{panel.url}/needs-you/", panel.url + tab.path]
    texts = ["A session needs you.", "A run has finished."]
    if style == "ntfy":
        assert [(headers["Click"], body) for headers, body in webhook.calls] == list(
            zip(links, texts, strict=True)
        )
    else:
        assert [json.loads(body) for _, body in webhook.calls] == [
            {"event": event, "session": tab.id, "url": link, "text": f"{text} {link}"}
            for event, link, text in zip(["needs-you", "finished"], links, texts, strict=True)
        ]
    assert "PRIVATE" not in str(webhook.calls)
    secret_rows = panel.query("SELECT * FROM runtime_manager_secret")
    assert "CANARY" not in f"{secret_rows}{panel.get('/settings/').text}{panel.log.read_text()}"


def test_webhook_test_reports_the_failure_reason(panel, webhook):
    def send_test_notification(url):
        return panel.post("/settings/webhook/", url=url, style="json", action="test").text

    for url in ("", "topic", "http://"):
        assert "whole address" in send_test_notification(url)
    webhook.status = 307
    assert "answered 307" in send_test_notification(webhook.url)
    webhook.status = 200
    assert send_test_notification("") == ""
    assert len(webhook.calls) == 2

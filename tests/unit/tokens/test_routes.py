"""No route of the OpenAPI document lets a confined token read or change another's objects.

A new route fails here until PATH_VALUES has its path parameters and BODIES has a valid body.
"""

import json
import re

import pytest
from django.apps import apps
from django.db import connection

from panel.accounts.models import Token
from panel.api.urls import api
from panel.inbox.actions.ingestion import ingest_mail
from panel.inbox.models import Case, Customer, Draft, Inbox
from runtime_manager.runtime.jobs import Job, JobState
from tests.support.in_process_panel import InProcessPanel
from workbench.history.search import add_texts
from workbench.models import Approval, Dialog, HistoryIndex, Session

JSON = "application/json"
CANARY = "canary"
MAIL = b"From: a@example.com\nSubject: canary\n\ncanary\n"
ROUTES = [
    (method.upper(), path, operation["x-scope"])
    for path, operations in api.get_openapi_schema(path_prefix="/api/v1/")["paths"].items()
    for method, operation in operations.items()
]
# Every hidden row with an integer id has the id 1.
PATH_VALUES = {
    **dict.fromkeys(("approval_id", "dialog_id", "number", "seq"), 1),
    **dict.fromkeys(("name", "prompt_id", "key", "model_id"), CANARY),
}
BODIES = {
    "/sessions": {"profile": CANARY, "key": CANARY},
    "/sessions/{session_id}": {"title": "Changed"},
    "/sessions/{session_id}/prompts": {"id": "new", "text": "Hello"},
    "/sessions/{session_id}/rules": {"kind": "read", "pattern": "a", "effect": "allow"},
    "/sessions/{session_id}/rules/check": {"command": "ls"},
    "/approvals/{approval_id}": {"decision": "allow"},
    "/dialogs/{dialog_id}": {"value": "Yes"},
}
QUERIES = ("name=a.txt", f"name=a.txt&q={CANARY}", f"name=a.txt&key={CANARY}")
# These describe the panel's configuration. Every other list must be empty.
CONFIGURATION_PATHS = {"/channels", "/models", "/providers", "/runtime"}


@pytest.fixture
def panel(transactional_db, project):
    running = InProcessPanel(project).start()
    yield running
    running.stop()
    with connection.cursor() as cursor:  # Django flushes only the tables of models.
        cursor.execute("DELETE FROM workbench_search")


@pytest.fixture
def hidden_session(panel, create_profile, monkeypatch):
    """A session of the owner with every kind of dependent row, a profile and an inbox."""
    session = panel.create_session()
    Session.objects.update(title=CANARY, key=CANARY)
    HistoryIndex.objects.create(session=session, number=1)
    add_texts(1, [(1, CANARY)])
    session.prompts.create(sender_id=CANARY, text=CANARY, state="held")
    session.checkpoints.create(project=session.project, label=CANARY, state="closed")
    Approval.objects.create(pk=1, session=session, kind="command", target=CANARY)
    Dialog.objects.create(pk=1, session=session, method="input", title=CANARY)
    Inbox.objects.create(pk=1, profile=create_profile(CANARY))
    mail = ingest_mail(MAIL)[0]
    case = Case.objects.create(customer=Customer.objects.create(name=CANARY), subject=CANARY)
    draft = Draft.objects.create(case=case, mail=mail)
    Draft.objects.update(current=draft.versions.create(text=CANARY))
    monkeypatch.setitem(PATH_VALUES, "number", mail.pk)
    job = Job(title="Roll back", pid=0, state=JobState.FAILED, error=CANARY)
    monkeypatch.setattr("runtime_manager.runtime.status.get_last_job", lambda: job)
    return session


def send_request(client, method, path, session, query):
    url = path.format(session_id=session.pk, **PATH_VALUES)
    route = path.removeprefix("/api/v1")
    body = MAIL if route == "/inbox/messages" else json.dumps(BODIES.get(route, {}))
    return client.generic(method, f"{url}?{query}&session={session.pk}", body, JSON)


def dump_tables():
    models = (model for model in apps.get_models() if model is not Token)
    return {model: list(model._base_manager.values()) for model in models}


@pytest.mark.parametrize(
    ("scopes", "has_same_project"),
    [(("read", "prompt", "approve"), False), (("read",), False), (("read", "prompt"), True)],
)
def test_confined_token_reaches_no_hidden_object(
    hidden_session, create_client, project, tmp_path, scopes, has_same_project
):
    # The name is a prefix of the hidden project's.
    (other_project := tmp_path / project.name[:-1]).mkdir()
    client = create_client(*scopes, projects=[project if has_same_project else other_project])
    tables = dump_tables()
    assert len(ROUTES) > 40
    for method, path, scope in ROUTES:
        for query in QUERIES:
            response = send_request(client, method, path, hidden_session, query)
            route = path.removeprefix("/api/v1")
            context = (method, path, query, response.status_code)
            if scope not in scopes or (method, route) == ("POST", "/inbox/messages"):
                assert response.status_code == 403, context
            elif "{" in path or method != "GET":
                assert response.status_code == 404, context
            elif route not in CONFIGURATION_PATHS:
                assert response.json() == {"items": [], "next": None}, context
            # An error may quote the name that the request supplied.
            assert CANARY not in response.text.replace(f"\\u201c{CANARY}\\u201d", ""), context
    assert dump_tables() == tables


def test_granted_token_reaches_the_same_objects(hidden_session, create_client, project):
    """The control for the test above: its 404s and empty lists are due to the confinement."""
    client = create_client("read", projects=[project], profiles=[CANARY])
    for method, path, _ in ROUTES:
        route = path.removeprefix("/api/v1")
        # The session has no tool call, and the test client cannot read an endless stream.
        if method == "GET" and not re.search("/calls/|/events$", path):
            for query in QUERIES:
                response = send_request(client, method, path, hidden_session, query)
                assert response.status_code in (200, 409), (path, response.text)
                if "{" not in path and route not in CONFIGURATION_PATHS:
                    assert CANARY in response.text, (path, query)


def test_only_a_monitoring_token_gets_the_metrics_of_the_whole_panel(
    hidden_session, create_client, project
):
    monitor = create_client("read", name="prometheus")
    program = create_client("read", "prompt", projects=[project])
    for client, count in ((monitor, 1), (program, 0)):
        text = client.get("/metrics").text
        assert f'pilothouse_sessions{{status="idle"}} {count}.0' in text
        assert f'pilothouse_approvals{{state="pending"}} {count}.0' in text
        assert f'pilothouse_drafts{{state="open"}} {count}.0' in text
        assert f"pilothouse_needs_you {count}.0" in text


def test_undo_conflict_does_not_name_a_hidden_session(hidden_session, create_client, project):
    client = create_client("read", "prompt", projects=[project])
    session_id = client.post("/api/v1/sessions", {"project": str(project)}, JSON).json()["id"]
    run = hidden_session.runs.create(state="running")
    hidden_session.checkpoints.create(project=hidden_session.project, run=run)
    url = f"/api/v1/sessions/{session_id}/undo?since=1"
    assert CANARY in create_client("admin", name="admin").get(url).text
    response = client.get(url)
    assert (response.status_code, CANARY in response.text) == (409, False)

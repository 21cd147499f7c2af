"""Sessions, prompts, approvals and undo, through the API."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.histories import write_history
from tests.support.api import (
    create_session,
    iterate_pages,
    send_prompt,
    wait_for_pending,
    wait_for_prompt_state,
)
from tests.support.model import build_call

WRITE_CALL = build_call("write", path="a.txt", content="new\n")


def run_concurrently(request, count=4):
    with ThreadPoolExecutor(count) as executor:
        return list(executor.map(lambda _: request(), range(count)))


def test_duplicate_prompt_id_runs_once(api, model, project):
    session, text = create_session(api, project), model.add_script("Once.")
    [prompt] = set(run_concurrently(lambda: send_prompt(api, session, text, id="mail/1")))
    wait_for_prompt_state(api, prompt)
    repeated_response = api.post(f"{session}/prompts", json={"id": "mail/1", "text": "Other words"})
    assert (repeated_response.status_code, repeated_response.json()["state"]) == (202, "finished")
    messages = api.get(f"{session}/messages").json()["items"]
    assert [(m["role"], m["text"]) for m in messages] == [("user", text), ("assistant", "Once.")]
    assert len(model.get_requests(text)) == 1


def test_concurrent_requests_with_one_key_create_one_session(api, project, tmp_path):
    body = {"project": str(project), "key": "case 7/ä"}
    responses = run_concurrently(lambda: api.post("/sessions", json=body))
    assert sorted(response.status_code for response in responses) == [200, 200, 200, 201]
    [session] = api.get("/sessions", params={"key": body["key"]}).json()["items"]
    assert {response.json()["id"] for response in responses} == {session["id"]}
    (tmp_path / "other").mkdir()
    assert api.post("/sessions", json=body | {"project": f"{tmp_path}/other"}).status_code == 409


def test_new_session_does_not_shift_pagination(api, project):
    created = [create_session(api, project) for _ in range(5)]
    listed = []
    for page in iterate_pages(api, "/sessions", limit=2):
        assert len(page) <= 2
        listed += [f"/sessions/{session['id']}" for session in page]
        create_session(api, project)
    assert listed[:5] == created[::-1]
    assert len(set(listed)) == len(listed)


def test_messages_are_paginated_backwards_without_gaps(panel, api, tmp_path, project):
    history = write_history(tmp_path / "histories", str(project), 400, 1, 1)
    panel.run_cli("import", tmp_path / "histories")
    sessions = [session for page in iterate_pages(api, "/sessions") for session in page]
    [session] = [session for session in sessions if session["project"] == str(project)]
    pages = list(iterate_pages(api, f"/sessions/{session['id']}/messages"))
    messages = [message for page in reversed(pages) for message in page]
    assert len(pages) > 1
    assert history.first_marker in messages[0]["text"]
    assert history.last_marker in messages[-1]["text"]
    assert len({message["key"] for message in messages}) == len(messages)
    history_text = next((tmp_path / "histories").rglob("*.jsonl")).read_text().replace(" ", "")
    assert sum(m["role"] == "user" for m in messages) == history_text.count('"role":"user"')


def test_first_approval_decision_applies_and_undo_restores_the_file(api, model, project):
    (project / "a.txt").write_text("old\n")
    session = create_session(api, project, mode="ask")
    prompt = send_prompt(api, session, model.add_script(WRITE_CALL))
    approval = wait_for_pending(api, session)
    assert (approval["tool"], "+new" in approval["detail"]) == ("write", True)
    responses = run_concurrently(
        lambda: api.post(f"/approvals/{approval['id']}", json={"decision": "allow"})
    )
    assert sorted(response.status_code for response in responses) == [200, 409, 409, 409]
    wait_for_prompt_state(api, prompt)
    [change] = api.get(f"{session}/changes").json()["items"]
    assert (change["path"], change["verb"], "-old" in change["diff"]) == ("a.txt", "changed", True)
    assert api.post(f"{session}/undo").json()["files"] == ["a.txt"]
    assert (project / "a.txt").read_text() == "old\n"


def test_queue_is_paginated_and_held_after_stop(api, model, project):
    session = create_session(api, project, mode="ask")
    running = send_prompt(api, session, model.add_script(WRITE_CALL))
    wait_for_pending(api, session)
    for name in "abcd":
        send_prompt(api, session, "Later", id=name)
    assert api.delete(f"{session}/queue/b").json()["state"] == "recalled"
    api.post(f"{session}/stop")
    wait_for_prompt_state(api, running, "stopped")
    queue = [
        [(p["id"], p["state"]) for p in page]
        for page in iterate_pages(api, f"{session}/queue", limit=2)
    ]
    assert queue == [[("a", "held"), ("c", "held")], [("d", "held")]]


@pytest.mark.parametrize("mode", ["auto-edit", "auto"])
def test_default_token_cannot_bypass_approval(panel, api, project, mode):
    default_client = panel.open_api_client("read", "prompt")
    own_session, automatic_session = (
        create_session(default_client, project),
        create_session(api, project, mode=mode),
    )
    denied_responses = [
        default_client.post("/sessions", json={"project": str(project), "mode": mode}),
        default_client.patch(own_session, json={"mode": mode}),
        default_client.patch(own_session, json={"spending_limit": 0}),
        default_client.post(f"{automatic_session}/prompts", json={"id": "1", "text": "Hello"}),
        default_client.post(f"{automatic_session}/continue"),
    ]
    assert [response.status_code for response in denied_responses] == [403] * 5
    api.put("/profiles/eager", json={"name": "eager", "mode": mode}).raise_for_status()
    assert panel.post("/projects/default-mode/", mode=mode).is_success
    try:
        inherited = [
            create_session(default_client, project),
            create_session(default_client, project, profile="eager"),
        ]
        allowed = create_session(api, project)
    finally:
        panel.post("/projects/default-mode/", mode="read-only")  # The panel is shared.
    assert [api.get(s).json()["mode"] for s in (*inherited, allowed)] == ["ask", "ask", mode]


def test_exclamation_mark_prefix_runs_no_command(panel, model, project):
    default_client = panel.open_api_client("read", "prompt")
    wait_for_prompt_state(
        default_client,
        send_prompt(default_client, create_session(default_client, project), "!touch made"),
    )
    assert model.get_requests("!touch made")
    assert not (project / "made").exists()


def test_hidden_settings_directory_requires_admin_scope(panel, api):
    (settings_directory := panel.home / ".canary").mkdir()
    body = {"project": str(settings_directory)}
    assert (
        panel.open_api_client("prompt", "approve").post("/sessions", json=body).status_code == 403
    )
    assert api.post("/sessions", json=body).status_code == 201


@pytest.mark.parametrize(
    ("method", "path", "content", "status", "code", "expected_text"),
    [
        ("GET", "/nothing", "", 404, "not_found", "/api/v1/docs"),
        ("GET", "/profiles/absent", "", 404, "not_found", "absent"),
        ("PUT", "/sessions", "", 405, "method_not_allowed", "Allow"),
        ("POST", "/sessions", "{", 400, "bad_request", "not JSON"),
        ("POST", "/sessions", '{"mod": "ask"}', 422, "invalid", "mod:"),
        ("POST", "/sessions", '{"key": "\\ud83d"}', 422, "invalid", "key:"),
        ("POST", "/sessions", '{"project": "here"}', 409, "refused", "full path"),
        pytest.param("POST", "/sessions", " " * 2**22, 413, "too_large", "large", id="too large"),
        ("GET", "/sessions?cursor=x", "", 422, "invalid", "cursor:"),
        ("GET", "/approvals?limit=201", "", 422, "invalid", "limit:"),
    ],
)
def test_errors_share_one_schema(api, method, path, content, status, code, expected_text):
    response = api.request(method, path, content=content)
    assert (response.status_code, response.json()["error"]["code"]) == (status, code)
    assert expected_text in response.json()["error"]["message"]

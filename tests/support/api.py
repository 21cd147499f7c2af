"""Helpers that call the API over plain HTTP, without the Python client."""

import secrets
from contextlib import contextmanager

from httpx_sse import connect_sse

from tests.support.waiting import wait_until


def create_session(api, project, **fields):
    """Create a session and return its API path."""
    response = api.post("/sessions", json={"project": str(project), **fields})
    assert response.status_code == 201, response.text
    return f"/sessions/{response.json()['id']}"


def send_prompt(api, session, text, **fields):
    """Submit a prompt and return its API path."""
    body = {"id": secrets.token_hex(4), "text": text, **fields}
    response = api.post(f"{session}/prompts", json=body)
    assert response.status_code == 202, response.text
    return f"{session}/prompts/{body['id']}"


def wait_for_prompt_state(api, prompt, state="finished"):
    wait_until(lambda: api.get(prompt).json()["state"] == state)


def wait_for_pending(api, session, kind="approvals"):
    query = {"session": session.rpartition("/")[2]}
    return wait_until(lambda: api.get(f"/{kind}", params=query).json()["items"])[0]


def iterate_pages(api, path, **query):
    while True:
        page = api.get(path, params=query).raise_for_status().json()
        yield page["items"]
        if not page["next"]:
            return
        query["cursor"] = page["next"]


@contextmanager
def open_event_stream(api, session, after=""):
    with connect_sse(api, "GET", f"{session}/events", headers={"Last-Event-ID": after}) as source:
        yield (event for event in source.iter_sse() if event.data)

"""A WebSocket has the rights of its login only while that login is valid."""

import json

import pytest

from tests.support.waiting import wait_until


@pytest.mark.parametrize(
    "invalidation",
    [
        "UPDATE django_session SET expire_date = '2020-01-01'",
        "UPDATE auth_user SET password = 'changed'",
    ],
    ids=["expired", "password changed"],
)
def test_socket_of_an_invalid_login_runs_no_command(start_panel, project, invalidation):
    panel = start_panel()
    tab = panel.open_session(project)
    panel.query(invalidation)
    tab.socket.send(json.dumps({"type": "prompt", "id": "late", "text": "!touch canary"}))
    assert wait_until(lambda: tab.socket.close_code) == 4401
    assert (tab.query_rows("prompt"), (project / "canary").exists()) == ([], False)

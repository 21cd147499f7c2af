"""A session's creator is identified by token id, because a token's name can be reused."""

from datetime import timedelta

import pytest
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from panel.accounts.models import Token
from panel.accounts.tokens import create_token, revoke_token
from runtime_manager.demo.tour import TOUR_MODEL
from runtime_manager.permissions import SYSTEM_ACTOR
from workbench.models import Session

JSON = "application/json"


@pytest.mark.parametrize(("route", "success_status"), [("prompts", 202), ("continue", 200)])
def test_recreated_token_does_not_inherit_automatic_sessions(
    stored_project, create_api_client, route, success_status
):
    client = create_api_client("prompt", "approve", name="ci")
    body = {"project": stored_project.path, "mode": "auto-edit", "model": TOUR_MODEL}
    url = f"/api/v1/sessions/{client.post('/api/v1/sessions', body, JSON).json()['id']}/{route}"
    assert client.post(url, {"id": "1", "text": "Hello"}, JSON).status_code == success_status
    revoke_token(SYSTEM_ACTOR, "ci")
    response = create_api_client("prompt", name="ci").post(url, {"id": "2", "text": "Hi"}, JSON)
    assert response.status_code == 403
    assert "auto-edit skips approval" in response.json()["error"]["message"]


def test_creator_can_prompt_after_the_owner_chooses_an_automatic_mode(
    stored_project, create_api_client
):
    client, body = (
        create_api_client("prompt"),
        {"project": stored_project.path, "model": TOUR_MODEL},
    )
    session_id = client.post("/api/v1/sessions", body, JSON).json()["id"]
    Session.objects.update(mode="auto-edit")
    url = f"/api/v1/sessions/{session_id}/prompts"
    assert client.post(url, {"id": "1", "text": "Hello"}, JSON).status_code == 202


def test_token_ids_are_not_reused(db):
    create_token(SYSTEM_ACTOR, "ci")
    revoked_id = Token.objects.get().pk
    revoke_token(SYSTEM_ACTOR, "ci")
    create_token(SYSTEM_ACTOR, "ci")
    assert Token.objects.get().pk > revoked_id


def migrate_to(name):
    target = [("workbench", name)]
    return MigrationExecutor(connection).migrate(target).apps


def test_migration_fills_the_id_only_for_a_token_older_than_the_session(transactional_db):
    [(_, latest_migration)] = MigrationExecutor(connection).loader.graph.leaf_nodes("workbench")
    create_token(SYSTEM_ACTOR, "ci")
    token, second = Token.objects.get(), timedelta(seconds=1)
    try:
        apps = migrate_to("0007_unpriced_tokens")
        project = apps.get_model("workbench", "Project").objects.create(path="/project")
        for title, created_by, offset in [
            ("same token", "token ci", second),
            ("earlier token", "token ci", -second),
            ("revoked token", "token other", second),
            ("owner", "", second),
        ]:
            project.sessions.create(
                title=title, created_by=created_by, created_at=token.created_at + offset
            )
    finally:
        migrate_to(latest_migration)
    assert dict(Session.objects.values_list("title", "creator_token_id")) == {
        "same token": token.pk,
        "earlier token": None,
        "revoked token": None,
        "owner": None,
    }

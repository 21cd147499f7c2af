import pytest
from django.test import Client

from panel.accounts.actions import get_owner
from panel.accounts.grants import Grant
from panel.accounts.tokens import create_token
from runtime_manager.demo.tour import TOUR_MODEL
from runtime_manager.permissions import SYSTEM_ACTOR
from workbench.actions.projects import add_project
from workbench.actions.sessions import create_session


@pytest.fixture(autouse=True)
def stub_sandbox_probe(monkeypatch):
    """The real probe starts a subprocess."""
    for module in (
        "actions.sessions",
        "actions.rules",
        "web.views.projects",
        "web.views.resources",
    ):
        monkeypatch.setattr(f"workbench.{module}.get_sandbox_problem", lambda: "")


@pytest.fixture
def stored_project(db, tmp_path):
    (tmp_path / "project").mkdir()
    return add_project(SYSTEM_ACTOR, str(tmp_path / "project"))


@pytest.fixture
def session(stored_project):
    return create_session(SYSTEM_ACTOR, stored_project, "ask", TOUR_MODEL)


@pytest.fixture
def owner_client(db):
    client = Client()
    client.force_login(get_owner(), "django.contrib.auth.backends.ModelBackend")
    return client


@pytest.fixture
def create_api_client(db):
    def create_client(*scopes, name="program", grant=None):
        secret = create_token(SYSTEM_ACTOR, name, scopes, grant or Grant(all_projects=True))
        return Client(headers={"Authorization": f"Bearer {secret}"})

    return create_client

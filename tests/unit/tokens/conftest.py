import pytest
from django.test import Client

from panel.accounts.grants import Grant
from panel.accounts.tokens import create_token
from runtime_manager.demo.tour import TOUR_MODEL
from runtime_manager.permissions import SYSTEM_ACTOR
from workbench.actions.profiles import save_profile
from workbench.models.profile_spec import parse_spec


@pytest.fixture(autouse=True)
def home(configure, monkeypatch, tmp_path):
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    configure(data_dir=tmp_path / "data", sandbox="off")
    return home


@pytest.fixture
def create_client():
    def create(*scopes, name="program", projects=(), profiles=(), all_projects=False):
        grant = Grant([str(path) for path in projects], profiles, all_projects)
        secret = create_token(SYSTEM_ACTOR, name, scopes, grant)
        return Client(headers={"Authorization": f"Bearer {secret}"})

    return create


@pytest.fixture
def create_profile():
    return lambda name, source="": save_profile(
        SYSTEM_ACTOR, parse_spec({"name": name, "model": TOUR_MODEL}), str(source)
    )

"""Fixtures of the API tests."""

import pytest

from tests.support.configured_panel import run_configured_panel


@pytest.fixture(scope="package")
def panel(tmp_path_factory, model):
    """One panel for the package, because its startup takes longer than most of these tests."""
    with run_configured_panel(tmp_path_factory.mktemp("panel"), model) as panel:
        yield panel


@pytest.fixture
def api(panel):
    with panel.open_api_client() as client:
        yield client

"""Fixtures shared by all test packages."""

import pytest
from playwright.sync_api import expect

from runtime_manager.common.config import get_config
from tests.support.browser import LAUNCH_OPTIONS, REPEAT_IGNORED_CLICKS
from tests.support.configured_panel import run_configured_panel
from tests.support.model import Model
from tests.support.panel import Panel
from tests.support.waiting import DEFAULT_TIMEOUT_SECONDS

expect.set_options(timeout=DEFAULT_TIMEOUT_SECONDS * 1000)


@pytest.fixture(scope="session")
def model():
    server = Model()
    yield server
    server.close()


@pytest.fixture(scope="module")
def panel(tmp_path_factory, model):
    with run_configured_panel(tmp_path_factory.mktemp("panel"), model) as running_panel:
        yield running_panel


@pytest.fixture
def isolated_panel(tmp_path_factory, model):
    """Like `panel`, for a test that changes or asserts on panel-wide state."""
    with run_configured_panel(tmp_path_factory.mktemp("panel"), model) as running_panel:
        yield running_panel


@pytest.fixture
def create_panel(tmp_path_factory):
    """A factory for unstarted panels, which are closed after the test."""
    panels = []

    def create(**settings):
        panels.append(Panel(tmp_path_factory.mktemp("panel"), **settings))
        return panels[-1]

    yield create
    for panel in panels:
        panel.close()


@pytest.fixture
def start_panel(create_panel, model):
    """A factory for panels like `panel`, for tests that change settings or kill processes."""
    return lambda **settings: create_panel(**settings).start_configured(model)


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def configure(monkeypatch):
    """A function that overrides settings in the test process."""

    def apply_settings(**settings):
        for name, value in settings.items():
            monkeypatch.setenv(f"PILOTHOUSE_{name.upper()}", str(value))
        get_config.cache_clear()

    yield apply_settings
    get_config.cache_clear()


@pytest.fixture(scope="session")
def browser_type_launch_args(browser_type_launch_args):
    return browser_type_launch_args | LAUNCH_OPTIONS


@pytest.fixture
def page(page, request):
    """Fail the test on any script error or CSP violation."""
    errors = []
    if not request.node.get_closest_marker("click_guard"):
        page.context.add_init_script(f"{{{REPEAT_IGNORED_CLICKS}}}")
    page.context.set_default_timeout(DEFAULT_TIMEOUT_SECONDS * 1000)
    page.on("pageerror", lambda error: errors.append(error.stack))
    page.on(
        "console",
        lambda message: "Content Security Policy" in message.text and errors.append(message.text),
    )
    yield page
    assert errors == []

"""The wheel on Python 3.15, in a virtual environment with only its declared dependencies."""

import shutil
import subprocess

import pytest
from playwright.sync_api import expect

from tests.support.browser import open_page, send_message, wait_until_idle
from tests.support.model import build_edit_call
from tests.support.runtime import REPOSITORY_ROOT, build_clean_environment

PYTHON_VERSION = "3.15"


def run_command(*command):
    # Without PYENV_VERSION, a pyenv shim can select the version in .python-version.
    environment = build_clean_environment(PYENV_VERSION=PYTHON_VERSION)
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def virtual_environment(tmp_path, monkeypatch):
    """Install the wheel, and make `Panel` run its entry point."""
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.chdir(tmp_path)
    interpreter = shutil.which(f"python{PYTHON_VERSION}")
    assert interpreter, f"This test requires python{PYTHON_VERSION} on PATH."
    run_command(interpreter, "-m", "venv", directory := tmp_path / "venv")

    pip = (directory / "bin/python", "-m", "pip", "-q")
    run_command(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, REPOSITORY_ROOT)
    [wheel] = tmp_path.glob("*.whl")
    # Constraints pin versions but install nothing, so an undeclared dependency stays missing.
    run_command(
        *pip, "install", "--no-compile", "--constraint", REPOSITORY_ROOT / "requirements.txt", wheel
    )
    monkeypatch.setattr("tests.support.panel.PILOTHOUSE_COMMAND", [directory / "bin/pilothouse"])
    return directory


def test_wheel_runs_a_session_outside_the_checkout(
    virtual_environment, page, create_panel, model, project
):
    script = "import panel, platform; print(platform.python_version(), panel.__file__, sep='\\n')"
    version, module_path = run_command(
        virtual_environment / "bin/python", "-c", script
    ).splitlines()
    assert version.startswith(f"{PYTHON_VERSION}.")
    assert module_path.startswith(str(virtual_environment))
    # `start_panel` copies a cached data directory, which the checkout's code may have created.
    panel = create_panel().start().sign_in().add_channel(model.url)
    (project / "app.py").write_text("name = 'old'\n")
    open_page(page, panel, panel.open_session(project, "ask").path)
    send_message(
        page, model.add_script(build_edit_call("app.py", "old", "new"), "It is **changed**.")
    )
    page.get_by_role("button", name="Allow", exact=True).click()
    expect(page.locator(".reply strong")).to_have_text("changed")
    wait_until_idle(page)
    assert (project / "app.py").read_text() == "name = 'new'\n"
    assert "Hello." in panel.run_cli("ask", "--project", project, model.add_script("Hello.")).stdout
    assert "Traceback" not in panel.log.read_text()

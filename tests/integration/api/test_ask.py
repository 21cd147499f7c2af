"""The `pilothouse ask` command."""

import json
import os
import signal
import subprocess

import pytest

from runtime_manager.common.atomic_files import is_locked
from tests.support.api import create_session
from tests.support.model import build_call, build_slow_reply
from tests.support.panel import Panel
from tests.support.runtime import PILOTHOUSE_COMMAND


def build_write_call(name, content="new\n"):
    return build_call("write", path=name, content=content)


def list_terminal_tokens(panel):
    return panel.query("SELECT name FROM accounts_token WHERE name LIKE 'terminal-%'")


def test_approval_prompts_in_the_terminal_and_denies_at_end_of_input(panel, model, project):
    prompt = model.add_script(
        build_write_call("a", "\x1b[2Jnew\n"),
        build_write_call("b"),
        build_write_call("c"),
        "All \x1b[1mdone.",
    )
    result = panel.run_cli("ask", prompt, "--project", project, input="y\nToo risky\n")
    assert result.stdout == "All \\x1b[1mdone.\n"
    assert (result.stderr.count("Allow?"), "\x1b" in result.stderr) == (3, False)
    assert [path.name for path in project.iterdir()] == ["a"]
    assert "Too risky" in model.get_tool_results(prompt)[1]
    assert list_terminal_tokens(panel) == []


def test_mode_option_applies_to_a_session_found_by_key(panel, api, model, project):
    session = create_session(api, project, mode="auto-edit", key="nightly")
    options = ["--project", project, "--key", "nightly", "--mode", "read-only", "--json"]
    output = json.loads(
        panel.run_cli("ask", model.add_script(build_write_call("a")), *options).stdout
    )
    expected = {"session": session.rpartition("/")[2], "state": "finished", "text": "Done."}
    assert output == expected | {"error": ""}
    assert not (project / "a").exists()


def test_attachment_of_uncertain_encoding_needs_a_choice(panel, model, project):
    (file := project / "price.csv").write_bytes(b"\xa312.50")
    arguments = ["ask", "Price?", "--project", project, "--attach", file]
    result = panel.run_cli(*arguments, input="", check=False)
    assert result.returncode == 1
    assert "Windows-1252: £12.50" in result.stderr
    assert "Name it with --encoding" in result.stderr
    result = panel.run_cli(*arguments, "--encoding", "utf-8", check=False)
    assert "price.csv is not valid utf-8 at byte 0. Choose another" in result.stderr
    panel.run_cli(*arguments, "--encoding", "windows-1252")
    assert "\\n£12.50\\n</file>" in str(model.requests[-1]["messages"][-1])


def test_error_is_printed_on_one_line(panel, project):
    result = panel.run_cli("ask", "Hello", "--project", project / "absent", check=False)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert result.stderr.startswith("Error: There is no folder")


@pytest.fixture(scope="module")
def stopped_panel(tmp_path_factory, model):
    panel = Panel(tmp_path_factory.mktemp("panel"))
    try:
        panel.start_configured(model)
    finally:
        panel.close()
    return panel


def test_temporary_panel_is_started_when_none_is_running(stopped_panel, model, project):
    result = stopped_panel.run_cli("ask", model.add_script("Hello."), "--project", project)
    assert (result.stdout, result.stderr) == ("Hello.\n", "")
    assert not is_locked(stopped_panel.data_directory / "panel.lock")


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM], ids=lambda s: s.name)
def test_signal_stops_the_run_and_removes_the_token_and_panel(
    stopped_panel, model, project, signal_number
):
    with subprocess.Popen(
        [
            *PILOTHOUSE_COMMAND,
            "ask",
            model.add_script(build_slow_reply(2000)),
            "--project",
            project,
        ],
        env=stopped_panel.env,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
        # A shell's background job ignores SIGINT, and so would its children.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stdout.read(4) == b"word"
        os.killpg(process.pid, signal_number)
        assert process.communicate(timeout=60)[1].strip() == b"Aborted!"
    assert stopped_panel.query("SELECT state FROM workbench_run")[-1] == {"state": "stopped"}
    assert list_terminal_tokens(stopped_panel) == []
    assert not is_locked(stopped_panel.data_directory / "panel.lock")

"""The powershell tool, with the real pwsh."""

import os

from tests.support.commands import run_tool_calls
from tests.support.model import build_call
from tests.support.powershell import ensure_powershell_installed

SECRET = "sk-fake-9f8e7d6c5b4a39281706CANARY"


def test_powershell_is_approved_sandboxed_journaled_and_masked(start_panel, model, project):
    panel = start_panel(PATH=f"{ensure_powershell_installed()}{os.pathsep}{os.environ['PATH']}")
    (project / ".env").write_text(f"API_KEY={SECRET}\n")
    (project / "a.txt").write_text("old")
    (canary := panel.home / "canary.txt").write_text("")
    command = (
        f"Set-Content a.txt 'it''s'; Get-Content .env; \"visible: $(Test-Path '{canary}') é\"\n"
        "exit 3"
    )
    tab = panel.open_session(project, "auto-edit")
    tab.send(prompt := model.add_script(build_call("powershell", command=command)))
    assert tab.wait_for_approval()["target"] == command
    tab.wait_for_text("Run this PowerShell command in the sandbox?")
    tab.wait_until_idle("allow")

    [result] = model.get_tool_results(prompt)
    assert "visible: False é" in result and "code 3" in result
    assert "[secret:API_KEY" in result and SECRET not in tab.history.read_text()
    assert "powershell" in {tool["function"]["name"] for tool in model.requests[-1]["tools"]}
    assert (project / "a.txt").read_text() == "it's\n"
    with panel.open_api_client() as api:
        api.post(f"/sessions/{tab.id}/undo").raise_for_status()
    assert (project / "a.txt").read_text() == "old"

    tab.post("change", mode="read-only")
    assert "read-only" in run_tool_calls(model, tab, build_call("powershell", command="ls"))

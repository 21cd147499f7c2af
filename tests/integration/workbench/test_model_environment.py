"""What the model is told and offered, and its questions to the user."""

import subprocess
from datetime import UTC, datetime

from runtime_manager.common.records import get_content_text
from tests.support.api import create_session, send_prompt, wait_for_pending, wait_for_prompt_state
from tests.support.dialogs import answer_dialog, wait_for_dialog
from tests.support.file_trees import commit_all, write_tree
from tests.support.model import build_bash_call, build_call
from tests.support.resources import enable_resource

READ_TOOLS = {"read", "grep", "find", "ls", "ask_with_options"}
ALL_TOOLS = READ_TOOLS | {"edit", "write", "bash", "bash_outside_sandbox", "dump"}
QUESTION_CALL = build_call("ask_with_options", question="Which port?", options=["80", "443"])
EXTENSION = """export default (pi) => pi.registerTool({
  name: "dump", label: "dump", description: "Dumps.", parameters: { type: "object" },
  execute: async () => ({ details: {}, content: [
    { type: "text", text: `[Full output: ${process.env.TMPDIR}/a.txt (read with offset/limit)]` },
    { type: "text", text: `[Binary resource r (pdf) saved to ${process.env.TMPDIR}/b.pdf]` },
  ] }),
});"""


def list_tool_names(request):
    return {tool["function"]["name"] for tool in request["tools"]} - {"powershell"}


def get_system_prompt(request):
    return get_content_text(request["messages"][0]["content"])


def test_prompt_and_tools_follow_the_mode_and_branch_in_one_worker(panel, model, project):
    commit_all(write_tree(project, {".pi/extensions/dump.js": EXTENSION}))
    subprocess.run(["git", "-C", project, "switch", "-qc", "topic/a"], check=True)
    tab = panel.open_session(project, "read-only")
    enable_resource(tab, "extensions")
    tab.run(model.add_script())
    first_request, workers = model.requests[-1], set(panel.find_workers())
    text = get_system_prompt(first_request)
    assert list_tool_names(first_request) == READ_TOOLS
    assert f"{datetime.now(UTC):%Y-%m-%d} (UTC)\nGit branch: topic/a\nMode: read-only." in text
    assert "cannot open a port" in text and "only inspects" not in text
    assert "node_modules" not in text and "- write:" not in text

    tab.run(model.add_script())
    assert get_system_prompt(model.requests[-1]) == text
    assert model.requests[-1]["tools"] == first_request["tools"]

    with panel.open_api_client() as api:
        rule = {"kind": "inspect", "pattern": "", "effect": "allow"}
        api.post(f"/sessions/{tab.id}/rules", json=rule).raise_for_status()
    tab.run(model.add_script())
    assert list_tool_names(model.requests[-1]) == READ_TOOLS | {"bash"}
    assert "only inspects" in get_system_prompt(model.requests[-1])

    # The mode and the branch change during a run.
    prompt = model.add_script(
        QUESTION_CALL, build_bash_call("git switch -qc b"), build_call("dump")
    )
    tab.send(prompt)
    wait_for_dialog(tab)
    tab.post("change", mode="auto")
    answer_dialog(tab, option=1)
    tab.wait_until_idle("allow")
    second_request, last_request = model.get_requests(prompt)[1], model.requests[-1]
    assert list_tool_names(second_request) == ALL_TOOLS
    assert "Git branch: topic/a\nMode: auto." in get_system_prompt(second_request)
    assert "Git branch: b\nMode: auto." in get_system_prompt(last_request)
    assert "temp file" not in str(last_request["tools"])
    answer, _, dump = model.get_tool_results(prompt)
    assert answer == "The user answered: 443"
    assert dump.splitlines() == [
        "[The rest is not available, so request less output]",
        "[Binary resource r (pdf) is not available]",
    ]
    assert set(panel.find_workers()) == workers


def test_question_takes_any_text_and_can_be_cancelled_or_stopped(panel, model, project):
    tab = panel.open_session(project)
    tab.send(prompt := model.add_script(QUESTION_CALL, QUESTION_CALL, QUESTION_CALL))
    with panel.open_api_client() as api:
        dialog = wait_for_pending(api, f"/sessions/{tab.id}", "dialogs")
        assert (dialog["method"], dialog["options"]) == ("question", ["80", "443"])
        assert api.post(f"/dialogs/{dialog['id']}", json={"value": " "}).is_client_error
        api.post(f"/dialogs/{dialog['id']}", json={"value": "8080"}).raise_for_status()
    answer_dialog(tab, cancel="yes")
    wait_for_dialog(tab)
    tab.post("stop")
    tab.wait_until_idle()
    answered, dismissed = model.get_tool_results(prompt)
    assert answered == "The user answered: 8080" and "dismissed" in dismissed
    states = [row["state"] for row in tab.query_rows("dialog")]
    assert states == ["answered", "cancelled", "cancelled"]


def test_run_of_a_program_never_waits_for_a_question(panel, model, project):
    with panel.open_api_client() as api:
        text = model.add_script(QUESTION_CALL)
        wait_for_prompt_state(api, send_prompt(api, create_session(api, project), text))
    assert "ask_with_options" not in list_tool_names(model.requests[-1])
    assert "Ask it in your reply" in model.get_tool_results(text)[0]

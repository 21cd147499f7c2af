import pytest

from runtime_manager.common.exceptions import UnavailableError
from tests.support.waiting import wait_until
from workbench.checkpoints.recorder import CheckpointRecorder
from workbench.models import Approval, Rule


def submit_tool_call(panel, session, op="write", tool="write", **fields):
    async def call_tool(pi):
        await pi.request_tool(op, tool, **fields or {"path": "notes.txt", "content": "new"})
        await pi.reply("Done")

    return panel.submit(session, script=call_tool)


def wait_for_result(panel, prompt):
    """Returns the tool's result and its audit record."""
    panel.wait_for_run(prompt)
    return panel.backend.instances[0].tool_results[0], prompt.session.approvals.get()


def test_write_waits_for_approval_and_is_then_recorded(panel, session, project):
    prompt = submit_tool_call(panel, session)
    assert "+new" in panel.wait_for_approval(session).detail
    assert not (project / "notes.txt").exists() and not session.checkpoints.exists()
    panel.decide(session, Approval.State.ALLOWED)
    result, approval = wait_for_result(panel, prompt)
    assert (result, approval.outcome, approval.decided_by) == ({}, "done", "owner")
    assert (project / "notes.txt").read_text() == "new"
    assert session.checkpoints.get().changes.count() == 1


def test_denial_gives_the_model_the_reason(panel, session, project):
    prompt = submit_tool_call(panel, session)
    panel.decide(session, Approval.State.DENIED, "Wrong file")
    error, _ = wait_for_result(panel, prompt)
    assert (error.code, error.parameters) == ("denied_by_user", {"reason": "Wrong file"})
    assert list(project.iterdir()) == []


@pytest.mark.parametrize(
    ("mode", "state"), [("read-only", "denied"), ("auto-edit", "allowed"), ("auto", "allowed")]
)
def test_mode_decides_a_write_without_asking(panel, project, mode, state):
    _, approval = wait_for_result(panel, submit_tool_call(panel, panel.create_session(mode)))
    assert (approval.state, (project / "notes.txt").exists()) == (state, state == "allowed")


def test_deny_rule_overrides_auto_mode(panel, project):
    Rule.objects.create(project=panel.project, kind="write", pattern="*.txt", allows=False)
    error, _ = wait_for_result(panel, submit_tool_call(panel, panel.create_session("auto")))
    assert (error.code, list(project.iterdir())) == ("denied_by_policy", [])


@pytest.mark.parametrize(
    ("op", "tool", "fields"),
    [
        ("write", "write", {"path": "../outside.txt", "content": "new"}),
        ("read", "read", {"path": "../outside.txt"}),
        ("run", "bash", {"command": "echo \0"}),
        ("program", "shop", {"arguments": ["refund"]}),
    ],
)
def test_invalid_request_is_denied_and_audited(panel, op, tool, fields):
    prompt = submit_tool_call(panel, panel.create_session("auto"), op, tool, **fields)
    error, approval = wait_for_result(panel, prompt)
    assert (approval.state, approval.decided_by) == ("denied", "panel")
    assert approval.reason == error.model_message


def test_stop_cancels_the_pending_approval(panel, session, project):
    prompt = submit_tool_call(panel, session)
    panel.wait_for_approval(session)
    panel.stop_run(session)
    assert panel.wait_for_run(prompt).state == "stopped"
    assert (session.approvals.get().state, list(project.iterdir())) == ("cancelled", [])


def test_write_without_a_checkpoint_needs_approval_in_auto_mode(panel, monkeypatch):
    def fail(recorder, path):
        raise UnavailableError("store_full", "the store is full")

    monkeypatch.setattr(CheckpointRecorder, "prepare_write", fail)
    prompt = submit_tool_call(panel, session := panel.create_session("auto"))
    assert "no checkpoint, because the store is full" in panel.wait_for_approval(session).caution
    panel.decide(session, Approval.State.ALLOWED)
    assert wait_for_result(panel, prompt)[1].outcome == "done"


def test_tool_request_outside_a_run_is_denied(panel, project):
    panel.run(panel.create_session("auto"))
    pi = wait_until(lambda: panel.backend.instances)[0]
    panel.run_in_loop(pi.request_tool("write", "write", path="late.txt", content=""))
    assert (pi.tool_results[0].code, list(project.iterdir())) == ("no_active_run", [])

"""Prompts that are sent during a run."""

import signal

import pytest

from runtime_manager.broker.scripted_model import Conversation
from tests.support.model import build_bash_call
from tests.support.waiting import wait_until


def start_run_awaiting_approval(panel, model, project):
    """Return a tab whose run has a pending approval, and the prompt of that run."""
    tab = panel.open_session(project, "ask")
    tab.send(prompt := model.add_script(build_bash_call("echo one"), "First is done"))
    tab.wait_for_approval()
    return tab, prompt


def test_stop_holds_queued_prompts_separately(panel, model, project):
    tab, prompt = start_run_awaiting_approval(panel, model, project)
    for text in ("never mind", "steered", "!echo later", "/compact briefly"):
        assert tab.send(text, id=text, steer=True) is None
    assert tab.post("queue/discard", id="never mind").is_success
    assert "left the queue" in tab.post("queue/send", id="never mind").text
    tab.post("stop")
    wait_until(lambda: not tab.list_pending_approvals())
    assert tab.wait_until_idle().text.count("Not sent") == 3
    for text in ("steered", "!echo later", "/compact briefly"):
        assert tab.post("queue/edit", id=text).json()["text"] == text
    assert [run["state"] for run in tab.query_rows("run")] == ["stopped"]
    tab.run(next_prompt := model.add_script())
    assert Conversation(model.get_requests(next_prompt)[0]["messages"]).prompts == [
        prompt,
        next_prompt,
    ]


def test_queued_prompts_survive_a_restart_without_running(panel, model, project):
    tab, _ = start_run_awaiting_approval(panel, model, project)
    tab.send(steering_prompt := model.add_script(), id="steer", steer=True)
    tab.send(follow_up := model.add_script())
    panel.stop(signal.SIGKILL)
    tab = panel.start().open_tab(tab.id)
    tab.run(model.add_script())
    assert f"{steering_prompt} Send Edit Discard Not sent {follow_up} Send" in tab.text
    assert model.get_requests(steering_prompt) == model.get_requests(follow_up) == []
    assert tab.post("queue/edit", id="steer").json()["text"] == steering_prompt


@pytest.mark.parametrize("version", ["1.12.0", "1.11.0"])
def test_steering_prompt_joins_the_run_and_follow_up_waits(isolated_panel, model, project, version):
    panel = isolated_panel  # A rollback changes the Pi version for the whole panel.
    if version != "1.12.0":
        assert version in panel.run_cli("runtime", "rollback").stdout
    tab, prompt = start_run_awaiting_approval(panel, model, project)
    assert version in panel.get("/workers/").text
    tab.send(follow_up := model.add_script("Followed up"))
    tab.send(
        steering_prompt := model.add_script(build_bash_call("echo two"), "Steered"), steer=True
    )
    tab.wait_for_text(f"After this run {follow_up} Edit Discard After this step {steering_prompt}")
    tab.wait_until_idle("allow")
    messages = model.get_requests(steering_prompt)[0]["messages"]
    assert [message["role"] for message in messages[-3:]] == ["assistant", "tool", "user"]
    assert len(model.get_requests(prompt)) == 1
    assert Conversation(model.get_requests(follow_up)[0]["messages"]).prompts == [
        prompt,
        steering_prompt,
        follow_up,
    ]
    assert [run["state"] for run in tab.query_rows("run")] == ["finished", "finished"]
    assert tab.text.index("Steered") < tab.text.index("Followed up")

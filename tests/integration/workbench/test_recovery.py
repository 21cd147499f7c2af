"""Recovery after a worker or the panel is killed, suspended or restarted."""

import signal
import time

import pytest

from tests.support.model import build_bash_call, build_call, build_slow_reply
from tests.support.waiting import is_alive, wait_until


def kill_component(panel, component):
    processes = panel.find_descendants()
    if component == "worker":
        panel.find_workers()[0].kill()
    else:
        panel.stop(signal.SIGKILL)
        panel.start()
    wait_until(lambda: not any(map(is_alive, processes)), 5)


@pytest.mark.parametrize("component", ["worker", "panel"])
def test_crash_preserves_the_partial_reply_and_repeats_no_request(
    start_panel, model, project, component
):
    panel = start_panel()
    tab = panel.open_session(project)
    tab.send(prompt := model.add_script(build_slow_reply(2000)))
    tab.send(queued_prompt := model.add_script())
    tab.wait_for_text("word020")
    time.sleep(1)
    kill_component(panel, component)
    text = tab.wait_until_idle().text
    assert tab.status == "interrupted"
    assert [text.count(part) for part in ("word020", "Interrupted", queued_prompt)] == [1, 1, 1]
    assert [tab.post("continue").status_code for _ in range(2)] == [204, 204]
    text = tab.wait_until_idle().text
    assert text.index("word020") < text.index("Interrupted") < text.index("Done.")
    assert (
        len(model.get_requests(prompt)),
        len(model.get_requests(queued_prompt)),
        len(tab.query_rows("run")),
    ) == (1, 0, 2)


@pytest.mark.parametrize("component", ["worker", "panel"])
def test_interrupted_command_shows_outcome_unknown(start_panel, model, project, component):
    panel = start_panel()
    tab = panel.open_session(project, "ask")
    tab.send(model.add_script(build_bash_call("echo ran >> count; setsid sleep 777 & sleep 777")))
    tab.decide_approval("allow")
    wait_until((project / "count").exists)
    kill_component(panel, component)
    assert "Outcome unknown" in tab.wait_until_idle().text
    tab.post("continue")
    tab.wait_until_idle()
    assert (project / "count").read_text() == "ran\n"


def test_restart_cancels_approvals_and_preserves_undelivered_prompts(start_panel, model, tmp_path):
    panel = start_panel(max_workers=1)
    approval_tab, waiting_tab = (panel.open_session(tmp_path / name, "ask") for name in "ab")
    approval_tab.send(model.add_script(build_call("write", path="x", content="x")))
    approval = approval_tab.wait_for_approval()
    working_tab = panel.open_session(tmp_path / "c")
    working_tab.send(model.add_script(build_slow_reply(4000)))
    working_tab.wait_for_text("word001")
    waiting_tab.send(undelivered_prompt := model.add_script("Delivered"))
    kill_component(panel, "panel")
    assert "Not run" in approval_tab.text
    assert "cancelled already" in approval_tab.decide_approval("allow", approval).text
    assert f"Not sent {undelivered_prompt}" in waiting_tab.text
    waiting_tab.post("continue")
    assert "Delivered" in waiting_tab.wait_until_idle().text


def test_suspended_worker_is_killed_at_the_next_start(start_panel, project):
    panel = start_panel()
    panel.open_session(project).run("Hello")
    worker = panel.find_workers()[0]
    worker.suspend()
    kill_component(panel, "panel")
    assert not is_alive(worker)


def test_stop_works_on_a_suspended_worker(start_panel, model, project):
    panel = start_panel()
    tab = panel.open_session(project)
    tab.send(model.add_script(build_slow_reply()))
    tab.wait_for_text("word003")
    panel.find_workers()[0].suspend()
    tab.post("stop")
    assert "word003" in tab.wait_until_idle().text.partition("Stopped")[0]
    assert tab.status == "idle"


def test_sigterm_records_the_run_and_leaves_no_process(start_panel, model, project):
    panel = start_panel()
    tab = panel.open_session(project)
    tab.send(model.add_script(build_slow_reply()))
    tab.wait_for_text("word003")
    processes = panel.find_descendants()
    panel.stop()
    assert (panel.process.returncode, tab.status) == (0, "interrupted")
    assert not any(map(is_alive, processes))


def test_history_missing_from_the_database_is_recovered_read_only(start_panel, model, project):
    panel = start_panel()
    tab = panel.open_session(project, "ask").run(
        model.add_script("Remember me", prompt="The lost one")
    )
    panel.stop()
    with tab.history.open("a") as history:
        history.write('{"type": "message", "torn\n')
    for file in panel.data_directory.glob("panel.sqlite3*"):
        file.unlink()
    panel.start().sign_in()
    assert (tab.session_row["title"], tab.session_row["mode"]) == ("The lost one", "read-only")
    assert "Remember me" in tab.text
    assert "1 line of this history could not be read" in tab.text

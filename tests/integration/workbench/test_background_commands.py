"""A session's background commands outlive its worker, and their end is reported."""

import re
import signal

from tests.support.model import build_bash_call, build_call
from tests.support.waiting import wait_until


def start_background_command(panel, model, project, command):
    tab = panel.open_session(project, "auto")
    tab.run(model.add_script(build_bash_call(f"{command} &")))
    tab.wait_for_text("Still running")
    return tab


def get_next_context(model, tab):
    tab.run(prompt := model.add_script())
    return str(model.get_requests(prompt)[0]["messages"])


def test_command_outlives_reclamation_until_a_limit_or_a_crash(start_panel, model, tmp_path):
    panel = start_panel(idle_minutes=0.005, max_idle_sandboxes=1)
    command = "echo up > /tmp/log; (until [ -e go ]; do sleep 0.1; done; touch late; sleep 801)"
    first_tab = start_background_command(panel, model, tmp_path / "a", command)
    wait_until(lambda: not panel.find_workers())
    (tmp_path / "a/go").touch()
    wait_until(lambda: [row["path"] for row in panel.query("SELECT * FROM workbench_change")])
    first_tab.run(prompt := model.add_script(build_call("read", path="/tmp/log")))
    assert model.get_tool_results(prompt) == ["up\n"]
    assert "Still running" in first_tab.text

    second_tab = start_background_command(panel, model, tmp_path / "b", "sleep 802")
    first_tab.wait_for_text("was ended, because more than PILOTHOUSE_MAX_IDLE_SANDBOXES")
    assert not panel.find_descendants("sleep 801")

    panel.stop(signal.SIGKILL)
    panel.start()
    second_tab = panel.open_tab(second_tab.id)
    second_tab.wait_for_text("was ended, because the panel stopped")
    notice = "`sleep 802 &` was ended, because the panel stopped"
    assert [get_next_context(model, second_tab).count(notice) for _ in range(2)] == [1, 1]
    assert "was ended" not in second_tab.text


def test_end_it_works_without_a_worker_and_closes_the_sandbox(start_panel, model, project):
    panel = start_panel(idle_minutes=0.005)
    tab = start_background_command(panel, model, project, "sleep 803")
    wait_until(lambda: not panel.find_workers())
    assert tab.post(re.search(r"commands/\d+/stop", panel.get(tab.path).text)[0]).is_success
    wait_until(lambda: not panel.find_descendants())
    assert "was ended, because the user chose End it" in get_next_context(model, tab)


def test_only_a_change_of_the_sandbox_ends_a_command(panel, model, project, tmp_path):
    tab = start_background_command(panel, model, project, "sleep 804")
    project_path = f"/projects/{tab.session_row['project_id']}"
    workers = panel.find_workers()
    panel.query("UPDATE workbench_session SET instructions = 'Be brief.'")
    assert "was ended" not in get_next_context(model, tab)
    assert panel.find_workers() != workers
    assert panel.find_descendants("sleep 804")
    (tmp_path / "listed").mkdir()
    panel.post(f"{project_path}/folders/", path=str(tmp_path / "listed"))
    assert "settings changed" in get_next_context(model, tab)
    assert "was ended, because the sandbox's settings changed" in tab.text
    assert not panel.find_descendants("sleep 804")


def test_archiving_ends_a_command(panel, model, project):
    tab = start_background_command(panel, model, project, "sleep 805")
    assert tab.post("change", archived="yes").is_success
    tab.wait_for_text("was ended, because the session was archived")
    assert not panel.find_descendants("sleep 805")

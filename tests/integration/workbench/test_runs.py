"""Prompts, Stop and a session's settings, on the real Pi."""

import shutil

import pytest
from filelock import FileLock

from runtime_manager.broker.scripted_model import Reply
from tests.support.model import build_bash_call, build_call, build_slow_reply
from tests.support.waiting import is_alive, wait_until


def test_duplicate_prompt_id_runs_once(panel, model, project):
    tab, prompt = panel.open_session(project), model.add_script(build_slow_reply(20))
    assert [tab.send(prompt, id="same"), panel.open_tab(tab.id).send(prompt, id="same")] == [
        None,
        None,
    ]
    tab.wait_until_idle().run(prompt, id="same")
    assert len(model.get_requests(prompt)) == 1


def test_title_is_derived_from_the_first_message_only(panel, project):
    tab = (
        panel.open_session(project)
        .run("  Tidy the\nparser " + "please " * 30)
        .run("Something else")
    )
    assert tab.session_row["title"] == "Tidy the parser " + "please " * 6 + "please…"


@pytest.mark.parametrize(
    ("text", "reason"), [(" \n", "empty"), ("x" * 200_001, "200,000")], ids=len
)
def test_invalid_prompt_is_rejected_with_the_reason(panel, project, text, reason):
    tab = panel.open_session(project)
    assert reason in tab.send(text)
    assert tab.query_rows("prompt") == []


def test_prompt_waits_for_the_runtime_lock(panel, model, project):
    tab, prompt = (
        panel.open_session(project).run("Start a worker"),
        model.add_script(Reply("At last")),
    )
    with FileLock(panel.data_directory / "runtime/manage.lock"):
        assert tab.send(prompt) is None
        tab.wait_for_text("Waiting for work on the runtime")
        assert model.get_requests(prompt) == []
    assert "At last" in tab.wait_until_idle().text


def test_run_continues_after_the_socket_closes(panel, model, project):
    tab = panel.open_session(project)
    tab.send(model.add_script(build_slow_reply(30)))
    tab.close()
    assert "word029" in tab.wait_until_idle().text


def test_lone_surrogate_is_replaced(panel, model, project):
    tab = panel.open_session(project).run(model.add_script(Reply("broken \ud83d pair")))
    assert "broken ? pair" in tab.text


@pytest.mark.parametrize("phase", ["immediately", "streaming", "approval"])
def test_stop_marks_the_run_stopped_and_the_session_stays_usable(panel, model, project, phase):
    tab = panel.open_session(project, "ask")
    tab.send(
        model.add_script(
            build_call("write", path="x", content="") if phase == "approval" else build_slow_reply()
        )
    )
    if phase != "immediately":
        tab.wait_for_text("word003" if phase == "streaming" else "Waiting for you")
    tab.post("stop")
    wait_until(lambda: tab.status == "idle")
    text = tab.wait_until_idle().text
    assert text.count("Stopped") == 1
    assert "fail" not in text.lower()
    assert {"streaming": "word003", "approval": "Not run"}.get(phase, "task") in text
    assert not (project / "x").exists()
    assert "Still here" in tab.run(model.add_script("Still here")).text


def test_stop_kills_detached_processes_that_ignore_sigterm(panel, model, project):
    tab = panel.open_session(project, "ask")
    tab.send(
        model.add_script(build_bash_call("trap '' TERM; (env -i setsid sleep 4321 &); sleep 4321"))
    )
    tab.decide_approval("allow")
    wait_until(
        lambda: (
            [process.name() for process in panel.find_descendants("sleep 4321")].count("sleep") == 2
        )
    )
    processes = panel.find_descendants("sleep 4321")
    tab.post("stop")
    tab.wait_until_idle()
    assert not any(map(is_alive, processes))


def test_command_result_has_the_exit_code_and_output_tail(panel, model, project):
    prompt = model.add_script(
        build_bash_call("seq 300000; printf '\\033[31mred\\033[0m' >&2; exit 3")
    )
    panel.open_session(project, "ask").run(prompt, "allow")
    result = model.get_tool_results(prompt)[0]
    assert result.startswith("[The command printed 1,988,907 bytes")
    assert result.endswith("300000\nred\n\nCommand exited with code 3")


def test_session_keeps_its_mode_when_the_default_changes(panel, project):
    old_tab = panel.open_session(project)
    panel.post("/projects/default-mode/", mode="ask")
    new_tab = panel.open_session(project)
    panel.post("/projects/default-mode/", mode="read-only")
    assert (old_tab.session_row["mode"], new_tab.session_row["mode"]) == ("read-only", "ask")


def test_missing_project_is_reported_and_history_stays_readable(panel, model, project):
    tab = panel.open_session(project).run(model.add_script("From before"))
    shutil.rmtree(project)
    assert f"The project folder {project} is missing" in tab.text
    assert "From before" in tab.text
    assert "is missing" in tab.send("More")


def test_unsafe_or_invalid_project_path_is_rejected(panel, tmp_path):
    (tmp_path / "link").symlink_to(panel.home)
    reasons = {
        panel.home: "home folder",
        "~": "home folder",
        tmp_path / "link": "home folder",
        "/": "home folder",
        panel.data_directory: "contains the panel",
        panel.data_directory / "secrets": "part of the panel",
        tmp_path / "absent": "no folder at",
        "relative/path": "full path",
    }
    for path, reason in reasons.items():
        assert reason in panel.post("/projects/", htmx=False, path=str(path)).text


def test_pasted_project_path_is_normalized(panel, tmp_path):
    (directory := tmp_path / "my project").mkdir()
    for path_input in (f" {directory}/ ", f'"{directory}"', str(directory).replace(" ", "\\ ")):
        assert "/sessions/" in panel.post("/projects/", htmx=False, path=path_input).url.path
    assert len(panel.query("SELECT * FROM workbench_project WHERE path LIKE '%my project%'")) == 1

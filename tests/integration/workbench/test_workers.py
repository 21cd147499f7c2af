"""Worker pool capacity, eviction and prewarming."""

import time

from tests.support.model import build_call, build_slow_reply
from tests.support.waiting import wait_until

WRITE_CALL = build_call("write", path="x", content="x")


def test_least_recently_used_idle_worker_is_evicted(start_panel, tmp_path):
    panel = start_panel(max_workers=2)
    first, second, third = (panel.open_session(tmp_path / name) for name in "abc")
    for tab in (first, second, first, third):
        tab.run("Hello")
    assert [tab.has_worker for tab in (first, second, third)] == [True, False, True]
    assert len(panel.find_workers()) == 2


def test_prompt_waits_for_a_working_session_but_not_for_an_approval(start_panel, model, tmp_path):
    panel = start_panel(max_workers=1, idle_minutes=0.005)
    approval_tab, stopped_tab, waiting_tab, working_tab = (
        panel.open_session(tmp_path / name, "ask") for name in "abcd"
    )
    approval_tab.send(model.add_script(WRITE_CALL))
    approval_tab.wait_for_approval()
    working_tab.send(model.add_script(build_slow_reply(4000)))
    working_tab.wait_for_text("word001")
    stopped_tab.send(cancelled_prompt := model.add_script("Too late"))
    waiting_tab.send(model.add_script("My turn"))
    waiting_tab.wait_for_text("Waiting for a worker")
    stopped_tab.post("stop")
    time.sleep(1.5)  # Several idle timeouts.
    assert [tab.status for tab in (approval_tab, stopped_tab, waiting_tab)] == [
        "needs-you",
        "idle",
        "waiting",
    ]
    approval_tab.wait_until_idle("allow")
    assert (tmp_path / "a/x").exists()
    working_tab.post("stop")
    assert "My turn" in waiting_tab.wait_until_idle().text
    assert cancelled_prompt in stopped_tab.text
    assert model.get_requests(cancelled_prompt) == []
    wait_until(lambda: not panel.find_workers())


def test_closed_worker_restarts_on_a_prompt_and_not_on_a_page_load(start_panel, model, project):
    panel = start_panel()
    tab = panel.open_session(project)
    tab.send(first_prompt := model.add_script(build_slow_reply(40)))
    tab.wait_for_text("word001")
    assert "Stop the run first" in tab.post("close-worker").text
    assert tab.wait_until_idle().post("close-worker").is_success
    assert "word039" in tab.text
    assert panel.find_descendants() == []
    tab.run(second_prompt := model.add_script())
    assert first_prompt in str(model.get_requests(second_prompt)[0]["messages"])


def test_typing_prewarms_the_worker(start_panel, project):
    panel = start_panel()
    tab = panel.open_session(project)
    tab.socket.send('{"type": "typing"}')
    workers = wait_until(panel.find_workers)
    tab.run("Hello")
    assert panel.find_workers() == workers


def test_prewarming_evicts_an_idle_worker_and_keeps_its_background_command(
    start_panel, model, tmp_path
):
    panel = start_panel(max_workers=2)
    background_tab, idle_tab, typing_tab = (
        panel.open_session(tmp_path / name, "auto") for name in "abc"
    )
    background_tab.run(model.add_script(build_call("bash", command="sleep 300 &")))
    background_tab.wait_for_text("sleep 300")
    idle_tab.run("Hello")
    typing_tab.socket.send('{"type": "typing"}')
    wait_until(lambda: typing_tab.has_worker)
    assert [background_tab.has_worker, idle_tab.has_worker] == [False, True]
    assert "Still running sleep 300" in background_tab.text


def test_typing_protects_a_worker_from_eviction(start_panel, tmp_path):
    panel = start_panel(max_workers=2)
    first, second, third = (panel.open_session(tmp_path / name) for name in "abc")
    first.run("Hello")
    second.run("Hello")
    assert panel.get(f"{first.path}complete/", q="/").is_success  # Counts as typing, synchronously.
    third.socket.send('{"type": "typing"}')
    wait_until(lambda: third.has_worker)
    assert [first.has_worker, second.has_worker] == [True, False]

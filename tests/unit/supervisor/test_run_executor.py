import asyncio
import json
import threading

import pytest
from django.db import OperationalError

from tests.support.waiting import wait_until
from workbench.event_bus import commands
from workbench.event_bus.bus import event_bus
from workbench.history import index
from workbench.history.branches import ensure_history
from workbench.models import Run
from workbench.runs import lifecycle
from workbench.supervisor import run_executor


def submit_blocked(panel, session):
    """Returns the prompt, and an event that lets its run finish."""
    released = threading.Event()

    async def reply_when_released(pi):
        while not released.is_set():
            await asyncio.sleep(0.005)
        await pi.reply("Released")

    prompt = panel.submit(session, "Blocked", reply_when_released)
    wait_until(lambda: session.runs.filter(state="running"))
    return prompt, released


def test_finished_run_has_its_reply_in_the_transcript(panel, session):
    run = panel.run(session, "Hello")
    texts = [item.text for item in panel.get_snapshot(session).items if hasattr(item, "text")]
    assert (run.state, texts) == ("finished", ["Hello", "Reply to Hello"])


def test_queued_prompts_run_in_order(panel, session):
    _, released = submit_blocked(panel, session)
    last_prompt = [panel.submit(session, text) for text in ("Second", "Third")][-1]
    released.set()
    panel.wait_for_run(last_prompt)
    assert panel.backend.instances[0].prompts == ["Blocked", "Second", "Third"]


def test_stop_holds_the_queue_and_keeps_the_worker(panel, session):
    prompt, _ = submit_blocked(panel, session)
    queued_prompt = panel.submit(session, "Queued")
    panel.stop_run(session)
    assert panel.wait_for_run(prompt).state == "stopped"
    queued_prompt.refresh_from_db()
    assert (queued_prompt.state, panel.list_worker_sessions()) == ("held", {session.pk})


def test_worker_exit_interrupts_the_run_without_resending(panel, session):
    prompt, _ = submit_blocked(panel, session)
    panel.loop.call_soon_threadsafe(panel.backend.instances[0].kill)
    assert panel.wait_for_run(prompt).state == "interrupted"
    panel.run(session, "Next")
    assert [pi.prompts for pi in panel.backend.instances] == [["Blocked"], ["Next"]]


def test_provider_error_fails_the_run_and_names_the_channel(panel, session):
    run = panel.run(session, script=lambda pi: pi.reply("", stopReason="error", errorMessage="418"))
    assert (run.state, run.error, run.channel) == ("failed", "418", session.model.split("/")[0])


def test_shutdown_interrupts_the_run(panel, session):
    prompt, _ = submit_blocked(panel, session)
    panel.stop()
    panel.start()
    assert panel.wait_for_run(prompt).state == "interrupted"


def test_end_of_run_is_saved_once_the_disk_has_space(panel, session, monkeypatch, logged_errors):
    def fail(*arguments):
        raise OperationalError("database or disk is full")

    def fail_once(*arguments):
        attempts.append(arguments)
        (end_run if attempts[1:] else fail)(*arguments)

    attempts, end_run = [], lifecycle.end_run
    monkeypatch.setattr(run_executor, "SAVE_RETRY_DELAY_SECONDS", 0.01)
    monkeypatch.setattr(lifecycle, "end_run", fail_once)
    assert (panel.run(session).state, len(attempts)) == ("finished", 2)
    logged_errors.clear()


def test_failure_to_summarize_ends_the_run_once(panel, session, monkeypatch, logged_errors):
    def fail(run):
        raise OSError("Input/output error")

    with monkeypatch.context() as patch:
        patch.setattr(lifecycle, "build_receipt", fail)
        run = panel.run(session, "First")
    assert (run.state, "Input/output error" in run.error) == ("failed", True)
    assert panel.run(session, "Second").state == "finished"
    assert panel.backend.instances[0].prompts == ["First", "Second"]
    logged_errors.clear()


def test_late_stop_does_not_affect_the_next_run(panel, session):
    earlier_run = panel.run(session)
    prompt, released = submit_blocked(panel, session)
    event_bus.request_blocking(commands.StopRun(session.pk, earlier_run.pk))
    released.set()
    assert panel.wait_for_run(prompt).state == "finished"


def make_history_unreadable(session):
    """Permissions do not stop root, but nobody can open a directory as a file."""
    session.history_file.unlink()
    session.history_file.mkdir()


def test_unreadable_history_fails_the_run_and_names_the_file(panel, session):
    panel.run(session)
    make_history_unreadable(session)
    run = panel.run(session)
    assert run.state == "failed"
    assert f"{session.history_file} cannot be opened: Is a directory" in run.error
    assert panel.get_snapshot(session).state.problem == run.error


def test_unreadable_history_does_not_prevent_startup(panel, session):
    panel.run(session)
    panel.stop()
    Run.objects.update(state="running", ended_at=None)
    make_history_unreadable(session)
    panel.start()
    assert "cannot be opened" in session.runs.get().error
    assert panel.run(panel.create_session()).state == "finished"


@pytest.mark.parametrize("paused_line", [0, 700], ids=["first batch", "later batch"])
def test_indexing_a_long_history_delays_no_other_session(panel, session, monkeypatch, paused_line):
    def parse_and_pause(line):
        if f'"long-{paused_line}"'.encode() in line and not paused.is_set():
            paused.set()
            resumed.wait()
        return parse_record(line)

    ensure_history(session)
    message = {"role": "user", "content": "word " * 100}
    with session.history_file.open("a") as file:
        for number in range(1200):
            print(
                json.dumps({"type": "message", "id": f"long-{number}", "message": message}),
                file=file,
            )
    paused, resumed, parse_record = threading.Event(), threading.Event(), index.parse_record
    monkeypatch.setattr(index, "parse_record", parse_and_pause)
    event_bus.send(commands.RefreshSession(session.pk))
    try:
        wait_until(paused.is_set)
        assert panel.run(panel.create_session()).state == "finished"
    finally:
        resumed.set()
    panel.get_snapshot(session)
    assert session.entries.count() == 1200

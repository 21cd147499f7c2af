import asyncio
import time

from runtime_manager.common.exceptions import UnavailableError
from tests.support.waiting import wait_until
from workbench.event_bus import commands
from workbench.event_bus.bus import event_bus
from workbench.models import Session
from workbench.workers.pool import WorkerPool


async def hang(pi):
    await asyncio.Future()


def occupy_worker(panel):
    panel.submit(session := panel.create_session(), "Hang", hang)
    wait_until(lambda: session.runs.filter(state="running"))
    return session


def test_worker_is_reused_until_its_configuration_changes(panel, session):
    panel.run(session, "First")
    panel.run(session, "Second")
    Session.objects.update(instructions="Be brief.")
    panel.run(session, "Third")
    assert [pi.prompts for pi in panel.backend.instances] == [["First", "Second"], ["Third"]]


def test_full_pool_evicts_least_recently_used_worker(panel):
    first, second, third = (panel.create_session() for _ in range(3))
    for session in (first, second, first, third):
        panel.run(session)
    assert panel.list_worker_sessions() == {first.pk, third.pk}


def test_run_waits_while_every_worker_is_busy(panel, session):
    first, second = occupy_worker(panel), occupy_worker(panel)
    prompt = panel.submit(session)
    wait_until(lambda: "all of them are busy" in panel.get_snapshot(session).state.activity)
    panel.stop_run(first)
    assert panel.wait_for_run(prompt).state == "finished"
    assert panel.list_worker_sessions() == {second.pk, session.pk}


def test_prewarming_evicts_no_busy_worker(panel, session):
    busy_ids = {occupy_worker(panel).pk, occupy_worker(panel).pk}
    event_bus.request_blocking(commands.PrewarmWorker(session.pk))
    assert panel.list_worker_sessions() == busy_ids


def test_failed_start_fails_the_run_and_frees_the_slot(panel, session):
    panel.backend.start_error = UnavailableError("no_relay", "The relay is missing.")
    run = panel.run(session)
    assert (run.state, run.error) == ("failed", "The worker did not start. The relay is missing.")
    wait_until(lambda: panel.list_worker_sessions() == set())
    panel.backend.start_error = None
    assert panel.run(session).state == "finished"


def test_eviction_continues_after_an_exception(panel, session, monkeypatch, logged_errors):
    async def fail(pool):
        raise OSError("Input/output error")

    panel.run(session)
    with monkeypatch.context() as patch:
        patch.setattr(WorkerPool, "close_expired_workers", fail)
        wait_until(lambda: logged_errors)
    panel.runtime_directory.rmdir()
    wait_until(lambda: panel.list_worker_sessions() == set())
    assert {str(record.exc_info[1]) for record in logged_errors} == {"Input/output error"}
    logged_errors.clear()


def test_blocking_call_in_the_loop_is_detected(panel, session, monkeypatch, logged_errors):
    monkeypatch.setattr(WorkerPool, "_is_full", lambda pool: time.sleep(0.001))
    assert "Blocking call to time.sleep" in panel.run(session).error
    logged_errors.clear()


def test_sessions_that_wait_for_a_user_do_not_count_against_the_limit(panel, session):
    async def request_write(pi):
        await pi.request_tool("write", "write", path="a.txt", content="a")

    waiting_sessions = [panel.create_session() for _ in range(3)]
    Session.objects.update(mode="ask")
    for waiting_session in waiting_sessions:
        panel.submit(waiting_session, "Write", request_write)
    wait_until(lambda: Session.objects.filter(status="needs-you").count() == 3)
    assert panel.run(session).state == "finished"
    assert len(panel.list_worker_sessions()) == 4
    for waiting_session in waiting_sessions:
        panel.stop_run(waiting_session)
    wait_until(lambda: len(panel.list_worker_sessions()) == 2)

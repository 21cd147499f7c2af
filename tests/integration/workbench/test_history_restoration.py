"""A history file that is deleted, replaced or truncated under a live worker."""

import asyncio
import os
from contextlib import closing

import pytest

from tests.support.histories import build_conversation, build_history
from tests.support.model import build_call, build_slow_reply, send_reply
from tests.support.panel import Panel
from tests.support.waiting import wait_until


def replace_file(path, content):
    (temporary_path := path.with_name("temporary")).write_bytes(content)
    temporary_path.replace(path)


FOREIGN_HISTORY = "".join(build_history(build_conversation("Foreign prompt", "Reply"))).encode()
FAULTS = {
    "deleted": lambda path: path.unlink(),
    "copied": lambda path: replace_file(path, path.read_bytes()),
    "foreign": lambda path: replace_file(path, FOREIGN_HISTORY),
    "truncated": lambda path: os.truncate(path, 0),
    "last line truncated": lambda path: os.truncate(path, path.stat().st_size - 20),
}


@pytest.fixture(scope="module")
def unsandboxed_panel(tmp_path_factory, model):
    with closing(Panel(tmp_path_factory.mktemp("panel"), sandbox="off")) as panel:
        yield panel.start_configured(model)


def assert_conversation(tab, model, *replies):
    """The page and the model's next request each have every reply once."""
    tab.run(prompt := model.add_script("Final reply"))
    context, text = str(model.get_requests(prompt)[0]["messages"]), tab.text
    assert [(text.count(reply), context.count(reply)) for reply in replies] == [(1, 1)] * len(
        replies
    )
    assert "Final reply" in text and "Final reply" in tab.history.read_text()
    assert {run["state"] for run in tab.query_rows("run")} == {"finished"}


@pytest.mark.parametrize(
    ("fixture_name", "fault"),
    [*(("panel", fault) for fault in FAULTS), ("unsandboxed_panel", "deleted")],
)
def test_replies_survive_a_fault_during_a_run(request, model, project, fixture_name, fault):
    tab = request.getfixturevalue(fixture_name).open_session(project)

    async def inject_fault(model_request):
        await asyncio.to_thread(FAULTS[fault], tab.history)
        return await send_reply(build_call("ls", path="."), model_request)

    tab.run(model.add_script("First reply")).run(model.add_script(inject_fault, "Second reply"))
    assert "Second reply" in tab.text and "History restored" in tab.text
    assert_conversation(tab, model, "First reply", "Second reply")
    displaced = [path.read_bytes() for path in tab.history.parent.glob("history.displaced-*")]
    assert (FOREIGN_HISTORY in displaced) == (fault == "foreign")
    assert "Foreign prompt" not in tab.text


def test_replies_survive_faults_between_runs(panel, model, project):
    tab = panel.open_session(project).run(model.add_script("First reply"))
    FAULTS["truncated"](tab.history)
    tab.run(model.add_script("Second reply"))
    FAULTS["deleted"](tab.history)
    wait_until(tab.history.exists)  # Without a prompt.
    assert_conversation(tab, model, "First reply", "Second reply")


def test_edit_that_keeps_every_entry_is_not_reverted(panel, model, project):
    tab = panel.open_session(project).run(model.add_script("Original reply"))
    replace_file(tab.history, tab.history.read_bytes().replace(b"Original reply", b"Edited reply"))
    assert_conversation(tab, model, "Edited reply")


def test_run_fails_and_keeps_its_reply_if_the_worker_is_lost_too(isolated_panel, model, project):
    tab = isolated_panel.open_session(project).run(model.add_script("First reply"))
    tab.send(model.add_script(build_slow_reply(2000), prompt="Second prompt"))
    tab.wait_for_text("word003")
    (worker,) = isolated_panel.find_workers()
    worker.suspend()
    tab.history.unlink()
    worker.kill()
    text = tab.wait_until_idle().text
    assert tab.status == "failed"
    assert all(part in text for part in ("Second prompt", "word003", "could not be restored"))


def test_deletion_without_a_worker_starts_a_consistent_history(panel, model, project):
    tab = panel.open_session(project).run(model.add_script("First reply"))
    tab.post("close-worker")
    wait_until(lambda: not tab.has_worker)
    tab.history.unlink()
    text = tab.run(model.add_script("Second reply", prompt="Second prompt")).text
    assert (tab.status, text.count("Second prompt"), text.count("Second reply")) == ("idle", 1, 1)

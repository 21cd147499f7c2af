"""Prompts that never reach the model, and the branch on which a run ends or continues."""

import asyncio

import pytest

from runtime_manager.common.exceptions import InvalidInputError
from tests.support.in_process_panel import OWNER
from tests.support.waiting import wait_until
from workbench.actions import history, prompts
from workbench.history.branches import rewind_before
from workbench.models import HistoryIndex, Prompt, Session
from workbench.runs.recovery import recover_after_restart


def list_user_messages(panel, session):
    wait_until(lambda: not panel.get_snapshot(session).state.prompt)
    return [item for item in panel.get_snapshot(session).items if item.kind == "user"]


def list_user_texts(panel, session):
    return [message.text for message in list_user_messages(panel, session)]


def create_attachment(session):
    return session.attachments.create(name="a.txt", media_type="text/plain", content=b"Body")


def occupy_all_workers(panel):
    sessions = [panel.create_session() for _ in range(2)]
    for session in sessions:
        panel.submit(session, "Blocked", lambda pi: asyncio.Event().wait())
        wait_until(lambda session=session: session.runs.filter(state="running"))
    return sessions


@pytest.mark.parametrize("is_edit", [False, True])
@pytest.mark.parametrize("cause", ["workers", "limit"])
def test_prompt_stopped_before_the_model_returns_whole(panel, session, cause, is_edit):
    for text in ("One", "Two"):
        panel.run(session, text)
    replaces = list_user_messages(panel, session)[0].seq if is_edit else None
    other_sessions = occupy_all_workers(panel) if cause == "workers" else []
    if cause == "limit":
        HistoryIndex.objects.update(cost=2)
        Session.objects.update(spending_limit=1)
    attachments = [create_attachment(session).pk]
    prompt = prompts.submit_prompt(
        OWNER, session, "new", "New", attachments=attachments, replaces=replaces
    )
    if cause == "limit":
        wait_until(lambda: session.dialogs.filter(state="pending"))
    else:
        wait_until(lambda: "all of them are busy" in panel.get_snapshot(session).state.activity)
    panel.stop_run(session)
    assert panel.wait_for_run(prompt).state == "stopped"
    assert list_user_texts(panel, session) == ["One", "Two"]
    (row,) = panel.get_snapshot(session).state.queue
    assert (row.text, row.held, row.attachments) == ("New", True, ("a.txt",))

    Session.objects.update(spending_limit=None)
    for other_session in other_sessions:
        panel.stop_run(other_session)
    panel.wait_for_run(prompts.resubmit_prompt(OWNER, session, "new"))
    assert list_user_texts(panel, session) == (["New"] if is_edit else ["One", "Two", "New"])
    assert panel.backend.instances[-1].prompts[-1] == 'New\n\n<file name="a.txt">\nBody\n</file>'
    assert panel.get_snapshot(session).state.queue == ()


def test_restart_before_an_edit_is_sent_restores_the_branch(panel, session):
    panel.run(session, "One")
    seq = list_user_messages(panel, session)[0].seq
    panel.stop()
    run = session.runs.create(first_seq=session.entries.count())
    session.prompts.create(sender_id="edit", text="New", replaces=seq, state="taken", run=run)
    rewind_before(session, seq)
    recover_after_restart()
    panel.start()
    assert list_user_texts(panel, session) == ["One"]
    assert [row.text for row in panel.get_snapshot(session).state.queue] == ["New"]


@pytest.mark.parametrize("is_discarded", [False, True])
def test_continue_sends_a_failed_prompt_unless_it_was_discarded(panel, session, is_discarded):
    panel.backend.start_error = OSError("No such file")
    prompt = panel.run(session, "Hello").prompts.get()
    assert (prompt.state, list_user_texts(panel, session)) == ("held", [])
    panel.backend.start_error = None
    if is_discarded:
        prompts.recall_prompt(OWNER, session, prompt.sender_id)
    prompts.continue_run(OWNER, session)
    wait_until(lambda: panel.get_snapshot(session).state.status == "idle")
    assert list_user_texts(panel, session) == ([] if is_discarded else ["Hello"])
    assert panel.get_snapshot(session).state.queue == ()


def test_continue_returns_to_the_branch_of_the_failed_run(panel, session):
    panel.run(session, "Original")
    seq = list_user_messages(panel, session)[0].seq
    panel.backend.scripts["Edited"] = lambda pi: pi.reply("", stopReason="error", errorMessage="x")
    panel.wait_for_run(prompts.submit_prompt(OWNER, session, "edit", "Edited", replaces=seq))
    assert list_user_texts(panel, session) == ["Edited"]
    history.switch_branch(OWNER, session, seq)
    prompts.continue_run(OWNER, session)
    panel.wait_for_run(session.prompts.last())
    assert list_user_texts(panel, session) == ["Edited", prompts.CONTINUE_PROMPT]


def test_command_cannot_replace_a_message(panel, session):
    with pytest.raises(InvalidInputError, match="cannot replace"):
        prompts.submit_prompt(OWNER, session, "1", "ls", Prompt.Kind.COMMAND, replaces=1)


def test_typed_tags_stay_text_in_a_message_and_its_fork(panel, session):
    text = '<file name="a">\nx\n</file>\n<skill name="s"> \ny\n</skill>\n<file name="b">z</file>'
    attachments = [create_attachment(session).pk]
    panel.wait_for_run(prompts.submit_prompt(OWNER, session, "1", text, attachments=attachments))
    (message,) = list_user_messages(panel, session)
    assert (message.text, message.files) == (text, ("a.txt",))
    fork = history.fork_session(OWNER, session, message.seq, "key")
    assert history.fork_session(OWNER, session, message.seq, "key") == fork
    prompt = fork.prompts.get(state="held")
    assert (prompt.text, bytes(prompt.attachments.get().content)) == (text, b"Body")

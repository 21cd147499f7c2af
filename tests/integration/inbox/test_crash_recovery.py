"""Crash recovery: the panel is killed at every stage of processing one mail."""

import asyncio
import signal
import threading
from contextlib import closing, suppress
from uuid import UUID

import httpx
from aiohttp import web

from tests.support.mail import Dovecot, InboxModel, MailboxTestClient, build_email

SUBJECT = "Through it all"


def test_kill_at_any_stage_does_not_lose_or_duplicate_data(create_panel):
    with closing(Dovecot()) as dovecot, closing(InboxModel()) as model:
        panel = create_panel(extra_ca=dovecot.ca_file).start().sign_in().add_channel(model.url)
        with closing(MailboxTestClient(panel, dovecot)) as inbox:
            kill_at_every_stage(inbox.connect(), model)
    assert "Traceback" not in panel.log.read_text()


def kill_at_every_stage(inbox, model):
    panel, mailbox, killed = inbox.panel, inbox.mailbox, threading.Event()

    def kill_panel():
        panel.stop(signal.SIGKILL)
        killed.set()
        return True

    async def kill_on_request(_):
        await asyncio.to_thread(kill_panel)
        return web.Response(status=500)

    def wait_for_kill():
        assert killed.wait(60)
        killed.clear()

    def submit_draft_action(action, **fields):
        with suppress(httpx.TransportError):
            inbox.submit_draft_action(action, inbox.query_drafts(SUBJECT)[0], **fields)

    verdict, reply = model.verdict, model.draft
    model.verdict = model.draft = kill_on_request

    # While the mail is fetched.
    inbox.imap_proxy.add_trigger(b"Please quote", kill_panel)
    mailbox.deliver(build_email(SUBJECT, Message_ID=None))
    wait_for_kill()
    assert inbox.query_mails(SUBJECT) == []

    # During triage. Resetting last_uid simulates a kill before the position was stored.
    panel.spawn_server()  # The kill can precede its first response.
    wait_for_kill()
    assert [mail["state"] for mail in inbox.query_mails(SUBJECT)] == ["new"]
    panel.query("update inbox_position set last_uid = 0")

    # During the agent's run. An interrupted run continues only on a user's request.
    model.verdict = verdict
    panel.spawn_server()  # The kill can precede its first response.
    wait_for_kill()
    model.draft = reply
    panel.start()
    [case] = panel.query("select * from inbox_case")
    assert "The agent did not finish" in panel.get(f"/inbox/cases/{case['id']}/").text
    assert "QC-001" in panel.get("/needs-you/").text

    # After the APPEND to Drafts, before the panel receives the response.
    inbox.imap_proxy.add_trigger(b"[APPENDUID", kill_panel)
    session = panel.query("select id from workbench_session")[0]["id"]
    assert panel.post(f"/sessions/{UUID(session)}/continue/").is_success
    wait_for_kill()
    panel.start()
    inbox.wait_for_synced_draft(SUBJECT)
    assert mailbox.list_drafts() == ["Grüße: 20 HP-200."]

    # Between the APPEND of an edited draft and the removal of the previous copy.
    inbox.imap_proxy.add_trigger(b"UID STORE", kill_panel)
    submit_draft_action("save", text="Edited.")
    wait_for_kill()
    assert len(mailbox.list_drafts()) == 2
    panel.start()
    inbox.wait_for_synced_draft(SUBJECT)
    assert mailbox.list_drafts() == ["Edited."]

    # After the SMTP server accepts the mail, before the panel receives the response.
    inbox.smtp.on_mail = lambda: kill_panel() and "250 OK"
    submit_draft_action("send")
    wait_for_kill()
    panel.start()
    assert inbox.wait_for_synced_draft(SUBJECT)["state"] == "unknown"
    assert "Outcome unknown" in panel.get("/needs-you/").text
    submit_draft_action("send")

    # After the APPEND to Sent.
    inbox.imap_proxy.add_trigger(b"[APPENDUID", kill_panel)
    submit_draft_action("sent")
    wait_for_kill()
    panel.start()
    assert inbox.wait_for_synced_draft(SUBJECT)["state"] == "sent"

    assert [message.get_content().strip() for message in inbox.smtp.list_mails()] == ["Edited."]
    assert (mailbox.list_drafts(), len(mailbox.list_mails("Sent")), mailbox.list_flags()) == (
        [],
        1,
        [set()],
    )
    tables = ["inbox_mail", "inbox_case", "workbench_session", "inbox_draft", "inbox_version"]
    assert [len(panel.query(f"select id from {table}")) for table in tables] == [1, 1, 1, 1, 2]

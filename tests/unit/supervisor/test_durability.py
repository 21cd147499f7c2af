"""What the database holds after a power failure, simulated by a copy from its latest fsync."""

import asyncio
import os
import sqlite3
import subprocess
from contextlib import closing, nullcontext
from email.message import EmailMessage
from types import SimpleNamespace

import pytest
from django.db import connection, transaction

from panel.inbox.actions import sending
from panel.inbox.models import Case, Customer, Draft, Inbox, Mail, Version
from tests.support.in_process_panel import OWNER
from tests.support.waiting import wait_until
from workbench.actions.approvals import answer_approval
from workbench.actions.dialogs import answer_dialog
from workbench.actions.prompts import submit_prompt, upload_attachment
from workbench.models import Dialog
from workbench.tools.handlers.write import WriteHandler


class SyncedDatabase:
    def __init__(self, directory):
        self.path, self.synced_paths = connection.settings_dict["NAME"], []
        self._directory, self._fsync = directory, os.fsync

    def fsync(self, descriptor):
        self._fsync(descriptor)
        self.synced_paths.append(path := os.readlink(f"/proc/self/fd/{descriptor}"))
        if path == f"{self.path}-wal":
            self._copy = self._directory / f"synced-{len(self.synced_paths)}"
            # In another process, because closing the database file would release SQLite's locks.
            for suffix in ("-wal", ""):
                subprocess.run(["cp", f"{self.path}{suffix}", f"{self._copy}{suffix}"], check=True)

    def query(self, sql):
        with closing(sqlite3.connect(self._copy)) as database:
            return database.execute(sql).fetchall()


@pytest.fixture
def synced(panel, tmp_path, monkeypatch):
    database = SyncedDatabase(tmp_path)
    monkeypatch.setattr(os, "fsync", database.fsync)
    return database


@pytest.mark.parametrize("outer_block", [nullcontext, transaction.atomic])
def test_acknowledged_prompt_and_its_attachment_are_synced(panel, session, synced, outer_block):
    attachment = upload_attachment(OWNER, session, "notes.txt", b"attached").attachment
    panel.backend.start_error = OSError("Keep the attachment out of the history.")
    with outer_block():
        submit_prompt(OWNER, session, "1", "Hello", attachments=[attachment.pk])
    assert synced.query(
        "SELECT text, content FROM workbench_prompt p JOIN workbench_attachment ON prompt_id = p.id"
    ) == [("Hello", b"attached")]


@pytest.mark.parametrize("mode", ["ask", "auto-edit"])
def test_decision_is_synced_before_its_effect(panel, synced, monkeypatch, mode):
    rows_at_effect, take_checkpoint = [], WriteHandler.take_checkpoint

    async def record_rows(handler):
        rows_at_effect.extend(
            await asyncio.to_thread(synced.query, "SELECT state FROM workbench_approval")
        )
        await take_checkpoint(handler)

    async def write_file(pi):
        await pi.request_tool("write", "write", path="notes.txt", content="new")

    monkeypatch.setattr(WriteHandler, "take_checkpoint", record_rows)
    prompt = panel.submit(session := panel.create_session(mode), script=write_file)
    if mode == "ask":
        approval = panel.wait_for_approval(session)
        wait_until(lambda: panel.get_snapshot(session).state.status == "needs-you")
        answer_approval(OWNER, approval, allow=True)
    panel.wait_for_run(prompt)
    assert rows_at_effect == [("allowed",)]


def test_dialog_answer_is_synced(session, synced):
    answer_dialog(OWNER, Dialog.objects.create(session=session, method="input"), "yes")
    assert synced.query("SELECT answer FROM workbench_dialog") == [("yes",)]


def test_run_that_only_reads_syncs_the_database_once_and_then_its_history(panel, session, synced):
    async def read_file(pi):
        await pi.request_tool("read", "ls", path=".")
        await pi.reply("Done")

    panel.run(session, script=read_file)
    assert session.approvals.get().state == "allowed"
    assert synced.synced_paths.count(f"{synced.path}-wal") == 1
    assert synced.synced_paths[-3] == str(session.history_file)


def test_sending_mark_is_synced_before_the_mail_is_sent(synced, monkeypatch):
    rows_at_send = []
    server = SimpleNamespace(
        sendmail=lambda *_: rows_at_send.extend(synced.query("SELECT state FROM inbox_draft"))
    )
    monkeypatch.setattr(sending, "connect_smtp", lambda _: nullcontext(server))
    monkeypatch.setattr(sending.drafts, "build_reply_message", lambda *_: EmailMessage())
    Inbox.objects.create(address="sales@example.com")
    case = Case.objects.create(customer=Customer.objects.create(name="A", reference="a"))
    mail = Mail.objects.create(case=case)
    draft = Draft.objects.create(case=case, mail=mail, recipient="a@example.com")
    draft.current = Version.objects.create(draft=draft, text="Hello")
    draft.save()
    sending.send_draft(OWNER, draft, draft.current.pk, "Hello", draft.recipient)
    assert rows_at_send == [("sending",)]


def test_connection_overwrites_deleted_rows_and_does_not_sync_every_commit(db):
    with connection.cursor() as cursor:
        assert cursor.execute("PRAGMA secure_delete").fetchone() == (1,)
        assert cursor.execute("PRAGMA synchronous").fetchone() == (1,)  # NORMAL

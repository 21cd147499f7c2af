"""Synchronizes drafts to the IMAP Drafts and Sent folders. Deletes only the panel's own copies."""

import time
from contextlib import suppress
from hashlib import sha256

from django.utils.translation import gettext

from panel.inbox import tasks
from panel.inbox.actions.drafts import build_reply_message
from panel.inbox.mail.connections import ImapClient, connect_imap, find_drafts_mailbox
from panel.inbox.mail.headers import DRAFT_HEADER
from panel.inbox.models import Draft, Inbox
from runtime_manager.common.exceptions import ApplicationError

State = Draft.State
# Not translated: `_sync_draft` finds the stored notice by this prefix, and Draft has no code field.
NOT_SYNCED_NOTICE = "It is not in the mailbox's Drafts yet."
MAX_DRAFTS_PER_BATCH = 50
RETRY_DELAY_SECONDS = 20
_last_failure = (-1, 0.0)
"""`Inbox.revision` and the monotonic time at the last failure."""


def get_copy_deleted_notice() -> str:
    return gettext(
        "Its copy has left the mailbox's Drafts, so someone may have edited or sent it in a mail "
        "program. Look there before you send it."
    )


def sync_drafts() -> bool:
    global _last_failure
    inbox = Inbox.objects.get()
    unsynced_drafts = Draft.objects.filter(filed=False).exclude(state=State.SENDING)
    is_backing_off = (
        _last_failure[0] == inbox.revision
        and time.monotonic() - _last_failure[1] < RETRY_DELAY_SECONDS
    )
    if (
        not inbox.imap_host
        or is_backing_off
        or not (drafts := list(unsynced_drafts.order_by("id")[:MAX_DRAFTS_PER_BATCH]))
    ):
        return False
    try:
        with connect_imap(inbox) as client:
            for draft in drafts:
                _sync_draft(client, inbox, draft)
    except ApplicationError as error:
        _last_failure = (inbox.revision, time.monotonic())
        unsynced_drafts.filter(state=State.OPEN, problem="").update(
            problem=f"{NOT_SYNCED_NOTICE} {error}"
        )
        tasks.notify_inbox_changed()
    return True


def _select_drafts_mailbox(client: ImapClient, inbox: Inbox) -> str:
    """Select the Drafts folder, and return the `Draft.copy` prefix for its UIDVALIDITY."""
    if not client.folder_exists(folder := find_drafts_mailbox(client, inbox)):
        client.create_folder(folder)
    return f"{inbox.account_key} {folder} {client.select_folder(folder)[b'UIDVALIDITY']} "


def _serialize_with_digest(draft: Draft, inbox: Inbox) -> bytes:
    """Serialize the draft. Its first header has the revision and a digest that detects edits."""
    del (message := build_reply_message(draft, inbox))[DRAFT_HEADER]
    content = message.as_bytes()
    marker = f"{draft.token}-{draft.revision}-{sha256(content).hexdigest()[:16]}"
    return f"{DRAFT_HEADER}: {marker}\r\n".encode() + content


def _is_unedited(client: ImapClient, uid: int) -> bool:
    raw = client.fetch([uid], ["BODY.PEEK[]"]).get(uid, {}).get(b"BODY[]") or b""
    marker, _, content = raw.partition(b"\r\n")
    return marker.endswith(sha256(content).hexdigest()[:16].encode())


def _find_copy_uids(client: ImapClient, marker: str) -> list[int]:
    return sorted(client.search(["HEADER", DRAFT_HEADER, marker, "UNDELETED"]))


def _is_copy_missing(client: ImapClient, copy_prefix: str, draft: Draft) -> bool:
    uid = draft.copy.removeprefix(copy_prefix)
    return uid != draft.copy and not client.search(["UID", uid, "UNDELETED"])


def _append_to_sent_mailbox(client: ImapClient, inbox: Inbox, draft: Draft) -> None:
    from imapclient.exceptions import IMAPClientError

    # An error in Sent must not block Drafts. A lost connection raises again in the caller.
    with suppress(IMAPClientError):
        if sent_mailbox := client.find_special_folder(rb"\Sent"):
            client.select_folder(sent_mailbox, readonly=True)
            # Some servers store sent mail themselves.
            if not client.search(["HEADER", "Message-ID", draft.message_id]):
                client.append(
                    sent_mailbox, build_reply_message(draft, inbox).as_bytes(), [rb"\Seen"]
                )


def _sync_draft(client: ImapClient, inbox: Inbox, draft: Draft) -> None:
    """Synchronize one draft. It is idempotent, so an interrupted call can be retried."""
    if draft.state == State.SENT:
        _append_to_sent_mailbox(client, inbox, draft)
    draft_query, copy_prefix = (
        Draft.objects.filter(pk=draft.pk),
        _select_drafts_mailbox(client, inbox),
    )
    marker, current_uids = f"{draft.token}-{draft.revision}-", []
    if draft.state == State.OPEN and not (current_uids := _find_copy_uids(client, marker)[:1]):
        if _is_copy_missing(client, copy_prefix, draft):
            draft_query.filter(state=State.OPEN).update(problem=get_copy_deleted_notice())
        client.append(
            find_drafts_mailbox(client, inbox),
            _serialize_with_digest(draft, inbox),
            [rb"\Draft", rb"\Seen"],
        )
        client.noop()
        current_uids = _find_copy_uids(client, marker)[:1]
    # The digest finds stale copies after a crash or a UIDVALIDITY change, and the stored UID finds
    # a copy that the server has rewritten. A mail client saves an edit under a new UID, so an
    # edited copy matches neither.
    stale_uids = {
        uid
        for uid in _find_copy_uids(client, draft.token)
        if uid not in current_uids and _is_unedited(client, uid)
    }
    if draft.copy.startswith(copy_prefix):
        stale_uids |= {int(draft.copy.removeprefix(copy_prefix))} - set(current_uids)
    draft_query.update(copy="".join(f"{copy_prefix}{uid}" for uid in current_uids))
    if stale_uids:
        client.delete_messages(stale_uids)
        if client.has_capability("UIDPLUS"):
            client.uid_expunge(stale_uids)
    draft_query.filter(problem__startswith=NOT_SYNCED_NOTICE).update(problem="")
    draft_query.filter(revision=draft.revision).update(filed=True)


def is_mailbox_copy_deleted(inbox: Inbox, draft: Draft) -> bool:
    """Return whether a mail client has edited, sent or deleted the draft's mailbox copy."""
    if not draft.copy or not inbox.imap_host:
        return False
    with connect_imap(inbox) as client:
        is_missing = _is_copy_missing(client, _select_drafts_mailbox(client, inbox), draft)
    return is_missing and Draft.objects.filter(pk=draft.pk, copy=draft.copy, filed=True).exists()

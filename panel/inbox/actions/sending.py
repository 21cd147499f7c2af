"""Sends a draft over SMTP, only at a person's request and at most once."""

import smtplib
from contextlib import suppress

from django.db import transaction
from django.utils import timezone

from panel.inbox.actions import drafts
from panel.inbox.actions.mailbox_sync import get_copy_deleted_notice, is_mailbox_copy_deleted
from panel.inbox.mail.connections import connect_smtp
from panel.inbox.mail.headers import clean_address
from panel.inbox.models import Draft, Inbox
from runtime_manager.common.exceptions import ApplicationError, ConflictError, UnavailableError
from runtime_manager.database_durability import sync_on_commit
from runtime_manager.database_locks import lock_row
from runtime_manager.permissions import Actor, Permission, require_permission

State = Draft.State
# After these errors it is known whether the server accepted the message.
_DEFINITE_SMTP_ERRORS = (
    smtplib.SMTPResponseException,
    smtplib.SMTPRecipientsRefused,
    smtplib.SMTPNotSupportedError,
)


def send_draft(actor: Actor, draft: Draft, base_version_id: int, text: str, recipient: str) -> None:
    """Save and send exactly `text`, which is what the person reviewed."""
    require_permission(actor, Permission.APPROVE)
    inbox = Inbox.objects.get()
    drafts.require_open_draft(draft)
    is_copy_deleted = False
    # An IMAP outage must not prevent sending.
    with suppress(ApplicationError):
        is_copy_deleted = is_mailbox_copy_deleted(inbox, draft)
    drafts.save_edit(actor, draft, base_version_id, text, recipient)
    if is_copy_deleted:
        notice = get_copy_deleted_notice()
        drafts.update_draft(draft, State.OPEN, state=State.UNKNOWN, problem=notice, copy="")
        raise ConflictError("mailbox_copy_deleted", "Nothing was sent. {cause}", cause=notice)
    expected_revision, is_claimed = draft.revision, False
    try:
        with connect_smtp(inbox) as server:
            if is_claimed := _claim_draft(draft, expected_revision):
                _transmit_draft(server, inbox, draft)
    except ApplicationError as error:
        if is_claimed and draft.state == State.SENDING:
            drafts.update_draft(draft, State.SENDING, state=State.UNKNOWN, problem=str(error))
            raise UnavailableError(
                "send_outcome_unknown",
                "It is unknown whether the mail was sent. {cause}",
                cause=error,
            ) from None
        raise UnavailableError("send_failed", "Nothing was sent. {cause}", cause=error) from None
    if not is_claimed:
        # A concurrent request, as from a double click, may have sent it.
        drafts.require_open_draft(draft)
        raise ConflictError(
            "draft_changed", "Nothing was sent. The draft has just changed. Look at it again."
        )


def _claim_draft(draft: Draft, revision: int) -> bool:
    with transaction.atomic():
        sync_on_commit()  # A sent draft must not be open again after a power failure.
        lock_row(draft)
        is_unchanged = Draft.objects.filter(pk=draft.pk, revision=revision).exists()
        return is_unchanged and drafts.update_draft(
            draft, State.OPEN, state=State.SENDING, problem="", sent_at=timezone.now()
        )


def _transmit_draft(server: smtplib.SMTP, inbox: Inbox, draft: Draft) -> None:
    sender = clean_address(inbox.address)
    content = drafts.build_reply_message(draft, inbox).as_bytes()
    options = [] if content.isascii() else ["SMTPUTF8", "BODY=8BITMIME"]
    try:
        # `send_message` would escape a line that starts with "From " as ">From ".
        server.sendmail(sender, [draft.recipient], content, options)
    except _DEFINITE_SMTP_ERRORS as error:
        if getattr(error, "smtp_code", 500) >= 400:
            drafts.update_draft(draft, State.SENDING, state=State.OPEN, sent_at=None)
        raise
    drafts.update_draft(draft, State.SENDING, state=State.SENT)

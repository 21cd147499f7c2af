"""Actions on drafts and their versions, and construction of the reply message."""

import re
from email.headerregistry import Address
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import format_datetime

from django.db import transaction
from django.db.models import F
from django.utils import timezone
from django.utils.translation import gettext

from panel.inbox import tasks
from panel.inbox.mail.headers import DRAFT_HEADER, clean_address
from panel.inbox.models import Draft, Inbox, Mail, Version
from panel.inbox.prompts import MAX_DRAFT_LENGTH
from runtime_manager.common.exceptions import ConflictError, InvalidInputError
from runtime_manager.database_locks import lock_row
from runtime_manager.permissions import Actor, Permission, require_permission

State = Draft.State
# A draft ends with a blank line and a signature of at most 5,000 characters.
MAX_SIGNATURE_BLOCK_LENGTH = 5002


def update_draft(draft: Draft, expected_state: str, **fields: object) -> bool:
    """Update `draft` if it is in `expected_state`, and return whether it was.

    All changes use this conditional update, so the first of two concurrent changes wins and the
    mailbox copy is marked as stale.
    """
    rows = Draft.objects.filter(pk=draft.pk, state=expected_state)
    updated_count = rows.update(**{"filed": False, "revision": F("revision") + 1} | fields)
    draft.refresh_from_db()
    tasks.notify_inbox_changed()
    return bool(updated_count)


def _has_no_manual_edits(draft: Draft) -> bool:
    return not draft.versions.exclude(by="").exists()


def add_agent_version(mail: Mail, text: str, note: str, seq: int) -> None:
    """Add a version, which becomes current unless a person has edited. Requires a transaction."""
    assert mail.case
    lock_row(mail.case)
    inbox = Inbox.objects.get()
    for older_draft in mail.case.drafts.filter(state=State.OPEN).exclude(mail=mail):
        if _has_no_manual_edits(older_draft) and older_draft.recipient == mail.sender:
            update_draft(
                older_draft,
                State.OPEN,
                state=State.DISCARDED,
                problem=gettext("A newer draft replaced it."),
            )
    if not (draft := mail.drafts.filter(state=State.OPEN).first()):
        draft = Draft(case=mail.case, mail=mail, recipient=mail.sender)
        domain = clean_address(inbox.address).rpartition("@")[2] or "pilothouse.invalid"
        draft.message_id = f"<{draft.token}@{domain}>"
        draft.save()
    text = f"{text[:MAX_DRAFT_LENGTH]}\n\n{inbox.signature}".replace("\r\n", "\n").strip()
    version = draft.versions.create(text=text, note=note[:MAX_DRAFT_LENGTH], seq=seq)
    if _has_no_manual_edits(draft):
        update_draft(draft, State.OPEN, current=version)


def require_open_draft(draft: Draft) -> None:
    draft.refresh_from_db()
    if draft.state != State.OPEN:
        raise ConflictError(
            "draft_not_open",
            "This draft is no longer open: {state}.",
            state=draft.get_state_display().lower(),
        )


def save_edit(actor: Actor, draft: Draft, base_version_id: int, text: str, recipient: str) -> None:
    """Save an edit of `base_version_id`. A conflicting edit is stored as a non-current version."""
    require_permission(actor, Permission.APPROVE)
    text = text.replace("\r\n", "\n").replace("\0", "").strip()
    if not 0 < len(text) <= MAX_DRAFT_LENGTH + MAX_SIGNATURE_BLOCK_LENGTH:
        raise InvalidInputError(
            "invalid_draft_length",
            "A draft has 1 to {max_length:,} characters. Correct it.",
            max_length=MAX_DRAFT_LENGTH,
        )
    if not (address := clean_address(recipient)):
        raise InvalidInputError(
            "invalid_recipient", "Enter one recipient's address, such as name@example.com."
        )
    with transaction.atomic():
        lock_row(draft)
        require_open_draft(draft)
        assert draft.current
        has_conflict = (
            draft.current.pk != base_version_id and draft.current.by and draft.current.text != text
        )
        if (text, address) != (draft.current.text, draft.recipient):
            version = draft.versions.create(text=text, by=actor.label)
            if not has_conflict:
                update_draft(draft, State.OPEN, current=version, recipient=address)
    if has_conflict:
        raise ConflictError(
            "draft_edit_conflict",
            "The draft was edited elsewhere meanwhile. Your text is under Versions.",
        )


@transaction.atomic
def select_version(actor: Actor, version: Version) -> None:
    require_permission(actor, Permission.APPROVE)
    require_open_draft(version.draft)
    update_draft(version.draft, State.OPEN, current=version)


def discard_draft(actor: Actor, draft: Draft) -> None:
    require_permission(actor, Permission.APPROVE)
    if not update_draft(draft, State.OPEN, state=State.DISCARDED, problem=""):
        require_open_draft(draft)


def reopen_draft(actor: Actor, draft: Draft) -> None:
    """Reopen a discarded draft, or one that a person has confirmed was not delivered."""
    require_permission(actor, Permission.APPROVE)
    if not any(
        update_draft(draft, state, state=State.OPEN, problem="", sent_at=None)
        for state in (State.DISCARDED, State.UNKNOWN)
    ):
        raise ConflictError(
            "draft_not_reopenable",
            "Only a discarded draft, or one whose outcome is unknown, can be reopened.",
        )


def mark_sent(actor: Actor, draft: Draft) -> None:
    # Without `sent_at`, a mail client sent it and has already stored it in the Sent folder.
    require_permission(actor, Permission.APPROVE)
    external_send_fields = {} if draft.sent_at else {"sent_at": timezone.now(), "filed": True}
    if not update_draft(draft, State.UNKNOWN, state=State.SENT, problem="", **external_send_fields):
        raise ConflictError("draft_outcome_known", "The outcome of this draft is known already.")


def get_reply_subject(draft: Draft) -> str:
    subject = draft.mail.subject
    return subject if re.match(r"(?i)(re|aw)\s?:", subject) else f"Re: {subject}".strip()


def build_reply_message(draft: Draft, inbox: Inbox) -> EmailMessage:
    """Build the reply. No header value comes from the model."""
    assert draft.current
    needs_utf8 = not f"{inbox.address}{draft.recipient}".isascii()
    message, mail = EmailMessage(SMTP.clone(max_line_length=998, utf8=needs_utf8)), draft.mail
    if sender := clean_address(inbox.address):
        message["From"] = Address(inbox.sender_name.replace("=?", "= ?"), *sender.rsplit("@", 1))
    if draft.recipient:
        message["To"] = Address("", *draft.recipient.rsplit("@", 1))
    # The email package would decode an encoded word here, including any encoded line break.
    message["Subject"] = get_reply_subject(draft).replace("=?", "= ?")
    message["Date"] = format_datetime(draft.sent_at or timezone.now())
    message["Message-ID"] = draft.message_id
    references = [
        message_id
        for message_id in (*mail.references, mail.message_id)
        if message_id and "=?" not in message_id
    ]
    if mail.message_id in references:
        message["In-Reply-To"] = mail.message_id
    if references:
        message["References"] = " ".join(references)
    message[DRAFT_HEADER] = draft.token
    # The long line limit prevents encoding of the message ids. The body uses the default limit.
    header_policy, message.policy = message.policy, SMTP
    message.set_content(draft.current.text, cte="quoted-printable")
    message.policy = header_policy
    return message

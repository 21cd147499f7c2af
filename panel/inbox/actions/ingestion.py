"""Parses and stores incoming mail, deduplicated by fingerprint."""

import logging
from email.message import Message
from hashlib import sha256

from django.db import DatabaseError, transaction
from django.utils.translation import gettext

from panel.inbox import tasks
from panel.inbox.mail import headers
from panel.inbox.mail.parsing import (
    ParsedMail,
    compute_fingerprint,
    parse_headers,
    parse_mail,
    read_mail,
    split_quoted,
)
from panel.inbox.models import Content, Inbox, Mail, Original
from panel.inbox.visibility import get_inbox_profile_id
from runtime_manager.common.exceptions import ApplicationError, InvalidInputError
from runtime_manager.database_locks import lock_table
from runtime_manager.permissions import (
    Actor,
    Permission,
    require_inbox_permission,
    require_permission,
)

logger = logging.getLogger(__name__)
MAX_MAIL_BYTES = 40 * 2**20
MAX_REFERENCES = 50


def ingest_upload(actor: Actor, raw: bytes) -> tuple[Mail, bool]:
    require_permission(actor, Permission.PROMPT)
    require_inbox_permission(actor, get_inbox_profile_id())
    if len(raw) > MAX_MAIL_BYTES:
        raise InvalidInputError(
            "mail_too_large",
            "A mail can have {max_megabytes} MB. Send it without its largest attachments.",
            max_megabytes=MAX_MAIL_BYTES >> 20,
        )
    if raw.startswith((b"\xff\xfe", b"\xfe\xff")):  # A UTF-16 BOM, from a text editor.
        raw = raw.decode("utf-16", "replace").encode()
    raw = raw.removeprefix(b"\xef\xbb\xbf").lstrip()
    header_message = parse_headers(raw)
    if not any(name in header_message for name in ("From", "To", "Subject", "Message-ID")):
        raise InvalidInputError(
            "not_a_mail",
            "That is not a mail: it has no From, To or Subject. Save it as an .eml file.",
        )
    return ingest_mail(raw, creator_token_id=actor.token_id)


def ingest_mail(
    raw: bytes, read_error: str = "", creator_token_id: int | None = None
) -> tuple[Mail, bool]:
    """Store `raw`, and return the mail and whether it is new.

    A mail that cannot be parsed is stored too, with the reason. The caller can supply that reason
    as `read_error`.
    """
    header_message, identity, parsed_mail = (
        parse_headers(raw),
        sha256(raw).hexdigest(),
        ParsedMail(),
    )
    text = quoted = ""
    try:
        message = parse_mail(raw)
        identity = compute_fingerprint(message)
        if existing_mail := Mail.objects.filter(identity=identity).first():
            return existing_mail, False
        parsed_mail = read_mail(message)
        text, quoted = split_quoted(
            headers.decode_header_text(headers.get_raw_header(header_message, "Subject")),
            parsed_mail.text,
        )
    except ApplicationError as error:
        read_error = error.model_message
    except DatabaseError:
        raise
    except Exception as error:  # A parser failure must not block the mail that follows.
        logger.warning("Failed to parse a mail: %s", type(error).__name__)
        read_error = "It is malformed."
    if read_error:
        parsed_mail.add_attachment("The whole mail", problem=read_error)
    mail = _build_mail(header_message, identity)
    mail.creator_token_id = creator_token_id
    with transaction.atomic():
        lock_table(Mail)
        if existing_mail := Mail.objects.filter(identity=identity).first():
            return existing_mail, False
        inbox = Inbox.objects.get_or_create(pk=1)[0]
        mail.reason = headers.get_skip_reason(header_message, inbox.address)
        mail.state = Mail.State.ASIDE if mail.reason else Mail.State.NEW
        if read_error and not mail.reason:
            mail.state, mail.reason = (
                Mail.State.FAILED,
                gettext("It was not read. {cause}").format(cause=read_error),
            )
        mail.save()
        Content.objects.create(
            mail=mail, text=text, quoted=quoted, attachments=parsed_mail.attachments
        )
        Original.objects.create(mail=mail, raw=raw)
        tasks.notify_inbox_changed()
    return mail, True


def _build_mail(message: Message, identity: str) -> Mail:
    name, sender = next(iter(headers.get_addresses(message, "From")), ("", ""))
    reply_addresses = [
        address for _, address in headers.get_addresses(message, "Reply-To") if address != sender
    ]
    references = headers.get_message_ids(message, "References", "In-Reply-To")
    return Mail(
        identity=identity,
        message_id="".join(headers.get_message_ids(message, "Message-ID")[:1]),
        references=references[:1] + references[1:][-MAX_REFERENCES:],
        sender=sender,
        sender_name=name[:200],
        reply_to="".join(reply_addresses[:1]),
        subject=headers.decode_header_text(headers.get_raw_header(message, "Subject"))[:1000],
        doubt=headers.get_sender_warning(message),
    )

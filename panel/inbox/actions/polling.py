"""Fetches new mail from the watched IMAP folder, which is selected read-only."""

import time
from contextlib import suppress
from datetime import datetime, timedelta
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from django.db import transaction

from panel.inbox import tasks
from panel.inbox.actions.ingestion import MAX_MAIL_BYTES, ingest_mail
from panel.inbox.mail.connections import ImapClient, connect_imap, select_watched_mailbox
from panel.inbox.models import Inbox, Position
from runtime_manager.common.exceptions import ApplicationError

# Renew IDLE before a router drops the idle connection. Poll a server that lacks IDLE.
IDLE_TIMEOUT_SECONDS, POLL_INTERVAL_SECONDS = 120, 20
MAX_RETRY_DELAY_SECONDS = 120
# The maximum assumed delay between a mail's Date header and its delivery.
MAX_DELIVERY_DELAY = timedelta(days=3)
_consecutive_failure_count = 0


def poll_mailbox() -> bool:
    global _consecutive_failure_count
    if not (inbox := Inbox.objects.get()).imap_host:
        # Reset the cursor, so that mail that arrives while IMAP is disabled is not fetched later.
        if Position.objects.exists():
            Position.objects.all().delete()
        return False
    try:
        with connect_imap(inbox) as client:
            last_state = None
            while _should_keep_polling(inbox):
                # A server announces new mail only once, possibly in a FETCH response, so select
                # again.
                folder_status = select_watched_mailbox(client, inbox)
                state = [
                    folder_status.get(name) for name in (b"UIDVALIDITY", b"UIDNEXT", b"EXISTS")
                ]
                if state != last_state:
                    _fetch_new_mail(
                        client, inbox, folder_status[b"UIDVALIDITY"], folder_status[b"EXISTS"]
                    )
                    last_state, _consecutive_failure_count = state, 0
                    _set_problem(inbox, "")
                else:
                    _wait_for_new_mail(client, inbox)
                    last_state = None
    except ApplicationError as error:
        _consecutive_failure_count += 1
        if _consecutive_failure_count > 1:  # A single dropped connection is normal.
            _set_problem(inbox, str(error))
        deadline = time.monotonic() + min(
            2 ** min(_consecutive_failure_count - 1, 10), MAX_RETRY_DELAY_SECONDS
        )
        while time.monotonic() < deadline and _should_keep_polling(inbox):
            time.sleep(0.5)
    return True


def _should_keep_polling(inbox: Inbox) -> bool:
    return (
        not tasks.shutdown_event.is_set() and Inbox.objects.filter(revision=inbox.revision).exists()
    )


def _set_problem(inbox: Inbox, problem: str) -> None:
    if (
        Inbox.objects.filter(revision=inbox.revision)
        .exclude(problem=problem)
        .update(problem=problem)
    ):
        tasks.notify_inbox_changed()


def _wait_for_new_mail(client: ImapClient, inbox: Inbox) -> None:
    if client.noop()[1]:  # Mail has arrived since the last SELECT.
        return
    supports_idle = client.has_capability("IDLE")
    deadline = time.monotonic() + (IDLE_TIMEOUT_SECONDS if supports_idle else POLL_INTERVAL_SECONDS)
    if supports_idle:
        client.idle()
    while time.monotonic() < deadline and _should_keep_polling(inbox):
        started_at = time.monotonic()
        if not supports_idle:
            time.sleep(1)
        # An early return without responses means that the connection has closed.
        elif client.idle_check(1) or time.monotonic() - started_at < 0.5:
            break
    if supports_idle:
        client.idle_done()


def _get_or_create_position(inbox: Inbox, validity: int, max_uid: int) -> Position:
    if position := Position.objects.filter(folder=inbox.watched_folder_key).first():
        return position
    # If only the host or port changed, it is the same mailbox, and may have unfetched mail.
    previous_position = Position.objects.filter(
        folder__startswith=f"{inbox.imap_user} ", folder__endswith=f" {inbox.folder}"
    ).last()
    initial_fields = (
        {"validity": -1, "since": previous_position.since}
        if previous_position
        else {"validity": validity}
    )
    with transaction.atomic():
        Position.objects.exclude(folder=inbox.watched_folder_key).delete()
        defaults = initial_fields | {"last_uid": max_uid}
        return Position.objects.get_or_create(folder=inbox.watched_folder_key, defaults=defaults)[0]


def _fetch_new_mail(client: ImapClient, inbox: Inbox, validity: int, mail_count: int) -> None:
    max_uid = max(client.search("UID *"), default=0) if mail_count else 0
    position = _get_or_create_position(inbox, validity, max_uid)
    has_validity_changed = position.validity != validity
    if has_validity_changed:
        uids = client.search(["SINCE", (position.since - timedelta(days=1)).date()])
    elif max_uid > position.last_uid:
        uids = client.search(["UID", f"{position.last_uid + 1}:{max_uid}"])
    else:
        return
    # Filter on `since`, so that a concurrent `fetch_past_mail` is not overwritten.
    position_query = Position.objects.filter(pk=position.pk, since=position.since)
    for uid in sorted(uid for uid in uids if uid <= max_uid):
        if not _should_keep_polling(inbox):
            return
        _fetch_mail(client, uid, position.since if has_validity_changed else None)
        if not has_validity_changed:
            position_query.update(last_uid=uid)
    position_query.update(validity=validity, last_uid=max_uid)


def _is_older_than(attributes: dict[bytes, Any], since: datetime) -> bool:
    """Check the Date header too, because a server migration can reset INTERNALDATE."""
    header = next((value for name, value in attributes.items() if name.startswith(b"BODY[")), None)
    with suppress(ValueError, OverflowError):
        header_date = parsedate_tz((header or b"").decode("latin1").partition(":")[2])
        if header_date and mktime_tz(header_date) < (since - MAX_DELIVERY_DELAY).timestamp():
            return True
    return bool(attributes[b"INTERNALDATE"] < since.replace(microsecond=0))


def _fetch_mail(client: ImapClient, uid: int, since: datetime | None) -> None:
    data_items = [
        "RFC822.SIZE",
        *(["INTERNALDATE", "BODY.PEEK[HEADER.FIELDS (DATE)]"] if since else []),
    ]
    attributes = client.fetch([uid], data_items).get(uid, {})
    if b"RFC822.SIZE" not in attributes or (since and _is_older_than(attributes, since)):
        return
    is_too_large = attributes[b"RFC822.SIZE"] > MAX_MAIL_BYTES
    section = "HEADER" if is_too_large else ""
    response = client.fetch([uid], [f"BODY.PEEK[{section}]"]).get(uid, {})
    if raw := response.get(f"BODY[{section}]".encode()):
        read_error = f"It has over {MAX_MAIL_BYTES >> 20} MB. Open it in the mailbox."
        ingest_mail(raw, read_error if is_too_large else "")

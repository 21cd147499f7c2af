"""Actions that change the inbox's settings and customers."""

from datetime import timedelta

from django.db import transaction
from django.db.models import F
from django.utils import timezone

from panel.inbox import tasks
from panel.inbox.actions.routing import route_pending_mail
from panel.inbox.forms import MAX_FETCH_DAYS, PASSWORD_SECRET_NAMES, CustomerForm, InboxForm
from panel.inbox.models import Customer, Inbox, Mail, Position, Route
from runtime_manager.common.exceptions import InvalidInputError
from runtime_manager.database_locks import lock_table
from runtime_manager.permissions import Actor, Permission, require_permission
from runtime_manager.secrets.store import set_secret


@transaction.atomic
def save_inbox_settings(actor: Actor, form: InboxForm) -> Inbox:
    """Save a valid `form` and its passwords, and make the polling thread reconnect."""
    require_permission(actor, Permission.ADMIN)
    lock_table(Inbox)  # The first save inserts the only row.
    inbox: Inbox = form.save()
    for protocol, secret_name in PASSWORD_SECRET_NAMES.items():
        password = form.cleaned_data[f"{protocol}_password"]
        has_login = getattr(inbox, f"{protocol}_host") and getattr(inbox, f"{protocol}_user")
        if password or not has_login:
            set_secret(actor, secret_name, password)
    Inbox.objects.update(revision=F("revision") + 1, problem="")
    # Retry failed triage now, because the new settings may have fixed the cause.
    failed_mail = Mail.objects.filter(state=Mail.State.FAILED).exclude(retry_at=None)
    failed_mail.update(retry_at=timezone.now())
    tasks.notify_inbox_changed()
    return inbox


@transaction.atomic
def fetch_past_mail(actor: Actor, day_count: int) -> None:
    """Rescan the watched folder as after a UIDVALIDITY change. Ingestion skips duplicates."""
    require_permission(actor, Permission.ADMIN)
    inbox = Inbox.objects.exclude(imap_host="").first()
    if not inbox or not 0 < day_count <= MAX_FETCH_DAYS:
        raise InvalidInputError(
            "invalid_fetch_request",
            "Save a mailbox first, and choose 1 to {max_days} days.",
            max_days=MAX_FETCH_DAYS,
        )
    since = timezone.now() - timedelta(days=day_count)
    if position := Position.objects.filter(folder=inbox.watched_folder_key).first():
        since = min(since, position.since)
    Position.objects.update_or_create(
        folder=inbox.watched_folder_key, defaults={"validity": -1, "last_uid": 0, "since": since}
    )
    Inbox.objects.update(revision=F("revision") + 1)


@transaction.atomic
def save_customer(actor: Actor, form: CustomerForm) -> Customer:
    """Save a valid `form`, replace the customer's routes and route the mail that now matches."""
    require_permission(actor, Permission.ADMIN)
    lock_table(Route)
    customer: Customer = form.save()
    customer.routes.all().delete()
    Route.objects.bulk_create(
        Route(customer=customer, sender=sender) for sender in form.cleaned_data["senders"]
    )
    route_pending_mail()
    return customer

"""Routes a mail to its customer and its case."""

from django.db import transaction
from django.db.models import Q, QuerySet, Value
from django.db.models.functions import StrIndex, Substr
from django.utils.translation import gettext

from panel.inbox import tasks
from panel.inbox.models import Case, Customer, Draft, Mail, Route
from runtime_manager.common.exceptions import ConflictError
from runtime_manager.database_locks import lock_row
from runtime_manager.permissions import Actor, Permission, require_permission

State = Mail.State
# `Mail.references` has no index, so search only recent mail, where a thread's mail usually is.
MAX_SEARCHED_MAILS = 200


def find_customers(sender: str) -> list[Customer]:
    """Return the customers with a route for the address, or else those with one for its domain."""
    for route_sender in (sender, sender.rpartition("@")[2]):
        if customers := list(Customer.objects.filter(routes__sender=route_sender).distinct()):
            return customers
    return []


def get_unrouted_reason(mail: Mail) -> str:
    if mail.doubt or len(customers := find_customers(mail.sender)) == 1:
        return mail.doubt
    if customers:
        names = gettext(" and ").join(customer.name for customer in customers[:5])
        return gettext("Its sender is listed for {names}.").format(names=names)
    return gettext("No customer lists its sender.")


def _get_thread_message_ids(mail: Mail) -> set[str]:
    return {*mail.references, mail.message_id} - {""}


def find_referenced_cases(mail: Mail) -> QuerySet[Case]:
    """Return the cases that the headers of `mail` reference, for any customer."""
    message_ids = _get_thread_message_ids(mail)
    case_ids = [
        case_id
        for model in (Mail, Draft)
        for case_id in model.objects.filter(message_id__in=message_ids).values_list(
            "case", flat=True
        )
    ]
    return Case.objects.filter(pk__in=case_ids).order_by("id")


def find_thread_case(mail: Mail, customer: Customer) -> Case | None:
    """Return the case of the mail's thread. Headers can be forged, so only `customer`'s count."""
    if case := find_referenced_cases(mail).filter(customer=customer).last():
        return case
    # A reply may have been routed before its parent, or two replies may share a missing parent.
    message_ids = _get_thread_message_ids(mail)
    recent_mails = (
        Mail.objects.filter(case__customer=customer).only("references", "case").order_by("-id")
    )
    return next(
        (
            candidate.case
            for candidate in recent_mails[:MAX_SEARCHED_MAILS]
            if message_ids & {*candidate.references}
        ),
        None,
    )


def route_mail(mail: Mail, customer: Customer | None = None) -> None:
    """Requires a transaction. An explicit `customer` overrides the sender warning."""
    if not customer and get_unrouted_reason(mail):
        mail.state = State.UNROUTED
    else:
        customer = customer or find_customers(mail.sender)[0]
        lock_row(customer)
        mail.case = find_thread_case(mail, customer) or customer.cases.create(subject=mail.subject)
        mail.state = State.QUEUED
    mail.save()
    tasks.notify_inbox_changed()


def _lock_unassigned_mail(mail_id: int) -> Mail:
    """Return the mail, locked until the end of the transaction, unless it has a case."""
    lock_row(Mail(pk=mail_id))
    if (mail := Mail.objects.get(pk=mail_id)).case:
        raise ConflictError(
            "mail_already_in_case",
            "This mail is in {case_number} already.",
            case_number=mail.case.number,
        )
    return mail


@transaction.atomic
def accept_mail(
    actor: Actor, mail_id: int, customer: Customer | None = None, remember_sender: bool = False
) -> Mail:
    require_permission(actor, Permission.APPROVE)
    mail = _lock_unassigned_mail(mail_id)
    if mail.state != State.UNROUTED:
        mail.reason = gettext("Marked as relevant by {name}.").format(name=actor.label)
    route_mail(mail, customer)
    if customer and remember_sender and mail.sender and not mail.doubt:
        # Remove other customers' routes, or the sender would remain ambiguous.
        Route.objects.filter(sender=mail.sender).delete()
        customer.routes.create(sender=mail.sender)
        route_pending_mail()
    return mail


@transaction.atomic
def dismiss_mail(actor: Actor, mail_id: int) -> None:
    require_permission(actor, Permission.APPROVE)
    mail = _lock_unassigned_mail(mail_id)
    mail.state = State.ASIDE
    mail.reason = gettext("Set aside by {name}.").format(name=actor.label)
    mail.save()
    tasks.notify_inbox_changed()


@transaction.atomic
def retry_triage(actor: Actor, mail_id: int) -> None:
    require_permission(actor, Permission.APPROVE)
    Mail.objects.filter(pk=_lock_unassigned_mail(mail_id).pk).update(state=State.NEW, reason="")
    tasks.notify_inbox_changed()


@transaction.atomic
def remove_customer(actor: Actor, customer: Customer) -> None:
    require_permission(actor, Permission.ADMIN)
    lock_row(customer)
    if customer.cases.exists():
        raise ConflictError(
            "customer_has_cases",
            "{name} has cases. Clear its senders instead, so that it gets no more.",
            name=customer.name,
        )
    customer.delete()
    route_pending_mail()


@transaction.atomic
def route_pending_mail() -> None:
    """Route the unrouted mail that now matches a customer. Call it after routes change."""
    unrouted_mail = Mail.objects.filter(state=State.UNROUTED, doubt="").alias(
        domain=Substr("sender", StrIndex("sender", Value("@")) + 1)
    )
    # Filter in SQL: mail from unknown senders accumulates, and this holds the write lock.
    route_senders = Route.objects.values("sender")
    for mail in list(
        unrouted_mail.filter(Q(sender__in=route_senders) | Q(domain__in=route_senders)).order_by(
            "id"
        )
    ):
        if not get_unrouted_reason(mail):
            route_mail(mail)

"""The inbox's items on the "Needs you" page."""

from collections.abc import Iterator

from django.db.models import QuerySet
from django.urls import reverse
from django.utils.translation import gettext

from panel.inbox.models import Case, Draft, Inbox, Mail
from runtime_manager.permissions import Actor
from workbench.lookups import list_visible
from workbench.notifications.pending_items import MAX_LISTED_ITEMS, PendingItem


def get_pending_mail(actor: Actor) -> QuerySet[Mail]:
    return list_visible(actor, Mail).filter(state__in=[Mail.State.FAILED, Mail.State.UNROUTED])


def get_pending_drafts(actor: Actor) -> QuerySet[Draft]:
    return list_visible(actor, Draft).filter(state__in=[Draft.State.OPEN, Draft.State.UNKNOWN])


class InboxPendingItems:
    def count(self, actor: Actor) -> int:
        if not (problems := list(list_visible(actor, Inbox).values_list("problem", flat=True))):
            return 0
        querysets = (
            get_pending_mail(actor),
            get_pending_drafts(actor),
            list_visible(actor, Case).exclude(problem=""),
        )
        return bool(problems[0]) + sum(queryset.count() for queryset in querysets)

    def list_items(self, actor: Actor) -> Iterator[PendingItem]:
        for inbox in list_visible(actor, Inbox).exclude(problem=""):
            yield PendingItem(
                gettext("Mailbox"),
                gettext("No mail is being fetched"),
                inbox.problem,
                reverse("inbox-settings"),
                "error",
            )
        for case in list_visible(actor, Case).exclude(problem="")[:MAX_LISTED_ITEMS]:
            title = f"{case.number} {case.subject}"
            yield PendingItem(
                gettext("No draft"), title, case.problem, reverse("case", args=[case.pk]), "error"
            )
        for draft in (
            get_pending_drafts(actor)
            .select_related("case__customer")
            .order_by("id")[:MAX_LISTED_ITEMS]
        ):
            case, is_open = draft.case, draft.state == Draft.State.OPEN
            yield PendingItem(
                draft.get_state_display(),
                f"{case.number} {case.subject}",
                draft.problem
                or gettext("A reply to {name} is ready to check.").format(name=case.customer.name),
                f"{reverse('case', args=[case.pk])}#draft-{draft.pk}",
                "good" if is_open else "error",
            )
        for mail in get_pending_mail(actor).order_by("id")[:MAX_LISTED_ITEMS]:
            has_failed = mail.state == Mail.State.FAILED
            sender_text = gettext("From {sender}. {warning}").format(
                sender=mail.sender or gettext("nobody"), warning=mail.doubt
            )
            yield PendingItem(
                mail.get_state_display(),
                mail.subject or gettext("No subject"),
                mail.reason if has_failed else sender_text,
                reverse("mail", args=[mail.pk]),
                "error" if has_failed else "warning",
            )

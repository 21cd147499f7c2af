"""Lists the approvals, dialogs, failures and other items that need the owner's action."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from django.db.models import OuterRef, Subquery

from runtime_manager.permissions import Actor
from workbench.lookups import list_visible
from workbench.models import Approval, Dialog, Run, Session, Status
from workbench.runs.approvals import build_approval_card
from workbench.runs.dialogs import build_dialog_card
from workbench.transcript.items import Item

FAILURE_STATUSES = (Status.FAILED, Status.INTERRUPTED)
MAX_LISTED_ITEMS = 100


@dataclass(frozen=True)
class PendingCard:
    session: Session
    card: Item

    @property
    def items(self) -> list[Item]:
        return [self.card]


@dataclass(frozen=True)
class PendingItem:
    """A link to an item that is handled on another page."""

    label: str
    title: str
    text: str
    url: str
    tone: str


class PendingItemSource(Protocol):
    def count(self, actor: Actor) -> int: ...

    def list_items(self, actor: Actor) -> Iterator[PendingItem]: ...


pending_item_sources: list[PendingItemSource] = []


def list_pending_items(actor: Actor) -> list[PendingItem]:
    return [item for source in pending_item_sources for item in source.list_items(actor)]


def list_pending_cards(actor: Actor) -> list[PendingCard]:
    approvals = list_visible(actor, Approval).filter(state=Approval.State.PENDING).order_by("id")
    dialogs = list_visible(actor, Dialog).filter(state=Dialog.State.PENDING).order_by("id")
    return [
        PendingCard(approval.session, build_approval_card(approval))
        for approval in approvals.select_related("session__project")[:MAX_LISTED_ITEMS]
        if approval.session
    ] + [
        PendingCard(dialog.session, build_dialog_card(dialog))
        for dialog in dialogs.select_related("session__project")[:MAX_LISTED_ITEMS]
    ]


def list_failed_sessions(actor: Actor) -> list[Session]:
    """Each session is annotated with the `error` of its last run."""
    last_run = Run.objects.filter(session=OuterRef("pk")).order_by("-id")
    sessions = list_visible(actor, Session).filter(status__in=FAILURE_STATUSES)
    sessions = sessions.select_related("project").annotate(
        error=Subquery(last_run.values("error")[:1])
    )
    return list(sessions.order_by("-active_at")[:MAX_LISTED_ITEMS])


def count_pending_items(actor: Actor) -> int:
    sessions = list_visible(actor, Session).filter(status__in=[Status.NEEDS_YOU, *FAILURE_STATUSES])
    return sessions.count() + sum(source.count(actor) for source in pending_item_sources)

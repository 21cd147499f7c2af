"""The sidebar's session list, in batches."""

from collections.abc import Iterable
from dataclasses import dataclass

from django.template.loader import render_to_string

from runtime_manager.permissions import Actor
from workbench.lookups import list_visible
from workbench.models import Project, Session
from workbench.pagination import paginate_by_offset

_DISPLAYED_FIELDS = (
    "title",
    "status",
    "pinned",
    "archived",
    "unread",
    "active_at",
    "project__path",
)


@dataclass(frozen=True)
class SessionBatch:
    groups: dict[Project | None, list[Session]]
    """Pinned sessions have the key None."""
    next_cursor: str | None = None


def _group_by_project(sessions: Iterable[Session]) -> dict[Project | None, list[Session]]:
    groups: dict[Project | None, list[Session]] = {}
    for session in sessions:
        groups.setdefault(None if session.pinned else session.project, []).append(session)
    return groups


def get_session_batch(actor: Actor, offset: int = 0) -> SessionBatch:
    sessions = list_visible(actor, Session).filter(archived=False, embedded=False)
    sessions = sessions.select_related("project").only(*_DISPLAYED_FIELDS)
    page = paginate_by_offset(sessions.order_by("-pinned", "-active_at"), str(offset))
    return SessionBatch(_group_by_project(page.items), page.next_cursor)


def render_session_rows(sessions: Iterable[Session]) -> str:
    batch = SessionBatch(_group_by_project(sessions))
    return render_to_string("sidebar/groups.html", {"batch": batch})

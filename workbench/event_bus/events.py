"""What the supervisor publishes and returns. Each has only JSON-serializable fields."""

from dataclasses import dataclass
from datetime import datetime
from typing import Self
from uuid import UUID

from workbench.models import Project, Session
from workbench.transcript.events import Event, Snapshot
from workbench.transcript.items import Item


@dataclass(frozen=True, slots=True)
class SessionUpdated:
    """Only a wake-up: the subscriber fetches the events with `ReadEvents`."""

    session_id: UUID
    is_urgent: bool
    """If false, a subscriber may batch it with later updates."""


@dataclass(frozen=True, slots=True)
class SessionRow:
    """What the session list shows of a session."""

    id: UUID
    title: str
    status: str
    active_at: datetime
    pinned: bool
    archived: bool
    unread: bool
    embedded: bool
    project_id: int
    project_path: str

    @classmethod
    def from_session(cls, session: Session) -> Self:
        values = {name: getattr(session, name) for name in _SESSION_FIELDS}
        return cls(**values, project_path=session.project.path)

    def to_session(self) -> Session:
        """An unsaved instance, for templates."""
        session = Session(**{name: getattr(self, name) for name in _SESSION_FIELDS})
        session.project = Project(pk=self.project_id, path=self.project_path)
        return session


_SESSION_FIELDS = (
    *("id", "title", "status", "active_at", "pinned"),
    *("archived", "unread", "embedded", "project_id"),
)


@dataclass(frozen=True, slots=True)
class SessionListChanged:
    row: SessionRow | None = None
    """None if only the count of pending items may have changed."""


@dataclass(frozen=True, slots=True)
class EventBatch:
    cursor: str
    events: tuple[Event, ...] = ()
    changed_items: tuple[Item, ...] = ()
    """The current version of each item that `events` changes."""
    snapshot: Snapshot | None = None
    """Replaces `events` if the requested cursor is stale."""


@dataclass(frozen=True, slots=True)
class WorkerStatus:
    session: UUID
    version: str
    pids: tuple[int, ...]
    idle_seconds: float | None
    """None during a run."""

"""Commands for the supervisor. Each has only JSON-serializable fields, and so has its result."""

from dataclasses import dataclass
from uuid import UUID

from workbench.event_bus.events import EventBatch, SessionRow, WorkerStatus
from workbench.transcript.events import Snapshot


@dataclass(frozen=True)
class Command[Result]:
    pass


@dataclass(frozen=True)
class ListWorkers(Command[list[WorkerStatus]]):
    pass


@dataclass(frozen=True)
class ListOpenSessions(Command[list[SessionRow]]):
    """The sessions that have a run, a worker or a recent subscriber."""


@dataclass(frozen=True)
class CloseWorker(Command[None]):
    session_id: UUID


@dataclass(frozen=True)
class SessionCommand[Result](Command[Result]):
    """Handled by the session's controller, which is created if necessary."""

    session_id: UUID


@dataclass(frozen=True)
class ProcessRunQueue(SessionCommand[None]):
    """A prompt has been stored."""


@dataclass(frozen=True)
class RefreshSession(SessionCommand[None]):
    """The session's rows in the database have changed."""


@dataclass(frozen=True)
class PrewarmWorker(SessionCommand[None]):
    pass


@dataclass(frozen=True)
class StopRun(SessionCommand[None]):
    """It names the run, so that it cannot stop a later one."""

    run_id: int


@dataclass(frozen=True)
class StopBackgroundCommand(SessionCommand[None]):
    command_number: int


@dataclass(frozen=True)
class DeliverAnswer(SessionCommand[None]):
    """The answer to the approval or dialog with this card has been stored."""

    card_key: str


@dataclass(frozen=True)
class GetSnapshot(SessionCommand[Snapshot]):
    pass


@dataclass(frozen=True)
class ReadEvents(SessionCommand[EventBatch]):
    cursor: str


@dataclass(frozen=True)
class ListSlashCommands(SessionCommand[list[tuple[str, str]]]):
    """The result has each name with its description."""


@dataclass(frozen=True)
class HistoryCommand[Result](SessionCommand[Result]):
    """Executed while the session has no run, and no worker has its history file open."""


@dataclass(frozen=True)
class ReloadHistory(HistoryCommand[None]):
    """An import has extended the file."""


@dataclass(frozen=True)
class SwitchBranch(HistoryCommand[None]):
    seq: int


@dataclass(frozen=True)
class MoveSession(HistoryCommand[None]):
    project_id: int


@dataclass(frozen=True)
class DeleteSession(HistoryCommand[None]):
    """An active run is stopped first."""


@dataclass(frozen=True)
class UndoChanges(HistoryCommand[int]):
    """The result is the id of the undo's own checkpoint."""

    turn: int
    since: int
    change: int
    digest: str
    overwrite: tuple[int, ...]
    rewind_to: int | None

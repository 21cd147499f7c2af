"""Selects the checkpoints that a diff or an undo applies to."""

from dataclasses import dataclass

from django.db.models import QuerySet

from workbench.models import Checkpoint, Prompt, Session


def exclude_user_commands(checkpoints: QuerySet[Checkpoint]) -> QuerySet[Checkpoint]:
    """A "!" command's changes are the user's. Only its own receipt undoes them."""
    return checkpoints.exclude(run__prompts__kind=Prompt.Kind.COMMAND)


@dataclass(frozen=True)
class ChangeSelector:
    """Selects by checkpoint id (`turn`), from an entry's seq (`since`), or else the session."""

    turn: int = 0
    since: int = 0
    change: int = 0
    """A `Change` id, which restricts the selection to that file."""

    def select_checkpoints(self, session: Session) -> list[Checkpoint]:
        checkpoints = session.checkpoints.filter(project=session.project_id).order_by("id")
        checkpoints = checkpoints.exclude(state=Checkpoint.State.OPEN)
        if self.turn:
            return list(checkpoints.filter(pk=self.turn))
        checkpoints = exclude_user_commands(checkpoints)
        if self.since:
            return list(checkpoints.filter(last_seq__gte=self.since))
        return list(checkpoints.filter(state=Checkpoint.State.CLOSED))

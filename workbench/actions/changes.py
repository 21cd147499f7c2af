"""Previewing and undoing a session's file changes."""

from collections.abc import Collection

from runtime_manager.common.exceptions import ConflictError
from runtime_manager.permissions import Actor, Permission, require_permission
from workbench.checkpoints.selection import ChangeSelector, exclude_user_commands
from workbench.checkpoints.undo_plan import UndoPlan
from workbench.checkpoints.undo_validation import build_confirmed_plan, build_undo_preview
from workbench.event_bus import commands
from workbench.event_bus.bus import event_bus
from workbench.history.branches import get_entry
from workbench.models import Checkpoint, Session


def select_last_turn(actor: Actor, session: Session) -> ChangeSelector:
    require_permission(actor, Permission.READ)
    turns = exclude_user_commands(session.checkpoints.filter(run__isnull=False))
    turns = turns.filter(changes__isnull=False)
    if not (turn := turns.order_by("id").last()):
        raise ConflictError(
            "nothing_to_undo",
            "No turn of this session has changed a file, so there is nothing to undo.",
        )
    return ChangeSelector(turn=turn.pk)


def preview_undo(actor: Actor, session: Session, selector: ChangeSelector) -> UndoPlan:
    require_permission(actor, Permission.READ)
    return build_undo_preview(session, selector)


def undo_changes(
    actor: Actor,
    session: Session,
    selector: ChangeSelector,
    digest: str = "",
    overwrite: Collection[int] = (),
    rewind: bool = False,
) -> Checkpoint:
    """`digest` comes from the preview. Without it, any conflict rejects the whole undo."""
    require_permission(actor, Permission.APPROVE)
    rewind_seq = get_entry(session, selector.since, "user").seq if rewind else None
    build_confirmed_plan(session, selector, digest)  # Fail before the worker is closed.
    command = commands.UndoChanges(
        session.pk,
        selector.turn,
        selector.since,
        selector.change,
        digest,
        tuple(overwrite),
        rewind_seq,
    )
    return Checkpoint.objects.get(pk=event_bus.request_blocking(command))

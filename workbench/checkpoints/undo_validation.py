"""The conditions under which an undo may run."""

from dataclasses import replace

from django.utils.translation import gettext

from runtime_manager.common.exceptions import ConflictError
from workbench.checkpoints.selection import ChangeSelector
from workbench.checkpoints.undo_plan import DIGEST_PART_LENGTH, UndoPlan, plan_undo
from workbench.models import Checkpoint, Run, Session
from workbench.projects.validation import validate_project_directory


def build_undo_preview(session: Session, selector: ChangeSelector) -> UndoPlan:
    validate_project_directory(session.project.directory)
    active_runs = Run.objects.filter(ended_at=None, session__project=session.project_id)
    for run in active_runs.select_related("session"):
        if run.session_id == session.pk or hasattr(run, "checkpoint"):
            raise ConflictError(
                "project_busy",
                "“{title}” has a run. Stop it or let it finish, then undo.",
                title=run.session.label,
            )
    plan = plan_undo(session, selector.select_checkpoints(session), selector.change)
    expired_checkpoints = session.checkpoints.filter(state=Checkpoint.State.EXPIRED)
    if selector == ChangeSelector() and expired_checkpoints.exists():
        plan.gaps.append(
            gettext("The checkpoints of the earliest turns have expired. Their changes stay.")
        )
    return plan


def build_confirmed_plan(session: Session, selector: ChangeSelector, digest: str) -> UndoPlan:
    """`digest` is the preview's. Without one, any conflict raises."""
    plan = build_undo_preview(session, selector)
    if digest and digest[:DIGEST_PART_LENGTH] != plan.digest[:DIGEST_PART_LENGTH]:
        raise build_stale_preview_error()
    if not digest and (step := next((step for step in plan.steps if step.conflict), None)):
        raise ConflictError(
            "undo_conflict",
            "{path}: {conflict} Preview the undo, and choose.",
            path=step.change.name,
            conflict=step.conflict,
        )
    return replace(plan, has_stale_conflicts=digest not in ("", plan.digest))


def build_stale_preview_error() -> ConflictError:
    return ConflictError(
        "undo_preview_stale", "The files have changed since the preview. Look at it again."
    )

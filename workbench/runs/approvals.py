"""Stores approval requests and decisions. A request executes only after its row is committed."""

from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path
from uuid import UUID

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from runtime_manager.database_durability import sync_on_commit
from runtime_manager.database_locks import lock_row
from workbench.models import Approval, Dialog, Rule, Run, Session, Status
from workbench.policy.evaluation import evaluate_policy
from workbench.sandbox.bubblewrap import can_isolate_commands
from workbench.transcript.items import ApprovalCard, UncoveredPart

Kind, State = Approval.Kind, Approval.State

NO_ACTIVE_RUN_REASON = (
    "No run is under way, so nobody can be asked. A rule for the host would allow it."
)


def lock_session(session_id: UUID) -> None:
    """Lock the session's row without loading it. Call it before any write, to avoid deadlocks."""
    lock_row(Session(pk=session_id))


def list_rules(project_id: int, session_id: UUID | None) -> QuerySet[Rule]:
    is_shared = Q(session=None) & (Q(project=None) | Q(project=project_id))
    return Rule.objects.filter(is_shared | Q(session=session_id) if session_id else is_shared)


def get_read_patterns(session_id: UUID, allows: bool) -> list[str]:
    is_shared = Q(session=None) & (Q(project=None) | Q(project__sessions=session_id))
    rules = Rule.objects.filter(is_shared | Q(session=session_id), kind=Kind.READ, allows=allows)
    return list(rules.order_by("pattern").values_list("pattern", flat=True).distinct())


@transaction.atomic
def record_request(request: Approval) -> Approval:
    """Save `request`. If it is pending, evaluate the policy first."""
    assert request.session_id
    lock_session(request.session_id)
    if request.state == State.PENDING:
        # Reload the session, so that a changed mode or rule applies to the next request.
        session = Session.objects.get(pk=request.session_id)
        is_command = request.kind == Kind.COMMAND
        rules = list_rules(session.project_id, session.pk)
        decision = evaluate_policy(
            request,
            session.mode,
            list(rules if is_command else rules.filter(kind=request.kind)),
            can_isolate=is_command and can_isolate_commands(),
        )
        request.only_reads |= decision.only_inspects
        # A request for a host comes with the other hosts of its package manager.
        related_parts = request.uncovered_parts if request.kind == Kind.HOST else []
        request.uncovered_parts = [*map(astuple, decision.uncovered_parts), *related_parts]
        request.state, request.decided_by = decision.state, decision.decided_by[:300]
        request.reason = decision.reason
    if request.state == State.PENDING and not request.run_id:
        request.state = State.DENIED
        request.decided_by = "panel"
        request.reason = NO_ACTIVE_RUN_REASON
    if request.state != State.PENDING:
        request.decided_at, request.uncovered_parts = timezone.now(), []
    request.caution = request.caution or (Approval.Risk(request.risk).label if request.risk else "")
    request.save()
    if request.state == State.ALLOWED and request.kind != Kind.READ:
        sync_on_commit()  # The row must be on disk before the effect.
    if request.state == State.PENDING:
        update_session_status(request.session_id)
    return request


def record_outcome(approval_ids: Sequence[int], failed: bool) -> None:
    outcome = Approval.Outcome.FAILED if failed else Approval.Outcome.DONE
    Approval.objects.filter(pk__in=approval_ids).update(outcome=outcome)


def record_quarantined_files(run: Run, project: Path, quarantined_paths: Sequence[Path]) -> str:
    path_list = ", ".join(map(str, quarantined_paths))
    reason = f"Git would have run this unasked, so it was set aside: {path_list}"
    denial = Approval(session_id=run.session_id, run=run, project=str(project), tool="bash")
    denial.kind, denial.target, denial.sandboxed = Kind.WRITE, str(quarantined_paths[0]), True
    denial.state, denial.decided_by, denial.reason = State.DENIED, "panel", reason
    record_request(denial)
    return reason


@transaction.atomic
def record_decision(
    approval: Approval, state: Approval.State, decided_by: str = "", reason: str = ""
) -> bool:
    """Decide a pending approval. Return False if it was decided already."""
    if approval.session_id:
        lock_session(approval.session_id)
    updated_count = Approval.objects.filter(pk=approval.pk, state=State.PENDING).update(
        state=state,
        decided_by=decided_by,
        reason=reason,
        decided_at=timezone.now(),
        uncovered_parts=[],
    )
    if approval.session_id:
        update_session_status(approval.session_id)
    return bool(updated_count)


def update_session_status(session_id: UUID) -> None:
    """Derive the status from pending requests. The caller holds the session's row lock."""
    querysets = (
        model.objects.filter(session=session_id, state=State.PENDING)
        for model in (Approval, Dialog)
    )
    has_pending_request = any(queryset.exists() for queryset in querysets)
    Session.objects.filter(pk=session_id, status__in=[Status.RUNNING, Status.NEEDS_YOU]).update(
        status=Status.NEEDS_YOU if has_pending_request else Status.RUNNING
    )


def get_approval_card_key(approval: Approval) -> str:
    return f"q{approval.pk}"


def build_approval_card(approval: Approval) -> ApprovalCard:
    parts = tuple(UncoveredPart(*part) for part in approval.uncovered_parts)
    return ApprovalCard(
        get_approval_card_key(approval),
        approval.pk,
        approval.tool,
        approval.kind,
        approval.target,
        approval.detail,
        approval.caution,
        approval.sandboxed,
        approval.risk,
        next(filter(None, (part.pattern for part in parts)), ""),
        parts,
    )

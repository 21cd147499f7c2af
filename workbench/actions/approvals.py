"""Deciding approval requests."""

from collections.abc import Sequence
from enum import StrEnum
from itertools import chain, repeat
from pathlib import Path

from django.db import transaction

from runtime_manager.common.exceptions import ConflictError, InvalidInputError
from runtime_manager.database_durability import sync_on_commit
from runtime_manager.permissions import Actor, Permission, require_permission
from workbench.actions.rules import add_rule
from workbench.event_bus import commands
from workbench.event_bus.bus import event_bus
from workbench.models import Approval, Rule, Session
from workbench.policy.command_coverage import CommandMatcher
from workbench.policy.rules import find_allow_rule
from workbench.runs.approvals import build_approval_card, get_approval_card_key, record_decision

MAX_REASON_LENGTH = 10_000


class Scope(StrEnum):
    ONCE = "once"
    SESSION = "session"
    PROJECT = "project"
    GLOBAL = "global"


def answer_approval(
    actor: Actor,
    approval: Approval,
    allow: bool,
    reason: str = "",
    scope: Scope = Scope.ONCE,
    patterns: Sequence[str] = (),
) -> None:
    """The first decision from any client wins. The model receives the `reason` of a denial."""
    require_permission(actor, Permission.APPROVE)
    if len(reason) > MAX_REASON_LENGTH:
        raise InvalidInputError(
            "reason_too_long",
            "A reason can have {max_length:,} characters. Shorten it.",
            max_length=MAX_REASON_LENGTH,
        )
    state = Approval.State.ALLOWED if allow else Approval.State.DENIED
    with transaction.atomic():
        if not record_decision(approval, state, actor.label, reason.strip()):
            approval.refresh_from_db()
            raise ConflictError(
                "approval_already_decided",
                "This request was {state} already.",
                state=approval.state,
            )
        sync_on_commit()
        assert approval.session
        if allow and scope != Scope.ONCE:
            _add_rules_for_approval(actor, approval, approval.session, scope, patterns)
    event_bus.send(commands.DeliverAnswer(approval.session.pk, get_approval_card_key(approval)))


def _add_rules_for_approval(
    actor: Actor, approval: Approval, session: Session, scope: Scope, patterns: Sequence[str]
) -> None:
    """`patterns` replace the suggested ones in order. An empty one keeps its suggestion."""
    if not (suggested_rules := build_approval_card(approval).suggested_rules):
        raise InvalidInputError(
            "rule_not_possible", "No rule can cover this request. Allow it once, or deny it."
        )
    project = None if scope == Scope.GLOBAL else session.project
    for (kind, suggested_pattern), pattern in zip(
        suggested_rules, chain(patterns, repeat("")), strict=False
    ):
        rule_session = session if scope == Scope.SESSION else None
        rule = add_rule(actor, project, kind, pattern or suggested_pattern, True, rule_session)
        if rule.pattern != suggested_pattern and not _covers_request(rule, approval):
            raise InvalidInputError(
                "rule_does_not_match",
                "“{pattern}” does not cover this request. Correct it.",
                pattern=rule.pattern,
            )


def _covers_request(rule: Rule, approval: Approval) -> bool:
    """For a command, whether it covers one of the parts."""
    if approval.kind != Approval.Kind.COMMAND:
        return find_allow_rule([rule], approval) is not None
    matcher = CommandMatcher(approval.target, Path(approval.project), [rule])
    return bool(matcher.match_rules(allows_inspection=False, offers_inspection=False).matched_rules)

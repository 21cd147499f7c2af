"""Decides whether a request is allowed, denied, or needs a user's approval."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from workbench.models import Approval, Mode, Rule
from workbench.models.profile_spec import POWERSHELL_TOOL_NAME
from workbench.policy.command_coverage import CommandMatcher
from workbench.policy.rules import (
    could_match_deny_rule,
    find_allow_rule,
    find_deny_rule,
    needs_manual_approval,
    suggest_pattern,
)
from workbench.transcript.items import UncoveredPart

Kind, State = Approval.Kind, Approval.State

MAX_UNCOVERED_PARTS = 20
READ_ONLY_REASON = (
    "This session is read-only, so nothing can be changed or run. "
    "Say what you would do; the user can switch the mode to allow it."
)
INSPECTION_ONLY_REASON = (
    "This session is read-only, so only commands that inspect can run, such as ls, grep and "
    "git log. Say what you would do; the user can switch the mode to allow it."
)


@dataclass(frozen=True)
class PolicyDecision:
    state: Approval.State
    decided_by: str = ""
    reason: str = ""
    only_inspects: bool = False
    """Whether the command is allowed only with read-only mounts."""
    uncovered_parts: Sequence[UncoveredPart] = ()
    """What needs the approval, each with the rule that would cover it."""


def evaluate_policy(
    request: Approval, mode: str, rules: Sequence[Rule], can_isolate: bool = False
) -> PolicyDecision:
    """`rules` are of every kind. `can_isolate` says that a command can get read-only mounts."""
    own_rules = [rule for rule in rules if rule.kind == request.kind]
    if (request.kind, request.tool) == (Kind.COMMAND, POWERSHELL_TOOL_NAME):
        return _evaluate_powershell(request, mode, own_rules)
    if rule := find_deny_rule([rule for rule in own_rules if not rule.allows], request):
        return _deny_by_rule(rule)
    if request.kind == Kind.COMMAND:
        return _evaluate_command(request, mode, rules, can_isolate and request.sandboxed)
    mode_label = f"mode {mode}"
    if request.only_reads or (request.kind == Kind.READ and not request.risk):
        return PolicyDecision(State.ALLOWED, mode_label)
    if mode == Mode.READ_ONLY and request.kind != Kind.READ:
        return PolicyDecision(State.DENIED, mode_label, READ_ONLY_REASON)
    if rule := find_allow_rule([rule for rule in own_rules if rule.allows], request):
        return PolicyDecision(State.ALLOWED, rule.label)
    if request.kind == Kind.WRITE and mode in (Mode.AUTO_EDIT, Mode.AUTO) and not request.risk:
        return PolicyDecision(State.ALLOWED, mode_label)
    pattern = suggest_pattern(request)
    parts = [UncoveredPart(request.target, request.kind, pattern)] if pattern else []
    return PolicyDecision(State.PENDING, uncovered_parts=parts)


def _deny_by_rule(rule: Rule) -> PolicyDecision:
    reason = f"The user has a rule against this: {rule.pattern}. Do not try to get around it."
    return PolicyDecision(State.DENIED, rule.label, reason)


def _join_labels(labels: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(labels))


def _evaluate_powershell(request: Approval, mode: str, rules: Sequence[Rule]) -> PolicyDecision:
    """Command rules match bash syntax, so none can allow this request or exclude a denial."""
    if mode == Mode.READ_ONLY:
        return PolicyDecision(State.DENIED, f"mode {mode}", READ_ONLY_REASON)
    needs_user = not request.sandboxed or needs_manual_approval(request)
    if mode == Mode.AUTO and not needs_user and all(rule.allows for rule in rules):
        return PolicyDecision(State.ALLOWED, f"mode {mode}")
    return PolicyDecision(State.PENDING)


def _evaluate_command(
    request: Approval, mode: str, rules: Sequence[Rule], can_isolate: bool
) -> PolicyDecision:
    mode_label = f"mode {mode}"
    matcher = CommandMatcher(request.target, Path(request.project), rules)
    if rule := matcher.find_denied_redirection():
        return _deny_by_rule(rule)
    inspection_label = mode_label if mode == Mode.AUTO_EDIT else ""
    inspection_label = inspection_label or _join_labels(
        rule.label for rule in rules if rule.kind == Rule.INSPECT_KIND
    )
    allows_inspection = can_isolate and bool(inspection_label)
    deny_rules = [rule for rule in rules if rule.kind == Kind.COMMAND and not rule.allows]
    needs_user = (
        not request.sandboxed
        or needs_manual_approval(request)
        or could_match_deny_rule(deny_rules, request.target)
    )
    if mode == Mode.AUTO and not needs_user:
        return PolicyDecision(State.ALLOWED, mode_label)
    if allows_inspection and matcher.only_inspects and not needs_user:
        return PolicyDecision(State.ALLOWED, inspection_label, only_inspects=True)
    if mode == Mode.READ_ONLY:
        reason = INSPECTION_ONLY_REASON if allows_inspection else READ_ONLY_REASON
        return PolicyDecision(State.DENIED, mode_label, reason)
    if needs_user:
        return PolicyDecision(State.PENDING)
    coverage = matcher.match_rules(allows_inspection, can_isolate and not allows_inspection)
    if coverage.matched_rules and not coverage.uncovered_parts:
        labels = (rule.label for rule in coverage.matched_rules)
        return PolicyDecision(State.ALLOWED, _join_labels(labels))
    parts = list(dict.fromkeys(coverage.uncovered_parts))[:MAX_UNCOVERED_PARTS]
    return PolicyDecision(State.PENDING, uncovered_parts=parts)

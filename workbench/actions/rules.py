"""Adding, revoking and trying out the rules that decide requests in advance."""

import re

from django.db import transaction

from runtime_manager.common.exceptions import ConflictError, InvalidInputError, UnavailableError
from runtime_manager.database_durability import sync_on_commit
from runtime_manager.database_locks import lock_table
from runtime_manager.permissions import Actor, Permission, require_permission
from workbench.models import Approval, Project, Rule, Session
from workbench.policy.evaluation import PolicyDecision, evaluate_policy
from workbench.policy.rules import clean_pattern
from workbench.runs.approvals import list_rules
from workbench.sandbox.bubblewrap import can_isolate_commands, get_sandbox_problem
from workbench.shell.client import MAX_COMMAND_BYTES

MAX_RULES = 500


def add_rule(
    actor: Actor,
    project: Project | None,
    kind: str,
    pattern: str,
    allows: bool,
    session: Session | None = None,
) -> Rule:
    """Without a `project`, the rule applies to all projects."""
    require_permission(actor, Permission.APPROVE)
    if not project:
        require_permission(actor, Permission.ADMIN)
    if kind not in Rule.EXAMPLES and (kind, allows) != (Rule.INSPECT_KIND, True):
        raise InvalidInputError(
            "unknown_rule_kind",
            "A rule is for one of: {kinds}. An allow rule can also be for {inspect_kind}.",
            kinds=", ".join(Rule.EXAMPLES),
            inspect_kind=Rule.INSPECT_KIND,
        )
    runs_commands = allows and kind in (Approval.Kind.COMMAND, Rule.INSPECT_KIND)
    if runs_commands and (problem := get_sandbox_problem()):
        raise UnavailableError(
            "rule_needs_sandbox",
            "Without a sandbox every command needs a person. {problem}",
            problem=problem,
        )
    if project and kind in (Approval.Kind.READ, Approval.Kind.WRITE):
        # Patterns are relative to the project, so an absolute path would never match.
        pattern = re.sub(rf"^\s*{re.escape(project.path)}/", "/", pattern)
    with transaction.atomic():
        lock_table(Rule)
        rules = Rule.objects.filter(project=project, session=session)
        if rules.count() >= MAX_RULES:
            raise ConflictError(
                "too_many_rules",
                "There are {max_count} rules already. Revoke some.",
                max_count=MAX_RULES,
            )
        sync_on_commit()
        return rules.get_or_create(
            kind=kind,
            pattern=clean_pattern(kind, pattern),
            allows=allows,
            defaults={"project": project, "session": session, "created_by": actor.label},
        )[0]


def revoke_rule(actor: Actor, rule: Rule) -> None:
    require_permission(actor, Permission.APPROVE)
    if not rule.project_id:
        require_permission(actor, Permission.ADMIN)
    rule.delete()
    sync_on_commit()


def check_command(
    actor: Actor, project: Project, mode: str, command: str, session: Session | None = None
) -> PolicyDecision:
    """What the agent would get for `command`. Nothing is run or recorded."""
    require_permission(actor, Permission.READ)
    if not command.strip() or len(command.encode(errors="replace")) > MAX_COMMAND_BYTES:
        raise InvalidInputError(
            "invalid_command_length",
            "Enter a command of up to {max_bytes:,} bytes.",
            max_bytes=MAX_COMMAND_BYTES,
        )
    request = Approval(kind=Approval.Kind.COMMAND, target=command, project=project.path)
    request.sandboxed = not get_sandbox_problem()
    rules = list(list_rules(project.pk, session.pk if session else None))
    return evaluate_policy(request, mode, rules, can_isolate_commands())

"""Routes for a session's rules."""

from typing import Any, Literal
from uuid import UUID

from django.http import HttpRequest
from ninja import Query, Router, Schema
from pydantic import BaseModel, Field

from panel.api.authentication import APPROVE, READ, get_token_actor
from panel.api.schemas import (
    SESSION_PATH,
    Listing,
    Paging,
    RequestBody,
    build_responses,
    serialize_page,
)
from workbench import lookups
from workbench.actions import rules
from workbench.models import Approval, Rule
from workbench.pagination import paginate_by_id
from workbench.runs.approvals import list_rules
from workbench.transcript.items import list_suggested_rules

router = Router(tags=["rules"])

RuleKind = Literal["command", "read", "write", "host", "tool", "inspect"]
_DECISIONS = {Approval.State.ALLOWED: "allow", Approval.State.DENIED: "deny"}


class NewRule(RequestBody):
    kind: RuleKind
    pattern: str = Field("", description="Not needed for `inspect`.")
    effect: Literal["allow", "deny"]


class RuleOut(Schema):
    id: int
    kind: RuleKind
    pattern: str
    effect: Literal["allow", "deny"]
    scope: Literal["session", "project", "global"]


class CommandCheck(RequestBody):
    command: str


class SuggestedRule(BaseModel):
    kind: str
    pattern: str


class CommandVerdict(BaseModel):
    decision: Literal["allow", "ask", "deny"]
    decided_by: str = Field(description="The mode or the rules. Empty for `ask`.")
    read_only: bool = Field(description="Whether it would run with read-only mounts.")
    uncovered_parts: list[str] = Field(description="The parts that need approval.")
    suggested_rules: list[SuggestedRule]


@router.get(f"{SESSION_PATH}/rules", response=build_responses(Listing[RuleOut]), **READ)
def list_session_rules(
    request: HttpRequest, session_id: UUID, paging: Query[Paging]
) -> dict[str, Any]:
    """Every rule that applies to the session."""
    session = lookups.get_session(get_token_actor(request), session_id)
    rows = list_rules(session.project_id, session.pk)
    return serialize_page(paginate_by_id(rows, paging.cursor, paging.limit))


@router.post(f"{SESSION_PATH}/rules", response=build_responses(RuleOut), **APPROVE)
def add_session_rule(request: HttpRequest, session_id: UUID, body: NewRule) -> Rule:
    """The rule applies to this session only."""
    actor = get_token_actor(request)
    session, allows = lookups.get_session(actor, session_id), body.effect == "allow"
    return rules.add_rule(actor, session.project, body.kind, body.pattern, allows, session)


@router.post(f"{SESSION_PATH}/rules/check", response=build_responses(CommandVerdict), **READ)
def check_command(request: HttpRequest, session_id: UUID, body: CommandCheck) -> dict[str, Any]:
    """What the agent would get for a command in the session's mode. It runs nothing."""
    actor = get_token_actor(request)
    session = lookups.get_session(actor, session_id)
    decision = rules.check_command(actor, session.project, session.mode, body.command, session)
    return {
        "decision": _DECISIONS.get(decision.state, "ask"),
        "decided_by": decision.decided_by,
        "read_only": decision.only_inspects,
        "uncovered_parts": list(dict.fromkeys(part.text for part in decision.uncovered_parts)),
        "suggested_rules": [
            {"kind": kind, "pattern": pattern}
            for kind, pattern in list_suggested_rules(decision.uncovered_parts)
        ],
    }

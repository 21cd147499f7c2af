"""PowerShell text is never judged as bash."""

import pytest

from workbench.models import Approval, Rule
from workbench.policy.evaluation import evaluate_policy

ALLOW_RULES = [Rule(kind="command", pattern="ls", allows=True), Rule(kind="inspect", allows=True)]
DENY_RULES = [Rule(kind="command", pattern="git push", allows=False)]


@pytest.mark.parametrize(
    ("mode", "rules", "fields", "expected_state"),
    [
        ("read-only", ALLOW_RULES, {}, "denied"),
        ("ask", ALLOW_RULES, {}, "pending"),
        ("auto-edit", ALLOW_RULES, {}, "pending"),
        ("auto", ALLOW_RULES, {}, "allowed"),
        ("auto", DENY_RULES, {}, "pending"),
        ("auto", [], {"sandboxed": False}, "pending"),
        ("auto", [], {"risk": Approval.Risk.NO_UNDO}, "pending"),
    ],
)
def test_only_auto_allows_powershell(mode, rules, fields, expected_state):
    request = Approval(
        kind="command", tool="powershell", target="ls", **{"sandboxed": True} | fields
    )
    decision = evaluate_policy(request, mode, rules, can_isolate=True)
    assert (decision.state, decision.only_inspects) == (expected_state, False)
    assert not decision.uncovered_parts

"""The rules on a project's page."""

from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_POST

from runtime_manager.permissions import Actor, get_request_actor
from runtime_manager.views.responses import build_success_response
from workbench.actions import rules
from workbench.lookups import get_project, get_rule, list_visible
from workbench.models import Approval, Mode, Project, Rule
from workbench.sandbox.bubblewrap import can_isolate_commands, get_sandbox_problem
from workbench.web.forms import CommandCheckForm, RuleForm


def build_rules_context(actor: Actor, project: Project) -> dict[str, object]:
    rule_kinds = [(effect, kind) for effect in ("allow", "deny") for kind in Rule.EXAMPLES]
    if get_sandbox_problem():
        rule_kinds.remove(("allow", Approval.Kind.COMMAND))
    rows = list_visible(actor, Rule).filter(Q(project=project) | Q(project=None))
    has_inspection_rule = rows.filter(kind=Rule.INSPECT_KIND, session=None).exists()
    return {
        "rules": rows.select_related("session").order_by("allows", "kind", "pattern"),
        "rule_kinds": rule_kinds,
        "offers_inspection": can_isolate_commands() and not has_inspection_rule,
    }


@require_POST
def add_rule(request: HttpRequest, project_id: int) -> HttpResponse:
    actor, values = get_request_actor(request), RuleForm.parse(request.POST)
    effect, _, kind = values["rule"].partition(" ")
    project = None if values["is_global"] else get_project(actor, project_id)
    rules.add_rule(actor, project, kind, values["pattern"], allows=effect == "allow")
    return build_success_response(request)


@require_POST
def revoke_rule(request: HttpRequest, rule_id: int) -> HttpResponse:
    actor = get_request_actor(request)
    rules.revoke_rule(actor, get_rule(actor, rule_id))
    return build_success_response(request)


@require_POST
def check_command(request: HttpRequest, project_id: int) -> HttpResponse:
    actor, command = get_request_actor(request), CommandCheckForm.parse(request.POST)["command"]
    project = get_project(actor, project_id)
    verdicts = [(mode.label, rules.check_command(actor, project, mode, command)) for mode in Mode]
    return render(request, "projects/verdicts.html", {"verdicts": verdicts})

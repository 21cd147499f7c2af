"""The "Needs you" page, the audit trail, and answers to approvals and dialogs."""

from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_POST

from runtime_manager.permissions import get_request_actor
from runtime_manager.views.responses import build_success_response
from workbench.actions import approvals, dialogs
from workbench.lookups import get_approval, get_dialog, list_visible
from workbench.models import Approval, Project
from workbench.notifications import pending_items
from workbench.runs.audit import annotate_summaries, stream_json_lines
from workbench.web.forms import ApprovalDecisionForm, AuditFilterForm, DialogAnswerForm
from workbench.web.pagination import build_page_context
from workbench.web.time_zone import get_request_time_zone


def list_pending_items(request: HttpRequest) -> HttpResponse:
    actor = get_request_actor(request)
    context = {
        "pending_cards": pending_items.list_pending_cards(actor),
        "failed_sessions": pending_items.list_failed_sessions(actor),
        "pending_items": pending_items.list_pending_items(actor),
    }
    template_name = "list" if "HX-Request" in request.headers else "page"
    return render(request, f"needs_you/{template_name}.html", context)


def show_approval(request: HttpRequest, approval_id: int) -> HttpResponse:
    approval = get_approval(get_request_actor(request), approval_id)
    return render(request, "audit/request.html", {"approval": approval})


@require_POST
def answer_approval(request: HttpRequest, approval_id: int) -> HttpResponse:
    actor, values = get_request_actor(request), ApprovalDecisionForm.parse(request.POST)
    scope = ApprovalDecisionForm.ALLOW_SCOPES.get(values["decision"])
    approvals.answer_approval(
        actor,
        get_approval(actor, approval_id),
        allow=scope is not None,
        reason=values["reason"],
        scope=scope or approvals.Scope.ONCE,
        patterns=values["pattern"],
    )
    return build_success_response(request)


@require_POST
def answer_dialog(request: HttpRequest, dialog_id: int) -> HttpResponse:
    actor = get_request_actor(request)
    dialog = get_dialog(actor, dialog_id)
    dialogs.answer_dialog(actor, dialog, DialogAnswerForm(request.POST).get_answer(dialog))
    return build_success_response(request)


def _filter_audit_records(request: HttpRequest) -> QuerySet[Approval]:
    visible_records = list_visible(get_request_actor(request), Approval)
    audit_filter = AuditFilterForm(request.GET).build_filter()
    return audit_filter.filter_records(visible_records, get_request_time_zone(request))


def list_audit_records(request: HttpRequest) -> HttpResponse:
    records = annotate_summaries(_filter_audit_records(request))
    records = records.defer("detail", "arguments", "output").select_related("session")
    context = build_page_context(request, records) | {
        "projects": list_visible(get_request_actor(request), Project).order_by("path"),
        "kinds": Approval.Kind.choices,
        "states": Approval.State.choices,
        "time_zone": get_request_time_zone(request),
    }
    return render(request, "audit/list.html", context)


def export_audit_records(request: HttpRequest) -> StreamingHttpResponse:
    return StreamingHttpResponse(
        stream_json_lines(_filter_audit_records(request)),
        content_type="application/jsonl",
        headers={"Content-Disposition": 'attachment; filename="audit.jsonl"'},
    )

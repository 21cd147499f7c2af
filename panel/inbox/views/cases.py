"""Views of cases and their drafts."""

from dataclasses import dataclass

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext
from django.views.decorators.http import require_POST

from panel.inbox import lookups
from panel.inbox.actions import cases, drafts
from panel.inbox.actions.sending import send_draft
from panel.inbox.forms import DraftActionForm, DraftBaseVersionForm, RevisionForm
from panel.inbox.models import Case, Draft, Mail, Version
from panel.inbox.pending_items import get_pending_drafts
from panel.inbox.verification.provenance import ProvenanceChecker, Segment
from runtime_manager.common.exceptions import ApplicationError
from runtime_manager.permissions import get_request_actor
from workbench.lookups import list_visible
from workbench.web.pagination import build_page_context

_STATE_TRANSITIONS = {
    "discard": drafts.discard_draft,
    "reopen": drafts.reopen_draft,
    "sent": drafts.mark_sent,
}


@dataclass(frozen=True)
class CheckedDraft:
    draft: Draft
    segments: list[Segment]
    versions: list[Version]
    """Newest first."""

    @property
    def subject(self) -> str:
        return drafts.get_reply_subject(self.draft)

    @property
    def figures(self) -> list[Segment]:
        return [segment for segment in self.segments if segment.is_figure]

    @property
    def unsourced_figures(self) -> list[str]:
        return list(
            dict.fromkeys(segment.text for segment in self.figures if not segment.occurrence)
        )

    @property
    def customer_only_prices(self) -> list[str]:
        return list(
            dict.fromkeys(
                segment.text for segment in self.figures if segment.is_customer_only_price
            )
        )

    @property
    def latest_agent_version(self) -> Version | None:
        return next((version for version in self.versions if not version.by), None)


def list_cases(request: HttpRequest) -> HttpResponse:
    rows = (
        list_visible(get_request_actor(request), Case)
        .select_related("customer", "session")
        .prefetch_related("drafts")
    )
    return render(request, "inbox/cases.html", build_page_context(request, rows))


def list_drafts(request: HttpRequest) -> HttpResponse:
    show_sent = request.GET.get("show") == "sent"
    rows = list_visible(get_request_actor(request), Draft)
    rows = (
        rows.filter(state=Draft.State.SENT)
        if show_sent
        else get_pending_drafts(get_request_actor(request))
    )
    context = build_page_context(request, rows.select_related("case__customer", "current"))
    return render(request, "inbox/drafts.html", context | {"show_sent": show_sent})


def show_case(
    request: HttpRequest, case_id: int, extra_context: dict[str, object] | None = None
) -> HttpResponse:
    case = lookups.get_case(get_request_actor(request), case_id)
    checker, thread = ProvenanceChecker(case), []
    for mail in case.mails.select_related("content").order_by("id"):
        checked_drafts = [
            CheckedDraft(
                draft,
                checker.split_segments(draft.current.text),
                list(draft.versions.order_by("-id")),
            )
            for draft in mail.drafts.order_by("id")
            if draft.current
        ]
        thread.append((mail, cases.is_truncated(mail), checked_drafts))
    has_queued_mail = any(mail.state == Mail.State.QUEUED for mail, *_ in thread)
    context = {
        "case": case,
        "thread": thread,
        "has_queued_mail": has_queued_mail,
        "has_active_run": cases.has_active_run(case),
    }
    return render(request, "inbox/case.html", context | (extra_context or {}))


@require_POST
def revise_case(request: HttpRequest, case_id: int) -> HttpResponse:
    actor, form = get_request_actor(request), RevisionForm(request.POST)
    case = lookups.get_case(actor, case_id)
    if form.is_revision_request:
        cases.request_revision(actor, case, form.get_values()["wish"])
    else:
        cases.clear_problem(actor, case)
    return redirect("case", case_id)


@require_POST
def change_draft(request: HttpRequest, draft_id: int) -> HttpResponse:
    actor, form = get_request_actor(request), DraftActionForm(request.POST)
    draft, data = lookups.get_draft(actor, draft_id), form.get_values()
    if transition := _STATE_TRANSITIONS.get(data["action"]):
        transition(actor, draft)
    elif form.is_version_selection:
        drafts.select_version(actor, lookups.get_version(actor, draft, data["version"]))
    else:
        text, recipient = data["text"], data["recipient"]
        try:
            base_version_id = DraftBaseVersionForm(request.POST).get_values()["base"]
            if data["action"] == "send":
                send_draft(actor, draft, base_version_id, text, recipient)
                message = gettext("Sent to {recipient}.").format(recipient=draft.recipient)
            else:
                drafts.save_edit(actor, draft, base_version_id, text, recipient)
                message = gettext("Saved.")
            messages.success(request, message)
        except ApplicationError as error:
            messages.error(request, str(error))
            if not draft.versions.filter(text=text.replace("\r\n", "\n").strip()).exists():
                context = {"unsaved_text": text, "unsaved_draft_id": draft_id}
                return show_case(request, draft.case_id, context)
    return redirect("case", draft.case_id)

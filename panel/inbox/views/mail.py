"""Views that list, upload, show and route mail."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext
from django.views.decorators.http import require_POST

from panel.inbox import lookups
from panel.inbox.actions import routing
from panel.inbox.actions.ingestion import MAX_MAIL_BYTES, ingest_upload
from panel.inbox.forms import MailDecisionForm
from panel.inbox.models import Customer, Inbox, Mail
from panel.inbox.pending_items import get_pending_mail
from runtime_manager.common.exceptions import ApplicationError, InvalidInputError
from runtime_manager.permissions import get_request_actor
from workbench.lookups import list_visible
from workbench.web.pagination import build_page_context


def list_mail(request: HttpRequest) -> HttpResponse:
    filter_name = request.GET.get("show", "")
    rows = list_visible(get_request_actor(request), Mail)
    querysets = {
        "waiting": get_pending_mail(get_request_actor(request)),
        "aside": rows.filter(state=Mail.State.ASIDE),
    }
    context = build_page_context(request, querysets.get(filter_name, rows).select_related("case"))
    context |= {"inbox": Inbox.objects.first(), "filter_name": filter_name}
    return render(request, "inbox/mails.html", context)


@require_POST
def upload_mail(request: HttpRequest) -> HttpResponse:
    if not (files := request.FILES.getlist("files")):
        raise InvalidInputError("no_files", "Choose one or more .eml files first.")
    for file in files:
        try:
            _, created = ingest_upload(get_request_actor(request), file.read(MAX_MAIL_BYTES + 1))
            template = gettext("{name}: added.") if created else gettext("{name}: here already.")
            messages.success(request, template.format(name=file.name))
        except ApplicationError as error:
            messages.error(request, f"{file.name}: {error}")
    return redirect("inbox")


def show_mail(request: HttpRequest, mail_id: int) -> HttpResponse:
    mail = lookups.get_mail(get_request_actor(request), mail_id)
    context: dict[str, object] = {"mail": mail}
    if mail.state == Mail.State.UNROUTED:
        context |= {
            "unrouted_reason": routing.get_unrouted_reason(mail),
            "customers": list_visible(get_request_actor(request), Customer),
        }
    return render(request, "inbox/mail.html", context)


def download_original(request: HttpRequest, mail_id: int) -> HttpResponse:
    headers = {"Content-Disposition": f'attachment; filename="mail-{mail_id}.eml"'}
    raw = bytes(lookups.get_original(get_request_actor(request), mail_id).raw)
    return HttpResponse(raw, "application/octet-stream", headers=headers)


@require_POST
def decide_mail(request: HttpRequest, mail_id: int) -> HttpResponse:
    actor = get_request_actor(request)
    mail = lookups.get_mail(actor, mail_id)
    data = MailDecisionForm(request.POST).get_values()
    match data["action"]:
        case "aside":
            routing.dismiss_mail(actor, mail_id)
        case "retry":
            routing.retry_triage(actor, mail_id)
        case "accept":
            customer = lookups.get_customer(actor, data["customer"]) if data["customer"] else None
            mail = routing.accept_mail(actor, mail_id, customer, data["remember"])
    return redirect("case", mail.case_id) if mail.case_id else redirect("mail", mail_id)

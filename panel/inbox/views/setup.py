"""Views of the inbox's settings and customers."""

from django.contrib import messages
from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext
from django.views.decorators.http import require_POST

from panel.inbox import lookups
from panel.inbox.actions import configuration, routing
from panel.inbox.forms import CustomerForm, FetchPastMailForm, InboxForm
from panel.inbox.mail.connections import check_connections
from panel.inbox.models import Customer
from runtime_manager.permissions import get_request_actor
from runtime_manager.views import responses
from workbench.lookups import list_visible
from workbench.web.pagination import build_page_context


def list_customers(request: HttpRequest) -> HttpResponse:
    query = request.GET.get("q", "").strip()
    condition = (
        Q(name__icontains=query) | Q(reference=query) | Q(routes__sender__contains=query.lower())
    )
    rows = list_visible(get_request_actor(request), Customer)
    rows = rows.filter(condition).distinct() if query else rows
    return render(
        request,
        "inbox/customers.html",
        build_page_context(request, rows.prefetch_related("routes")),
    )


def edit_customer(request: HttpRequest, customer_id: int = 0) -> HttpResponse:
    actor = get_request_actor(request)
    customer = lookups.get_customer(actor, customer_id) if customer_id else None
    form = CustomerForm(request.POST or None, customer)
    if form.is_valid():
        name = configuration.save_customer(actor, form).name
        messages.success(request, gettext("{name} was saved.").format(name=name))
        return redirect("customers")
    if not customer:
        form.initial["senders"] = request.GET.get("sender", "")
    return render(request, "inbox/customer.html", {"form": form, "customer": customer})


@require_POST
def remove_customer(request: HttpRequest, customer_id: int) -> HttpResponse:
    actor = get_request_actor(request)
    routing.remove_customer(actor, lookups.get_customer(actor, customer_id))
    return redirect("customers")


def edit_settings(request: HttpRequest) -> HttpResponse:
    form = InboxForm(request.POST or None)
    if form.is_valid():
        actor = get_request_actor(request)
        inbox = configuration.save_inbox_settings(actor, form)
        results = check_connections(actor, inbox) if request.POST.get("action") == "test" else []
        for succeeded, message in [(True, gettext("Saved.")), *results]:
            (messages.success if succeeded else messages.error)(request, message)
        return redirect("inbox-settings")
    return render(request, "inbox/settings.html", {"form": form})


@require_POST
def fetch_past_mail(request: HttpRequest) -> HttpResponse:
    day_count = FetchPastMailForm(request.POST).get_values()["days"]
    configuration.fetch_past_mail(get_request_actor(request), day_count)
    return responses.build_success_response(request, gettext("That mail is being fetched."))

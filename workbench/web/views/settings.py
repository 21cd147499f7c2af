"""The settings page."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils.translation import gettext
from django.views.decorators.http import require_POST

from runtime_manager.common.server_address import get_panel_url
from runtime_manager.permissions import get_request_actor
from runtime_manager.views.responses import build_success_response
from workbench.actions import webhook
from workbench.models import Preferences
from workbench.notifications.webhook import get_webhook_host
from workbench.web.forms import WebhookForm


def show_settings(request: HttpRequest) -> HttpResponse:
    context = {
        "preferences": Preferences.load(),
        "webhook_host": get_webhook_host(),
        "styles": Preferences.WebhookStyle.choices,
        "panel_url": get_panel_url(),
    }
    return render(request, "settings.html", context)


@require_POST
def change_webhook(request: HttpRequest) -> HttpResponse:
    actor, values = get_request_actor(request), WebhookForm.parse(request.POST)
    if values["action"] == "remove":
        webhook.remove_webhook(actor)
        return build_success_response(request, gettext("The webhook was removed."))
    webhook.set_webhook(actor, values["url"], values["style"])
    if values["action"] == "test":
        webhook.send_test_webhook(actor)
        message = gettext("The webhook was saved, and took a test message.")
        return build_success_response(request, message)
    return build_success_response(request, gettext("The webhook was saved."))

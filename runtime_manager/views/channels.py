"""Views of the Channels page and the channel form."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.translation import gettext, ngettext
from django.views.decorators.http import require_POST
from django_htmx.http import HttpResponseClientRedirect

from runtime_manager.broker.providers import Api
from runtime_manager.channels import actions, model_registry
from runtime_manager.channels.addresses import build_request_url, clean_base_url
from runtime_manager.channels.connection_test import run_connection_test
from runtime_manager.channels.credentials import rotate_encryption_key
from runtime_manager.channels.forms import ChannelForm
from runtime_manager.channels.model_discovery import fetch_models
from runtime_manager.channels.model_resolution import build_provider
from runtime_manager.channels.model_spec import parse_model_specs
from runtime_manager.channels.overview import list_channel_overviews
from runtime_manager.channels.presets import COMMON_PROVIDERS, get_preset, list_presets
from runtime_manager.channels.sync import get_unsynced_changes, sync_channels
from runtime_manager.common.exceptions import ApplicationError
from runtime_manager.models import ModelChannel
from runtime_manager.permissions import get_request_actor
from runtime_manager.views.forms import (
    ModelSelectionForm,
    PresetSelectionForm,
    SubmitActionForm,
    UrlPreviewForm,
    parse_form,
)
from runtime_manager.views.responses import build_success_response


def list_channels(request: HttpRequest) -> HttpResponse:
    default_reference = model_registry.get_default_model()
    context = {
        "channels": list_channel_overviews(),
        "unsynced_changes": get_unsynced_changes(),
        "default_model": default_reference,
        "default_name": model_registry.find_model(default_reference).model.name
        if default_reference
        else "",
    }
    return render(request, "channels/list.html", context)


def edit_channel(request: HttpRequest, name: str = "") -> HttpResponse:
    """A validation error replaces only the message, so no response contains the submitted key."""
    channel = ModelChannel.objects.filter(name=name).first()
    if name and not channel:
        if request.method == "POST":  # The form stays, so that its values can be copied.
            return render(request, "problem.html", {"problem": actions.build_removal_error(name)})
        messages.error(request, gettext("There is no channel named “{name}”.").format(name=name))
        return redirect("channels")
    if request.method != "POST":
        return render(request, "channels/form.html", _build_form_context(request, channel))
    form = ChannelForm(request.POST, channel, {})
    try:
        action = parse_form(SubmitActionForm(request.POST))["action"]
        if action == "fetch":
            return _render_fetched_models(
                request, actions.build_unsaved_channel(form.build_input(), channel)
            )
        saved_channel = actions.save_channel(
            get_request_actor(request), form.build_input(), channel
        )
    except ApplicationError as error:
        return render(request, "problem.html", {"problem": error})
    try:
        if action == "sync":
            _sync_and_report(request)
        else:
            message = gettext("Saved {name}. Sessions get it when you sync.")
            messages.success(request, message.format(name=saved_channel.name))
    except ApplicationError as error:
        message = gettext("Saved {name}, but not synced. {error}")
        messages.error(request, message.format(name=saved_channel.name, error=error))
    return HttpResponseClientRedirect(reverse("channels"))


def _build_form_context(request: HttpRequest, channel: ModelChannel | None) -> dict[str, object]:
    presets = list_presets()
    preset_id = channel.provider if channel else PresetSelectionForm(request.GET).get_preset_id()
    preset = next((candidate for candidate in presets if candidate.id == preset_id), None)
    initial: dict[str, object] = {"api": "" if preset else Api.OPENAI_COMPLETIONS}
    if preset:
        initial |= {"name": preset.id, "provider": preset.id, "base_url": preset.base_url}
        initial["all_models"] = True
    form = ChannelForm(None, channel, initial)
    featured_presets = [
        candidate for candidate in presets if candidate.local or candidate.id in COMMON_PROVIDERS
    ]
    return {
        "form": form,
        "rows": zip(form.rows, _describe_specs(channel) if channel else (), strict=True),
        "channel": channel,
        "preset": preset,
        "is_hosted": preset and not preset.local,
        "featured_presets": featured_presets,
        "other_presets": [candidate for candidate in presets if candidate not in featured_presets],
    }


def _describe_specs(channel: ModelChannel) -> list[model_registry.ModelChoice]:
    models = build_provider(channel).models_by_id
    return [
        model_registry.build_choice(channel.name, models[spec.id])
        for spec in parse_model_specs(channel.model_list)
    ]


def _render_fetched_models(request: HttpRequest, unsaved_channel: ModelChannel) -> HttpResponse:
    specs = fetch_models(unsaved_channel)
    unsaved_channel.model_list = [spec.model_dump() for spec in specs]
    models = list(zip(specs, _describe_specs(unsaved_channel), strict=True))
    return render(request, "channels/fetched.html", {"models": models})


def show_model_picker(request: HttpRequest) -> HttpResponse:
    return render(request, "channels/picker.html", {"models": model_registry.list_model_choices()})


@require_POST
def preview_request_url(request: HttpRequest) -> HttpResponse:
    try:
        values = parse_form(UrlPreviewForm(request.POST))
        provider = values["provider"]
        default_api = get_preset(provider).api if provider else Api.OPENAI_COMPLETIONS
        api = Api(values["api"] or default_api)
        url = build_request_url(clean_base_url(values["base_url"], api), api)
    except ApplicationError, ValueError:
        url = ""
    return render(request, "channels/address.html", {"url": url})


def _sync_and_report(request: HttpRequest) -> None:
    model_count = sync_channels(get_request_actor(request))
    message = ngettext(
        "Synced. Pi has {count} model.", "Synced. Pi has {count} models.", model_count
    )
    messages.success(request, message.format(count=model_count))


@require_POST
def sync_all_channels(request: HttpRequest) -> HttpResponse:
    _sync_and_report(request)
    return build_success_response(request)


@require_POST
def test_channel(request: HttpRequest, name: str) -> HttpResponse:
    if not (channel := ModelChannel.objects.filter(name=name).first()):
        raise actions.build_removal_error(name)
    model_id = parse_form(ModelSelectionForm(request.POST))["model"]
    run_connection_test(get_request_actor(request), channel, model_id)
    # The result is in the channel's card, which may be far down the list.
    return redirect(f"{reverse('channels')}#channel-{channel.name}")


@require_POST
def remove_channel(request: HttpRequest, name: str) -> HttpResponse:
    actions.remove_channel(get_request_actor(request), name)
    messages.success(request, gettext("Removed {name}.").format(name=name))
    return redirect("channels")


@require_POST
def set_default_model(request: HttpRequest) -> HttpResponse:
    reference = parse_form(ModelSelectionForm(request.POST))["model"]
    model_registry.set_default_model(get_request_actor(request), reference)
    return build_success_response(request, gettext("New sessions will start with this model."))


@require_POST
def rotate_key(request: HttpRequest) -> HttpResponse:
    rotate_encryption_key(get_request_actor(request))
    return build_success_response(
        request, gettext("Every stored key is now encrypted with a new encryption key.")
    )

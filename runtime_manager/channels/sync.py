"""Synchronization of ModelChannel rows to the SyncedChannel rows that sessions use."""

import asyncio
from collections.abc import Sequence

from django.db import transaction
from django.utils.translation import gettext

from runtime_manager.broker.providers import Provider
from runtime_manager.channels.credentials import decrypt_credentials
from runtime_manager.channels.model_registry import pin_default_model
from runtime_manager.channels.model_resolution import build_provider
from runtime_manager.channels.model_spec import parse_model_specs
from runtime_manager.common.exceptions import ApplicationError, InvalidInputError, UnavailableError
from runtime_manager.models import ChannelSettings, ModelChannel, SyncedChannel
from runtime_manager.permissions import Actor, Permission, require_permission
from runtime_manager.pi.probe import create_probe_directory, start_probe
from runtime_manager.runtime.jobs import acquire_runtime_lock
from runtime_manager.runtime.state import get_active_runtime

_SYNCED_FIELDS = [field.name for field in ChannelSettings._meta.fields]


def get_synced_settings(channel: ChannelSettings) -> dict[str, object]:
    """Return the settings that a sync copies, by display name. The result contains the key."""
    credentials = decrypt_credentials(channel)
    return {
        "provider": channel.provider,
        "protocol": channel.api,
        "address": channel.base_url,
        "key": (channel.key_source, channel.key_reference, credentials and credentials.key),
        "headers": credentials and credentials.headers,
        "compatibility": channel.compat,
        "models": (channel.all_models, parse_model_specs(channel.model_list)),
    }


def get_unsynced_changes() -> dict[str, str]:
    """Return a description of the difference for each unsynced channel, by name."""
    synced = {channel.name: get_synced_settings(channel) for channel in SyncedChannel.objects.all()}
    changes = {}
    for channel in ModelChannel.objects.all():
        saved_settings, synced_settings = (
            get_synced_settings(channel),
            synced.pop(channel.name, None),
        )
        if synced_settings is None:
            changes[channel.name] = gettext("new")
        elif changed_names := [
            name for name in saved_settings if saved_settings[name] != synced_settings[name]
        ]:
            changes[channel.name] = gettext("{settings} changed").format(
                settings=", ".join(changed_names)
            )
    return changes | dict.fromkeys(synced, gettext("removed"))


def sync_channels(actor: Actor) -> int:
    """Return the model count. The synced rows are replaced only if Pi accepts every model."""
    require_permission(actor, Permission.ADMIN)
    with acquire_runtime_lock():
        channels = list(ModelChannel.objects.order_by("pk"))  # The oldest supplies the default.
        providers = [build_provider(channel) for channel in channels]
        try:
            asyncio.run(_verify_providers(providers))
        except ApplicationError as error:
            raise UnavailableError(
                "sync_failed",
                "The sync failed, and Pi keeps its earlier channels. {cause}",
                cause=error,
            ) from None
        with transaction.atomic():
            SyncedChannel.objects.all().delete()
            SyncedChannel.objects.bulk_create(
                SyncedChannel(**{name: getattr(channel, name) for name in _SYNCED_FIELDS})
                for channel in channels
            )
            pin_default_model()
    return sum(len(provider.models) for provider in providers)


async def _verify_providers(providers: Sequence[Provider]) -> None:
    """Two channels of one built-in provider share its id, so they need separate Pi processes."""
    batch = {provider.pi_name: provider for provider in providers}
    with create_probe_directory() as directory:
        async with start_probe(get_active_runtime(), list(batch.values()), directory) as probe:
            available_models = (await probe.agent.pi.call("get_available_models"))["models"]
    accepted_models = {
        (entry["provider"], entry["id"], entry["baseUrl"], entry["contextWindow"])
        for entry in available_models
    }
    for provider in batch.values():
        for model in provider.models:
            if (
                provider.pi_name,
                model.id,
                model.base_url,
                model.context_window,
            ) not in accepted_models:
                raise InvalidInputError(
                    "model_rejected",
                    "Pi did not accept {channel_name}/{model_id}. Check its settings.",
                    channel_name=provider.name,
                    model_id=model.id,
                )
    if remaining := [
        provider for provider in providers if batch[provider.pi_name].models != provider.models
    ]:
        await _verify_providers(remaining)

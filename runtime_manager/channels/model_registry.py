"""The models that sessions can use, each named `CHANNEL/ID`."""

from collections import Counter
from dataclasses import dataclass

from runtime_manager.broker.providers import MIN_CONTEXT_TOKENS, Model, Provider
from runtime_manager.channels.model_resolution import build_provider, get_server_report
from runtime_manager.channels.model_spec import is_chat_model_id
from runtime_manager.common.exceptions import InvalidInputError
from runtime_manager.demo.tour import TOUR_PROVIDER
from runtime_manager.models import ChannelSettings, DefaultModel, SyncedChannel
from runtime_manager.permissions import Actor, Permission, require_permission


@dataclass(frozen=True)
class ModelChoice:
    """Prices are US dollars per million tokens. Null means unknown."""

    reference: str
    channel: str
    label: str
    context: int | None
    input_price: float | None
    output_price: float | None
    images: bool
    thinking_levels: tuple[str, ...]


@dataclass(frozen=True)
class SelectedModel:
    channel: ChannelSettings | None
    """None for the tour."""
    provider: Provider
    model: Model


def find_model(reference: str) -> SelectedModel:
    if not reference:
        raise InvalidInputError(
            "model_not_selected",
            "This session has no model. Choose one, or add a channel and sync it.",
        )
    name, _, model_id = reference.partition("/")
    channel = SyncedChannel.objects.filter(name=name).first()
    provider = build_provider(channel) if channel else TOUR_PROVIDER
    if provider.name == name and (model := provider.models_by_id.get(model_id)):
        return SelectedModel(channel, provider, model)
    raise InvalidInputError(
        "model_not_synced",
        "The model {reference} is not in any synced channel. Choose another model.",
        reference=reference,
    )


def save_server_report(channel: ChannelSettings) -> None:
    """Save `channel.server_report`, unless a concurrent sync has changed `base_url`."""
    rows = SyncedChannel.objects.filter(name=channel.name, base_url=channel.base_url)
    rows.update(server_report=channel.server_report)


def list_chat_models(channel: ChannelSettings) -> list[Model]:
    """A local model stays listed whatever its context, because the user can raise that."""
    is_local = get_server_report(channel).server is not None
    return [
        model
        for model in build_provider(channel).models
        if is_chat_model_id(model.id) and (is_local or model.context_window >= MIN_CONTEXT_TOKENS)
    ]


def build_choice(channel_name: str, model: Model, label: str = "") -> ModelChoice:
    cost = model.definition["cost"] if model.has_price else {}
    return ModelChoice(
        f"{channel_name}/{model.id}",
        channel_name,
        label or model.name,
        model.context_window if model.has_context else None,
        cost.get("input"),
        cost.get("output"),
        model.images,
        model.thinking_levels,
    )


def list_model_choices() -> list[ModelChoice]:
    channel_models = [
        (channel.name, model)
        for channel in SyncedChannel.objects.all()
        for model in list_chat_models(channel)
    ]
    channel_models += [(TOUR_PROVIDER.name, model) for model in TOUR_PROVIDER.models]
    name_counts = Counter(model.name for _, model in channel_models)
    return [
        build_choice(
            name, model, f"{model.name} ({name}/{model.id})" if name_counts[model.name] > 1 else ""
        )
        for name, model in channel_models
    ]


def get_default_model() -> str:
    """The stored default while it exists, else the oldest channel's first model. Never the tour."""
    stored_reference = DefaultModel.objects.values_list("reference", flat=True).first() or ""
    name, _, model_id = stored_reference.partition("/")
    channels = sorted(
        SyncedChannel.objects.all(), key=lambda channel: (channel.name != name, channel.pk)
    )
    for channel in channels:
        if channel.name == name and model_id in build_provider(channel).models_by_id:
            return stored_reference
        if models := list_chat_models(channel):
            return f"{channel.name}/{models[0].id}"
    return ""


def set_default_model(actor: Actor, reference: str) -> None:
    require_permission(actor, Permission.ADMIN)
    _save_default_model(reference)


def _save_default_model(reference: str) -> None:
    if not find_model(reference).channel:
        raise InvalidInputError(
            "tour_not_allowed_as_default",
            "The tour is a script, and cannot be the default. Choose a channel's model.",
        )
    DefaultModel.objects.update_or_create(pk=1, defaults={"reference": reference})


def pin_default_model() -> None:
    """Store the current default, so that a change to the channels cannot alter it."""
    if reference := get_default_model():
        _save_default_model(reference)

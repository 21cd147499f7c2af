"""Actions that save and remove channels. Changes reach Pi at the next sync."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from django.db import transaction
from django.utils.translation import gettext

from runtime_manager.broker.credentials import Credentials
from runtime_manager.broker.providers import MIN_CONTEXT_TOKENS, Api
from runtime_manager.channels.addresses import clean_base_url, is_same_origin
from runtime_manager.channels.context_check import build_small_context_error
from runtime_manager.channels.credentials import clean_key, decrypt_credentials, encrypt_credentials
from runtime_manager.channels.model_discovery import fetch_models
from runtime_manager.channels.model_resolution import build_provider
from runtime_manager.channels.model_spec import MAX_MODELS, ModelSpec, parse_model_specs
from runtime_manager.channels.presets import COMPATIBILITY, Preset, get_preset
from runtime_manager.common.exceptions import ConflictError, InvalidInputError, NotFoundError
from runtime_manager.database_locks import lock_table
from runtime_manager.demo.tour import TOUR_PROVIDER
from runtime_manager.models import KeySource, ModelChannel
from runtime_manager.permissions import Actor, Permission, require_permission

MAX_MODEL_ID_LENGTH = 300
_RESERVED_HEADERS = {"host", "content-length", "transfer-encoding", "connection"}


@dataclass(frozen=True)
class ChannelInput:
    """Unvalidated channel settings. An empty key or header value retains the saved one."""

    name: str
    api: Api | None = None
    base_url: str = ""
    models: Sequence[ModelSpec] = ()
    key_source: KeySource = KeySource.STORED
    key: str = field(default="", repr=False)
    """The key, the variable's name or the file's path."""
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    compat: str = ""
    provider: str = ""
    """A preset id. The preset supplies defaults for the omitted fields."""
    all_models: bool = False
    """Offer the provider's whole catalogue besides `models`. No `models` implies it."""


def get_channel(actor: Actor, name: str) -> ModelChannel:
    require_permission(actor, Permission.ADMIN)
    if channel := ModelChannel.objects.filter(name=name).first():
        return channel
    raise NotFoundError(
        "channel_not_found",
        "There is no channel named “{name}”. See `pilothouse channel list`.",
        name=name,
    )


def build_removal_error(name: str) -> NotFoundError:
    return NotFoundError(
        "channel_removed",
        "The channel “{name}” has been removed. Add it again on the Channels page.",
        name=name,
    )


def save_channel(
    actor: Actor, channel_input: ChannelInput, existing: ModelChannel | None = None
) -> ModelChannel:
    require_permission(actor, Permission.ADMIN)
    channel, specs = build_unsaved_channel(channel_input, existing), channel_input.models
    if channel_input.provider and get_preset(channel_input.provider).local:
        specs = specs or fetch_models(channel)
    elif channel_input.provider:
        channel.all_models = channel_input.all_models or not specs
    channel.model_list = _clean_models(specs, channel.all_models)
    with transaction.atomic():
        lock_table(ModelChannel)
        if not existing:
            channel.name = _clean_name(channel_input.name)
        elif not ModelChannel.objects.filter(pk=existing.pk).exists():
            raise build_removal_error(existing.name)  # `save` would insert it again.
        channel.save()
    return channel


@transaction.atomic
def update_model(
    actor: Actor, channel_name: str, model_id: str, values: Mapping[str, object]
) -> ModelSpec:
    """Set the fields in `values` on one ModelSpec. None unsets a field."""
    require_permission(actor, Permission.ADMIN)
    lock_table(ModelChannel)  # `model_list` is read, modified and written back.
    channel = get_channel(actor, channel_name)
    if model_id not in build_provider(channel).models_by_id:
        raise NotFoundError(
            "model_not_found",
            "{channel_name} has no model {model_id}. Add it to the channel first.",
            channel_name=channel.name,
            model_id=model_id,
        )
    specs = {spec.id: spec for spec in parse_model_specs(channel.model_list)}
    current_spec = specs.get(model_id, ModelSpec(id=model_id))
    specs[model_id] = ModelSpec.model_validate({**current_spec.model_dump(), **values})
    channel.model_list = _clean_models(list(specs.values()), channel.all_models)
    channel.save(update_fields=["model_list"])
    return specs[model_id]


def remove_channel(actor: Actor, name: str) -> None:
    require_permission(actor, Permission.ADMIN)
    get_channel(actor, name).delete()


def build_unsaved_channel(
    channel_input: ChannelInput, existing: ModelChannel | None
) -> ModelChannel:
    """Validate the connection settings in `channel_input`, and return an unsaved channel."""
    if channel_input.compat not in COMPATIBILITY:
        raise InvalidInputError(
            "unknown_compatibility_preset",
            "Choose a compatibility preset from: {choices}.",
            choices=", ".join(filter(None, COMPATIBILITY)),
        )
    preset = get_preset(channel_input.provider) if channel_input.provider else None
    channel = ModelChannel(
        pk=existing.pk if existing else None,
        name=existing.name if existing else channel_input.name,
        last_test=existing.last_test if existing else None,
        provider=preset.id if preset else "",
        api=channel_input.api or (preset.api if preset and preset.local else ""),
        base_url=_resolve_base_url(channel_input, preset),
        key_source=channel_input.key_source,
        compat=channel_input.compat,
    )
    has_origin_changed = existing is not None and not is_same_origin(
        existing.base_url, channel.base_url
    )
    saved_credentials = decrypt_credentials(existing) if existing else Credentials()

    key = channel_input.key.strip()
    had_reference = existing is not None and bool(existing.key_reference)
    if not key and had_reference and channel_input.key_source == KeySource.STORED:
        raise InvalidInputError(
            "key_not_stored", "No key is stored for this channel yet. Enter it, or choose “No key”."
        )
    if not key and existing and existing.key_source == channel_input.key_source != KeySource.NONE:
        if has_origin_changed:
            raise InvalidInputError(
                "channel_host_changed",
                "The host has changed, so enter the key again, or choose “No key”.",
            )
        if saved_credentials is None and not existing.key_reference:
            raise InvalidInputError(
                "encryption_key_lost",
                "The encryption key was lost, so enter the key again, or choose “No key”.",
            )
        key = existing.key_reference or (saved_credentials.key if saved_credentials else "")
    if channel_input.key_source in (KeySource.ENVIRONMENT, KeySource.FILE):
        channel.key_reference, key = _clean_reference(key, channel_input.key_source), ""
    elif channel_input.key_source == KeySource.NONE or not (key := clean_key(key)):
        channel.key_source, key = KeySource.NONE, ""

    saved_headers = (
        saved_credentials.headers if saved_credentials and not has_origin_changed else {}
    )
    channel.sealed = encrypt_credentials(
        Credentials(key, _clean_headers(channel_input.headers, saved_headers))
    )
    has_credentials = channel.sealed or channel.key_reference
    if preset and not preset.local and not has_credentials and channel.base_url == preset.base_url:
        raise InvalidInputError(
            "key_required", "{provider} needs a key. Enter it.", provider=preset.name
        )
    return channel


def _resolve_base_url(channel_input: ChannelInput, preset: Preset | None) -> str:
    api = channel_input.api or (preset.api if preset else Api.OPENAI_COMPLETIONS)
    base_url = clean_base_url(
        channel_input.base_url.strip() or (preset.base_url if preset else ""), api
    )
    # Every local server has its OpenAI-compatible API under /v1.
    return clean_base_url(base_url, Api.OLLAMA) if preset and preset.local else base_url


def _clean_name(raw_value: str) -> str:
    name = "-".join(raw_value.lower().split())
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,39}", name):
        raise InvalidInputError(
            "invalid_channel_name",
            "Name the channel with up to 40 letters (a to z), digits and hyphens.",
        )
    if name == TOUR_PROVIDER.name or ModelChannel.objects.filter(name=name).exists():
        raise ConflictError(
            "channel_name_taken",
            "A channel named “{name}” exists already. Choose another name.",
            name=name,
        )
    return name


def _clean_reference(raw_value: str, source: KeySource) -> str:
    if source == KeySource.FILE:
        raw_value = raw_value.strip("\"'")
        if not raw_value.startswith(("/", "~/")):
            raise InvalidInputError(
                "key_path_not_absolute",
                "Enter the key file's full path, such as /run/secrets/model-key.",
            )
        return str(Path(raw_value).expanduser())
    name = raw_value.strip("${}")
    # Keys such as gsk_… are valid names too, and a name is stored and shown as plaintext.
    resembles_key = re.search(r"[A-Za-z0-9]{20}", name) and not name.isupper()
    if resembles_key or not re.fullmatch(r"[A-Za-z_]\w{0,63}", name, re.ASCII):
        raise InvalidInputError(
            "invalid_variable_name",
            "Enter the variable's name, such as OPENAI_API_KEY, and not its value.",
        )
    return name


def _clean_headers(
    raw_headers: Mapping[str, str], saved_headers: Mapping[str, str]
) -> dict[str, str]:
    headers = {}
    for name, raw_value in raw_headers.items():
        if not re.fullmatch(r"[\w-]+", name, re.ASCII) or name.lower() in _RESERVED_HEADERS:
            raise InvalidInputError(
                "invalid_header_name",
                "Write each header as “Name: value”, and leave out those of HTTP itself.",
            )
        headers[name] = raw_value.strip() or saved_headers.get(name, "")
        if not re.fullmatch(r"[ -~]+", headers[name]):
            raise InvalidInputError(
                "invalid_header_value",
                "Enter a value of plain characters for the header {name}.",
                name=name,
            )
    return headers


def _clean_models(specs: Sequence[ModelSpec], allow_empty: bool) -> list[dict[str, object]]:
    models: dict[str, ModelSpec] = {}
    for model in specs:
        model_id = model.id.strip()
        if not model_id or len(model_id) > MAX_MODEL_ID_LENGTH or not model_id.isprintable():
            raise InvalidInputError(
                "invalid_model_id",
                "A model id is one line of up to {max_length} characters. Correct it.",
                max_length=MAX_MODEL_ID_LENGTH,
            )
        if model.context and model.context < MIN_CONTEXT_TOKENS:
            advice = gettext("Raise it, or leave it unset to have a local server asked.")
            raise build_small_context_error(model_id, model.context, advice)
        if model.output and model.context and model.output > model.context:
            raise InvalidInputError(
                "output_exceeds_context",
                "The output limit of {model_id} is above its context. Lower it.",
                model_id=model_id,
            )
        models.setdefault(model_id, model.model_copy(update={"id": model_id}))
    if len(models) > MAX_MODELS or not (models or allow_empty):
        raise InvalidInputError(
            "invalid_model_count",
            "Enter at least one model id, and at most {max_count}.",
            max_count=MAX_MODELS,
        )
    return [model.model_dump(exclude_defaults=True) for model in models.values()]

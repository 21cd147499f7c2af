"""Routes for channels, providers and models."""

from contextlib import suppress
from typing import Any, Literal

from django.http import HttpRequest
from ninja import Query, Router, Status
from pydantic import BaseModel, ConfigDict, Field

from panel.api.authentication import (
    ADMIN,
    READ,
    get_token_actor,
)
from panel.api.schemas import (
    Listing,
    Paging,
    RequestBody,
    build_responses,
    serialize_page,
)
from runtime_manager.broker.providers import Api
from runtime_manager.channels import actions as channels
from runtime_manager.channels.connection_test import Trial, run_connection_test
from runtime_manager.channels.model_registry import ModelChoice, list_model_choices
from runtime_manager.channels.model_spec import ModelSpec, ModelValues
from runtime_manager.channels.overview import ChannelOverview, list_channel_overviews
from runtime_manager.channels.presets import Preset, list_presets
from runtime_manager.channels.sync import sync_channels
from runtime_manager.common.exceptions import NotFoundError
from runtime_manager.models import KeySource
from workbench.pagination import paginate_by_offset

router = Router(tags=["channels"])


class ChannelIn(RequestBody):
    provider: str = Field("", description="A provider's id. It supplies what is left out.")
    api: Api | None = Field(None, description="Null takes each model's from Pi's catalogue.")
    base_url: str = ""
    models: list[ModelSpec] = []
    all_models: bool = Field(
        False, description="Also offer the provider's other models. No `models` implies it."
    )
    key_source: Literal["stored", "environment", "file", "none"] = "stored"
    key: str = Field(
        "", description="The key, its variable or its file. Blank keeps the saved one."
    )
    headers: dict[str, str] = {}
    compat: str = ""


class ModelChange(ModelValues):
    """A field that is left out keeps its value, and null unsets one."""

    model_config = ConfigDict(extra="forbid")


class Synced(BaseModel):
    models: int


@router.get("/models", response=build_responses(Listing[ModelChoice]), **READ)
def list_models(request: HttpRequest, paging: Query[Paging]) -> dict[str, Any]:
    """What a session's `model` can be."""
    return serialize_page(paginate_by_offset(list_model_choices(), paging.cursor, paging.limit))


@router.get("/providers", response=build_responses(Listing[Preset]), **READ)
def list_providers(request: HttpRequest, paging: Query[Paging]) -> dict[str, Any]:
    """What a channel's `provider` can be."""
    return serialize_page(paginate_by_offset(list_presets(), paging.cursor, paging.limit))


@router.get("/channels", response=build_responses(Listing[ChannelOverview]), **READ)
def list_channels(request: HttpRequest, paging: Query[Paging]) -> dict[str, Any]:
    return serialize_page(paginate_by_offset(list_channel_overviews(), paging.cursor, paging.limit))


@router.put("/channels/{name}", response=build_responses(ChannelOverview), **ADMIN)
def save_channel(request: HttpRequest, name: str, body: ChannelIn) -> ChannelOverview:
    """Sessions get it at the next sync."""
    fields: dict[str, Any] = dict(body) | {"key_source": KeySource(body.key_source)}
    actor, existing_channel = get_token_actor(request), None
    with suppress(NotFoundError):
        existing_channel = channels.get_channel(actor, name)
    channel = channels.save_channel(actor, channels.ChannelInput(name, **fields), existing_channel)
    return next(overview for overview in list_channel_overviews() if overview.name == channel.name)


@router.patch(
    "/channels/{name}/models/{path:model_id}", response=build_responses(ModelSpec), **ADMIN
)
def update_model(request: HttpRequest, name: str, model_id: str, body: ModelChange) -> ModelSpec:
    """Set a model's limits and prices. Sessions get them at the next sync."""
    return channels.update_model(
        get_token_actor(request), name, model_id, body.model_dump(exclude_unset=True)
    )


@router.delete("/channels/{name}", response=build_responses(None, 204), **ADMIN)
def remove_channel(request: HttpRequest, name: str) -> Status[None]:
    channels.remove_channel(get_token_actor(request), name)
    return Status(204, None)


@router.post("/channels/{name}/test", response=build_responses(Trial), **ADMIN)
def test_channel(request: HttpRequest, name: str, model: str = "") -> Trial:
    actor = get_token_actor(request)
    return run_connection_test(actor, channels.get_channel(actor, name), model)


@router.post("/models/sync", response=build_responses(Synced), operation_id="sync", **ADMIN)
def sync_models(request: HttpRequest) -> Synced:
    """Sync the saved channels to Pi."""
    return Synced(models=sync_channels(get_token_actor(request)))

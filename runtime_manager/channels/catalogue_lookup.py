"""Lookup of a channel's provider and of a model's entry in Pi's catalogue."""

import re
from collections.abc import Iterator
from posixpath import commonpath
from urllib.parse import urlsplit

from runtime_manager.channels.addresses import is_same_origin
from runtime_manager.channels.presets import build_preset
from runtime_manager.common.records import Json
from runtime_manager.runtime.model_catalogue import Catalogue, CatalogueProvider

# Their entries describe a model itself. A reseller's `compat` describes the reseller.
MODEL_VENDORS = (
    *("anthropic", "openai", "google", "deepseek", "xai", "mistral"),
    *("moonshotai", "zai", "minimax", "meta", "xiaomi"),
)
_SNAPSHOT_DATE = re.compile(r"-20\d\d-?\d\d-?\d\d$")


def find_provider_by_url(catalogue: Catalogue, base_url: str) -> CatalogueProvider | None:
    """Prefers a provider with this exact address to one that only shares its host."""
    providers = [
        provider
        for provider in catalogue.providers.values()
        if not build_preset(provider).needs_base_url
    ]
    matches = [provider for provider in providers if base_url in provider.base_urls]
    matches += [
        provider
        for provider in providers
        if is_same_origin(base_url, build_preset(provider).base_url)
    ]
    return next(iter(matches), None)


def find_entry(
    catalogue: Catalogue, provider: CatalogueProvider | None, model_id: str
) -> Json | None:
    candidates = _list_candidates(catalogue, provider, model_id)
    return next(
        filter(None, (source.get_entry(candidate_id) for source, candidate_id in candidates)), None
    )


def _list_candidates(
    catalogue: Catalogue, provider: CatalogueProvider | None, model_id: str
) -> Iterator[tuple[CatalogueProvider, str]]:
    """Gateways prefix an id with its vendor, and vendors append a date to a snapshot's."""
    if provider:
        yield provider, model_id
        yield provider, _SNAPSHOT_DATE.sub("", model_id)
    name = model_id.rpartition("/")[2]
    for candidate_id in (name, name.lower(), _SNAPSHOT_DATE.sub("", name)):
        for vendor in filter(None, map(catalogue.providers.get, MODEL_VENDORS)):
            yield vendor, candidate_id
    if "/" in model_id:  # A bare id such as "auto" is too ambiguous to take from a reseller.
        for reseller in sorted(
            catalogue.providers.values(), key=lambda provider: provider.id != "openrouter"
        ):
            yield reseller, model_id


def rebase_url(provider: CatalogueProvider, entry_url: str, channel_url: str) -> str:
    """Map `entry_url`, an endpoint of `provider`, to the same endpoint under `channel_url`."""
    root = commonpath(urlsplit(url).path or "/" for url in provider.base_urls).rstrip("/")
    primary_path = urlsplit(provider.base_url).path.removeprefix(root)
    if not channel_url.endswith(primary_path):
        return channel_url
    return channel_url.removesuffix(primary_path) + urlsplit(entry_url).path.removeprefix(root)

"""Resolution of model definitions: user values override the catalogue, which overrides defaults."""

import json
from dataclasses import dataclass
from functools import lru_cache, partial

from pydantic import BaseModel, ConfigDict

from runtime_manager.broker.providers import (
    DEFAULT_CONTEXT_TOKENS,
    Api,
    Model,
    Provider,
    build_default_definition,
)
from runtime_manager.channels.addresses import clean_base_url
from runtime_manager.channels.catalogue_lookup import (
    MODEL_VENDORS,
    find_entry,
    find_provider_by_url,
    rebase_url,
)
from runtime_manager.channels.credentials import resolve_credentials
from runtime_manager.channels.local_servers import LoadedModel, LocalServer
from runtime_manager.channels.model_spec import ModelSpec
from runtime_manager.channels.presets import BASIC_COMPAT, COMPATIBILITY
from runtime_manager.common.records import Json
from runtime_manager.models import ChannelSettings
from runtime_manager.runtime.model_catalogue import (
    Catalogue,
    CatalogueProvider,
    get_active_catalogue,
)

# For a local server that does not report its context. Ollama silently truncates excess input.
DEFAULT_LOCAL_CONTEXT_TOKENS = 16_384
# The fields of a catalogue entry that `models.json` accepts and that apply to any protocol.
_ENTRY_FIELDS = (
    *("name", "contextWindow", "maxTokens", "input", "inputLimits"),
    *("reasoning", "thinkingLevelMap", "cost", "promptCache"),
)
_PROTOCOL_FIELDS = ("compat", "headers", "samplingParams", "samplingParamsByThinkingLevel")
_PRICE_FIELDS = {
    "input": "input_price",
    "output": "output_price",
    "cacheRead": "cache_read_price",
    "cacheWrite": "cache_write_price",
}


class ServerReport(BaseModel):
    """The detected server type of a channel, and the models that the server has loaded."""

    model_config = ConfigDict(frozen=True)

    server: LocalServer | None = None
    models: dict[str, LoadedModel] = {}


@dataclass(frozen=True)
class _Resolver:
    catalogue: Catalogue
    provider: CatalogueProvider | None
    report: ServerReport
    api: Api | None
    base_url: str
    compat: str

    def resolve_model(self, spec: ModelSpec) -> Model:
        # A local server runs a model with its own limits, and not at the vendor's price.
        entry = None if self.report.server else find_entry(self.catalogue, self.provider, spec.id)
        entry, loaded_model = entry or {}, self.report.models.get(spec.id, LoadedModel())
        is_own_entry = self.provider is not None and entry.get("provider") == self.provider.id
        api, base_url = self._select_endpoint(entry, is_own_entry)
        # A configured context cannot exceed the loaded one.
        context = min(filter(None, [spec.context, loaded_model.context]), default=None)
        context = context or entry.get("contextWindow")
        default_context = (
            DEFAULT_LOCAL_CONTEXT_TOKENS if self.report.server else DEFAULT_CONTEXT_TOKENS
        )

        definition = build_default_definition(spec.id, api, base_url, context or default_context)
        is_vendor_entry = entry.get("provider") in MODEL_VENDORS
        is_same_protocol = entry.get("api") == api and (is_own_entry or is_vendor_entry)
        fields = _ENTRY_FIELDS + _PROTOCOL_FIELDS if is_same_protocol else _ENTRY_FIELDS
        definition |= {name: entry[name] for name in fields if name in entry}

        images = loaded_model.images if spec.images is None else spec.images
        cost = _resolve_cost(spec, entry)
        overrides = {
            "name": spec.name or None,
            "contextWindow": context,
            "maxTokens": spec.output,
            "input": None if images is None else ["text", "image"] if images else ["text"],
            "reasoning": spec.reasoning,
            "cost": cost,
        }
        definition |= {name: value for name, value in overrides.items() if value is not None}
        if api is Api.OPENAI_COMPLETIONS and (compat := self._select_compat(entry)):
            definition["compat"] = definition.get("compat", {}) | compat
        is_built_in = is_own_entry and all(
            entry.get(key) == value for key, value in definition.items()
        )
        return Model(definition, cost is not None, context is not None, is_built_in)

    def _select_endpoint(self, entry: Json, is_own_entry: bool) -> tuple[Api, str]:
        if self.api:
            return Api.OPENAI_COMPLETIONS if self.api is Api.OLLAMA else self.api, self.base_url
        if self.provider and is_own_entry:
            return Api(entry["api"]), rebase_url(self.provider, entry["baseUrl"], self.base_url)
        if self.provider:
            return Api(self.provider.api), self.base_url
        if entry.get("provider") in MODEL_VENDORS:
            return Api(entry["api"]), clean_base_url(self.base_url, Api(entry["api"]))
        return Api.OPENAI_COMPLETIONS, self.base_url

    def _select_compat(self, entry: Json) -> Json:
        if self.compat:
            return COMPATIBILITY[self.compat][1]
        if self.report.server:
            return BASIC_COMPAT
        if entry and not self.provider and entry["provider"] != "openai":
            # Pi sends OpenAI's developer role for any reasoning model at an unknown address.
            return {"supportsDeveloperRole": False}
        return {}


def _resolve_cost(spec: ModelSpec, entry: Json) -> Json | None:
    """Return None if the price is unknown."""
    prices = {name: getattr(spec, field) for name, field in _PRICE_FIELDS.items()}
    prices = {name: price for name, price in prices.items() if price is not None}
    catalogue_cost = entry.get("cost", {})
    # The catalogue also has zeros for plans and routers, whose price it does not know.
    if (
        catalogue_cost.get("input")
        or catalogue_cost.get("output")
        or entry.get("id", "").endswith(":free")
    ):
        overrides = {name: price for name, price in prices.items() if price != catalogue_cost[name]}
        # Cache prices are multiples of the input price.
        if "input" in overrides and catalogue_cost["input"]:
            ratio = overrides["input"] / catalogue_cost["input"]
            overrides |= {
                name: catalogue_cost[name] * ratio
                for name in ("cacheRead", "cacheWrite")
                if name not in prices
            }
        tiers = [tier | overrides for tier in catalogue_cost.get("tiers", ())]
        return {**catalogue_cost, **overrides, **({"tiers": tiers} if tiers else {})}
    if (fallback := prices.get("input", prices.get("output"))) is None:
        return None
    return dict.fromkeys(_PRICE_FIELDS, fallback) | prices


def get_server_report(channel: ChannelSettings) -> ServerReport:
    """A channel that names a local server needs no detection."""
    report = ServerReport.model_validate(channel.server_report or {})
    name = LocalServer.OLLAMA if channel.api == Api.OLLAMA else channel.provider
    return (
        report.model_copy(update={"server": LocalServer(name)}) if name in LocalServer else report
    )


def build_provider(channel: ChannelSettings) -> Provider:
    catalogue_id, models = _resolve_models(
        get_active_catalogue(),
        channel.provider,
        channel.api,
        channel.base_url,
        channel.compat,
        channel.all_models,
        json.dumps(channel.model_list),
        get_server_report(channel).model_dump_json(),
    )
    return Provider(channel.name, models, catalogue_id, partial(resolve_credentials, channel))


@lru_cache(maxsize=64)
def _resolve_models(
    catalogue: Catalogue,
    provider_id: str,
    api: str,
    base_url: str,
    compat: str,
    all_models: bool,
    specs_json: str,
    report_json: str,
) -> tuple[str, tuple[Model, ...]]:
    """Cached because each prompt needs it, and a provider can have hundreds of models."""
    provider = catalogue.providers.get(provider_id) or find_provider_by_url(catalogue, base_url)
    report = ServerReport.model_validate_json(report_json)
    resolver = _Resolver(catalogue, provider, report, Api(api) if api else None, base_url, compat)
    catalogue_ids = provider.entries if provider and all_models else ()
    specs = {model_id: ModelSpec(id=model_id) for model_id in catalogue_ids}
    specs |= {values["id"]: ModelSpec.model_validate(values) for values in json.loads(specs_json)}
    return provider.id if provider else "", tuple(map(resolver.resolve_model, specs.values()))

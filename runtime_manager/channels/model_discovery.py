"""Discovery of chat models through a provider's model list endpoint."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from yarl import URL

from runtime_manager.broker.providers import MIN_CONTEXT_TOKENS, Api
from runtime_manager.broker.upstream import request_json
from runtime_manager.channels.addresses import build_model_list_url
from runtime_manager.channels.credentials import resolve_credentials
from runtime_manager.channels.local_servers import identify_server
from runtime_manager.channels.model_resolution import build_provider, get_server_report
from runtime_manager.channels.model_spec import MAX_MODELS, ModelSpec, is_chat_model_id
from runtime_manager.common.exceptions import UnavailableError
from runtime_manager.common.http_client import create_http_client
from runtime_manager.common.records import Json
from runtime_manager.models import ChannelSettings
from runtime_manager.runtime.model_catalogue import get_active_catalogue

READ_TIMEOUT_SECONDS = 20
MAX_PAGES = 100
_NOT_CHAT_TYPES = ("embedding", "embeddings", "image", "audio", "video", "rerank", "moderation")


def fetch_models(channel: ChannelSettings) -> list[ModelSpec]:
    """Return specs with only the values that no lookup supplies: stored values take precedence."""
    provider = get_active_catalogue().providers.get(build_provider(channel).catalogue_id)
    api = Api(channel.api or (provider.api if provider else Api.OPENAI_COMPLETIONS))
    pages = asyncio.run(_fetch_pages(channel, api))
    is_local = get_server_report(channel).server or identify_server(pages[0])
    specs = {
        spec.id: spec
        for page in pages
        for spec in _parse_models(page)
        if is_local or (spec.context or MIN_CONTEXT_TOKENS) >= MIN_CONTEXT_TOKENS
    }
    if not specs:
        raise UnavailableError(
            "no_chat_models",
            "The provider lists no models that can chat. Load one there, or type its id.",
        )
    return [
        ModelSpec(id=model_id) if is_local or (provider and model_id in provider.entries) else spec
        for model_id, spec in sorted(specs.items())[:MAX_MODELS]
    ]


async def _fetch_pages(channel: ChannelSettings, api: Api) -> list[Json]:
    url = build_model_list_url(channel.base_url, api)
    credentials = await asyncio.to_thread(resolve_credentials, channel)
    pages: list[Json] = []
    entry_count = 0
    async with create_http_client(READ_TIMEOUT_SECONDS) as client:
        while len(pages) < MAX_PAGES and entry_count < MAX_MODELS:
            page = await request_json(client, api, credentials, url)
            # Ollama returns null for an empty list.
            if not isinstance(page.get("data", page.get("models", "")), list | None):
                raise UnavailableError(
                    "invalid_model_list",
                    "{url} did not answer with a list of models. Type their ids instead.",
                    url=url,
                )
            pages.append(page)
            entry_count += len(_get_entries(page))
            if (next_url := _find_next_url(url, page, api)) == url:
                break
            url = next_url
    return pages


def _get_entries(page: Json) -> list[Any]:
    return page.get("data") or page.get("models") or []


def _find_next_url(url: URL, page: Json, api: Api) -> URL:
    """Return the URL of the next page, or `url` if `page` is the last."""
    if token := page.get("nextPageToken"):
        return url.with_query(pageToken=str(token))
    last_id = page.get("last_id") or _get_first_value((_get_entries(page) or [{}])[-1], "id")
    if page.get("has_more") and last_id:
        return url.with_query({"after_id" if api is Api.ANTHROPIC else "after": str(last_id)})
    return url


def _parse_models(page: Json) -> Iterator[ModelSpec]:
    for entry in _get_entries(page):
        with suppress(AttributeError, KeyError, TypeError, ValueError):  # Skip a malformed entry.
            if _can_chat(entry) and is_chat_model_id((spec := _parse_model(entry)).id):
                yield spec


def _can_chat(entry: Json) -> bool:
    return (
        "generateContent" in entry.get("supportedGenerationMethods", ["generateContent"])
        and "text" in (_get_first_value(entry, "architecture.output_modalities") or ["text"])
        and entry.get("type") not in _NOT_CHAT_TYPES
        and _get_first_value(entry, "capabilities.completion_chat") is not False
    )


def _get_first_value(entry: Json, *paths: str) -> Any:
    """Return the first non-null value at the dotted `paths`. Field names vary by provider."""
    for path in paths:
        value: Any = entry
        for name in path.split("."):
            value = value.get(name) if isinstance(value, dict) else None
        if value is not None:
            return value
    return None


def _parse_model(entry: Json) -> ModelSpec:
    def parse_price(name: str) -> float | None:
        """OpenRouter's prices are per token, and -1 where they vary."""
        price = _get_first_value(entry, f"pricing.{name}")
        return None if price is None or float(price) < 0 else round(float(price) * 1e6, 6)

    def find_capability(path: str, item: str, *flag_paths: str) -> bool | None:
        items, flag = _get_first_value(entry, path), _get_first_value(entry, *flag_paths)
        return item in items if items else flag if isinstance(flag, bool) else None

    context = _get_first_value(
        entry,
        *("context_length", "context_window", "max_model_len"),
        *("inputTokenLimit", "max_input_tokens"),
    )
    output = _get_first_value(
        entry, "outputTokenLimit", "max_tokens", "top_provider.max_completion_tokens"
    )
    return ModelSpec(
        id=entry.get("id") or entry["name"].removeprefix("models/"),
        name=_get_first_value(entry, "display_name", "displayName", "name") or "",
        context=context or None,
        output=output if output and context and output < context else None,
        images=find_capability(
            "architecture.input_modalities", "image", "capabilities.image_input.supported"
        ),
        reasoning=find_capability(
            "supported_parameters", "reasoning", "capabilities.thinking.supported", "thinking"
        ),
        input_price=parse_price("prompt"),
        output_price=parse_price("completion"),
        cache_read_price=parse_price("input_cache_read"),
        cache_write_price=parse_price("input_cache_write"),
    )

"""Identify a local inference server and query the context that it has loaded for a model.

The loaded context is a server setting, and is often far below the model's trained maximum.
"""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import StrEnum

from django.utils.translation import gettext_noop
from yarl import URL

from runtime_manager.common.records import Json


class LocalServer(StrEnum):
    OLLAMA = "ollama"
    LM_STUDIO = "lm-studio"
    LLAMA_CPP = "llama-cpp"
    VLLM = "vllm"


@dataclass(frozen=True)
class ServerInfo:
    name: str
    base_url: str
    """The server's default address."""
    context_setting: str
    """An untranslated sentence that tells the user how to increase the context size."""


SERVER_INFO: dict[LocalServer, ServerInfo] = {
    LocalServer.OLLAMA: ServerInfo(
        "Ollama",
        "http://localhost:11434/v1",
        gettext_noop(
            "Raise Context length in the Ollama app's settings or restart `ollama serve` with a "
            "larger OLLAMA_CONTEXT_LENGTH (a num_ctx in the model's Modelfile overrides both)."
        ),
    ),
    LocalServer.LM_STUDIO: ServerInfo(
        "LM Studio",
        "http://localhost:1234/v1",
        gettext_noop(
            "Raise Context Length in the model's settings under My Models in LM Studio and reload "
            "the model, or load it with `lms load --context-length`."
        ),
    ),
    LocalServer.LLAMA_CPP: ServerInfo(
        "llama.cpp",
        "http://localhost:9931/v1",  # Older builds listen on 8080.
        gettext_noop(
            "Restart the llama.cpp server with a larger --ctx-size (-c), which is divided among "
            "the slots if --parallel is set."
        ),
    ),
    LocalServer.VLLM: ServerInfo(
        "vLLM",
        "http://localhost:8000/v1",
        gettext_noop("Restart `vllm serve` with a larger --max-model-len."),
    ),
}


@dataclass(frozen=True)
class LoadedModel:
    """A field is None if the server does not report it."""

    context: int | None = None
    """Tokens available to one request, for the prompt and the reply together."""
    images: bool | None = None


RequestJson = Callable[[URL, Json | None], Awaitable[Json]]
"""Sends GET if the body is None, else POST. Returns {} for an error status or a non-JSON body."""


def identify_server(model_list: Json) -> LocalServer | None:
    """Identify the server from the body of `GET /v1/models`.

    All entries must agree, because a gateway may relay a local server's entries among others.
    """
    servers = {_identify_entry(entry) for entry in _get_objects(model_list, "data")}
    return servers.pop() if len(servers) == 1 else None


def _identify_entry(entry: Json) -> LocalServer | None:
    match entry:
        case {"owned_by": "llamacpp"}:
            return LocalServer.LLAMA_CPP
        case {"owned_by": "vllm", "max_model_len": _}:
            return LocalServer.VLLM
        case {"owned_by": "organization_owner"}:
            return LocalServer.LM_STUDIO
        case {"owned_by": str(owner), "id": str(model_id)}:
            # Ollama lists [[host/]namespace/]model:tag, with the namespace as the owner.
            *prefix, name = model_id.split("/")
            if ":" in name and owner == (prefix[-1] if prefix else "library"):
                return LocalServer.OLLAMA
    return None


async def query_model(
    server: LocalServer, request_json: RequestJson, base_url: str, model_id: str
) -> LoadedModel:
    """Return the per-request context and the image support of `model_id`.

    The server loads the model as it would for a chat request. Exceptions from `request_json`
    propagate.
    """
    root_url = URL(base_url.rstrip("/").removesuffix("/v1"))
    match server:
        case LocalServer.OLLAMA:
            return await _query_ollama(request_json, root_url, model_id)
        case LocalServer.LM_STUDIO:
            return await _query_lm_studio(request_json, root_url, model_id)
        case LocalServer.LLAMA_CPP:
            return await _query_llama_cpp(request_json, root_url, model_id)
        case LocalServer.VLLM:
            return await _query_vllm(request_json, root_url, model_id)


async def _query_ollama(request_json: RequestJson, root_url: URL, model_id: str) -> LoadedModel:
    details = await request_json(root_url / "api/show", {"model": model_id})
    if details.get("remote_host") or re.search(r":([^:/]*-)?cloud$", model_id, re.IGNORECASE):
        # Cloud models run at their maximum and are absent from /api/ps.
        architecture = _get_field(details, "model_info", "general.architecture")
        context = _get_token_count(details, "model_info", f"{architecture}.context_length")
    else:
        # A chat without messages generates nothing. It also reloads a model that another client
        # loaded with its own num_ctx, so it is needed even if /api/ps already lists the model.
        body: Json = {"model": model_id, "messages": [], "stream": False}
        is_loaded = await request_json(root_url / "api/chat", body)
        context = None
        if is_loaded:
            context = await _query_ollama_runner(request_json, root_url, model_id, details)
    capabilities = details.get("capabilities")
    if not isinstance(capabilities, list):
        return LoadedModel(context)
    return LoadedModel(context, "vision" in capabilities)


async def _query_ollama_runner(
    request_json: RequestJson, root_url: URL, model_id: str, details: Json
) -> int | None:
    """Return the context of the runner named `model_id`, or of one with the weights in `details`.

    Models with the same weights and options share a runner, which keeps the first model's name.
    """
    runners = {
        _normalize_ollama_name(name): _get_token_count(entry, "context_length")
        for entry in _get_objects(await request_json(root_url / "api/ps", None), "models")
        if isinstance(name := entry.get("name"), str)
    }
    if (name := _normalize_ollama_name(model_id)) in runners:
        return runners[name]
    if weights_path := _get_weights_path(details):
        for name, context in runners.items():
            runner_details = await request_json(root_url / "api/show", {"model": name})
            if _get_weights_path(runner_details) == weights_path:
                return context
    return None


def _normalize_ollama_name(name: str) -> str:
    name = name.lower().removesuffix(":local")
    name = name.removeprefix("registry.ollama.ai/").removeprefix("library/")
    return name if ":" in name.rpartition("/")[2] else f"{name}:latest"


def _get_weights_path(details: Json) -> str | None:
    match = re.search(r"^FROM (.+)$", str(details.get("modelfile")), re.MULTILINE)
    return match[1] if match else None


async def _query_lm_studio(request_json: RequestJson, root_url: URL, model_id: str) -> LoadedModel:
    model, is_unloaded = await _read_lm_studio_model(request_json, root_url, model_id)
    if is_unloaded:
        # Unlike /api/v1/models/load, a chat request is subject to the user's settings for
        # just-in-time loading, idle TTL and auto-evict.
        messages = [{"role": "user", "content": "Hi"}]
        body: Json = {"model": model_id, "messages": messages, "max_tokens": 1, "stream": False}
        await request_json(root_url / "v1/chat/completions", body)
        model, _ = await _read_lm_studio_model(request_json, root_url, model_id)
    return model


async def _read_lm_studio_model(
    request_json: RequestJson, root_url: URL, model_id: str
) -> tuple[LoadedModel, bool]:
    """Return the model, and whether the server lists it as not loaded."""
    model_list = await request_json(root_url / "api/v1/models", None)
    if "models" not in model_list:  # Before LM Studio 0.4.
        model_list = await request_json(root_url / "api/v0/models", None)
        entry = _find_object(model_list, "data", id=model_id)
        images = {"vlm": True, "llm": False}.get(str(entry.get("type")))
        model = LoadedModel(_get_token_count(entry, "loaded_context_length"), images)
        return model, entry.get("state") == "not-loaded"
    for entry in _get_objects(model_list, "models"):
        if instance := _find_object(entry, "loaded_instances", id=model_id):
            instances = [instance]
            break
    else:
        entry = _find_object(model_list, "models", key=model_id.partition("@")[0])  # key@variant
        instances = _get_objects(entry, "loaded_instances")
    contexts = (_get_token_count(instance, "config", "context_length") for instance in instances)
    model = LoadedModel(
        min(filter(None, contexts), default=None),  # Any of the instances may get the request.
        _get_boolean(entry, "capabilities", "vision"),
    )
    return model, bool(entry) and not instances


async def _query_llama_cpp(request_json: RequestJson, root_url: URL, model_id: str) -> LoadedModel:
    # A single-model server ignores the query, and a router loads the model that it names.
    properties = await request_json((root_url / "props").with_query(model=model_id), None)
    return LoadedModel(
        _get_token_count(properties, "default_generation_settings", "n_ctx"),  # Per slot.
        _get_boolean(properties, "modalities", "vision"),
    )


async def _query_vllm(request_json: RequestJson, root_url: URL, model_id: str) -> LoadedModel:
    model_list = await request_json(root_url / "v1/models", None)
    entry = _find_object(model_list, "data", id=model_id)
    if entry.get("parent"):
        # A LoRA adapter has no max_model_len. One server has one base model, listed first.
        entry = _get_objects(model_list, "data")[0]
    return LoadedModel(_get_token_count(entry, "max_model_len"))


def _get_field(value: object, *keys: str) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _get_token_count(body: Json, *keys: str) -> int | None:
    value = _get_field(body, *keys)
    return value if type(value) is int and value > 0 else None


def _get_boolean(body: Json, *keys: str) -> bool | None:
    value = _get_field(body, *keys)
    return value if isinstance(value, bool) else None


def _get_objects(body: Json, key: str) -> list[Json]:
    value = _get_field(body, key)
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _find_object(body: Json, list_key: str, **fields: str) -> Json:
    """Return the first object in `body[list_key]` that has all of `fields`, or {}."""
    return next(
        (item for item in _get_objects(body, list_key) if fields.items() <= item.items()), {}
    )

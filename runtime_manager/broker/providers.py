"""Provider and model definitions for the broker and for Pi's `models.json`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

from runtime_manager.broker.credentials import PLACEHOLDER_KEY, Credentials
from runtime_manager.broker.scripted_model import Script
from runtime_manager.common.records import Json

CHANNEL_HEADER = "x-pilothouse-channel"
# Without it, a gateway's channel named "openai" would get the behavior of Pi's own provider.
PROVIDER_PREFIX = "channel-"
THINKING_LEVELS = ("off", "minimal", "low", "medium", "high", "xhigh", "max")
DEFAULT_CONTEXT_TOKENS = 128_000
# Pi limits a reply to the context, less the input, less this margin.
CONTEXT_MARGIN_TOKENS = 4096
# The margin, about 2,000 tokens of system prompt and tools, and as much again for a conversation.
MIN_CONTEXT_TOKENS = 8192


class Api(StrEnum):
    OPENAI_COMPLETIONS = "openai-completions"
    OPENAI_RESPONSES = "openai-responses"
    ANTHROPIC = "anthropic-messages"
    GOOGLE = "google-generative-ai"
    OLLAMA = "ollama"
    AZURE = "azure-openai-responses"
    MISTRAL = "mistral-conversations"
    VERTEX = "google-vertex"
    PI = "pi-messages"


@dataclass(frozen=True)
class Model:
    """A resolved model definition."""

    definition: Json
    """An entry of Pi's `models.json`."""
    has_price: bool
    has_context: bool = True
    """False if `context_window` is a default."""
    is_built_in: bool = False
    """Pi's catalogue has this exact definition, so `models.json` omits it."""

    @property
    def id(self) -> str:
        return str(self.definition["id"])

    @property
    def name(self) -> str:
        return str(self.definition["name"])

    @property
    def api(self) -> Api:
        return Api(self.definition["api"])

    @property
    def base_url(self) -> str:
        return str(self.definition["baseUrl"])

    @property
    def context_window(self) -> int:
        return int(self.definition["contextWindow"])

    @property
    def images(self) -> bool:
        return "image" in self.definition["input"]

    @property
    def reasoning(self) -> bool:
        return bool(self.definition["reasoning"])

    @property
    def is_free(self) -> bool:
        cost = self.definition["cost"]
        return self.has_price and not (cost["input"] or cost["output"])

    @property
    def thinking_levels(self) -> tuple[str, ...]:
        """In `thinkingLevelMap`, null forbids a level, and xhigh and max are opt-in."""
        if not self.reasoning:
            return ()
        values = {"xhigh": None, "max": None} | self.definition.get("thinkingLevelMap", {})
        return tuple(level for level in THINKING_LEVELS if values.get(level, level) is not None)

    def clamp_thinking_level(self, level: str) -> str:
        """The level that Pi uses for `level`: the next supported one up, or else the highest."""
        supported_levels = self.thinking_levels or (level,)
        higher_levels = THINKING_LEVELS[THINKING_LEVELS.index(level) :]
        return next(
            (candidate for candidate in higher_levels if candidate in supported_levels),
            supported_levels[-1],
        )


@dataclass(frozen=True)
class Provider:
    name: str
    models: tuple[Model, ...]
    catalogue_id: str = ""
    """The built-in provider to run as. Pi selects some behavior by this id."""
    credentials: Callable[[], Credentials] = field(default=Credentials, compare=False)
    """Called for each request, so that a key file can change without a sync."""
    script: Script | None = field(default=None, compare=False)
    """If set, it generates the responses and no server is contacted."""

    @property
    def pi_name(self) -> str:
        return self.catalogue_id or PROVIDER_PREFIX + self.name

    @cached_property
    def models_by_id(self) -> dict[str, Model]:
        return {model.id: model for model in self.models}

    @cached_property
    def base_urls(self) -> frozenset[str]:
        return frozenset(model.base_url for model in self.models)

    def build_config(self) -> Json:
        # Each definition keeps its real address, because Pi selects provider quirks by it.
        return {
            "apiKey": PLACEHOLDER_KEY,
            "headers": {CHANNEL_HEADER: self.name},
            "models": [model.definition for model in self.models if not model.is_built_in],
        }


def build_default_definition(model_id: str, api: Api, base_url: str, context: int) -> Json:
    """The definition of a model that only has an id."""
    return {
        "id": model_id,
        "name": model_id,
        "api": api,
        "baseUrl": base_url,
        "contextWindow": context,
        "maxTokens": min(16_384, max(1, context // 4)),
        "input": ["text"],
        "reasoning": False,
        "cost": {"input": 0, "output": 0, "cacheRead": 0, "cacheWrite": 0},
    }


def build_scripted_provider(name: str, script: Script, label: str = "scripted") -> Provider:
    definition = build_default_definition(
        "scripted", Api.OPENAI_COMPLETIONS, "http://scripted.invalid/v1", DEFAULT_CONTEXT_TOKENS
    )
    return Provider(name, (Model(definition | {"name": label}, has_price=True),), script=script)


def build_models_file(providers: Iterable[Provider]) -> Json:
    return {"providers": {provider.pi_name: provider.build_config() for provider in providers}}

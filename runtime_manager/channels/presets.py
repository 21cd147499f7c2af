"""Provider presets, and compatibility presets for gateways."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from django.utils.translation import gettext_lazy

from runtime_manager.broker.providers import Api
from runtime_manager.channels.local_servers import SERVER_INFO, LocalServer
from runtime_manager.common.exceptions import InvalidInputError
from runtime_manager.common.records import Json
from runtime_manager.runtime.model_catalogue import CatalogueProvider, get_active_catalogue
from runtime_manager.runtime.state import get_active_runtime

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise

# Pi's catalogue leaves these addresses to environment variables.
_BASE_URLS = {
    "azure": "https://{RESOURCE}.openai.azure.com/openai/v1",
    "google-vertex": "https://aiplatform.googleapis.com/v1",
}
COMMON_PROVIDERS = ("anthropic", "openai", "google", "openrouter", "deepseek")


@dataclass(frozen=True)
class Preset:
    id: str
    name: str
    api: Api
    base_url: str
    """With a {PLACEHOLDER} for each part that depends on the account."""
    local: bool = False

    @property
    def needs_base_url(self) -> bool:
        return "{" in self.base_url


def build_preset(provider: CatalogueProvider) -> Preset:
    base_url = _BASE_URLS.get(provider.id, provider.base_url)
    return Preset(provider.id, provider.name, Api(provider.api), base_url)


def list_presets() -> list[Preset]:
    """The common providers, the other hosted ones by name, and the local servers."""
    ranks = {provider_id: rank for rank, provider_id in enumerate(COMMON_PROVIDERS)}
    presets = sorted(
        map(build_preset, get_active_catalogue().providers.values()),
        key=lambda preset: (ranks.get(preset.id, len(ranks)), preset.name.casefold()),
    )
    for server, info in SERVER_INFO.items():
        api = Api.OLLAMA if server is LocalServer.OLLAMA else Api.OPENAI_COMPLETIONS
        presets.append(Preset(server.value, info.name, api, info.base_url, local=True))
    return presets


def get_preset(provider: str) -> Preset:
    """`provider` is an id or a display name, in any case."""
    for preset in list_presets():
        if provider.strip().casefold() in (preset.id, preset.name.casefold()):
            return preset
    get_active_runtime()  # Raises the error that says how to install Pi.
    raise InvalidInputError(
        "unknown_provider",
        "Pi's catalogue has no provider “{provider}” that takes a key. "
        "See `pilothouse channel providers`.",
        provider=provider[:60],
    )


BASIC_COMPAT: Json = {
    "supportsStore": False,
    "supportsDeveloperRole": False,
    "supportsReasoningEffort": False,
    "maxTokensField": "max_tokens",
}
_DEEPSEEK_COMPAT: Json = {
    "thinkingFormat": "deepseek",
    "requiresReasoningContentOnAssistantMessages": True,
}

# For a model behind a gateway that Pi's catalogue does not have.
COMPATIBILITY: dict[str, tuple[StrOrPromise, Json]] = {
    "": (gettext_lazy("Automatic"), {}),
    "basic": (gettext_lazy("Basic: a local or strict server"), BASIC_COMPAT),
    "deepseek": (gettext_lazy("DeepSeek thinking"), BASIC_COMPAT | _DEEPSEEK_COMPAT),
    "qwen": (
        gettext_lazy("Qwen thinking (enable_thinking)"),
        BASIC_COMPAT | {"thinkingFormat": "qwen"},
    ),
    "qwen-template": (
        gettext_lazy("Qwen thinking (chat template)"),
        BASIC_COMPAT | {"thinkingFormat": "qwen-chat-template"},
    ),
    "zai": (gettext_lazy("Z.ai GLM thinking"), BASIC_COMPAT | {"thinkingFormat": "zai"}),
    "openrouter": (gettext_lazy("OpenRouter reasoning"), {"thinkingFormat": "openrouter"}),
}

"""Normalization of base URLs, and the request URLs of each protocol."""

import re

from yarl import URL

from runtime_manager.broker.providers import Api
from runtime_manager.common.exceptions import InvalidInputError

_OPENAI_ENDPOINT_PATTERN = r"/(chat/completions|completions|responses|models)$"
_ENDPOINT_PATTERNS = {
    Api.OPENAI_COMPLETIONS: _OPENAI_ENDPOINT_PATTERN,
    Api.OPENAI_RESPONSES: _OPENAI_ENDPOINT_PATTERN,
    # Anthropic's client adds /v1 itself.
    Api.ANTHROPIC: r"(/v1)?(/messages|/models)?$",
    Api.GOOGLE: r"/models(/[^/]*)?$",
    Api.OLLAMA: rf"/api(/chat|/generate|/tags)?$|{_OPENAI_ENDPOINT_PATTERN}",
    # The portal shows a resource's root or a deployment's endpoint. Both map to /openai/v1.
    Api.AZURE: rf"^/openai(/.*)?$|{_OPENAI_ENDPOINT_PATTERN}",
    Api.MISTRAL: r"(/v1)?(/chat/completions|/models)?$",
    Api.VERTEX: r"/publishers/.*$",
    Api.PI: r"/messages$",
}
_DEFAULT_PATHS = {Api.OLLAMA: "/v1", Api.AZURE: "/openai/v1"}
_REQUEST_PATHS = {
    Api.OPENAI_RESPONSES: "/responses",
    Api.ANTHROPIC: "/v1/messages",
    Api.GOOGLE: "/models/MODEL:streamGenerateContent",
    Api.AZURE: "/responses",
    Api.MISTRAL: "/v1/chat/completions",
    Api.VERTEX: "/publishers/google/models/MODEL:streamGenerateContent",
    Api.PI: "/messages",
}


def clean_base_url(raw_url: str, api: Api) -> str:
    text = raw_url.strip(" \t\r\n\"'<>\u00a0\u200b\ufeff")
    if placeholder := re.search(r"\{\w+\}", text):
        raise InvalidInputError(
            "base_url_has_placeholder",
            "Enter the base URL {url} with your own value for {placeholder}.",
            url=text,
            placeholder=placeholder[0],
        )
    try:
        url = URL(text)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host or re.search(r"\s", text):
        raise InvalidInputError(
            "invalid_base_url",
            "The base URL must be one whole address that starts with https://, "
            "or with http:// for a local server.",
        )
    ignored_parameters = {"api-version"} if api is Api.AZURE else {"alt"}
    if url.user or url.password or set(url.query) - ignored_parameters:
        raise InvalidInputError(
            "base_url_has_credentials",
            "A base URL takes no sign-in and no query. Remove them, and enter the key on its own.",
        )
    path = re.sub(_ENDPOINT_PATTERNS[api], "", url.raw_path.rstrip("/"), count=1).rstrip("/")
    return f"{url.origin()}{path or _DEFAULT_PATHS.get(api, '')}"


def build_request_url(base_url: str, api: Api) -> str:
    return base_url + _REQUEST_PATHS.get(api, "/chat/completions")


def build_model_list_url(base_url: str, api: Api) -> URL:
    return URL(base_url + ("/v1/models" if api in (Api.ANTHROPIC, Api.MISTRAL) else "/models"))


def is_same_origin(first_url: str, second_url: str) -> bool:
    return URL(first_url).origin() == URL(second_url).origin()

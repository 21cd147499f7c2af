"""HTTP requests to a provider, for the broker and for the panel's own queries."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

import aiohttp
from yarl import URL

from runtime_manager.broker import errors
from runtime_manager.broker.credentials import PLACEHOLDER_KEY, Credentials
from runtime_manager.broker.providers import Api
from runtime_manager.common.exceptions import UnavailableError
from runtime_manager.common.http_client import get_proxy_url
from runtime_manager.common.records import Json, encode_record, parse_record

MAX_REDIRECTS = 3
MAX_JSON_BYTES = 16 * 2**20
_QUERY_HEADERS = {
    Api.ANTHROPIC: {"x-api-key": PLACEHOLDER_KEY, "anthropic-version": "2023-06-01"},
    Api.GOOGLE: {"x-goog-api-key": PLACEHOLDER_KEY},
    Api.VERTEX: {"x-goog-api-key": PLACEHOLDER_KEY},
    Api.AZURE: {"api-key": PLACEHOLDER_KEY},
}


class ProviderError(UnavailableError):
    """A request to a provider failed. `failure` has the diagnosis and the retry policy."""

    def __init__(self, failure: errors.Failure) -> None:
        super().__init__("provider_request_failed", "{diagnosis}", diagnosis=failure.message)
        self.failure = failure


class ProviderConnectionError(ProviderError):
    """The provider sent no complete response."""


@asynccontextmanager
async def open_response(
    client: aiohttp.ClientSession, url: URL, headers: Mapping[str, str], body: bytes | None
) -> AsyncIterator[aiohttp.ClientResponse]:
    """Follows redirects within the origin of `url` only, because `headers` has the key."""
    for _ in range(MAX_REDIRECTS):
        try:
            response = await client.request(
                "GET" if body is None else "POST",
                url,
                data=body,
                headers=headers,
                proxy=get_proxy_url(url),
                allow_redirects=False,
            )
        except (aiohttp.ClientError, OSError) as error:
            raise ProviderConnectionError(errors.diagnose_exception(error, url)) from None
        async with response:
            if not 300 <= response.status < 400:
                yield response
                return
            url = _resolve_redirect(url, response.headers.get("location", ""))
    raise UnavailableError(
        "too_many_redirects", "{host} redirects in a circle. Check the base URL.", host=url.host
    )


def _resolve_redirect(url: URL, location: str) -> URL:
    try:
        target = url.join(URL(location))
        is_cross_origin = target.origin() != url.origin()
    except ValueError:
        raise UnavailableError(
            "invalid_redirect", "{host} redirects to no address. Check the base URL.", host=url.host
        ) from None
    if is_cross_origin:
        raise UnavailableError(
            "cross_origin_redirect",
            "{host} redirects to {origin}, and the key is not sent to another address. "
            "If you trust that address, make it the base URL.",
            host=url.host,
            origin=target.origin(),
        )
    return target


def is_failure(response: aiohttp.ClientResponse) -> bool:
    return response.status >= 400 or response.content_type == "text/html"


async def read_prefix(response: aiohttp.ClientResponse, max_bytes: int) -> bytes:
    """Reads until the body ends or exceeds `max_bytes`."""
    body = bytearray()
    try:
        while len(body) <= max_bytes and (chunk := await response.content.readany()):
            body += chunk
    except (aiohttp.ClientError, OSError) as error:
        raise ProviderConnectionError(errors.diagnose_exception(error, response.url)) from None
    return bytes(body)


async def request_json(
    client: aiohttp.ClientSession,
    api: Api,
    credentials: Credentials,
    url: URL,
    body: Json | None = None,
) -> Json:
    """Returns a JSON array as {"data": array}, and a body that is not JSON as {}."""
    headers = _QUERY_HEADERS.get(api, {"authorization": f"Bearer {PLACEHOLDER_KEY}"})
    headers = credentials.authorize(headers | {"content-type": "application/json"})
    data = None if body is None else encode_record(body)
    async with open_response(client, url, headers, data) as response:
        text = (await read_prefix(response, MAX_JSON_BYTES)).lstrip()
        if is_failure(response):
            raise ProviderError(errors.diagnose_response(response, text, credentials))
    return parse_record(b'{"data":%b}' % text if text.startswith(b"[") else text) or {}

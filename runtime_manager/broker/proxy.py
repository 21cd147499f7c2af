"""Forwards Pi's model requests to the provider. It restricts the URL and adds the credentials.

Pi recovers from errors by parsing them, so a response passes unchanged apart from masked secrets.
The diagnosis of a failure goes to the panel through `Broker.failure`.
"""

import asyncio
from collections.abc import Callable
from dataclasses import replace

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from runtime_manager.broker.credentials import Credentials, StreamMasker
from runtime_manager.broker.errors import (
    Failure,
    RetryPolicy,
    diagnose_exception,
    diagnose_response,
)
from runtime_manager.broker.providers import CHANNEL_HEADER, Provider
from runtime_manager.broker.scripted_model import stream_scripted_reply
from runtime_manager.broker.upstream import (
    ProviderConnectionError,
    is_failure,
    open_response,
    read_prefix,
)
from runtime_manager.common.config import get_config
from runtime_manager.common.exceptions import ApplicationError, InvalidInputError
from runtime_manager.common.http_client import create_http_client
from runtime_manager.common.records import encode_record
from runtime_manager.common.redaction import redact

URL_HEADER = "x-pilothouse-url"
# The relay turns a response with this header into a failed `fetch`.
CONNECTION_ERROR_HEADER = "x-pilothouse-connection-error"
MAX_DIAGNOSED_BYTES = 2**16
MAX_LINE_BYTES = 64 * 2**20
# Hop-by-hop headers. aiohttp negotiates and decodes the content encoding itself.
_HOP_HEADERS = {
    *("host", "connection", "keep-alive", "content-length", "transfer-encoding"),
    *("accept-encoding", "content-encoding", CHANNEL_HEADER, URL_HEADER, CONNECTION_ERROR_HEADER),
}

ReserveDelay = Callable[[Failure, float], bool]
"""Returns whether the broker may wait this many seconds and repeat the request."""


class Broker:
    """Serves one Pi process, which can reach only the current `provider`."""

    def __init__(self) -> None:
        self.provider: Provider | None = None
        self.reserve_delay: ReserveDelay | None = None
        self.failure: Failure | None = None
        """The diagnosis of the latest request, if it failed."""
        self._secrets: list[str] = []
        self._client = create_http_client(get_config().provider_timeout_seconds)

    async def close(self) -> None:
        await self._client.close()

    def redact(self, text: str) -> str:
        return redact(text, self._secrets)

    async def forward(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            return await self._forward(request)
        except ProviderConnectionError as error:
            self.failure = error.failure
            return web.Response(status=502, headers={CONNECTION_ERROR_HEADER: "1"})
        except ApplicationError as error:
            self.failure = Failure(str(error), RetryPolicy.NEVER)
            body = encode_record({"error": {"message": str(error), "code": 400}})
            return web.json_response(body=body, status=400)

    async def _forward(self, request: web.BaseRequest) -> web.StreamResponse:
        provider = self.provider
        if provider is None or request.headers.get(CHANNEL_HEADER) != provider.name:
            raise InvalidInputError(
                "channel_mismatch", "Only the session's own model channel can be reached from here."
            )
        if provider.script:
            return await stream_scripted_reply(provider.script, request)
        url = URL(request.headers.get(URL_HEADER, ""))
        if not any(_is_under_base_url(url, URL(base_url)) for base_url in provider.base_urls):
            raise InvalidInputError(
                "url_outside_channel",
                "The channel {name} does not cover that address.",
                name=provider.name,
            )
        credentials = await asyncio.to_thread(provider.credentials)  # It reads key files.
        body = await request.read()
        self._secrets = credentials.secrets
        headers = credentials.authorize(
            {
                name: value
                for name, value in request.headers.items()
                if name.lower() not in _HOP_HEADERS
            }
        )
        while True:
            async with open_response(self._client, url, headers, body) as response:
                self.failure, prefix = None, b""
                if is_failure(response):
                    prefix = await read_prefix(response, MAX_DIAGNOSED_BYTES)
                    self.failure = diagnose_response(response, prefix, credentials)
                if (delay_seconds := self._reserve_retry_after()) is None:
                    return await self._copy_response(response, prefix, request, credentials)
            await asyncio.sleep(delay_seconds)  # Cancelled when Pi aborts the request.

    def _reserve_retry_after(self) -> float | None:
        """Pi's own retries ignore Retry-After, so the broker waits and repeats the request."""
        failure = self.failure
        if failure is None or (delay_seconds := failure.retry_after) is None:
            return None
        if self.reserve_delay and self.reserve_delay(failure, delay_seconds):
            return delay_seconds
        message = f"{failure.message} It asks to retry in {delay_seconds:,.0f} s."
        self.failure = replace(failure, message=message, retry=RetryPolicy.NEVER)
        return None

    async def _copy_response(
        self,
        upstream: aiohttp.ClientResponse,
        prefix: bytes,
        request: web.BaseRequest,
        credentials: Credentials,
    ) -> web.StreamResponse:
        """`prefix` is the part of the body that was read already."""
        masker = StreamMasker(credentials, is_failure=self.failure is not None)

        def mask_header(value: bytes) -> str:
            return masker.mask(value).decode(errors="replace")

        headers = CIMultiDict(
            (name.decode(), mask_header(value))
            for name, value in upstream.raw_headers
            if name.decode().lower() not in _HOP_HEADERS
        )
        reason = mask_header((upstream.reason or "").encode(errors="replace"))
        response = web.StreamResponse(status=upstream.status, reason=reason, headers=headers)
        try:
            await response.prepare(request)
            await response.write(masker.feed(prefix))
            async for chunk in upstream.content.iter_any():
                await response.write(masker.feed(chunk))
                if len(masker.pending) > MAX_LINE_BYTES:
                    message = f"{upstream.url.host} sent a line of over {MAX_LINE_BYTES >> 20} MB."
                    self.failure = Failure(message, RetryPolicy.NEVER)
                    break
            else:
                await response.write(masker.flush())
                return response
        except (aiohttp.ClientError, OSError) as error:
            # Each attempt that reaches a reply is billed, so it gets no more retries than in Pi.
            self.failure = Failure(diagnose_exception(error, upstream.url).message)
        if request.transport:  # A normal end of stream would present a truncated reply as complete.
            request.transport.close()
        return response


def _is_under_base_url(url: URL, base_url: URL) -> bool:
    return (
        url.absolute
        and url.origin() == base_url.origin()
        and url.path.startswith(base_url.path.rstrip("/") + "/")
        and ".." not in url.path.split("/")
    )

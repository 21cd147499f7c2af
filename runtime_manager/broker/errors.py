"""Diagnosis of provider failures: a message with the cause, and a retry policy."""

import json
import re
import ssl
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from enum import Enum, auto

import aiohttp
from yarl import URL

from runtime_manager.broker.credentials import Credentials
from runtime_manager.common.redaction import redact

MAX_PROVIDER_MESSAGE_LENGTH = 400
MAX_BODY_LENGTH = 2**16
MAX_ERROR_DEPTH = 8
# Histories of data format 0.1.0 store the panel's diagnosis between these delimiters.
_STORED_DIAGNOSIS_PATTERN = re.compile("⟦(.*)⟧", re.DOTALL)
# Providers disagree on the status of these causes, so they are recognized in the body.
_NO_CREDIT_PATTERN = re.compile(r"insufficient.(quota|balance|credit|funds)|credit balance", re.I)
_MODERATION_PATTERN = re.compile(
    r"moderation|flagged|guardrail|content.(management.)?(policy|filter)", re.I
)
_INVALID_KEY_PATTERN = re.compile(
    r"(invalid|incorrect).(x-)?api.?key|api.?key.(not.valid|invalid)", re.I
)
_CONTEXT_OVERFLOW_PATTERN = re.compile(
    r"context.(length|window|size)|prompt is too long|token count.*exceeds", re.I
)


class RetryPolicy(Enum):
    """How long a run may retry a request, provided that Pi considers the error retryable."""

    NEVER = auto()
    DEFAULT = auto()
    """Up to Pi's default retry count."""
    UNTIL_DEADLINE = auto()
    """An outage or a rate limit: for PILOTHOUSE_PROVIDER_RETRY_SECONDS."""


@dataclass(frozen=True)
class Failure:
    message: str
    retry: RetryPolicy = RetryPolicy.DEFAULT
    retry_after: float | None = None
    """The delay in seconds that the provider requested."""

    @property
    def is_outage(self) -> bool:
        return self.retry is RetryPolicy.UNTIL_DEADLINE


def diagnose_response(
    response: aiohttp.ClientResponse, body: bytes, credentials: Credentials
) -> Failure:
    status, url = response.status, response.url
    if status < 400:
        return Failure(
            f"This address returned a web page, not an API answer: {url}. "
            "Check the base URL; the API is often under /v1 or on an api. host."
        )
    text = redact(body.decode(errors="replace"), credentials.secrets)[:MAX_BODY_LENGTH]
    text = "" if response.content_type == "text/html" else text
    cause = _describe_status(status, url, text, bool(credentials.key or credentials.headers))
    provider_message = _extract_message(text)
    # Unescaping the JSON can reveal a secret that the first pass did not match.
    message = redact(
        f"{cause} It said: {provider_message}" if provider_message else cause, credentials.secrets
    )
    if status == 429 and _NO_CREDIT_PATTERN.search(text):
        return Failure(message, RetryPolicy.NEVER)
    if status in (429, 502, 503, 504, 529) and not _NO_CREDIT_PATTERN.search(text):
        return Failure(message, RetryPolicy.UNTIL_DEADLINE, _parse_retry_after(response.headers))
    return Failure(message)


def _describe_status(status: int, url: URL, body: str, has_key: bool) -> str:
    host = url.host
    if status == 402 or _NO_CREDIT_PATTERN.search(body):
        return f"The account at {host} has too little credit ({status}). Add credit there."
    if status >= 500:
        return f"{host} has a fault on its side ({status}). Try again later."
    if status == 429:
        return f"{host} is limiting requests (429). Wait, or check your quota there."
    if status == 401 and not has_key:
        return f"{host} asks for a key (401), and the channel has none. Enter one."
    if status == 401 or _INVALID_KEY_PATTERN.search(body):
        return f"{host} did not accept the key ({status}). Check the channel's key."
    if status == 404:
        return (
            f"Nothing was found at {url} (404). "
            "Check the base URL, which often ends in /v1, the protocol and the model id."
        )
    if _MODERATION_PATTERN.search(body):
        return (
            f"Content moderation at {host} blocked the request ({status}). "
            "Edit the message, or choose another model."
        )
    if status == 403:
        return f"{host} denied access (403). Check that your account may use this model."
    if status == 413 or _CONTEXT_OVERFLOW_PATTERN.search(body):
        return (
            f"The conversation is too large for this model at {host} ({status}). "
            "Compact it, or choose a model with a larger context."
        )
    return f"{host} rejected the request ({status})."


def _parse_retry_after(headers: Mapping[str, str]) -> float | None:
    """At least 1 second, so that "Retry-After: 0" cannot cause a busy loop."""
    value = headers.get("retry-after", "").strip()
    if re.fullmatch(r"\d{1,9}(\.\d+)?", value, re.ASCII):
        return max(1, float(value))
    with suppress(ValueError, OverflowError):
        return max(1, parsedate_to_datetime(value).timestamp() - time.time())
    return None


def diagnose_exception(error: Exception, url: URL) -> Failure:
    address = f"{url.host}:{url.port}"
    match error:
        case aiohttp.ClientProxyConnectionError() | aiohttp.ClientHttpProxyError():
            return Failure(
                f"The proxy did not connect to {address}. Check PILOTHOUSE_PROXY or HTTPS_PROXY.",
                RetryPolicy.UNTIL_DEADLINE,
            )
        case aiohttp.ClientConnectorCertificateError():
            return Failure(
                f"The TLS certificate of {url.host} is not trusted. "
                "If your own authority signed it, name that in PILOTHOUSE_EXTRA_CA."
            )
        case aiohttp.ClientSSLError() | ssl.SSLError():
            return Failure(
                f"TLS with {address} failed. If the server speaks plain HTTP, use http://."
            )
        case aiohttp.ClientConnectorDNSError():
            return Failure(
                f"The name {url.host} was not found in DNS. Check the base URL's spelling."
            )
        case aiohttp.ConnectionTimeoutError():
            return Failure(
                f"Connecting to {address} timed out. Check the address and any firewall."
            )
        case aiohttp.ClientConnectorError():
            return Failure(
                f"{address} refused the connection or cannot be reached. "
                "Start the server, or correct the base URL.",
                RetryPolicy.UNTIL_DEADLINE,
            )
        case TimeoutError():
            return Failure(
                f"{url.host} accepted the request and then stayed silent. "
                "Check the server, or raise PILOTHOUSE_PROVIDER_TIMEOUT_SECONDS for a slow one."
            )
    return Failure(
        f"{address} dropped the connection. Try again, and check the base URL if it repeats.",
        RetryPolicy.UNTIL_DEADLINE,
    )


def describe_pi_error(error_message: str) -> str:
    """Text for the `errorMessage` that Pi recorded, where the broker has no diagnosis."""
    if stored_diagnosis := _STORED_DIAGNOSIS_PATTERN.search(error_message):
        return stored_diagnosis[1].replace("PROVIDER_PATIENCE", "PROVIDER_TIMEOUT_SECONDS")
    if error_message in ("aborted", "terminated") or "ended without" in error_message:
        return "The provider cut the reply off. Try again, or test the channel."
    prefix, brace, remainder = error_message[:MAX_BODY_LENGTH].partition("{")
    return prefix + _extract_message(brace + remainder)


def _extract_message(body: str) -> str:
    return " ".join(_find_message(body, MAX_ERROR_DEPTH).split())[:MAX_PROVIDER_MESSAGE_LENGTH]


def _find_message(value: object, depth: int) -> str:
    """A gateway nests the upstream error, often as JSON in a string, in `metadata.raw`."""
    if depth:
        match value:
            case str() if value.lstrip().startswith(("{", "[")):
                with suppress(ValueError, RecursionError):
                    return _find_message(json.loads(value), depth - 1)
            case {"metadata": {"raw": nested}} | [nested] if nested:
                return _find_message(nested, depth - 1)
            case dict():
                for name in ("error", "message", "detail"):
                    if value.get(name):
                        return _find_message(value[name], depth - 1)
    return str(value).encode(errors="replace").decode()

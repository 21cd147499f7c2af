"""Insertion of a channel's credentials into requests, and their masking in responses."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from runtime_manager.common.redaction import MASK, MIN_SECRET_LENGTH

# Pi requires a key. It treats one that starts with "sk-ant-oat", or for OpenAI one that does not
# start with "sk-", as a subscription token.
PLACEHOLDER_KEY = "sk-added-by-the-broker"
# The headers in which Pi's protocols send a key.
KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key", "cf-aig-authorization")
MIN_KEY_LENGTH = 16
_KEY_HEADER_NAME = re.compile("key|token|secret|auth|password", re.IGNORECASE)
# An error inside a 200 stream. The text of a reply cannot match, because its quotes are escaped.
_ERROR_EVENT = re.compile(rb'"error"\s*:\s*[{"]|"type"\s*:\s*"error"')


def is_generated_key(value: str) -> bool:
    """False for placeholders such as "sk-no-key-required", which ordinary text can contain."""
    if len(value) < MIN_KEY_LENGTH or len(set(value)) < 8:
        return False
    return any(
        len(segment) >= 20 or len(re.findall(r"\d|[a-z][A-Z]", segment)) >= 2
        for segment in re.findall("[A-Za-z0-9]{8,}", value)
    )


@dataclass(frozen=True)
class Credentials:
    key: str = field(default="", repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)

    @property
    def secrets(self) -> list[str]:
        """The values to mask in errors and logs."""
        values = [self.key, *self.headers.values()]
        values += [value.rpartition(" ")[2] for value in values if " " in value]
        return [value for value in values if len(value) >= MIN_SECRET_LENGTH]

    @property
    def generated_keys(self) -> list[str]:
        """The values to mask in successful responses. Masking others could corrupt a reply."""
        values = (value for name, value in self.headers.items() if _KEY_HEADER_NAME.search(name))
        tokens = [self.key, *(value.rpartition(" ")[2] for value in values)]
        return [token for token in tokens if is_generated_key(token)]

    def authorize(self, headers: Mapping[str, str]) -> dict[str, str]:
        """Replace PLACEHOLDER_KEY in `headers` with the key, and add the custom headers."""
        result = {name.lower(): value for name, value in headers.items()}
        for name in KEY_HEADERS:
            value = result.pop(name, "")
            if self.key and value in (PLACEHOLDER_KEY, f"Bearer {PLACEHOLDER_KEY}"):
                result[name] = value.replace(PLACEHOLDER_KEY, self.key)
        return result | {name.lower(): value for name, value in self.headers.items()}


class StreamMasker:
    """Masks secrets in a response, line by line, so that no chunk boundary can split one."""

    def __init__(self, credentials: Credentials, is_failure: bool) -> None:
        self._error_secrets = _encode_secrets(credentials.secrets)
        self._secrets = _encode_secrets(credentials.generated_keys)
        if is_failure:
            self._secrets = self._error_secrets
        self.pending = bytearray()
        """The incomplete last line. A client cannot parse it yet."""

    def mask(self, data: bytes) -> bytes:
        if not any(secret in data for secret in self._error_secrets):
            return data
        return b"".join(map(self._mask_line, data.splitlines(keepends=True)))

    def feed(self, chunk: bytes) -> bytes:
        lines, newline, remainder = chunk.rpartition(b"\n")
        if not newline:
            self.pending += chunk
            return b""
        data, self.pending = bytes(self.pending) + lines + newline, bytearray(remainder)
        return self.mask(data)

    def flush(self) -> bytes:
        return self.mask(bytes(self.pending))

    def _mask_line(self, line: bytes) -> bytes:
        for secret in self._error_secrets if _ERROR_EVENT.search(line) else self._secrets:
            line = line.replace(secret, MASK.encode())
        return line


def _encode_secrets(secrets: Iterable[str]) -> list[bytes]:
    """Return the encodings of `secrets`, longest first. Some JSON encoders escape the slash."""
    variants = {variant for secret in secrets for variant in (secret, secret.replace("/", "\\/"))}
    return sorted((variant.encode() for variant in variants), key=len, reverse=True)

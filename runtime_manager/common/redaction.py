"""Redaction of credentials in displayed or stored text."""

import re
from collections.abc import Iterable, Sequence

MASK = "[redacted]"
# Local servers take keys such as "ollama". Masking those would corrupt ordinary text.
MIN_SECRET_LENGTH = 10

_CREDENTIAL_PATTERN = re.compile(
    r"(?<=://)[^/\s@]+(?=@)"
    r"|(?:(?<=[tT]oken=)|(?<=password=)|(?<=_auth=)|(?<=[?&]key=)|(?<=Bearer ))[^\s&\"']+"
    r"|(?<=/t/)[\w-]{16,}"
    r"|(?<=/link/)[\w-]{16,}"
    r"|\b(?:sk-|npm_)[A-Za-z0-9-][\w*-]{15,}"
    r"|\bpht_[\w-]{40,}"
)


def mask_json_strings(value: object, secrets: Sequence[str]) -> object:
    """Mask `secrets` in every string of a JSON value."""
    match value:
        case str():
            for secret in sorted(secrets, key=len, reverse=True):
                value = value.replace(secret, MASK) if len(secret) >= MIN_SECRET_LENGTH else value
        case list():
            return [mask_json_strings(item, secrets) for item in value]
        case dict():
            return {name: mask_json_strings(item, secrets) for name, item in value.items()}
    return value


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """Mask `secrets` and every match of a known credential pattern."""
    for secret in secrets:
        if len(secret) >= MIN_SECRET_LENGTH:
            text = text.replace(secret, MASK)
    return _CREDENTIAL_PATTERN.sub(MASK, text)

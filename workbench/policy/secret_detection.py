"""Decides which values are secrets, and whether each can be told from ordinary text."""

import base64
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import unquote

from workbench.policy.secret_files import is_secret_path
from workbench.policy.secret_parsing import decode_secret_file, parse_assignments

MAX_CONTEXT_LENGTH = 40

_SECRET_NAME = re.compile(
    r"secret|passw|passphrase|credential|token(?!i[sz])|apikey|_(?:keys?|pass|pwd?|salt)_"
    r"|_(?:auth|pat|pepper|cookie|pin|private|authorization|extraheader)_\Z"
)
_PUBLIC_NAME = re.compile(
    r"_(?:url|uri|endpoint|host|hostname|domain|port|path|file|dir|name|user|username|email|type"
    r"|algorithm|alg|method|mode|provider|driver|region|bucket|ttl|timeout|expiry|expires|in|at"
    r"|expiration|lifetime|minutes|seconds|days|length|size|limit|enabled|required|header|prefix"
    r"|version|arn|helper|store|alias|scopes?|audience|issuer|database|namespace|kind|project_id"
    r"|model|description|strategy|storage|policy|backend|format|source|field)_\Z"
    r"|_(?:public|publishable|max|ssh_keys|(?:cache|primary|sort|hash|range|partition)_key)_"
)
_COMMON_WORDS = frozenset(
    """a access admin api app auth change changeme changeit client db default demo dev development
    django dummy example fake here in insecure jwt key local localhost me minio minioadmin my mysql
    pass passwd password placeholder postgres postgresql prod production redis replace root secret
    staging string test testing the this todo token user value xxx your""".split()  # noqa: SIM905
)
# A literal, a reference to another variable, a YAML or HCL opener, or a path.
_NON_SECRET_VALUE = re.compile(
    r"(?i:true|false|yes|no|on|off|null|none|nil|undefined)[,;]?|\W*|\d{1,3},?|<<-?\w+|[|>][+-]?"
    r"|\$[A-Z_]+|.*(?:\$\{\w.*\}|<%=.*%>|\{\{.*\}\}).*|\$\(.*\)|<[^>]*>|[\[{][\"'\s].*"
    r"|\[secret:.*"
    r"|(?:~|\.\.?)/\S*|(?:/[a-z_.-][a-z\d_.-]*)+/?|[\w./-]+\.(?:json|pem|key|crt|txt|ya?ml|tfstate)"
)
_ADDRESS = re.compile(r"[\w.+-]+@[\w.-]+\.[a-z]+|(?:[a-z\d-]+\.)+[a-z\d]{1,8}(?::\d+)?|arn:.*")
_URL = re.compile(r"[a-z][a-z\d+.:-]*://\S*", re.IGNORECASE)
_URL_USER_INFO = re.compile(r"://([^\s/:@\"'\\]*)(?::([^\s/\"'\\]+))?@")
_AUTHORIZATION_SCHEME = re.compile(r"(?i)\A(?:authorization: *)?(?:bearer|basic|token) +(?=\S{12})")
_PARAMETER = re.compile(r"(?:\A|[?&; ])([\w-]+)=([^\s&;\"']+)")
_PRIVATE_KEY_HEADER = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----")
# A line of a key, in a file, a string literal, a diff or the output of grep or `cat -n`.
_PRIVATE_KEY_LINE = re.compile(r"(?:\A|[\s\"':>-])\+?([A-Za-z0-9+/]{4,}=*)[\s\"',+\\]*\Z")
_MAX_PRIVATE_KEY_LENGTH = 20_000
_TOKEN_PATTERNS = (
    ("GITHUB_TOKEN", re.compile(r"g(?:h[pousr]_[A-Za-z0-9]{36,}|ithub_pat_\w{60,})")),
    ("GITLAB_TOKEN", re.compile(r"glpat-[\w-]{20,}")),
    ("NPM_TOKEN", re.compile(r"npm_[A-Za-z0-9]{36}\b")),
    ("SLACK_TOKEN", re.compile(r"xox[abprs]-\d[\w-]{20,}")),
    ("API_KEY", re.compile(r"sk(?:_live_\w{20,}|-(?:ant|proj|or)-[\w-]{40,})")),
)


@dataclass(frozen=True)
class Secret:
    name: str
    value: str
    """One line. A multi-line value is one secret for each line."""
    context: str | None = None
    """For a value that ordinary text can contain, the text that precedes it in its file."""


def is_common_text(value: str) -> bool:
    """Whether `value` consists of words such as those in "dev-secret" and "postgres"."""
    words = re.findall(r"[^\W\d_]+|\d{5,}", value.lower())
    return _COMMON_WORDS.issuperset(words)


def _is_distinctive(value: str) -> bool:
    """Whether an occurrence of `value` in any text is the secret and not a coincidence."""
    if is_common_text(value) or re.fullmatch(r"[A-Z]?[a-z]{,15}|\d{,11}", value):
        return False
    return len(value) >= (6 if re.search(r"\d", value) and re.search("[A-Za-z]", value) else 8)


def _is_random(value: str) -> bool:
    """Whether `value` looks generated: it often alternates between letters, digits and cases."""
    if not re.fullmatch(r"[^\s\"']{16,}", value) or _ADDRESS.fullmatch(value):
        return False
    return any(
        len(re.findall(r"\d[A-Za-z]|[A-Za-z]\d|[a-z][A-Z]{2}", part)) >= 4
        for part in re.split(r"[_.:-]", value)
    )


def _normalize_name(name: str) -> str:
    """Convert "apiKey" and "API-KEY" to "_api_key_"."""
    return "_".join(["", *re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name), ""]).lower()


def _is_secret_name(name: str) -> bool:
    normalized_name = _normalize_name(name)
    return bool(_SECRET_NAME.search(normalized_name)) and not _PUBLIC_NAME.search(normalized_name)


def _find_url_credentials(text: str) -> Iterator[tuple[str, str]]:
    for user, password in _URL_USER_INFO.findall(text):
        if password and password != "x-oauth-basic":
            yield from (("URL_PASSWORD", password), ("URL_PASSWORD", unquote(password)))
        is_token = len(user) >= 12 and not password and not user.isalpha()
        if is_token or _is_random(user) or password == "x-oauth-basic":
            yield "URL_TOKEN", user


def _find_formatted_secrets(text: str) -> Iterator[Secret]:
    for name, pattern in _TOKEN_PATTERNS:
        yield from (Secret(name, token) for token in pattern.findall(text) if len(set(token)) > 12)
    for header in _PRIVATE_KEY_HEADER.finditer(text):
        body = text[header.end() : header.end() + _MAX_PRIVATE_KEY_LENGTH].partition("-----END")[0]
        has_started = False
        # Up to four lines, such as "Proc-Type: ...", come between the header and the key.
        for index, line in enumerate(re.split(r"\n|(?:\\+r)?\\+n", body)):
            match = _PRIVATE_KEY_LINE.search(line.removesuffix("... [truncated]"))
            if match and (has_started or (len(match[1]) >= 40 and len(set(match[1])) > 12)):
                has_started = True
                yield Secret("PRIVATE_KEY", match[1])
            elif has_started or index > 4:
                break


def find_secrets_in_output(text: str) -> Iterator[Secret]:
    """Yield the secrets that their format identifies, whichever file they came from."""
    yield from _find_formatted_secrets(text)
    for name, value in _find_url_credentials(text):
        if _is_random(value):
            yield Secret(name, value)


def _select_secret_values(name: str, value: str, path: str) -> Iterator[tuple[str, str]]:
    """Yield the parts of one assignment that are secret, each with a name."""
    normalized_name = _normalize_name(name)
    if "=" in value:  # A query string or a connection string.
        for key, parameter in _PARAMETER.findall(value):
            if _is_secret_name(key) or key == "sig":
                yield key, parameter
    if _URL.fullmatch(value):
        if "hook" in normalized_name or "hooks" in value or _is_secret_name(name):
            segments = value.partition("?")[0].split("/")[3:]
            yield from ((name, segment) for segment in segments[-1:] if len(segment) >= 20)
    elif _is_secret_name(name) or _AUTHORIZATION_SCHEME.match(value):
        # In a state file, "key" names a tag or an object.
        if normalized_name == "_key_" and ".tfstate" in path and not _is_random(value):
            return
        credential = _AUTHORIZATION_SCHEME.sub("", value)
        yield name, credential
        if normalized_name in ("_auth_", "_extraheader_"):
            with suppress(ValueError):
                yield name, base64.b64decode(credential, validate=True).decode().partition(":")[2]
    elif is_secret_path(path) and ".tfstate" not in path and "certificate" not in normalized_name:
        is_dedicated_file = re.search(r"(?:secret|credential)[^/]*\Z", path)
        is_opaque = re.fullmatch(r"[^\s\"']{12,}", value) and not _ADDRESS.fullmatch(value)
        if not _PUBLIC_NAME.search(normalized_name) and (
            _is_random(value) or (is_dedicated_file and is_opaque and _is_distinctive(value))
        ):
            yield name, value


def find_secrets_in_file(relative_path: str, content: bytes) -> list[Secret]:
    text, path = decode_secret_file(content), relative_path.lower()
    secrets = list(_find_formatted_secrets(text))
    if path.endswith((".pem", ".p8")):
        return secrets
    candidates = [
        candidate
        for name, value in dict.fromkeys(parse_assignments(relative_path, text))
        for candidate in _select_secret_values(name, value, path)
    ]
    named_secrets = []
    for name, value in dict.fromkeys([*candidates, *_find_url_credentials(text)]):
        if "-----BEGIN" in value:  # Its key is in `secrets`. A certificate is public.
            continue
        lines = [line.strip() for line in value.splitlines()]
        for line in lines:
            if _NON_SECRET_VALUE.fullmatch(line) or line.lower() == name.lower():
                continue
            if _is_distinctive(line):
                named_secrets.append(Secret(name, line))
            else:
                contexts = _find_contexts(text, name, line)
                named_secrets += [Secret(name, line, context) for context in contexts]
    return list(dict.fromkeys([*named_secrets, *secrets]))


def _find_contexts(text: str, name: str, value: str) -> set[str]:
    """Return what precedes `value` where no name does: in a URL, in .pgpass and in .netrc."""
    escaped_value = re.escape(value)
    pattern = rf"(//[^\s/:@]*:){escaped_value}@|(password\s+\"?){escaped_value}"
    if name == "password":
        pattern += rf"|^((?:[^:\n]*:){{4}}){escaped_value}$"
    matches = re.findall(pattern, text, re.MULTILINE)
    return {"".join(groups)[-MAX_CONTEXT_LENGTH:] for groups in matches} or {""}

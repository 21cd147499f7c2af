"""Reads and validates a project's MCP entries, and substitutes their `${NAME}` variables."""

import hashlib
import json
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from django.utils.translation import gettext
from yarl import URL

from runtime_manager.common.records import Json, get_object_field, get_string_field, parse_record
from runtime_manager.common.redaction import redact
from workbench.documents.decoding import decode_text

MAX_CONFIG_BYTES = 2**20
_PACKAGE_RUNNERS = ("npx", "bunx", "uvx", "pipx")
_SHELLS = ("sh", "bash", "dash", "zsh")
# Pi's environment has these, so they are not secrets.
_PI_VARIABLES = ("HOME", "PATH", "TMPDIR", "LANG")
_NAME = "[A-Za-z_][A-Za-z0-9_]{0,99}"
_BRACED_VARIABLE = re.compile(rf"\$\{{(?P<braced>{_NAME})(?::-(?P<default>[^}}]*))?\}}")
# In `env` and `headers`, Pi also accepts $NAME, and the escapes $$ and $!.
_PI_VARIABLE = re.compile(rf"{_BRACED_VARIABLE.pattern}|\$(?P<bare>{_NAME})|\$(?P<escaped>[$!])")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)

VariableResolver = Callable[[str, str | None], str]
"""Takes a variable's name and its default, and returns its value."""


@dataclass(frozen=True)
class McpEntry:
    name: str
    settings: Json

    @property
    def url(self) -> str:
        """Blank for a stdio server."""
        has_command = get_string_field(self.settings, "command")
        return "" if has_command else get_string_field(self.settings, "url")

    @property
    def argv(self) -> list[str]:
        arguments = self.settings.get("args")
        command = get_string_field(self.settings, "command")
        return [command, *map(str, arguments if isinstance(arguments, list) else [])]

    @property
    def description(self) -> str:
        """The URL that is contacted, or the command line that runs."""
        variables = get_object_field(self.settings, "env")
        assignments = [f"{name}={shlex.quote(str(value))}" for name, value in variables.items()]
        return self.url or " ".join([*map(redact, assignments), *self.argv])

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps([self.name, self.settings]).encode()).hexdigest()

    @property
    def variables(self) -> dict[str, bool]:
        """Maps each variable's name to whether it is required, which it is without a default."""
        variables: dict[str, bool] = {}

        def record_variable(name: str, default: str | None) -> str:
            variables[name] = variables.get(name, False) or default is None
            return ""

        self.substitute(record_variable)
        return variables

    def substitute(self, resolve: VariableResolver) -> Json:
        """Return `settings` with values in place of variables. `env` stays in Pi's syntax."""

        def expand(text: object, pattern: re.Pattern[str], encode: Callable[[str], str]) -> str:
            def replace_match(match: re.Match[str]) -> str:
                groups = match.groupdict()
                name = groups["braced"] or groups.get("bare")
                if self.url and not name:
                    return str(groups["escaped"])
                if not name or (name in _PI_VARIABLES and not self.url):
                    return match[0]
                return encode(resolve(name, groups["default"]))

            return pattern.sub(replace_match, str(text))

        if self.url:
            headers = get_object_field(self.settings, "headers")
            return self.settings | {
                "url": expand(self.url, _BRACED_VARIABLE, encode_url_value),
                "headers": {
                    name.lower(): expand(value, _PI_VARIABLE, str)
                    for name, value in headers.items()
                },
            }
        command, *arguments = self.argv
        if Path(command).name not in _SHELLS:  # A shell expands its script's variables itself.
            arguments = [expand(argument, _BRACED_VARIABLE, str) for argument in arguments]
        variables = {
            name: value if str(value).startswith("!") else expand(value, _PI_VARIABLE, _escape)
            for name, value in get_object_field(self.settings, "env").items()
        }
        return self.settings | {"args": arguments, "env": variables}


def encode_url_value(value: str) -> str:
    return quote(value, safe="", errors="replace")


def _escape(value: str) -> str:
    """Pi expands $NAME in a value, and runs one that starts with !."""
    return re.sub(r"[$!]", r"$\g<0>", value)


def read_mcp_entries(root: Path, config_files: list[Path]) -> tuple[list[McpEntry], list[str]]:
    """Return the usable entries and the problems. A later file overrides an earlier one."""
    problems: list[str] = []
    servers: Json = {}
    for config_file in config_files:
        servers |= _read_server_configs(root, config_file, problems)
    entries = []
    for name in servers:
        entry = McpEntry(name, get_object_field(servers, name))
        if entry.settings.get("enabled") is False:
            continue
        if cause := _find_entry_problem(entry):
            problems.append(gettext("{name} is left out: {cause}").format(name=name, cause=cause))
            continue
        entries.append(entry)
        if Path(entry.argv[0]).name in _PACKAGE_RUNNERS:
            template = gettext(
                "{name} starts with {program}, which cannot download anything here. "
                "Install the server in the project first."
            )
            problems.append(template.format(name=name, program=entry.argv[0]))
    return entries, problems


def _find_entry_problem(entry: McpEntry) -> str:
    if "${input:" in (text := json.dumps(entry.settings)):
        return gettext("only VS Code can fill in {variable}.").format(variable="${input:…}")
    if re.search(r"[\ud800-\udfff]", entry.name + json.dumps(json.loads(text), ensure_ascii=False)):
        return gettext("it has an invalid Unicode escape.")
    if entry.url:
        return _find_http_problem(entry)
    return "" if entry.argv[0] else gettext("it has neither a command nor a url.")


def _find_http_problem(entry: McpEntry) -> str:
    if not re.fullmatch(r"[\w-]+", entry.name, re.ASCII):
        return gettext("a name can have only letters, digits, _ and -.")
    if entry.settings.get("type") == "sse":
        return gettext("Pi has no SSE transport. Use the server's streamable HTTP URL, often /mcp.")
    if entry.settings.keys() & {"oauth", "auth"}:
        return gettext("oauth and auth are not supported. Send a token in a header.")
    if not _has_literal_host(entry.url):
        return gettext(
            "its url must start with http:// or https:// and a host, with no user or variable."
        )
    for name, value in get_object_field(entry.settings, "headers").items():
        if not (_HEADER_NAME.fullmatch(name) and isinstance(value, str) and value.isprintable()):
            return gettext("the header {name} is not valid.").format(name=name)
        if name.lower() in ("host", "content-length", "transfer-encoding"):
            return gettext("the panel sets the header {name} itself.").format(name=name)
        if value.startswith("!"):
            template = gettext("the header {name} runs a command. Use {variable} instead.")
            return template.format(name=name, variable="${NAME}")
    return ""


def _has_literal_host(url: str) -> bool:
    """The user must be able to read from the URL which host gets the requests."""
    if not re.match(r"https?://[\w.:\[\]-]+([/?]|$)", url, re.ASCII) or not url.isprintable():
        return False
    try:
        return bool(URL(url).host and URL(url).port)
    except ValueError:
        return False


def _read_server_configs(root: Path, config_file: Path, problems: list[str]) -> Json:
    """Also accepts VS Code's format: the key `servers`, comments and ${workspaceFolder}."""
    import pyjson5

    with config_file.open("rb") as file:
        decoded = decode_text(file.read(MAX_CONFIG_BYTES))
    path = config_file.relative_to(root)
    if decoded and decoded.is_uncertain:
        template = gettext("The encoding of {path} is uncertain. Save it as UTF-8.")
        problems.append(template.format(path=path))
        return {}
    try:
        text = json.dumps(pyjson5.decode(decoded.text if decoded else ""))
    except pyjson5.Json5Exception:
        text = ""
    settings = parse_record(
        text.replace("${workspaceFolder}", json.dumps(str(root))[1:-1]).encode()
    )
    if settings is None:
        problems.append(gettext("{path} is not valid JSON. Correct it.").format(path=path))
        return {}
    if not settings.keys() & {"servers", "mcpServers"}:
        template = gettext("{path} has no key mcpServers or servers. List the servers under one.")
        problems.append(template.format(path=path))
    return get_object_field(settings, "servers") | get_object_field(settings, "mcpServers")

"""Resolves the variables of MCP entries from the secret store, where the user has granted them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from runtime_manager.broker.mcp_servers import HttpMcpServer
from runtime_manager.common.records import Json
from runtime_manager.pi.launch import Resources
from runtime_manager.secrets.store import get_secret
from workbench.models import Project
from workbench.projects.mcp_config import McpEntry, encode_url_value

# An entry can name no other secret of the store, such as the mail password.
SECRET_PREFIX = "mcp-variable:"
_HTTP_SETTINGS_FOR_PI = ("description", "timeout", "protocol", "toolExposure")


@dataclass(frozen=True)
class SecretUse:
    """One variable of one entry."""

    entry: McpEntry
    name: str
    is_required: bool
    is_stored: bool
    granted_value: str = field(repr=False)
    """Blank unless the secret is stored and the entry has a grant."""

    @property
    def is_granted(self) -> bool:
        return bool(self.granted_value)

    @property
    def blocks_server(self) -> bool:
        return self.is_required and not self.is_granted


def list_secret_uses(project: Project, entries: Sequence[McpEntry]) -> list[SecretUse]:
    variables = [(entry, *variable) for entry in entries for variable in entry.variables.items()]
    if not variables:
        return []
    grants = set(project.secret_grants.values_list("entry_digest", "name"))
    uses = []
    for entry, name, is_required in variables:
        value = get_secret(SECRET_PREFIX + name)
        granted_value = value if (entry.digest, name) in grants else ""
        uses.append(SecretUse(entry, name, is_required, bool(value), granted_value))
    return uses


def resolve_mcp_servers(project: Project, entries: Sequence[McpEntry]) -> Resources:
    """Omits an entry that lacks a required secret."""
    servers: Json = {}
    http_servers: list[HttpMcpServer] = []
    all_secrets: list[str] = []
    for entry in entries:
        uses = list_secret_uses(project, [entry])
        if any(use.blocks_server for use in uses):
            continue
        values = {use.name: use.granted_value for use in uses if use.is_granted}
        settings = _substitute_values(entry, values)
        secrets = (*values.values(), *map(encode_url_value, values.values()))
        all_secrets += secrets
        if entry.url:
            server = HttpMcpServer(entry.name, settings["url"], settings["headers"], secrets)
            http_servers.append(server)
            options = {name: settings[name] for name in _HTTP_SETTINGS_FOR_PI if name in settings}
            settings = options | server.build_pi_entry()
        else:
            settings.pop("url", None)  # Pi would prefer it to the command.
        # With direct exposure, each tool's approval shows that tool's own arguments.
        servers[entry.name] = settings | {"exposure": "direct"}
    return Resources(servers=servers, http_servers=tuple(http_servers), secrets=tuple(all_secrets))


def _substitute_values(entry: McpEntry, values: dict[str, str]) -> Json:
    return entry.substitute(lambda name, default: values.get(name, default or ""))

"""The definition of an HTTP MCP server, for the broker and for Pi's `mcp.json`."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from runtime_manager.broker.credentials import PLACEHOLDER_KEY
from runtime_manager.common.records import Json

# relay.mjs routes this origin to the broker.
MCP_ORIGIN = "https://mcp.pilothouse.invalid"


@dataclass(frozen=True)
class HttpMcpServer:
    name: str
    url: str = field(repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The names are in lower case."""
    secrets: tuple[str, ...] = field(default=(), repr=False)
    """The values to mask in responses."""

    def build_pi_entry(self) -> Json:
        # Without an Authorization header, Pi would start OAuth.
        return {
            "url": f"{MCP_ORIGIN}/{self.name}",
            "headers": {"Authorization": f"Bearer {PLACEHOLDER_KEY}"},
        }

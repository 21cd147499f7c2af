"""The command, environment and configuration files of a Pi process."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from runtime_manager.broker.mcp_servers import HttpMcpServer
from runtime_manager.broker.providers import CONTEXT_MARGIN_TOKENS, Provider, build_models_file
from runtime_manager.common.config import get_config
from runtime_manager.common.records import Json, encode_record

PI_PACKAGE_NAME = "@earendil-works/pi-coding-agent"
RELAY_FILE = Path(__file__).with_name("relay.mjs")
HANDSHAKE_COMMAND = "pilothouse-relay"
NOTICE_COMMAND = "pilothouse-notice"
PARTIAL_REPLY_COMMAND = "pilothouse-partial-reply"
# Pi disables Cloudflare's providers without these. The real ids are in the channel's address.
PROVIDER_ENVIRONMENT = {"CLOUDFLARE_ACCOUNT_ID": "unused", "CLOUDFLARE_GATEWAY_ID": "unused"}
DEFAULT_MAX_RETRIES = 3
MAX_RETRY_DELAY_SECONDS = 15
# Below this context, Pi's default reserves would leave little for the conversation.
SMALL_CONTEXT_TOKENS = 65_536


@dataclass(frozen=True)
class Runtime:
    """One installed version of Pi, with the programs that it needs."""

    version: str
    directory: Path
    toolchain: Path
    node: Path

    @property
    def package_directory(self) -> Path:
        return self.directory / "node_modules" / PI_PACKAGE_NAME

    @property
    def sdk_url(self) -> str:
        return (self.package_directory / "dist/bundle/index.js").as_uri()

    @property
    def compile_cache_directory(self) -> Path:
        return self.directory / "compile-cache"


@dataclass(frozen=True)
class Tool:
    """A tool that the relay registers. `like` is a key of its `definitionFactories`."""

    name: str
    like: str
    description: str = ""


BUILT_IN_TOOLS = tuple(
    Tool(name, name) for name in ("read", "grep", "find", "ls", "edit", "write", "bash")
)


@dataclass(frozen=True)
class Resources:
    """The resources that Pi loads. Its own discovery is disabled."""

    instructions: tuple[Path, ...] = ()
    skills: tuple[Path, ...] = ()
    prompts: tuple[Path, ...] = ()
    extensions: tuple[Path, ...] = ()
    servers: Json = field(default_factory=dict, repr=False)
    """The entries of Pi's `mcp.json`."""
    http_servers: tuple[HttpMcpServer, ...] = ()
    secrets: tuple[str, ...] = field(default=(), repr=False)
    """The values that MCP servers receive, to mask in tool results."""
    global_paths: tuple[Path, ...] = ()
    """The resources outside the project. They are mounted read-only for Pi and for tools."""
    version: str = ""
    """Changes with the resources' content, which Pi reads only at startup."""

    def build_arguments(self) -> list[str]:
        options = {
            "--append-system-prompt": self.instructions,
            "--skill": self.skills,
            "--prompt-template": self.prompts,
            "--extension": self.extensions,
        }
        arguments = [
            argument
            for option, paths in options.items()
            for path in paths
            for argument in (option, str(path))
        ]
        return [*arguments, *(["--extension", "builtin:mcp"] if self.servers else ["--no-mcp"])]


@dataclass(frozen=True)
class PiLaunchConfig:
    runtime: Runtime
    project_directory: Path
    history_file: Path
    providers: Sequence[Provider]
    tools: Sequence[Tool] = BUILT_IN_TOOLS
    system_prompt: str = ""
    """If set, it replaces Pi's own system prompt."""
    instructions: Sequence[str] = ()
    resources: Resources = field(default_factory=Resources)
    extra_search_path: Sequence[str] = ()
    retry: bool = True

    def build_command(self, home_directory: Path) -> list[str]:
        return [
            str(self.runtime.node),
            "--max-semi-space-size=1",  # A third less memory, at no cost in speed.
            "--disable-sigusr1",  # That signal would open a debugger.
            str(self.runtime.package_directory / "dist/bundle/cli.js"),
            *("--mode", "rpc", "--no-approve", "--no-extensions", "--no-skills"),
            *("--no-prompt-templates", "--no-context-files", "--no-themes"),
            # Never add --tools: if the relay failed to load, Pi's tools would run without approval.
            *("--no-builtin-tools", "--extension", str(RELAY_FILE)),
            # Without --session-dir, a project's settings could move the history.
            *("--session", str(self.history_file), "--session-dir", str(self.history_file.parent)),
            # Passed as files, because Pi treats a text that is a valid path as a file name.
            *(("--system-prompt", str(home_directory / "role.md")) if self.system_prompt else ()),
            *(
                ("--append-system-prompt", str(home_directory / "layers.md"))
                if self.instructions
                else ()
            ),
            *self.resources.build_arguments(),
        ]

    def build_environment(self, home_directory: Path, socket_path: Path) -> dict[str, str]:
        relay_config = {
            "sdkUrl": self.runtime.sdk_url,
            "channelsPath": str(home_directory / "channels.json"),
            "socketPath": str(socket_path),
            "tools": [asdict(tool) for tool in self.tools],
        }
        return {
            "HOME": str(home_directory),
            "TMPDIR": str(home_directory),
            "PATH": ":".join(
                [f"{self.runtime.toolchain}/bin", *self.extra_search_path, "/usr/bin", "/bin"]
            ),
            "LANG": "C.UTF-8",
            "MALLOC_ARENA_MAX": "1",  # Otherwise each V8 thread retains its freed memory.
            "NODE_COMPILE_CACHE": str(self.runtime.compile_cache_directory),
            "PI_CODING_AGENT_DIR": str(home_directory / "agent"),
            "PI_OFFLINE": "1",
            "PI_PACKAGE_DIR": str(
                self.runtime.package_directory
            ),  # Avoids a lookup for each prompt.
            "PILOTHOUSE_RELAY": json.dumps(relay_config),
            **PROVIDER_ENVIRONMENT,
        }

    def write_agent_directory(self, home_directory: Path) -> None:
        (home_directory / "role.md").write_text(self.system_prompt)
        (home_directory / "layers.md").write_text("\n\n".join(self.instructions))
        channels = {
            provider.pi_name: {
                "name": provider.name,
                "freeModels": [model.id for model in provider.models if model.is_free],
            }
            for provider in self.providers
        }
        (home_directory / "channels.json").write_bytes(encode_record(channels))
        agent_directory = home_directory / "agent"
        agent_directory.mkdir(exist_ok=True)
        (agent_directory / "models.json").write_bytes(
            encode_record(build_models_file(self.providers))
        )
        (agent_directory / "mcp.json").write_bytes(
            encode_record({"mcpServers": self.resources.servers})
        )
        (agent_directory / "settings.json").write_bytes(encode_record(self._build_settings()))

    def _build_settings(self) -> Json:
        reserves = {
            f"{provider.pi_name}/{model.id}": _build_reserves(model.context_window)
            for provider in self.providers
            for model in provider.models
            if model.context_window < SMALL_CONTEXT_TOKENS
        }
        # An upper bound: the panel ends the retries earlier unless the failure is an outage.
        outage_retries = int(get_config().provider_retry_seconds // MAX_RETRY_DELAY_SECONDS)
        return {
            "cacheWarming": "off",  # It would make paid requests between runs.
            "transport": "sse",  # Only `fetch` goes through the broker.
            "httpIdleTimeoutMs": 0,  # The broker enforces and diagnoses the timeout.
            "steeringMode": "all",
            "retry": {
                "enabled": self.retry,
                "maxRetries": DEFAULT_MAX_RETRIES + outage_retries,
                "maxAgentDelayMs": MAX_RETRY_DELAY_SECONDS * 1000,
            },
            "compaction": {"modelOverrides": reserves},
        }


def _build_reserves(context: int) -> Json:
    """Compaction must start while a reply still fits beside Pi's margin."""
    reserve = max(context // 4, CONTEXT_MARGIN_TOKENS + context // 8)
    return {"reserveTokens": reserve, "keepRecentTokens": max(0, context - reserve) // 3}

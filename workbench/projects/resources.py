"""Discovers a project's agent resources. Each kind is disabled until the user enables it."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import lru_cache
from pathlib import Path

from django.utils.translation import gettext_lazy

from runtime_manager.common.records import get_string_field
from runtime_manager.pi.launch import Resources
from workbench.models import Project
from workbench.projects.mcp_config import McpEntry, read_mcp_entries
from workbench.projects.mcp_secrets import resolve_mcp_servers

MAX_FILES = 20_000
MAX_CACHED_DIGESTS = 100_000
_SCRIPT_SUFFIXES = (".ts", ".js", ".mjs")


class ResourceKind(StrEnum):
    CONTEXT = "context"
    SKILLS = "skills"
    PROMPTS = "prompts"
    EXTENSIONS = "extensions"
    MCP = "mcp"


RESOURCE_LABELS = {
    ResourceKind.CONTEXT: (gettext_lazy("Context files"), gettext_lazy("AGENTS.md or CLAUDE.md")),
    ResourceKind.SKILLS: (gettext_lazy("Skills"), gettext_lazy(".pi/skills or .agents/skills")),
    ResourceKind.PROMPTS: (gettext_lazy("Prompt templates"), ".pi/prompts"),
    ResourceKind.EXTENSIONS: (gettext_lazy("Extensions"), ".pi/extensions"),
    ResourceKind.MCP: (gettext_lazy("MCP servers"), gettext_lazy(".pi/mcp.json or .mcp.json")),
}


@dataclass(frozen=True)
class DiscoveredResources:
    kind: ResourceKind
    paths: list[Path]
    """The paths that are passed to Pi."""
    names: list[str]
    files: list[Path]
    """The files that `digest` covers."""
    servers: list[McpEntry] = field(default_factory=list)
    problem: str = ""

    @property
    def is_code(self) -> bool:
        return self.kind in (ResourceKind.EXTENSIONS, ResourceKind.MCP)

    @property
    def label(self) -> str:
        return str(RESOURCE_LABELS[self.kind][0])

    @property
    def has_http_servers(self) -> bool:
        return any(entry.url for entry in self.servers)

    @property
    def digest(self) -> str:
        # The HTTP entries as they were parsed, so that trust covers exactly the URLs in use.
        http_digests = "".join(entry.digest for entry in self.servers if entry.url)
        return compute_digest(self.files, http_digests)

    @property
    def consent(self) -> str:
        """The value that `Project.resources` stores when this kind is enabled."""
        return self.digest if self.is_code else "on"


def compute_digest(files: list[Path], prefix: str = "") -> str:
    digest = hashlib.sha256(prefix.encode())
    for file in files:
        try:
            content = compute_file_digest(str(file))
        except OSError:
            content = b"unreadable"
        digest.update(os.fsencode(file) + b"\0" + content)
    return digest.hexdigest()


def compute_file_digest(path: str) -> bytes:
    status = os.stat(path)
    return _hash_file(path, status.st_ino, status.st_ctime_ns, status.st_size)


@lru_cache(maxsize=MAX_CACHED_DIGESTS)
def _hash_file(path: str, *_version: int) -> bytes:
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()


def walk_files(path: Path) -> Iterator[Path]:
    """Follows symlinks, as Pi does, and visits each directory once."""
    visited: set[str] = set()
    yield from [path] if path.is_file() else []
    for parent, directories, names in os.walk(path, followlinks=True):
        if (real_path := os.path.realpath(parent)) in visited or len(visited) > MAX_FILES:
            directories.clear()
            continue
        visited.add(real_path)
        directories.sort()
        yield from filter(Path.is_file, (Path(parent, name) for name in sorted(names)))


def list_extensions(directory: Path) -> list[Path]:
    def is_extension(path: Path) -> bool:
        entries = ("package.json", *(f"index{suffix}" for suffix in _SCRIPT_SUFFIXES))
        return path.suffix in _SCRIPT_SUFFIXES or any((path / entry).is_file() for entry in entries)

    return sorted(filter(is_extension, directory.glob("*")))


def discover_resources(root: Path, kind: ResourceKind) -> DiscoveredResources:
    def glob_in_root(*patterns: str) -> list[Path]:
        matches = (path for pattern in patterns for path in sorted(root.glob(pattern)))
        return [
            path for path in matches if os.path.exists(path) and path.resolve().is_relative_to(root)
        ]

    match kind:
        case ResourceKind.CONTEXT:
            paths = glob_in_root("AGENTS.override.md", "AGENTS.[mM][dD]", "CLAUDE.[mM][dD]")[:1]
            paths += glob_in_root(".pi/APPEND_SYSTEM.md")
        case ResourceKind.SKILLS:
            paths = glob_in_root(
                ".pi/skills/*.md", ".pi/skills/**/SKILL.md", ".agents/skills/**/SKILL.md"
            )
        case ResourceKind.PROMPTS:
            paths = glob_in_root(".pi/prompts/*.md")
        case ResourceKind.EXTENSIONS:
            directories = glob_in_root(".pi/extensions")
            paths = [path for directory in directories for path in list_extensions(directory)]
            files = [file for directory in directories for file in walk_files(directory)]
            return DiscoveredResources(kind, paths, [path.name for path in paths], files)
        case ResourceKind.MCP:
            return _discover_mcp_servers(
                root, [path for path in glob_in_root(".mcp.json", ".pi/mcp.json") if path.is_file()]
            )
    paths = list(dict.fromkeys(path for path in paths if path.is_file()))
    return DiscoveredResources(kind, paths, [str(path.relative_to(root)) for path in paths], paths)


def _discover_mcp_servers(root: Path, config_files: list[Path]) -> DiscoveredResources:
    entries, problems = read_mcp_entries(root, config_files)
    argument_paths = [
        Path(root, get_string_field(entry.settings, "cwd"), argument)
        for entry in entries
        if not entry.url
        for argument in entry.argv
    ]
    files = [path for path in argument_paths if os.path.isfile(path) and path.is_relative_to(root)]
    names = [f"{entry.name}: {entry.description}" for entry in entries]
    return DiscoveredResources(
        ResourceKind.MCP, config_files, names, config_files + files, entries, " ".join(problems)
    )


def list_offered_resources(project: Project) -> list[DiscoveredResources]:
    """The kinds that the project has, and that the user has neither enabled nor dismissed."""
    decided_kinds = {*project.resources, *project.dismissed_resources}
    kinds = (kind for kind in ResourceKind if kind not in decided_kinds)
    discovered = (discover_resources(project.directory, kind) for kind in kinds)
    return [resources for resources in discovered if resources.names]


def get_trusted_resources(project: Project) -> tuple[Resources, tuple[str, ...]]:
    """Return the trusted resources, and the labels of the kinds whose code has changed since."""
    enabled = [
        discover_resources(project.directory, kind)
        for kind in ResourceKind
        if kind in project.resources
    ]
    trusted = {
        discovered.kind: discovered
        for discovered in enabled
        if discovered.consent == project.resources[discovered.kind]
    }

    def get_paths(kind: ResourceKind) -> tuple[Path, ...]:
        return tuple(trusted[kind].paths) if kind in trusted else ()

    entries = trusted[ResourceKind.MCP].servers if ResourceKind.MCP in trusted else []
    resources = replace(
        resolve_mcp_servers(project, entries),
        instructions=get_paths(ResourceKind.CONTEXT),
        skills=get_paths(ResourceKind.SKILLS),
        prompts=get_paths(ResourceKind.PROMPTS),
        extensions=get_paths(ResourceKind.EXTENSIONS),
        version="".join(discovered.digest for discovered in trusted.values()),
    )
    changed_kinds = [
        discovered.kind
        for discovered in enabled
        if discovered.kind not in trusted and discovered.names
    ]
    return resources, tuple(str(RESOURCE_LABELS[kind][0]) for kind in changed_kinds)

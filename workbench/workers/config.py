"""The configuration of a session's worker. A worker is replaced when its configuration changes."""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from uuid import UUID

from runtime_manager.channels.credentials import get_key_files
from runtime_manager.channels.model_registry import SelectedModel, find_model
from runtime_manager.common.config import get_config
from runtime_manager.common.exceptions import ApplicationError
from runtime_manager.pi.launch import BUILT_IN_TOOLS, PiLaunchConfig, Tool
from runtime_manager.runtime.state import get_active_runtime
from workbench.history.branches import ensure_history
from workbench.history.index import validate_history_file
from workbench.models import Session
from workbench.models.profile_spec import POWERSHELL_TOOL_NAME, QUESTION_TOOL_NAME, ProfileSpec
from workbench.profiles.resolution import ResolvedProfile, resolve_profile
from workbench.projects.session_resources import get_session_resources
from workbench.projects.validation import (
    get_protected_directories,
    list_writable_directories,
    validate_project_directory,
)
from workbench.sandbox.bubblewrap import can_isolate_commands, find_bubblewrap
from workbench.sandbox.proxy import HOST_MACHINE_NAME
from workbench.sandbox.toolchains import get_toolchain_paths, get_user_search_path

UNSANDBOXED_BASH_TOOL = Tool(
    "bash_outside_sandbox",
    like="bash",
    description="Run one command outside the sandbox, if the user approves it. Use it only for "
    "what needs their credentials or files, such as `git push`.",
)
POWERSHELL_TOOL = Tool(POWERSHELL_TOOL_NAME, like="powershell")
QUESTION_TOOL = Tool(
    QUESTION_TOOL_NAME,
    like="question",
    description="Ask the user a question with options, and wait for the answer. They can also "
    "type their own. Use it for a decision that is theirs, not for permission to use a tool.",
)
SERVER_NOTE = (
    "The user cannot open a port of the sandbox: check a server yourself, and give them the "
    "command that starts it."
)
UNCONFINED_NOTE = (
    "There is no sandbox: commands have the user's full rights, and a server that you start "
    "listens on their machine."
)
SANDBOX_NOTE = (
    "Commands run in a sandbox with the project, a private home and /tmp. A new Git hook "
    "is shown to the user for approval. HTTP and HTTPS go through a proxy that asks the user about "
    f"each new host. localhost is the sandbox, and {HOST_MACHINE_NAME} is the user's machine. "
    "A server started with & keeps running between commands. Tool output shows each secret "
    "value as a [secret:NAME:id] placeholder; files and programs have the real value."
)


@dataclass(frozen=True)
class WorkerConfig:
    session_id: UUID
    launch: PiLaunchConfig
    key_files: frozenset[Path]
    bubblewrap: Path | None
    home_directory: Path
    extra_directories: tuple[tuple[Path, bool], ...]
    """Additional directories that are mounted for commands, as (path, is_writable)."""
    pi_readable_paths: tuple[Path, ...]
    """Paths that are mounted for Pi in addition to the project and its runtime."""
    untrusted_resource_labels: tuple[str, ...]
    profile: ResolvedProfile
    # These can change without replacing the worker.
    thinking_level: str = field(compare=False)
    selected_model: SelectedModel = field(compare=False)
    can_isolate: bool = field(default=False, compare=False)
    """Whether a command that only inspects can get read-only mounts."""


def build_worker_config(session: Session) -> WorkerConfig:
    """Raises ApplicationError if `session` cannot run with the current settings."""
    validate_project_directory(session.project.directory)
    selected_model = find_model(session.model)
    ensure_history(session)
    validate_history_file(session)
    resources, untrusted_labels = get_session_resources(session)
    bubblewrap = None
    with suppress(ApplicationError):
        bubblewrap = find_bubblewrap()
    profile = resolve_profile(session)
    spec = profile.spec
    rows = session.project.folders.order_by("pk").values_list("path", "writable")
    listed_directories = [(Path(path), is_writable) for path, is_writable in rows]
    extra_directories = tuple(row for row in listed_directories if row[0].resolve() == row[0])
    tools = _list_tools(spec, is_sandboxed=bubblewrap is not None)
    instructions = [text for text in (*spec.instructions, session.instructions) if text.strip()]
    if not session.embedded:
        instructions += _describe_access(tools, extra_directories, bubblewrap is not None)
    launch_config = PiLaunchConfig(
        get_active_runtime(),
        session.project.directory,
        session.history_file,
        [selected_model.provider],
        tools,
        system_prompt="" if spec.coding_prompt else instructions.pop(0),
        instructions=instructions,
        resources=replace(
            resources,
            skills=resources.skills + profile.skills,
            extensions=resources.extensions + profile.extensions,
        ),
        extra_search_path=get_user_search_path() if resources.servers else (),
    )
    toolchain_paths: set[Path] = set()
    if resources.servers:
        toolchain_paths = get_toolchain_paths(
            list_writable_directories(), get_protected_directories()
        )
    return WorkerConfig(
        session.pk,
        launch_config,
        get_key_files(),
        bubblewrap,
        get_config().data_dir / "homes" / str(session.project_id),
        extra_directories,
        tuple(sorted(toolchain_paths)),
        untrusted_labels,
        profile,
        session.thinking,
        selected_model,
        can_isolate=bubblewrap is not None and can_isolate_commands(),
    )


def _list_tools(spec: ProfileSpec, is_sandboxed: bool) -> list[Tool]:
    tools = [tool for tool in (*BUILT_IN_TOOLS, QUESTION_TOOL) if tool.name in spec.tools]
    search_path = os.pathsep.join(get_user_search_path())
    if POWERSHELL_TOOL.name in spec.tools and shutil.which("pwsh", path=search_path):
        tools.append(POWERSHELL_TOOL)
    tools += [Tool(name, "program", tool.model_description) for name, tool in spec.commands.items()]
    return [*tools, UNSANDBOXED_BASH_TOOL] if is_sandboxed and "bash" in spec.tools else tools


def _describe_access(
    tools: Sequence[Tool], extra_directories: Sequence[tuple[Path, bool]], is_sandboxed: bool
) -> list[str]:
    """The paragraphs of the system prompt that say what `tools` can read and write."""
    definition_names = {tool.like for tool in tools} - {"program", QUESTION_TOOL.like}
    has_shell = bool(definition_names & {"bash", POWERSHELL_TOOL.like})
    if not definition_names:
        return []
    if not is_sandboxed:
        return ["File tools stay inside the project.", *([UNCONFINED_NOTE] if has_shell else [])]
    paths = ["the project", "/tmp", "installed toolchains (read-only)"]
    paths += [
        f"{path}{'' if is_writable else ' (read-only)'}" for path, is_writable in extra_directories
    ]
    access_note = f"You have access to {', '.join(paths)}. The user's other files are hidden."
    return [access_note, *([f"{SANDBOX_NOTE} {SERVER_NOTE}"] if has_shell else [])]

"""What the model is told and offered. Unlike `WorkerConfig`, it changes without a new worker."""

from dataclasses import dataclass

from django.utils import timezone

from runtime_manager.permissions import is_owner_label
from workbench.models import Mode, Prompt, Rule, Session
from workbench.models.profile_spec import POWERSHELL_TOOL_NAME, QUESTION_TOOL_NAME
from workbench.projects.current_branch import read_current_branch
from workbench.runs.approvals import list_rules
from workbench.workers.config import UNSANDBOXED_BASH_TOOL, WorkerConfig

_WRITE_TOOL_NAMES = {"edit", "write"}
_SHELL_TOOL_NAMES = {"bash", POWERSHELL_TOOL_NAME, UNSANDBOXED_BASH_TOOL.name}
_READ_ONLY_TEXT = "You can change nothing. Say what you would do; the user can switch the mode."
_INSPECTION_TEXT = (
    "A bash line that only inspects (ls, grep, sed -n, git log and the like) runs without "
    "approval, with the project read-only and no network."
)


@dataclass(frozen=True)
class ModelEnvironment:
    """Field names are the relay's wire format."""

    text: str
    """A section of the system prompt. Each change can cost a prompt cache miss."""
    hidden_tools: tuple[str, ...]
    """These are not declared to the model. A call of one still reaches the panel's policy."""
    hides_extension_tools: bool


def load_model_environment(prompt: Prompt, config: WorkerConfig, mode: str) -> ModelEnvironment:
    assert prompt.run
    session, spec = prompt.run.session, config.profile.spec
    tool_names = {tool.name for tool in config.launch.tools if tool.like != "program"}
    allows_inspection = (
        "bash" in tool_names and config.can_isolate and _allows_inspection(session, mode)
    )
    hidden_tools: set[str] = set()
    if mode == Mode.READ_ONLY:
        hidden_tools |= tool_names & (_WRITE_TOOL_NAMES | _SHELL_TOOL_NAMES)
        hidden_tools -= {"bash"} if allows_inspection else set()
        hidden_tools |= {name for name, command in spec.commands.items() if not command.read}
    if not can_ask_questions(prompt):
        hidden_tools |= tool_names & {QUESTION_TOOL_NAME}

    lines = [f"Date: {timezone.now():%A, %Y-%m-%d} (UTC)"]
    is_coding = spec.coding_prompt and bool(tool_names) and not session.embedded
    if is_coding and (branch := read_current_branch(config.launch.project_directory)):
        lines.append(f"Git branch: {branch}")
    if is_coding or tool_names & (_WRITE_TOOL_NAMES | _SHELL_TOOL_NAMES):
        sentences = _describe_mode(mode, tool_names, is_sandboxed=config.bubblewrap is not None)
        sentences += [_INSPECTION_TEXT] if allows_inspection else []
        lines.append(" ".join([f"Mode: {mode}.", *sentences]))
    return ModelEnvironment("\n".join(lines), tuple(sorted(hidden_tools)), mode == Mode.READ_ONLY)


def reload_model_environment(prompt: Prompt, config: WorkerConfig) -> ModelEnvironment:
    mode = Session.objects.values_list("mode", flat=True).get(pk=prompt.session_id)
    return load_model_environment(prompt, config, mode)


def can_ask_questions(prompt: Prompt) -> bool:
    """A program that sent `prompt` may not answer dialogs, and would then wait forever."""
    assert prompt.run
    return is_owner_label(prompt.sent_by) and not prompt.run.session.embedded


def _allows_inspection(session: Session, mode: str) -> bool:
    if mode in (Mode.AUTO_EDIT, Mode.AUTO):  # In `auto`, every command has a writable project.
        return mode == Mode.AUTO_EDIT
    return list_rules(session.project_id, session.pk).filter(kind=Rule.INSPECT_KIND).exists()


def _describe_mode(mode: str, tool_names: set[str], is_sandboxed: bool) -> list[str]:
    if mode == Mode.READ_ONLY:
        return [_READ_ONLY_TEXT]
    sentences = []
    if tool_names & _WRITE_TOOL_NAMES:
        sentences.append(
            "The user approves each edit that no rule allows."
            if mode == Mode.ASK
            else "Edits need no approval."
        )
    if tool_names & _SHELL_TOOL_NAMES:
        if not is_sandboxed:
            sentences.append("The user approves each command.")
        elif mode == Mode.AUTO:
            sentences.append("Sandboxed commands need no approval.")
        else:
            sentences.append("The user approves each command that no rule allows.")
    return sentences

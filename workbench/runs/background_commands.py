"""Stores a session's background commands, so that their end is reported even after a crash."""

from collections.abc import Sequence
from uuid import UUID

from django.utils.translation import gettext, gettext_noop

from workbench.models import Session
from workbench.policy.secret_index import mask_project_texts
from workbench.shell.end_reasons import EndReason
from workbench.transcript.events import EndedCommand

MAX_COMMAND_LENGTH = 200
MAX_ENDED_COMMANDS = 10
MODEL_NOTICE = "[The background command `{command}` was ended, because {reason}.]"
# Each completes "It was ended, because …", for the user and for the model.
REASON_TEXTS = {
    EndReason.USER: gettext_noop("the user chose End it"),
    EndReason.WORKER_CLOSED: gettext_noop("the session's worker was closed"),
    EndReason.ARCHIVED: gettext_noop("the session was archived"),
    EndReason.UNDO: gettext_noop("changes were undone"),
    EndReason.SETTINGS: gettext_noop("the sandbox's settings changed"),
    EndReason.GIT_FILES: gettext_noop("Git's settings or hooks changed"),
    EndReason.SANDBOX_LIMIT: gettext_noop(
        "more than PILOTHOUSE_MAX_IDLE_SANDBOXES idle sessions had background commands"
    ),
    EndReason.OUTPUT_LIMIT: gettext_noop("its output exceeded PILOTHOUSE_COMMAND_OUTPUT_MB"),
    EndReason.MEMORY_LIMIT: gettext_noop(
        "the session's commands exceeded PILOTHOUSE_COMMAND_MEMORY_MB"
    ),
    EndReason.PROCESS_LIMIT: gettext_noop(
        "the session's commands exceeded PILOTHOUSE_COMMAND_PROCESSES"
    ),
    EndReason.SHELL_KILLED: gettext_noop("its shell was killed"),
    EndReason.PANEL_STOPPED: gettext_noop("the panel stopped"),
}


def save_background_commands(
    session_id: UUID,
    running_commands: Sequence[str],
    changed_command: str,
    reason: EndReason | None,
) -> None:
    """`reason` is set if the panel has ended `changed_command`."""
    session = Session.objects.select_related("project").get(pk=session_id)
    texts = mask_project_texts(session.project.directory, [changed_command, *running_commands])
    changed_command, *running_texts = (text[:MAX_COMMAND_LENGTH] for text in texts)
    if reason:
        _add_ended_command(session, changed_command, reason)
    Session.objects.filter(pk=session_id).update(
        running_commands=running_texts, ended_commands=session.ended_commands
    )


def recover_background_commands() -> None:
    """Call it at startup. No command outlives the panel."""
    for session in Session.objects.exclude(running_commands=[]):
        for command in session.running_commands:
            _add_ended_command(session, command, EndReason.PANEL_STOPPED)
        session.running_commands = []
        session.save(update_fields=["running_commands", "ended_commands"])


def list_ended_commands(session: Session) -> tuple[EndedCommand, ...]:
    """Those that the user has not ended personally."""
    return tuple(
        EndedCommand(entry["command"], gettext(REASON_TEXTS[entry["reason"]]))
        for entry in session.ended_commands
        if entry["reason"] != EndReason.USER
    )


def take_model_notice(session_id: UUID, is_new_run: bool) -> str:
    """Describe the ends that the model has not been told of, and mark them as reported.

    A new run removes the entries that an earlier run has reported.
    """
    rows = Session.objects.filter(pk=session_id)
    entries = rows.values_list("ended_commands", flat=True).first() or []
    new_entries = [entry for entry in entries if not entry["is_reported"]]
    kept_entries = [
        entry | {"is_reported": True} for entry in (new_entries if is_new_run else entries)
    ]
    if kept_entries != entries:
        rows.update(ended_commands=kept_entries)
    return "\n".join(
        MODEL_NOTICE.format(command=entry["command"], reason=REASON_TEXTS[entry["reason"]])
        for entry in new_entries
    )


def _add_ended_command(session: Session, command: str, reason: EndReason) -> None:
    entry = {"command": command, "reason": reason.value, "is_reported": False}
    session.ended_commands = [*session.ended_commands, entry][-MAX_ENDED_COMMANDS:]

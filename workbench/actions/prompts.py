"""Submitting and recalling prompts, and stopping and continuing runs."""

import secrets
from collections.abc import Sequence
from contextlib import suppress

from django.db import OperationalError, transaction

from runtime_manager.channels.model_registry import find_model
from runtime_manager.common.exceptions import ConflictError, InvalidInputError
from runtime_manager.database_durability import sync_on_commit
from runtime_manager.database_locks import lock_row
from runtime_manager.permissions import (
    Actor,
    Permission,
    require_permission,
    require_session_mode_permission,
)
from workbench.event_bus import commands
from workbench.event_bus.bus import event_bus
from workbench.history.branches import get_entry
from workbench.models import Attachment, Prompt, Run, Session, Status
from workbench.projects.validation import validate_project_directory
from workbench.runs.attachments import Upload, add_attachment, attach_to_prompt
from workbench.runs.lifecycle import build_title, get_active_run, is_prompt_persisted, start_run
from workbench.runs.message_copies import copy_user_message

Kind = Prompt.Kind

# This fits in one WebSocket message even at three bytes per character.
MAX_PROMPT_LENGTH = 200_000
MAX_QUEUED_PROMPTS = 50
CONTINUE_PROMPT = (
    "Continue where you left off. The last run was cut short, "
    "so check the state of anything that you had started before you repeat it."
)
_PENDING_STATES = (Prompt.State.QUEUED, Prompt.State.HELD)
_COMPOSER_PREFIXES = {Kind.COMMAND: "!", Kind.COMPACT: "/compact "}


def parse_composer_input(text: str, default_kind: Prompt.Kind) -> tuple[Prompt.Kind, str]:
    """Only for `text` that the user entered, because the prefix "!" runs a shell command."""
    for kind, prefix in _COMPOSER_PREFIXES.items():
        if f"{text} ".startswith(prefix) and not text.startswith("!["):
            return kind, text[len(prefix) :].strip()
    return default_kind, text


def format_composer_input(text: str, kind: str = Kind.MESSAGE) -> str:
    """The inverse of `parse_composer_input`. A leading space keeps a message from running."""
    if prefix := _COMPOSER_PREFIXES.get(Kind(kind)):
        # "![" starts a Markdown image, so the command "[ -f x ]" needs a space after the prefix.
        return f"{prefix} {text}" if f"{prefix}{text}".startswith("![") else prefix + text
    return text if parse_composer_input(text, Kind.MESSAGE)[0] == Kind.MESSAGE else f" {text}"


def submit_prompt(
    actor: Actor,
    session: Session,
    sender_id: str,
    text: str,
    kind: Prompt.Kind = Kind.MESSAGE,
    attachments: Sequence[int] = (),
    replaces: int | None = None,
    supersedes: str = "",
) -> Prompt:
    """Store a prompt, to run now or after the active run. `sender_id` is an idempotency key.

    `supersedes` is the id of a held prompt, which leaves the queue in the same transaction.
    """
    require_permission(actor, Permission.PROMPT)
    require_session_mode_permission(actor, session.mode, session.creator_token_id)
    return _store_prompt(
        session, actor.label, sender_id, text, kind, attachments, replaces, supersedes
    )


def _store_prompt(
    session: Session,
    sent_by: str,
    sender_id: str,
    text: str,
    kind: Prompt.Kind,
    attachments: Sequence[int],
    replaces: int | None,
    supersedes: str,
) -> Prompt:
    text = text.encode(errors="replace").decode()
    _validate_sender_id(sender_id)
    _validate_prompt(text, kind, attachments, replaces)
    with transaction.atomic():
        lock_row(session)
        if existing_prompt := session.prompts.filter(sender_id=sender_id).first():
            sync_on_commit()  # The request that stored it may not have synced yet.
            return existing_prompt
        validate_project_directory(session.project.directory)
        find_model(session.model)
        if supersedes:
            _remove_from_queue(session, supersedes)
        prompt = Prompt(session=session, sender_id=sender_id, text=text, kind=kind, sent_by=sent_by)
        if replaces:
            prompt.replaces = get_entry(session, replaces, "user").seq
        if not session.title:
            title = build_title(format_composer_input(text, kind)) or "Attachments"
            Session.objects.filter(pk=session.pk, title="").update(title=title)
        if not get_active_run(session.pk):
            start_run(prompt)
        elif replaces:
            raise ConflictError(
                "edit_during_run",
                "An earlier message cannot be changed during a run. Stop the run first.",
            )
        elif session.prompts.filter(state=Prompt.State.QUEUED).count() < MAX_QUEUED_PROMPTS:
            prompt.save()
        else:
            raise ConflictError(
                "queue_full",
                "{max_count} messages are queued already. Wait for them to run.",
                max_count=MAX_QUEUED_PROMPTS,
            )
        attach_to_prompt(prompt, attachments)
        event_bus.send_on_commit(commands.ProcessRunQueue(session.pk))
        sync_on_commit()  # Registered last, so that it delays the acknowledgement but not the run.
    return prompt


def _validate_sender_id(sender_id: str) -> None:
    if not 0 < len(sender_id) <= 100 or not sender_id.isprintable():
        raise InvalidInputError(
            "invalid_prompt_id", "A prompt needs an id of 1 to 100 printable characters."
        )


def _validate_prompt(
    text: str, kind: Prompt.Kind, attachments: Sequence[int], replaces: int | None
) -> None:
    if replaces and kind in _COMPOSER_PREFIXES:
        raise InvalidInputError(
            "edit_not_a_message",
            "A command cannot replace an earlier message. Cancel the edit, and send it then.",
        )
    if not text.strip() and kind != Kind.COMPACT and not attachments:
        raise InvalidInputError("prompt_empty", "The message is empty. Write something first.")
    if len(text) > MAX_PROMPT_LENGTH:
        raise InvalidInputError(
            "prompt_too_long",
            "A message can have {max_length:,} characters, and this has {length:,}. "
            "Put the text in a file in the project, and name that.",
            max_length=MAX_PROMPT_LENGTH,
            length=len(text),
        )
    if attachments and kind in _COMPOSER_PREFIXES:
        raise InvalidInputError(
            "attachments_not_allowed", "Only a message can have attachments. Remove them first."
        )


def upload_attachment(
    actor: Actor, session: Session, name: str, content: bytes, encoding: str = "", charset: str = ""
) -> Upload:
    require_permission(actor, Permission.PROMPT)
    return add_attachment(session, name, content, encoding, charset)


def compact_session(actor: Actor, session: Session) -> None:
    submit_prompt(actor, session, secrets.token_hex(8), "", Kind.COMPACT)


def copy_message(actor: Actor, session: Session, seq: int) -> tuple[str, list[Attachment]]:
    """Return the text of the user message `seq`, and copies of its attachments for an edit."""
    require_permission(actor, Permission.PROMPT)
    return copy_user_message(session, seq, session)


@transaction.atomic
def withdraw_prompt(actor: Actor, session: Session, sender_id: str) -> bool:
    """Prevent an unacknowledged prompt from being stored. Returns False if it is stored already."""
    require_permission(actor, Permission.PROMPT)
    _validate_sender_id(sender_id)
    lock_row(session)
    # The row takes the id, because the prompt can still arrive over an earlier connection.
    prompt, _ = session.prompts.get_or_create(
        sender_id=sender_id, defaults={"state": Prompt.State.RECALLED, "sent_by": actor.label}
    )
    return prompt.state == Prompt.State.RECALLED


@transaction.atomic
def hold_prompt(actor: Actor, session: Session, sender_id: str) -> Prompt:
    """Keep a queued prompt from running. It stays stored until it is superseded or recalled."""
    require_permission(actor, Permission.PROMPT)
    prompt = _lock_pending_prompt(session, sender_id)
    prompt.state = Prompt.State.HELD
    prompt.save(update_fields=["state"])
    event_bus.send_on_commit(commands.RefreshSession(session.pk))
    return prompt


@transaction.atomic
def resubmit_prompt(actor: Actor, session: Session, sender_id: str) -> Prompt:
    """Send a held prompt unchanged, as a new prompt."""
    require_permission(actor, Permission.PROMPT)
    require_session_mode_permission(actor, session.mode, session.creator_token_id)
    prompt = _lock_pending_prompt(session, sender_id)
    return _store_copy(session, prompt, actor.label, secrets.token_hex(8))


@transaction.atomic
def recall_prompt(actor: Actor, session: Session, sender_id: str) -> Prompt:
    """Remove a prompt from the queue, and release its attachments for another prompt."""
    require_permission(actor, Permission.PROMPT)
    prompt = _lock_pending_prompt(session, sender_id)
    _remove_from_queue(session, sender_id)
    if prompt.run and prompt.run == _get_resumable_run(session):  # Nothing is left to continue.
        Session.objects.filter(pk=session.pk).update(status=Status.IDLE)
    event_bus.send_on_commit(commands.RefreshSession(session.pk))
    prompt.refresh_from_db()
    return prompt


def _lock_pending_prompt(session: Session, sender_id: str) -> Prompt:
    lock_row(session)
    if prompt := session.prompts.filter(sender_id=sender_id, state__in=_PENDING_STATES).first():
        return prompt
    raise ConflictError("prompt_not_queued", "That message has left the queue already.")


def _remove_from_queue(session: Session, sender_id: str) -> None:
    prompts = session.prompts.filter(sender_id=sender_id, state__in=_PENDING_STATES)
    Attachment.objects.filter(prompt__in=prompts).update(prompt=None)
    prompts.update(state=Prompt.State.RECALLED)


def _store_copy(session: Session, prompt: Prompt, sent_by: str, sender_id: str) -> Prompt:
    attachments = list(prompt.attachments.values_list("pk", flat=True))
    prompt.attachments.update(prompt=None)
    text, kind = prompt.text, Kind(prompt.kind)
    return _store_prompt(
        session, sent_by, sender_id, text, kind, attachments, prompt.replaces, prompt.sender_id
    )


def stop_run(actor: Actor, session: Session) -> None:
    """The queue is held first, because the run may finish before the command reaches it."""
    require_permission(actor, Permission.PROMPT)
    queued_prompts = session.prompts.filter(state=Prompt.State.QUEUED)
    with suppress(OperationalError):  # A run must stop on a full disk too.
        if queued_prompts.exists() and queued_prompts.update(state=Prompt.State.HELD):
            event_bus.send(commands.RefreshSession(session.pk))
    if run := get_active_run(session.pk):
        event_bus.send(commands.StopRun(session.pk, run.pk))


def continue_run(actor: Actor, session: Session) -> None:
    """Resume an interrupted or failed run, on that run's branch. Idempotent."""
    require_permission(actor, Permission.PROMPT)
    require_session_mode_permission(actor, session.mode, session.creator_token_id)
    if not (run := _get_resumable_run(session)):
        return
    if run.last_seq and session.entries.filter(seq=run.last_seq, on_path=False).exists():
        event_bus.request_blocking(commands.SwitchBranch(session.pk, run.last_seq))
    with transaction.atomic():
        lock_row(session)
        if run != _get_resumable_run(session):
            return
        prompt, sender_id = run.prompts.first(), f"continue-{run.pk}"
        if prompt and prompt.state == Prompt.State.RECALLED:
            return
        if not prompt or prompt.kind == Kind.COMMAND or is_prompt_persisted(run):
            submit_prompt(actor, session, sender_id, CONTINUE_PROMPT)
        else:  # Pi's history lacks the prompt, so it is resubmitted under its original sender.
            _store_copy(session, prompt, prompt.sent_by, sender_id)


def _get_resumable_run(session: Session) -> Run | None:
    run = session.runs.order_by("id").last()
    return run if run and run.state in (Run.State.INTERRUPTED, Run.State.FAILED) else None

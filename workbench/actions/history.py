"""Forking, moving and deleting sessions, and switching branches."""

from uuid import uuid4, uuid5

from django.db import transaction

from runtime_manager.database_locks import lock_row
from runtime_manager.permissions import (
    Actor,
    Permission,
    require_mode_permission,
    require_permission,
)
from workbench.actions.projects import add_project
from workbench.event_bus import commands
from workbench.event_bus.bus import event_bus
from workbench.history import branches
from workbench.history.index import update_index
from workbench.models import Prompt, Session
from workbench.runs.message_copies import copy_user_message

# composer.js opens the prompt with this id as the draft of a new fork.
FORK_PROMPT_ID = "fork"
_INHERITED_FIELDS = (
    "mode",
    "model",
    "thinking",
    "spending_limit",
    "token_limit",
    "profile",
    "instructions",
    "values",
    "embedded",
)


def fork_session(
    actor: Actor, session: Session, before_seq: int | None = None, idempotency_key: str = ""
) -> Session:
    """Copy the conversation to a new session, up to the user message `before_seq` if given.

    That message becomes the fork's held prompt, with its attachments.
    """
    require_permission(actor, Permission.PROMPT)
    require_mode_permission(actor, session.mode)
    fork_id = uuid5(session.pk, f"{before_seq}:{idempotency_key}") if idempotency_key else uuid4()
    if existing_fork := Session.objects.filter(pk=fork_id).first():
        return existing_fork
    update_index(session)
    if before_seq:
        branches.get_entry(session, before_seq, "user")
    fork = Session(id=fork_id, project=session.project, title=f"{session.label[:190]} (fork)")
    for name in _INHERITED_FIELDS:
        setattr(fork, name, getattr(session, name))
    branches.copy_active_branch(session, fork, before_seq)
    with transaction.atomic():
        lock_row(session)
        if existing_fork := Session.objects.filter(pk=fork_id).first():
            return existing_fork
        fork.save()
        if before_seq:
            text, attachments = copy_user_message(session, before_seq, fork)
            prompt = fork.prompts.create(
                sender_id=FORK_PROMPT_ID, text=text, sent_by=actor.label, state=Prompt.State.HELD
            )
            prompt.attachments.set(attachments)
    update_index(fork)
    event_bus.send(commands.RefreshSession(fork.pk))
    return fork


def switch_branch(actor: Actor, session: Session, seq: int) -> None:
    require_permission(actor, Permission.PROMPT)
    branches.get_entry(session, seq)
    event_bus.request_blocking(commands.SwitchBranch(session.pk, seq))


def move_session(actor: Actor, session: Session, project_path: str) -> None:
    require_permission(actor, Permission.ADMIN)
    project = add_project(actor, project_path)
    event_bus.request_blocking(commands.MoveSession(session.pk, project.pk))


def delete_session(actor: Actor, session: Session) -> None:
    """An active run is stopped first. Audit and usage records are retained."""
    require_permission(actor, Permission.ADMIN)
    event_bus.request_blocking(commands.DeleteSession(session.pk))

"""Lookups and lists, on behalf of an actor.

A lookup needs READ by default. A caller that fetches an object in order to act on it passes the
action's `permission` instead, because PROMPT does not imply READ.
"""

from uuid import UUID

from django.db.models import Exists, Model, OuterRef, Q, QuerySet

from runtime_manager.common.exceptions import NotFoundError
from runtime_manager.permissions import Actor, Permission, require_permission
from workbench.models import Approval, Change, Dialog, Profile, Project, Prompt, Rule, Session
from workbench.visibility import filter_visible


class ObjectNotFoundError(NotFoundError):
    """The object that a URL identifies does not exist, or is invisible to the actor.

    A page request gets the 404 page.
    """


def list_visible[M: Model](
    actor: Actor, model: type[M], permission: Permission = Permission.READ
) -> QuerySet[M]:
    """The rows of `model` that `actor` may see. A list starts from this queryset."""
    require_permission(actor, permission)
    return filter_visible(actor, model)


def get_session(
    actor: Actor, session_id: UUID, permission: Permission = Permission.READ
) -> Session:
    sessions = list_visible(actor, Session, permission)
    if session := sessions.select_related("project").filter(pk=session_id).first():
        return session
    raise ObjectNotFoundError(
        "session_not_found", "There is no session {session_id}.", session_id=session_id
    )


def get_project(actor: Actor, project_id: int) -> Project:
    if project := list_visible(actor, Project).filter(pk=project_id).first():
        return project
    raise ObjectNotFoundError(
        "project_not_found", "There is no project {project_id}.", project_id=project_id
    )


def list_projects(actor: Actor) -> QuerySet[Project]:
    """The projects that are not removed, or that have an unarchived session again."""
    sessions = Session.objects.filter(project=OuterRef("pk"), archived=False, embedded=False)
    return list_visible(actor, Project).filter(Q(removed=False) | Exists(sessions))


def list_available_projects(actor: Actor) -> list[Project]:
    """The projects to offer for a new session or token, oldest first."""
    return [project for project in list_projects(actor).order_by("pk") if not project.is_missing]


def get_profile(actor: Actor, name: str, permission: Permission = Permission.READ) -> Profile:
    if profile := list_visible(actor, Profile, permission).filter(name=name).first():
        return profile
    if actor.confinement:
        raise ObjectNotFoundError(
            "profile_not_found",
            "This token has no profile named “{name}”. "
            "Use one that was created with --profile for it.",
            name=name,
        )
    raise ObjectNotFoundError(
        "profile_not_found",
        "There is no profile named “{name}”. See `pilothouse profile list`.",
        name=name,
    )


def get_approval(actor: Actor, approval_id: int) -> Approval:
    if approval := list_visible(actor, Approval).filter(pk=approval_id).first():
        return approval
    raise ObjectNotFoundError(
        "approval_not_found", "There is no approval {approval_id}.", approval_id=approval_id
    )


def get_dialog(actor: Actor, dialog_id: int) -> Dialog:
    if dialog := list_visible(actor, Dialog).filter(pk=dialog_id).first():
        return dialog
    raise ObjectNotFoundError(
        "dialog_not_found", "There is no dialog {dialog_id}.", dialog_id=dialog_id
    )


def get_rule(actor: Actor, rule_id: int) -> Rule:
    if rule := list_visible(actor, Rule).filter(pk=rule_id).first():
        return rule
    raise ObjectNotFoundError("rule_not_found", "There is no rule {rule_id}.", rule_id=rule_id)


def get_prompt(actor: Actor, session_id: UUID, sender_id: str) -> Prompt:
    prompts = list_visible(actor, Prompt).filter(session=session_id, sender_id=sender_id)
    if prompt := prompts.first():
        return prompt
    raise ObjectNotFoundError(
        "prompt_not_found",
        "Session {session_id} has no prompt with that id.",
        session_id=session_id,
    )


def get_change(actor: Actor, session_id: UUID, change_id: int) -> Change:
    changes = list_visible(actor, Change).filter(checkpoint__session=session_id, pk=change_id)
    if change := changes.select_related("checkpoint").first():
        return change
    raise ObjectNotFoundError(
        "change_not_found",
        "Session {session_id} has no change {change_id}.",
        session_id=session_id,
        change_id=change_id,
    )

"""Translates the confinement rules of `runtime_manager.permissions` to query conditions."""

from collections.abc import Callable
from pathlib import Path

from django.db.models import Model, Q, QuerySet

from runtime_manager.permissions import Actor, may_use_project, sees_only_own_sessions
from workbench.models import (
    Approval,
    Change,
    Dialog,
    HistoryIndex,
    Profile,
    Project,
    Prompt,
    Rule,
    Run,
    Session,
    Usage,
)


def filter_visible[M: Model](actor: Actor, model: type[M]) -> QuerySet[M]:
    """A confined actor sees no row of a model that `CONDITION_BUILDERS` lacks."""
    rows = model._default_manager.all()
    if not actor.confinement:
        return rows
    build_condition = CONDITION_BUILDERS.get(model)
    return rows.filter(build_condition(actor)) if build_condition else rows.none()


def is_granted_project(actor: Actor, project: Project) -> bool:
    main_directory = project.worktree_of.directory if project.worktree_of else None
    return may_use_project(actor, project.directory, main_directory)


def get_workspace_path(profile: Profile) -> str:
    return str(profile.workspace_directory.resolve())


def _list_granted_project_ids(actor: Actor) -> list[int]:
    """Paths are compared in Python, because SQLite's LIKE ignores case."""
    rows = Project.objects.values_list("pk", "path", "worktree_of__path")
    return [
        project_id
        for project_id, path, main_path in rows
        if may_use_project(actor, Path(path), Path(main_path) if main_path else None)
    ]


def _build_profile_condition(actor: Actor) -> Q:
    assert actor.confinement
    return Q(pk__in=actor.confinement.profile_ids)


def _build_project_condition(actor: Actor) -> Q:
    workspace_paths = [get_workspace_path(profile) for profile in filter_visible(actor, Profile)]
    return Q(pk__in=_list_granted_project_ids(actor)) | Q(path__in=workspace_paths)


def _build_session_condition(actor: Actor) -> Q:
    """Both the project and the profile must be granted.

    A profile includes its workspace and the inbox's sessions, but only for that profile: another
    profile, or none, would bring other tools.
    """
    profiles = list(filter_visible(actor, Profile))
    condition = Q(project__in=_list_granted_project_ids(actor)) & (
        Q(profile=None) | Q(profile__in=profiles)
    )
    for profile in profiles:
        is_in_workspace = Q(project__path=get_workspace_path(profile)) | Q(embedded=True)
        condition |= Q(profile=profile) & is_in_workspace
    if sees_only_own_sessions(actor):
        condition &= Q(creator_token_id=actor.token_id)
    return condition


def _build_session_row_condition(actor: Actor) -> Q:
    """It excludes the audit and usage rows of a deleted session."""
    return Q(session__in=filter_visible(actor, Session))


def _build_change_condition(actor: Actor) -> Q:
    return Q(checkpoint__session__in=filter_visible(actor, Session))


def _build_rule_condition(actor: Actor) -> Q:
    is_project_rule = Q(session=None, project__in=filter_visible(actor, Project))
    return is_project_rule | _build_session_row_condition(actor)


# An app in a higher layer adds its models in `AppConfig.ready`.
CONDITION_BUILDERS: dict[type[Model], Callable[[Actor], Q]] = {
    Profile: _build_profile_condition,
    Project: _build_project_condition,
    Session: _build_session_condition,
    Change: _build_change_condition,
    Rule: _build_rule_condition,
    **dict.fromkeys(
        (Approval, Dialog, HistoryIndex, Prompt, Run, Usage), _build_session_row_condition
    ),
}

"""Removing a project from the panel. Its directory is never modified."""

from django.db import transaction

from runtime_manager.common.exceptions import ConflictError
from runtime_manager.database_locks import lock_row
from runtime_manager.permissions import Actor, Permission, require_permission
from workbench.actions.history import delete_session
from workbench.actions.sessions import close_worker, set_archived
from workbench.models import Project, Run, Session


def remove_project(actor: Actor, project: Project, confirmed_deletion_count: int = 0) -> None:
    """Unlist `project`, archive its sessions, and revoke what it allows.

    The row is retained for its sessions, usage and deny rules: a token could otherwise add the
    directory again without them. A nonzero `confirmed_deletion_count` is the number of sessions
    that the user has agreed to delete instead.
    """
    require_permission(actor, Permission.ADMIN)
    with transaction.atomic():
        lock_row(project)
        sessions = list(project.sessions.filter(embedded=False))
        _validate_removal(project, sessions, confirmed_deletion_count)
        project.removed, project.resources = True, {}
        project.dismissed_resources = []
        project.save(update_fields=["removed", "resources", "dismissed_resources"])
        project.secret_grants.all().delete()
        project.rules.filter(allows=True).delete()
        project.folders.all().delete()
        for session in sessions:
            if not session.archived:
                set_archived(actor, session, True)
    for session in sessions:
        if confirmed_deletion_count:
            delete_session(actor, session)
        else:
            close_worker(actor, session)


def _validate_removal(
    project: Project, sessions: list[Session], confirmed_deletion_count: int
) -> None:
    if run := Run.objects.filter(session__project=project, ended_at=None).first():
        raise ConflictError(
            "project_has_run",
            "“{session}” has a run in {project}. Stop it or let it finish, then retry.",
            session=run.session.label,
            project=project.name,
        )
    if confirmed_deletion_count not in (0, len(sessions)):
        raise ConflictError(
            "project_sessions_changed",
            "The number of sessions in {project} changed from {confirmed_count} to "
            "{session_count} after this page was loaded. Check them, and confirm again.",
            project=project.name,
            confirmed_count=confirmed_deletion_count,
            session_count=len(sessions),
        )

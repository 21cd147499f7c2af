"""Git worktrees for sessions, so that two sessions do not write to one directory."""

import os
import secrets

from django.db import transaction
from django.utils.text import slugify
from django.utils.translation import gettext

from runtime_manager.common.atomic_files import ensure_private_directory, remove_tree
from runtime_manager.common.exceptions import ApplicationError, ConflictError, InvalidInputError
from runtime_manager.permissions import Actor, Permission, require_permission
from workbench.actions.history import move_session
from workbench.actions.sessions import close_worker, create_session
from workbench.checkpoints.object_store import get_object_store
from workbench.git import run_untrusted_git
from workbench.models import Project, ProjectFolder, Rule, Session
from workbench.projects.validation import get_managed_projects_directory, validate_project_directory
from workbench.projects.worktree_status import list_uncommitted_work


def is_repository(project: Project) -> bool:
    return os.path.exists(project.directory / ".git")


def start_worktree_session(actor: Actor, project: Project) -> Session:
    """Branch from HEAD. The worktree copies the project's rules and extra directories."""
    require_permission(actor, Permission.ADMIN)
    validate_project_directory(project.directory)
    if not is_repository(project) or not run_untrusted_git(
        project.directory, "rev-list", "--all", "-1"
    ):
        raise ConflictError(
            "repository_has_no_commit",
            "{project} is not a Git repository with a commit. Commit first.",
            project=project.name,
        )
    name = f"{slugify(project.name)[:40] or 'work'}-{secrets.token_hex(2)}"
    directory = ensure_private_directory(get_managed_projects_directory() / "worktrees") / name
    # The checkout is a separate step, because the new branch or path can activate Git settings.
    options = ("--no-checkout", "-b", f"pilothouse/{name}")
    run_untrusted_git(project.directory, "worktree", "add", *options, str(directory), "HEAD")
    try:
        run_untrusted_git(
            directory, "read-tree", "--reset", "-u", "--no-recurse-submodules", "HEAD"
        )
    except ApplicationError:
        run_untrusted_git(project.directory, "worktree", "remove", "--force", str(directory))
        raise
    with transaction.atomic():
        worktree = Project.objects.create(
            path=str(directory),
            worktree_of=project.worktree_of or project,
            resources=project.resources,
            dismissed_resources=project.dismissed_resources,
        )
        inherited_settings: list[Rule | ProjectFolder] = [
            *project.rules.filter(session=None),
            *project.folders.all(),
        ]
        for setting in inherited_settings:
            setting.pk, setting.project = None, worktree
            setting.save()
        return create_session(actor, worktree)


def list_unsaved_work(actor: Actor, worktree: Project) -> list[str]:
    """The paths that removing `worktree` would lose. Its branch is retained."""
    require_permission(actor, Permission.READ)
    try:
        return list_uncommitted_work(worktree.directory) if worktree.directory.exists() else []
    except ApplicationError:
        return [gettext("Perhaps any file, since Git cannot read this worktree")]


def remove_worktree(actor: Actor, worktree: Project, discardable_paths: list[str]) -> Project:
    """Move the sessions to the main project, and return that project.

    `discardable_paths` is the uncommitted work that the user has agreed to lose.
    """
    require_permission(actor, Permission.ADMIN)
    if not (main_project := worktree.worktree_of):
        raise InvalidInputError(
            "not_a_worktree",
            "{project} is not a worktree that the panel made.",
            project=worktree.name,
        )
    sessions = list(worktree.sessions.all())
    for session in sessions:
        close_worker(actor, session)
    for path in list_unsaved_work(actor, worktree):
        if path not in discardable_paths:
            raise ConflictError(
                "uncommitted_work",
                "{path} is not committed. Commit it, or confirm that it may be lost.",
                path=path,
            )
    try:
        run_untrusted_git(main_project.directory, "worktree", "remove", "--force", worktree.path)
    except ApplicationError:
        if worktree.directory.exists():  # Git may have pruned a worktree that was deleted.
            raise
    for session in sessions:
        move_session(actor, session, main_project.path)
    with transaction.atomic():
        worktree.usage.update(project=main_project)
        worktree.checkpoints.all().delete()
        remove_tree(get_object_store(worktree.pk).directory)
        worktree.delete()
    return main_project

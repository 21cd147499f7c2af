"""Updates the paths and inodes in restored data for its new data directory."""

from collections.abc import Mapping
from pathlib import Path

from django.db import transaction
from django.db.models import Q

from runtime_manager.common.config import get_config
from workbench.history.branches import set_working_directory
from workbench.history.index import update_index
from workbench.models import Approval, Checkpoint, HistoryIndex, Project, ProjectFolder


@transaction.atomic
def relocate_data(origin: Path, target: Path, inodes: Mapping[str, str]) -> list[Path]:
    """Rewrite paths under `origin` to `target`, and return the worktrees that have moved."""
    _update_index_inodes(inodes)
    _delete_unfinished_undos()
    if origin == target:
        return []
    is_managed_path = Q(path__startswith=f"{origin}/projects/")
    for shared_directory in ProjectFolder.objects.filter(is_managed_path):
        shared_directory.path = str(target / Path(shared_directory.path).relative_to(origin))
        shared_directory.save(update_fields=["path"])
    for project in (moved_projects := list(Project.objects.filter(is_managed_path))):
        _move_project(project, target / project.directory.relative_to(origin))
    return [project.directory for project in moved_projects if project.worktree_of_id]


def _update_index_inodes(inodes: Mapping[str, str]) -> None:
    """An index identifies its history file by inode. Update it to avoid a full reindex."""
    for index in HistoryIndex.objects.select_related("session"):
        history_file = index.session.history_file
        is_same_file = (
            inodes.get(str(history_file.relative_to(get_config().data_dir))) == index.inode
        )
        index.inode = str(history_file.stat().st_ino) if is_same_file else ""
        index.save(update_fields=["inode"])


def _delete_unfinished_undos() -> None:
    """The next start would complete these undos, in projects that have changed since the backup."""
    Checkpoint.objects.filter(state=Checkpoint.State.OPEN, run=None).delete()


def _move_project(project: Project, directory: Path) -> None:
    Approval.objects.filter(project=project.path).update(project=str(directory))
    project.path = str(directory)
    project.save(update_fields=["path"])
    for session in project.sessions.all():
        set_working_directory(session)
        update_index(session)

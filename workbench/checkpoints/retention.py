"""Expires old checkpoints, and finishes those that a crash left open."""

import logging
from datetime import timedelta

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from runtime_manager.channels.credentials import get_key_files
from runtime_manager.common.config import get_config
from runtime_manager.common.exceptions import ApplicationError
from workbench.checkpoints.journal_file import JOURNAL_DIRECTORY_NAME, list_journal_blobs
from workbench.checkpoints.object_store import get_object_store
from workbench.checkpoints.recorder import CheckpointRecorder
from workbench.checkpoints.scanner import get_scanner
from workbench.checkpoints.undo import finish_undo
from workbench.models import Change, Checkpoint, Project

logger = logging.getLogger(__name__)
State = Checkpoint.State


def finish_open_checkpoints() -> None:
    # A closed checkpoint has a log if a background process was changing files.
    logs = get_config().data_dir.glob(f"checkpoints/*/{JOURNAL_DIRECTORY_NAME}/[0-9]*")
    is_unfinished = Q(state=State.OPEN) | Q(pk__in=[int(log.name) for log in logs])
    for checkpoint in Checkpoint.objects.filter(is_unfinished).order_by("id"):
        try:
            if checkpoint.run:
                CheckpointRecorder.recover(checkpoint, get_key_files())
            else:
                finish_undo(checkpoint)
        except ApplicationError, OSError:
            logger.exception("Failed to finish checkpoint %s", checkpoint.pk)


def prune_all_projects() -> None:
    directories = (get_config().data_dir / "checkpoints").glob("[0-9]*")
    for project in Project.objects.filter(
        pk__in=[int(directory.name) for directory in directories]
    ):
        prune_project(project)


def prune_if_full(project: Project) -> None:
    if get_object_store(project.pk).used_bytes > get_config().checkpoint_mb * 2**20:
        prune_project(project)


def prune_project(project: Project) -> None:
    """Expire checkpoints by age, then oldest first to fit the size limit, except the newest."""
    store = get_object_store(project.pk)
    closed_checkpoints = project.checkpoints.filter(state=State.CLOSED)
    with store.lock:
        cutoff = timezone.now() - timedelta(days=get_config().checkpoint_days)
        _expire_checkpoints(
            project,
            list(closed_checkpoints.filter(created_at__lt=cutoff).values_list("pk", flat=True)),
        )
        while (
            store.used_bytes > get_config().checkpoint_mb * 2**20
            and (count := closed_checkpoints.count()) > 1
        ):
            _expire_checkpoints(
                project,
                list(
                    closed_checkpoints.order_by("id").values_list("pk", flat=True)[: count // 4 + 1]
                ),
            )


def _expire_checkpoints(project: Project, checkpoint_ids: list[int]) -> None:
    with transaction.atomic():
        for checkpoint_id in checkpoint_ids:
            Change.objects.filter(checkpoint=checkpoint_id).delete()
            Checkpoint.objects.filter(pk=checkpoint_id).update(state=State.EXPIRED)
    store = get_object_store(project.pk)
    scanner = get_scanner(store, project.directory)
    if not project.checkpoints.exclude(state=State.EXPIRED).exists():
        scanner.clear_cache()
    blob_pairs = Change.objects.filter(checkpoint__project=project).values_list(
        "old_blob", "new_blob"
    )
    trees = {scanner.last_tree, *project.checkpoints.values_list("tree", flat=True)} - {""}
    blob_ids = {blob_id for pair in blob_pairs for blob_id in pair}
    store.collect_garbage(
        blob_ids.union(list_journal_blobs(store), *map(store.find_reachable, trees))
    )

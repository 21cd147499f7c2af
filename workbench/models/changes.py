"""Checkpoints and the file changes that they record."""

import stat
from typing import NamedTuple
from uuid import UUID

from django.db import models
from django.utils import timezone

from workbench.models.projects import Project
from workbench.models.sessions import Run, Session

# Git's submodule mode, reused to mark a path that a checkpoint excludes.
EXCLUDED_MODE = 0o160000


class Version(NamedTuple):
    """The state of a path. `mode` is the full `st_mode`, which Git would normalize."""

    mode: int = 0
    blob: str = ""

    @property
    def is_directory(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_excluded(self) -> bool:
        return self.mode == EXCLUDED_MODE


ABSENT_VERSION = Version()


class Checkpoint(models.Model):
    """The changes of one run, or of one undo."""

    class State(models.TextChoices):
        OPEN = "open"
        CLOSED = "closed"
        EXPIRED = "expired"

    class UndoState(models.TextChoices):
        UNDONE = "undone"
        PARTLY_UNDONE = "partly-undone"

    session = models.ForeignKey(Session, models.CASCADE, related_name="checkpoints")
    project = models.ForeignKey(Project, models.CASCADE, related_name="checkpoints")
    # Null for an undo.
    run = models.OneToOneField(Run, models.CASCADE, null=True, related_name="checkpoint")
    label = models.CharField(max_length=200)
    state = models.CharField(max_length=20, choices=State, default=State.OPEN, db_index=True)
    # The id of the tree scanned before the commands whose changes are not recorded yet.
    tree = models.CharField(max_length=40, blank=True)
    # For an undo, the seq of the user message to rewind to (exclusive).
    rewind_to = models.IntegerField(null=True)
    # Descriptions of the changes that it cannot restore.
    gaps = models.JSONField(default=list)
    # The regenerable caches that it leaves out.
    caches = models.JSONField(default=list)
    # The id and subject of each commit that the run made.
    commits = models.JSONField(default=list)
    # For an undo, the `UndoState` in which it leaves other checkpoints, by their ids.
    undo_states = models.JSONField(default=dict)
    # The seq of the last history entry when it closed.
    last_seq = models.IntegerField(default=0)
    created_at = models.DateTimeField(default=timezone.now)
    closed_at = models.DateTimeField(null=True)


class Change(models.Model):
    """The old and new version of one path. A mode of 0 means that the path did not exist.

    A checkpoint has several for one path if someone else changed the path in between.
    """

    checkpoint = models.ForeignKey(Checkpoint, models.CASCADE, related_name="changes")
    path = models.BinaryField()
    old_mode = models.IntegerField()
    old_blob = models.CharField(max_length=40, blank=True)
    new_mode = models.IntegerField()
    new_blob = models.CharField(max_length=40, blank=True)
    renamed_from = models.BinaryField(default=b"")
    # Some or all of the change may not be the run's own.
    mixed = models.BooleanField(default=False)
    added = models.IntegerField(default=0)
    removed = models.IntegerField(default=0)

    @property
    def old_version(self) -> Version:
        return Version(self.old_mode, self.old_blob)

    @property
    def new_version(self) -> Version:
        return Version(self.new_mode, self.new_blob)


def get_undo_states(session_id: UUID) -> dict[int, str]:
    """The `UndoState` of each checkpoint that has one. An undo that was undone has no effect."""
    states: dict[int, str] = {}
    undos = Checkpoint.objects.filter(session=session_id, run=None).order_by("-id")
    for undo_id, undo_states in undos.values_list("id", "undo_states"):
        if states.get(undo_id) != Checkpoint.UndoState.UNDONE:
            states = {int(key): state for key, state in undo_states.items()} | states
    return states

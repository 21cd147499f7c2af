"""Turns the file operations of a run into `Change` rows.

A path's previous version is stored before an operation, and its new version is read as soon as the
agent has finished with it. Whatever changes it later is not the agent. If the agent then touches it
again, a second row begins with the other party's version.
"""

import fcntl
import os
import signal
import stat
import time
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

import psutil
from django.db import transaction

from runtime_manager.common.exceptions import ApplicationError, UnavailableError
from workbench.checkpoints.git_paths import parse_git_path
from workbench.checkpoints.journal_file import JournalFile
from workbench.checkpoints.object_store import (
    ObjectStore,
    Persistence,
    format_path,
)
from workbench.checkpoints.summary import set_line_counts
from workbench.models import Change, Checkpoint
from workbench.models.changes import Version

# An operation is reported before it executes, so its path is read only after a delay.
MIN_DELAY_SECONDS = 0.05
# Applies while the path is unchanged and the thread is running, so the call may still be ahead.
MAX_DELAY_SECONDS = 1
# Lengthens the delay for a large file, so that hashing it takes a bounded share of the time.
DELAY_SECONDS_PER_BYTE = 1e-8
# Linux can report a process's exit before it has closed the process's files.
CLOSE_TIMEOUT_SECONDS, CLOSE_POLL_INTERVAL_SECONDS = 1, 0.002

StatSignature = tuple[int, int, int] | None
"""The inode, ctime and size of a path, or None if it is absent."""


@dataclass(eq=False, slots=True)
class _TrackedPath:
    change: Change
    signature: StatSignature
    touched_at: float = 0
    thread_id: int = 0
    writers: set[Hashable] = field(default_factory=set)
    """The commands that may still be changing it."""
    is_held_open: bool = False
    """Whether a process keeps it open, so that another program's writes look like its own."""
    is_created: bool = False
    """Whether it was absent before those commands opened it."""


def _may_be_executing(thread_id: int) -> bool:
    """`thread_id` is 0 for a file tool."""
    try:
        busy_statuses = (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)
        return not thread_id or psutil.Process(thread_id).status() in busy_statuses
    except psutil.Error:
        return False


class ChangeTracker:
    """Its methods block. The caller holds the store's lock."""

    def __init__(self, checkpoint: Checkpoint, store: ObjectStore) -> None:
        self._checkpoint, self._store = checkpoint, store
        self._project_directory = checkpoint.project.directory
        self._prefix = os.fsencode(self._project_directory) + b"/"
        self._journal_file = JournalFile.for_checkpoint(store, checkpoint.pk)
        self._paths: dict[bytes, _TrackedPath] = {}
        self._pending_paths: dict[bytes, _TrackedPath] = {}
        self._unsaved_paths: dict[_TrackedPath, None] = {}

    @property
    def has_pending_paths(self) -> bool:
        return bool(self._pending_paths)

    def track_paths(
        self, paths: Iterable[bytes], writer: Hashable, is_lossy: bool, thread_id: int = 0
    ) -> list[bytes]:
        """Store the current versions of `paths`, which `writer` is about to change.

        Raises if one cannot be stored, unless `is_lossy`. Then it returns those paths.
        """
        tracked_paths, lost_paths = [], []
        for path in paths:
            try:
                tracked = self._track_path(path)
            except ApplicationError, OSError:
                if not is_lossy:
                    raise
                lost_paths.append(path)
                continue
            tracked.writers.add(writer)
            tracked_paths.append(tracked)
        # Storing a directory's files can take longer than the delay.
        now = time.monotonic()
        for tracked in tracked_paths:
            tracked.touched_at, tracked.thread_id = now, thread_id
        return lost_paths

    def mark_renamed(self, source: bytes, target: bytes) -> None:
        if (origin := self._paths.get(source)) and not origin.change.old_mode:
            source = bytes(origin.change.renamed_from)  # It was only a temporary name.
        if source and (tracked := self._pending_paths.get(target)):
            tracked.change.renamed_from = source

    def settle_idle_paths(self) -> None:
        """Read the new version of each path that the agent has finished changing."""
        now = time.monotonic()
        for path, tracked in list(self._pending_paths.items()):
            if (age := now - tracked.touched_at) < MIN_DELAY_SECONDS:
                continue
            signature = self._get_signature(path)
            is_changed = signature != tracked.signature
            has_executed = is_changed or not _may_be_executing(tracked.thread_id)
            delay = MIN_DELAY_SECONDS if has_executed else MAX_DELAY_SECONDS
            if age < delay + (signature[2] if signature else 0) * DELAY_SECONDS_PER_BYTE:
                continue
            if self._is_open_for_writing(path) is False:
                self._settle_path(path)
            elif age >= MAX_DELAY_SECONDS:
                tracked.touched_at, tracked.is_held_open = now, True
                if is_changed:  # Such as a server's log, whose versions are not worth storing.
                    self._read_new_version(path, Persistence.NONE)

    def release_writer(self, writer: Hashable) -> None:
        """`writer` has exited, so the paths that only it was changing are final."""
        deadline = time.monotonic() + CLOSE_TIMEOUT_SECONDS
        for path, tracked in list(self._pending_paths.items()):
            tracked.writers.discard(writer)
            if not tracked.writers:
                while (is_open := self._is_open_for_writing(path)) and time.monotonic() < deadline:
                    time.sleep(CLOSE_POLL_INTERVAL_SECONDS)
                # Another program has it open, so some of the change may be that program's.
                tracked.change.mixed |= bool(is_open)
                self._settle_path(path)

    def read_pending_paths(self) -> None:
        """Read the versions so far of the paths that a background process is still changing."""
        for path, tracked in self._pending_paths.items():
            self._read_new_version(path, Persistence.SMALL)
            tracked.is_held_open = bool(self._is_open_for_writing(path))

    def hand_over(self, successor: ChangeTracker) -> None:
        """An open descriptor raises no operation, so `successor` tracks those paths at once."""
        for path, tracked in list(self._pending_paths.items()):
            writers = tracked.writers.copy()
            self._settle_path(path)
            for writer in writers:
                successor.track_paths([path], writer, is_lossy=True)
            if successor_tracked := successor._pending_paths.get(path):
                successor_tracked.is_created = tracked.is_created
        self.save_changes()

    def save_changes(self) -> None:
        if not self._unsaved_paths:
            return
        changes, obsolete_changes = [], []
        for tracked in self._unsaved_paths:
            change = tracked.change
            if change.old_version != change.new_version:
                set_line_counts(self._store, change)
                changes.append(change)
            else:
                obsolete_changes.append(change)
        with transaction.atomic():
            for change in obsolete_changes:
                if change.pk:
                    change.delete()
            Change.objects.bulk_create(
                changes,
                update_conflicts=True,
                unique_fields=["id"],
                update_fields=["new_mode", "new_blob", "mixed", "renamed_from", "added", "removed"],
            )
        for change in obsolete_changes:
            # Nothing references its old version any more, so that must be stored again.
            path = bytes(change.path)
            is_latest = path in self._paths and self._paths[path].change is change
            if is_latest and path not in self._pending_paths:
                del self._paths[path]
        self._unsaved_paths.clear()
        self._journal_file.replace_records(
            (path, tracked.change.new_version) for path, tracked in self._pending_paths.items()
        )

    def recover_changes(self) -> None:
        """Complete the log's records after a crash. Who made the latest change is unknown."""
        first_versions: dict[bytes, Version] = {}
        for path, version in self._journal_file.read_records():
            first_versions.setdefault(path, version)
        for path, version in first_versions.items():
            self._begin_change(path, version, None).change.mixed = True
            self._settle_path(path)
        self.save_changes()
        self._journal_file.replace_records(())

    def _track_path(self, path: bytes) -> _TrackedPath:
        tracked, signature = self._paths.get(path), self._get_signature(path)
        if tracked and path in self._pending_paths:
            tracked.signature = signature
            return tracked
        if tracked and tracked.signature == signature:
            version = tracked.change.new_version
        else:
            version = self._store_version(path)
        self._journal_file.append_record(path, version)
        if not tracked or tracked.change.new_version != version:
            return self._begin_change(path, version, signature)
        tracked.signature = signature
        self._pending_paths[path] = tracked
        return tracked

    def _store_version(self, path: bytes) -> Version:
        version = self._store.read_version(self._project_directory, path, Persistence.ALL)
        if version.is_excluded and not self._is_special_file(path):
            raise UnavailableError(
                "version_not_stored",
                "{path} cannot be read, or is too large (see PILOTHOUSE_CHECKPOINT_MB)",
                path=format_path(path),
            )
        return version

    def _begin_change(self, path: bytes, old: Version, signature: StatSignature) -> _TrackedPath:
        change = Change(checkpoint=self._checkpoint, path=path)
        change.old_mode, change.old_blob = change.new_mode, change.new_blob = old
        tracked = _TrackedPath(change, signature, is_created=not old.mode)
        self._paths[path] = self._pending_paths[path] = tracked
        return tracked

    def _settle_path(self, path: bytes) -> None:
        # A new version is needed only for diffs, and to compare Git's index and logs.
        persistence = Persistence.SMALL
        if git_path := parse_git_path(path):
            persistence = Persistence.NONE if git_path.is_object else Persistence.ALL
        self._read_new_version(path, persistence)
        tracked = self._pending_paths.pop(path)
        tracked.writers.clear()
        tracked.is_held_open = False

    def _read_new_version(self, path: bytes, persistence: Persistence) -> None:
        tracked = self._paths[path]
        tracked.signature = self._get_signature(path)
        version = self._store.try_store_version(self._project_directory, path, persistence)
        is_between_runs = self._checkpoint.state != Checkpoint.State.OPEN
        if is_between_runs and tracked.is_held_open and not tracked.is_created:
            tracked.change.mixed |= version != tracked.change.new_version
        tracked.change.new_mode, tracked.change.new_blob = version
        self._unsaved_paths[tracked] = None

    def _stat_path(self, path: bytes) -> os.stat_result | None:
        try:
            return os.lstat(self._prefix + path)
        except OSError:
            return None

    def _get_signature(self, path: bytes) -> StatSignature:
        file_stat = self._stat_path(path)
        return (file_stat.st_ino, file_stat.st_ctime_ns, file_stat.st_size) if file_stat else None

    def _is_special_file(self, path: bytes) -> bool:
        file_stat = self._stat_path(path)
        return file_stat is not None and not stat.S_ISREG(file_stat.st_mode)

    def _is_open_for_writing(self, path: bytes) -> bool | None:
        """None if it is unknown. Linux refuses a read lease on a file that has a writer."""
        file_stat = self._stat_path(path)
        if not (file_stat and stat.S_ISREG(file_stat.st_mode) and hasattr(fcntl, "F_SETLEASE")):
            return False
        try:
            fd = os.open(self._prefix + path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        except OSError:
            return None
        try:
            # A writer that breaks the lease would otherwise end the panel with SIGIO.
            fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError as error:
            return isinstance(error, BlockingIOError) or None
        finally:
            os.close(fd)
        return False

"""Records the file changes of one run in its checkpoint.

File tools and journaled commands report each operation before it happens, so their changes are
attributed exactly. Any other command is covered by a scan before and after it.
"""

import os
import stat
from collections.abc import Collection, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext

from runtime_manager.common.exceptions import ApplicationError, UnavailableError
from workbench.checkpoints.caches import CacheFinder
from workbench.checkpoints.change_tracker import ChangeTracker
from workbench.checkpoints.git_state import delete_index_refreshes, list_new_commits
from workbench.checkpoints.object_store import format_path, get_object_store
from workbench.checkpoints.scanner import get_scanner, list_caches, list_scan_changes
from workbench.checkpoints.summary import set_line_counts
from workbench.journal.operations import FileOperation, OperationKind
from workbench.models import Change, Checkpoint, Run
from workbench.sandbox.git_protection import find_shared_repository

MAX_GAPS = 20
MAX_LISTED_CACHES = 20
FILE_TOOL_WRITER = "file tool"


class CheckpointRecorder:
    """Its methods block, and any thread may call them."""

    def __init__(
        self,
        run: Run,
        hidden_paths: Collection[Path] = (),
        shared_directories: Collection[Path] = (),
    ) -> None:
        """`shared_directories` are outside the project, and commands can write to them."""
        self._run, self._hidden_paths = run, hidden_paths
        self._shared_directories = shared_directories
        self._project = run.session.project
        self._prefix = os.fsencode(self._project.directory) + b"/"
        self._store = get_object_store(self._project.pk)
        self.lock = self._store.lock
        self._cache_finder = CacheFinder(self._project.directory)
        self._changed_caches: set[bytes] = set()
        self._link_names: dict[int, set[bytes]] = {}
        """By inode, the paths between which the run has made hard links."""
        self._scan_error: ApplicationError | None = None
        self.checkpoint: Checkpoint | None = None

    @classmethod
    def recover(cls, checkpoint: Checkpoint, hidden_paths: Collection[Path] = ()) -> None:
        """Record what was in progress when the panel stopped, and close `checkpoint`."""
        assert checkpoint.run
        recorder = cls(checkpoint.run, hidden_paths)
        recorder.checkpoint = checkpoint
        with recorder._lock_checkpoint():
            recorder._tracker.recover_changes()
        if checkpoint.state == Checkpoint.State.OPEN:
            recorder.close()

    def open_checkpoint(self, predecessor: CheckpointRecorder | None = None) -> None:
        """Take over the files that background processes have open from `predecessor`."""
        with self._lock_checkpoint():
            if predecessor:
                predecessor._tracker.hand_over(self._tracker)

    def prepare_write(self, path: Path) -> None:
        """Store the file's previous version, and note the parents that the write may create."""
        relative_path = path.relative_to(self._project.directory)
        paths = map(os.fsencode, (relative_path, *relative_path.parents[:-1]))
        with self._lock_checkpoint():
            self._tracker.track_paths(paths, FILE_TOOL_WRITER, is_lossy=False)

    def prepare_operation(self, operation: FileOperation, writer: Hashable, is_lossy: bool) -> None:
        """Store what `operation` would replace. If that fails, it raises unless `is_lossy`."""
        path, source = self._get_covered_path(operation.path), b""
        if operation.source:
            source = self._get_covered_path(operation.source)
        if not (path or source):
            return
        with self._lock_checkpoint():
            paths, renames = [path], []
            match operation.kind:
                case OperationKind.RENAME:
                    renames = self._list_renames(operation.source, operation.path)
                case OperationKind.EXCHANGE:
                    renames = self._list_renames(operation.source, operation.path)
                    renames += self._list_renames(operation.path, operation.source)
                case OperationKind.LINK:
                    with suppress(OSError):
                        inode = os.lstat(operation.source).st_ino
                        self._link_names.setdefault(inode, set()).update((source, path))
                case OperationKind.WRITE | OperationKind.CHMOD:
                    paths += self._list_other_links(path)
            paths += [name for rename in renames for name in rename]
            for lost_path in self._tracker.track_paths(
                filter(None, paths), writer, is_lossy, operation.thread_id
            ):
                template = gettext("{path} cannot be restored, because no copy could be kept.")
                self.add_gap(template.format(path=format_path(lost_path)))
            for old_name, new_name in renames:
                self._tracker.mark_renamed(old_name, new_name)

    def settle_idle_paths(self) -> bool:
        """Returns whether some paths are still being changed."""
        with self._lock_checkpoint() as checkpoint:
            self._tracker.settle_idle_paths()
            if checkpoint.state != Checkpoint.State.OPEN:  # A background process has outlived it.
                self._tracker.save_changes()
            return self._tracker.has_pending_paths

    def release_writer(self, writer: Hashable = FILE_TOOL_WRITER) -> None:
        with self._lock_checkpoint():
            self._tracker.release_writer(writer)
            self._tracker.save_changes()

    def prepare_scan(self) -> None:
        """Call it before a command that the journal does not cover."""
        if self._scan_error:
            raise self._scan_error.with_traceback(None)
        try:
            with self._lock_checkpoint() as checkpoint:
                checkpoint.tree = self._scan_project()
                checkpoint.save(update_fields=["tree"])
        except ApplicationError as error:
            self._scan_error = error
            raise

    def record_scan(self, is_command_tool: bool = False) -> None:
        """Record all changes since `prepare_scan`. A scan cannot tell who made them."""
        if not (self.checkpoint and self.checkpoint.tree):
            return
        try:
            with self._lock_checkpoint() as checkpoint:
                old_tree, checkpoint.tree = checkpoint.tree, ""
                changes = list_scan_changes(self._store, old_tree, self._scan_project())
                for cache_path in list_caches(self._store, old_tree):
                    self._add_cache(cache_path)
                is_attributed = is_command_tool and self._is_alone_in_workspace(checkpoint)
                self._save_scan_changes(checkpoint, changes, is_attributed)
        except ApplicationError as error:
            self.add_gap(
                gettext("What commands changed is unknown, because {cause}.").format(cause=error)
            )

    def close(self) -> None:
        """Changes that background processes make later are still added to the checkpoint."""
        if not (checkpoint := self.checkpoint):
            return
        self.record_scan()
        with self.lock:
            self._tracker.read_pending_paths()
            self.release_writer()
            delete_index_refreshes(self._store, checkpoint)
            checkpoint.commits = list_new_commits(self._store, checkpoint)
            checkpoint.state, checkpoint.closed_at = Checkpoint.State.CLOSED, timezone.now()
            checkpoint.save()

    def add_gap(self, description: str) -> None:
        with self._lock_checkpoint() as checkpoint:
            if description not in checkpoint.gaps and len(checkpoint.gaps) < MAX_GAPS:
                checkpoint.gaps.append(description)
                checkpoint.save(update_fields=["gaps"])

    def add_shared_directory_gap(self, directory: bytes) -> None:
        template = gettext("Changes in {path} stay, because it is outside the project.")
        self.add_gap(template.format(path=format_path(directory)))

    @cached_property
    def _tracker(self) -> ChangeTracker:
        assert self.checkpoint
        return ChangeTracker(self.checkpoint, self._store)

    @cached_property
    def _hidden_names(self) -> set[bytes]:
        return set(map(os.fsencode, self._hidden_paths))

    @cached_property
    def _shared_prefixes(self) -> list[bytes]:
        directories = [*self._shared_directories, find_shared_repository(self._project.directory)]
        return [os.fsencode(directory) + b"/" for directory in directories if directory]

    @contextmanager
    def _lock_checkpoint(self) -> Iterator[Checkpoint]:
        try:
            with self.lock:
                if not self.checkpoint:
                    text = self._run.prompts.values_list("text", flat=True).first() or ""
                    # `Checkpoint.run` is unique, so a run cannot get a second checkpoint.
                    self.checkpoint = self._run.session.checkpoints.create(
                        project=self._project, run=self._run, label=" ".join(text[:200].split())
                    )
                yield self.checkpoint
        except OSError as error:
            raise UnavailableError(
                "checkpoint_write_failed",
                "a file could not be kept ({cause})",
                cause=error.strerror,
            ) from None

    def _get_covered_path(self, absolute_path: bytes) -> bytes:
        """The path relative to the project, or b"" after noting why checkpoints leave it out."""
        if not absolute_path.startswith(self._prefix):
            for prefix in filter(absolute_path.startswith, self._shared_prefixes):
                self.add_shared_directory_gap(prefix[:-1])
            return b""
        path = absolute_path[len(self._prefix) :]
        if cache_root := self._cache_finder.find_cache_root(path):
            self._add_cache(cache_root)
        return b"" if cache_root or absolute_path in self._hidden_names else path

    def _add_cache(self, path: bytes) -> None:
        if path not in self._changed_caches:
            with self._lock_checkpoint() as checkpoint:
                self._changed_caches.add(path)
                if len(checkpoint.caches) < MAX_LISTED_CACHES:
                    checkpoint.caches.append(format_path(path))
                    checkpoint.save(update_fields=["caches"])

    def _list_renames(self, source: bytes, target: bytes) -> list[tuple[bytes, bytes]]:
        """The covered (old name, new name) of `source` and of everything in it."""
        renames, suffixes = [], [b""]
        while suffixes:
            suffix = suffixes.pop()
            names = self._get_covered_path(source + suffix), self._get_covered_path(target + suffix)
            if any(names):
                renames.append(names)
                # A source outside the project is on another mount, so that rename fails.
                if source.startswith(self._prefix) and not os.path.islink(source + suffix):
                    with suppress(FileNotFoundError, NotADirectoryError):
                        suffixes += [suffix + b"/" + name for name in os.listdir(source + suffix)]
        return renames

    def _list_other_links(self, path: bytes) -> set[bytes]:
        with suppress(OSError):
            file_stat = os.lstat(self._prefix + path)
            if stat.S_ISREG(file_stat.st_mode) and file_stat.st_nlink > 1:
                names = self._link_names.get(file_stat.st_ino, set()) - {b"", path}
                if len(names) + 1 < file_stat.st_nlink:
                    template = gettext("The other hard links of {path} keep its changes.")
                    self.add_gap(template.format(path=format_path(path)))
                return names
        return set()

    def _scan_project(self) -> str:
        return get_scanner(self._store, self._project.directory).scan(self._hidden_paths)

    def _is_alone_in_workspace(self, checkpoint: Checkpoint) -> bool:
        """A profile's workspace is in the data directory, where only its sessions make changes."""
        profile = self._run.session.profile
        other_checkpoints = self._project.checkpoints.exclude(session=checkpoint.session_id)
        return (
            profile is not None
            and profile.workspace_directory == self._project.directory
            and not other_checkpoints.exclude(closed_at__lt=checkpoint.created_at).exists()
        )

    def _save_scan_changes(
        self, checkpoint: Checkpoint, changes: Iterable[Change], is_attributed: bool
    ) -> None:
        stored_changes = []
        for change in changes:
            if change.old_version.is_excluded:
                template = gettext("{path} was changed or deleted, and had been left out.")
                self.add_gap(template.format(path=format_path(bytes(change.path))))
            else:
                change.checkpoint, change.mixed = checkpoint, not is_attributed
                set_line_counts(self._store, change)
                stored_changes.append(change)
        with transaction.atomic():
            Change.objects.bulk_create(stored_changes)
            checkpoint.save(update_fields=["tree"])

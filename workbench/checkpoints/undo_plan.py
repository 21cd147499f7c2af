"""Plans an undo: what each path goes back to, and which steps need the user's decision."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from django.utils.translation import gettext

from runtime_manager.common.exceptions import ApplicationError, ConflictError
from workbench.checkpoints.file_groups import (
    find_rename_sources,
    get_database_path,
    has_unrecorded_wal,
)
from workbench.checkpoints.git_paths import GitPath, parse_git_path
from workbench.checkpoints.git_state import are_equivalent, is_index
from workbench.checkpoints.journal_file import JournalFile
from workbench.checkpoints.object_store import Persistence, get_object_store
from workbench.checkpoints.summary import NetFileChange, compute_net_changes
from workbench.filesystem import read_file
from workbench.models import Checkpoint, Session
from workbench.models.changes import ABSENT_VERSION, Version

MAX_NAMED_PATHS = 5
MAX_GAPS = 100
MAX_GIT_FILE_BYTES = 64 * 2**20
DIGEST_PART_LENGTH = 32


@dataclass(frozen=True)
class PathUndo:
    change: NetFileChange
    current: Version
    conflict: str = ""
    user_version: Version | None = None
    """What someone else left there between two of the agent's changes, if that is the conflict."""


@dataclass(frozen=True)
class UndoStep:
    """Paths that go back together or not at all, such as the two names of a renamed file."""

    paths: tuple[PathUndo, ...]
    """The first one represents the step."""
    verb: str
    conflict: str
    """Why the step needs the user's confirmation. Empty if it does not."""
    restores_user_version: bool
    """Whether it goes back to the user's own version if it is not confirmed."""

    @property
    def change(self) -> NetFileChange:
        return self.paths[0].change

    @property
    def is_directory(self) -> bool:
        return all(path.change.is_directory for path in self.paths)

    @property
    def names(self) -> list[str]:
        """The first few paths, without the files that Git maintains in passing."""
        names = [
            path.change.name
            for path in self.paths[:MAX_NAMED_PATHS]
            if not _is_incidental(path.change)
        ]
        return names or [self.change.name]

    def list_targets(self, is_confirmed: bool) -> Iterator[tuple[PathUndo, Version]]:
        """Each path that changes, with the version that it gets."""
        if is_confirmed or not self.conflict or self.restores_user_version:
            for path in self.paths:
                is_partial = path.user_version is not None and not is_confirmed
                target = path.user_version if is_partial else path.change.old
                if target is not None and target != path.current:
                    yield path, target


@dataclass(frozen=True)
class UndoPlan:
    steps: list[UndoStep]
    gaps: list[str]
    checkpoints: Sequence[Checkpoint]
    unselected_paths: Collection[bytes]
    """The paths that remain to be undone, if the plan is restricted to one file."""
    has_stale_conflicts: bool = False
    """Whether a conflicting file has changed since the preview, so it must not be overwritten."""

    @property
    def digest(self) -> str:
        """A hash of the steps, then one of the conflicting versions. Neither is translated.

        A file that keeps changing, such as a log, thus blocks only the overwriting of conflicts.
        """
        steps_hash, conflicts_hash = hashlib.sha256(), hashlib.sha256()
        for step in self.steps:
            targets = [
                (path.change.path, path.change.last, path.change.old, path.user_version)
                for path in step.paths
            ]
            steps_hash.update(repr((targets, bool(step.conflict))).encode())
            if step.conflict:
                versions = [path.current for path in step.paths if path.current != path.change.new]
                conflicts_hash.update(repr(versions).encode())
        return "".join(
            part.hexdigest()[:DIGEST_PART_LENGTH] for part in (steps_hash, conflicts_hash)
        )


def plan_undo(session: Session, checkpoints: Sequence[Checkpoint], change_id: int = 0) -> UndoPlan:
    """A nonzero `change_id` restricts the plan to the step that contains that change."""
    if any(checkpoint.state == Checkpoint.State.EXPIRED for checkpoint in checkpoints):
        raise ConflictError(
            "checkpoint_expired",
            "That is older than the checkpoints that are kept. Choose a later turn.",
        )
    planner = _UndoPlanner(session, checkpoints)
    steps, unselected_paths = [], set()
    for step in planner.build_steps():
        if not change_id or any(path.change.last == change_id for path in step.paths):
            steps.append(step)
        elif not step.is_directory:
            unselected_paths.add(step.change.path)
    gaps = [gap for gap, last in planner.gaps if change_id in (0, last)]
    if not change_id:
        gaps = [gap for checkpoint in checkpoints for gap in checkpoint.gaps] + gaps
    return UndoPlan(steps, list(dict.fromkeys(gaps))[:MAX_GAPS], checkpoints, unselected_paths)


def _is_incidental(change: NetFileChange) -> bool:
    git_path = parse_git_path(change.path)
    return git_path is not None and (git_path.is_incidental or change.is_directory)


class _UndoPlanner:
    def __init__(self, session: Session, checkpoints: Sequence[Checkpoint]) -> None:
        net_changes = compute_net_changes(checkpoints, includes_reverted=True)
        self._store = get_object_store(session.project_id)
        self._project_directory = session.project.directory
        self._changes = {change.path: change for change in net_changes}
        self._rename_sources = find_rename_sources(net_changes)
        self._open_paths = {
            path
            for checkpoint in checkpoints
            for path, _ in JournalFile.for_checkpoint(self._store, checkpoint.pk).read_records()
        }
        """The files that a background process of these checkpoints is still writing."""
        self._head_refs: dict[bytes, set[bytes]] = {}
        self.gaps: list[tuple[str, int]] = []
        """Each with the id of its change."""

    def build_steps(self) -> Iterator[UndoStep]:
        groups: dict[Hashable, list[PathUndo]] = defaultdict(list)
        for change in self._changes.values():
            git_path = parse_git_path(change.path)
            if path_undo := self._plan_path(change, git_path):
                groups[self._get_group_key(change, git_path)].append(path_undo)
        for key, paths in groups.items():
            if any(path.current != path.change.old or path.user_version for path in paths):
                yield self._build_step(key, paths)

    def _build_step(self, key: Hashable, paths: list[PathUndo]) -> UndoStep:
        paths.sort(key=lambda path: (not path.conflict, _is_incidental(path.change)))
        first, conflicts = paths[0], [path for path in paths if path.conflict]
        conflict = first.conflict
        restores_user_version = bool(conflicts) and all(path.user_version for path in conflicts)
        verb = "Restore" if first.current.mode else "Bring back"
        if not first.change.old.mode:
            verb = "Delete"
        match key:
            case ("repository", bytes(git_directory)):
                paths.sort(key=lambda path: path.change.path != git_directory)
                verb, restores_user_version = "Delete", False
                if self._has_unrecorded_files(git_directory):
                    conflict = gettext("The repository has been used since.")
            case ("checkout", _):
                # A mixture of two states would leave HEAD, its branch and the index inconsistent.
                verb = "Restore"
                restores_user_version &= not any(path.current.mode for path in conflicts)
            case ("file", _) if len(paths) > 1:
                if any(path.change.path in self._rename_sources for path in paths):
                    verb = "Rename back"
                else:  # A database is consistent only with the log of the same moment.
                    restores_user_version = False
        return UndoStep(tuple(paths), verb, conflict, restores_user_version)

    def _get_group_key(self, change: NetFileChange, git_path: GitPath | None) -> Hashable:
        if git_path and self._is_new_repository(git_path):
            return "repository", git_path.git_directory
        if not git_path or git_path.is_setting:
            return "file", get_database_path(self._rename_sources.get(change.path, change.path))
        if git_path.is_object or change.is_directory:
            return "objects", git_path.git_directory
        if git_path.ref and git_path.ref not in self._get_head_refs(git_path.git_directory):
            return "ref", git_path.git_directory, git_path.ref
        if git_path.name == b"packed-refs" and not self._list_packed_head_refs(git_path, change):
            return "ref", git_path.git_directory
        return "checkout", git_path.git_directory

    def _plan_path(self, change: NetFileChange, git_path: GitPath | None) -> PathUndo | None:
        is_existing_repository = git_path and not self._is_new_repository(git_path)
        if is_existing_repository and git_path and git_path.is_object and not change.old.mode:
            return None  # New objects stay, so that undone commits can be recovered.
        current = self._read_current_version(change.path)
        if change.path in self._open_paths:
            change = replace(change, new=current)
        if change.old.is_excluded:
            template = gettext("{path} stays as it is: it may be a file of which no copy was kept.")
            self.gaps.append((template.format(path=change.name), change.last))
            return None
        if current != change.old and (current.is_excluded or change.new.is_excluded):
            template = gettext("{path} stays as it is: it is too large to keep, or cannot be read.")
            self.gaps.append((template.format(path=change.name), change.last))
            return None
        if git_path and git_path.is_incidental:
            is_kept = current != change.new or self._extends_head_log(git_path, change, current)
            return None if is_existing_repository and is_kept else PathUndo(change, current)
        if git_path and (conflict := self._find_ref_conflict(git_path, change, current)):
            return PathUndo(change, current, conflict)
        return self._plan_file(change, current, git_path)

    def _plan_file(
        self, change: NetFileChange, current: Version, git_path: GitPath | None
    ) -> PathUndo | None:
        def is_same(first: Version, second: Version) -> bool:
            return are_equivalent(self._store, change.path, first, second)

        edits = [after for before, after in change.external_edits if not is_same(before, after)]
        is_unchanged = is_same(current, change.new) and not (
            current.mode and has_unrecorded_wal(self._project_directory, change.path, self._changes)
        )
        if current == change.old and not (edits and is_unchanged):
            if (edits or change.mixed) and change.first != change.last and not git_path:
                template = gettext(
                    "{path} is as it was, but had a version in between that may have been yours."
                )
                self.gaps.append((template.format(path=change.name), change.last))
            return None
        if not is_unchanged:
            is_ref = git_path and (git_path.ref or git_path.name == b"HEAD")
            conflict = (
                gettext("It has moved since.") if is_ref else gettext("It has been changed since.")
            )
            return PathUndo(change, current, conflict)
        may_hold_user_text = change.mixed and current not in (ABSENT_VERSION, change.old)
        if may_hold_user_text or (edits[-1].is_excluded if edits else change.mixed):
            return PathUndo(change, current, gettext("Someone else may have changed it too."))
        if edits:
            conflict = gettext("Someone else changed it between two of the agent's changes.")
            return PathUndo(change, current, conflict, edits[-1])
        return PathUndo(change, current)

    def _find_ref_conflict(self, git_path: GitPath, change: NetFileChange, current: Version) -> str:
        """The conflicts of a new branch that its own file does not show."""
        head_path = git_path.git_directory + b"/HEAD"
        if git_path.name == b"packed-refs" and head_path not in self._changes:
            old_content = self._store.read_small_blob(change.old) or b""
            for ref in self._list_packed_head_refs(git_path, change):
                loose_change = self._changes.get(b"%b/%b" % (git_path.git_directory, ref))
                if b" %b\n" % ref not in old_content and not (
                    loose_change and loose_change.old.mode
                ):
                    return gettext("It has been checked out since.")
        if not git_path.ref or change.old.mode or change.is_directory:
            return ""
        if head_path not in self._changes and current.mode:
            is_checked_out = git_path.ref in self._get_head_refs(git_path.git_directory)
            # A commit on the current branch can create its file too, but is in HEAD's reflog.
            log_path = b"%b/logs/HEAD" % git_path.git_directory
            if is_checked_out and log_path not in self._changes:
                return gettext("It has been checked out since.")
        if change.new.mode and not current.mode:
            packed_refs = self._read_content(git_path.git_directory + b"/packed-refs")
            if b" %b\n" % git_path.ref in packed_refs:
                template = gettext("{path} stays as it is: Git has moved it into packed-refs.")
                self.gaps.append((template.format(path=change.name), change.last))
                return gettext("It has moved since.")
        return ""

    def _list_packed_head_refs(self, git_path: GitPath, change: NetFileChange) -> list[bytes]:
        """The branches of HEAD that have no file, and whose entry in packed-refs has changed."""
        old_lines = set((self._store.read_small_blob(change.old) or b"").splitlines())
        new_lines = set(self._read_content(change.path).splitlines()) - old_lines
        refs = {line.partition(b" ")[2] for line in new_lines}
        return [
            ref
            for ref in refs & self._get_head_refs(git_path.git_directory)
            if ref and not self._read_content(b"%b/%b" % (git_path.git_directory, ref))
        ]

    def _extends_head_log(self, git_path: GitPath, change: NetFileChange, current: Version) -> bool:
        """HEAD's reflog keeps its new entries, so that `git reflog` finds undone commits."""
        return (
            git_path.name.endswith(b"logs/HEAD")
            and bool(current.mode)
            and self._read_content(change.path).startswith(self._store.read_blob(change.old))
        )

    def _is_new_repository(self, git_path: GitPath) -> bool:
        change = self._changes.get(git_path.git_directory)
        return change is not None and change.old == ABSENT_VERSION and change.new.is_directory

    def _has_unrecorded_files(self, git_directory: bytes) -> bool:
        prefix = os.fsencode(self._project_directory) + b"/"
        paths = (
            os.path.join(parent, name).removeprefix(prefix)
            for parent, _, names in os.walk(prefix + git_directory)
            for name in names
        )
        return any(path not in self._changes and not is_index(path) for path in paths)

    def _get_head_refs(self, git_directory: bytes) -> set[bytes]:
        """The branches that HEAD names now, and named before and after the changes."""
        if git_directory not in self._head_refs:
            contents = [self._read_content(git_directory + b"/HEAD")]
            if change := self._changes.get(git_directory + b"/HEAD"):
                contents += filter(None, map(self._store.read_small_blob, (change.old, change.new)))
            self._head_refs[git_directory] = {
                content.removeprefix(b"ref:").strip() for content in contents
            }
        return self._head_refs[git_directory]

    def _read_current_version(self, path: bytes) -> Version:
        if is_index(path):  # `are_equivalent` reads it from the store.
            with self._store.lock:
                return self._store.try_store_version(self._project_directory, path)
        return self._store.read_version(self._project_directory, path, Persistence.NONE)

    def _read_content(self, path: bytes) -> bytes:
        with suppress(ApplicationError):
            absolute_path = self._project_directory / os.fsdecode(path)
            if result := read_file(self._project_directory, absolute_path, MAX_GIT_FILE_BYTES):
                return result[0]
        return b""

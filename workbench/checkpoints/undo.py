"""Applies an undo idempotently, so that it can resume after a crash."""

import os
import shutil
import stat
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext

from runtime_manager.common.atomic_files import open_atomic_writer
from runtime_manager.common.exceptions import ApplicationError, ConflictError, UnavailableError
from workbench.checkpoints.object_store import (
    ObjectStore,
    Persistence,
    format_path,
    get_object_store,
)
from workbench.checkpoints.summary import (
    NetFileChange,
    compute_net_changes,
    filter_file_changes,
    list_git_changes,
    set_line_counts,
)
from workbench.checkpoints.undo_plan import UndoPlan
from workbench.checkpoints.undo_validation import build_stale_preview_error
from workbench.filesystem import open_parent_directory
from workbench.history.branches import append_entry, rewind_before
from workbench.history.index import update_index
from workbench.models import Change, Checkpoint, Session
from workbench.models.changes import ABSENT_VERSION, Version
from workbench.policy.secret_index import mask_project_texts
from workbench.transcript.pi_messages import UNDO_MESSAGE_TYPE

MAX_REPORTED_FILES = 100
MAX_LABEL_LENGTH = 200


def begin_undo(
    session: Session, plan: UndoPlan, overwrite_ids: Collection[int], rewind_to: int | None
) -> Checkpoint:
    """Store the versions to be replaced. Once this returns, the undo survives a crash."""
    if overwrite_ids and plan.has_stale_conflicts:
        raise build_stale_preview_error()
    store = get_object_store(session.project_id)
    undo = Checkpoint(session=session, project=session.project, rewind_to=rewind_to)
    changes, remaining_paths = [], set(plan.unselected_paths)
    overwrite_ids = set(overwrite_ids)
    with store.lock:
        for step in plan.steps:
            is_confirmed = step.change.last in overwrite_ids
            if step.conflict and not is_confirmed:
                remaining_paths.add(step.change.path)
            for path, target in step.list_targets(is_confirmed):
                current = _store_current_version(store, session.project.directory, path.change)
                if current != path.current:
                    raise ConflictError(
                        "undo_file_changed",
                        "{path} has just changed. Look at the undo again.",
                        path=path.change.name,
                    )
                change = Change(checkpoint=undo, path=path.change.path)
                (change.old_mode, change.old_blob) = current
                (change.new_mode, change.new_blob) = target
                set_line_counts(store, change)
                changes.append(change)
        if not changes and not rewind_to:
            raise ConflictError("undo_empty", "There is nothing to undo: no file would change.")
        undone_paths = {bytes(change.path) for change in changes}
        undo.undo_states = _compute_undo_states(plan, undone_paths, remaining_paths)
        undo.label = _build_label(plan, undo.undo_states)[:MAX_LABEL_LENGTH]
        with transaction.atomic():
            undo.save()
            Change.objects.bulk_create(changes)
    return undo


def _compute_undo_states(
    plan: UndoPlan, undone_paths: set[bytes], remaining_paths: set[bytes]
) -> dict[str, str]:
    paths_by_checkpoint = defaultdict(set)
    changes = Change.objects.filter(checkpoint__in=plan.checkpoints)
    for checkpoint_id, path in changes.values_list("checkpoint", "path"):
        paths_by_checkpoint[str(checkpoint_id)].add(bytes(path))
    states = Checkpoint.UndoState
    return {
        key: states.PARTLY_UNDONE if paths & remaining_paths else states.UNDONE
        for key, paths in paths_by_checkpoint.items()
        if paths & undone_paths or not paths & remaining_paths
    }


def _build_label(plan: UndoPlan, undo_states: dict[str, str]) -> str:
    targets = [checkpoint for checkpoint in plan.checkpoints if str(checkpoint.pk) in undo_states]
    if plan.unselected_paths and plan.steps:
        return gettext("Undo of {path}").format(path=plan.steps[0].change.name)
    if len(targets) > 1:
        return gettext("Undo since “{label}”").format(label=targets[0].label)
    return gettext("Undo of “{label}”").format(label=targets[0].label) if targets else "Undo"


def _store_current_version(
    store: ObjectStore, project_directory: Path, net_change: NetFileChange
) -> Version:
    try:
        return store.read_version(project_directory, net_change.path, Persistence.ALL)
    except (OSError, ApplicationError) as error:
        raise UnavailableError(
            "undo_backup_failed",
            "Nothing was undone, since no copy of {path} could be kept: {cause}.",
            path=net_change.name,
            cause=_describe_error(error),
        ) from None


def _describe_error(error: Exception) -> str:
    """The untranslated cause, because the model reads an undo's gaps."""
    text = error.model_message if isinstance(error, ApplicationError) else str(error)
    return getattr(error, "strerror", None) or text.removesuffix(".")


def finish_undo(undo: Checkpoint) -> None:
    """Apply the changes of `undo` to the project, and close it. Idempotent."""
    store, project_directory = get_object_store(undo.project_id), undo.project.directory
    changes = sorted(undo.changes.all(), key=lambda change: bytes(change.path))
    errors: dict[int, str] = {}
    # Remove bottom-up, restore top-down, then set each directory's mode after its content.
    for apply_phase, ordered_changes in (
        (_remove_obsolete_entry, changes[::-1]),
        (_restore_entry, changes),
        (_restore_directory_mode, changes[::-1]),
    ):
        for change in (change for change in ordered_changes if change.pk not in errors):
            try:
                apply_phase(store, project_directory, change)
            except (OSError, ApplicationError) as error:
                errors[change.pk] = _describe_error(error)
    undo.gaps = [
        f"{format_path(bytes(change.path))} was left as it is: {errors[change.pk]}."
        for change in changes
        if change.pk in errors
        and not (change.old_version.is_directory and change.new_version == ABSENT_VERSION)
    ][:MAX_REPORTED_FILES]
    undo.changes.filter(pk__in=list(errors)[:10_000]).delete()
    if undo.rewind_to:
        rewind_before(undo.session, undo.rewind_to)
    _append_undo_message(undo)
    undo.state, undo.closed_at = Checkpoint.State.CLOSED, timezone.now()
    undo.last_seq = update_index(undo.session).last_seq
    undo.save()


def _read_pending_version(
    store: ObjectStore, project_directory: Path, change: Change
) -> Version | None:
    """The path's current version, or None if `change` has been applied already."""
    current = store.read_version(project_directory, bytes(change.path), Persistence.NONE)
    if current == change.new_version:
        return None
    if current not in (change.old_version, ABSENT_VERSION) and not (
        current.is_directory and change.new_version.is_directory
    ):
        raise ConflictError("file_changed_during_undo", "it changed during the undo")
    return current


def _get_basename(change: Change) -> str:
    return os.path.basename(os.fsdecode(bytes(change.path)))


def _remove_obsolete_entry(store: ObjectStore, project_directory: Path, change: Change) -> None:
    current = _read_pending_version(store, project_directory, change)
    target = change.new_version
    is_replaceable = stat.S_ISREG(target.mode) and not (current and current.is_directory)
    if (
        current
        and current.mode
        and not is_replaceable
        and not (current.is_directory and target.is_directory)
    ):
        store.open_blob(target).close()  # Fail before the removal if the target is missing.
        with _open_writable_parent(project_directory, change) as directory_fd:
            (os.rmdir if current.is_directory else os.unlink)(
                _get_basename(change), dir_fd=directory_fd
            )


def _restore_entry(store: ObjectStore, project_directory: Path, change: Change) -> None:
    current = _read_pending_version(store, project_directory, change)
    target = change.new_version
    name = _get_basename(change)
    if current is None or current.is_directory or target == ABSENT_VERSION:
        return
    with (
        store.open_blob(target) as content,
        _open_writable_parent(project_directory, change) as directory_fd,
    ):
        parent_stat = os.fstat(directory_fd)
        needs_chown = os.geteuid() == 0 and parent_stat.st_uid != 0
        if target.is_directory:
            os.mkdir(name, 0o700, dir_fd=directory_fd)
        elif stat.S_ISLNK(target.mode):
            os.symlink(os.fsdecode(content.read()), name, dir_fd=directory_fd)
        else:
            with open_atomic_writer(
                Path(name),
                stat.S_IMODE(target.mode),
                directory_fd,
                f"undo-{change.pk}",
                keep_attributes=True,
            ) as file:
                shutil.copyfileobj(content, file)
                if needs_chown:  # Before chmod, because chown clears set-user-ID.
                    os.fchown(file.fileno(), parent_stat.st_uid, parent_stat.st_gid)
        if needs_chown and not stat.S_ISREG(target.mode):
            os.chown(
                name,
                parent_stat.st_uid,
                parent_stat.st_gid,
                dir_fd=directory_fd,
                follow_symlinks=False,
            )


def _restore_directory_mode(store: ObjectStore, project_directory: Path, change: Change) -> None:
    if change.new_version.is_directory:
        with open_parent_directory(
            project_directory, project_directory / os.fsdecode(bytes(change.path)) / "child"
        ) as directory_fd:
            os.fchmod(directory_fd, stat.S_IMODE(change.new_mode))


@contextmanager
def _open_writable_parent(project_directory: Path, change: Change) -> Iterator[int]:
    """Open the parent directory of `change.path`, and make it temporarily writable."""
    with open_parent_directory(
        project_directory, project_directory / os.fsdecode(bytes(change.path)), create=True
    ) as directory_fd:
        mode = stat.S_IMODE(os.fstat(directory_fd).st_mode)
        if not mode & stat.S_IWUSR:
            os.fchmod(directory_fd, mode | stat.S_IWUSR)
        try:
            yield directory_fd
        finally:
            if not mode & stat.S_IWUSR:
                os.fchmod(directory_fd, mode)


def _append_undo_message(undo: Checkpoint) -> None:
    net_changes = compute_net_changes([undo])
    files, git_names = filter_file_changes(net_changes), list_git_changes(net_changes)
    lines = [f"- {net.name}: {'deleted' if not net.new.mode else 'restored'}" for net in files]
    lines = [f"- Git's {name}: restored" for name in git_names] + lines
    overflow_lines = [f"- and {len(lines) - MAX_REPORTED_FILES} more"] * (
        len(lines) > MAX_REPORTED_FILES
    )
    header = "The user undid changes to these files. Read them again before you rely on them."
    text = "\n".join([header, *lines[:MAX_REPORTED_FILES], *overflow_lines, *undo.gaps])
    text, *gaps = mask_project_texts(undo.project.directory, [text, *undo.gaps])
    details = {"checkpoint": undo.pk, "files": len(files), "gaps": gaps}
    message = {"type": "custom_message", "customType": UNDO_MESSAGE_TYPE, "display": True}
    if net_changes or undo.gaps:
        append_entry(undo.session, message | {"content": text, "details": details})

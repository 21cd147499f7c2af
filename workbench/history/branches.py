"""Creates history files and switches their branches. No worker may have the file open."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import suppress

from django.utils import timezone

from runtime_manager.common.atomic_files import (
    ensure_private_directory,
    open_atomic_writer,
    sync_to_disk,
    write_atomically,
)
from runtime_manager.common.exceptions import ConflictError
from runtime_manager.common.records import Json, encode_record, parse_record
from workbench.history.index import read_entries, update_index
from workbench.models import Entry, Session

HISTORY_VERSION = 3
READ_BATCH_SIZE = 200


def _format_current_time() -> str:
    return timezone.now().isoformat(timespec="milliseconds").replace("+00:00", "Z")


def build_header(session: Session) -> Json:
    header = {
        "type": "session",
        "version": HISTORY_VERSION,
        "id": str(session.pk),
        "timestamp": _format_current_time(),
    }
    return header | {"cwd": session.project.path}


def ensure_history(session: Session) -> None:
    """Create the file. Pi writes nothing before the first message, not even user commands."""
    if not session.history_file.exists():
        ensure_private_directory(session.directory)
        write_atomically(session.history_file, encode_record(build_header(session)))


def sync_history(session: Session) -> None:
    """Pi never syncs its file. `update_index` reports one that is missing or unreadable."""
    with suppress(OSError):
        for path in (session.history_file, session.directory, session.directory.parent):
            sync_to_disk(path)


def append_entry(session: Session, entry: Json, parent: str | None = None) -> None:
    """Append `entry` as the new leaf. `parent` defaults to the current leaf."""
    parent = update_index(session).leaf if parent is None else parent
    tree_fields = {
        "id": secrets.token_hex(4),
        "parentId": parent or None,
        "timestamp": _format_current_time(),
    }
    with session.history_file.open("ab+") as file:
        lacks_newline = os.pread(file.fileno(), 1, max(0, file.tell() - 1)) not in (b"\n", b"")
        file.write(b"\n" * lacks_newline + encode_record(entry | tree_fields))
    update_index(session)


def _set_leaf(session: Session, parent: str) -> None:
    """Pi resumes at the last entry, and omits `custom` entries from the model's context."""
    append_entry(session, {"type": "custom", "customType": "pilothouse-branch"}, parent)


def get_entry(session: Session, seq: int, role: str = "") -> Entry:
    entry = session.entries.filter(seq=seq).first()
    if entry is None or (role and entry.role != role):
        raise ConflictError(
            "entry_not_in_session", "That message is not in this session. Reload the page."
        )
    return entry


def rewind_before(session: Session, seq: int) -> None:
    _set_leaf(session, get_entry(session, seq, "user").parent)


def is_rewind_unused(session: Session, previous_leaf_seq: int) -> bool:
    """Whether the entry `previous_leaf_seq` left the active branch, and no message followed."""
    update_index(session)
    messages = session.entries.filter(seq__gt=previous_leaf_seq, role__in=["user", "assistant"])
    previous_leaf = session.entries.filter(seq=previous_leaf_seq, on_path=False)
    return previous_leaf.exists() and not messages.exists()


def switch_branch(session: Session, seq: int) -> None:
    """Switch to the newest descendant of the entry `seq`."""
    leaf = get_entry(session, seq).uid
    descendants = {leaf}
    later_entries = session.entries.filter(seq__gt=seq).order_by("seq")
    for uid, parent in later_entries.values_list("uid", "parent"):
        if parent in descendants:
            descendants.add(leaf := uid)
    _set_leaf(session, leaf)


def iterate_path_entries(
    session: Session, before: int | None = None
) -> Iterator[tuple[Entry, Json]]:
    """Yield the entries of the active branch in order, reading them in batches."""
    branch_entries = session.entries.filter(on_path=True, seq__lt=before or 2**31).order_by("seq")
    last_seq = 0
    while rows := list(branch_entries.filter(seq__gt=last_seq)[:READ_BATCH_SIZE]):
        last_seq = rows[-1].seq
        yield from read_entries(session, rows)


def copy_active_branch(source: Session, fork: Session, before: int | None) -> None:
    ensure_private_directory(fork.directory)
    with open_atomic_writer(fork.history_file) as file:
        file.write(encode_record(build_header(fork) | {"parentSession": str(source.pk)}))
        file.writelines(encode_record(record) for _, record in iterate_path_entries(source, before))


def set_working_directory(session: Session) -> None:
    """Rewrite the header's `cwd`, which Pi uses in preference to its process's directory."""
    ensure_history(session)
    with (
        session.history_file.open("rb") as old_file,
        open_atomic_writer(session.history_file) as new_file,
    ):
        header = parse_record(old_file.readline()) or build_header(session)
        new_file.write(encode_record(header | {"cwd": session.project.path}))
        shutil.copyfileobj(old_file, new_file)

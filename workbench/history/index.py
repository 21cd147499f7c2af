"""Incrementally indexes a history file, reading only the appended lines."""

import os
from collections.abc import Iterable
from itertools import batched, islice
from typing import BinaryIO

from django.db import transaction
from django.db.models import Max

from runtime_manager.common.exceptions import UnavailableError
from runtime_manager.common.records import Json, get_object_field, get_string_field, parse_record
from runtime_manager.database_locks import lock_row, lock_table
from workbench.history import search
from workbench.history.usage import count_tokens, record_usage
from workbench.models import Entry, HistoryIndex, Session

# One transaction indexes this many lines, so that a long file does not block other writers.
BATCH_LINE_COUNT = 500

ParsedLine = tuple[bytes, Json | None]


class HistoryUnreadableError(UnavailableError):
    def __init__(self, session: Session, error: OSError) -> None:
        super().__init__(
            "history_unreadable",
            "The history file {path} cannot be opened: {cause}. Restore it or its permissions.",
            path=session.history_file,
            cause=error.strerror,
        )


def _open_history(session: Session) -> BinaryIO | None:
    """None if the session has no file yet."""
    try:
        return session.history_file.open("rb")
    except FileNotFoundError:
        return None
    except OSError as error:
        raise HistoryUnreadableError(session, error) from None


def validate_history_file(session: Session) -> None:
    if file := _open_history(session):
        file.close()


def count_unindexed_bytes(session: Session) -> int:
    index = get_stored_index(session)
    try:
        file_stat = session.history_file.stat()
    except OSError:
        return 0
    is_same_file = index.inode == str(file_stat.st_ino) and index.size <= file_stat.st_size
    return file_stat.st_size - (index.size if is_same_file else 0)


def update_index(session: Session) -> HistoryIndex:
    index = get_stored_index(session)
    if not (file := _open_history(session)):
        return index
    with file:
        file_stat = os.fstat(file.fileno())
        inode = str(file_stat.st_ino)
        if (index.inode, index.size) == (inode, file_stat.st_size):
            return index
        while True:
            # Parse outside the transaction, so that other writers can acquire the lock.
            offset = index.size if _is_index_of_file(index, file) else 0
            lines = _read_lines(file, offset)
            with transaction.atomic():
                lock_row(session)
                index = get_stored_index(session)
                if not _is_index_of_file(index, file):
                    delete_index(session)
                    # The requests in the file replace a daily total, which has no fingerprint.
                    session.usage.filter(fingerprint=None).delete()
                    index = HistoryIndex(session=session, inode=inode, number=_allocate_number())
                if index.size != offset:  # Another thread has indexed these lines meanwhile.
                    continue
                _index_lines(session, index, lines)
                index.save()
            if len(lines) < BATCH_LINE_COUNT:
                return index


def _is_index_of_file(index: HistoryIndex, file: BinaryIO) -> bool:
    """False if the file was replaced or truncated after `index` was stored."""
    file_stat = os.fstat(file.fileno())
    return index.inode == str(file_stat.st_ino) and index.size <= file_stat.st_size


def _allocate_number() -> int:
    lock_table(HistoryIndex)
    highest: int | None = HistoryIndex.objects.aggregate(highest=Max("number"))["highest"]
    return (highest or 0) + 1


def has_damaged_tail(session: Session) -> bool:
    """Whether the last line is truncated or unparsable, as after a write to a full disk."""
    index = update_index(session)
    end_offset = index.size
    if index.unreadable_lines:
        last_entry = session.entries.order_by("seq").last()
        end_offset = last_entry.offset + last_entry.length if last_entry else 0
    return end_offset < session.history_file.stat().st_size


def delete_index(session: Session) -> None:
    if index := HistoryIndex.objects.filter(session=session).first():
        search.remove_texts(index.number)
        session.entries.all().delete()
        index.delete()


def get_stored_index(session: Session) -> HistoryIndex:
    return HistoryIndex.objects.filter(session=session).first() or HistoryIndex(session=session)


def _read_lines(file: BinaryIO, offset: int) -> list[ParsedLine]:
    file.seek(offset)
    # A line without a newline is still being written, or is truncated until Pi resumes.
    lines = islice(file, BATCH_LINE_COUNT)
    return [(line, parse_record(line)) for line in lines if line.endswith(b"\n")]


def _index_lines(session: Session, index: HistoryIndex, lines: list[ParsedLine]) -> None:
    entries: list[Entry] = []
    records, has_branched = [], False
    for line, record in lines:
        if record is None:
            index.unreadable_lines += bool(line.strip())
        elif record.get("type") != "session":
            entry = _build_entry(index, record, len(line))
            if entry.parent != index.leaf:
                entry.turn, has_branched = _find_turn(session, entry, entries), True
            index.last_seq, index.leaf = entry.seq, entry.uid
            index.turn = entry.seq if entry.role == "user" else entry.turn
            entries.append(entry)
            records.append(record)
        elif record.get("parentSession"):
            index.forked_at = get_string_field(record, "timestamp")[:40]
        index.size += len(line)
    Entry.objects.bulk_create(entries)
    texts = map(search.get_searchable_text, records)
    search.add_texts(index.number, zip((entry.seq for entry in entries), texts, strict=True))
    record_usage(session, index, records)
    if has_branched:
        _mark_active_branch(index)


def _find_turn(session: Session, entry: Entry, unsaved_entries: list[Entry]) -> int:
    if not entry.parent:
        return 0
    parent = next(
        (candidate for candidate in reversed(unsaved_entries) if candidate.uid == entry.parent),
        None,
    )
    parent = parent or session.entries.filter(uid=entry.parent).order_by("-seq").first()
    if parent is None:
        return entry.turn
    return parent.seq if parent.role == "user" else parent.turn


def _build_entry(index: HistoryIndex, record: Json, length: int) -> Entry:
    seq, message = index.last_seq + 1, get_object_field(record, "message")
    return Entry(
        session_id=index.session_id,
        seq=seq,
        uid=get_string_field(record, "id")[:100] or f"line-{seq}",
        parent=get_string_field(record, "parentId")[:100] if "parentId" in record else index.leaf,
        role=(get_string_field(message, "role") or get_string_field(record, "type"))[:40],
        offset=index.size,
        length=length,
        turn=index.turn,
        context=count_tokens(get_object_field(message, "usage"))
        if message.get("role") == "assistant"
        else 0,
    )


def _mark_active_branch(index: HistoryIndex) -> None:
    entries = Entry.objects.filter(session_id=index.session_id)
    rows = list(entries.order_by("-seq").values_list("seq", "uid", "parent", "on_path"))
    known_uids = {uid for _, uid, _, _ in rows}
    expected_uid: str | None = index.leaf
    changed_seqs: dict[bool, list[int]] = {True: [], False: []}
    for seq, uid, parent, was_on_path in rows:
        on_path = expected_uid in (uid, None)
        if on_path:
            # If the parent's line is unparsable, continue with the preceding entry.
            expected_uid = parent if parent in known_uids or not parent else None
        if on_path != was_on_path:
            changed_seqs[on_path].append(seq)
    for on_path, seqs in changed_seqs.items():
        for batch in batched(seqs, BATCH_LINE_COUNT, strict=False):
            entries.filter(seq__in=batch).update(on_path=on_path)


def read_entries(session: Session, entries: Iterable[Entry]) -> list[tuple[Entry, Json]]:
    if not (file := _open_history(session)):
        return []
    with file:
        return [
            (entry, parse_record(os.pread(file.fileno(), entry.length, entry.offset)) or {})
            for entry in entries
        ]

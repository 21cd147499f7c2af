"""Detects that a history file was deleted, replaced or truncated, and rebuilds it from entries."""

import os
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from django.utils.translation import gettext

from runtime_manager.common.atomic_files import ensure_private_directory, open_atomic_writer
from runtime_manager.common.records import Json, encode_record, get_string_field, parse_record
from workbench.history.branches import build_header
from workbench.history.index import update_index
from workbench.models import HistoryIndex, Session
from workbench.transcript.items import Notice, Tone

FINGERPRINT_TAIL_BYTES = 256
# A worker writes these before every run if they are missing.
_SETTING_TYPES = ("model_change", "thinking_level_change")


@dataclass(frozen=True)
class Fingerprint:
    """The default matches no file."""

    inode: int = 0
    size: int = 0
    tail: bytes = b""

    @classmethod
    def read(cls, path: Path) -> Self:
        with suppress(OSError), path.open("rb") as file:
            status = os.fstat(file.fileno())
            length = min(status.st_size, FINGERPRINT_TAIL_BYTES)
            tail = os.pread(file.fileno(), length, status.st_size - length)
            return cls(status.st_ino, status.st_size, tail)
        return cls()

    def is_prefix_of(self, path: Path) -> bool:
        """Whether `path` has only been appended to since this fingerprint was read."""
        try:
            with path.open("rb") as file:
                tail = os.pread(file.fileno(), len(self.tail), self.size - len(self.tail))
                return (os.fstat(file.fileno()).st_ino, tail) == (self.inode, self.tail)
        except FileNotFoundError:
            return False
        except OSError:  # It cannot be repaired either. `HistoryUnreadableError` reports it.
            return True


@dataclass(frozen=True)
class Restoration:
    displaced_file: Path | None
    """A copy of the file that was found, if it had lines that the restored history lacks."""

    def build_notice(self, key: str) -> Notice:
        text = gettext(
            "The history file was deleted, replaced or truncated, so it was written again from "
            "the worker's memory."
        )
        if self.displaced_file:
            template = gettext("The file that replaced it is now {path}.")
            text += f" {template.format(path=self.displaced_file)}"
        return Notice(key, gettext("History restored"), text, Tone.WARNING)


def restore_history(session: Session, entries: Sequence[Json]) -> Restoration | None:
    """Make the file contain `entries`. None if it does already.

    The file's version of an entry takes precedence, so that a deliberate edit is not reverted.
    """
    lines: list[bytes] = []
    with suppress(FileNotFoundError), session.history_file.open("rb") as file:
        lines = [line for line in file if line.strip()]
    header = parse_record(lines[0]) if lines else None
    if has_header := bool(header and header.get("type") == "session"):
        del lines[0]
    lines_by_id = {get_string_field(parse_record(line) or {}, "id"): line for line in lines}
    is_complete = has_header and all(
        entry["id"] in lines_by_id or entry["type"] in _SETTING_TYPES for entry in entries
    )
    restoration = None
    if not is_complete:
        displaced_file = None
        # A truncation leaves a partial last line, which is not foreign content.
        known_ids = {entry["id"] for entry in entries}
        if any(
            entry_id not in known_ids and (len(lines) == 1 or line.endswith(b"\n"))
            for entry_id, line in lines_by_id.items()
        ):
            displaced_file = session.directory / f"history.displaced-{time.time_ns() // 10**6}"
            shutil.copy(session.history_file, displaced_file)
        own_header = _select_header(session, header if has_header else None)
        ensure_private_directory(session.directory)
        with open_atomic_writer(session.history_file) as file:
            file.write(encode_record(own_header))
            for entry in entries:
                file.write(encode_record(parse_record(lines_by_id.get(entry["id"], b"")) or entry))
        restoration = Restoration(displaced_file)
    # A rewrite in place, or a reused inode, would otherwise leave stale offsets in the index.
    HistoryIndex.objects.filter(session=session).update(inode="")
    update_index(session)
    return restoration


def _select_header(session: Session, found_header: Json | None) -> Json:
    """Another session's header would change the directory in which Pi resumes."""
    if found_header and found_header.get("id") in (str(session.pk), session.origin):
        return found_header | {"cwd": session.project.path}
    header = build_header(session) | {"id": session.origin or str(session.pk)}
    index = HistoryIndex.objects.filter(session=session).first()
    if index and index.forked_at:  # Earlier usage must remain counted in the parent only.
        header |= {"parentSession": "unknown", "timestamp": index.forked_at}
    return header

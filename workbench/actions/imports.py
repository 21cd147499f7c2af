"""Importing Pi's history files. The source files are never modified."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import zip_longest
from pathlib import Path
from typing import IO
from uuid import UUID

from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext
from filelock import FileLock

from runtime_manager.common.atomic_files import ensure_private_directory, open_atomic_writer
from runtime_manager.common.config import get_config
from runtime_manager.common.exceptions import ApplicationError, InvalidInputError
from runtime_manager.common.records import Json, encode_record, get_string_field, parse_record
from runtime_manager.permissions import Actor, Permission, require_permission
from workbench.event_bus import commands
from workbench.event_bus.bus import event_bus
from workbench.history.branches import HISTORY_VERSION, build_header
from workbench.history.index import count_unindexed_bytes, update_index
from workbench.history.repair import HistoryRepair
from workbench.models import Session
from workbench.runs.recovery import get_or_create_project, set_metadata_from_history

MAX_HISTORY_BYTES = 2**30


class ImportOutcome(StrEnum):
    IMPORTED = "imported"
    EXTENDED = "extended"
    DUPLICATE = "already here"
    REJECTED = "not imported"


@dataclass(frozen=True)
class ImportResult:
    name: str
    outcome: ImportOutcome
    session: UUID | None = None
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.name}: {'; '.join([self.outcome, *self.notes])}"


def import_path(actor: Actor, path: Path) -> Iterator[ImportResult]:
    """Import the file at `path`, or every .jsonl file under it."""
    require_permission(actor, Permission.ADMIN)
    paths = sorted(path.rglob("*.[jJ][sS][oO][nN][lL]")) if path.is_dir() else [path]
    if not (files := [file for file in paths if file.is_file()]):
        raise InvalidInputError(
            "no_history_files",
            "There is no history at {path}. Pi keeps them in ~/.pi/agent/sessions.",
            path=path,
        )
    for file_path in files:
        try:
            with file_path.open("rb") as file:
                yield import_file(actor, str(file_path), file)
        except PermissionError:
            yield ImportResult(
                str(file_path), ImportOutcome.REJECTED, notes=[gettext("You may not read it.")]
            )


def import_file(actor: Actor, name: str, file: IO[bytes]) -> ImportResult:
    require_permission(actor, Permission.ADMIN)
    repair = HistoryRepair()
    with tempfile.TemporaryFile(dir=get_config().data_dir) as body:
        try:
            if file.seek(0, os.SEEK_END) > MAX_HISTORY_BYTES:
                raise InvalidInputError(
                    "history_too_large",
                    "A history can have {max_gigabytes} GB.",
                    max_gigabytes=MAX_HISTORY_BYTES >> 30,
                )
            file.seek(0)
            body.writelines(repair.repair_lines(file))
            if not repair.message_count and not repair.header:
                raise InvalidInputError(
                    "history_has_no_entries",
                    "It holds no Pi entries. Choose a .jsonl file that Pi wrote.",
                )
        except ApplicationError as error:
            return ImportResult(name, ImportOutcome.REJECTED, notes=[str(error)])
        with FileLock(get_config().data_dir / "import.lock"):
            outcome, session = _store_history(repair, body)
    if outcome == ImportOutcome.DUPLICATE and _is_import_incomplete(session):
        outcome = ImportOutcome.IMPORTED
    update_index(session)
    if outcome != ImportOutcome.DUPLICATE:
        set_metadata_from_history(session)
        event_bus.send(commands.ReloadHistory(session.pk))
    return ImportResult(name, outcome, session.pk, repair.list_notes())


def _is_import_incomplete(session: Session) -> bool:
    """An import saves the row, the file, the index and the title, in that order."""
    is_pending = not session.title or count_unindexed_bytes(session) > 0
    return bool(session.origin) and is_pending and not session.runs.exists()


def _store_history(repair: HistoryRepair, body: IO[bytes]) -> tuple[ImportOutcome, Session]:
    body.seek(0)
    origin = (
        get_string_field(repair.header, "id")[:100] or hashlib.sha256(body.readline()).hexdigest()
    )
    fork_fields: Json = {}
    for candidate in _list_sessions_by_origin(origin):
        body.seek(0)
        with candidate.history_file.open("rb") as file:
            header = file.readline()
            stored_record, imported_record = _find_first_difference(file, body)
        if imported_record is None:
            return ImportOutcome.DUPLICATE, candidate
        if stored_record is None and not candidate.runs.exists():
            _write_history(candidate, header, body)
            candidate.active_at = timezone.now()
            return ImportOutcome.EXTENDED, candidate
        # The histories have diverged. Importing a fork avoids counting shared usage twice.
        if (diverged_at := get_string_field(imported_record, "timestamp")) > fork_fields.get(
            "timestamp", ""
        ):
            fork_fields = {"parentSession": str(candidate.pk), "timestamp": diverged_at}
    # The row precedes the file. Recovery would adopt a file without one, but not with its origin.
    unused_sessions = Session.objects.filter(origin=origin, runs=None)
    session = next(
        (unused for unused in unused_sessions if not unused.history_file.exists()), None
    ) or Session.objects.create(
        project=get_or_create_project(get_string_field(repair.header, "cwd")), origin=origin
    )
    required_fields = {"version": HISTORY_VERSION, "id": origin, "cwd": session.project.path}
    _write_history(
        session,
        encode_record(build_header(session) | repair.header | fork_fields | required_fields),
        body,
    )
    return ImportOutcome.IMPORTED, session


def _find_first_difference(*files: IO[bytes]) -> tuple[Json | None, ...]:
    """Compare records, not bytes: Pi reformats numbers, and may complete a truncated line."""
    pairs = zip_longest(*(filter(None, map(parse_record, file)) for file in files))
    return next((pair for pair in pairs if pair[0] != pair[1]), (None, None))


def _write_history(session: Session, header: bytes, body: IO[bytes]) -> None:
    ensure_private_directory(session.directory)
    body.seek(0)
    with open_atomic_writer(session.history_file, operation_id="import") as history:
        history.write(header)
        shutil.copyfileobj(body, history)


def _list_sessions_by_origin(origin: str) -> list[Session]:
    condition = Q(origin=origin)
    with suppress(ValueError):
        condition |= Q(pk=UUID(origin))  # The file was exported from this panel.
    return [
        session for session in Session.objects.filter(condition) if session.history_file.exists()
    ]

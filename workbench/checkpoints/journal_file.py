"""The write-ahead log of a checkpoint: the previous versions that the database lacks so far."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from runtime_manager.common.atomic_files import ensure_private_directory, write_atomically
from workbench.checkpoints.object_store import ObjectStore
from workbench.models.changes import Version

JOURNAL_DIRECTORY_NAME = "journal"


def _format_records(records: Iterable[tuple[bytes, Version]]) -> bytes:
    # A leading newline separates a record from one that a full disk has cut off.
    lines = (f"\n{json.dumps([os.fsdecode(path), *version])}" for path, version in records)
    return "".join(lines).encode()


class JournalFile:
    def __init__(self, path: Path) -> None:
        self._path = path

    @classmethod
    def for_checkpoint(cls, store: ObjectStore, checkpoint_id: int) -> JournalFile:
        return cls(store.directory / JOURNAL_DIRECTORY_NAME / str(checkpoint_id))

    def append_record(self, path: bytes, version: Version) -> None:
        if not os.path.exists(self._path):
            ensure_private_directory(self._path.parent)
        with open(self._path, "ab") as file:
            file.write(_format_records([(path, version)]))

    def replace_records(self, records: Iterable[tuple[bytes, Version]]) -> None:
        if content := _format_records(records):
            write_atomically(self._path, content)
        else:
            self._path.unlink(missing_ok=True)

    def read_records(self) -> Iterator[tuple[bytes, Version]]:
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            for line in file:
                with suppress(ValueError):
                    path, mode, blob = json.loads(line)
                    yield os.fsencode(path), Version(mode, blob)


def list_journal_blobs(store: ObjectStore) -> Iterator[str]:
    for path in store.directory.glob(f"{JOURNAL_DIRECTORY_NAME}/[0-9]*"):
        yield from (version.blob for _, version in JournalFile(path).read_records())

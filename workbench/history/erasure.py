"""Removes the copies of deleted text that SQLite would keep in its files."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from django.db import connection

_SET_SECURE_DELETE = "INSERT INTO workbench_search(workbench_search, rank) VALUES (%s, %s)"
CHECKPOINT_TIMEOUT_SECONDS = 1


@contextmanager
def erase_removed_texts() -> Iterator[None]:
    """FTS5 keeps the words of a removed text until it merges its segments. Use in a transaction."""
    with connection.cursor() as cursor:
        if sqlite3.sqlite_version_info >= (3, 42):
            cursor.execute(_SET_SECURE_DELETE, ["secure-delete", 1])
            yield
            cursor.execute(_SET_SECURE_DELETE, ["secure-delete", 0])
        else:
            yield
            cursor.execute("INSERT INTO workbench_search(workbench_search) VALUES ('optimize')")


def truncate_write_ahead_log() -> None:
    """The log has old versions of pages. This blocks writers, so it waits briefly for readers."""
    path = connection.settings_dict["NAME"]
    with (
        suppress(sqlite3.OperationalError),
        closing(sqlite3.connect(path, timeout=CHECKPOINT_TIMEOUT_SECONDS)) as database,
    ):
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")

"""Makes selected commits survive a power failure.

With `synchronous=NORMAL`, SQLite appends a commit to its write-ahead log without an fsync. The
pragma cannot change inside a transaction, so a nested action could not use `FULL`. Syncing the log
after the commit is equivalent, covers all earlier commits, and does not hold the write lock.
"""

from django.db import OperationalError, connection, transaction

from runtime_manager.common.atomic_files import sync_to_disk


def sync_on_commit() -> None:
    """Sync when the outermost transaction has committed, or immediately outside a transaction.

    Other connections can read the commit first, so start its effect only after that block exits.
    """
    if connection.vendor == "sqlite":
        transaction.on_commit(_sync_write_ahead_log)


def _sync_write_ahead_log() -> None:
    # SQLite locks the database and its -shm file. Closing the log therefore releases no lock.
    log_path = f"{connection.settings_dict['NAME']}-wal"
    try:
        sync_to_disk(log_path)
    except OSError as error:
        raise OperationalError(f"Failed to sync {log_path}: {error.strerror}") from error

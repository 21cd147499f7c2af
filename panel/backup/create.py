"""Creates a backup, also while the panel is running.

The database is copied first, in one transaction. Histories and checkpoints are append-only, so the
files that are copied afterwards contain everything that the database references.
"""

import errno
import gzip
import os
import shutil
import sqlite3
import stat
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

from panel.backup.encryption import EncryptingWriter
from panel.backup.installation import BACKED_UP_DIRECTORIES, DATABASE_FILE_NAME
from runtime_manager.common.atomic_files import open_atomic_writer, remove_tree, sync_to_disk
from runtime_manager.common.config import get_config
from runtime_manager.common.exceptions import (
    ConflictError,
    InvalidInputError,
    UnavailableError,
)

ORIGIN_PAX_HEADER, INODE_PAX_HEADER = "PILOTHOUSE.origin", "PILOTHOUSE.inode"
MIN_PASSPHRASE_LENGTH = 8
_CACHE_DIRECTORY_NAMES = (".cache", ".npm")
# The errors for a path that a command has removed, or replaced with another file type.
_MISSING_PATH_ERRNOS = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EINVAL)
_MAX_SPOOL_MEMORY_BYTES = 32 * 2**20


def create_backup(target: Path, passphrase: str) -> None:
    data_directory = get_config().data_dir
    if not (data_directory / DATABASE_FILE_NAME).exists():
        raise InvalidInputError(
            "data_directory_empty",
            "There is no panel's data in {directory}. Check PILOTHOUSE_DATA_DIR.",
            directory=data_directory,
        )
    if len(passphrase) < MIN_PASSPHRASE_LENGTH:
        raise InvalidInputError(
            "passphrase_too_short",
            "Give a passphrase of at least {min_length} characters on standard input.",
            min_length=MIN_PASSPHRASE_LENGTH,
        )
    if target.is_relative_to(data_directory) or not target.parent.is_dir():
        raise InvalidInputError(
            "invalid_backup_path", "Name a file in a folder that exists, outside the data folder."
        )
    for stale_directory in data_directory.glob(".backup-*/"):  # A killed backup of version 0.1.
        remove_tree(stale_directory)
    with open_atomic_writer(target) as file:
        stream: Any = EncryptingWriter(file, passphrase)
        with (
            gzip.GzipFile("", "wb", 1, stream) as gzip_file,
            tarfile.open(
                fileobj=gzip_file, mode="w|", pax_headers={ORIGIN_PAX_HEADER: str(data_directory)}
            ) as archive,
        ):
            initial_snapshot = _snapshot_mutable_files(data_directory)
            _add_database(archive, data_directory)
            for name in BACKED_UP_DIRECTORIES:
                _add_directory(archive, data_directory, name)
            if initial_snapshot != _snapshot_mutable_files(data_directory):
                raise ConflictError(
                    "data_changed_during_backup",
                    "The encryption key, a profile, a skill or a package changed meanwhile. "
                    "Take the backup again.",
                )
        stream.write_chunk()
    sync_to_disk(target.parent)


def _snapshot_mutable_files(data_directory: Path) -> tuple[set[bytes], set[Path]]:
    """Return the keys, and the profiles, skills and packages, which are not append-only."""
    keys = {file.read_bytes() for file in data_directory.glob("secrets/*.key")}
    profiles = {path for path in data_directory.glob("profiles/*/*") if path.name != "state"}
    return keys, profiles | set(data_directory.glob("resources/*/*"))


def _add_database(archive: tarfile.TarFile, data_directory: Path) -> None:
    with tempfile.NamedTemporaryFile(dir=data_directory, prefix=".backup-") as database_copy:
        _copy_database(data_directory / DATABASE_FILE_NAME, Path(database_copy.name))
        member = archive.gettarinfo(arcname=DATABASE_FILE_NAME, fileobj=database_copy)
        archive.addfile(member, database_copy)


def _copy_database(source: Path, target: Path) -> None:
    """Unlinks `target` while it is still empty, so that a killed process leaves no copy."""
    try:
        with (
            closing(sqlite3.connect(source, timeout=20)) as source_connection,
            closing(sqlite3.connect(target)) as target_connection,
        ):
            # SQLite refuses to open a journal for an unlinked database.
            target_connection.execute("PRAGMA journal_mode=OFF")
            target.unlink()
            source_connection.backup(target_connection)
    except sqlite3.Error as error:
        raise UnavailableError(
            "database_copy_failed", "The database could not be copied: {cause}.", cause=error
        ) from None


def _add_directory(archive: tarfile.TarFile, data_directory: Path, name: str) -> None:
    """Never follows symlinks, because a command can replace a file with one at any time."""
    if not (data_directory / name).exists():
        return
    root = (data_directory / name).resolve()
    archive.add(root, name, recursive=False)
    for parent, directory_names, file_names, directory_fd in os.fwalk(
        root, onerror=_raise_unless_missing
    ):
        archive_path = Path(name, Path(parent).relative_to(root))
        if name == "homes" and len(archive_path.parts) == 2:
            directory_names[:] = [
                entry_name
                for entry_name in directory_names
                if entry_name not in _CACHE_DIRECTORY_NAMES
            ]
        for entry_name in [*directory_names, *file_names]:
            try:
                _add_entry(archive, directory_fd, archive_path / entry_name)
            except OSError as error:
                error.filename = error.filename and str(data_directory / archive_path / entry_name)
                _raise_unless_missing(error)


def _raise_unless_missing(error: OSError) -> None:
    if error.errno not in _MISSING_PATH_ERRNOS or not error.filename:
        raise error


def _add_entry(archive: tarfile.TarFile, directory_fd: int, path: Path) -> None:
    file_status = os.stat(path.name, dir_fd=directory_fd, follow_symlinks=False)
    member = tarfile.TarInfo(str(path))
    member.mode, member.mtime = stat.S_IMODE(file_status.st_mode), int(file_status.st_mtime)
    if stat.S_ISREG(file_status.st_mode):
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        # A tar header needs the size first, and a file can shrink while it is read.
        with (
            open(os.open(path.name, flags, dir_fd=directory_fd), "rb") as file,
            tempfile.SpooledTemporaryFile(
                _MAX_SPOOL_MEMORY_BYTES, dir=str(get_config().data_dir)
            ) as spooled_file,
        ):
            shutil.copyfileobj(file, spooled_file)
            member.size = spooled_file.tell()
            if path.parts[0] == "sessions":
                member.pax_headers = {INODE_PAX_HEADER: str(os.fstat(file.fileno()).st_ino)}
            spooled_file.seek(0)
            archive.addfile(member, spooled_file)
    elif stat.S_ISLNK(file_status.st_mode):
        member.type, member.linkname = tarfile.SYMTYPE, os.readlink(path.name, dir_fd=directory_fd)
        archive.addfile(member)
    elif stat.S_ISDIR(file_status.st_mode):
        member.type = tarfile.DIRTYPE
        archive.addfile(member)

"""Restores a backup. It runs before Django's setup, which would initialize the data directory."""

import os
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import django
from django.db import connections

from panel.backup.create import INODE_PAX_HEADER, ORIGIN_PAX_HEADER
from panel.backup.encryption import CHUNK_BYTES, DecryptingReader
from panel.backup.installation import STAGING_NAME, install_staged_data, list_existing_data
from panel.server.data_directory import migrate_database
from runtime_manager.common.atomic_files import ensure_private_directory, remove_tree
from runtime_manager.common.config import get_config
from runtime_manager.common.exceptions import ConflictError, InvalidInputError


@dataclass
class RestoreResult:
    origin: Path = Path()
    inodes: dict[str, str] = field(default_factory=dict)
    """Maps each history file's path to its inode at the time of the backup."""
    replaced_data_directory: Path | None = None
    moved_worktrees: list[Path] = field(default_factory=list)
    """Worktrees whose repositories still record the old path."""


def restore_backup(source: Path, passphrase: str, replace: bool) -> RestoreResult:
    """Requires the data directory lock. Existing data moves only after staging has succeeded."""
    data_directory, result = get_config().data_dir, RestoreResult()
    if list_existing_data(data_directory) and not replace:
        raise ConflictError(
            "data_directory_not_empty",
            "{directory} holds data already. Set PILOTHOUSE_DATA_DIR to another folder, "
            "or add --replace, which sets that data aside.",
            directory=data_directory,
        )
    remove_tree(staging_directory := data_directory / STAGING_NAME)
    try:
        _extract_archive(source, passphrase, ensure_private_directory(staging_directory), result)
        _prepare_staged_data(staging_directory, data_directory, result)
        result.replaced_data_directory = install_staged_data(data_directory)
    finally:
        remove_tree(staging_directory)
    return result


def _prepare_staged_data(
    staging_directory: Path, data_directory: Path, result: RestoreResult
) -> None:
    """Migrate and relocate the staged data. This process then uses it as its data directory."""
    os.environ["PILOTHOUSE_DATA_DIR"] = str(staging_directory)
    get_config.cache_clear()
    django.setup()
    migrate_database()
    from panel.backup.relocate import relocate_data

    result.moved_worktrees = relocate_data(result.origin, data_directory, result.inodes)
    connections.close_all()


def _extract_archive(
    source: Path, passphrase: str, output_directory: Path, result: RestoreResult
) -> None:
    def iter_validated_members(archive: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
        for member in archive:
            is_contained = (
                output_directory in Path(os.path.realpath(output_directory / member.name)).parents
            )
            if not is_contained or not (member.isfile() or member.isdir() or member.issym()):
                raise InvalidInputError(
                    "unsafe_backup_member",
                    "The backup holds {name}, an unsafe path or file type. Use another backup.",
                    name=member.name,
                )
            member.uid, member.gid, member.uname, member.gname = os.getuid(), os.getgid(), "", ""
            if INODE_PAX_HEADER in member.pax_headers:
                result.inodes[member.name] = member.pax_headers[INODE_PAX_HEADER]
            yield member

    with source.open("rb") as file:
        stream: Any = DecryptingReader(file, passphrase)
        with tarfile.open(fileobj=stream, mode="r|gz") as archive:
            # tarfile's built-in filters reject a project's symlinks, such as those of a virtualenv.
            archive.extraction_filter = lambda member, _: member
            archive.extractall(output_directory, iter_validated_members(archive))
            result.origin = Path(archive.pax_headers[ORIGIN_PAX_HEADER])
        while stream.read(CHUNK_BYTES):
            pass

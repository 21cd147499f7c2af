"""Reads a profile directory, and copies it to a location that no agent can write to."""

import os
import shutil
import tomllib
from pathlib import Path
from typing import Any

from runtime_manager.common.atomic_files import ensure_private_directory, remove_tree
from runtime_manager.common.exceptions import ApplicationError, InvalidInputError, UnavailableError
from workbench.documents.extraction import extract_document
from workbench.models.profile_spec import ProfileSpec, parse_spec

SETTINGS_FILE = "profile.toml"
MAX_FILES = 20_000
MAX_TOTAL_BYTES = 200 * 2**20
MAX_ERROR_LENGTH = 300
MAX_TEXT_BYTES = 2**20
_IGNORED_NAMES = (".git", ".venv", "__pycache__")


def resolve_profile_path(directory: Path, name: str) -> Path:
    path = Path(os.path.realpath(directory / name.replace("\0", "")))
    if directory not in path.parents or not os.path.exists(path):
        raise InvalidInputError(
            "profile_path_missing",
            "The profile's folder has no {name}. Name something inside that folder.",
            name=name,
        )
    return path


def _read_text(directory: Path, name: str) -> str:
    if not (path := resolve_profile_path(directory, name)).is_file():
        raise InvalidInputError(
            "profile_path_not_a_file", "{name} is not a file. Name a text file.", name=name
        )
    with path.open("rb") as file:
        try:
            document = extract_document(file.read(MAX_TEXT_BYTES))
        except ApplicationError as error:
            raise InvalidInputError(
                "profile_file_unreadable", "{name} {cause}. Correct it.", name=name, cause=error
            ) from None
    if document.encoding_previews:
        raise InvalidInputError(
            "profile_file_encoding_uncertain",
            "The encoding of {name} is uncertain: as {encoding} it has “{preview}”. Save it as "
            "UTF-8, or name its encoding in a first line such as “# coding: {encoding}”.",
            name=name,
            encoding=document.encoding_previews[0].encoding,
            preview=document.encoding_previews[0].preview.partition("\n")[0],
        )
    return document.text


def read_toml(directory: Path, name: str) -> dict[str, Any]:
    try:
        return tomllib.loads(_read_text(directory, name))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InvalidInputError(
            "invalid_toml", "{name} is not valid TOML: {cause}. Correct it.", name=name, cause=error
        ) from None


def read_profile_directory(directory: Path) -> ProfileSpec:
    """In profile.toml, `instructions` lists file names, and `name` defaults to the directory's."""
    spec = parse_spec({"name": directory.name} | read_toml(directory, SETTINGS_FILE))
    instructions = [_read_text(directory, name) for name in spec.instructions]
    return parse_spec(spec.model_dump() | {"instructions": instructions})


def seed_workspace(source: Path, target: Path) -> None:
    """Copy only if `target` is empty. Dereferences symlinks, which may point outside `source`."""
    if target.exists() and any(target.iterdir()):
        return
    ensure_private_directory(target.parent)
    try:
        shutil.copytree(source, target, dirs_exist_ok=True)
    except OSError:
        remove_tree(target)
        raise UnavailableError(
            "workspace_copy_failed",
            "The workspace {name} could not be copied. Check its links.",
            name=source.name,
        ) from None


def copy_directory(source: Path, target: Path) -> None:
    file_count = total_bytes = 0

    def validate_and_list_ignored(parent: str, names: list[str]) -> list[str]:
        nonlocal file_count, total_bytes
        for path in (Path(parent, name) for name in names if name not in _IGNORED_NAMES):
            real_path = Path(os.path.realpath(path))
            if not real_path.is_relative_to(source) or not os.path.exists(real_path):
                raise InvalidInputError(
                    "profile_symlink_invalid",
                    "The link {path} leads outside the folder, or nowhere. Remove it.",
                    path=path,
                )
            file_count, total_bytes = file_count + 1, total_bytes + real_path.stat().st_size
            if path.is_symlink() and os.path.isabs(os.readlink(path)):
                raise InvalidInputError(
                    "profile_symlink_absolute",
                    "{path} is a link by its full path. Make it a relative one.",
                    path=path,
                )
        if file_count > MAX_FILES or total_bytes > MAX_TOTAL_BYTES:
            raise InvalidInputError(
                "profile_too_large",
                "A profile's folder can hold {max_files:,} files and {max_megabytes} MB. "
                "Give the profile a folder of its own.",
                max_files=MAX_FILES,
                max_megabytes=MAX_TOTAL_BYTES >> 20,
            )
        return list(_IGNORED_NAMES)

    try:
        shutil.copytree(source, target, symlinks=True, ignore=validate_and_list_ignored)
    except OSError as error:
        raise UnavailableError(
            "profile_copy_failed",
            "{source} could not be copied: {reason}",
            source=source,
            reason=str(error)[:MAX_ERROR_LENGTH],
        ) from None

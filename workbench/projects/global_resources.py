"""The instructions and skills that apply to all projects. They are files in the data directory."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from runtime_manager.common.atomic_files import (
    ensure_private_directory,
    remove_tree,
    write_atomically,
)
from runtime_manager.common.config import get_config
from runtime_manager.common.exceptions import InvalidInputError, NotFoundError
from workbench.models.profile_spec import MAX_INSTRUCTIONS_LENGTH
from workbench.projects.resources import walk_files
from workbench.projects.validation import get_protected_directories

MAX_SKILL_BYTES = 50 * 2**20
# The model reads a skill's files unasked, so files that usually hold credentials are not copied.
_EXCLUDED_NAMES = (".git", ".npmrc", ".netrc", "auth.json", "mcp-auth.json")


def get_resources_path(*names: str) -> Path:
    return get_config().data_dir.joinpath("resources", *names)


def lock_resources() -> FileLock:
    return FileLock(get_config().data_dir / "resources.lock")


@contextmanager
def create_staging_directory() -> Iterator[Path]:
    """On the resources' file system, so that a rename installs its content."""
    with tempfile.TemporaryDirectory(prefix=".staging-", dir=get_config().data_dir) as directory:
        yield Path(directory)


def get_instructions_file() -> Path:
    return get_resources_path("AGENTS.md")


def read_instructions() -> str:
    try:
        return get_instructions_file().read_text()
    except FileNotFoundError:
        return ""


def write_instructions(text: str) -> None:
    text = text.replace("\r\n", "\n").strip()
    if len(text) > MAX_INSTRUCTIONS_LENGTH:
        raise InvalidInputError(
            "instructions_too_long",
            "The instructions have {length} characters (maximum {max_length}). Shorten them.",
            length=len(text),
            max_length=MAX_INSTRUCTIONS_LENGTH,
        )
    ensure_private_directory(get_resources_path())
    if text:
        write_atomically(get_instructions_file(), text.encode(errors="replace"))
    else:
        get_instructions_file().unlink(missing_ok=True)


def list_skill_files() -> list[Path]:
    return sorted(get_resources_path("skills").glob("*/SKILL.md"))


def remove_skill(name: str) -> None:
    with lock_resources():
        if name not in (file.parent.name for file in list_skill_files()):
            raise NotFoundError("skill_not_found", "There is no skill {name}.", name=name)
        remove_tree(get_resources_path("skills", name))


def copy_skills(directory: Path, is_excluded: Callable[[Path], bool]) -> list[str]:
    """Copy each skill in `directory` over any of the same name, and return the names.

    `is_excluded` takes a file's resolved path. If one skill fails, none is installed.
    """

    def may_copy(file: Path) -> bool:
        real_path = file.resolve()
        names = (*file.relative_to(directory).parts, real_path.name)
        return not (
            any(name in _EXCLUDED_NAMES or name.split(".")[:2] == ["", "env"] for name in names)
            or any(map(real_path.is_relative_to, get_protected_directories()))
            or is_excluded(real_path)
        )

    skills = _group_by_skill(directory, list(filter(may_copy, walk_files(directory))))
    with create_staging_directory() as staging_directory:
        for name, files in skills.items():
            _copy_skill(files, staging_directory / name)
        with lock_resources():
            skills_directory = ensure_private_directory(get_resources_path("skills"))
            for name in skills:
                remove_tree(skills_directory / name)
                (staging_directory / name).rename(skills_directory / name)
    return sorted(skills)


def _group_by_skill(directory: Path, files: list[Path]) -> dict[str, dict[Path, Path]]:
    """Map each skill's name to its files, as {relative path: source}."""
    roots = {file.parent for file in files if file.name == "SKILL.md"}
    skills: dict[str, dict[Path, Path]] = {}
    roots_by_name: dict[str, Path] = {}
    for file in files:
        if root := next((parent for parent in reversed(file.parents) if parent in roots), None):
            name, relative_path = root.name, file.relative_to(root)
        elif file.parent == directory and _is_standalone_skill(file):
            name, root, relative_path = file.stem, file, Path("SKILL.md")
        else:
            continue
        # A downloaded skill could link to any of the user's files. Dotfile managers link Markdown.
        if not (file.resolve().is_relative_to(root.resolve()) or file.resolve().suffix == ".md"):
            continue
        if roots_by_name.setdefault(name, root) != root:
            raise InvalidInputError(
                "duplicate_skill",
                "{first} and {second} have the same name. Rename one.",
                first=roots_by_name[name],
                second=root,
            )
        skills.setdefault(name, {})[relative_path] = file
    return {name: files for name, files in skills.items() if Path("SKILL.md") in files}


def _is_standalone_skill(file: Path) -> bool:
    if file.suffix != ".md" or file.name.startswith(".") or not os.access(file, os.R_OK):
        return False
    with file.open("rb") as stream:
        return stream.read(6).removeprefix(b"\xef\xbb\xbf").startswith(b"---")


def _copy_skill(files: dict[Path, Path], output_directory: Path) -> None:
    try:
        if sum(file.stat().st_size for file in files.values()) > MAX_SKILL_BYTES:
            raise InvalidInputError(
                "skill_too_large",
                "The skill {name} is over {max_mb} MB. Remove its large files.",
                name=output_directory.name,
                max_mb=MAX_SKILL_BYTES >> 20,
            )
        for relative_path, source in files.items():
            ensure_private_directory((output_directory / relative_path).parent)
            shutil.copy(source, output_directory / relative_path)
    except OSError as error:
        raise InvalidInputError(
            "skill_copy_failed",
            "The skill {name} could not be copied: {cause}.",
            name=output_directory.name,
            cause=error,
        ) from None

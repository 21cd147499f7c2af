"""Imports instructions and skills from the user's own Pi directory, which it only reads."""

import os
from dataclasses import dataclass
from pathlib import Path

from runtime_manager.common.exceptions import InvalidInputError, NotFoundError
from workbench.documents.decoding import decode_text
from workbench.projects.global_resources import copy_skills, read_instructions, write_instructions

MAX_FILE_BYTES = 2**20
_CONTEXT_FILE_NAMES = ("AGENTS.override.md", "AGENTS.md", "AGENTS.MD", "CLAUDE.md", "CLAUDE.MD")


@dataclass(frozen=True)
class ImportResult:
    instruction_files: list[str]
    skills: list[str]


def get_pi_directory() -> Path:
    return Path(os.environ.get("PI_CODING_AGENT_DIR") or "~/.pi/agent").expanduser()


def is_pi_settings_file(path: Path) -> bool:
    """Whether `path` is a link to one of Pi's JSON files, which hold its credentials."""
    return any(file.exists() and path.samefile(file) for file in get_pi_directory().glob("*.json"))


def import_pi_directory() -> ImportResult:
    """Appends the instructions that are not there yet, and replaces skills of the same name."""
    directory = get_pi_directory()

    def find_files(*names: str) -> list[Path]:
        paths = (directory / name for name in names)
        return [path for path in paths if os.path.isfile(path) and not is_pi_settings_file(path)]

    files = find_files(*_CONTEXT_FILE_NAMES)[:1] + find_files("APPEND_SYSTEM.md")
    instructions = read_instructions()
    for text in map(_read_text, files):
        instructions += "" if text in instructions else f"\n\n{text}"
    write_instructions(instructions)
    skills = copy_skills(directory / "skills", is_pi_settings_file)
    if not files and not skills:
        raise NotFoundError(
            "nothing_to_import",
            "{directory} has no AGENTS.md and no skills, so nothing was imported.",
            directory=directory,
        )
    return ImportResult([file.name for file in files], skills)


def _read_text(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_FILE_BYTES)
    except OSError as error:
        raise InvalidInputError(
            "instructions_unreadable",
            "{path} cannot be read: {reason}.",
            path=file,
            reason=error.strerror,
        ) from None
    decoded = decode_text(content)
    if not decoded or decoded.is_uncertain:
        raise InvalidInputError(
            "instructions_encoding",
            "The encoding of {path} is uncertain. Save it as UTF-8.",
            path=file,
        )
    return decoded.text.replace("\r\n", "\n").strip()

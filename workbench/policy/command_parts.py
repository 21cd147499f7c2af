"""Describes what each part of a command line needs in order to run without approval."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import islice
from pathlib import Path

from workbench.policy.command_parser import Redirection, SimpleCommand, Word, parse_command_line
from workbench.policy.inspection import (
    is_inspection,
    is_plain_program,
    is_version_query,
    skip_git_options,
)

MAX_DIRECTORY_COUNT = 16
MAX_PATH_LENGTH = 4096
MAX_SHELL_DEPTH = 3
MAX_SPELLING_COUNT = 16
TEMPORARY_DIRECTORIES = ("/tmp", "/var/tmp")
_STREAM_PATHS = ("/dev/null", "/dev/stdout", "/dev/stderr")
# These do not change which code runs.
_HARMLESS_ASSIGNMENT = re.compile(
    r"(CI|TZ|LANG|LC_[A-Z]+|TERM|COLUMNS|(NO|FORCE)_COLOR|DEBUG|VERBOSE|PORT|NODE_ENV"
    r"|RUST_(LOG|BACKTRACE)|PYTHON(UNBUFFERED|DONTWRITEBYTECODE|HASHSEED))=.*",
    re.DOTALL,
)
# Bash's own variables are in upper case, and so are the exported ones except for the proxy's.
_SHELL_VARIABLE_ASSIGNMENT = re.compile(r"(?!\w*proxy=|npm_)[a-z][a-z\d_]*=.*", re.DOTALL)
_TRANSPARENT_WRAPPER = re.compile(r"(?:time|nohup|nice|env|timeout\0[\d.]+[smh]?)\0(?=[^-])")


class PartKind(Enum):
    NEUTRAL = auto()
    """No effect of its own, such as `cd` within the project."""
    INSPECTION = auto()
    PREDICTED_INSPECTION = auto()
    """Known to inspect only if its expansions are what they seem."""
    COMMAND = auto()
    WRITE = auto()
    UNKNOWN = auto()
    """No rule can cover it."""


@dataclass(frozen=True)
class CommandPart:
    kind: PartKind
    source: str
    spellings: tuple[tuple[Word, ...], ...] = ()
    """For a command, its words as written, and then without each wrapper such as `timeout 60`."""
    paths: tuple[str, ...] = ()
    """Relative to the project: what a redirection may open, or an inspection's operands."""


def split_command_line(text: str, project_directory: Path) -> list[CommandPart]:
    """Resolves symlinks, so it blocks."""
    return list(_Splitter(project_directory).split_script(text, depth=0))


def _list_spellings(command: SimpleCommand) -> Iterator[tuple[Word, ...]]:
    words = command.words
    while words:
        yield words
        text = "".join(f"{word.text}\0" for word in words[:3])
        is_harmless = _HARMLESS_ASSIGNMENT.fullmatch(words[0].text) and not words[0].is_dynamic
        if is_harmless or text.startswith("IFS=\0read\0"):
            is_assignment = len(command.words) - len(words) < command.assignment_count
            is_env_argument = command.words[-len(words) - 1 :][0].text == "env"
            words = words[1:] if is_assignment or is_env_argument else ()
        elif (match := _TRANSPARENT_WRAPPER.match(text)) and not words[0].is_dynamic:
            words = words[match[0].count("\0") :]
        elif words[0].text == "git" and words[1:2] and not skip_git_options([words[1].text]):
            words = (words[0], *words[2:])
        else:
            return


def _is_exact(word: Word) -> bool:
    """Whether it expands to itself, or to file names that cannot be taken for options."""
    return not word.is_dynamic and not (word.is_pattern and re.match(r"[^\w./~]", word.text))


class _Splitter:
    def __init__(self, project_directory: Path) -> None:
        self._project_directory = project_directory
        self._likely_directory = project_directory
        self._directories: set[Path] | None = {project_directory}
        """Every possible working directory, since a `cd` can fail. None if they are unknown."""

    def split_script(self, text: str, depth: int) -> Iterator[CommandPart]:
        if depth > MAX_SHELL_DEPTH or not (steps := parse_command_line(text)):
            yield CommandPart(PartKind.UNKNOWN, text)
            return
        for step in steps:
            if isinstance(step, Redirection):
                yield self._describe_redirection(step)
            else:
                yield from self._describe_command(step, depth)

    def _describe_command(self, command: SimpleCommand, depth: int) -> Iterator[CommandPart]:
        spellings = tuple(islice(_list_spellings(command), MAX_SPELLING_COUNT))
        words, part = spellings[-1], CommandPart(PartKind.COMMAND, command.source, spellings)
        texts = [word.text for word in words]
        if len(command.words) == command.assignment_count:
            is_local = _SHELL_VARIABLE_ASSIGNMENT.fullmatch(texts[0])
            yield replace(
                part, kind=PartKind.NEUTRAL if is_local else PartKind.PREDICTED_INSPECTION
            )
        elif words[0].is_dynamic or (words[0].is_pattern and texts[0] != "["):
            yield replace(part, kind=PartKind.UNKNOWN)
        elif texts[0] in ("cd", "pushd", "popd"):
            is_inside = self._change_directory(command, depth == 0 and len(spellings) == 1)
            yield replace(
                part, kind=PartKind.NEUTRAL if is_inside else PartKind.PREDICTED_INSPECTION
            )
        elif texts[0] in ("bash", "sh") and texts[1:-1] == ["-c"] and not _is_expanded(words[-1]):
            yield from self.split_script(texts[-1], depth + 1)
        elif texts[0] == "export" and _are_harmless_assignments(words[1:]):
            yield replace(part, kind=PartKind.NEUTRAL)
        elif texts[0] == "tee" and self._writes_only_temporary_files(words[1:]):
            yield replace(part, kind=PartKind.INSPECTION)
        else:
            yield self._classify_command(part, words)

    def _writes_only_temporary_files(self, tee_arguments: Sequence[Word]) -> bool:
        return all(
            not word.text.startswith("-")
            and self._describe_redirection(Redirection(word, True, word.text)).kind
            in (PartKind.NEUTRAL, PartKind.INSPECTION)
            for word in tee_arguments
            if word.text != "-a"
        )

    def _classify_command(self, part: CommandPart, words: Sequence[Word]) -> CommandPart:
        texts = [word.text for word in words]
        is_exact = all(map(_is_exact, words[1:]))
        if texts[:2] == ["git", "-C"]:  # Another repository's settings can name a program.
            texts, is_exact = ["git", *texts[3:]], False
        if texts[0] == "git":
            is_exact &= all(map(self._is_in_project, self._directories or [Path("/")]))
        elif texts[0] in ("uniq", "xxd", "sed", "awk"):  # A pattern could supply another operand.
            is_exact &= not any(word.is_pattern for word in words)
        if not (is_inspection(texts) or is_version_query(texts)):
            return part
        is_certain = is_plain_program(texts) or (is_exact and is_inspection(texts))
        kind = PartKind.INSPECTION if is_certain else PartKind.PREDICTED_INSPECTION
        return replace(part, kind=kind, paths=self._list_operands(words))

    def _list_operands(self, words: Sequence[Word]) -> tuple[str, ...]:
        """The project's paths that an inspection may read. "." stands for any."""
        texts = [word.text for word in words]
        is_recursive = texts[0] in ("rg", "git", "find", "fd", "xargs", "awk", "tree") or any(
            re.match(r"-\w*[rRd]|--(rec|dir|deref|files0)", text) for text in texts[1:]
        )
        if is_recursive or self._directories is None or not all(map(_is_resolvable, words[1:])):
            return (".",)
        names = [re.sub(r"^(--[\w-]+=|-\w)", "", text) for text in texts[1:]]
        return tuple(path for name in names if name for path in self._list_project_paths(name))

    def _describe_redirection(self, redirection: Redirection) -> CommandPart:
        word, part = redirection.path, CommandPart(PartKind.UNKNOWN, redirection.source)
        if word.text in _STREAM_PATHS or (word.text == "/dev/stdin" and not redirection.is_write):
            return replace(part, kind=PartKind.NEUTRAL)
        if not _is_resolvable(word) or self._directories is None or word.text.startswith("~"):
            is_read = not redirection.is_write
            return replace(part, kind=PartKind.PREDICTED_INSPECTION) if is_read else part
        if re.match(r"/+(dev|proc)/", os.path.normpath(word.text)):
            return part
        part = replace(part, paths=self._list_project_paths(word.text))
        if not redirection.is_write:
            return replace(part, kind=PartKind.INSPECTION)
        outside_paths = [path for path in self._resolve(word.text) if not self._is_in_project(path)]
        if not all(any(map(path.is_relative_to, TEMPORARY_DIRECTORIES)) for path in outside_paths):
            return part
        return replace(part, kind=PartKind.WRITE if part.paths else PartKind.INSPECTION)

    def _change_directory(self, command: SimpleCommand, is_top_level: bool) -> bool:
        """Returns whether the command is a `cd` within the project."""
        match command.words:
            case [Word("cd"), target] if not (
                not _is_resolvable(target) or target.text[:1] in "-~" or command.is_repeated
            ):
                directory = Path(os.path.normpath(self._likely_directory / target.text))
            case _:
                self._directories = None
                return False
        self._likely_directory = directory
        if command.is_unconditional and is_top_level and os.path.isdir(directory):
            self._directories = {directory}
        elif self._directories is not None:
            self._directories |= {
                Path(os.path.normpath(parent / target.text)) for parent in self._directories
            }
            if len(self._directories) > MAX_DIRECTORY_COUNT:
                self._directories = None
        return self._directories is not None and self._is_in_project(directory)

    def _resolve(self, name: str) -> list[Path]:
        return [Path(os.path.realpath(parent / name)) for parent in self._directories or ()]

    def _list_project_paths(self, name: str) -> tuple[str, ...]:
        paths = filter(self._is_in_project, self._resolve(name))
        return tuple(sorted({str(path.relative_to(self._project_directory)) for path in paths}))

    def _is_in_project(self, path: Path) -> bool:
        return Path(os.path.realpath(path)).is_relative_to(self._project_directory)


def _is_expanded(word: Word) -> bool:
    return word.is_dynamic or word.is_pattern


def _is_resolvable(word: Word) -> bool:
    """`realpath` takes time quadratic in the length of a path."""
    return not _is_expanded(word) and len(word.text) <= MAX_PATH_LENGTH


def _are_harmless_assignments(words: Sequence[Word]) -> bool:
    return bool(words) and all(
        _HARMLESS_ASSIGNMENT.fullmatch(word.text) and not _is_expanded(word) for word in words
    )

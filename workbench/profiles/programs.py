"""Finds a command tool's program, and checks that it can start."""

import os
import re
import shutil
from pathlib import Path

from runtime_manager.common.exceptions import InvalidInputError
from workbench.models.profile_spec import CommandTool
from workbench.sandbox.toolchains import get_user_search_path

# Linux reads this much of a #! line.
MAX_SHEBANG_BYTES = 256
_INTERPRETER_PATTERN = re.compile(r"(python|node|ruby|perl|php|bash|zsh|sh)[\d.]*")
_SCRIPT_PATTERN = re.compile(r"[\w./][\w./-]*\.(py|[cm]?[jt]s|rb|pl|php|sh)")
# After one of these options, the next argument is code or a module name.
_INLINE_CODE_OPTIONS = {"-c", "-e", "-m", "-p", "-r"}


def find_program(program: str, files_directory: Path, search_path: str) -> str | None:
    """A `program` with a slash is relative to `files_directory`. Any other is in `search_path`."""
    path = str(files_directory / program) if "/" in program else program
    return shutil.which(path, path=search_path)


def validate_program(tool_name: str, tool: CommandTool, files_directory: Path) -> None:
    """Raise InvalidInputError if `tool.run` cannot start. The program is not executed."""
    field, program = f"commands.{tool_name}.run", tool.run[0]
    search_path = ":".join(get_user_search_path())
    if executable := find_program(program, files_directory, search_path):
        _validate_shebang(field, program, executable, files_directory, search_path)
        _validate_script_argument(field, tool, files_directory)
    elif "/" not in program:
        raise InvalidInputError(
            "profile_program_not_on_path",
            "{field} is not valid: {program} is not on the panel's PATH. Install it, give its "
            "full path, or write ./{program} for a file in the profile's folder.",
            field=field,
            program=program,
        )
    elif os.path.isfile(files_directory / program):
        raise InvalidInputError(
            "profile_program_not_executable",
            "{field} is not valid: {program} is not executable. "
            "Run `chmod +x` on it, and load its folder again.",
            field=field,
            program=program,
        )
    else:
        raise _build_missing_file_error(field, program)


def _build_missing_file_error(field: str, path: str) -> InvalidInputError:
    return InvalidInputError(
        "profile_program_missing",
        "{field} is not valid: there is no file {path}. "
        "Name a file in the profile's folder, or give a full path.",
        field=field,
        path=path,
    )


def _validate_shebang(
    field: str, program: str, executable: str, files_directory: Path, search_path: str
) -> None:
    try:
        with open(executable, "rb") as file:
            first_line = file.readline(MAX_SHEBANG_BYTES)
    except PermissionError:  # A binary can be executable without being readable.
        return
    if not first_line.startswith(b"#!") or b"\0" in first_line:
        return
    if first_line.endswith(b"\r\n"):
        raise InvalidInputError(
            "profile_program_crlf",
            "{field} is not valid: {program} has Windows line endings (CRLF), "
            "so its #! line cannot run. Save it with LF line endings.",
            field=field,
            program=program,
        )
    words = os.fsdecode(first_line[2:]).split()
    uses_env = len(words) == 2 and Path(words[0]).name == "env" and not words[1].startswith("-")
    for interpreter in words if uses_env else words[:1]:
        if not find_program(interpreter, files_directory, search_path):
            raise InvalidInputError(
                "profile_interpreter_missing",
                "{field} is not valid: the #! line of {program} names {interpreter}, "
                "which is not installed. Install it, or correct that line.",
                field=field,
                program=program,
                interpreter=interpreter.encode(errors="replace").decode(),
            )


def _validate_script_argument(field: str, tool: CommandTool, files_directory: Path) -> None:
    """Check the script in a command such as `python3 -B shop.py`."""
    program, *arguments = tool.run
    if not _INTERPRETER_PATTERN.fullmatch(Path(program).name):
        return
    for argument in arguments:
        if _SCRIPT_PATTERN.fullmatch(argument) and not os.path.exists(files_directory / argument):
            raise _build_missing_file_error(field, argument)
        if argument in _INLINE_CODE_OPTIONS or not argument.startswith("-"):
            return

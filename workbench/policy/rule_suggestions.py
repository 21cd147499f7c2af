"""Chooses the command prefix that a card offers as a rule."""

import os
import re
import shlex
from collections.abc import Sequence

from workbench.policy.bash_analysis import SHELL_PROGRAMS, WRAPPER_PROGRAMS
from workbench.policy.inspection import has_plain_sed_script

MAX_SUGGESTION_LENGTH = 200
SED_IN_PLACE_PREFIX = ("sed", "-i")
_INTERPRETER = re.compile(
    r"(i?python|pypy|perl|ruby|php|lua)[\d.]*t?|py|node(js)?|tsx|ts-node|deno|bun|java|pwsh|fish"
    r"|ksh|R(script)?|julia|[gm]?awk|g?sed|source|\."
)
# Includes clusters of short options, as in `perl -ne` and `bash -lc`.
_INLINE_CODE_ARGUMENT = re.compile(
    r"-[pr]?|-[a-zA-Z]{0,3}[ceE]|--eval|--print|eval|-Command|/dev/stdin"
)
# These execute the command that follows them.
_RUNNERS = {
    *(("npx",), ("uvx",), ("bunx",), ("pipx", "run"), ("npm", "exec"), ("bundle", "exec")),
    *(("npm", "x"), ("bun", "x"), ("conda", "run"), ("mamba", "run"), ("micromamba", "run")),
    *((name, verb) for name in ("pnpm", "yarn") for verb in ("exec", "dlx")),
    *((name, "run") for name in ("uv", "poetry", "pdm", "hatch", "pipenv", "pixi")),
}
_SCRIPT_RUNNERS = {(name, "run") for name in ("npm", "pnpm", "yarn", "bun", "deno")}
_SCRIPT_RUNNERS |= {("uv", "pip"), ("npm", "run-script")}
# A rule for the name alone would cover every subcommand.
_PROGRAMS_WITH_SUBCOMMANDS = {
    *("npm", "pnpm", "yarn", "uv", "pip", "pip3", "poetry", "git", "gh", "cargo", "go", "docker"),
    *("dotnet", "mvn", "gradle", "gradlew", "kubectl", "terraform", "aws", "export"),
}
_OPTIONS_WITH_VALUES = {"-C", "-c", "-w", "--workspace", "--prefix", "--filter", "--with", "--cwd"}
_OPTIONS_WITH_VALUES |= {"--package", "--from", "--python", "--import", "--require", "-X", "-W"}
_OPTIONS_WITH_VALUES |= {"-cp", "-classpath", "--name"}
# Their first operand is a file or a pattern, and not a subcommand.
_PROGRAMS_WITH_OPERANDS = {
    "mkdir",
    "rmdir",
    "touch",
    "cp",
    "mv",
    "rm",
    "ln",
    "chmod",
    "tee",
    "curl",
}
_PROGRAMS_WITH_OPERANDS |= {"pytest", "kill", "pkill", "pgrep", "ps", "tar", "mypy", "eslint"}


def suggest_prefix(words: Sequence[str], literal_count: int) -> str:
    """Only the first `literal_count` words are known. Empty if no narrow rule can match."""
    # More words cannot fit in a suggestion, and each can add a level of recursion.
    length = _get_prefix_length(words[:MAX_SUGGESTION_LENGTH])
    pattern = shlex.join(words[:length]) if length <= literal_count else ""
    return pattern if pattern.isprintable() and len(pattern) <= MAX_SUGGESTION_LENGTH else ""


def _find_operand(words: Sequence[str], index: int) -> int:
    while index < len(words) and words[index].startswith(("-", "+")):
        is_conda_environment = words[index] == "-n" and words[0].endswith(("conda", "mamba"))
        index += 1 + (words[index] in _OPTIONS_WITH_VALUES or is_conda_environment)
    return index


def _get_prefix_length(words: Sequence[str]) -> int:
    if re.match(r"\w+=", words[0]):
        if not words[1:]:
            return 1
        length = _get_prefix_length(words[1:])
        return length and 1 + length
    program, index = os.path.basename(words[0]), _find_operand(words, 1)
    operand = "".join(words[index : index + 1])
    if tuple(words[:2]) == SED_IN_PLACE_PREFIX and has_plain_sed_script(words[1:]):
        return 2
    if (program, *words[1:3]) == ("uv", "tool", "run"):
        length = _get_prefix_length(["uvx", *words[3:]])
        return length and 2 + length
    if (program,) in _RUNNERS or (program, operand) in _RUNNERS:
        index = index if (program,) in _RUNNERS else _find_operand(words, index + 1)
        length = _get_prefix_length(words[index:]) if words[index:] else 0
        return length and index + length
    if (program, operand) in _SCRIPT_RUNNERS:
        index = _find_operand(words, index + 1)
        return index + 1 if words[index:] else 0
    if _INTERPRETER.fullmatch(program) or program in SHELL_PROGRAMS:
        if "--test" in words[:index]:
            return words.index("--test") + 1
        # Code that is in an argument or on standard input differs each time.
        has_inline_code = any(map(_INLINE_CODE_ARGUMENT.fullmatch, words[1 : index + 1]))
        is_filter = program.endswith(("sed", "awk"))
        return 0 if has_inline_code or not operand else len(words) if is_filter else index + 1
    # An option of `rg` or `fd` can start any program.
    if program in WRAPPER_PROGRAMS or program in ("cd", "rg", "fd"):
        return len(words) if words[1:] else 0
    if program in _PROGRAMS_WITH_SUBCOMMANDS:
        return index + 1 if operand else len(words) if words[1:] else 0
    has_subcommand = re.fullmatch(r"[a-z][a-z-]*", "".join(words[1:2]))
    return 2 if has_subcommand and program not in _PROGRAMS_WITH_OPERANDS else 1

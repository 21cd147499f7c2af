"""Recognizes commands that only inspect: they write no file and start no other program.

For a line that consists of such commands this only predicts, and its read-only mounts enforce.
Beside a command that a rule allows, they run with a writable project, so each check is strict.
"""

import re
from collections.abc import Callable, Sequence

Arguments = Sequence[str]

# `_AWK_EFFECT` scans forward from each `print`.
MAX_AWK_PRINT_COUNT = 30

# No argument makes these write a file or execute a program.
_PLAIN_PROGRAMS = {
    *("ls", "cat", "head", "tail", "grep", "egrep", "fgrep", "wc", "cut", "tr", "nl", "tac", "rev"),
    *("echo", "pwd", "true", "false", ":", "basename", "dirname", "realpath", "readlink", "stat"),
    *("du", "df", "cmp", "comm", "diff", "paste", "join", "column", "fold", "expand", "seq", "od"),
    *("hexdump", "strings", "md5sum", "sha1sum", "sha256sum", "sha512sum", "cksum", "base64", "jq"),
    *("which", "type", "whoami", "id", "uname", "nproc", "sleep", "expr", "printenv", "date"),
    *("zcat", "fmt", "exit", "uptime", "free"),
}
_GIT_SUBCOMMANDS = {
    *("status", "log", "diff", "show", "blame", "grep", "shortlog", "describe", "ls-files"),
    *("ls-tree", "cat-file", "rev-parse", "rev-list", "merge-base", "show-ref", "for-each-ref"),
    *("check-ignore", "diff-tree", "name-rev", "count-objects"),
}
_GIT_LIST_OPTION = (
    r"-[arvln\d]+|--(all|list|remotes|verbose|show-current|no-color|(sort|format)=.*)"
)
# The subcommands that can also write, with the arguments for which they do not.
_GIT_LISTINGS = {
    "branch": re.compile(
        rf"(?:(?:{_GIT_LIST_OPTION})\n|--(?:no-)?(?:contains|merged)\n(?:\w.*\n)?)*"
        r"(?:--list\n(?:[^-\n].*\n)+)?"
    ),
    "tag": re.compile(
        r"(?:(?:-n\d*|--sort=.*)\n)*"
        r"(?:(?:-l|--list|--contains|--points-at)\n(?:(?:--sort=|[^-\n]).*\n)*)?"
    ),
    "remote": re.compile(r"(?:-v\n|get-url\n.*\n)?"),
    "stash": re.compile(r"(?:list|show)\n(?:.*\n)*"),
    "worktree": re.compile(r"list\n(?:.*\n)*"),
    "reflog": re.compile(r"(?:show\n(?:.*\n)*|(?:(?:-.*|\d+)\n)*)"),
    "config": re.compile(
        r"(?:--(?:global|local|show-origin)\n)*"
        r"(?:(?:--(?:get|get-all|get-regexp|list)|-l)\n(?:[^-\n].*\n)*|\w+\.[\w.-]+\n)"
    ),
}
_SED_ADDRESS = r"(?:\d+(?:~\d+)?|\$|\+\d+|/(?:\\.|\[\^?[^]/\\\[]+\]|\[\[:\w+:\]\]|[^/\\\[\n])*/I?)"
_SED_SUBSTITUTION = (
    r"s(?P<delimiter>[/|#,:@])(?:\\.|\[\^?(?:\[:\w+:\]|(?!(?P=delimiter))[^]\[\n])+\]"
    r"|(?!(?P=delimiter))[^\\\[\n])*(?P=delimiter)(?:\\.|(?!(?P=delimiter))[^\\\n])*"
    r"(?P=delimiter)[gpiI\d]*"
)
# Excludes the commands and flags `e`, `w`, `W`, `r` and `R`.
_SED_SCRIPT = re.compile(
    rf"(?:\s*(?:{_SED_ADDRESS}(?:,{_SED_ADDRESS})?\s*!?\s*)?"
    rf"(?:\{{|\}}|(?:{_SED_SUBSTITUTION}|[pPdDqQnNlgGhHx=])\s*(?=[;}}\n]|\Z));?)*+\s*"
)
# After a `/`, a brace or a quote may be part of a regular expression.
_AWK_EFFECT = re.compile(
    r"system|getline|@|(?<!\|)\|(?!\|)|\bprintf?\b(?:\"[^\"]*\"|[^}\"/>])*+(?:/[^>]*)?>"
)
_FIND_EFFECTS = ("-exec", "-ok", "-delete", "-fprint", "-fls")


def _has_option(arguments: Arguments, letters: str = "", *long_options: str) -> bool:
    """A long option can be abbreviated."""
    for argument in arguments:
        name = argument.partition("=")[0]
        if name.startswith("--"):
            if len(name) > 2 and any(option.startswith(name) for option in long_options):
                return True
        elif name.startswith("-") and set(argument) & set(letters):
            return True
    return False


def _count_operands(arguments: Arguments) -> int:
    return sum(argument == "-" or not argument.startswith("-") for argument in arguments)


def has_plain_sed_script(arguments: Arguments) -> bool:
    """Whether sed would only edit text. The caller decides about `-i`."""
    scripts, operands, iterator = [], [], iter(arguments)
    for argument in iterator:
        if re.fullmatch(r"-[nErsuz]*e", argument):
            scripts.append(next(iterator, "e"))
        elif not argument.startswith("-"):
            operands.append(argument)
        elif not re.fullmatch(
            r"-[nErsuz]*(i[\w.~]*)?|--(quiet|regexp-extended|in-place)", argument
        ):
            return False
    # BSD's `-i ''` leaves an empty operand before the script.
    scripts = scripts or list(filter(None, operands))[:1]
    return all(map(_SED_SCRIPT.fullmatch, scripts))


def _is_sed_inspection(arguments: Arguments) -> bool:
    return not _has_option(arguments, "i", "--in-place") and has_plain_sed_script(arguments)


def _is_awk_inspection(arguments: Arguments) -> bool:
    options = [argument for argument in arguments if argument.startswith("-")]
    code = [argument for argument in arguments if not argument.startswith("-F")]
    if sum(text.count("print") for text in code) > MAX_AWK_PRINT_COUNT:
        return False
    return all(option[:2] in ("-F", "-v") for option in options) and not any(
        _AWK_EFFECT.search(text) or ("print" in text and ">" in text and re.search(r'\\"|#', text))
        for text in code
    )


def _is_find_inspection(arguments: Arguments) -> bool:
    for index, argument in enumerate(arguments):
        is_plain_command = argument == "-exec" and is_plain_program(arguments[index + 1 :])
        if argument.startswith(_FIND_EFFECTS) and not is_plain_command:
            return False
    return True


def _is_xargs_inspection(arguments: Arguments) -> bool:
    """Its input becomes arguments, so only a plain program is safe."""
    text = "".join(f"{argument}\0" for argument in arguments)
    options = re.match(r"(?:(?:-[0rt]+|-[nLP]\0?\d+|-I\0?(?:\{\}|%)|-d\0?[^\0]+)\0)*", text)
    assert options
    return not (command := arguments[options[0].count("\0") :]) or is_plain_program(command)


def _is_printf_inspection(arguments: Arguments) -> bool:
    """`-v` and `%n` assign a variable, such as PATH."""
    return not _has_option(arguments, "v") and not any(
        re.search(r"%[^a-zA-Z%]*+[hjlLtz]*n", text) for text in arguments[:2]
    )


def skip_git_options(arguments: Arguments) -> Arguments:
    """Drop the options before the subcommand that cannot make Git run a program."""
    while arguments and arguments[0] in ("--no-pager", "-P", "--no-optional-locks"):
        arguments = arguments[1:]
    return arguments


def _is_git_inspection(arguments: Arguments) -> bool:
    subcommand, *rest = skip_git_options(arguments) or [""]
    if _has_option(rest, "O", "--output", "--open-files-in-pager", "--help"):
        return False
    if listing := _GIT_LISTINGS.get(subcommand):
        return bool(listing.fullmatch("".join(f"{argument!r}"[1:-1] + "\n" for argument in rest)))
    return subcommand in _GIT_SUBCOMMANDS


_ARGUMENT_CHECKS: dict[str, Callable[[Arguments], bool]] = {
    "sed": _is_sed_inspection,
    **dict.fromkeys(("awk", "gawk", "mawk"), _is_awk_inspection),
    "find": _is_find_inspection,
    "xargs": _is_xargs_inspection,
    "git": _is_git_inspection,
    "rg": lambda arguments: not _has_option(arguments, "z", "--pre", "--hostname-bin"),
    "fd": lambda arguments: not _has_option(arguments, "xXl", "--exec-batch", "--list-details"),
    "sort": lambda arguments: not _has_option(arguments, "oT", "--output", "--compress-program"),
    "tree": lambda arguments: not _has_option(arguments, "oR"),
    "file": lambda arguments: not _has_option(arguments, "C", "--compile"),
    # A second operand is the output file.
    "uniq": lambda arguments: _count_operands(arguments) < 2 and "--" not in arguments,
    "xxd": lambda arguments: _count_operands(arguments) < 2 and "--" not in arguments,
    # `-v` takes a variable, whose subscript bash would evaluate.
    **dict.fromkeys(("test", "["), lambda arguments: not _has_option(arguments, "v")),
    "printf": _is_printf_inspection,
    "command": lambda arguments: list(arguments[:1]) == ["-v"],
    "set": lambda arguments: all(re.fullmatch(r"[-+][euxo]+|pipefail", word) for word in arguments),
    "read": lambda arguments: all(re.fullmatch(r"-r|[a-z]+", word) for word in arguments),
    "env": lambda arguments: not arguments,
}


def is_plain_program(words: Arguments) -> bool:
    """Whether `words` inspect, whatever their arguments expand to."""
    return bool(words) and words[0] in _PLAIN_PROGRAMS


def is_inspection(words: Arguments) -> bool:
    """Assumes that the arguments are literal."""
    if is_plain_program(words):
        return True
    check = _ARGUMENT_CHECKS.get(words[0])
    return check is not None and check(words[1:])


def is_version_query(words: Arguments) -> bool:
    """An unknown program may do anything, so this is for read-only mounts only."""
    pattern = r"[^/ ]+ --?version|(node|npm) -v|python[\d.]* -V"
    return len(words) == 2 and bool(re.fullmatch(pattern, " ".join(words)))

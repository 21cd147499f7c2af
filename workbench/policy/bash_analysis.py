"""Finds every command that a bash script may execute, for deny rules. It accepts any syntax."""

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import dropwhile

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

Words = tuple[str, ...]

_BASH_LANGUAGE = Language(tree_sitter_bash.language())
# These execute the command in their arguments.
WRAPPER_PROGRAMS = {"sudo", "doas", "env", "command", "exec", "builtin", "nice", "nohup", "setsid"}
WRAPPER_PROGRAMS |= {
    "time",
    "timeout",
    "xargs",
    "stdbuf",
    "watch",
    "find",
    "coproc",
    "ionice",
    "flock",
}
SHELL_PROGRAMS = {"bash", "sh", "dash", "zsh", "eval", "trap"}
MAX_NESTING_DEPTH = 4
MAX_WRAPPED_WORDS = 32


def walk_nodes(root: Node) -> Iterator[Node]:
    stack = [root]
    while stack:
        yield (node := stack.pop())
        stack += reversed(node.children)


def get_node_text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def parse_script(text: str) -> Node:
    return Parser(_BASH_LANGUAGE).parse(text.encode(errors="replace")).root_node


@dataclass(frozen=True)
class CommandAnalysis:
    commands: list[Words]
    """Every detected command, including those in pipelines, substitutions and `bash -c`."""
    is_complete: bool


def analyze_command(text: str, depth: int = 0) -> CommandAnalysis:
    root = parse_script(text)
    commands: list[Words] = []
    # Bash joins a word that is split by a line continuation, and tree-sitter does not.
    is_complete = (
        not root.has_error and depth < MAX_NESTING_DEPTH and not re.search(r"\S\\\n", text)
    )
    for node in walk_nodes(root) if depth < MAX_NESTING_DEPTH else ():
        # tree-sitter parses the words after a redirection as additional destinations.
        is_complete &= len(node.children_by_field_name("destination")) < 2
        name = node.child_by_field_name("name") if node.type == "command" else None
        if name is None:
            continue
        words = tuple(
            _unquote_word(get_node_text(child))
            for child in [name, *node.children_by_field_name("argument")]
        )
        is_wrapper = os.path.basename(words[0]) in WRAPPER_PROGRAMS
        is_complete &= words[0] == "[" or not has_expansion(words[0])
        if is_wrapper:
            is_complete &= len(words) <= MAX_WRAPPED_WORDS and not re.search(
                r"[$`]", "".join(words)
            )
        start_indexes = range(min(len(words), MAX_WRAPPED_WORDS)) if is_wrapper else [0]
        for program, *arguments in (words[start_index:] for start_index in start_indexes):
            commands.append((os.path.basename(program), *arguments))
            if commands[-1][0] in SHELL_PROGRAMS:
                script = " ".join(dropwhile(lambda word: word.startswith("-"), arguments))
                # Any non-option argument may be the script.
                if commands[-1][0] != "eval" and len(arguments) > 1:
                    script = "\n".join(word for word in arguments if not word.startswith("-"))
                script_analysis = analyze_command(script, depth + 1)
                commands += script_analysis.commands
                # A shell without a script argument reads its script from standard input.
                is_complete &= script_analysis.is_complete and bool(script)
    return CommandAnalysis(commands, is_complete)


def has_expansion(word: str) -> bool:
    """Whether bash may expand `word` into other words."""
    return re.search(r"[$`*?{\[]", word) is not None


def _unquote_word(word: str) -> str:
    try:
        return "".join(shlex.split(word))
    except ValueError:
        return word

"""Splits a bash command line into the simple commands and redirections that it can execute.

An allow decision depends on this, so it accepts only syntax on which tree-sitter and bash agree,
and in which data cannot become code: no arithmetic, arrays, functions or indirect expansions.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from tree_sitter import Node

from workbench.policy.bash_analysis import get_node_text, parse_script, walk_nodes

MAX_NODE_COUNT = 20_000
# `Node.parent` takes time linear in the depth. Each `&&` of a list adds one level.
MAX_TREE_DEPTH = 100
_CONTAINER_TYPES = {
    *("program", "list", "pipeline", "subshell", "compound_statement", "negated_command"),
    *("redirected_statement", "if_statement", "elif_clause", "else_clause", "while_statement"),
    *("for_statement", "do_group", "command_substitution", "process_substitution"),
    *("variable_assignments", "herestring_redirect", "unary_expression", "binary_expression"),
}
_WORD_TYPES = {"word", "number", "string", "raw_string", "concatenation", "simple_expansion"}
_WORD_TYPES |= {"expansion", "command_substitution", "process_substitution", "brace_expression"}
_WORD_TYPES |= {"ansi_c_string"}
_COMMAND_TYPES = {"command", "declaration_command", "unset_command", "test_command"}
_SUPPORTED_TYPES = {
    *(_CONTAINER_TYPES | _WORD_TYPES | _COMMAND_TYPES),
    *("command_name", "string_content", "variable_name", "special_variable_name", "comment"),
    *("variable_assignment", "file_redirect", "file_descriptor", "test_operator"),
    *("heredoc_redirect", "heredoc_start", "heredoc_body", "heredoc_content", "heredoc_end"),
}
_SUBSTITUTION_TYPES = ("command_substitution", "process_substitution")
_RESERVED_WORDS = {"if", "then", "elif", "else", "fi", "do", "done", "while", "until", "for", "in"}
_RESERVED_WORDS |= {"case", "esac", "select", "function", "coproc", "{", "}", "!", "[[", "]]"}
_UNSUPPORTED_CHARACTER = re.compile(r"[\0-\x08\x0b-\x1f\x7f]|[^\s\\]\\\n|\\\n#")
_SEPARATOR = re.compile(rb"(?:[ \t\n]|\\\n)*")
_WORD_SEPARATOR = re.compile(rb"(?:[ \t]|(?<=[ \t])\\\n)+")
_PIPE_STATUS = r"PIPESTATUS\[[\d@*]\]"
# `\0` stands for a substitution, whose commands are parsed separately.
_VARIABLE = (
    rf"\0|\$[A-Za-z_]\w*|\$[\d?$!#@*]|\$\{{{_PIPE_STATUS}\}}"
    r"|\$\{#?\w+(?:(?::?-|%%?|##?|//?)[\w ./*:,+=@-]*)?\}"
)
_WORD_SEGMENT = re.compile(
    rf"""(?P<variable>{_VARIABLE}|\$'(?:[^'\\]|\\[a-z])*')|'(?P<raw>[^']*)'|\\(?P<escaped>.)"""
    rf"""|"(?P<quoted>(?:{_VARIABLE}|\\.|\$(?=["\s|)/\\.,:;])|[^"\\$`])*+)\""""
    r"""|(?P<plain>[^\s'"\\$`;&|<>()\0]+)""",
    re.DOTALL | re.ASCII,
)
_ESCAPE_OR_VARIABLE = re.compile(rf"""\\([$`"\\])|{_VARIABLE}""", re.ASCII)
_HEREDOC_TEXT = re.compile(rf"(?:{_VARIABLE}|\\[^\n]|\$(?![({{\[])|[^\\$`])*+", re.ASCII)
_HEREDOC_DELIMITER = re.compile(r"""\w+|'\w+'|"\w+"|\\\w+""", re.ASCII)


class _UnsupportedSyntaxError(Exception):
    pass


@dataclass(frozen=True)
class Word:
    text: str
    """Without its quotes."""
    is_dynamic: bool = False
    """Whether it contains a variable or a substitution."""
    is_pattern: bool = False
    """Whether bash may replace it by file names, or expand its braces."""


@dataclass(frozen=True)
class SimpleCommand:
    words: tuple[Word, ...]
    """With its leading assignments."""
    assignment_count: int
    source: str
    is_unconditional: bool = False
    """Whether it starts the line, and the rest runs after it in the same shell."""
    is_repeated: bool = False


@dataclass(frozen=True)
class Redirection:
    path: Word
    is_write: bool
    source: str


def parse_command_line(text: str) -> list[SimpleCommand | Redirection] | None:
    """The steps in the order of `text`, or None if it has an error or unsupported syntax."""
    root, source = parse_script(text), text.encode(errors="replace")
    if root.has_error or root.descendant_count > MAX_NODE_COUNT:
        return None
    try:
        _check_depth(root)
        _check_syntax(root, source)
        return [step for node in walk_nodes(root) for step in _parse_node(node, source)]
    except _UnsupportedSyntaxError:
        return None


def _require(condition: object) -> None:
    if not condition:
        raise _UnsupportedSyntaxError


def _check_depth(root: Node) -> None:
    nodes = [root]
    for _ in range(MAX_TREE_DEPTH):
        nodes = [child for node in nodes for child in node.children]
    _require(not nodes)


def _check_syntax(root: Node, source: bytes) -> None:
    """Every byte belongs to a known node, or is whitespace."""
    code_parts, code_start = [], 0
    _require(not (source[: root.start_byte] + source[root.end_byte :]).strip())
    for node in walk_nodes(root):
        is_pipe_status = node.type == "subscript" and re.fullmatch(
            _PIPE_STATUS, get_node_text(node)
        )
        _require(node.type in _SUPPORTED_TYPES or not node.is_named or is_pipe_status)
        _require(node.type not in ("((", "[[", "select", ";;", "$`"))
        if node.type == "variable_assignment":
            _require(re.match(rb"[A-Za-z_]\w*\+?=", node.text or b""))
        if node.type == "comment":
            _require(source[node.start_byte - 1 : node.start_byte] in b" \t\n")
        if node.type == "heredoc_redirect":
            _check_heredoc(node, source)
        if node.type == "command_substitution" and (node.text or b"").lstrip().startswith(b"`"):
            _require(not re.search(rb"[\\`#\n]", (node.text or b"").strip()[1:-1]))
        if node.type in ("heredoc_body", "raw_string") and node.start_byte >= code_start:
            code_parts.append(source[code_start : node.start_byte])
            code_start = node.end_byte
        if node.children and node.type not in ("heredoc_body", "string"):
            _check_gaps(node, source)
    code = b"''".join([*code_parts, source[code_start:]]).decode(errors="replace")
    _require(b"\0" not in source and not _UNSUPPORTED_CHARACTER.search(code))


def _check_gaps(node: Node, source: bytes) -> None:
    position = node.start_byte
    for child in node.children:
        _require(_SEPARATOR.fullmatch(source, position, child.start_byte))
        position = child.end_byte
    _require(_SEPARATOR.fullmatch(source, position, node.end_byte))


def _check_heredoc(node: Node, source: bytes) -> None:
    """Bash ends the body at the first line that equals the delimiter, and only there."""
    children = {child.type: child for child in node.children}
    _require({"heredoc_start", "heredoc_body", "heredoc_end"} <= children.keys())
    _require(not node.children_by_field_name("argument"))
    start, body, end = (children[f"heredoc_{name}"] for name in ("start", "body", "end"))
    _require(_HEREDOC_DELIMITER.fullmatch(delimiter := get_node_text(start)))
    body_start = source.index(b"\n", start.end_byte) + 1
    _require(all(child.end_byte <= body_start or child in (body, end) for child in node.children))
    _require(b"<<" not in source[start.end_byte : body_start])
    name = delimiter.strip("'\"\\")
    indentation = rb"\t*" if "<<-" in children else b""
    closing_line = re.compile(rb"^%b%b$" % (indentation, name.encode()), re.MULTILINE)
    match = closing_line.search(source, body_start)
    _require(match and match.end() == end.end_byte)
    if name == delimiter:
        _require(_HEREDOC_TEXT.fullmatch(_mask_substitutions(body)))


def _mask_substitutions(node: Node) -> str:
    parts, position, text = [], 0, node.text or b""
    for child in walk_nodes(node):
        if child.type in _SUBSTITUTION_TYPES and child.start_byte - node.start_byte >= position:
            child_text = child.text or b""
            start = child.end_byte - len(child_text.lstrip()) - node.start_byte
            parts += [text[position:start], b"\0"]
            position = child.end_byte - node.start_byte
    return b"".join([*parts, text[position:]]).decode(errors="replace")


def _parse_word(node: Node) -> Word:
    source, text, position = _mask_substitutions(node), "", 0
    is_dynamic = is_pattern = False
    _require(source and not source.startswith("#"))
    while position < len(source):
        _require(match := _WORD_SEGMENT.match(source, position))
        assert match and match.lastgroup
        position, segment = match.end(), match[match.lastgroup]
        if match.lastgroup == "quoted":
            is_dynamic |= not all(token[1] for token in _ESCAPE_OR_VARIABLE.finditer(segment))
            segment = _ESCAPE_OR_VARIABLE.sub(lambda token: token[1] or token[0], segment)
        is_dynamic |= match.lastgroup == "variable"
        is_pattern |= match.lastgroup == "plain" and bool(re.search(r"[*?\[]|\{(?!\})", segment))
        text += segment
    return Word(text, is_dynamic, is_pattern)


def _parse_node(node: Node, source: bytes) -> Iterator[SimpleCommand | Redirection]:
    parent_type, text = node.parent.type if node.parent else "", ""
    if node.type in (*_COMMAND_TYPES, "variable_assignment", "file_redirect"):
        text = get_node_text(node)
    if node.type in _COMMAND_TYPES:
        yield _parse_command(node, source)
    elif node.type == "variable_assignment" and parent_type not in _COMMAND_TYPES:
        _require(source[node.end_byte : node.end_byte + 1] in b" \t\n;&|)")
        yield SimpleCommand((_parse_word(node),), 1, text)
    elif node.type == "for_statement":
        name = get_node_text(node.children[1])
        for value in node.children_by_field_name("value"):
            _parse_word(value)
        yield SimpleCommand((Word(f"{name}=", is_dynamic=True),), 1, f"for {name}")
    elif node.type == "herestring_redirect":
        _require(len(node.named_children) == 1 and _parse_word(node.named_children[0]))
    elif node.type == "file_redirect":
        yield from _parse_redirection(node, source)


def _parse_command(node: Node, source: bytes) -> SimpleCommand:
    word_nodes = list(_list_word_nodes(node))
    for first, second in pairwise(word_nodes):
        _require(_WORD_SEPARATOR.fullmatch(source, first.end_byte, second.start_byte))
    # Otherwise bash would read the next characters as part of the last word.
    _require(source[node.end_byte : node.end_byte + 1] in b" \t\n;&|<>)`")
    word_nodes = [child for child in word_nodes if not child.type.endswith("_redirect")]
    words = tuple(map(_parse_word, word_nodes))
    assignment_count = sum(child.type == "variable_assignment" for child in word_nodes)
    assignment_count *= node.type == "command"
    program = "".join(map(get_node_text, word_nodes[assignment_count : assignment_count + 1]))
    _require(program not in _RESERVED_WORDS and not re.match(r"\w+(\[|\+?=)", program))
    is_unconditional = _is_unconditional(node, source)
    ancestor = node.parent
    while ancestor and ancestor.type not in ("do_group", "while_statement"):
        ancestor = ancestor.parent
    is_repeated = ancestor is not None
    return SimpleCommand(
        words, assignment_count, get_node_text(node), is_unconditional, is_repeated
    )


def _is_unconditional(node: Node, source: bytes) -> bool:
    match = re.match(rb"[ \t]*(&&|;|\n)", source[node.end_byte :])
    if source[: node.start_byte].strip() or not match:
        return False
    while node.parent:
        node = node.parent
    # In `cd a && b & c`, the list before `&` runs in a subshell.
    return match[1] != b"&&" or all(child.type != "&" for child in walk_nodes(node))


def _list_word_nodes(node: Node) -> Iterator[Node]:
    for child in node.children:
        if child.type in ("unary_expression", "binary_expression"):
            yield from _list_word_nodes(child)
        else:
            yield child


def _parse_redirection(node: Node, source: bytes) -> Iterator[Redirection]:
    operator = next(child.type for child in node.children if not child.is_named)
    destinations = node.children_by_field_name("destination")
    # tree-sitter takes the arguments that follow a redirection for further destinations.
    _require(len(destinations) == (not operator.endswith("-")))
    _require(source[node.end_byte : node.end_byte + 1] in b" \t\n;&|<>)`")
    if not destinations or destinations[0].type == "process_substitution":
        return
    _require(b"\n" not in source[node.start_byte : destinations[0].start_byte])
    path = _parse_word(destinations[0])
    # `>/dev/stdout` would reopen for writing an input file that is on descriptor 1.
    if ">" in operator:
        _require(not (operator.endswith("&") and re.fullmatch(r"0+-?", path.text)))
    else:
        _require(re.match(rb"\s*0?<", node.text or b""))
    if not (operator.endswith("&") and path.text.isdecimal()):
        yield Redirection(path, ">" in operator, get_node_text(node))

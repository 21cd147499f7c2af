"""Parser rules for what models write beyond CommonMark: math, bare URLs, `<br>`, CJK emphasis."""

import re
import unicodedata

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline, emphasis

_LINE_BREAK = re.compile(r"<br ?/?>", re.IGNORECASE)
# Pandoc's rule keeps prices as text: no space inside the dollar signs, and no digit after them.
# Excluding letters and backticks as well keeps `$HOME/$USER` and inline code.
_INLINE_MATH = re.compile(
    r"(?<!\$)\$\$(?P<display>[^$`]{1,2000})\$\$(?!\$)"
    r"|(?<![A-Za-z0-9$])\$(?![\s{(][^\\$]*\$[{(])(?!\s)(?P<dollar>(?:\\\$|[^$`\n]){1,2000}?)"
    r"(?<![\s\\])\$(?![A-Za-z0-9_{$])"
    r"|\\\((?P<parenthesis>(?:(?!\\\()[^`\n]){1,2000}?)\\\)"
    r"|\\\[(?P<bracket>(?:(?!\\\[)[^`\n]){1,2000}?)\\\]"
)
# A command, a script or an equation. Without one, `\[1\]` is a pair of escaped brackets.
_LATEX_SYNTAX = re.compile(r"\\[A-Za-z]|\^|_\{|=\s*[\w(-]")
# What lies between two unrelated dollar signs, as in `$PATH:$(pwd)`, `"$a" "$?"` or `$5 or 10$`.
_NON_MATH_TEXT = re.compile(
    r"""[^\s^_][-+=:/,;(]$|\*\*$|^/.|"|[\w,.)] +[A-Za-z]{2,} +[\w(]|^[\d.,]+[\u2e80-\ud7ff]"""
)
_AMOUNT_RANGE = re.compile(r"[\d.,]+[^\\^_=+*<>|{}()]*[-–/,;，、]")
# CJK text follows a URL without a space, so it belongs to the URL only at the start of a segment.
_CJK = r"\u2e80-\ud7ff\uff00-\uffef"
_URL = re.compile(
    rf"https?://(?:(?![{_CJK}])[\w!#-&(-;=?@\[\]~]|(?<=[/=#_-])(?:(?=\w)[{_CJK}])+){{1,4000}}"
)
_BLOCK_DELIMITERS = {"$$": "$$", "\\[": "\\]"}


def add_rules(parser: MarkdownIt) -> None:
    parser.inline.ruler.before("escape", "math_inline", _parse_inline_math)
    parser.inline.ruler.before("escape", "bare_url", _parse_bare_url)
    parser.inline.ruler.before("html_inline", "line_break", _parse_line_break)
    parser.inline.ruler.before("emphasis", "cjk_emphasis", _parse_cjk_emphasis)
    parser.block.ruler.before("fence", "math_block", _parse_math_block, {"alt": ["paragraph"]})


def _parse_bare_url(state: StateInline, silent: bool) -> bool:
    """The parser stops at the colon, when the scheme is already pending as text."""
    if silent or state.src[state.pos] != ":" or state.linkLevel:
        return False
    scheme = next(filter(state.pending.endswith, ("http", "https")), "")
    if not (scheme and (match := _URL.match(state.src, state.pos - len(scheme), state.posMax))):
        return False
    url, surplus_counts = match[0], {")": match[0].count(")") - match[0].count("(")}
    surplus_counts["]"] = url.count("]") - url.count("[")
    while url[-1] in ".,:;!?*_~" or surplus_counts.get(url[-1], 0) > 0:
        surplus_counts[url[-1]] = surplus_counts.get(url[-1], 0) - 1
        url = url[:-1]
    if url.endswith("://"):
        return False
    state.pending = state.pending.removesuffix(scheme)
    state.push("link_open", "a", 1).attrs = {"href": url}
    state.push("text", "", 0).content = url
    state.push("link_close", "a", -1)
    state.pos = match.start() + len(url)
    return True


def _parse_line_break(state: StateInline, silent: bool) -> bool:
    """A table cell has no other way to break a line."""
    if not (match := _LINE_BREAK.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        state.push("hardbreak", "br", 0)
    state.pos = match.end()
    return True


def _parse_cjk_emphasis(state: StateInline, silent: bool) -> bool:
    """CommonMark needs a space after punctuation and `**`, but CJK text has no spaces.

    A single star beside `.` or `/` keeps CommonMark's rule, because it is a glob, as in `*.txt`.
    """
    start = state.pos
    if state.src[start] != "*" or not emphasis.tokenize(state, silent):
        return False
    before, after = state.src[start - 1 : start] or " ", state.src[state.pos : state.pos + 1] or " "
    if state.pos - start == 1 and (before == "/" or after in "./"):
        return True
    if any(unicodedata.east_asian_width(character) in "WF" for character in (before, after)):
        for delimiter in state.delimiters[start - state.pos :]:
            delimiter.open, delimiter.close = not after.isspace(), not before.isspace()
    return True


def _is_plain_text(content: str) -> bool:
    """Whether `content`, which follows a dollar sign, is prose, a price or shell code."""
    return not _LATEX_SYNTAX.search(content) and bool(
        _AMOUNT_RANGE.fullmatch(content) or _NON_MATH_TEXT.search(content)
    )


def _parse_inline_math(state: StateInline, silent: bool) -> bool:
    if state.src[state.pos] not in "$\\":
        return False
    match = _INLINE_MATH.match(state.src, state.pos, state.posMax)
    if not (match and match.lastgroup):
        return False
    content = match[match.lastgroup]
    if match.lastgroup == "bracket" and not _LATEX_SYNTAX.search(content):
        return False
    if match[0].startswith("$") and _is_plain_text(content):
        return False
    if not silent:
        token = state.push("math_inline", "math", 0)
        token.content, token.markup = content, match[0]
    state.pos = match.end()
    return True


def _parse_math_block(state: StateBlock, start_line: int, end_line: int, silent: bool) -> bool:
    """Without its closing delimiter, as in a stream, it ends before a blank line."""

    def get_line(line: int) -> str:
        return state.src[state.bMarks[line] + state.tShift[line] : state.eMarks[line]].rstrip()

    start = state.bMarks[start_line] + state.tShift[start_line]
    closing_delimiter = _BLOCK_DELIMITERS.get(state.src[start : start + 2])
    if not closing_delimiter or state.is_code_block(start_line):
        return False
    lines = [get_line(start_line)[2:]]
    if closing_delimiter in lines[0].removesuffix(closing_delimiter):
        return False  # Text follows on the same line.
    if closing_delimiter == "$$" and _is_plain_text(lines[0]):
        return False
    if silent:
        return True
    while not lines[-1].endswith(closing_delimiter):
        line = start_line + len(lines)
        if line >= end_line or state.isEmpty(line) or state.sCount[line] < state.blkIndent:
            break
        lines.append(get_line(line))
    state.line = start_line + len(lines)
    token = state.push("math_block", "math", 0)
    token.content = "\n".join(lines).removesuffix(closing_delimiter)
    token.markup = state.src[start : start + 2] + "\n".join(lines)
    token.map = [start_line, state.line]
    return True

"""Syntax highlighting that produces few enough HTML elements to stream."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from html import escape
from itertools import groupby

from pygments.lexer import Lexer
from pygments.lexers import find_lexer_class_for_filename, get_lexer_by_name
from pygments.token import Comment, Generic, Keyword, Literal, Name, Operator, String, _TokenType
from pygments.util import ClassNotFound

_TOKEN_CSS_CLASSES = (
    (Comment, "c"),
    (String, "s"),
    (Literal, "n"),
    (Keyword, "k"),
    (Operator.Word, "k"),
    (Name.Tag, "k"),
    (Name.Function, "f"),
    (Name.Class, "f"),
    (Name.Builtin, "f"),
    (Name.Decorator, "f"),
    (Name.Attribute, "f"),
    (Generic.Inserted, "gi"),
    (Generic.Deleted, "gd"),
)
# Long code is split into parts, so that appending a line highlights only the last part again.
PART_LINE_RANGE = range(60, 240)
# Some lexers take quadratic time on a long line, which is minified or generated anyway.
MAX_LINE_LENGTH = 1000


@cache
def _get_css_class(token: _TokenType) -> str:
    return next(
        (
            css_class
            for parent_type, css_class in _TOKEN_CSS_CLASSES
            if token[: len(parent_type)] == parent_type
        ),
        "",
    )


@lru_cache(maxsize=128)
def get_lexer(language: str) -> Lexer | None:
    with suppress(ClassNotFound):
        return get_lexer_by_name(language, stripnl=False, ensurenl=False)
    return None


def detect_language(file_name: str) -> str:
    lexer = find_lexer_class_for_filename(file_name.rpartition("/")[2])
    return lexer.aliases[0] if lexer and lexer.aliases else ""


def _split_into_parts(code: str) -> Iterator[str]:
    """Split before an unindented line that follows a blank line, where a lexer can restart."""
    part: list[str] = []
    for line in code.split("\n"):
        is_boundary = len(part) in PART_LINE_RANGE and not part[-1].strip() and line[:1].strip()
        if is_boundary or len(part) >= PART_LINE_RANGE.stop:
            yield "\n".join(part) + "\n"
            part = []
        part.append(line)
    if remainder := "\n".join(part):
        yield remainder


def tokenize_code(code: str, lexer: Lexer | None) -> Iterator[tuple[str, str]]:
    """Yield (CSS class, text) pairs, merging adjacent tokens of the same class."""
    if lexer is None or max(map(len, code.split("\n"))) > MAX_LINE_LENGTH:
        yield "", code
        return
    for css_class, tokens in groupby(
        lexer.get_tokens(code), lambda token: _get_css_class(token[0])
    ):
        yield css_class, "".join(text for _, text in tokens)


def _render_span(css_class: str, text: str) -> str:
    text = escape(text, quote=False)
    return f"<span class={css_class}>{text}</span>" if css_class and text else text


@lru_cache(maxsize=512)
def _highlight_part(part: str, language: str) -> str:
    return "".join(_render_span(*span) for span in tokenize_code(part, get_lexer(language)))


def highlight_code(code: str, language: str) -> str:
    return "".join(
        f"<span class=part>{_highlight_part(part, language)}</span>"
        for part in _split_into_parts(code)
    )

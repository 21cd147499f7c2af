"""Builds unified diffs and renders them as HTML, with invisible characters escaped."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from itertools import groupby, islice

from django.utils.translation import gettext

from workbench.rendering.highlighting import get_lexer, tokenize_code
from workbench.rendering.line_matching import group_changes

CONTEXT_LINES = 3
MAX_REVIEW_LINES = 3000
NO_NEWLINE_MARKER = "\\ No newline at end of file"
_NOT_PRINTABLE_ASCII = re.compile(r"[^\n\t -~]")
_HUNK_HEADER = re.compile(r"@@ -(\d+),\d+ \+(\d+),\d+ @@")
# Letters and marks that have no visible glyph.
_INVISIBLE_CHARACTER = re.compile("[\u034f\u115f\u1160\u2800\u3164\uffa0\U000e0100-\U000e01ef]")


def _split_lines(content: bytes | None) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", (content or b"").decode(errors="backslashreplace"))


def build_unified_diff(before: bytes | None, after: bytes | None) -> str:
    """Return hunks without file headers. Splits on LF only, so that CRLF changes are visible."""
    old, new = _split_lines(before), _split_lines(after)
    output_lines = []
    for group in group_changes(old, new, CONTEXT_LINES):
        (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = group[0], group[-1]
        old_range = f"{old_start + 1},{old_end - old_start}"
        new_range = f"{new_start + 1},{new_end - new_start}"
        output_lines.append(f"@@ -{old_range} +{new_range} @@\n")
        for tag, i1, i2, j1, j2 in group:
            output_lines += [(" " if tag == "equal" else "-") + line for line in old[i1:i2]]
            output_lines += ["+" + line for line in new[j1:j2] if tag != "equal"]
    return "".join(
        line if line.endswith("\n") else f"{line}\n{NO_NEWLINE_MARKER}\n" for line in output_lines
    )


def escape_invisible_characters(text: str) -> str:
    """Return HTML that shows control, bidirectional and invisible characters as code points."""

    def escape_character(match: re.Match[str]) -> str:
        character = match[0]
        if character == "\r":
            return "<span class=eol>␍</span>"
        if unicodedata.category(character)[0] in "CZ" or _INVISIBLE_CHARACTER.match(character):
            return f"<mark class=control>U+{ord(character):04X}</mark>"
        return character

    return _NOT_PRINTABLE_ASCII.sub(escape_character, escape(text))


@dataclass(frozen=True)
class DiffLine:
    style: str
    number: int | None
    text: str


def parse_diff_lines(diff: str) -> Iterator[DiffLine]:
    old_number = new_number = 0
    for line in diff.split("\n")[:-1]:
        if hunk := _HUNK_HEADER.match(line):
            old_number, new_number = int(hunk[1]), int(hunk[2])
            yield DiffLine("hunk", None, line)
        elif line == NO_NEWLINE_MARKER:
            yield DiffLine("hunk", None, line)
        else:
            style = {"+": "added", "-": "removed"}.get(line[:1], "same")
            yield DiffLine(style, old_number if style == "removed" else new_number, line[1:])
            old_number, new_number = (
                old_number + (style != "added"),
                new_number + (style != "removed"),
            )


def render_diff(diff: str) -> str:
    rows = (
        f'<div class={line.style} data-line="{line.number or ""}">'
        f"<code>{escape_invisible_characters(line.text)}</code></div>"
        for line in parse_diff_lines(diff)
    )
    return f"<div class=diff tabindex=0>{''.join(rows)}</div>"


def _highlight_lines(texts: list[str], language: str) -> list[str]:
    html_lines, plain_lines = [""], [""]
    source_lines = [text.removesuffix("\r") for text in texts]
    for css_class, text in tokenize_code("\n".join(source_lines), get_lexer(language)):
        for index, part in enumerate(text.split("\n")):
            if index:
                html_lines.append("")
                plain_lines.append("")
            html = escape_invisible_characters(part)
            html_lines[-1] += f"<span class={css_class}>{html}</span>" if css_class else html
            plain_lines[-1] += part
    # A lexer can alter the text, for example by dropping a BOM.
    if plain_lines != source_lines:
        return list(map(escape_invisible_characters, texts))
    return [
        line + escape_invisible_characters("\r") * text.endswith("\r")
        for line, text in zip(html_lines, texts, strict=True)
    ]


def render_review(diff: str, language: str) -> str:
    """Render `diff` with syntax highlighting and a comment button for each line number."""
    label_template = escape(gettext("Comment on line {number}"))
    lines, rows = list(islice(parse_diff_lines(diff), MAX_REVIEW_LINES + 1)), []
    for is_hunk, group in groupby(lines[:MAX_REVIEW_LINES], lambda line: line.style == "hunk"):
        group_lines = list(group)
        if is_hunk:
            rows += [
                f"<div class=hunk><code>{escape_invisible_characters(line.text)}</code></div>"
                for line in group_lines
            ]
            continue
        old_html_lines, new_html_lines = (
            iter(
                _highlight_lines(
                    [line.text for line in group_lines if line.style != excluded_style], language
                )
            )
            for excluded_style in ("added", "removed")
        )
        for line in group_lines:
            old_html = next(old_html_lines) if line.style != "added" else ""
            code = next(new_html_lines) if line.style != "removed" else old_html
            label = label_template.format(number=line.number)
            rows.append(
                f"<div class={line.style} data-line={line.number}><button type=button "
                f'aria-label="{label}">{line.number}</button>'
                f"<code>{code}</code></div>"
            )
    if len(lines) > MAX_REVIEW_LINES:
        notice = gettext("The first {line_count:,} lines are shown.").format(
            line_count=MAX_REVIEW_LINES
        )
        rows.append(f"<div class=hunk><code>{escape(notice)}</code></div>")
    return f"<div class=diff>{''.join(rows)}</div>"

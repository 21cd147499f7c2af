"""Renders the model's Markdown as HTML, with no raw HTML and no automatically loaded resources."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from html import escape
from itertools import batched

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token
from markdown_it.utils import EnvType, OptionsDict

from workbench.rendering.highlighting import highlight_code
from workbench.rendering.markdown_rules import add_rules
from workbench.rendering.mathml import render_mathml

_EXTERNAL_URL = re.compile(r"https?://|mailto:", re.IGNORECASE)
_FILE_NAME = re.compile(
    r"[\w./@-]{1,200}\.(py|[cm]?[jt]sx?|md|rst|txt|json|toml|ya?ml|ini|cfg|html|s?css|rs|go|rb|java"
    r"|kt|swift|c|cc|cpp|h|cs|php|sh|sql|csv|xlsx|xml|png|jpe?g|svg|vue|lock)(:\d+){0,2}"
)
MAX_CACHED_LENGTH = 20_000
# A browser lays out a table as a whole, so a long one is split into parts that repeat its header.
ROWS_PER_PART = 100
_MIN_ROW_LENGTH = len("<tr><td></td></tr>")
_TABLE_START, _TABLE_BODY_START = "<div class=table tabindex=0>", "<tbody>\n"


def _render_link_start(url: str) -> str:
    if _EXTERNAL_URL.match(url):
        return f'<a href="{escape(url)}" target=_blank rel="noopener noreferrer">'
    # A relative URL must not navigate to a page of the panel.
    return f'<a href="#file" data-path="{escape(url)}">'


class _Renderer(RendererHTML):
    def fence(self, tokens: Sequence[Token], idx: int, options: OptionsDict, env: EnvType) -> str:
        language = "".join(tokens[idx].info.split()[:1]).lower()[:30]
        code = highlight_code(tokens[idx].content, language)
        return (
            f'<div class=code data-language="{escape(language)}">'
            f"<button class=copy aria-label=Copy></button>"
            f"<pre tabindex=0><code>{code}</code></pre></div>"
        )

    code_block = fence

    def code_inline(self, tokens: Sequence[Token], idx: int, *_: object) -> str:
        text = tokens[idx].content
        code, depth = f"<code>{escape(text, quote=False)}</code>", tokens[idx].level
        return (
            f"{_render_link_start(text)}{code}</a>"
            if not depth and _FILE_NAME.fullmatch(text)
            else code
        )

    def link_open(self, tokens: Sequence[Token], idx: int, *_: object) -> str:
        return _render_link_start(str(tokens[idx].attrGet("href")))

    def image(self, tokens: Sequence[Token], idx: int, options: OptionsDict, env: EnvType) -> str:
        """Render a link, because loading an image would send its URL's data to the host."""
        name = escape(tokens[idx].content or "image")
        return f"{_render_link_start(str(tokens[idx].attrGet('src')))}{name}</a>"

    def math_inline(self, tokens: Sequence[Token], idx: int, *_: object) -> str:
        return render_mathml(tokens[idx].content, is_block=False) or escape(tokens[idx].markup)

    def math_block(self, tokens: Sequence[Token], idx: int, *_: object) -> str:
        html = render_mathml(tokens[idx].content, is_block=True) or escape(tokens[idx].markup)
        return f"<div class=math tabindex=0>{html}</div>"

    def list_item_open(
        self, tokens: Sequence[Token], idx: int, options: OptionsDict, env: EnvType
    ) -> str:
        if (is_checked := tokens[idx].meta.get("checked")) is None:
            return self.renderToken(tokens, idx, options, env)
        checked = " checked" * is_checked
        return f"<li class=task><input type=checkbox aria-label=Done disabled{checked} />"

    def table_open(self, *_: object) -> str:
        return f"{_TABLE_START}<table>"

    def table_close(self, *_: object) -> str:
        return "</table></div>"

    def th_open(self, tokens: Sequence[Token], idx: int, *_: object) -> str:
        """The CSP allows no style attribute."""
        alignment = str(tokens[idx].attrGet("style") or "").removeprefix("text-align:")
        return f"<{tokens[idx].tag} class={alignment}>" if alignment else f"<{tokens[idx].tag}>"

    td_open = th_open


_parser = MarkdownIt(
    "commonmark",
    {"html": False, "breaks": True, "tasklists": True},
    renderer_cls=_Renderer,
)
_parser.enable(["table", "strikethrough"]).use(add_rules)


def _render_blocks(text: str) -> list[tuple[int, str]]:
    """Return each top-level block's first line index and its HTML, which is one element."""
    environment: EnvType = {}
    tokens, blocks, start_index = _parser.parse(text, environment), [], 0
    for index, token in enumerate(tokens):
        if token.level == 0 and token.nesting <= 0:
            html = _parser.renderer.render(
                tokens[start_index : index + 1], _parser.options, environment
            )
            blocks.append(((tokens[start_index].map or [0])[0], html.strip()))
            start_index = index + 1
    return blocks


def _split_table(block: str) -> str:
    if not block.startswith(_TABLE_START):
        return block
    head, body_tag, body = block.removeprefix(_TABLE_START).partition(_TABLE_BODY_START)
    rows = [f"<tr>{row}" for row in body.split("<tr>")[1:]]
    # The repeated header must not be larger than the rows of a part.
    rows_per_part = max(ROWS_PER_PART, len(head) // _MIN_ROW_LENGTH)
    parts = map("".join, batched(rows, rows_per_part, strict=False))
    return _TABLE_START + head + body_tag + f"</tbody></table>{head}{body_tag}".join(parts)


def _join_blocks(blocks: list[tuple[int, str]]) -> str:
    return "".join(_split_table(html) for _, html in blocks)


def _render_uncached(text: str) -> str:
    return _join_blocks(_render_blocks(text))


_render_cached = lru_cache(maxsize=512)(_render_uncached)


def render_markdown(text: str) -> str:
    return _render_cached(text) if len(text) <= MAX_CACHED_LENGTH else _render_uncached(text)


def render_for_export(text: str) -> str:
    """Like `render_markdown`, but does not split long tables."""
    return "".join(html for _, html in _render_blocks(text))


@dataclass(frozen=True)
class Patch:
    """Replaces the blocks from index `block` on with `previous[start:stop] + html`.

    `previous` is that same string from the preceding patch. Offsets count UTF-16 code units, as
    JavaScript does.
    """

    block: int
    start: int
    stop: int
    html: str


def _count_utf16_units(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2


def _get_common_prefix_length(first: str, second: str) -> int:
    low, high = 0, min(len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if first[low:middle] == second[low:middle] else (low, middle - 1)
    return low


class IncrementalMarkdown:
    """Renders streamed text, parsing again only the blocks that can still change."""

    def __init__(self) -> None:
        self._closed_text = ""
        self._closed_block_count = 0
        self._closed_utf16_length = 0
        self._open_html = ""
        self._closed_rows: list[str] = []
        """The rows of an open table that can no longer change."""

    def update(self, text: str, final: bool = False) -> Patch:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        block_index, start, previous_html = (
            self._closed_block_count,
            self._closed_utf16_length,
            self._open_html,
        )
        # A link reference definition can change earlier blocks.
        defines_links = final and _has_link_definitions(text)
        if defines_links or not text.startswith(self._closed_text):
            block_index, previous_html, self._closed_text, self._closed_rows = 0, "", "", []
        lines = text[len(self._closed_text) :].split("\n")
        blocks = self._render_open_blocks(lines)
        # Until its second line is complete, a block can still merge into the previous one.
        stable_indexes = [
            index for index, (line_index, _) in enumerate(blocks) if line_index + 2 < len(lines)
        ]
        closed_count = stable_indexes[-1] if stable_indexes else 0
        if closed_count:
            self._closed_text += "\n".join(lines[: blocks[closed_count][0]]) + "\n"
            self._closed_rows = []
        closed_html = _join_blocks(blocks[:closed_count])
        self._open_html = _join_blocks(blocks[closed_count:])
        self._closed_block_count, self._closed_utf16_length = (
            block_index + closed_count,
            _count_utf16_units(closed_html),
        )
        html = closed_html + self._open_html
        common_length = _get_common_prefix_length(previous_html, html)
        return Patch(
            block_index,
            start,
            start + _count_utf16_units(html[:common_length]),
            html[common_length:],
        )

    def _render_open_blocks(self, lines: list[str]) -> list[tuple[int, str]]:
        """A table of any length is one block, so skip parsing its completed rows again."""
        skipped_count = len(self._closed_rows)
        blocks = _render_blocks("\n".join(lines[:2] + lines[2 + skipped_count :]))
        line_index, html = blocks[0] if blocks else (0, "")
        head, body_tag, body = html.partition(_TABLE_BODY_START)
        if line_index or not body_tag or not html.startswith(_TABLE_START):
            return blocks
        table = "".join([head, body_tag, *self._closed_rows, body])
        self._closed_rows += [f"{row}</tr>\n" for row in body.split("</tr>\n")[:-3]]
        return [
            (0, table),
            *((line_index + skipped_count, html) for line_index, html in blocks[1:]),
        ]


def _has_link_definitions(text: str) -> bool:
    return re.search(r"^[ >]*\[[^\]]+\]:", text, re.MULTILINE) is not None

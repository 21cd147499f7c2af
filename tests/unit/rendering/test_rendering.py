"""Markdown rendering, syntax highlighting and unified diffs."""

import html
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workbench.rendering.diffs import NO_NEWLINE_MARKER, build_unified_diff
from workbench.rendering.highlighting import highlight_code
from workbench.rendering.markdown import IncrementalMarkdown, render_for_export, render_markdown

LONG_TABLE = "a | b\n-|-" + "".join(f"\n{row} | *x*" for row in range(6))
MARKDOWN_LINES = [
    *(
        "",
        "",
        "text 🚢",
        "**bold",
        "# Title",
        "#tag",
        "---",
        "- item",
        "  more",
        "1. one",
        "2. two",
    ),
    *("> quote", "```python", "```", "    indented", "a | b", "-|-", "-|-x", "<b>", "[ref]", "x\r"),
    "[ref]: https://example.com",
    *("$$", "\\[", "x^2 \\]", "$a*b*c$", "- [x] done", "a<br>b | https://example.com/a_b"),
]


def split_elements(markup):
    """Split HTML into its top-level elements."""
    elements, depth, start = [], 0, 0
    for tag in re.finditer(r"<(/?)\w[^>]*?( /)?>", markup):
        depth += -1 if tag[1] else 0 if tag[2] else 1
        if depth == 0:
            elements.append(markup[start : tag.end()])
            start = tag.end()
    return elements


@settings(max_examples=400)
@given(st.lists(st.sampled_from([*MARKDOWN_LINES, LONG_TABLE]), max_size=14), st.integers(1, 9))
def test_incremental_rendering_equals_full_rendering(lines, chunk_size):
    text, renderer, rendered, tail = "\n".join(lines), IncrementalMarkdown(), [], b""
    for end in [*range(0, len(text), chunk_size), len(text)]:
        patch = renderer.update(text[:end], final=end == len(text))
        tail = tail[2 * patch.start : 2 * patch.stop] + patch.html.encode("utf-16-le")
        rendered[patch.block :] = split_elements(tail.decode("utf-16-le"))
    assert "".join(rendered) == render_markdown(text)


@pytest.mark.parametrize(
    ("row_count", "expected_table_count"), [(0, 1), (100, 1), (101, 2), (250, 3)]
)
def test_long_table_is_split_with_every_row_once(row_count, expected_table_count):
    text = "|Name|\n|-|\n" + "".join(f"|{row}|\n" for row in range(row_count))
    rendered = render_markdown(text)
    assert render_for_export(text).count("<table>") == 1
    assert len(split_elements(rendered)) == 1
    assert rendered.count("<table>") == rendered.count("<th>Name</th>") == expected_table_count
    assert re.findall("<td>(.*)</td>", rendered) == list(map(str, range(row_count)))


def test_large_table_header_keeps_the_output_size_bounded():
    assert len(render_markdown(f"|{'x' * 50_000}|\n|-|\n" + "|1|\n" * 10_000)) < 500_000


@pytest.mark.parametrize(
    "text",
    [
        "<script>alert(1)</script> <img src=x onerror=alert(1)>",
        "![secret](https://example.com/pixel.png)",
        "[click](javascript:alert(1)) [b](/sign-out/) [c](//example.com) [d](data:text/html,x)",
        '```"><script>alert(1)</script>\n<script>\n```',
        "| a |\n|--:|\n| b |",
        r"$\text{<script>}\href{javascript:x}{a}\style{color:red}{b}$ <br onclick=x>",
        r'$$\hspace{1" onclick="x} \text{&lt;img src=x>} \unknown<img>$$',
    ],
)
def test_markdown_output_has_no_active_content(text):
    for tag in re.findall(r"<[^>]*>", render_markdown(text)):
        assert not re.search(r'^<(script|img)| (on\w+|style|src)=|href="(?!https:|#file")', tag)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("**注意：**请先备份。", "<strong>注意：</strong>请先备份。"),
        ("请看**“重点”**部分和*(注)*文", "<strong>“重点”</strong>部分和<em>(注)</em>文"),
        ("$a*b*c$", "<mi>a</mi><mo>*</mo><mi>b</mi><mo>*</mo><mi>c</mi>"),
        (r"So \(x_1\), or $2^n$.", "<msup><mn>2</mn><mi>n</mi></msup></mrow></math>."),
        ("Then:\n$$\na\n+ b\n$$", "<mi>a</mi><mo>+</mo><mi>b</mi>"),
        ("\\[\n\\frac{1}{2}\n\\]", '<math display="block"><mrow><mfrac>'),
        (r"$\frac{$", r"<p>$\frac{$</p>"),
        ("$p = 5% + q$", "<mi>q</mi>"),
        (r"So \[x^2\].", "<msup><mi>x</mi><mn>2</mn></msup>"),
        (r"See \[1\].", "See [1]."),
        ("$0^+$", "<msup>"),
        ("$-$", "<math"),
        ("$f'(x) = 2 ab c$", "<math"),
        ("Cost **$5** vs **$** sign", "<strong>$5</strong> vs <strong>$</strong>"),
        ('echo "$USER"; echo "$?"', "$USER&quot;; echo &quot;$?"),
        ("https://ja.wikipedia.org/wiki/東京_駅", "東京_駅</a>"),
        ("- [x] done\n- [ ] open", "disabled checked />done"),
        ("|a|\n|-|\n|1<br>2|", "<td>1<br />\n2</td>"),
    ],
)
def test_markdown_extension_is_rendered(text, expected):
    assert expected in render_markdown(text)


@pytest.mark.parametrize(
    "text",
    [
        "$5 and $10",
        "$5-$10, US$5 or 5$ and 10$",
        "价格是$5，不是$10。",
        "$HOME/$USER, ${a}/${b} and $(pwd)/$(date)",
        "PATH=$PATH:$(pwd)/bin, $foo=$(date) and $NF-$(NF-1)",
        "It costs $5, or 10$ in Quebec.",
        "from $5 (about 4€) to ($) more",
        "价格$5到10$之间",
        "Rated $$, others are $$.",
        "From $$ to $$$",
        "$$ is the id of the shell",
        "文件*.txt和*.md都要",
        "删除 *.log 和 build/*目录",
        "a * b * c, 中 * 文",
        "README.md and example.com",
    ],
)
def test_plain_text_stays_text(text):
    assert render_markdown(text) == f"<p>{text}</p>"


@pytest.mark.parametrize(
    ("text", "expected_url"),
    [
        ("See http://localhost:3000/a_b_c?x=1&y=2.", "http://localhost:3000/a_b_c?x=1&y=2"),
        ("(https://example.com/wiki/A_(b)), then", "https://example.com/wiki/A_(b)"),
        ("**https://example.com/x**", "https://example.com/x"),
        ("访问https://example.com/a获取，然后", "https://example.com/a"),
        ("（https://example.com/wiki/中文）", "https://example.com/wiki/中文"),
        ("[https://a.example](https://b.example) `https://c.example`", "https://b.example"),
    ],
)
def test_bare_url_is_a_link(text, expected_url):
    assert re.findall('href="(.*?)"', html.unescape(render_markdown(text))) == [expected_url]


@pytest.mark.parametrize("template", ["line {}\n", "repeated\n", "row {:.1}\n"])
def test_small_edits_in_a_long_file_give_a_small_diff(template):
    old = [template.format(str(number)[::-1]) for number in range(5000)]
    new = [*old[:10], "changed\n", *old[11:4990], "inserted\n", *old[4990:]]
    diff = build_unified_diff("".join(old).encode(), "".join(new).encode())
    assert diff.count("\n") <= 24 and "+changed" in diff and "+inserted" in diff


def test_highlighting_long_code_preserves_every_character():
    code = "".join(f'def f{index}():\n\treturn "<{index}>" & 1\n\n' for index in range(300))
    assert html.unescape(re.sub("<[^>]+>", "", highlight_code(code, "python"))) == code


file_lines = st.lists(st.sampled_from(["a\n", "b\n", "a\r\n", "\n", "c", "-\n"]), max_size=30)


@given(file_lines.map("".join), file_lines.map("".join))
def test_unified_diff_reconstructs_the_new_file(before, after):
    diff = build_unified_diff(before.encode(), after.encode()).replace(
        f"\n{NO_NEWLINE_MARKER}\n", "\0"
    )
    old_lines, new_lines, position = before.splitlines(keepends=True), [], 0
    for line in re.findall(r"[^\n\0]*[\n\0]", diff):
        if hunk := re.match(r"@@ -(\d+)", line):
            new_lines += old_lines[position : int(hunk[1]) - 1]
            position = int(hunk[1]) - 1
            continue
        new_lines += [line[1:].rstrip("\0")] * (line[0] != "-")
        position += line[0] != "+"
    assert "".join(new_lines + old_lines[position:]) == after

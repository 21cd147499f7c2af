"""Converts a .docx file to HTML, with tracked changes accepted and without hidden text."""

import io
import re
import zipfile
from html import escape
from xml.etree import ElementTree

import mammoth

_TEXT_PART_PATTERN = re.compile(r"word/(document|header|footer|footnotes|endnotes)\d*\.xml")
# Content that mammoth drops, by the local name of its element.
_OMISSION_WARNINGS = {
    "commentRangeStart": "Comments are left out.",
    "commentReference": "Comments are left out.",
    "oMath": "Equations are left out.",
    "chart": "Charts are left out.",
    "relIds": "SmartArt is left out.",
    "altChunk": "Embedded documents are left out.",
}
# Text layout drops styles, but a struck-out price must not read as valid, nor 10⁶ as 106.
_STYLE_MARKERS = {"s": ("~~", "~~"), "sup": ("^{", "}"), "sub": ("_{", "}")}


def _remove_hidden_runs(root: ElementTree.Element) -> bool:
    """Return whether any text was removed."""
    has_hidden_text = False
    for run in root.findall(".//{*}r"):
        vanish = run.find("{*}rPr/{*}vanish")
        if vanish is not None and not {"0", "false", "off"} & set(vanish.attrib.values()):
            has_hidden_text |= run.find("{*}t") is not None
            run.clear()
    return has_hidden_text


def _convert_paragraphs(root: ElementTree.Element) -> list[str]:
    texts = (
        "".join(
            node.text or "" if node.tag.endswith("}t") else " "
            for node in paragraph.iterfind(".//{*}r/*")
            if node.tag.endswith(("}t", "}tab", "}br"))
        )
        for paragraph in root.iterfind(".//{*}p")
    )
    return [f"<p>{escape(text)}</p>" for text in texts if text.strip()]


def _add_style_markers(root: ElementTree.Element) -> None:
    for element in list(root.iter()):
        is_footnote_reference = element.tag == "sup" and element.find("a") is not None
        if element.tag in _STYLE_MARKERS and not is_footnote_reference:
            prefix, suffix = _STYLE_MARKERS[element.tag]
            element.text, element.tail = (
                prefix + (element.text or ""),
                suffix + (element.tail or ""),
            )


def _get_cell_text(cell: ElementTree.Element) -> str:
    for element in cell.iter():
        if element.tag in ("br", "li", "ol", "ul"):
            element.text = f"\n{element.text or ''}"
    lines = "\n".join("".join(block.itertext()) for block in cell).splitlines()
    return "<br>".join(filter(None, map(str.strip, lines))).replace("|", r"\|")


def _flatten_table(table: ElementTree.Element) -> None:
    """Replace `table` by Markdown rows, because text layout shifts the cells after a merged one.

    A cell that spans rows is repeated in each. One that spans columns fills the first.
    """
    rows = table.findall(".//tr")
    grid: list[dict[int, str]] = [{} for _ in rows]
    for row_index, row in enumerate(rows):
        column = 0
        for cell in row:
            while column in grid[row_index]:
                column += 1
            texts = [_get_cell_text(cell)] + [""] * (int(cell.get("colspan", 1)) - 1)
            for cells in grid[row_index : row_index + int(cell.get("rowspan", 1))]:
                cells.update(enumerate(texts, column))
    table.clear()
    table.tag = "p"
    for cells in filter(None, grid):
        line = " | ".join(cells.get(column, "") for column in range(max(cells) + 1))
        ElementTree.SubElement(table, "br").tail = f"| {line} |"


def convert_word_to_html(content: bytes, warnings: list[str]) -> str:
    # mammoth skips page headers and footers, which often hold the sender and a reference number.
    margins: dict[str, list[str]] = {"header": [], "footer": []}
    has_hidden_text, has_images, visible_content = False, False, io.BytesIO()
    tag_names: set[str] = set()
    with (
        zipfile.ZipFile(io.BytesIO(content)) as source,
        zipfile.ZipFile(visible_content, "w") as target,
    ):
        for name in source.namelist():
            has_images |= "media/" in name
            if match := _TEXT_PART_PATTERN.fullmatch(name):
                root = ElementTree.fromstring(source.read(name))
                has_hidden_text |= _remove_hidden_runs(root)
                tag_names |= {element.tag.rpartition("}")[2] for element in root.iter()}
                if match[1] in margins:
                    margins[match[1]] += _convert_paragraphs(root)
                target.writestr(name, ElementTree.tostring(root))
            elif name.endswith((".xml", ".rels")):
                target.writestr(name, source.read(name))
    if has_hidden_text:
        warnings.append("Hidden text is left out.")
    if has_images:
        warnings.append("Images are left out.")
    warnings += sorted({_OMISSION_WARNINGS[name] for name in tag_names & _OMISSION_WARNINGS.keys()})
    body = mammoth.convert_to_html(
        visible_content,
        convert_image=lambda _image: [],
        include_embedded_style_map=False,
        external_file_access=False,
    ).value
    root = ElementTree.fromstring(f"<main>{body}</main>")
    _add_style_markers(root)
    for table in reversed(root.findall(".//table")):  # Nested tables come first.
        _flatten_table(table)
    body = ElementTree.tostring(root, "unicode", method="html")
    return "".join([*dict.fromkeys(margins["header"]), body, *dict.fromkeys(margins["footer"])])

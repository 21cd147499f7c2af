"""Reads the displayed text and the visibility of cells, for each spreadsheet file format."""

import io
import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from xml.etree import ElementTree

from workbench.documents.number_formats import BUILT_IN_FORMATS, format_cell

MAX_COLUMNS = 16_384
UNCACHED_FORMULA_WARNING = (
    "The file stores no result for some formulas, so those cells show the formula."
)
_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_ODS_TEXT = "{urn:oasis:names:tc:opendocument:xmlns:text:1.0}"
_ODS_STYLE = "{urn:oasis:names:tc:opendocument:xmlns:style:1.0}"

type Row = tuple[int, dict[int, str]]
"""A row's index, and its cells' text by column index. Indexes start at 0."""


@dataclass
class Sheet:
    """The hidden indexes may grow while `rows` is iterated, but are complete up to each row."""

    name: str
    is_hidden: bool
    rows: Iterable[Row] = ()
    hidden_rows: set[int] = field(default_factory=set)
    hidden_columns: set[int] = field(default_factory=set)


def read_workbook(content: bytes, part_names: list[str], warnings: list[str]) -> Iterator[Sheet]:
    if not part_names:
        return _read_xls(content)
    if "content.xml" in part_names:
        return _read_ods(content)
    import openpyxl

    # openpyxl rejects .xlsb, and some programs' styles. It finds no sheets in Strict Open XML.
    with suppress(OSError, KeyError, TypeError, ValueError, IndexError):
        workbook = openpyxl.load_workbook(io.BytesIO(content), read_only=True, keep_links=False)
        if workbook.worksheets:
            return _read_xlsx(workbook, warnings)
    warnings.append(
        "Only the raw values of this workbook could be read: number formats and error values are "
        "lost, and hidden rows and columns are included. Saving it as .xlsx in Excel avoids that."
    )
    return _read_raw_values(content)


def _is_hidden(attributes: dict[str, str], size_name: str) -> bool:
    return attributes.get("hidden") in ("1", "true") or float(attributes.get(size_name, 1)) == 0


def _read_xlsx(workbook: Any, warnings: list[str]) -> Iterator[Sheet]:
    # Libraries that calculate nothing store 0 as each result, and ask Excel to recalculate.
    has_placeholder_results = "xl/workbook.xml" in workbook._archive.namelist() and bool(
        re.search(rb'fullCalcOnLoad="(1|true)"', workbook._archive.read("xl/workbook.xml"))
    )
    for worksheet in workbook.worksheets:
        sheet = Sheet(worksheet.title, worksheet.sheet_state != "visible")
        sheet.rows = _iter_xlsx_rows(worksheet, sheet, has_placeholder_results, warnings)
        yield sheet


def _iter_xlsx_rows(
    worksheet: Any, sheet: Sheet, has_placeholder_results: bool, warnings: list[str]
) -> Iterator[Row]:
    """Uses openpyxl's parser directly: its streaming API has no visibility and no date serials."""
    from openpyxl.cell.read_only import ReadOnlyCell
    from openpyxl.utils.datetime import MAC_EPOCH, to_excel
    from openpyxl.utils.escape import unescape
    from openpyxl.worksheet._reader import FORMULA_TAG, ROW_TAG, VALUE_TAG, WorkSheetParser

    epoch = worksheet.parent.epoch
    parser = WorkSheetParser(None, worksheet._shared_strings, data_only=True)

    def format_element(element: ElementTree.Element, fields: dict[str, Any]) -> str:
        cell = ReadOnlyCell(worksheet, **fields)
        value = cell.value
        if element.find(FORMULA_TAG) is not None:
            formula = parser.parse_formula(element)  # Always, since later cells may share it.
            is_empty_text = element.get("t") == "str" and element.find(VALUE_TAG) is not None
            if (value is None and not is_empty_text) or (has_placeholder_results and value == 0):
                if UNCACHED_FORMULA_WARNING not in warnings:
                    warnings.append(UNCACHED_FORMULA_WARNING)
                return str(getattr(formula, "text", formula))
        if value is None or cell.data_type == "e":
            return value or ""
        if cell.data_type == "d":
            value = to_excel(value, epoch)
        elif isinstance(value, str):
            value = unescape(value).replace("\r\n", "\n").replace("\0", "")
        number_format = "General"
        with suppress(IndexError):  # The cell names a style that the file lacks.
            number_format = BUILT_IN_FORMATS.get(cell.style_array.numFmtId) or cell.number_format
        return format_cell(value, number_format, epoch == MAC_EPOCH)

    for _, element in ElementTree.iterparse(worksheet._get_source()):
        if element.tag.endswith("}col") and _is_hidden(element.attrib, "width"):
            first, last = (min(int(element.attrib[name]), MAX_COLUMNS) for name in ("min", "max"))
            sheet.hidden_columns.update(range(max(first - 1, 0), last))
        elif element.tag == ROW_TAG:
            row_number, cells = parser.parse_row(element)
            parser.row_dimensions.clear()
            if _is_hidden(element.attrib, "ht"):
                sheet.hidden_rows.add(row_number - 1)
            pairs = zip(element, cells, strict=True)
            yield row_number - 1, {f["column"] - 1: format_element(e, f) for e, f in pairs}
            element.clear()


def _read_xls(content: bytes) -> Iterator[Sheet]:
    import xlrd

    workbook = xlrd.open_workbook(file_contents=content, formatting_info=True, ragged_rows=True)

    def format_xls_cell(cell: Any) -> str:
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return str(xlrd.error_text_from_code[cell.value])
        key = workbook.xf_list[cell.xf_index].format_key
        return format_cell(
            bool(cell.value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else cell.value,
            BUILT_IN_FORMATS.get(key) or getattr(workbook.format_map.get(key), "format_str", ""),
            workbook.datemode == 1,
        )

    for sheet in workbook.sheets():
        yield Sheet(
            sheet.name,
            sheet.visibility != 0,
            enumerate(dict(enumerate(map(format_xls_cell, row))) for row in sheet.get_rows()),
            {index for index, row in sheet.rowinfo_map.items() if row.hidden},
            {index for index, column in sheet.colinfo_map.items() if column.hidden},
        )


def _read_ods(content: bytes) -> Iterator[Sheet]:
    """An OpenDocument cell stores its displayed text beside its value."""
    root = ElementTree.fromstring(zipfile.ZipFile(io.BytesIO(content)).read("content.xml"))
    hidden_styles = {
        style.get(f"{_ODS_STYLE}name")
        for style in root.iter(f"{_ODS_STYLE}style")
        if style.find(f"*[@{_ODS_TABLE}display='false']") is not None
    }
    if (body := root.find("{*}body/{*}spreadsheet")) is None:
        raise ValueError("content.xml has no office:spreadsheet element.")
    for table in body.iterfind(f"{_ODS_TABLE}table"):
        is_hidden = table.get(f"{_ODS_TABLE}style-name") in hidden_styles
        sheet = Sheet(table.get(f"{_ODS_TABLE}name", ""), is_hidden)
        for indexes, column in _iter_repeated(table.iter(f"{_ODS_TABLE}table-column"), "columns"):
            if column.get(f"{_ODS_TABLE}visibility", "visible") != "visible":
                sheet.hidden_columns.update(indexes[:MAX_COLUMNS])
        sheet.rows = _iter_ods_rows(table, sheet)
        yield sheet


def _iter_repeated(
    elements: Iterable[ElementTree.Element], axis: str
) -> Iterator[tuple[range, ElementTree.Element]]:
    """Yield each element with the indexes on `axis`, "rows" or "columns", that it stands for."""
    start = 0
    for element in elements:
        end = start + int(element.get(f"{_ODS_TABLE}number-{axis}-repeated", 1))
        yield range(start, end), element
        start = end


def _iter_ods_rows(table: ElementTree.Element, sheet: Sheet) -> Iterator[Row]:
    for row_indexes, row in _iter_repeated(table.iter(f"{_ODS_TABLE}table-row"), "rows"):
        cells: dict[int, str] = {}
        for column_indexes, cell in _iter_repeated(row, "columns"):
            if cell.tag == f"{_ODS_TABLE}table-cell" and (text := _get_ods_text(cell)):
                cells |= dict.fromkeys(column_indexes[:MAX_COLUMNS], text)
        for index in row_indexes if cells else ():
            if row.get(f"{_ODS_TABLE}visibility", "visible") != "visible":
                sheet.hidden_rows.add(index)
            yield index, cells


def _get_ods_text(cell: ElementTree.Element) -> str:
    for element in cell.iter():
        if element.tag in (f"{_ODS_TEXT}s", f"{_ODS_TEXT}tab", f"{_ODS_TEXT}line-break"):
            element.text = " "
    if paragraphs := cell.findall(f"{_ODS_TEXT}p"):
        return "\n".join("".join(paragraph.itertext()) for paragraph in paragraphs)
    # Some libraries store only the value, or only the formula.
    values = (text for name, text in cell.items() if name.endswith(("}value", "-value")))
    return next(values, cell.get(f"{_ODS_TABLE}formula", "").removeprefix("of:"))


def _read_raw_values(content: bytes) -> Iterator[Sheet]:
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
    for metadata in workbook.sheets_metadata:
        sheet = Sheet(metadata.name, metadata.visible != SheetVisibleEnum.Visible)
        if not sheet.is_hidden:
            rows = workbook.get_sheet_by_name(sheet.name).iter_rows()
            sheet.rows = enumerate(dict(enumerate(map(format_cell, row))) for row in rows)
        yield sheet

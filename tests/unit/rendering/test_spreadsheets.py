"""Spreadsheets are read as Excel shows them."""

import io
import zipfile
from datetime import date, timedelta
from pathlib import Path

import openpyxl
import pytest
from openpyxl.styles.numbers import BUILTIN_FORMATS

from runtime_manager.common.exceptions import ApplicationError
from tests.support.documents import build_archive
from workbench.documents.extraction import extract_document
from workbench.documents.number_formats import format_cell

ACCOUNTING_FORMAT = r'_-* #,##0.00\ "€"_-;\-* #,##0.00\ "€"_-;_-* "-"??\ "€"_-;_-@_-'
HIDDEN_WARNINGS = [
    "Hidden rows of “Sheet” are left out: 2.",
    "Hidden columns of “Sheet” are left out: B–C.",
    "The hidden sheet “Costs” is left out.",
]


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [
        (1067, "00000", "01067"),
        (1234.5, r"#,##0.00\ [$€-407]", "1,234.50 €"),
        (-12.5, '"$"#,##0.00', "-$12.50"),
        (-5, "#,##0.00_);[Red](#,##0.00)", "(5.00)"),
        (-3, ACCOUNTING_FORMAT, "-3.00 €"),
        (0, ACCOUNTING_FORMAT, "-   €"),
        ("n/a", ACCOUNTING_FORMAT, "n/a"),
        (1.005, "0.00", "1.01"),
        (-0.001, "0.00", "0.00"),
        (0.256, "0.0%", "25.6%"),
        (1234567, '#,##0,"K"', "1,235K"),
        (12345.678, "0.00E+00", "1.23E+04"),
        (12345.678, "##0.0E+0", "12.3E+3"),
        (1.5, "# ?/?", "1 1/2"),
        (0.3, "# ?/16", "5/16"),
        (5551234567, "[<=9999999]###-####;(###) ###-####", "(555) 123-4567"),
        (5, 'General" kg"', "5 kg"),
        (4006381333931, "General", "4006381333931"),
        (0.1 + 0.2, "@", "0.3"),
        (5, ";;;", ""),
        (True, "0", "TRUE"),
        (1.5625, "[h]:mm", "37:30"),
        (0.00071, "mm:ss.0", "01:01.3"),
        (45000.75, "dd.mm.yyyy h:mm AM/PM", "15.03.2023 6:00 PM"),
        (45000, r"[$-F800]dddd\,\ mmmm\ dd\,\ yyyy", "Wednesday, March 15, 2023"),
        (12.5, "0.00 USD", "12.50 USD"),
        (1234.5, "#,##0.00 CHF", "1,234.50 CHF"),
        (46000, '[$-411]ggge"年"m"月"d"日"', "2025-12-09"),
        (46000.5, "d/m/bbbb h:mm", "2025-12-09 12:00"),
        (0, "d-mmm-yy", "0-Jan-00"),
        (1e10, "yyyy-mm-dd", "10000000000"),
    ],
)
def test_number_format_is_applied(value, number_format, expected):
    assert format_cell(value, number_format) == expected


def save_workbook(workbook, replacements=()):
    """`replacements` are applied to the XML, to store what openpyxl cannot write."""
    workbook.save(buffer := io.BytesIO())
    archive = zipfile.ZipFile(buffer)
    parts = {name: archive.read(name).decode() for name in archive.namelist()}
    for old, new in replacements:
        parts = {name: xml.replace(old, new) for name, xml in parts.items()}
    return build_archive(parts)


def test_built_in_accounting_and_lap_time_formats_are_applied():
    sheet = (workbook := openpyxl.Workbook()).active
    for column, (value, format_id) in enumerate([(-42.5, 44), (0.00071, 47)], 1):
        sheet.cell(1, column, value).number_format = BUILTIN_FORMATS[format_id]
    assert extract_document(save_workbook(workbook)).text == "# Sheet\n$(42.50),01:01.3\n"


@pytest.mark.parametrize("epoch", [openpyxl.utils.datetime.MAC_EPOCH, None])
def test_xlsx_has_displayed_values_without_hidden_cells(epoch):
    sheet = (workbook := openpyxl.Workbook()).active
    workbook.epoch = epoch or workbook.epoch
    sheet.append([1067, "CANARY", "CANARY", timedelta(hours=37.5), date(2026, 3, 15), "#DIV/0!"])
    sheet.append(["CANARY"])
    sheet.append(["=A1*2"])
    for address, number_format in {"A1": "00000", "D1": "[h]:mm", "E1": "mm-dd-yy"}.items():
        sheet[address].number_format = number_format
    sheet.row_dimensions[2].hidden = True
    sheet.column_dimensions.group("B", "C", hidden=True)
    workbook.create_sheet("Costs").append(["CANARY"])
    workbook["Costs"].sheet_state = "veryHidden"
    document = extract_document(save_workbook(workbook))
    assert document.text == "# Sheet\n01067,37:30,2026-03-15,#DIV/0!\n=A1*2,,,\n"
    assert "no result for some formulas" in document.warnings[0]
    assert document.warnings[1:] == HIDDEN_WARNINGS


@pytest.mark.parametrize(
    ("result", "recalculates", "expected"), [(0, 0, "0"), (0, 1, "=1-1"), (7, 1, "7")]
)
def test_stored_formula_result_is_used_unless_it_is_a_placeholder(result, recalculates, expected):
    (workbook := openpyxl.Workbook()).active.append(["=1-1"])
    replacements = [(empty, f"<v>{result}</v>") for empty in ("<v></v>", "<v/>", "<v />")]
    replacements += [('fullCalcOnLoad="1"', f'fullCalcOnLoad="{recalculates}"')]
    assert extract_document(save_workbook(workbook, replacements)).text == f"# Sheet\n{expected}\n"


def test_xls_has_displayed_values_without_hidden_cells():
    document = extract_document(Path(__file__).with_name("hidden_cells.xls").read_bytes())
    assert document.text == "# Sheet\n01067,37:30,#DIV/0!\n"
    assert document.warnings == HIDDEN_WARNINGS


def build_ods(tables):
    namespaces = " ".join(
        f'xmlns:{prefix}="urn:oasis:names:tc:opendocument:xmlns:{prefix}:1.0"'
        for prefix in ("office", "table", "text", "style")
    )
    xml = (
        f'<office:document-content {namespaces}><style:style style:name="hidden">'
        '<style:table-properties table:display="false"/></style:style><office:body>'
        f"<office:spreadsheet>{tables}</office:spreadsheet></office:body></office:document-content>"
    )
    return build_archive({"content.xml": xml})


def build_ods_row(*texts, attributes=""):
    cells = (f"<table:table-cell><text:p>{text}</text:p></table:table-cell>" for text in texts)
    return f"<table:table-row {attributes}>{''.join(cells)}</table:table-row>"


def test_ods_has_displayed_values_without_hidden_cells():
    hidden = 'table:visibility="collapse"'
    tables = (
        '<table:table table:name="Sheet"><table:table-column/>'
        f'<table:table-column {hidden} table:number-columns-repeated="2"/>'
        + build_ods_row("01067", "CANARY", "CANARY", "12<text:s/>€")
        + build_ods_row("CANARY", attributes=hidden)
        + build_ods_row("", attributes='table:number-rows-repeated="1048574"')
        + '</table:table><table:table table:name="Costs" table:style-name="hidden"/>'
    )
    document = extract_document(build_ods(tables))
    assert (document.text, document.warnings) == ("# Sheet\n01067,12 €\n", HIDDEN_WARNINGS)


def test_repeated_rows_stop_at_the_text_limit():
    row = build_ods_row("x" * 100, attributes=f'table:number-rows-repeated="{10**12}"')
    with pytest.raises(ApplicationError, match="more than 200,000 characters"):
        extract_document(build_ods(f"<table:table>{row}</table:table>"))

"""Writes the visible cells of each visible sheet as CSV, and lists what it leaves out."""

import csv
import io
from collections.abc import Iterable, Iterator
from itertools import groupby

from openpyxl.utils import get_column_letter

from workbench.documents.workbook_readers import Sheet, read_workbook

MAX_LISTED_RANGES, MAX_SHEET_NAME_LENGTH = 10, 100


def _format_ranges(indexes: Iterable[int], is_column: bool) -> str:
    """Format zero-based `indexes` as ranges of row numbers or column letters."""
    ranges = []
    for _, pairs in groupby(enumerate(sorted(indexes)), lambda pair: pair[1] - pair[0]):
        numbers = [index + 1 for _, index in pairs]
        bounds = sorted({numbers[0], numbers[-1]})
        ranges.append("–".join(map(get_column_letter if is_column else str, bounds)))
    return ", ".join(ranges[:MAX_LISTED_RANGES] + ["…"] * (len(ranges) > MAX_LISTED_RANGES))


def _iter_sheet_lines(sheet: Sheet, warnings: list[str]) -> Iterator[str]:
    name = sheet.name[:MAX_SHEET_NAME_LENGTH]
    if sheet.is_hidden:
        warnings.append(f"The hidden sheet “{name}” is left out.")
        return
    yield f"# {name}\n"
    omitted_rows, omitted_columns = set[int](), set[int]()
    column_count = 0
    for row_index, all_cells in sheet.rows:
        cells = {column: text for column, text in all_cells.items() if text}
        if cells and row_index in sheet.hidden_rows:
            omitted_rows.add(row_index)
            continue
        omitted_columns |= cells.keys() & sheet.hidden_columns
        if visible_columns := cells.keys() - sheet.hidden_columns:
            # A row is at least as wide as those above it, so that it has each header's field.
            column_count = max(column_count, max(visible_columns) + 1)
            csv.writer(line := io.StringIO(), lineterminator="\n").writerow(
                cells.get(column, "")
                for column in range(column_count)
                if column not in sheet.hidden_columns
            )
            yield line.getvalue()
    for label, indexes in (("rows", omitted_rows), ("columns", omitted_columns)):
        if indexes:
            ranges = _format_ranges(indexes, is_column=label == "columns")
            warnings.append(f"Hidden {label} of “{name}” are left out: {ranges}.")


def iter_workbook_lines(
    content: bytes, part_names: list[str], warnings: list[str]
) -> Iterator[str]:
    """`part_names` are the names in the ZIP archive, if `content` is one."""
    for sheet in read_workbook(content, part_names, warnings):
        yield from _iter_sheet_lines(sheet, warnings)

"""Write a new workbook from JSON on standard input: {"Sheet": [[heading, ...], [cell, ...]]}."""

import argparse
import json
import sys
from pathlib import Path

from openpyxl import Workbook
from openpyxl.styles import Font
from openpyxl.utils import get_column_letter

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("book", type=Path)
output_path: Path = parser.parse_args().book
if output_path.exists():
    parser.error(f"{output_path} exists already, so choose another name")

workbook = Workbook()
workbook.remove(workbook.worksheets[0])
for title, rows in json.load(sys.stdin).items():
    sheet = workbook.create_sheet(title)
    for row in rows:
        sheet.append(row)
    sheet.freeze_panes = "A2"
    for column_number, cells in enumerate(sheet.columns, 1):
        cells[0].font = Font(bold=True)
        max_width = max(len(str(cell.value)) for cell in cells)
        sheet.column_dimensions[get_column_letter(column_number)].width = min(max_width + 2, 60)
workbook.save(output_path)
print(f"Wrote {output_path}: {', '.join(workbook.sheetnames)}.")

"""List each sheet of a workbook with its range and first rows."""

import argparse
import json

from openpyxl import load_workbook

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("book")

for sheet in load_workbook(parser.parse_args().book, data_only=True):
    print(f"{sheet.title} ({sheet.dimensions})")
    for row in sheet.iter_rows(max_row=min(3, sheet.max_row), values_only=True):
        print(" ", json.dumps(row, default=str, ensure_ascii=False))

"""Print the rows of a sheet as JSON, one to a line."""

import argparse
import json

from openpyxl import load_workbook
from openpyxl.utils import range_boundaries

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("book")
parser.add_argument("sheet")
parser.add_argument("range", nargs="?", type=range_boundaries, help="such as A2:D50")
arguments = parser.parse_args()

workbook = load_workbook(arguments.book, data_only=True)
if arguments.sheet not in workbook:
    parser.error(f"the sheets are {', '.join(workbook.sheetnames)}")
left, top, right, bottom = arguments.range or (None,) * 4
for row in workbook[arguments.sheet].iter_rows(top, bottom, left, right, values_only=True):
    print(json.dumps(row, default=str, ensure_ascii=False))

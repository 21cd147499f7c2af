"""The ERP command-line tool of the parts example."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.inbox import EXAMPLE


def run_erp(state_directory, customer, *arguments):
    environment = os.environ | {"PILOTHOUSE_STATE": str(state_directory), "CUSTOMER_ID": customer}
    command = [sys.executable, "-B", EXAMPLE / "erp.py", *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_quote_is_exact_to_the_cent(tmp_path):
    result = run_erp(tmp_path, "C-1001", "quote", "SK-200=30", "hp-350=4", "SK-200=10")
    seals, pumps, totals = map(json.loads, result.stdout.splitlines())
    assert (seals["quantity"], seals["net_price"], seals["line_total"]) == (40, "15.27", "610.80")
    assert pumps["line_total"] == "11404.80" and pumps["delivery"] > seals["delivery"]
    sums = [totals[name] for name in ("net_total", "vat", "gross_total")]
    assert sums == ["12015.60", "2282.96", "14298.56"]
    assert (
        json.loads(run_erp(tmp_path, "C-1003", "search", "RÜCKLAUF").stdout)["net_price"] == "38.45"
    )


@pytest.mark.parametrize(
    ("customer", "line", "expected_error"),
    [
        ("", "HP-200=1", "CUSTOMER_ID is not set"),
        ("C-9", "HP-200=1", "no customer C-9"),
        ("C-1001", "HP-200=-1", "NUMBER=QUANTITY"),
        ("C-1001", "XX-1=1", "no part XX-1"),
    ],
)
def test_erp_rejects_invalid_input_with_a_reason(tmp_path, customer, line, expected_error):
    result = run_erp(tmp_path, customer, "quote", line)
    assert result.returncode and not result.stdout and expected_error in result.stderr

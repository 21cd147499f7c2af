"""Lead scoring of the CRM example's command-line tool."""

import subprocess
import sys

import pytest

from tests.support.profiles import EXAMPLES
from tests.support.runtime import build_clean_environment


@pytest.mark.parametrize(
    ("employees", "revenue", "industry", "role", "expected_text"),
    [
        (500, 50_000_000, "Manufacturing", "executive", "total: 80 hot"),
        (499, 50_000_000, "logistics", "executive", "total: 78 warm"),
        (500, 50_000_000, "media", "intern", "total: 50 warm"),
        (100, 10_000_000, "media", "director", "total: 48 cold"),
        ("1,200", 0, "media", "intern", "lead.md has the employees 1,200"),
    ],
)
def test_lead_is_hot_from_80_and_warm_from_50(
    project, employees, revenue, industry, role, expected_text
):
    (project / "contacts").mkdir()
    fields = f"employees: {employees}\nrevenue: {revenue}\nindustry: {industry}\nrole: {role}"
    (project / "contacts/lead.md").write_text(f"---\n{fields}\n---\n", "utf-8-sig", newline="\r\n")
    command = [sys.executable, EXAMPLES / "crm/crm.py", "score", "lead"]
    environment = build_clean_environment(PILOTHOUSE_PROJECT=project)
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert expected_text in result.stdout + result.stderr

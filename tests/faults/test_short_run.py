"""A short fault injection run."""

import subprocess
import sys

from tests.faults.faults import FAULTS
from tests.support.runtime import REPOSITORY_ROOT, ensure_runtime_installed


def test_one_fault_of_each_kind_violates_no_invariant():
    ensure_runtime_installed()
    command = [sys.executable, "-m", "tests.faults", "--faults", str(len(FAULTS)), "--seed", "1"]
    result = subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert all(f"1 {fault.__name__}" in result.stdout for fault in FAULTS)

"""The systemd unit in deploy/."""

import subprocess
import sys

from tests.support.runtime import REPOSITORY_ROOT


def test_systemd_accepts_the_unit(tmp_path):
    unit = (REPOSITORY_ROOT / "deploy/pilothouse.service").read_text()
    (file := tmp_path / "pilothouse.service").write_text(
        unit.replace("/opt/pilothouse", sys.prefix)
    )
    result = subprocess.run(["systemd-analyze", "verify", file], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "pilothouse.service" not in result.stderr  # An unknown key is only a warning.

"""The test runner for `manage.py test`."""

import subprocess
import sys
from typing import Any

from panel.assets import ASSET_ROOT


class PytestRunner:
    """Runs pytest in a subprocess, which has not loaded the real data directory's settings."""

    def __init__(self, **_: Any) -> None:
        pass

    def run_tests(self, labels: list[str]) -> int:
        return subprocess.run([sys.executable, "-m", "pytest", *labels], cwd=ASSET_ROOT).returncode

"""Django's system checks and migration check."""

import subprocess
import sys

from tests.support.runtime import REPOSITORY_ROOT


def test_system_checks_pass_and_no_migration_is_missing():
    for command in (["check", "--fail-level=WARNING"], ["makemigrations", "--check", "--dry-run"]):
        result = subprocess.run(
            [sys.executable, REPOSITORY_ROOT / "manage.py", *command], capture_output=True
        )
        assert result.returncode == 0, result.stdout + result.stderr

"""`manage.py validate_pi`: writes the lockfile of a Pi release, and tests that release."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand, CommandError, CommandParser

from runtime_manager.common.exceptions import ApplicationError
from runtime_manager.runtime.lockfiles import build_pi_lockfile, build_toolchain_lockfile
from runtime_manager.runtime.state import get_active_runtime
from runtime_manager.runtime.toolchain import TOOLCHAIN_LOCKFILE
from runtime_manager.runtime.versions import LOCKS_DIRECTORY

DEFAULT_TESTS = ["tests/integration/workbench", "tests/integration/runtime_manager"]


class Command(BaseCommand):
    help = "Locks a release of Pi, and keeps the lock only if the tests pass on that release."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("release", help="such as 1.13.0")
        parser.add_argument(
            "tests",
            nargs="*",
            default=DEFAULT_TESTS,
        )
        parser.add_argument("--toolchain", action="store_true", help="lock the toolchain anew too")

    def handle(self, *, release: str, tests: list[str], toolchain: bool, **_: Any) -> None:
        if not re.fullmatch(r"\d+\.\d+\.\d+", release):
            raise CommandError("Name one exact release, such as 1.13.0.")
        with tempfile.TemporaryDirectory(prefix="pilothouse-") as temporary_directory:
            try:
                lockfiles = {
                    LOCKS_DIRECTORY / f"pi-{release}.json": build_pi_lockfile(
                        get_active_runtime(), release
                    )
                }
                lockfiles |= {TOOLCHAIN_LOCKFILE: build_toolchain_lockfile()} if toolchain else {}
            except ApplicationError as error:
                raise CommandError(error) from None
            original_contents = {
                lockfile: lockfile.read_bytes() for lockfile in lockfiles if lockfile.exists()
            }
            try:
                for lockfile, content in lockfiles.items():
                    lockfile.write_bytes(content)
                _install_and_test(release, tests, Path(temporary_directory) / "data")
            except BaseException:
                for lockfile in lockfiles:
                    lockfile.write_bytes(
                        original_contents[lockfile]
                    ) if lockfile in original_contents else lockfile.unlink()
                raise
        self.stdout.write(f"Pi {release} is validated. Commit {' and '.join(map(str, lockfiles))}.")


def _install_and_test(release: str, tests: list[str], data_directory: Path) -> None:
    runtime_directory = str(data_directory / "runtime")
    directory_variables = {
        "PILOTHOUSE_DATA_DIR": str(data_directory),
        "PILOTHOUSE_RUNTIME_DIR": runtime_directory,
    }
    environment = os.environ | directory_variables | {"TEST_RUNTIME_DIR": runtime_directory}
    for module_arguments in (["panel", "runtime", "install", release], ["pytest", "-q", *tests]):
        if subprocess.run([sys.executable, "-m", *module_arguments], env=environment).returncode:
            raise CommandError(f"Pi {release} did not pass, so the locks are as they were.")

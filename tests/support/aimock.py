"""Runs aimock, a third-party mock model server that supports every channel protocol."""

import json
import os
import re
import subprocess

from filelock import FileLock

from runtime_manager.runtime.toolchain import get_toolchain_name
from tests.support.runtime import CACHE_DIRECTORY, build_clean_environment, ensure_runtime_installed
from tests.support.waiting import wait_until

PACKAGE, VERSION = "@copilotkit/aimock", "1.58.0"


def _build_environment(**variables):
    bin_directory = ensure_runtime_installed() / "toolchains" / get_toolchain_name() / "bin"
    return build_clean_environment(
        PATH=f"{bin_directory}{os.pathsep}{os.environ['PATH']}", **variables
    )


def ensure_aimock_installed():
    directory, environment = CACHE_DIRECTORY / f"aimock-{VERSION}", _build_environment()
    with FileLock(CACHE_DIRECTORY / "aimock.lock"):
        if not (directory / "ready").exists():
            command = ["npm", "install", "--prefix", str(directory), f"{PACKAGE}@{VERSION}"]
            command += ["--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]
            subprocess.run(command, env=environment, check=True)
            (directory / "ready").touch()
    return directory / "node_modules" / PACKAGE / "dist/cli.js"


class Aimock:
    """Responds from `fixtures`, and only to requests that are authenticated with `key`."""

    def __init__(self, directory, fixtures, key):
        fixtures_file, log = directory / "fixtures.json", directory / "aimock.log"
        fixtures_file.write_text(json.dumps({"fixtures": fixtures}))
        with log.open("w") as output:
            self._process = subprocess.Popen(
                [
                    "node",
                    str(ensure_aimock_installed()),
                    "--port",
                    "0",
                    "--fixtures",
                    str(fixtures_file),
                ],
                env=_build_environment(AIMOCK_API_KEYS=key),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

        def find_listening_url():
            assert self._process.poll() is None, log.read_text()
            return re.search(r"listening on (http\S+)\n", log.read_text())

        self.origin = wait_until(find_listening_url)[1]

    def close(self):
        self._process.kill()
        self._process.wait()

"""Front-end libraries, downloaded from npm on first use and checked against their lockfile."""

import base64
import hashlib
import json
import tarfile
import tempfile
from pathlib import Path

from filelock import FileLock

from runtime_manager.common.atomic_files import write_atomically
from runtime_manager.common.exceptions import UnavailableError
from runtime_manager.runtime.npm import run_npm
from runtime_manager.runtime.state import get_active_runtime
from runtime_manager.runtime.versions import LOCKS_DIRECTORY

BROWSER_LOCKFILE = LOCKS_DIRECTORY / "browser.json"


def read_browser_library(name: str) -> bytes:
    """The bundle of the npm package `name`. It is stored with the active runtime."""
    entry, runtime = json.loads(BROWSER_LOCKFILE.read_bytes())[name], get_active_runtime()
    path = runtime.directory / f"{name}-{entry['version']}.js"
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            with tempfile.TemporaryDirectory(prefix="pilothouse-") as directory_name:
                directory, package = Path(directory_name), f"{name}@{entry['version']}"
                run_npm(runtime, directory, directory, "pack", package, on_line=lambda _: None)
                [archive_path] = directory.glob("*.tgz")
                write_atomically(path, _extract_file(archive_path, entry))
    return path.read_bytes()


def _extract_file(archive_path: Path, entry: dict[str, str]) -> bytes:
    digest = base64.b64encode(hashlib.sha512(archive_path.read_bytes()).digest()).decode()
    if f"sha512-{digest}" != entry["integrity"]:
        raise UnavailableError(
            "browser_library_mismatch",
            "{name} does not match its lockfile. Check PILOTHOUSE_NPM_REGISTRY.",
            name=archive_path.name,
        )
    with tarfile.open(archive_path) as archive:
        file = archive.extractfile(f"package/{entry['file']}")
        assert file
        return file.read()

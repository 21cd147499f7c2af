"""Pi's catalogue of providers and models, exported once for each installed runtime."""

import json
import subprocess
import tempfile
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from runtime_manager.broker.providers import Api
from runtime_manager.common.atomic_files import open_atomic_writer
from runtime_manager.common.exceptions import ApplicationError, UnavailableError
from runtime_manager.common.records import Json
from runtime_manager.pi.launch import PROVIDER_ENVIRONMENT, Runtime
from runtime_manager.runtime.state import InstalledRuntime, read_state

EXPORT_SCRIPT = Path(__file__).with_name("export_catalogue.mjs")
EXPORT_TIMEOUT_SECONDS = 60


@dataclass(frozen=True, eq=False)
class CatalogueProvider:
    id: str
    name: str
    api: str
    base_url: str
    base_urls: list[str]
    """Some providers serve each protocol under another path."""
    entries: Mapping[str, str]
    """By model id, with Pi's default model first. They stay JSON text to save memory."""

    def get_entry(self, model_id: str) -> Json | None:
        return json.loads(self.entries[model_id]) if model_id in self.entries else None


@dataclass(frozen=True, eq=False)
class Catalogue:
    providers: Mapping[str, CatalogueProvider]
    """The providers that accept a key and use `fetch`, which the broker intercepts."""


EMPTY_CATALOGUE = Catalogue({})


def get_active_catalogue() -> Catalogue:
    """Empty without a working runtime. No prompt can run then, and its error names the cause."""
    if installed := read_state().active:
        with suppress(ApplicationError):
            return _load_catalogue(installed)
    return EMPTY_CATALOGUE


@lru_cache(maxsize=1)
def _load_catalogue(installed: InstalledRuntime) -> Catalogue:
    exported = json.loads(export_catalogue(installed.get_runtime()))
    providers = (CatalogueProvider(**entry) for entry in exported)
    return Catalogue({provider.id: provider for provider in providers if provider.api in Api})


def export_catalogue(runtime: Runtime) -> bytes:
    """The exporter's output, which is cached in the runtime's directory."""
    cache_file = runtime.directory / f"catalogue-{zlib.crc32(EXPORT_SCRIPT.read_bytes()):08x}.json"
    with suppress(FileNotFoundError):
        return cache_file.read_bytes()
    with tempfile.TemporaryDirectory(prefix="pilothouse-") as home_directory:
        try:
            output = subprocess.run(
                [runtime.node, EXPORT_SCRIPT, runtime.sdk_url],
                cwd=home_directory,
                env={"HOME": home_directory, "PI_OFFLINE": "1", **PROVIDER_ENVIRONMENT},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                check=True,
                timeout=EXPORT_TIMEOUT_SECONDS,
            ).stdout
        except (OSError, subprocess.SubprocessError) as error:
            raise UnavailableError(
                "catalogue_export_failed",
                "Its model catalogue could not be exported: {cause}",
                cause=error,
            ) from None
    # On a full disk, the next process exports it again.
    with suppress(OSError), open_atomic_writer(cache_file, mode=0o644) as file:
        file.write(output)
    return output

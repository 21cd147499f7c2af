"""The validated versions of Pi: those that have a lockfile in `locks/`."""

import re
from pathlib import Path

from runtime_manager.common.exceptions import InvalidInputError

LOCKS_DIRECTORY = Path(__file__).parents[1] / "locks"
DEFAULT_VERSION = "1.12.0"


def parse_version(version: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", version)[:3])


def list_validated_versions() -> list[str]:
    """Return the versions, newest first."""
    versions = (lockfile.stem.removeprefix("pi-") for lockfile in LOCKS_DIRECTORY.glob("pi-*.json"))
    return sorted(versions, key=parse_version, reverse=True)


def get_lockfile(version: str) -> Path:
    if version not in (validated_versions := list_validated_versions()):
        raise InvalidInputError(
            "version_not_validated",
            "Pi {version} is not a validated version. Choose {choices}.",
            version=version,
            choices=" or ".join(validated_versions),
        )
    return LOCKS_DIRECTORY / f"pi-{version}.json"

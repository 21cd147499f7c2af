"""Groups hosts by package manager, so that one answer can allow all of a manager's hosts."""

import json
import re
import subprocess
import sys
from contextlib import suppress
from functools import cache

from yarl import URL

from workbench.sandbox.mirrors import HOST_MACHINE_NAME, find_mirrors, get_cargo_home, read_text
from workbench.sandbox.proxy import format_host
from workbench.sandbox.system_files import find_installation

QUERY_TIMEOUT_SECONDS = 10
# The panel's own interpreter runs this. Without pip it still has the wheel of `ensurepip`.
_PIP_QUERY = """
import glob, sys, sysconfig
sys.path += glob.glob(sysconfig.get_path("stdlib") + "/ensurepip/_bundled/pip*.whl")
sys.path += glob.glob("/usr/share/python-wheels/pip*.whl")
from pip._internal.models.index import PyPI
print(PyPI.simple_url, "https://" + PyPI.file_storage_domain)
"""


def list_related_hosts(host: str) -> list[str]:
    """Return the other hosts of each package manager that uses `host`."""
    groups: dict[str, list[str]] = {}
    for mirror in find_mirrors():
        groups.setdefault(mirror.manager, []).append(str(mirror.url))
    related_hosts: list[str] = []
    for addresses in (*groups.values(), _query_pip(), _read_go_defaults(), *_read_cargo_indexes()):
        hosts = list(filter(None, map(_parse_host, addresses)))
        related_hosts += hosts if host in hosts else []
    return [other for other in dict.fromkeys(related_hosts) if other != host]


def _parse_host(address: str) -> str:
    with suppress(ValueError):
        if host := (url := URL(address)).raw_host:
            return format_host("127.0.0.1" if host == HOST_MACHINE_NAME else host, url.port)
    return ""


@cache
def _query_pip() -> list[str]:
    with suppress(OSError, subprocess.SubprocessError):
        command = [sys.executable, "-I", "-c", _PIP_QUERY]
        result = subprocess.run(command, capture_output=True, timeout=QUERY_TIMEOUT_SECONDS)
        return result.stdout.decode().split()
    return []


def _read_go_defaults() -> list[str]:
    text = read_text(root / "go.env") if (root := find_installation("go")) else ""
    hosts = re.findall(r"^GO(?:PROXY|SUMDB)=(?:https://)?([\w.-]+)", text, re.MULTILINE)
    return [f"https://{host}" for host in hosts]


def _read_cargo_indexes() -> list[list[str]]:
    """Cargo caches each index's `config.json`, whose `dl` is the address of its downloads."""
    groups = []
    for path in get_cargo_home().glob("registry/index/*/config.json"):
        with suppress(ValueError, LookupError, TypeError):
            index_host = path.parent.name.rpartition("-")[0]
            groups.append([f"https://{index_host}", str(json.loads(read_text(path))["dl"])])
    return groups

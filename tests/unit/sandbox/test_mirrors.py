"""Reading the user's mirrors. Every secret is a canary."""

import base64
import os
import tomllib
from pathlib import Path

import pytest
from yarl import URL

from tests.support.commands import write_file
from workbench.sandbox.mirror_config import build_package_config
from workbench.sandbox.mirrors import Mirror, find_mirrors
from workbench.sandbox.package_hosts import _query_pip, list_related_hosts

CANARY = "mirror-canary"
BASIC = "Basic " + base64.b64encode(f"ada:{CANARY}".encode()).decode()
ADDRESS, ADDRESS_WITH_USER = "https://m.invalid/x/", f"https://ada:{CANARY}@m.invalid/x/"
CASES = {
    "pip": (
        {"PIP_INDEX_URL": ADDRESS, ".netrc": f"machine m.invalid login ada password {CANARY}"},
        BASIC,
    ),
    "uv": (
        {".config/uv/uv.toml": f'[[index]]\nurl = "{ADDRESS_WITH_USER}"\ndefault = true'},
        BASIC,
    ),
    "npm": (
        {".npmrc": f"@own:registry={ADDRESS}\n//m.invalid/:_authToken=${{TOKEN}}", "TOKEN": CANARY},
        f"Bearer {CANARY}",
    ),
    "yarn": (
        {".yarnrc.yml": f'npmRegistryServer: "{ADDRESS}"\nnpmAuthToken: {CANARY}'},
        f"Bearer {CANARY}",
    ),
    "cargo": (
        {"CARGO_REGISTRIES_OWN_INDEX": f"sparse+{ADDRESS}", "CARGO_REGISTRIES_OWN_TOKEN": CANARY},
        CANARY,
    ),
    "go": ({".config/go/env": f"GOPROXY={ADDRESS_WITH_USER},direct"}, BASIC),
}


@pytest.fixture
def configure(tmp_path, monkeypatch):
    """Takes files under the home directory, whose names start with a dot, and variables."""
    for name in list(os.environ):
        if name.upper().startswith(
            ("PIP_", "UV_", "NPM_", "YARN_", "CARGO_", "GO", "XDG_", "NETRC")
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))

    def apply_settings(settings):
        for name, value in settings.items():
            if name.startswith("."):
                write_file(tmp_path / name, value)
            else:
                monkeypatch.setenv(name, value)
        return [mirror for mirror in find_mirrors() if mirror.url.host == "m.invalid"]

    return apply_settings


@pytest.mark.parametrize("manager", CASES)
def test_sandbox_gets_the_address_and_only_the_proxy_gets_the_credentials(configure, manager):
    settings, authorization = CASES[manager]
    (mirror,) = configure(settings)
    assert (mirror.manager, mirror.authorization) == (manager, authorization)
    files, variables = build_package_config([mirror], 1)
    assert ADDRESS in f"{files}{variables}" and CANARY not in f"{files}{variables}{mirror}"
    if manager == "go":
        assert variables["GOPROXY"] == f"{ADDRESS},direct"
    if manager == "uv":
        expected = {"index": [{"url": ADDRESS, "default": True}]}
        assert tomllib.loads(files[Path("/etc/uv/uv.toml")]) == expected


def test_invalid_config_file_hides_no_other_mirror(configure):
    mirrors = configure({".config/uv/uv.toml": "[", ".m2/settings.xml": "<", "GOPROXY": ADDRESS})
    assert [mirror.manager for mirror in mirrors] == ["go"]


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("https://m.invalid/pypi/files/a.whl", True),
        ("https://m.invalid/pypi-private/a", False),
        ("https://m.invalid/pypi/%252e%252e/admin", False),
        ("https://m.invalid/pypi/..;/admin", False),
        ("http://m.invalid/pypi/simple/a", False),
        ("https://m.invalid:8443/pypi/simple/a", False),
    ],
)
def test_mirror_contains_only_its_own_path(address, expected):
    mirror = Mirror("pip", "index-url", URL("https://m.invalid/pypi/simple"))
    assert mirror.contains_url(URL(address, encoded=True)) == expected


def test_default_hosts_come_from_the_package_managers(configure):
    configure({".cargo/registry/index/i.invalid-1f/config.json": '{"dl": "https://d.invalid/a"}'})
    assert list_related_hosts("i.invalid") == ["d.invalid"]
    index_host, files_host = (URL(address).host for address in _query_pip())
    assert list_related_hosts(index_host) == [files_host]
    assert list_related_hosts("other.invalid") == []

"""Generates the package managers' config for a sandbox. It names mirrors, but no credentials.

The files are at the system level, so that a project's own settings take precedence, as they do
outside the sandbox.
"""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from xml.sax.saxutils import escape

from workbench.sandbox.mirrors import Mirror, find_maven_settings, read_go_settings

_NPM_CONFIG = Path("/etc/npmrc")
_MAVEN_SETTINGS = Path("/etc/maven/settings.xml")


def build_package_config(
    mirrors: Sequence[Mirror], proxy_port: int
) -> tuple[dict[Path, str], dict[str, str]]:
    """Return the files by their path in the sandbox, and the environment variables."""

    def select_mirrors(manager: str) -> list[Mirror]:
        return [mirror for mirror in mirrors if mirror.manager == manager]

    maven_settings = _build_maven_settings(select_mirrors("maven"), proxy_port)
    files = dict.fromkeys([_MAVEN_SETTINGS, *find_maven_settings()], maven_settings)
    variables = {mirror.setting: str(mirror.url) for mirror in select_mirrors("yarn")}
    variables["MAVEN_ARGS"] = f"--global-settings {_MAVEN_SETTINGS}"  # For `./mvnw`.
    variables |= _build_go_variables(select_mirrors("go"))
    if pip_mirrors := select_mirrors("pip"):
        files[Path("/etc/pip.conf")] = _build_pip_config(pip_mirrors)
    if uv_mirrors := select_mirrors("uv"):
        files[Path("/etc/uv/uv.toml")] = _build_uv_config(uv_mirrors)
    if cargo_mirrors := select_mirrors("cargo"):
        # Cargo reads `.cargo` in every ancestor of the working directory.
        files[Path("/.cargo/config.toml")] = _build_cargo_config(cargo_mirrors)
    if npm_mirrors := select_mirrors("npm"):
        lines = [f"{mirror.setting}={mirror.url}" for mirror in npm_mirrors]
        files[_NPM_CONFIG] = "\n".join([*lines, "audit=false", ""])  # An audit is a POST.
        variables["NPM_CONFIG_GLOBALCONFIG"] = str(_NPM_CONFIG)
        for mirror in npm_mirrors:
            if mirror.setting == "registry":
                variables["COREPACK_NPM_REGISTRY"] = str(mirror.url).rstrip("/")
    return files, variables


def _build_pip_config(mirrors: Sequence[Mirror]) -> str:
    settings: dict[str, list[str]] = {}
    for mirror in mirrors:
        settings.setdefault(mirror.setting, []).append(str(mirror.url))
        if mirror.url.scheme == "http":
            settings.setdefault("trusted-host", []).append(mirror.url.raw_authority)
    return "[global]\n" + "".join(f"{key} = {' '.join(each)}\n" for key, each in settings.items())


def _build_uv_config(mirrors: Sequence[Mirror]) -> str:
    lines: list[str] = []
    used_keys: set[tuple[str, str]] = set()
    for mirror in mirrors:
        role, _, name = mirror.setting.partition(":")
        keys = {("name", name)} if name else set()
        keys |= {("role", role)} if role == "default" else set()
        if used_keys.isdisjoint(keys):
            used_keys |= keys
            lines += ["[[index]]", f'url = "{mirror.url}"']
            lines += [f"name = {json.dumps(name)}"] if name else []
            lines += [f"{role} = true"] if role != "extra" else []
    return "\n".join([*lines, ""])


def _build_cargo_config(mirrors: Sequence[Mirror]) -> str:
    lines = []
    addresses = {mirror.setting: f'"sparse+{mirror.url}"' for mirror in mirrors}
    replacement = addresses.pop("", None)
    for name, address in addresses.items():
        lines += [f"[registries.{json.dumps(name)}]", f"index = {address}"]
    if replacement:
        name = next((name for name, address in addresses.items() if address == replacement), "")
        lines += ["[source.crates-io]", f"replace-with = {json.dumps(name or 'user-mirror')}"]
        lines += [] if name else ["[source.user-mirror]", f"registry = {replacement}"]
    return "\n".join([*lines, ""])


def _build_maven_settings(mirrors: Sequence[Mirror], proxy_port: int) -> str:
    """Maven takes its proxy only from here."""
    proxies = "".join(
        f"<proxy><id>sandbox-{scheme}</id><protocol>{scheme}</protocol><host>127.0.0.1</host>"
        f"<port>{proxy_port}</port><nonProxyHosts>localhost|127.0.0.1</nonProxyHosts></proxy>"
        for scheme in ("http", "https")
    )
    entries = []
    for mirror in mirrors:
        name, _, repositories = escape(mirror.setting).rpartition(" ")
        entries.append(
            f"<mirror><id>{name}</id><mirrorOf>{repositories}</mirrorOf>"
            f"<url>{escape(str(mirror.url))}</url></mirror>"
        )
    # The entry of Maven's own settings file, which this one replaces.
    entries.append(
        "<mirror><id>maven-default-http-blocker</id><mirrorOf>external:http:*</mirrorOf>"
        "<url>http://0.0.0.0/</url><blocked>true</blocked></mirror>"
    )
    return f"<settings><proxies>{proxies}</proxies><mirrors>{''.join(entries)}</mirrors></settings>"


def _build_go_variables(mirrors: Sequence[Mirror]) -> dict[str, str]:
    settings = read_go_settings()
    names = ("GOSUMDB", "GONOSUMDB", "GOPRIVATE", "GONOPROXY")
    variables = {name: settings[name] for name in names if "@" not in settings.get(name, "@")}
    addresses = {int(mirror.setting): str(mirror.url) for mirror in mirrors}
    entries = re.findall(r"([^,|]*)([,|]|$)", settings.get("GOPROXY", ""))
    proxy_list = "".join(
        addresses.get(index, entry) + separator
        for index, (entry, separator) in enumerate(entries)
        if index in addresses or entry in ("direct", "off")
    )
    return variables | ({"GOPROXY": proxy_list.rstrip(",|")} if proxy_list else {})

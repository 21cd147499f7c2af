"""Reads the user's package mirrors from the package managers' variables and config files.

A project's own config is never read, because a command can change it.
"""

import base64
import configparser
import netrc
import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from xml.etree import ElementTree

from yarl import URL

from runtime_manager.common.http_client import LOOPBACK_NAMES
from workbench.sandbox.system_files import find_installation, resolve_files
from workbench.sandbox.toolchains import get_user_search_path

# Inside a sandbox, localhost is the sandbox. This name refers to the panel's machine.
HOST_MACHINE_NAME = "host.internal"
_INDEX_SEGMENT = re.compile(r"(?<=/)(\+?simple|index)/$")


@dataclass(frozen=True)
class Mirror:
    manager: str
    setting: str
    """The role that the manager gives it, such as `index-url` or `@scope:registry`."""
    url: URL
    """As commands address it. It has no credentials."""
    authorization: str = field(default="", repr=False)
    """The value of the Authorization header."""

    def has_origin(self, url: URL) -> bool:
        return (url.scheme, url.host, url.port) == (self.url.scheme, self.url.host, self.url.port)

    def contains_url(self, url: URL) -> bool:
        """An index's files are beside it, so `/pypi/simple/` contains all of `/pypi/`."""
        prefix = _INDEX_SEGMENT.sub("", self.url.path.rstrip("/") + "/")
        is_ambiguous = re.search(r"(^|/)\.\.|\\|\0", unquote(url.path))
        return self.has_origin(url) and not is_ambiguous and f"{url.path}/".startswith(prefix)


def find_mirrors() -> list[Mirror]:
    """A config file that cannot be parsed is skipped, as is an address that is not HTTP."""
    mirrors: list[Mirror] = []
    for read_mirrors in (_read_pip, _read_uv, _read_npm, _read_yarn, _read_cargo, _read_maven):
        with suppress(ValueError, LookupError, TypeError, AttributeError, configparser.Error):
            mirrors += filter(None, read_mirrors())
    return [*mirrors, *filter(None, _read_go())]


def _build_mirror(
    manager: str, setting: str, address: str, authorization: str = ""
) -> Mirror | None:
    try:
        url = URL(address.strip().removeprefix("sparse+"))
    except ValueError:
        return None
    if url.scheme not in ("http", "https") or not url.host:
        return None
    if url.user or url.password:
        authorization = _encode_basic(url.user or "", url.password or "")
    authorization = authorization or _read_netrc_authorization(url.host)
    url = url.with_user(None).with_query(None).with_fragment(None)
    if url.host in LOOPBACK_NAMES:
        url = url.with_host(HOST_MACHINE_NAME)
    return Mirror(manager, setting, url, authorization if authorization.isprintable() else "")


def _encode_basic(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def _read_netrc_authorization(host: str) -> str:
    with suppress(OSError, ValueError, netrc.NetrcParseError):
        if entry := netrc.netrc(os.getenv("NETRC") or str(Path.home() / ".netrc")).hosts.get(host):
            return _encode_basic(entry[0], entry[2])
    return ""


def read_text(path: Path | str) -> str:
    with suppress(OSError):
        return Path(path).read_text(errors="replace")
    return ""


def _get_config_home() -> Path:
    return Path(os.getenv("XDG_CONFIG_HOME") or Path.home() / ".config")


def _expand_variables(text: str) -> str:
    return re.sub(r"\$\{(?:env\.)?(\w+)[^}]*\}", lambda match: os.getenv(match[1], ""), text)


def _read_assignments(*paths: Path | str) -> dict[str, str]:
    """Read `key=value` lines. A later file takes precedence."""
    lines = (line.strip() for path in paths for line in read_text(path).splitlines())
    pairs = (line.partition("=") for line in lines if not line.startswith(("#", ";")))
    return {key.strip(): _expand_variables(value.strip().strip("\"'")) for key, _, value in pairs}


def read_pip_settings() -> dict[str, str]:
    parser = configparser.RawConfigParser(strict=False)
    for path in (
        *("/etc/xdg/pip/pip.conf", "/etc/pip.conf", Path.home() / ".pip/pip.conf"),
        *(_get_config_home() / "pip/pip.conf", os.getenv("PIP_CONFIG_FILE", "")),
    ):
        with suppress(configparser.Error):
            parser.read_string(read_text(path))
    sections = (parser[name] for name in ("global", "install") if name in parser)
    settings = {key: value for section in sections for key, value in section.items()}
    settings |= {
        name[4:].lower(): value for name, value in os.environ.items() if name[:4] == "PIP_"
    }
    return {key.replace("_", "-"): value for key, value in settings.items()}


def _read_pip() -> Iterator[Mirror | None]:
    settings = read_pip_settings()
    for setting in ("index-url", "extra-index-url"):
        for address in settings.get(setting, "").split():
            yield _build_mirror("pip", setting, address)


def _read_uv() -> Iterator[Mirror | None]:
    """In order of priority. `setting` is `default` or `extra`, a colon, and the index's name."""
    indexes: list[dict[str, Any]] = []
    for variable in ("UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL"):
        is_default = variable in ("UV_DEFAULT_INDEX", "UV_INDEX_URL")
        for name, address in re.findall(r"(?:([\w.-]+)=)?(\S+)", os.getenv(variable, "")):
            indexes.append({"name": name, "url": address, "default": is_default})
    for path in (
        os.getenv("UV_CONFIG_FILE") or _get_config_home() / "uv/uv.toml",
        "/etc/uv/uv.toml",
    ):
        config = tomllib.loads(read_text(path))
        indexes += config.get("index", [])
        indexes += [{"url": address} for address in config.get("extra-index-url", [])]
        indexes.append({"url": config.get("index-url", ""), "default": True})
    for index in indexes:
        name = index.get("name", "")
        prefix = "UV_INDEX_" + re.sub(r"\W", "_", name).upper()
        user, password = os.getenv(f"{prefix}_USERNAME", ""), os.getenv(f"{prefix}_PASSWORD", "")
        role = next((role for role in ("default", "explicit") if index.get(role)), "extra")
        authorization = _encode_basic(user, password) if user or password else ""
        yield _build_mirror("uv", f"{role}:{name}", index["url"], authorization)


def read_npm_settings() -> dict[str, str]:
    """pnpm and Yarn 1 read these too."""
    variables = {
        name[11:] if "/" in name else name[11:].lower(): value
        for name, value in os.environ.items()
        if name.lower().startswith("npm_config_")
    }
    paths: list[Path | str] = ["/etc/npmrc"]
    paths += [root / "etc/npmrc" for root in filter(None, [find_installation("node")])]
    paths += [variables.get("globalconfig", ""), _get_config_home() / "pnpm/rc"]
    paths += [variables.get("userconfig") or Path.home() / ".npmrc"]
    return _read_assignments(*paths) | variables


def _get_npm_authorization(settings: dict[str, str], address: str) -> str:
    """Credentials are keyed by the registry's address or by a prefix of it."""
    prefix = "//" + address.partition("//")[2].rstrip("/")
    while len(prefix) > len("//"):
        values = {
            key.rpartition(":")[2]: value
            for key, value in settings.items()
            if key.rpartition(":")[0].rstrip("/") == prefix
        }
        if token := values.get("_authToken"):
            return f"Bearer {token}"
        if token := values.get("_auth"):
            return f"Basic {token}"
        if password := values.get("_password"):
            return _encode_basic(values.get("username", ""), base64.b64decode(password).decode())
        prefix = prefix.rpartition("/")[0]
    return ""


def _read_npm() -> Iterator[Mirror | None]:
    settings = read_npm_settings()
    yarn_lines = re.findall(
        r'^"?((?:@\S+:)?registry)"?\s+"?([^"\s]+)', read_text(Path.home() / ".yarnrc"), re.MULTILINE
    )
    for key, address in (dict(yarn_lines) | settings).items():
        if re.fullmatch(r"(@[\w.-]+:)?registry", key):
            yield _build_mirror("npm", key, address, _get_npm_authorization(settings, address))


def _read_yarn() -> Iterator[Mirror | None]:
    """The top-level registry of Yarn 2 and later."""
    text = _expand_variables(read_text(Path.home() / ".yarnrc.yml"))
    settings = dict(re.findall(r"""^(npm\w+):[ \t]*["']?([^"'\s]+)""", text, re.MULTILINE))
    address = os.getenv("YARN_NPM_REGISTRY_SERVER") or settings.get("npmRegistryServer", "")
    token = os.getenv("YARN_NPM_AUTH_TOKEN") or settings.get("npmAuthToken")
    identity = os.getenv("YARN_NPM_AUTH_IDENT") or settings.get("npmAuthIdent", "")
    basic = _encode_basic(*identity.split(":", 1)) if ":" in identity else f"Basic {identity}"
    authorization = f"Bearer {token}" if token else basic if identity else ""
    yield _build_mirror("yarn", "YARN_NPM_REGISTRY_SERVER", address, authorization)
    yield _build_mirror("yarn", "YARN_REGISTRY", os.getenv("YARN_REGISTRY", ""))


def get_cargo_home() -> Path:
    return Path(os.getenv("CARGO_HOME") or Path.home() / ".cargo")


def _read_cargo() -> Iterator[Mirror | None]:
    """Sparse registries. `setting` is a registry's name, or "" for the one replacing crates.io."""
    config, credentials = (
        tomllib.loads(read_text(path) or read_text(path.with_suffix(".toml")))
        for path in (get_cargo_home() / "config", get_cargo_home() / "credentials")
    )
    registries, sources = config.get("registries", {}), config.get("source", {})
    for variable, value in os.environ.items():
        if match := re.fullmatch(r"CARGO_REGISTRIES_(\w+)_INDEX", variable):
            registries.setdefault(match[1].lower().replace("_", "-"), {})["index"] = value
    replacement = sources.get("crates-io", {}).get("replace-with")
    if (address := sources.get(replacement, {}).get("registry", "")).startswith("sparse+"):
        yield _build_mirror("cargo", "", address)
    for name, registry in registries.items():
        token = os.getenv(f"CARGO_REGISTRIES_{name.upper().replace('-', '_')}_TOKEN")
        token = token or credentials.get("registries", {}).get(name, registry).get("token", "")
        if registry.get("index", "").startswith("sparse+"):
            for setting in (name, "") if name == replacement else (name,):
                yield _build_mirror("cargo", setting, registry["index"], token)


def find_maven_settings() -> set[Path]:
    """Return the paths of the installed Mavens' global settings."""
    roots = list(filter(None, [find_installation("mvn"), Path("/usr/share/maven")]))
    roots += [Path(path).parent for path in get_user_search_path() if os.path.isfile(f"{path}/mvn")]
    return resolve_files(root / "conf/settings.xml" for root in roots)


def _read_maven() -> Iterator[Mirror | None]:
    """`setting` is the mirror's id, a space, and its `mirrorOf`."""

    def get_text(element: ElementTree.Element, name: str) -> str:
        return _expand_variables(element.findtext(f"{{*}}{name}", "").strip())

    documents = []
    for path in (Path.home() / ".m2/settings.xml", *sorted(find_maven_settings())):
        with suppress(ElementTree.ParseError):
            documents.append(ElementTree.fromstring(read_text(path)))
    authorizations = {
        get_text(server, "id"): _encode_basic(get_text(server, "username"), password)
        for document in reversed(documents)
        for server in document.iterfind("{*}servers/{*}server")
        if (password := get_text(server, "password"))
    }
    mirrors: dict[str, ElementTree.Element] = {}
    for document in documents:
        for mirror in document.iterfind("{*}mirrors/{*}mirror"):
            mirrors.setdefault(get_text(mirror, "id"), mirror)
    for name, mirror in mirrors.items():
        if get_text(mirror, "blocked") != "true":
            setting = f"{name} {get_text(mirror, 'mirrorOf').replace(' ', '')}"
            address = get_text(mirror, "url")
            yield _build_mirror("maven", setting, address, authorizations.get(name, ""))


def read_go_settings() -> dict[str, str]:
    settings = _read_assignments(os.getenv("GOENV") or _get_config_home() / "go/env")
    return settings | {name: value for name, value in os.environ.items() if name[:2] == "GO"}


def _read_go() -> Iterator[Mirror | None]:
    """`setting` is the entry's index in GOPROXY."""
    for index, address in enumerate(re.split(r"[,|]", read_go_settings().get("GOPROXY", ""))):
        yield _build_mirror("go", str(index), address)

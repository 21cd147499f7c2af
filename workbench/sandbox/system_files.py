"""Generates the sandbox's own versions of the system files that tell programs about their host."""

import os
import pwd
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from workbench.sandbox.toolchains import get_user_search_path

_JAVA_HOME_PATTERNS = ("usr/lib/jvm/*", "usr/java/*")


def build_passwd(home_directory: Path) -> str:
    """A JVM and ssh take the home directory from this file, and not from HOME."""
    user_id, name = os.getuid(), os.getenv("USER") or "user"
    full_name = ""  # Git's default for `user.name`.
    with suppress(KeyError):
        name, full_name = pwd.getpwuid(user_id).pw_name, pwd.getpwuid(user_id).pw_gecos
    lines = [f"{name}:x:{user_id}:{os.getgid()}:{full_name}:{home_directory}:/bin/sh"]
    with suppress(OSError):
        entries = Path("/etc/passwd").read_text(errors="replace").splitlines()
        lines += [entry for entry in entries if entry.split(":")[2:3] != [str(user_id)]]
    return "\n".join([*lines, ""])


def find_installation(program: str) -> Path | None:
    """Return the directory that has `bin/program`, for the one on the user's PATH."""
    executable = shutil.which(program, path=os.pathsep.join(get_user_search_path()))
    return Path(executable).resolve().parent.parent if executable else None


def find_java_files(*names: str) -> set[Path]:
    """Return the paths of the files `names` in each installed JDK."""
    homes: list[Path] = [path for glob in _JAVA_HOME_PATTERNS for path in Path("/").glob(glob)]
    homes += filter(None, [find_installation("java")])
    homes += map(Path, filter(None, [os.getenv("JAVA_HOME")]))
    homes += [Path(directory).parent for directory in get_user_search_path()]
    return resolve_files(home / name for home in homes for name in names)


def resolve_files(paths: Iterable[Path]) -> set[Path]:
    """Return each file under both names, because a toolchain can be mounted at a symlink's path."""
    return {name for path in paths if os.path.isfile(path) for name in (path, path.resolve())}


def build_java_network_properties(original: Path, proxy_port: int) -> str:
    """A JVM ignores `http_proxy`. JAVA_TOOL_OPTIONS would add a line to every program's stderr."""
    lines = []
    with suppress(OSError):
        lines = original.read_text(errors="replace").splitlines()
    lines = [line for line in lines if line.startswith("jdk.")]
    for scheme in ("http", "https"):
        lines += [f"{scheme}.proxyHost=127.0.0.1", f"{scheme}.proxyPort={proxy_port}"]
    return "\n".join([*lines, "http.nonProxyHosts=localhost|127.*|[::1]|0.0.0.0", ""])

"""Selects the paths of the user's toolchains to mount, excluding their credentials and settings."""

import os
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

# Only these entries of an installation are mounted, which excludes its credentials and settings.
_INSTALLATION_ENTRIES = (
    *("bin", "sbin", "shims", "lib", "lib64", "libexec", "include", "share", "pyvenv.cfg"),
    *("versions", "version", "plugins", "installs", "pyenv.d", "rbenv.d", "tools", "conf", "ssl"),
    "powershell",
)
_GO_INSTALLATION_ENTRIES = ("pkg", "src", "go.env", "VERSION")
# Interpreters that are not on PATH, but that a virtual environment or a shim refers to.
_INTERPRETER_STORES = (".pyenv/versions", ".local/share/uv/python", ".rustup/toolchains")
# Each variable defaults to this path under HOME, and the sandbox has a different HOME.
_VERSION_MANAGER_ROOTS = {
    "PYENV_ROOT": ".pyenv",
    "RBENV_ROOT": ".rbenv",
    "RUSTUP_HOME": ".rustup",
    "ASDF_DATA_DIR": ".asdf",
    "VOLTA_HOME": ".volta",
    "MISE_DATA_DIR": ".local/share/mise",
}
_CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "PIP_CERT")


def get_user_search_path() -> list[str]:
    """Return the absolute PATH entries, without the panel's own virtual environment."""
    panel_bin_directory = os.path.join(sys.prefix, "bin") if sys.prefix != sys.base_prefix else None
    return [
        directory
        for directory in os.get_exec_path()
        if directory != panel_bin_directory and os.path.isabs(directory)
    ]


def get_toolchain_variables() -> dict[str, str]:
    variables = {
        name: os.getenv(name) or str(Path.home() / path)
        for name, path in _VERSION_MANAGER_ROOTS.items()
    }
    variables |= {name: os.getenv(name, "") for name in (*_CERTIFICATE_VARIABLES, "JAVA_HOME")}
    return {name: path for name, path in variables.items() if os.path.exists(path)}


def get_installation_paths(directory: Path) -> list[Path]:
    """Return a directory of executables and the sibling paths that they depend on."""
    root = directory.parent
    if directory.name not in ("bin", "sbin", "shims") or Path.home().is_relative_to(root):
        return [directory]
    # ~/.local/share holds every application's data.
    if root == Path.home() / ".local":
        return [directory, root / "lib"]
    return [
        root / entry_name
        for entry_name in (
            *_INSTALLATION_ENTRIES,
            *(_GO_INSTALLATION_ENTRIES if (root / "pkg/tool").is_dir() else ()),
        )
    ]


def get_toolchain_paths(
    writable_directories: Collection[Path], protected_directories: Collection[Path]
) -> set[Path]:
    """Skips paths in `writable_directories`, where an agent could have created a symlink."""
    variables = get_toolchain_variables()
    stores = [Path.home() / store for store in _INTERPRETER_STORES]
    paths = set(stores)
    paths |= {Path(variables[name]) for name in _CERTIFICATE_VARIABLES if name in variables}
    if rustup := variables.get("RUSTUP_HOME"):
        paths |= {
            Path(rustup, entry_name)
            for entry_name in ("toolchains", "settings.toml", "update-hashes")
        }

    def is_trusted(path: Path) -> bool:
        return not any(
            candidate.is_relative_to(root)
            for candidate in (path, path.resolve())
            for root in writable_directories
        )

    stack, visited = [Path(directory) for directory in get_user_search_path()], set()
    versions = (version for store in stores for version in store.glob("*"))
    stack += [link.resolve() / "bin" for link in versions if link.is_symlink() and is_trusted(link)]
    # PowerShell's libraries are beside the target of its symlink, which is often under /opt.
    launchers = filter(is_trusted, [path / "pwsh" for path in stack if (path / "pwsh").exists()])
    directories = [launcher.resolve().parent for launcher in launchers]
    stack += [directory for directory in directories if (directory / "pwsh.dll").exists()]
    while stack:
        directory = stack.pop()
        if (
            directory not in visited
            and not _is_system_bin_path(directory)
            and is_trusted(directory)
        ):
            visited.add(directory)
            paths.update(get_installation_paths(directory))
            for executable in filter(is_trusted, _list_symlink_targets(directory)):
                stack += [executable.parent] if executable.parent.name == "bin" else []
                paths.add(executable)

    def is_safe_to_mount(path: Path) -> bool:
        real_path = path.resolve()
        exposes_protected = any(
            protected.is_relative_to(real_path)
            for protected in (Path.home().resolve(), *protected_directories)
        )
        return not exposes_protected and not any(
            real_path.is_relative_to(protected) for protected in protected_directories
        )

    return {
        candidate
        for candidate in paths
        if candidate.exists()
        and not _is_system_bin_path(candidate)
        and is_trusted(candidate)
        and is_safe_to_mount(candidate)
    }


def _is_system_bin_path(path: Path) -> bool:
    return path.parts[1:2] in (("bin",), ("sbin",)) or path.parts[1:3] in (
        ("usr", "bin"),
        ("usr", "sbin"),
    )


def _list_symlink_targets(directory: Path) -> Iterator[Path]:
    """pipx, uv and many installers put only a symlink on PATH."""
    with suppress(OSError), os.scandir(directory) as entries:
        for entry in entries:
            if entry.is_symlink() and entry.is_file() and entry.stat().st_mode & 0o111:
                yield Path(os.path.normpath(directory / os.readlink(entry)))
                yield Path(entry).resolve()

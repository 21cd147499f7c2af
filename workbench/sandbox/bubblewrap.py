"""Finds a working bubblewrap executable and builds its command line."""

import glob
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from itertools import chain
from pathlib import Path

from runtime_manager.common.config import get_config
from runtime_manager.common.exceptions import ApplicationError, UnavailableError
from runtime_manager.runtime.state import read_state
from workbench.sandbox.restrictions import describe_sandbox_fix
from workbench.sandbox.toolchains import get_installation_paths

_SYSTEM_DIRECTORIES = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store")
# The rest of /etc is not mounted, because it holds passwords, tokens and private keys.
_ETC_PATTERNS = (
    *("alternatives", "ld.so.*", "passwd", "group", "nsswitch.conf", "localtime", "timezone"),
    *("os-release", "debian_version", "mime.types", "protocols", "services", "terminfo", "fonts"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates", "crypto-policies"),
    *("pki/tls/certs", "pki/tls/cert.pem", "pki/ca-trust", "java*", "python3*", "perl"),
    *("maven/m2.conf", "maven/logging", "maven/toolchains.xml", "chromium", "chromium.d"),
)
_ISOLATION_OPTIONS = ("--unshare-all", "--cap-drop", "ALL", "--die-with-parent", "--new-session")
# In a nested user namespace, a command could rename a path that only a mount protects.
_NO_NESTING_OPTIONS = ("--unshare-user", "--disable-userns")
# bubblewrap supports `--size` from 0.7, unless it is set-user-ID.
_SIZE_PROBE_OPTIONS = ("--size", "4096", "--tmpfs", "/tmp")
# The shell host keeps this in the sandbox's own user namespace, to mount a read-only view.
_ISOLATION_HOST_OPTIONS = (*_NO_NESTING_OPTIONS, "--cap-add", "CAP_SYS_ADMIN")
_ISOLATION_SCRIPT = Path(__file__).parents[1] / "shell/isolation.py"
SYMLINK_MOUNT_SCRIPT = Path(__file__).with_name("symlink_mounts.py")
PROBE_TIMEOUT_SECONDS = 20


class Mounts:
    """A sandbox's mount table. It starts with only the system directories, read-only."""

    def __init__(self) -> None:
        self._mounts: dict[Path, tuple[str, ...]] = {}
        self._symlink_arguments: list[str] = []
        for name in _SYSTEM_DIRECTORIES:
            if os.path.islink(name):
                self._symlink_arguments += ["--symlink", os.readlink(name), name]
            else:
                self.bind([Path(name)])
        self.bind(Path(name) for pattern in _ETC_PATTERNS for name in glob.glob(f"/etc/{pattern}"))

    def bind(self, paths: Iterable[Path], writable: bool = False) -> None:
        for path in paths:
            if os.path.exists(path) and (writable or not self._is_mounted(path, read_only=True)):
                self.bind_at(path, path, writable)

    def bind_at(self, source: Path, target: Path, writable: bool = False) -> None:
        self._mounts[target] = ("--bind" if writable else "--ro-bind", str(source))

    def replace_file(self, source: Path, target: Path) -> None:
        """Mount `source` over a read-only file, or as a new system config file. Else skip it."""
        if mount := next(
            (path for path in (target, *target.parents) if path in self._mounts), None
        ):
            # bubblewrap cannot create a file in a read-only mount, or follow a symlink there.
            is_direct = target.resolve() == mount.resolve() / target.relative_to(mount)
            can_mount = is_direct and target.is_file() and self._is_mounted(target, read_only=True)
        else:
            can_mount = target.parts[1] in ("etc", ".cargo")
        if can_mount:
            self.bind_at(source, target)

    def hide(self, paths: Iterable[Path]) -> None:
        """Mask `paths` where a mounted ancestor directory would expose them."""
        for path in paths:
            if self._is_mounted(path) and os.path.exists(path):
                self._mounts[path] = ("--tmpfs",) if path.is_dir() else ("--ro-bind", os.devnull)

    def pin_parents(self, paths: Iterable[Path]) -> None:
        """Make the ancestors of `paths` mount points. Renaming one would move the mounts in it."""
        for directory in (directory for path in paths for directory in path.parents):
            if (
                directory.is_dir()
                and self._is_mounted(directory)
                and not self._is_mounted(directory, read_only=True)
            ):
                self.bind_at(directory, directory, writable=True)

    def build_command(
        self, executable: Path, directory: Path, *options: str, limit_tmpfs: bool = True
    ) -> list[str]:
        """A tmpfs is in memory, so each one has a size limit or is read-only."""
        tmp_size, shm_size = (
            ["--size", str(size_mb * 2**20)] if limit_tmpfs and can_limit_tmpfs(executable) else []
            for size_mb in (get_config().sandbox_tmp_mb, get_config().sandbox_shm_mb)
        )
        arguments = [str(executable), *_ISOLATION_OPTIONS, *options, *self._symlink_arguments]
        arguments += ["--proc", "/proc", "--dev", "/dev"]
        arguments += [*shm_size, "--perms", "1777", "--tmpfs", "/dev/shm"]
        for path in ("/tmp", "/var/tmp"):
            arguments += [*tmp_size, "--perms", "1777", "--tmpfs", path]
        # Sorting mounts each directory before its descendants.
        for target in sorted(self._mounts):
            arguments += shm_size if self._mounts[target] == ("--tmpfs",) else []
            arguments += [*self._mounts[target], str(target)]
        arguments += ["--remount-ro", "/dev"]
        return [*arguments, "--remount-ro", "/", "--chdir", str(directory), "--"]

    def _is_mounted(self, path: Path, read_only: bool = False) -> bool:
        nearest_mount = next(
            (
                self._mounts[ancestor]
                for ancestor in (path, *path.parents)
                if ancestor in self._mounts
            ),
            ("",),
        )
        return nearest_mount[0] == "--ro-bind" or (nearest_mount[0] == "--bind" and not read_only)


def get_shell_host_options(executable: Path) -> tuple[str, ...]:
    return (
        _ISOLATION_HOST_OPTIONS
        if _probe_isolation(executable)
        else get_no_nesting_options(executable)
    )


def can_isolate_commands() -> bool:
    """Whether a command can run with read-only mounts. It needs Linux 5.12 and bubblewrap 0.8."""
    try:
        return _probe_isolation(find_bubblewrap())
    except ApplicationError:
        return False


def can_mount_symlinks(executable: Path) -> bool:
    arguments = ("target", "/etc/passwd", "--", "/bin/sh", "-c", "test -L /etc/passwd")
    return _probe_isolation(executable) and _probe_script(
        executable, SYMLINK_MOUNT_SCRIPT, *arguments
    )


def _probe_isolation(executable: Path) -> bool:
    return _probe_script(executable, _ISOLATION_SCRIPT)


@cache
def _probe_script(executable: Path, script: Path, *arguments: str) -> bool:
    interpreter, mounts = Path(os.path.realpath(sys.executable)), Mounts()
    mounts.bind([*get_installation_paths(interpreter.parent), script])
    command = mounts.build_command(executable, Path("/"), "--as-pid-1", *_ISOLATION_HOST_OPTIONS)
    command += [str(interpreter), "-I", "-S", "-B", str(script), *arguments]
    with suppress(OSError, subprocess.SubprocessError):
        result = subprocess.run(command, capture_output=True, timeout=PROBE_TIMEOUT_SECONDS)
        return not result.returncode
    return False


def get_no_nesting_options(executable: Path) -> tuple[str, ...]:
    """Empty where unsupported: before bubblewrap 0.8, and in some containers."""
    return () if _probe_bubblewrap(executable, *_NO_NESTING_OPTIONS) else _NO_NESTING_OPTIONS


def can_limit_tmpfs(executable: Path) -> bool:
    return not _probe_bubblewrap(executable, *_SIZE_PROBE_OPTIONS)


@cache
def _probe_bubblewrap(executable: Path, *options: str) -> str:
    """Return the reason why bubblewrap fails with `options`, or "" if it works.

    Cached, so that a sandbox that breaks later fails its runs instead of being silently disabled.
    """
    try:
        command = Mounts().build_command(
            executable, Path("/"), "--as-pid-1", *options, limit_tmpfs=False
        )
        result = subprocess.run(
            [*command, "/bin/sh", "-c", ":"], capture_output=True, timeout=PROBE_TIMEOUT_SECONDS
        )
    except (OSError, subprocess.SubprocessError) as error:
        return str(error)
    if not result.returncode:
        return ""
    return result.stderr.decode(errors="replace").strip() or f"exit status {result.returncode}"


@cache
def _find_system_bubblewrap() -> Path | None:
    return Path(path) if (path := shutil.which("bwrap")) else None


def is_sandbox_pending() -> bool:
    """Whether bubblewrap is missing only because the toolchain that has it is not installed yet."""
    is_enabled = get_config().sandbox and sys.platform == "linux"
    return is_enabled and not _find_system_bubblewrap() and not read_state().active


def find_bubblewrap() -> Path:
    """Return the first working bubblewrap: the system's, then the toolchain's.

    One that can limit the size of a tmpfs takes precedence.
    """
    if not get_config().sandbox:
        raise UnavailableError(
            "sandbox_disabled", "PILOTHOUSE_SANDBOX is off. Unset it and restart the panel."
        )
    if is_sandbox_pending():
        raise UnavailableError(
            "sandbox_not_installed",
            "The sandbox is installed together with Pi. See the Runtime page.",
        )
    executables = [_find_system_bubblewrap()]
    if active := read_state().active:
        executables.append(active.get_runtime().toolchain / "bin/bwrap")
    failure_reason = "bubblewrap is not installed"
    candidates = list(filter(None, executables))
    for executable in chain(filter(can_limit_tmpfs, candidates), candidates):
        if not (failure_reason := _probe_bubblewrap(executable)):
            # Cache the probe's result now, while the executable is known to work.
            get_no_nesting_options(executable)
            return executable
    if candidates and (fix := describe_sandbox_fix(candidates[0])):
        raise UnavailableError(
            "sandbox_restricted",
            "No sandbox starts here ({reason}). {fix} Then restart the panel.",
            reason=failure_reason,
            fix=fix,
        )
    raise UnavailableError(
        "sandbox_unavailable",
        "No sandbox starts here ({reason}). On Linux, install the system's bubblewrap package and "
        "allow unprivileged user namespaces (in a container, allow them in its seccomp and "
        "AppArmor profiles), then restart the panel.",
        reason=failure_reason,
    )


def get_sandbox_problem() -> str:
    try:
        find_bubblewrap()
    except ApplicationError as error:
        return str(error)
    return ""

"""Builds the command lines and environments of a worker's processes: Pi and the shell host."""

import os
import sys
import tempfile
from collections.abc import Collection
from pathlib import Path

from runtime_manager.common.atomic_files import ensure_private_directory
from runtime_manager.pi.launch import RELAY_FILE
from workbench.git import run_git_config
from workbench.projects.validation import get_protected_directories
from workbench.sandbox import system_files
from workbench.sandbox.bubblewrap import (
    SYMLINK_MOUNT_SCRIPT,
    Mounts,
    can_mount_symlinks,
    get_shell_host_options,
)
from workbench.sandbox.git_protection import GitProtection, get_configured_paths
from workbench.sandbox.git_staging import CONFIG_LINK_TARGET
from workbench.sandbox.mirror_config import build_package_config
from workbench.sandbox.mirror_tls import CERTIFICATE_VARIABLES
from workbench.sandbox.proxy import MirrorAccess
from workbench.sandbox.toolchains import (
    get_installation_paths,
    get_toolchain_paths,
    get_toolchain_variables,
    get_user_search_path,
)
from workbench.shell.client import (
    HOST_MODULES,
    HOST_SCRIPT,
    PROXY_PORT,
    PSUTIL_DIRECTORY,
    ShellLaunchConfig,
    build_host_command,
)
from workbench.workers.config import WorkerConfig

# Commands inherit only these variables, because any other could hold a secret.
_INHERITED_VARIABLES = ("USER", "LOGNAME", "LANG", "LC_ALL", "TZ", "SHELL")
# Also inherited outside the sandbox, because `git push` needs them.
_UNCONFINED_VARIABLES = (
    *("HOME", "SSH_AUTH_SOCK", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"),
    *("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"),
)
_NONINTERACTIVE_ENVIRONMENT = {
    "TERM": "dumb",
    "PAGER": "cat",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_OPTIONAL_LOCKS": "0",  # Or `git status` would rewrite the index.
}
_PROXY_ENVIRONMENT = dict.fromkeys(
    ["http_proxy", "https_proxy"], f"http://127.0.0.1:{PROXY_PORT}"
) | {"no_proxy": "localhost,127.0.0.1,::1,0.0.0.0"}
# Not the real home path, so that no mount point is in a directory that commands can write to.
SANDBOX_HOME = Path("/sandbox/home")
CERTIFICATE_BUNDLE = Path("/etc/pilothouse/certificates.pem")


def _build_environment(config: WorkerConfig, *extra_names: str) -> dict[str, str]:
    inherited = {
        name: os.environ[name]
        for name in (*_INHERITED_VARIABLES, *extra_names)
        if name in os.environ
    }
    path = ":".join([*get_user_search_path(), f"{config.launch.runtime.toolchain}/bin"])
    return inherited | get_toolchain_variables() | _NONINTERACTIVE_ENVIRONMENT | {"PATH": path}


def build_unconfined_shell_config(config: WorkerConfig) -> ShellLaunchConfig:
    return ShellLaunchConfig(
        build_host_command(),
        config.launch.project_directory,
        _build_environment(config, *_UNCONFINED_VARIABLES),
    )


def wrap_pi_command(
    config: WorkerConfig, scratch_directory: Path, command: list[str], socket_path: Path
) -> list[str]:
    if not config.bubblewrap:
        return command
    launch, runtime, mounts = config.launch, config.launch.runtime, Mounts()
    mounts.bind([*config.pi_readable_paths, launch.project_directory])
    mounts.hide([Path.home(), *get_protected_directories(), *config.key_files])
    mounts.bind([runtime.directory, runtime.toolchain, runtime.node, RELAY_FILE, socket_path])
    mounts.bind(
        get_installation_paths(runtime.node.parent) if runtime.node.parent.name == "bin" else ()
    )
    mounts.bind(
        [
            *launch.resources.global_paths,
            *config.profile.skills,
            *([config.profile.files_directory] if config.profile.extensions else []),
        ]
    )
    # Mount only the history file, so that Pi cannot replace it with a symlink for the panel to
    # follow.
    mounts.bind([scratch_directory, launch.history_file], writable=True)
    return [*mounts.build_command(config.bubblewrap, launch.project_directory), *command]


def build_sandboxed_shell_config(
    config: WorkerConfig,
    scratch_directory: Path,
    all_writable_directories: Collection[Path],
    mirror_access: MirrorAccess,
) -> tuple[ShellLaunchConfig, GitProtection]:
    """`all_writable_directories` are the directories that any session can write to."""
    assert config.bubblewrap
    project, toolchain = config.launch.project_directory, config.launch.runtime.toolchain
    mounts = Mounts()
    writable_directories = [
        project,
        *(path for path, is_writable in config.extra_directories if is_writable),
    ]
    git_protection = GitProtection(writable_directories, toolchain / "bin/fd")

    mounts.bind(sorted(get_toolchain_paths(all_writable_directories, get_protected_directories())))
    mounts.bind(get_installation_paths(Path(os.path.realpath(sys.executable)).parent))
    mounts.bind(path for path, _ in config.extra_directories)
    mounts.bind([*writable_directories, *git_protection.git_directories], writable=True)
    mounts.hide([Path.home(), *get_protected_directories(), *config.key_files])
    mounts.bind(
        [
            toolchain,
            SYMLINK_MOUNT_SCRIPT,
            HOST_SCRIPT,
            *HOST_MODULES,
            PSUTIL_DIRECTORY,
            *git_protection.read_only_paths,
            *config.launch.resources.global_paths,
            *config.profile.skills,
        ]
    )
    generated_directory = Path(tempfile.mkdtemp(dir=scratch_directory)).resolve()
    git_protection.stage_directories(
        generated_directory, config.key_files, can_mount_symlinks(config.bubblewrap)
    )
    for staged in git_protection.staged_directories:
        mounts.bind_at(staged.copy_directory, staged.directory, writable=True)
    mounts.pin_parents([*get_configured_paths(project), *config.key_files])
    mounts.bind_at(ensure_private_directory(config.home_directory), SANDBOX_HOME, writable=True)
    (scratch_directory / "hosts").write_text(
        f"127.0.0.1 localhost {os.uname().nodename}\n::1 localhost\n"
    )
    mounts.bind_at(scratch_directory / "hosts", Path("/etc/hosts"))
    mounts.bind_at(
        _write_git_identity(project, scratch_directory / "gitconfig"), Path("/etc/gitconfig")
    )

    environment = (
        _build_environment(config)
        | _PROXY_ENVIRONMENT
        | {name.upper(): value for name, value in _PROXY_ENVIRONMENT.items()}
    )
    environment |= _mount_generated_files(mounts, generated_directory, mirror_access)
    environment |= {"HOME": str(SANDBOX_HOME), "GIT_CONFIG_SYSTEM": "/etc/gitconfig"}
    environment |= {
        "NODE_USE_ENV_PROXY": "1",
        "PATH": f"{environment['PATH']}:{SANDBOX_HOME}/.local/bin",
    }
    sandbox_command = mounts.build_command(
        config.bubblewrap, project, "--as-pid-1", *get_shell_host_options(config.bubblewrap)
    )
    config_files = [staged.config_file for staged in git_protection.staged_directories]
    if any(config_files):
        sandbox_command += [os.path.realpath(sys.executable), "-I", "-S", "-B"]
        sandbox_command += [str(SYMLINK_MOUNT_SCRIPT), CONFIG_LINK_TARGET]
        sandbox_command += [*map(str, filter(None, config_files)), "--"]
    command = [*sandbox_command, *build_host_command(PROXY_PORT)]
    return ShellLaunchConfig(command, project, environment), git_protection


def _mount_generated_files(
    mounts: Mounts, directory: Path, mirror_access: MirrorAccess
) -> dict[str, str]:
    """Tell the toolchains of the home, proxy and mirrors. Returns the variables that do so too."""
    texts, variables = build_package_config(mirror_access.mirrors, PROXY_PORT)
    texts[Path("/etc/passwd")] = system_files.build_passwd(SANDBOX_HOME)
    for path in system_files.find_java_files("conf/net.properties", "jre/lib/net.properties"):
        texts[path] = system_files.build_java_network_properties(path, PROXY_PORT)
    files = {path: text.encode() for path, text in texts.items()}
    if certificates := mirror_access.certificates:
        files[CERTIFICATE_BUNDLE] = certificates.build_bundle().encode()
        variables |= dict.fromkeys(CERTIFICATE_VARIABLES, str(CERTIFICATE_BUNDLE))
        if trust_stores := system_files.find_java_files("lib/security/cacerts"):
            files |= dict.fromkeys(trust_stores, certificates.build_java_trust_store())
    for index, (target, content) in enumerate(files.items()):
        (source := directory / f"file-{index}").write_bytes(content)
        mounts.replace_file(source, target)
    return variables


def _write_git_identity(project: Path, config_file: Path) -> Path:
    """Write a Git config with only the user's `user.name` and `user.email`."""
    config_file.write_text("")
    for name in ("user.name", "user.email"):
        if value := run_git_config("--get", name, directory=project).strip():
            run_git_config("--file", config_file, "--", name, value)
    return config_file

"""Detects what keeps bubblewrap from starting, and describes the fix."""

from contextlib import suppress
from pathlib import Path

from runtime_manager.common.exceptions import UnavailableError

DOCKER_OPTIONS = (
    "--security-opt seccomp=unconfined --security-opt apparmor=unconfined "
    "--security-opt systempaths=unconfined"
)
# By sysctl name, the value that forbids user namespaces and one that allows them.
_NAMESPACE_SYSCTLS = {
    "kernel.unprivileged_userns_clone": ("0", "1"),
    "user.max_user_namespaces": ("0", "15000"),
}


def _read_value(path: Path) -> str:
    with suppress(OSError):
        return path.read_text().strip()
    return ""


def describe_sandbox_fix(executable: Path, root: Path = Path("/")) -> str:
    """Return "" if no known restriction applies. `root` has the `proc` to examine."""

    def read_sysctl(name: str) -> str:
        return _read_value(root / "proc/sys" / name.replace(".", "/"))

    fixes = []
    is_container = (root / ".dockerenv").exists() or (root / "run/.containerenv").exists()
    if is_container and (restrictions := _list_container_restrictions(root)):
        fix = UnavailableError(
            "container_restricts_sandbox",
            "This container restricts the sandbox ({restrictions}). Start it with "
            "`docker run {options}`, or list these values under `security_opt` in Compose.",
            restrictions=", ".join(restrictions),
            options=DOCKER_OPTIONS,
        )
        fixes.append(str(fix))
    if read_sysctl("kernel.apparmor_restrict_unprivileged_userns") == "1":
        profile = (
            "abi <abi/4.0>, profile pilothouse-bwrap "
            f'"{executable.resolve()}" flags=(unconfined) {{ userns, }}'
        )
        file = "/etc/apparmor.d/pilothouse-bwrap"
        command = f"echo '{profile}' | sudo tee {file} && sudo apparmor_parser -r {file}"
        fix = UnavailableError(
            "apparmor_restricts_sandbox",
            "AppArmor allows user namespaces only to programs with a profile, as on Ubuntu 24.04. "
            "Add one on the host: `{command}`.",
            command=command,
        )
        fixes.append(str(fix))
    for name, (forbidding_value, value) in _NAMESPACE_SYSCTLS.items():
        if read_sysctl(name) == forbidding_value:
            file = f"/etc/sysctl.d/60-{name}.conf"
            command = f"echo {name}={value} | sudo tee {file} && sudo sysctl --system"
            fix = UnavailableError(
                "user_namespaces_disabled",
                "User namespaces are disabled. Enable them: `{command}`.",
                command=command,
            )
            fixes.append(str(fix))
    return " ".join(fixes)


def _list_container_restrictions(root: Path) -> list[str]:
    process_directory = root / "proc/self"
    profile = _read_value(process_directory / "attr/current")
    restrictions = {
        "seccomp": "Seccomp:\t2" in _read_value(process_directory / "status"),
        "AppArmor": profile.endswith("(enforce)"),
        "masked /proc": " /proc/sys " in _read_value(process_directory / "mountinfo"),
    }
    return [name for name, is_active in restrictions.items() if is_active]

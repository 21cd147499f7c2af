"""Changing the instructions, skills and Pi packages that apply to all projects."""

from runtime_manager.common.atomic_files import remove_tree
from runtime_manager.common.exceptions import ConflictError, InvalidInputError
from runtime_manager.permissions import Actor, Permission, require_permission
from workbench.projects import global_resources, packages, pi_import
from workbench.projects.validation import resolve_directory


def set_global_instructions(actor: Actor, text: str) -> None:
    require_permission(actor, Permission.ADMIN)
    global_resources.write_instructions(text)


def add_global_skills(actor: Actor, path: str) -> list[str]:
    """Copy the skills in the directory `path`, and return their names."""
    require_permission(actor, Permission.ADMIN)
    directory = resolve_directory(path)
    if names := global_resources.copy_skills(directory, pi_import.is_pi_settings_file):
        return names
    raise InvalidInputError(
        "no_skills_found",
        "There is no SKILL.md in {directory}. Check the path.",
        directory=directory,
    )


def remove_global_skill(actor: Actor, name: str) -> None:
    require_permission(actor, Permission.ADMIN)
    global_resources.remove_skill(name)


def import_pi_setup(actor: Actor) -> pi_import.ImportResult:
    require_permission(actor, Permission.ADMIN)
    return pi_import.import_pi_directory()


def install_package(actor: Actor, source: str) -> packages.Package:
    require_permission(actor, Permission.ADMIN)
    return packages.install_package(source)


def set_package_trust(actor: Actor, package_id: str, digest: str) -> None:
    """`digest` is the value that the page showed. A blank one disables the package."""
    require_permission(actor, Permission.ADMIN)
    with global_resources.lock_resources():
        package = packages.get_package(package_id)
        if digest and digest != package.digest:
            raise ConflictError(
                "resource_changed",
                "The code changed after this page was loaded. Look at it again first.",
            )
        package.set_trusted_digest(digest)


def remove_package(actor: Actor, package_id: str) -> None:
    require_permission(actor, Permission.ADMIN)
    with global_resources.lock_resources():
        remove_tree(packages.get_package(package_id).root)

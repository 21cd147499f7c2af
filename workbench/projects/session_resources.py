"""Combines a project's resources with those for all projects."""

from dataclasses import replace

from django.utils.translation import gettext

from runtime_manager.pi.launch import Resources
from workbench.models import Session
from workbench.projects.global_resources import get_instructions_file, list_skill_files
from workbench.projects.packages import list_packages
from workbench.projects.resources import compute_digest, get_trusted_resources


def get_session_resources(session: Session) -> tuple[Resources, tuple[str, ...]]:
    """Return the trusted resources, and the labels of the kinds whose code has changed since."""
    resources, changed_labels = get_trusted_resources(session.project)
    # A profile defines its whole agent, whose replies can go to other people.
    if session.profile_id or session.embedded:
        return resources, changed_labels
    instructions = [file for file in [get_instructions_file()] if file.exists()]
    skills = list_skill_files()
    enabled_packages = [package for package in list_packages() if package.trusted_digest]
    packages = [package for package in enabled_packages if package.is_trusted]
    if packages != enabled_packages:
        changed_labels += (gettext("Pi packages"),)
    package_digests = "".join(package.digest for package in packages)
    return replace(
        resources,
        instructions=(*instructions, *resources.instructions),
        skills=(*resources.skills, *skills),  # Of two with one name, Pi keeps the first.
        extensions=(*resources.extensions, *(package.directory for package in packages)),
        global_paths=(
            *instructions,
            *{file.parent.parent for file in skills},
            *(package.root for package in packages),
        ),
        version=compute_digest([*instructions, *skills], resources.version + package_digests),
    ), changed_labels

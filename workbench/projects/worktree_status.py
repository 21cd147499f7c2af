"""Lists the work that removing a Git worktree would lose."""

import os
from pathlib import Path

from django.utils.translation import gettext

from workbench.git import run_untrusted_git

SUBMODULE_MODE = "160000"


def list_uncommitted_work(directory: Path) -> list[str]:
    """List what exists only in `directory`.

    Submodules are not entered, because Git would apply their own config there.
    """
    arguments = ("status", "--porcelain", "--ignored", "-unormal", "--ignore-submodules=all")
    status_output = run_untrusted_git(directory, "-c", "core.quotePath=false", *arguments)
    descriptions = [line[3:].decode(errors="replace") for line in status_output.splitlines()]
    index_output = run_untrusted_git(directory, "ls-files", "-z", "-v", "--stage")
    for entry in os.fsdecode(index_output).split("\0")[:-1]:
        metadata, _, name = entry.partition("\t")
        (tag, mode, *_), escaped_name = metadata.split(), ascii(name)[1:-1]
        if mode == SUBMODULE_MODE and any((directory / name).glob("*")):
            template = gettext("{name} (a repository of its own)")
            descriptions.append(template.format(name=escaped_name))
        elif (tag == "S" or tag.islower()) and os.path.lexists(directory / name):
            template = gettext("{name} (Git was told not to look at it)")
            descriptions.append(template.format(name=escaped_name))
    if run_untrusted_git(
        directory, "rev-list", "-1", "HEAD", "--not", "--branches", "--tags", "--remotes", "--"
    ):
        descriptions.append(gettext("Commits that are on no branch"))
    return descriptions

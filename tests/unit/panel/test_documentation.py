"""The documentation covers the public interface, and its links resolve."""

import re

import click
import pytest

from panel.cli import pilothouse
from runtime_manager.common.config import Config
from tests.support.runtime import REPOSITORY_ROOT

DOCUMENTS = [REPOSITORY_ROOT / "README.md", *(REPOSITORY_ROOT / "docs").glob("*.md")]


def iterate_commands(group=pilothouse, prefix="pilothouse"):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from iterate_commands(command, f"{prefix} {name}")
        else:
            yield f"{prefix} {name}"


def test_every_setting_and_command_is_documented():
    reference = (REPOSITORY_ROOT / "docs/reference.md").read_text()
    names = [*(f"PILOTHOUSE_{name.upper()}" for name in Config.model_fields), *iterate_commands()]
    assert [name for name in names if name not in reference] == []


@pytest.mark.parametrize("path", DOCUMENTS, ids=lambda path: path.name)
def test_relative_links_resolve(path):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", path.read_text())
    assert [target for target in targets if not (path.parent / target).exists()] == []

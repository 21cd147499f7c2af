"""Programs depend on the OpenAPI document and the command tree, so a change must be deliberate.

After one, run this file with UPDATE_SNAPSHOTS=1, review the diff, and update CHANGELOG.md.
"""

import json
import os
from pathlib import Path

import click
import pytest

from panel.api.urls import api
from panel.cli import pilothouse

SNAPSHOT_DIRECTORY = Path(__file__).parents[2] / "fixtures" / "public_interface"


def remove_prose(value):
    """A property that is named "description" or "summary" is an object, and stays."""
    if isinstance(value, list):
        return [remove_prose(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: remove_prose(item)
        for key, item in value.items()
        if not (key in ("description", "summary") and isinstance(item, str))
    }


def build_openapi_document():
    return remove_prose(json.loads(json.dumps(api.get_openapi_schema(path_prefix="/api/v1/"))))


def describe_parameter(parameter):
    info = parameter.to_info_dict()
    is_option = isinstance(parameter, click.Option)
    words = [
        "/".join(parameter.opts + parameter.secondary_opts) if is_option else "ARGUMENT",
        "|".join(map(str, info["type"].get("choices", ()))) or info["type"]["param_type"],
        "required" * parameter.required,
        "repeated" * (parameter.multiple or parameter.nargs < 0),
        f"default={info['default']}" if info["default"] else "",
    ]
    return " ".join(filter(None, words))


def build_command_tree(command=pilothouse, path="pilothouse"):
    tree = {path: [describe_parameter(parameter) for parameter in command.params]}
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            tree |= build_command_tree(command.get_command(context, name), f"{path} {name}")
    return tree


@pytest.mark.parametrize(
    ("name", "build_snapshot"),
    [("openapi", build_openapi_document), ("commands", build_command_tree)],
)
def test_interface_matches_snapshot(name, build_snapshot):
    actual, snapshot_file = build_snapshot(), SNAPSHOT_DIRECTORY / f"{name}.json"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        snapshot_file.write_text(json.dumps(actual, indent=1, sort_keys=True) + "\n")
    assert actual == json.loads(snapshot_file.read_text())

"""Helpers that the subcommands share."""

import json
import sys

import click
from pydantic_core import to_jsonable_python

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def set_up_django() -> None:
    import django

    django.setup()


def prepare_database() -> None:
    """Set up Django and apply migrations, so that a command works on a new data directory."""
    set_up_django()
    from panel.server.data_directory import migrate_database

    migrate_database()


def print_json(value: object) -> None:
    click.echo(json.dumps(to_jsonable_python(value), indent=2, ensure_ascii=False))


def read_secret_input(name: str) -> str:
    if sys.stdin.isatty():
        return str(
            click.prompt(f"{name} (empty for none)", "", hide_input=True, show_default=False)
        )
    return sys.stdin.buffer.read(100_000).decode(errors="replace")

"""`pilothouse inbox` subcommands."""

from pathlib import Path

import click

from panel.cli.base import prepare_database


@click.group("inbox")
def inbox_group() -> None:
    """Set the inbox up."""


@inbox_group.command("load")
@click.argument(
    "directory",
    metavar="FOLDER",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
)
@click.option("--tour", is_flag=True, help="Use the scripted channel in the place of a model.")
def load_inbox(directory: Path, tour: bool) -> None:
    """Load a folder's profile, its inbox.toml and the mail in its mail/."""
    prepare_database()
    from panel.inbox.actions.config_import import import_inbox_config
    from runtime_manager.common.server_address import get_panel_url
    from runtime_manager.permissions import COMMAND_LINE_ACTOR

    customer_count, new_mail_count = import_inbox_config(COMMAND_LINE_ACTOR, directory, tour)
    click.echo(
        f"Customers: {customer_count}. New mails: {new_mail_count}. See {get_panel_url()}/inbox/"
    )

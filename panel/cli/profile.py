"""`pilothouse profile` subcommands."""

import os

import click

from panel.cli.base import json_option, prepare_database, print_json, read_secret_input


@click.group("profile")
def profile_group() -> None:
    """Manage profiles."""


@profile_group.command("load")
@click.argument("directory", metavar="FOLDER")
def load_profile_directory(directory: str) -> None:
    """Copy a folder with a profile.toml, and trust its code."""
    prepare_database()
    from runtime_manager.permissions import COMMAND_LINE_ACTOR
    from workbench.actions.profiles import list_missing_secrets, load_profile

    profile = load_profile(COMMAND_LINE_ACTOR, os.path.abspath(os.path.expanduser(directory)))
    click.echo(f"Loaded {profile.name}. Start a session with it on the Profiles page.")
    for name in list_missing_secrets(COMMAND_LINE_ACTOR, profile):
        click.echo(f"Set {name} with `pilothouse profile secret {profile.name} {name}`.")


@profile_group.command("list")
@json_option
def list_profiles(as_json: bool) -> None:
    """Show each profile."""
    prepare_database()
    from workbench.models import Profile

    specs = [profile.spec for profile in Profile.objects.order_by("name")]
    if as_json:
        print_json(specs)
    for spec in [] if as_json else specs:
        click.echo(f"{spec.name}: {spec.description}".removesuffix(": "))


@profile_group.command("secret")
@click.argument("name")
@click.argument("variable")
def set_profile_secret(name: str, variable: str) -> None:
    """Set a command tool's secret from standard input. Empty input removes it."""
    prepare_database()
    from runtime_manager.permissions import COMMAND_LINE_ACTOR
    from workbench.actions.profiles import set_secrets
    from workbench.lookups import get_profile

    set_secrets(
        COMMAND_LINE_ACTOR,
        get_profile(COMMAND_LINE_ACTOR, name),
        {variable: read_secret_input(variable)},
    )


@profile_group.command("remove")
@click.argument("name")
def delete_profile(name: str) -> None:
    """Remove a profile that no session uses."""
    prepare_database()
    from runtime_manager.permissions import COMMAND_LINE_ACTOR
    from workbench.actions.profiles import remove_profile
    from workbench.lookups import get_profile

    remove_profile(COMMAND_LINE_ACTOR, get_profile(COMMAND_LINE_ACTOR, name))

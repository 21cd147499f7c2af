"""`pilothouse token` subcommands."""

import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import click

from panel.cli.base import json_option, prepare_database, print_json
from runtime_manager.common.exceptions import InvalidInputError

if TYPE_CHECKING:
    from panel.accounts.models import Token


@click.group("token")
def token_group() -> None:
    """Manage API tokens."""


@token_group.command("create")
@click.argument("name")
@click.option(
    "--scope",
    "scopes",
    multiple=True,
    type=click.Choice(["read", "prompt", "approve", "admin"]),
    help="The default is read and prompt.",
)
@click.option(
    "--project",
    "project_paths",
    multiple=True,
    type=click.Path(),
    metavar="DIR",
    help="A folder that it may use, with its subfolders.",
)
@click.option(
    "--profile", "profile_names", multiple=True, metavar="NAME", help="A profile that it may use."
)
@click.option("--all-projects", is_flag=True, help="Allow every folder, profile and session.")
def create_api_token(
    name: str,
    scopes: tuple[str, ...],
    project_paths: tuple[str, ...],
    profile_names: tuple[str, ...],
    all_projects: bool,
) -> None:
    """Print a new token. It cannot be shown again.

    By default it is confined to the current folder and the profiles that were loaded from it.
    """
    prepare_database()
    from panel.accounts.grants import Grant, build_directory_grant
    from panel.accounts.tokens import create_token
    from runtime_manager.permissions import COMMAND_LINE_ACTOR

    if "" in project_paths:  # An unset shell variable must not select the current directory.
        raise click.BadParameter("It is empty. Name a folder.", param_hint="--project")
    paths = [os.path.abspath(os.path.expanduser(path)) for path in project_paths]
    grant, default_error = Grant(paths, profile_names, all_projects), None
    if not (paths or profile_names or all_projects or "admin" in scopes):
        try:
            grant = build_directory_grant(COMMAND_LINE_ACTOR, Path.cwd())
        except (InvalidInputError, FileNotFoundError) as error:
            # Not fatal, because a token for the metrics needs no project.
            default_error = error
    click.echo(create_token(COMMAND_LINE_ACTOR, name, scopes, grant))
    if default_error:
        click.echo(
            f"Warning: {name} has no project, because the current folder cannot be granted: "
            f"{default_error}\nFor sessions, revoke it and create it with --project or --profile.",
            err=True,
        )


@token_group.command("list")
@json_option
def list_api_tokens(as_json: bool) -> None:
    """Show each token's name, scopes, projects and profiles."""
    prepare_database()
    from panel.accounts.tokens import list_tokens
    from runtime_manager.permissions import COMMAND_LINE_ACTOR

    tokens = list_tokens(COMMAND_LINE_ACTOR)
    if as_json:
        print_json([_serialize_token(token) for token in tokens])
        return
    for token in tokens:
        click.echo(f"{token.name}: {', '.join(token.scopes)}\n  {_format_grant(token)}")


def _serialize_token(token: Token) -> dict[str, object]:
    return {
        "name": token.name,
        "scopes": token.scopes,
        "all_projects": token.has_all_projects,
        "projects": token.project_directories,
        "profiles": token.profile_names,
        "created_at": token.created_at,
        "used_at": token.used_at,
    }


def _format_grant(token: Token) -> str:
    if token.has_all_projects:
        return "--all-projects"
    options = [f"--project {shlex.quote(str(path))}" for path in token.project_directories]
    options += [f"--profile {name}" for name in token.profile_names]
    return " ".join(options) or "no project or profile"


@token_group.command("rotate")
@click.argument("name")
def rotate_api_token(name: str) -> None:
    """Print a new secret for a token, which keeps its rights and sessions. The old one ends."""
    prepare_database()
    from panel.accounts.tokens import rotate_token
    from runtime_manager.permissions import COMMAND_LINE_ACTOR

    click.echo(rotate_token(COMMAND_LINE_ACTOR, name))


@token_group.command("revoke")
@click.argument("name")
def revoke_api_token(name: str) -> None:
    """End a token, and its open streams."""
    prepare_database()
    from panel.accounts.tokens import revoke_token
    from runtime_manager.permissions import COMMAND_LINE_ACTOR

    revoke_token(COMMAND_LINE_ACTOR, name)
    click.echo(f"{name} was revoked.")

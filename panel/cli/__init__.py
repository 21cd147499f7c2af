"""The `pilothouse` command. Django is set up only when a subcommand needs it."""

import os
import sys
from pathlib import Path

import click

from panel.backup.installation import recover_interrupted_restore
from panel.cli.ask import run_prompt
from panel.cli.backup import back_up_data, restore_data
from panel.cli.base import json_option, prepare_database, print_json, set_up_django
from panel.cli.channel import channel_group
from panel.cli.inbox import inbox_group
from panel.cli.profile import profile_group
from panel.cli.runtime import runtime_group
from panel.cli.token import token_group
from runtime_manager.common.exceptions import ApplicationError, InvalidInputError, UnavailableError
from runtime_manager.common.server_address import DEFAULT_HOST, DEFAULT_PORT


@click.group(
    commands=[
        run_prompt,
        back_up_data,
        channel_group,
        inbox_group,
        profile_group,
        restore_data,
        runtime_group,
        token_group,
    ]
)
@click.version_option(package_name="pilothouse")
def pilothouse() -> None:
    """A control panel and workbench for the Pi coding agent."""
    if recover_interrupted_restore():
        click.echo("Completed a restore that had been interrupted.", err=True)


@pilothouse.command("serve")
@click.option("--host", default=DEFAULT_HOST, show_default=True)
@click.option("--port", default=DEFAULT_PORT, show_default=True, type=click.IntRange(0, 65535))
@click.option("--no-browser", is_flag=True, help="Do not open the first sign-in link.")
def serve_panel(host: str, port: int, no_browser: bool) -> None:
    """Run the panel."""
    set_up_django()
    from panel.server.startup import run_server

    run_server(host, port, open_browser=not no_browser)


@pilothouse.command("login-link")
def print_login_link() -> None:
    """Print a sign-in link that works once."""
    prepare_database()
    from panel.accounts.actions import create_login_link
    from runtime_manager.permissions import COMMAND_LINE_ACTOR

    click.echo(create_login_link(COMMAND_LINE_ACTOR))


@pilothouse.command("import")
@click.argument(
    "paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(path_type=Path)
)
def import_histories(paths: tuple[Path, ...]) -> None:
    """Import Pi's histories from files or folders, which are left as they are."""
    prepare_database()
    from runtime_manager.permissions import COMMAND_LINE_ACTOR
    from workbench.actions.imports import ImportOutcome, import_path

    failed_results = []
    for result in (
        result for path in paths for result in import_path(COMMAND_LINE_ACTOR, path.expanduser())
    ):
        click.echo(str(result))
        failed_results += [result] if result.outcome == ImportOutcome.REJECTED else []
    if len(failed_results) > 1:
        raise InvalidInputError(
            "imports_failed",
            "{cause} Files not imported: {count}.",
            cause=failed_results[0],
            count=len(failed_results),
        )
    if failed_results:
        raise InvalidInputError("import_failed", "{cause}", cause=failed_results[0])


@pilothouse.command("doctor")
@json_option
def check_installation(as_json: bool) -> None:
    """Check the installation, and say how to fix each finding."""
    prepare_database()
    from panel.diagnostics import Level, run_diagnostics

    findings = run_diagnostics()
    problem_count = sum(finding.level is Level.PROBLEM for finding in findings)
    if as_json:
        print_json({"ok": not problem_count, "findings": findings})
    else:
        for finding in findings:
            click.echo(f"{finding.level:8} {finding.subject}: {finding.text}")
    if problem_count:
        raise UnavailableError(
            "diagnostics_failed",
            "Problems found: {count}. Each one says how to fix it.",
            count=problem_count,
        )


def main() -> None:
    os.environ["DJANGO_SETTINGS_MODULE"] = "panel.settings"
    try:
        pilothouse(prog_name="pilothouse")
    except (ApplicationError, OSError) as error:
        sys.exit(f"Error: {' '.join(str(error).split())}")

"""`pilothouse runtime` subcommands."""

import signal

import click

from panel.cli.base import json_option, prepare_database, print_json
from runtime_manager.runtime.versions import DEFAULT_VERSION


@click.group("runtime")
def runtime_group() -> None:
    """Manage the private Pi runtime."""


@runtime_group.command("install")
@click.argument("version", default=DEFAULT_VERSION)
def install_version(version: str) -> None:
    """Install a validated version, check it and switch to it."""
    prepare_database()
    from runtime_manager.permissions import COMMAND_LINE_ACTOR
    from runtime_manager.runtime.actions import install_runtime

    # Cancelling the job sends SIGTERM, which must clean up as Ctrl+C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    version = version.removeprefix("v")
    install_runtime(COMMAND_LINE_ACTOR, version, click.echo)
    click.echo(f"Pi {version} is active.")


@runtime_group.command("status")
@json_option
def print_status(as_json: bool) -> None:
    """Show the active and the previous version."""
    prepare_database()
    from runtime_manager.runtime.status import get_runtime_status

    status = get_runtime_status()
    if as_json:
        print_json(status)
        return
    click.echo(f"Active: {status.active or 'none'}\nPrevious: {status.previous or 'none'}")
    click.echo(f"Validated: {', '.join(status.validated)}\nDisk: {status.disk_bytes >> 20} MB")
    if status.job:
        click.echo(f"Last step: {status.job.title} ({status.job.state}) {status.job.error}".strip())


@runtime_group.command("rollback")
def roll_back_version() -> None:
    """Switch to the previous version, offline."""
    prepare_database()
    from runtime_manager.permissions import COMMAND_LINE_ACTOR
    from runtime_manager.runtime.actions import roll_back_runtime

    click.echo(f"Pi {roll_back_runtime(COMMAND_LINE_ACTOR)} is active.")


@runtime_group.command("uninstall")
def uninstall_all_versions() -> None:
    """Remove Pi and its toolchain, and nothing else."""
    prepare_database()
    from runtime_manager.permissions import COMMAND_LINE_ACTOR
    from runtime_manager.runtime.actions import uninstall_runtime

    uninstall_runtime(COMMAND_LINE_ACTOR)
    click.echo("Pi was removed. Channels, settings, history and projects are kept.")


@runtime_group.command("check-upstream")
def print_upstream_release() -> None:
    """Report a newer release of Pi, without installing it."""
    prepare_database()
    from runtime_manager.runtime.status import check_upstream

    click.echo(check_upstream())

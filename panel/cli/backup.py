"""`pilothouse backup` and `pilothouse restore`."""

import shlex
import sys
from pathlib import Path

import click

from runtime_manager.common.exceptions import ConflictError, InvalidInputError

_FILE_PATH_TYPE = click.Path(dir_okay=False, resolve_path=True, path_type=Path)


def _read_passphrase(confirm: bool) -> str:
    if sys.stdin.isatty():
        return str(click.prompt("Passphrase", hide_input=True, confirmation_prompt=confirm)).strip()
    return sys.stdin.buffer.read(10_000).decode("utf-8-sig", "replace").strip()


@click.command("backup")
@click.argument("file", type=_FILE_PATH_TYPE)
@click.option("--replace", is_flag=True, help="Overwrite FILE.")
def back_up_data(file: Path, replace: bool) -> None:
    """Copy the panel's data into one file. The passphrase is read from standard input."""
    from panel.backup.create import create_backup

    if file.exists() and not replace:
        raise ConflictError(
            "backup_file_exists",
            "{file} exists already. Choose another name, or add --replace.",
            file=file,
        )
    create_backup(file, _read_passphrase(confirm=True))
    click.echo(
        f"Saved {file} ({file.stat().st_size / 2**20:.1f} MB). It needs the passphrase to open."
    )


@click.command("restore")
@click.argument("file", type=_FILE_PATH_TYPE)
@click.option("--replace", is_flag=True, help="Set the data that is there now aside.")
def restore_data(file: Path, replace: bool) -> None:
    """Bring a backup back. The passphrase is read from standard input."""
    from panel.backup.restore import restore_backup
    from panel.server.data_directory import acquire_data_directory_lock
    from runtime_manager.common.config import get_config

    if not file.exists():
        raise InvalidInputError(
            "backup_file_missing", "There is no backup at {file}. Check the path.", file=file
        )
    data_directory = get_config().data_dir
    with acquire_data_directory_lock("Stop it first."):
        result = restore_backup(file, _read_passphrase(confirm=False), replace)
    click.echo(f"Restored into {data_directory}. Start it with `pilothouse serve`.")
    if result.replaced_data_directory:
        click.echo(f"The data that was there is in {result.replaced_data_directory}.")
    for worktree in result.moved_worktrees:
        click.echo(
            f"A worktree has moved. Run: git -C {shlex.quote(str(worktree))} worktree repair"
        )

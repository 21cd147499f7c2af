"""`pilothouse ask`: runs one prompt from a terminal, through the public API."""

import os
import secrets
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING
from unicodedata import category

import click

from panel.cli.base import json_option, prepare_database, print_json
from runtime_manager.common.atomic_files import is_locked
from runtime_manager.common.config import get_config
from runtime_manager.common.exceptions import ApplicationError, InvalidInputError, UnavailableError
from runtime_manager.common.server_address import get_listening_url

if TYPE_CHECKING:
    from pilothouse_client import Approval, Pilothouse
    from pilothouse_client.sessions import Session


@click.command("ask")
@click.argument("text")
@click.option("--project", type=click.Path(), help="The default is the profile's, or this folder.")
@click.option("--profile")
@click.option("--model", metavar="CHANNEL/ID")
@click.option("--mode", type=click.Choice(["read-only", "ask", "auto-edit", "auto"]))
@click.option("--key", help="Go on with the session of this name, or start it.")
@click.option("--value", "values", multiple=True, metavar="NAME=VALUE", help="For command tools.")
@click.option("--spending-limit", default="", metavar="USD", help="Ask before spending more.")
@click.option("--token-limit", default="", metavar="TOKENS", help="Ask before using more.")
@click.option(
    "--attach",
    "attachment_paths",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False),
    help="Send this file with the prompt.",
)
@click.option("--encoding", default="", metavar="NAME", help="Of the attached text files.")
@json_option
def run_prompt(
    text: str,
    project: str | None,
    profile: str | None,
    model: str | None,
    mode: str | None,
    key: str | None,
    values: tuple[str, ...],
    spending_limit: str,
    token_limit: str,
    attachment_paths: tuple[str, ...],
    encoding: str,
    as_json: bool,
) -> None:
    """Run one prompt, and answer its approvals here. Without an answer they are denied."""
    prepare_database()
    from pilothouse_client import PilothouseError

    from workbench.actions.sessions import parse_dollars, parse_tokens

    limits = {
        "spending_limit": parse_dollars(spending_limit),
        "token_limit": parse_tokens(token_limit),
    }
    # Treat termination like Ctrl+C, so that the run, the token and the panel are cleaned up.
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, signal.default_int_handler)
    project_directory = (
        os.path.abspath(os.path.expanduser(project or ".")) if project or not profile else None
    )
    try:
        with _connect_to_panel() as client:
            session = client.session(
                project_directory,
                profile=profile,
                model=model,
                mode=mode or (None if profile else "ask"),
                key=key,
                values={
                    name: value
                    for name, _, value in (assignment.partition("=") for assignment in values)
                },
            )
            # An existing session that `key` selects keeps its settings unless they are patched.
            changes = {**limits, **({"mode": mode, "model": model} if key else {})}
            if any(changes.values()):
                client.request("PATCH", f"/sessions/{session.id}", changes)
            attachment_ids = [_upload_file(session, path, encoding) for path in attachment_paths]
            run = session.send(text, attachments=attachment_ids)
            try:
                for chunk in run.follow(_prompt_for_approval, _prompt_for_dialog):
                    if not as_json:
                        click.echo(_escape_control_characters(chunk), nl=False)
            except KeyboardInterrupt, BrokenPipeError:
                session.stop()
                raise
    except PilothouseError as error:
        raise UnavailableError("api_request_failed", "{cause}", cause=error) from None
    if as_json:
        print_json(
            {"session": session.id, "state": run.state, "text": run.text, "error": run.error}
        )
    else:
        click.echo()
    if run.state != "finished":
        raise UnavailableError(
            "run_not_finished", "The run is {state}. {cause}", state=run.state, cause=run.error
        )


def _upload_file(session: Session, path: str, encoding: str) -> int:
    """Return the attachment's id. If the encoding is uncertain, the user must choose one."""
    from workbench.runs.attachments import MAX_UPLOAD_BYTES

    with open(path, "rb") as file:
        name, content = os.path.basename(path), file.read(MAX_UPLOAD_BYTES + 1)
    upload = session.upload(name, content, encoding)
    if previews := upload["encoding_previews"]:
        encodings_by_option = {
            f"{choice['encoding']}: {' | '.join(choice['preview'].splitlines())}": choice[
                "encoding"
            ]
            for choice in previews
        }
        title = f"The encoding of {name} is uncertain. Which preview reads correctly?"
        if not (response := _prompt_for_dialog(title, list(encodings_by_option))):
            raise InvalidInputError(
                "encoding_uncertain",
                "The encoding of {name} is uncertain. Name it with --encoding.",
                name=name,
            )
        upload = session.upload(name, content, encodings_by_option.get(response, response))
    for warning in upload["warnings"]:
        click.echo(_escape_control_characters(f"{name}: {warning}"), err=True)
    return int(upload["id"])


def _escape_control_characters(text: str) -> str:
    """Escape control characters, which could redraw the approval prompt in the terminal."""
    return "".join(
        ascii(character)[1:-1]
        if category(character) in ("Cc", "Cf") and character not in "\n\t\u200d"
        else character
        for character in text
    )


def _read_line(prompt: str) -> str | None:
    click.echo(f"\n{_escape_control_characters(prompt)} ", err=True, nl=False)
    return line.strip() if (line := sys.stdin.readline()) else None


def _prompt_for_approval(approval: Approval) -> bool | str:
    lines = [f"{approval.tool}: {approval.target}", approval.detail.rstrip(), approval.caution]
    response = (
        _read_line("\n".join([*filter(None, lines), "Allow? [y/N, or a reason to deny]"])) or ""
    )
    return response.lower() in ("y", "yes") or ("" if response.lower() in ("n", "no") else response)


def _prompt_for_dialog(title: str, options: list[str]) -> str | None:
    response = _read_line(
        "\n".join(
            [title, *(f"{number}. {option}" for number, option in enumerate(options, 1)), ">"]
        )
    )
    options_by_number = {str(number): option for number, option in enumerate(options, 1)}
    return options_by_number.get(response or "", response) or None


@contextmanager
def _connect_to_panel() -> Iterator[Pilothouse]:
    """Yield a client with a temporary token. Start a temporary panel if none is running."""
    from pilothouse_client import Pilothouse

    from panel.accounts.grants import Grant
    from panel.accounts.tokens import create_token, revoke_token
    from runtime_manager.permissions import COMMAND_LINE_ACTOR

    with ExitStack() as stack:
        if not is_locked(get_config().panel_lock_path):
            serve_command = [
                sys.executable,
                "-P",
                "-m",
                "panel",
                "serve",
                "--port",
                "0",
                "--no-browser",
            ]
            # Use a new process group, so that the panel survives Ctrl+C and can stop the run.
            panel_process = subprocess.Popen(
                serve_command,
                env=os.environ | {"PILOTHOUSE_LOG_RUNS": "off"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                start_new_session=True,
            )
            stack.callback(panel_process.communicate)
            stack.callback(panel_process.terminate)
            if not (panel_process.stdout and panel_process.stdout.readline()):
                raise UnavailableError(
                    "panel_start_failed", "The panel did not start. Try `pilothouse doctor`."
                )
        name = f"terminal-{secrets.token_hex(3)}"
        # The secret never leaves this process, and `--key` must find the key of an earlier run.
        grant = Grant(all_projects=True)
        token = create_token(COMMAND_LINE_ACTOR, name, ["read", "prompt", "approve"], grant)
        try:
            yield stack.enter_context(Pilothouse(get_listening_url(), token))
        finally:
            with suppress(ApplicationError):
                revoke_token(COMMAND_LINE_ACTOR, name)

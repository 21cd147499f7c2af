"""`pilothouse channel` subcommands."""

from collections.abc import Callable
from typing import Any

import click

from panel.cli.base import json_option, prepare_database, print_json, read_secret_input
from runtime_manager.common.exceptions import InvalidInputError, UnavailableError

API_NAMES = ["openai-completions", "openai-responses", "anthropic-messages", "google-generative-ai"]
MAX_LISTED_MODELS = 5
_PRICE_HELP = "US dollars per million tokens."
_MODEL_OPTIONS = [
    click.option("--context", metavar="TOKENS", help="Such as 200000 or 200k."),
    click.option("--output", metavar="TOKENS", help="The output limit."),
    click.option("--input-price", metavar="USD", help=_PRICE_HELP),
    click.option("--output-price", metavar="USD", help=_PRICE_HELP),
    click.option("--cache-read-price", metavar="USD", help=_PRICE_HELP),
    click.option("--cache-write-price", metavar="USD", help=_PRICE_HELP),
    click.option("--images/--no-images", default=None),
    click.option("--reasoning/--no-reasoning", default=None),
]


def add_model_options[F: Callable[..., Any]](command: F) -> F:
    for option in reversed(_MODEL_OPTIONS):
        command = option(command)
    return command


def _parse_model_options(options: dict[str, object]) -> dict[str, object]:
    from runtime_manager.channels.forms import parse_model_values

    return parse_model_values({name: value for name, value in options.items() if value is not None})


@click.group("channel")
def channel_group() -> None:
    """Manage model channels."""


@channel_group.command("add")
@click.argument("name")
@click.argument("more_models", nargs=-1, metavar="")
@click.option("--provider", default="", metavar="ID", help="See `channel providers`.")
@click.option(
    "--api", type=click.Choice([*API_NAMES, "ollama"]), help="By default, each model's own."
)
@click.option("--base-url", default="", help="By default, the provider's.")
@click.option("--model", "models", multiple=True, metavar="ID...", help="By default, all of them.")
@click.option("--key-env", metavar="VARIABLE", help="Read the key from the panel's environment.")
@click.option("--key-file", type=click.Path(resolve_path=True), help="Read the key from a file.")
@click.option("--header", "headers", multiple=True, metavar="'NAME: VALUE'")
@click.option("--compat", default="", help="A compatibility preset.")
@add_model_options
def add_channel(
    name: str,
    more_models: tuple[str, ...],
    provider: str,
    api: str | None,
    base_url: str,
    models: tuple[str, ...],
    key_env: str | None,
    key_file: str | None,
    headers: tuple[str, ...],
    compat: str,
    **model_options: object,
) -> None:
    """Save a channel. Its key is read from standard input; empty input means no key."""
    prepare_database()
    from runtime_manager.broker.providers import Api
    from runtime_manager.channels.actions import ChannelInput, save_channel
    from runtime_manager.channels.forms import parse_headers, parse_model_ids
    from runtime_manager.channels.overview import get_first_endpoint
    from runtime_manager.channels.presets import get_preset
    from runtime_manager.models import KeySource
    from runtime_manager.permissions import COMMAND_LINE_ACTOR

    if key_env and key_file:
        raise InvalidInputError("conflicting_key_options", "Give either --key-env or --key-file.")
    specs = parse_model_ids(" ".join([*models, *more_models]))
    if provider:
        get_preset(provider)  # Validate `provider` before prompting for the key.
    elif not (base_url and specs):
        raise InvalidInputError(
            "missing_channel_options", "Give --provider, or else --base-url and --model."
        )
    if (values := _parse_model_options(model_options)) and not specs:
        raise InvalidInputError(
            "model_options_without_model",
            "Limits and prices apply to the models named with --model. Name them.",
        )
    key_source = (
        KeySource.ENVIRONMENT if key_env else KeySource.FILE if key_file else KeySource.STORED
    )
    channel_input = ChannelInput(
        name,
        Api(api) if api else None,
        base_url,
        [spec.model_copy(update=values) for spec in specs],
        key_source,
        key_env or key_file or read_secret_input("Key"),
        parse_headers(list(headers)),
        compat,
        provider,
    )
    channel = save_channel(COMMAND_LINE_ACTOR, channel_input)
    click.echo(f"Saved {channel.name}, which sends to {get_first_endpoint(channel)[1]}")
    click.echo("Sessions get it after `pilothouse channel sync`.")


@channel_group.command("set-model")
@click.argument("reference", metavar="CHANNEL/ID")
@add_model_options
def set_model(reference: str, **model_options: object) -> None:
    """Set a model's limits and prices. An empty value returns one to Pi's catalogue."""
    prepare_database()
    from runtime_manager.channels.actions import update_model
    from runtime_manager.permissions import COMMAND_LINE_ACTOR

    if not (values := _parse_model_options(model_options)):
        raise InvalidInputError(
            "missing_model_options", "Give at least one value to set, such as --input-price 3."
        )
    name, _, model_id = reference.partition("/")
    update_model(COMMAND_LINE_ACTOR, name, model_id, values)
    click.echo(f"Saved {reference}. Sessions get it after `pilothouse channel sync`.")


@channel_group.command("providers")
@json_option
def list_providers(as_json: bool) -> None:
    """Show what --provider can be."""
    prepare_database()
    from runtime_manager.channels.presets import list_presets
    from runtime_manager.runtime.state import get_active_runtime

    get_active_runtime()  # Without Pi, the list would silently lack the hosted providers.
    if as_json:
        print_json(list_presets())
        return
    for preset in list_presets():
        click.echo(f"{preset.id:30} {preset.name:30} {preset.base_url}")


@channel_group.command("models")
@json_option
def list_models(as_json: bool) -> None:
    """Show the synced models, with their context and their prices per million tokens."""
    prepare_database()
    from runtime_manager.channels.model_registry import list_model_choices
    from runtime_manager.templatetags.basics import describe_model

    if as_json:
        print_json(list_model_choices())
        return
    for choice in list_model_choices():
        click.echo(f"{choice.reference:50} {describe_model(choice)}")


@channel_group.command("default")
@click.argument("reference", metavar="[CHANNEL/ID]", default="")
def select_default_model(reference: str) -> None:
    """Show or set the model of new sessions."""
    prepare_database()
    from runtime_manager.channels.model_registry import get_default_model, set_default_model
    from runtime_manager.permissions import COMMAND_LINE_ACTOR

    if reference:
        set_default_model(COMMAND_LINE_ACTOR, reference)
    click.echo(get_default_model() or "There is no default model. Add a channel and sync it.")


@channel_group.command("list")
@json_option
def list_channels(as_json: bool) -> None:
    """Show each channel, and whether it is synced and tested."""
    prepare_database()
    from runtime_manager.channels.overview import list_channel_overviews

    channels = list_channel_overviews()
    if as_json:
        print_json(channels)
        return
    for channel in channels:
        test_status = (
            "tested" if channel.tested else "test failed" if channel.trial else "not tested"
        )
        states = f"{'' if channel.synced else 'not '}synced, {test_status}"
        model_ids = " ".join(channel.models[:MAX_LISTED_MODELS])
        if (hidden_count := len(channel.models) - MAX_LISTED_MODELS) > 0:
            model_ids += f" and {hidden_count} more"
        click.echo(f"{channel.name}  {channel.api}  {channel.base_url}  {model_ids}  ({states})")
        if problem := channel.key_problem or (channel.trial and channel.trial.problem):
            click.echo(f"  {problem}")
    if not channels:
        click.echo("There are no channels. Add one with `pilothouse channel add`.")


@channel_group.command("sync")
def sync_all_channels() -> None:
    """Make Pi's copy equal to the saved channels."""
    prepare_database()
    from runtime_manager.channels.sync import sync_channels
    from runtime_manager.permissions import COMMAND_LINE_ACTOR

    click.echo(f"Synced. Models: {sync_channels(COMMAND_LINE_ACTOR)}.")


@channel_group.command("test")
@click.argument("name")
@click.option("--model", default="", help="The first one by default.")
def test_channel(name: str, model: str) -> None:
    """Make a real request through Pi, with a tool call."""
    prepare_database()
    from runtime_manager.channels.actions import get_channel
    from runtime_manager.channels.connection_test import run_connection_test
    from runtime_manager.permissions import COMMAND_LINE_ACTOR

    result = run_connection_test(COMMAND_LINE_ACTOR, get_channel(COMMAND_LINE_ACTOR, name), model)
    if not result.error:
        click.echo(f"{name}/{result.model} answered in {result.seconds:.2f} s: {result.reply!r}")
    if result.problem:
        raise UnavailableError(
            "connection_test_failed", "{name}: {cause}", name=name, cause=result.problem
        )


@channel_group.command("remove")
@click.argument("name")
def delete_channel(name: str) -> None:
    """Remove a channel. Pi keeps it until the next sync."""
    prepare_database()
    from runtime_manager.channels.actions import remove_channel
    from runtime_manager.permissions import COMMAND_LINE_ACTOR

    remove_channel(COMMAND_LINE_ACTOR, name)
    click.echo(f"Removed {name}. Sessions keep it until `pilothouse channel sync`.")


@channel_group.command("rotate-key")
def rotate_key() -> None:
    """Encrypt every stored key with a new encryption key."""
    prepare_database()
    from runtime_manager.channels.credentials import rotate_encryption_key
    from runtime_manager.permissions import COMMAND_LINE_ACTOR

    rotate_encryption_key(COMMAND_LINE_ACTOR)
    click.echo("The encryption key was replaced.")

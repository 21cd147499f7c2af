"""Detection of a local server's loaded context size, and the minimum context check."""

import asyncio

from django.utils.translation import gettext
from yarl import URL

from runtime_manager.broker.providers import MIN_CONTEXT_TOKENS, Model
from runtime_manager.broker.upstream import ProviderConnectionError, ProviderError, request_json
from runtime_manager.channels.addresses import build_model_list_url
from runtime_manager.channels.credentials import resolve_credentials
from runtime_manager.channels.local_servers import SERVER_INFO, identify_server, query_model
from runtime_manager.channels.model_resolution import (
    ServerReport,
    build_provider,
    get_server_report,
)
from runtime_manager.common.config import get_config
from runtime_manager.common.exceptions import ApplicationError, InvalidInputError
from runtime_manager.common.http_client import create_http_client
from runtime_manager.common.records import Json
from runtime_manager.models import ChannelSettings

DETECTION_TIMEOUT_SECONDS = 5


def needs_server_query(channel: ChannelSettings) -> bool:
    """A local server is queried before each prompt, and any other unknown URL only once."""
    if get_server_report(channel).server:
        return True
    return channel.server_report is None and not build_provider(channel).catalogue_id


async def refresh_server_report(channel: ChannelSettings, model: Model) -> None:
    """Sets `channel.server_report` without saving it. Raises if the server is down."""
    report = get_server_report(channel)
    credentials = await asyncio.to_thread(resolve_credentials, channel)

    async def send_query(url: URL, body: Json | None) -> Json:
        # Loading a model can take as long as a reply.
        timeout = get_config().provider_timeout_seconds if server else DETECTION_TIMEOUT_SECONDS
        async with create_http_client(timeout) as client:
            try:
                return await request_json(client, model.api, credentials, url, body)
            except ProviderError as error:
                if isinstance(error, ProviderConnectionError) or error.failure.is_outage:
                    raise
                return {}

    server = report.server
    try:
        list_url = build_model_list_url(model.base_url, model.api)
        if server := server or identify_server(await send_query(list_url, None)):
            loaded_model = await query_model(server, send_query, model.base_url, model.id)
            report = ServerReport(server=server, models=report.models | {model.id: loaded_model})
    except ApplicationError as error:
        if server or (isinstance(error, ProviderConnectionError) and error.failure.is_outage):
            raise
        return  # The chat request reports the failure, and the next prompt retries.
    channel.server_report = report.model_dump(mode="json")


def check_context(channel: ChannelSettings, model: Model) -> None:
    if model.context_window >= MIN_CONTEXT_TOKENS:
        return
    report = get_server_report(channel)
    loaded_model = report.models.get(model.id)
    if report.server and loaded_model and loaded_model.context == model.context_window:
        advice = gettext(SERVER_INFO[report.server].context_setting)
    else:
        advice = gettext("Raise the model's context in its channel, or choose another model.")
    raise build_small_context_error(model.id, model.context_window, advice)


def build_small_context_error(model_id: str, context_tokens: int, advice: str) -> InvalidInputError:
    return InvalidInputError(
        "context_too_small",
        "{model_id} has a context of {context_tokens:,} tokens, and Pi's prompt and reserve need "
        "{min_tokens:,}. Work on files needs 32,768 or more. {advice}",
        model_id=model_id,
        context_tokens=context_tokens,
        min_tokens=MIN_CONTEXT_TOKENS,
        advice=advice,
    )

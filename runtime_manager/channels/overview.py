"""Channel summaries with sync and test status, for the page, the command line and the API."""

from dataclasses import dataclass

from runtime_manager.broker.providers import Api
from runtime_manager.channels.addresses import build_request_url
from runtime_manager.channels.connection_test import Trial, get_current_test_result
from runtime_manager.channels.credentials import resolve_credentials
from runtime_manager.channels.model_resolution import build_provider
from runtime_manager.channels.sync import get_unsynced_changes
from runtime_manager.common.exceptions import ApplicationError
from runtime_manager.models import ModelChannel


@dataclass(frozen=True)
class ChannelOverview:
    """It holds no secret."""

    name: str
    provider: str
    api: Api
    base_url: str
    request_url: str
    models: list[str]
    key_source: str
    key_problem: str
    synced: bool
    tested: bool
    trial: Trial | None


def list_channel_overviews() -> list[ChannelOverview]:
    unsynced_changes = get_unsynced_changes()
    return [
        _build_overview(channel, channel.name not in unsynced_changes)
        for channel in ModelChannel.objects.all()
    ]


def _build_overview(channel: ModelChannel, synced: bool) -> ChannelOverview:
    provider, test_result, key_error = build_provider(channel), get_current_test_result(channel), ""
    try:
        resolve_credentials(channel)
    except ApplicationError as error:
        key_error = str(error)
    api, url = get_first_endpoint(channel)
    return ChannelOverview(
        channel.name,
        provider.catalogue_id or channel.provider,
        api,
        channel.base_url,
        url,
        list(provider.models_by_id),
        channel.key_source,
        key_error,
        synced,
        tested=test_result is not None and not test_result.problem,
        trial=test_result,
    )


def get_first_endpoint(channel: ModelChannel) -> tuple[Api, str]:
    """The protocol and the request URL of the channel's first model."""
    model = next(iter(build_provider(channel).models), None)
    api = Api(channel.api or (model.api if model else Api.OPENAI_COMPLETIONS))
    return api, build_request_url(model.base_url if model else channel.base_url, api)

"""Connection tests, which use the same path as a session: Pi, the relay and the broker."""

import asyncio
import secrets
import time
from datetime import datetime

from django.utils import timezone
from django.utils.crypto import salted_hmac
from django.utils.translation import gettext
from pydantic import BaseModel

from runtime_manager.channels.context_check import (
    check_context,
    needs_server_query,
    refresh_server_report,
)
from runtime_manager.channels.model_resolution import build_provider
from runtime_manager.channels.sync import get_synced_settings
from runtime_manager.common.config import get_config
from runtime_manager.common.exceptions import ApplicationError, InvalidInputError
from runtime_manager.common.records import get_content_text, split_think_tags
from runtime_manager.models import ModelChannel
from runtime_manager.permissions import Actor, Permission, require_permission
from runtime_manager.pi.probe import create_probe_directory, start_probe
from runtime_manager.runtime.state import get_active_runtime

TEST_PROMPT = "Use the read tool to read the file check.txt, then tell me the word in it."
TIMEOUT_MARGIN_SECONDS = 30
MAX_REPLY_LENGTH = 500


class Trial(BaseModel):
    model: str
    at: datetime
    settings: str
    """A digest of the tested settings. The result is stale once they change."""
    error: str = ""
    reply: str = ""
    seconds: float = 0
    used_tool: bool = False

    @property
    def problem(self) -> str:
        if self.error or self.used_tool:
            return self.error
        return gettext(
            "The model answered but called no tool, so it can chat and cannot work on files."
        )


def _compute_settings_digest(channel: ModelChannel) -> str:
    # An HMAC, because a plain hash would allow offline key guessing from a database copy.
    digest = salted_hmac("channel-trial", repr(get_synced_settings(channel)), algorithm="sha256")
    return digest.hexdigest()[:16]


def get_current_test_result(channel: ModelChannel) -> Trial | None:
    result = Trial.model_validate(channel.last_test) if channel.last_test else None
    return result if result and result.settings == _compute_settings_digest(channel) else None


def run_connection_test(actor: Actor, channel: ModelChannel, model: str = "") -> Trial:
    """Test the saved channel, whether or not it is synced, and store the result."""
    require_permission(actor, Permission.ADMIN)
    model_ids = list(build_provider(channel).models_by_id)
    if not model_ids:
        get_active_runtime()  # Raises if Pi, which supplies the catalogue, is not installed.
    if not model_ids or (model and model not in model_ids):
        raise InvalidInputError(
            "unknown_model",
            "{channel_name} has no model {model_id}. It has: {choices}.",
            channel_name=channel.name,
            model_id=model,
            choices=", ".join(model_ids[:10]),
        )
    result = Trial(
        model=model or model_ids[0], at=timezone.now(), settings=_compute_settings_digest(channel)
    )
    asyncio.run(_run_test_prompt(channel, result))
    ModelChannel.objects.filter(pk=channel.pk).update(last_test=result.model_dump(mode="json"))
    return result


async def _run_test_prompt(channel: ModelChannel, result: Trial) -> None:
    try:
        if needs_server_query(channel):
            await refresh_server_report(channel, build_provider(channel).models_by_id[result.model])
        provider = build_provider(channel)
        check_context(channel, provider.models_by_id[result.model])
    except ApplicationError as error:
        result.error = str(error)
        return
    with create_probe_directory() as directory:
        async with start_probe(get_active_runtime(), [provider], directory) as probe:
            word = f"harbour-{secrets.token_hex(2)}"
            await asyncio.to_thread((probe.project_directory / "check.txt").write_text, word)
            await probe.agent.set_model(provider, result.model)
            # Two requests, plus a margin so that the broker reports its own timeout first.
            timeout_seconds = 2 * get_config().provider_timeout_seconds + TIMEOUT_MARGIN_SECONDS
            start_time = time.monotonic()
            try:
                messages = await asyncio.wait_for(probe.run_prompt(TEST_PROMPT), timeout_seconds)
            except TimeoutError:
                result.error = gettext(
                    "The model did not finish in {seconds:g} seconds. Try another."
                ).format(seconds=timeout_seconds)
                return
            result.seconds = time.monotonic() - start_time
    last_message = messages[-1]
    result.reply = split_think_tags(get_content_text(last_message.get("content")))[1][
        :MAX_REPLY_LENGTH
    ]
    result.used_tool = any(message["role"] == "toolResult" for message in messages)
    if last_message.get("stopReason") == "error":
        result.error = probe.agent.diagnose_error(last_message.get("errorMessage", "")).message

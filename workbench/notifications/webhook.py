"""Sends webhook notifications. A request contains a link, and no session content."""

import asyncio
import logging
from enum import StrEnum
from uuid import UUID

import aiohttp
from django.utils.translation import gettext_lazy
from yarl import URL

from runtime_manager.broker.errors import diagnose_exception
from runtime_manager.common.exceptions import ApplicationError, InvalidInputError, UnavailableError
from runtime_manager.common.http_client import create_http_client, get_proxy_url
from runtime_manager.common.server_address import get_panel_url
from runtime_manager.permissions import SYSTEM_ACTOR
from runtime_manager.secrets.store import get_secret, set_secret
from workbench.executors import run_in_database_thread
from workbench.models import Preferences

logger = logging.getLogger(__name__)

# The URL is stored as a secret, because an ntfy topic's URL is its credential.
URL_SECRET_NAME = "webhook"
MAX_ATTEMPTS = 3
RETRY_DELAY_SECONDS = 5
REQUEST_TIMEOUT_SECONDS = 10


class WebhookEvent(StrEnum):
    NEEDS_YOU = "needs-you"
    FINISHED = "finished"


_EVENT_MESSAGES = {
    WebhookEvent.NEEDS_YOU: gettext_lazy("A session needs you."),
    WebhookEvent.FINISHED: gettext_lazy("A run has finished."),
}


def get_webhook_host() -> str:
    return URL(get_secret(URL_SECRET_NAME)).host or ""


def set_webhook(raw_url: str, style: str) -> None:
    """Validate and save the webhook. A blank `raw_url` leaves the saved URL unchanged."""
    webhook_url = raw_url.strip() or get_secret(URL_SECRET_NAME)
    try:
        url = URL(webhook_url)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise InvalidInputError(
            "webhook_url_invalid", "Enter the webhook's whole address, starting with https://."
        )
    if style not in Preferences.WebhookStyle.values:
        raise InvalidInputError("webhook_style_invalid", "Choose the ntfy or the JSON style.")
    set_secret(SYSTEM_ACTOR, URL_SECRET_NAME, webhook_url)
    Preferences.objects.update_or_create(pk=1, defaults={"webhook_style": style})


def remove_webhook() -> None:
    set_secret(SYSTEM_ACTOR, URL_SECRET_NAME, "")


def send_test_webhook() -> None:
    asyncio.run(_post_event(*_load_settings(), WebhookEvent.NEEDS_YOU, None))


async def send_webhook(event: WebhookEvent, session_id: UUID | None) -> None:
    webhook_url, style = await run_in_database_thread(_load_settings)
    for attempt in range(MAX_ATTEMPTS if webhook_url else 0):
        await asyncio.sleep(RETRY_DELAY_SECONDS * attempt)
        try:
            return await _post_event(webhook_url, style, event, session_id)
        except ApplicationError as error:
            logger.warning("%s", error)
    return None


def _load_settings() -> tuple[str, str]:
    webhook_url = get_secret(URL_SECRET_NAME)
    return webhook_url, Preferences.load().webhook_style if webhook_url else ""


async def _post_event(
    webhook_url: str, style: str, event: WebhookEvent, session_id: UUID | None
) -> None:
    url, text = URL(webhook_url), str(_EVENT_MESSAGES[event])
    page = f"sessions/{session_id}" if event == WebhookEvent.FINISHED else "needs-you"
    link = f"{get_panel_url()}/{page}/"
    is_json = style == Preferences.WebhookStyle.JSON
    body = {"event": event, "session": session_id and str(session_id), "url": link}
    try:
        async with (
            create_http_client(REQUEST_TIMEOUT_SECONDS) as client,
            client.post(
                url,
                json=body | {"text": f"{text} {link}"} if is_json else None,
                data=None if is_json else text,
                headers={} if is_json else {"Title": "Pilothouse", "Click": link},
                proxy=get_proxy_url(url),
                allow_redirects=False,
            ) as response,
        ):
            if response.status >= 300:
                raise UnavailableError(
                    "webhook_rejected",
                    "The webhook answered {status}. Check its address.",
                    status=response.status,
                )
    except ValueError:  # Its message may contain the secret URL.
        raise InvalidInputError(
            "webhook_url_unusable", "The webhook's address cannot be used. Enter it again."
        ) from None
    except (aiohttp.ClientError, OSError) as error:
        cause = diagnose_exception(error, url).message.split(". ")[0]
        raise UnavailableError(
            "webhook_failed", "The webhook failed: {cause}. Check its address.", cause=cause
        ) from None

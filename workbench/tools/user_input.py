"""The one wait for a user's answer, to an approval or to a dialog."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Protocol

from django.utils import timezone

from workbench.executors import run_in_database_thread
from workbench.models import Approval, Dialog
from workbench.notifications.webhook import WebhookEvent
from workbench.runs.approvals import build_approval_card, record_decision
from workbench.runs.dialogs import build_dialog_card, close_dialog, open_dialog
from workbench.transcript.event_log import SessionEventLog
from workbench.transcript.items import ApprovalCard, DialogCard

MAX_OPEN_DIALOGS = 8


class SessionNotifier(Protocol):
    event_log: SessionEventLog

    async def refresh_state(self) -> None: ...

    def schedule_refresh(self) -> None: ...

    def schedule_webhook(self, event: WebhookEvent) -> None: ...


class UserInputWaiter:
    """Serves one run."""

    def __init__(self, notifier: SessionNotifier, on_change: Callable[[], None]) -> None:
        """`on_change` is called when a wait starts or ends."""
        self._notifier, self._on_change = notifier, on_change
        self._answered_events: dict[str, asyncio.Event] = {}
        """By card key."""
        self._dialog_count = 0
        self._is_closed = False

    @property
    def is_waiting(self) -> bool:
        return bool(self._answered_events)

    def notify_answered(self, card_key: str) -> None:
        if answered := self._answered_events.get(card_key):
            answered.set()

    def close(self) -> None:
        """End every current and future wait without an answer."""
        self._is_closed = True
        for answered in self._answered_events.values():
            answered.set()

    async def _wait_for_answer(
        self,
        request: Approval | Dialog,
        card: ApprovalCard | DialogCard,
        timeout_seconds: float | None = None,
    ) -> None:
        """Shows `card` meanwhile. Afterwards `request` is current, and may still be pending."""
        answered = self._answered_events[card.key] = asyncio.Event()
        self._on_change()
        self._notifier.event_log.put_item(card)
        try:
            await self._notifier.refresh_state()
            # The answer may have been stored before `answered` was registered.
            await run_in_database_thread(request.refresh_from_db)
            if request.state == request.State.PENDING and not self._is_closed:
                self._notifier.schedule_webhook(WebhookEvent.NEEDS_YOU)
                with suppress(TimeoutError):
                    await asyncio.wait_for(answered.wait(), timeout_seconds)
                await run_in_database_thread(request.refresh_from_db)
        finally:
            del self._answered_events[card.key]
            self._on_change()
            self._notifier.event_log.remove_item(card.key)

    async def ask_dialog(self, dialog: Dialog, timeout_seconds: float | None = None) -> str | None:
        """Stores `dialog`, and returns its answer. None if it was cancelled or has expired."""
        if self._is_closed or self._dialog_count >= MAX_OPEN_DIALOGS:
            return None
        if timeout_seconds:
            dialog.expires_at = timezone.now() + timedelta(seconds=timeout_seconds)
        self._dialog_count += 1
        try:
            await run_in_database_thread(open_dialog, dialog)
            await self._wait_for_answer(dialog, build_dialog_card(dialog), timeout_seconds)
        finally:
            self._dialog_count -= 1
            if dialog.pk:
                state = Dialog.State.CANCELLED if self._is_closed else Dialog.State.EXPIRED
                await run_in_database_thread(close_dialog, dialog, state)
                self._notifier.schedule_refresh()
        return dialog.answer if dialog.state == Dialog.State.ANSWERED else None

    async def ask_approval(self, approval: Approval) -> None:
        """`approval` is stored and pending. Afterwards it is decided or cancelled."""
        try:
            await self._wait_for_answer(approval, build_approval_card(approval))
        finally:
            if approval.state == Approval.State.PENDING:
                await run_in_database_thread(record_decision, approval, Approval.State.CANCELLED)
            self._notifier.schedule_refresh()

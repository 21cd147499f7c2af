"""Bounds the time that a run waits for a failing provider, and shows the countdown."""

import asyncio
import time
from collections.abc import Callable

from django.utils.translation import gettext

from runtime_manager.broker.errors import Failure, RetryPolicy
from runtime_manager.common.config import get_config
from runtime_manager.pi.launch import DEFAULT_MAX_RETRIES


class RetryBudget:
    """One budget covers Pi's retries, the broker's and the queries to a local server."""

    def __init__(self, set_activity: Callable[[str, float | None], None]) -> None:
        self.waiting_for: Failure | None = None
        """The failure whose delay is running."""
        self._set_activity = set_activity
        self._retry_count = 0
        self._total_delay = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def reserve_delay(self, failure: Failure, seconds: float) -> bool:
        """Returns whether the request may be repeated after `seconds`, and if so counts down."""
        is_within_deadline = self._total_delay + seconds <= get_config().provider_retry_seconds
        if failure.retry is RetryPolicy.NEVER or not (failure.is_outage and is_within_deadline):
            return False
        self._start_countdown(failure, seconds)
        return True

    def reserve_pi_retry(self, failure: Failure, attempt: int, seconds: float) -> bool:
        """Pi always gets its default number of retries, so that it recovers as it would alone."""
        if attempt > DEFAULT_MAX_RETRIES or failure.retry is RetryPolicy.NEVER:
            return self.reserve_delay(failure, seconds)
        self._start_countdown(failure, seconds)
        return True

    def reset(self) -> None:
        """Call it when a request has succeeded, and when the run ends."""
        self._retry_count, self._total_delay = 0, 0
        if self.waiting_for:
            self._end_countdown()

    def _start_countdown(self, failure: Failure, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._retry_count += 1
        self._total_delay += seconds
        self.waiting_for = failure
        template = gettext("Attempt {attempt} failed. {cause}")
        activity = template.format(attempt=self._retry_count, cause=failure.message)
        self._set_activity(activity, time.time() + seconds)
        self._timer = asyncio.get_running_loop().call_later(seconds, self._end_countdown)

    def _end_countdown(self) -> None:
        if self._timer:
            self._timer.cancel()
        self.waiting_for = None
        self._set_activity("", None)

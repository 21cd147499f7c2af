"""Saves a run's partial reply periodically, and detects a run that has silently ended."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from django.db import OperationalError
from django.utils.translation import gettext

from runtime_manager.common.exceptions import ApplicationError
from workbench.executors import run_in_database_thread
from workbench.models import Run
from workbench.runs.lifecycle import save_partial_reply
from workbench.supervisor.session_publisher import SessionPublisher
from workbench.transcript.items import Item
from workbench.transcript.record_translator import RecordTranslator
from workbench.workers.worker import Worker

# A crash loses at most this much of a reply.
SAVE_INTERVAL_SECONDS = 0.7
SILENCE_THRESHOLD_SECONDS = 10
RPC_TIMEOUT_SECONDS = 30


class RunWatchdog:
    def __init__(
        self,
        run: Run,
        publisher: SessionPublisher,
        translator: RecordTranslator,
        settled: asyncio.Event,
    ) -> None:
        self.is_prompt_accepted = False
        """False during an extension's command, when Pi is idle although the run is not over."""
        self._run, self._publisher, self._translator = run, publisher, translator
        self._settled = settled
        self._saved_items: list[Item] = []
        self._last_activity_at = time.monotonic()
        self._is_silence_shown = False

    def record_activity(self) -> None:
        self._last_activity_at = time.monotonic()
        if self._is_silence_shown:
            self._is_silence_shown = False
            self._publisher.set_activity("")

    async def watch(self, worker: Worker, is_waiting: Callable[[], bool]) -> None:
        """Runs until it is cancelled, or has killed an unresponsive Pi."""
        self.record_activity()
        pi = worker.pi
        while True:
            await asyncio.sleep(SAVE_INTERVAL_SECONDS)
            await self._save_partial_reply()
            if await worker.history.detect_change():
                await worker.history.restore_if_detached(pi)
            if is_waiting():
                self._last_activity_at = time.monotonic()
            silence_seconds = time.monotonic() - self._last_activity_at
            if silence_seconds <= SILENCE_THRESHOLD_SECONDS:
                continue
            self._is_silence_shown = True
            template = gettext("Nothing from the model for {seconds:.0f} s")
            self._publisher.set_activity(template.format(seconds=silence_seconds))
            try:
                state = await asyncio.wait_for(pi.call("get_state"), RPC_TIMEOUT_SECONDS)
            except TimeoutError, ApplicationError:
                pi.kill()
                return
            is_idle = not (state.get("isStreaming") or state.get("isCompacting"))
            if self.is_prompt_accepted and is_idle:
                self._settled.set()

    async def _save_partial_reply(self) -> None:
        if (items := self._translator.get_unsaved_items()) != self._saved_items:
            with suppress(OperationalError):  # A full disk must not end the watch.
                await run_in_database_thread(save_partial_reply, self._run, items)
                self._saved_items = items

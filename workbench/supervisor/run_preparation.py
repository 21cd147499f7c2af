"""Gets a run a worker that has the session's current configuration and model."""

import asyncio
import logging

from django.db import OperationalError
from django.utils.translation import gettext

from runtime_manager.broker.upstream import ProviderError
from runtime_manager.channels.context_check import check_context, refresh_server_report
from runtime_manager.channels.model_registry import save_server_report
from runtime_manager.common.exceptions import ApplicationError
from workbench.executors import run_in_database_thread, run_in_worker_thread
from workbench.history.branches import is_rewind_unused, rewind_before, switch_branch
from workbench.history.pagination import build_prompt_item
from workbench.models import Prompt
from workbench.supervisor.retries import RetryBudget
from workbench.supervisor.run_input import RunInput, load_run_input
from workbench.supervisor.session_publisher import SessionPublisher
from workbench.workers.backend import WorkerEventHandler
from workbench.workers.pool import WorkerPool
from workbench.workers.worker import Worker

logger = logging.getLogger(__name__)

RUNTIME_POLL_INTERVAL_SECONDS = 0.1
SERVER_POLL_INTERVAL_SECONDS = 3


class RunPreparation:
    def __init__(
        self, prompt: Prompt, publisher: SessionPublisher, pool: WorkerPool, retries: RetryBudget
    ) -> None:
        self.worker: Worker | None = None
        """Set once it is acquired, so that a cancelled or failed run can release it."""
        self.channel_name = ""
        self._prompt, self._publisher, self._retries = prompt, publisher, retries
        self._pool = pool

    async def prepare(self, handler: WorkerEventHandler) -> RunInput:
        prompt, publisher, pool = self._prompt, self._publisher, self._pool
        await pool.close_if_detached(prompt.session_id)
        run_input = await self._wait_for_input()
        self.channel_name = run_input.config.selected_model.provider.name
        if prompt.kind != Prompt.Kind.COMMAND:
            run_input = await self._check_model_context(run_input)
        config = run_input.config
        # A worker would append to a damaged line, and no later Pi could read past it.
        if prompt.replaces or run_input.is_history_damaged:
            await pool.close_worker(config.session_id)
        if prompt.replaces:
            await run_in_worker_thread(rewind_before, publisher.session, prompt.replaces)
            await publisher.reset_event_log()
            publisher.event_log.put_item(build_prompt_item(prompt))

        def report_wait() -> None:
            self._report_wait(gettext("Waiting for a worker: all of them are busy"))

        self.worker = await pool.acquire(config, handler, report_wait)
        if not self.worker.agent:
            self._report_wait(gettext("Starting Pi"))
        agent = await self.worker.wait_until_ready()
        agent.broker.reserve_delay, agent.broker.failure = self._retries.reserve_delay, None
        await agent.set_model(config.selected_model.provider, config.selected_model.model.id)
        if config.selected_model.model.reasoning:
            await agent.set_thinking_level(config.thinking_level)
        return run_input

    async def revert_unused_rewind(self) -> bool:
        """Return to the previous branch if an edit added no message. Returns whether it did.

        A branch without a message has no arrows, so nothing else would lead back from it.
        """
        session, run = self._publisher.session, self._prompt.run
        if not (run and self._prompt.replaces):
            return False
        try:
            if not await run_in_worker_thread(is_rewind_unused, session, run.first_seq):
                return False
            await self._pool.close_worker(session.pk)
            await run_in_worker_thread(switch_branch, session, run.first_seq)
        except (OSError, OperationalError, ApplicationError) as error:
            logger.warning("Failed to restore the branch of run %s: %s", run.pk, error)
            return False
        return True

    def _report_wait(self, activity: str) -> None:
        """Without a wait, the state is first refreshed when the run is marked as running."""
        if self._publisher.event_log.state.activity != activity:
            self._publisher.set_activity(activity)
            self._publisher.schedule_refresh()

    async def _wait_for_input(self) -> RunInput:
        while True:
            has_worker = self._prompt.session_id in self._pool.workers
            if run_input := await run_in_database_thread(load_run_input, self._prompt, has_worker):
                return run_input
            self._report_wait(gettext("Waiting for work on the runtime to finish"))
            await asyncio.sleep(RUNTIME_POLL_INTERVAL_SECONDS)

    async def _check_model_context(self, run_input: RunInput) -> RunInput:
        """Returns a new input if a local server has changed the model's context."""
        selected = run_input.config.selected_model
        if not (channel := selected.channel):
            return run_input
        previous_report = channel.server_report
        while run_input.needs_server_query:
            self._report_wait(gettext("Waiting for the model's server"))
            try:
                await refresh_server_report(channel, selected.model)
                break
            except ProviderError as error:
                if not self._retries.reserve_delay(error.failure, SERVER_POLL_INTERVAL_SECONDS):
                    raise
                await asyncio.sleep(SERVER_POLL_INTERVAL_SECONDS)
        if channel.server_report != previous_report:
            await run_in_database_thread(save_server_report, channel)
            run_input = await self._wait_for_input()
        check_context(channel, run_input.config.selected_model.model)
        return run_input

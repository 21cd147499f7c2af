"""Executes one run: sends Pi the prompt, follows its records, and persists the end."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from django.db import OperationalError
from django.utils.translation import gettext

from runtime_manager.broker.errors import Failure
from runtime_manager.broker.upstream import ProviderError
from runtime_manager.common.exceptions import ApplicationError, RunAbortedError
from runtime_manager.common.records import Json, get_object_field, get_string_field
from runtime_manager.pi.agent import Agent
from runtime_manager.pi.requests import QuestionRequest
from runtime_manager.pi.rpc import PiExitedError
from workbench.checkpoints.recorder import CheckpointRecorder
from workbench.executors import run_in_database_thread
from workbench.history.pagination import build_prompt_item
from workbench.models import Prompt, Run
from workbench.notifications.webhook import WebhookEvent
from workbench.runs import lifecycle
from workbench.runs.background_commands import take_model_notice
from workbench.supervisor.retries import RetryBudget
from workbench.supervisor.run_input import RunInput
from workbench.supervisor.run_preparation import RunPreparation
from workbench.supervisor.run_watchdog import RunWatchdog
from workbench.supervisor.session_publisher import SessionPublisher
from workbench.supervisor.spending_limit import LimitEnforcer
from workbench.tools.context import RunContext
from workbench.tools.dispatcher import ToolDispatcher
from workbench.tools.network_approvals import NetworkApprovals
from workbench.tools.questions import ask_question
from workbench.tools.user_input import UserInputWaiter
from workbench.transcript.items import CallState, Item, Notice, Tone, ToolCall
from workbench.transcript.pi_messages import find_partial_reply
from workbench.transcript.record_translator import RecordTranslator
from workbench.workers.backend import WorkerEventHandler
from workbench.workers.model_environment import ModelEnvironment, reload_model_environment
from workbench.workers.pool import WorkerPool
from workbench.workers.worker import Worker

logger = logging.getLogger(__name__)

ABORT_TIMEOUT_SECONDS = 2
ABORT_INTERVAL_SECONDS = 0.05
# An extension's command may start a turn of its own within this time.
EXTENSION_TURN_DELAY_SECONDS = 0.05
SAVE_RETRY_DELAY_SECONDS = 2


class RunExecutor:
    def __init__(
        self,
        prompt: Prompt,
        publisher: SessionPublisher,
        pool: WorkerPool,
        handler: WorkerEventHandler,
        network_approvals: NetworkApprovals,
    ) -> None:
        assert prompt.run
        self.user_input = UserInputWaiter(publisher, self._report_user_wait)
        self.dispatcher: ToolDispatcher | None = None
        """Set once the worker is ready."""
        self.environment: ModelEnvironment
        """Set before `dispatcher`."""
        self.run, self._prompt, self._publisher, self._pool = prompt.run, prompt, publisher, pool
        self._network_approvals = network_approvals
        self._translator = RecordTranslator(publisher.event_log)
        self._retries = RetryBudget(publisher.set_activity)
        self._settled = asyncio.Event()
        self._watchdog = RunWatchdog(self.run, publisher, self._translator, self._settled)
        self._stop_reason: tuple[Run.State, str] | None = None
        self._failure: Failure | None = None
        """Why the latest request to the model failed."""
        self._was_delivered = False
        """Whether the prompt has been written to Pi."""
        self._abort_task: asyncio.Task[None] | None = None
        self._prompt_item = build_prompt_item(prompt)
        if isinstance(item := self._prompt_item, ToolCall):
            self._prompt_item = replace(item, state=CallState.RUNNING, started=time.time())
        publisher.event_log.put_item(self._prompt_item)
        self._preparation = RunPreparation(prompt, publisher, pool, self._retries)
        self._prepare_task = asyncio.create_task(self._preparation.prepare(handler))
        self.task = asyncio.create_task(self._execute_run())

    @property
    def _worker(self) -> Worker:
        assert self._preparation.worker
        return self._preparation.worker

    @property
    def _agent(self) -> Agent:
        assert self._worker.agent
        return self._worker.agent

    def stop(self, state: Run.State = Run.State.STOPPED, reason: str = "") -> None:
        if self._stop_reason or self._settled.is_set():
            return
        failure = self._retries.waiting_for
        self._stop_reason = (state, reason or (failure.message if failure else ""))
        self._prepare_task.cancel()
        self.user_input.close()
        if self.dispatcher:
            self.dispatcher.context.is_stopped = True
            self.dispatcher.cancel_requests()
            self._abort_task = asyncio.create_task(self._abort_pi())

    async def handle_record(self, record: Json) -> None:
        assert self.dispatcher
        self._watchdog.record_activity()
        record_type, message = record.get("type"), get_object_field(record, "message")
        if record_type == "message_end" and message.get("role") == "user":
            self._publisher.event_log.remove_item(self._prompt_item.key)
        self._translator.translate(record)
        match record_type:
            case "turn_end" if not self._stop_reason:
                if not await self._worker.history.check_detached():
                    self._translator.end_turn()
                    await self._publisher.reconcile_event_log(self._translator.notices)
                else:
                    self._translator.end_turn(is_persisted=False)
                self._publisher.schedule_refresh()
            case "tool_execution_end":
                call_id = get_string_field(record, "toolCallId")
                self.dispatcher.record_delegated_outcome(call_id, bool(record.get("isError")))
            case "message_end" if message.get("role") == "assistant":
                self._record_reply(message)
            case "auto_retry_start" | "summarization_retry_scheduled":
                await self._handle_retry(record)
            case "compaction_start":
                self._publisher.set_activity(gettext("Compacting the context"))
            case "compaction_end":
                self._publisher.set_activity("")
                if error_message := get_string_field(record, "errorMessage"):
                    self._report_compaction_failure(error_message)
            case "agent_settled":
                self._settled.set()

    async def prepare_next_step(self, will_call_model: bool) -> None:
        """Pi waits for this between two turns. It enforces limits and passes steering messages."""
        if self._worker.history.is_detached:
            await self._worker.history.restore_if_detached(self._agent.pi)
        if will_call_model and not await self._enforce_limits():
            raise RunAbortedError
        if will_call_model or self._publisher.event_log.state.queue:
            self.environment = await run_in_database_thread(
                reload_model_environment, self._prompt, self._worker.config
            )
        if self._stop_reason or not self._publisher.event_log.state.queue:
            return
        if not will_call_model and await self._limits.find_reached_limit():
            return  # The queued messages start the next run, which asks for a new limit.
        for arguments in await run_in_database_thread(lifecycle.take_steering_messages, self.run):
            await self._agent.pi.call("steer", **arguments)
        self._publisher.schedule_refresh()

    async def ask_question(self, request: QuestionRequest) -> Json:
        assert self.dispatcher
        return await ask_question(request, self._prompt, self.dispatcher.context)

    def _report_user_wait(self) -> None:
        if worker := self._preparation.worker:
            self._pool.set_waiting_for_user(worker, self.user_input.is_waiting)

    def _record_reply(self, message: Json) -> None:
        self._failure = None
        if message.get("stopReason") == "error":
            self._failure = self._agent.diagnose_error(get_string_field(message, "errorMessage"))
        else:
            self._retries.reset()

    async def _handle_retry(self, record: Json) -> None:
        failure = self._agent.diagnose_error(get_string_field(record, "errorMessage"))
        if not self._retries.reserve_pi_retry(failure, record["attempt"], record["delayMs"] / 1000):
            self._agent.pi.send({"type": "abort_retry"})
        await self._publisher.reconcile_event_log(self._translator.notices)

    def _report_compaction_failure(self, error_message: str) -> None:
        cause = self._agent.diagnose_error(error_message).message
        notice = Notice(f"c{self.run.pk}", gettext("Not compacted"), cause, Tone.WARNING)
        self._translator.add_notice(notice)

    async def _enforce_limits(self) -> bool:
        """Returns whether the run may call the model, and stops it otherwise."""
        if limit := await self._limits.enforce_limits():
            self.stop(reason=limit.stop_reason)
        return limit is None

    async def _execute_run(self) -> None:
        state, error_message, channel_name = Run.State.FAILED, "", ""
        try:
            await asyncio.wait([self._prepare_task])
            if not self._stop_reason:
                await self._execute_prompt(self._prepare_task.result())
            if self._failure:
                raise ProviderError(self._failure)
            state = Run.State.FINISHED
        except PiExitedError as error:
            logger.warning("%s", error)
            state = Run.State.INTERRUPTED
            error_message = gettext("The worker ended during this run. Nothing was sent again.")
        except ProviderError as error:
            error_message, channel_name = str(error), self._preparation.channel_name
        except ApplicationError as error:
            error_message = str(error)
        except Exception as error:
            logger.exception("Run %s failed", self.run.pk)
            template = gettext("The panel failed ({cause}). Its log has the details.")
            error_message = template.format(cause=error)
        if self._stop_reason:
            (state, error_message), channel_name = self._stop_reason, ""
        await self._finish(state, error_message, channel_name)

    async def _execute_prompt(self, run_input: RunInput) -> None:
        assert self._preparation.worker
        config, pi = run_input.config, self._agent.pi
        is_command = self._prompt.kind == Prompt.Kind.COMMAND
        self._limits = LimitEnforcer(
            self._publisher, self.user_input, config.selected_model.model.has_price
        )
        writable_directories = [
            path for path, is_writable in config.extra_directories if is_writable
        ]
        context = RunContext(
            self.run,
            self._preparation.worker,
            self._translator,
            self.user_input,
            self._network_approvals,
            CheckpointRecorder(self.run, config.key_files, writable_directories),
            self._publisher.spawn_task,
            user_command=self._prompt if is_command else None,
        )
        self.environment, self.dispatcher = run_input.environment, ToolDispatcher(context)
        self._publisher.set_activity("")
        # The database thread runs this before anything that the run's tool calls submit.
        start_task = asyncio.create_task(self._mark_running())
        watchdog_task = asyncio.create_task(self._watchdog.watch(self._worker, self._is_waiting))
        pi.exited.add_done_callback(self._handle_exit)
        try:
            if is_command:
                self._was_delivered = True
                await pi.call("bash", command=self._prompt.text)
            elif await self._enforce_limits() and not self._stop_reason:
                await self._send_to_model(run_input)
            if pi.exited.done():
                raise pi.build_exit_error()
        finally:
            pi.exited.remove_done_callback(self._handle_exit)
            self._settled.set()
            watchdog_task.cancel()
            await start_task

    def _is_waiting(self) -> bool:
        """Whether Pi is silent because it waits for the panel or for a retry."""
        has_requests = self.dispatcher is not None and self.dispatcher.has_active_requests
        return has_requests or self.user_input.is_waiting or self._retries.waiting_for is not None

    async def _send_to_model(self, run_input: RunInput) -> None:
        pi = self._agent.pi
        if self._prompt.kind != Prompt.Kind.COMPACT:
            await self._report_ended_commands()
        if partial_reply := find_partial_reply(self._publisher.event_log.items.values()):
            await self._agent.add_partial_reply(partial_reply)
        self._was_delivered = True
        if self._prompt.kind == Prompt.Kind.COMPACT:
            try:
                await pi.call("compact", customInstructions=self._prompt.text)
            except ApplicationError as error:
                self._report_compaction_failure(str(error))
            return
        response = await pi.call("prompt", **run_input.prompt_arguments)
        if response.get("disposition") == "handled":
            await asyncio.sleep(EXTENSION_TURN_DELAY_SECONDS)
            if not (await pi.call("get_state")).get("isStreaming"):
                return
        self._watchdog.is_prompt_accepted = True
        await self._settled.wait()

    async def _report_ended_commands(self) -> None:
        with suppress(OperationalError):  # A run must start on a full disk too.
            if notice := await run_in_database_thread(take_model_notice, self.run.session_id, True):
                await self._agent.add_notice(notice)

    def _handle_exit(self, _: object) -> None:
        self._settled.set()

    async def _persist(self, write: Callable[[], None]) -> None:
        """Retries while the database cannot be written, as on a full disk.

        A run that stayed active in the database would be executed again.
        """
        while True:
            try:
                return await run_in_database_thread(write)
            except Exception as error:
                logger.exception("Failed to save run %s", self.run.pk)
                template = gettext("Failed to save the run: {cause}. Retrying in {seconds} s")
                self._publisher.set_activity(
                    template.format(cause=error, seconds=SAVE_RETRY_DELAY_SECONDS)
                )
                await asyncio.sleep(SAVE_RETRY_DELAY_SECONDS)
                self._publisher.set_activity("")

    async def _mark_running(self) -> None:
        await self._persist(partial(lifecycle.mark_running, self.run))
        await self._publisher.refresh_state()

    async def _abort_pi(self) -> None:
        pi = self._agent.pi
        try:
            async with asyncio.timeout(ABORT_TIMEOUT_SECONDS):
                # An abort has no effect on a prompt that Pi has not started yet, so it is repeated.
                while not self._settled.is_set():
                    await pi.call("clear_queue")  # Or Pi would continue with its queued messages.
                    await pi.call("abort")
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._settled.wait(), ABORT_INTERVAL_SECONDS)
        except TimeoutError, ApplicationError:
            pi.kill()

    async def _finish(self, state: Run.State, error_message: str, channel_name: str) -> None:
        run = self.run
        self.user_input.close()
        self._retries.reset()
        notices: list[Item] = [*self._translator.notices]
        try:
            if self.dispatcher and (warning := await self.dispatcher.close()):
                notices.append(Notice(f"w{run.pk}", gettext("Set aside"), warning, Tone.WARNING))
        except Exception:
            logger.exception("Failed to close the tool dispatcher of run %s", run.pk)
        if self._abort_task:
            await self._abort_task
        if self.dispatcher:
            history, pi = self._worker.history, self._agent.pi
            await history.verify_run(pi, run)
            if not await history.restore_if_detached(pi):
                state, error_message = Run.State.FAILED, gettext(lifecycle.HISTORY_LOST_MESSAGE)
            elif history.restoration:
                notices.append(history.restoration.build_notice(f"h{run.pk}"))
        items = [*self._translator.get_unsaved_items(), *notices]
        was_rewind_reverted = await self._preparation.revert_unused_rewind()
        was_delivered = self._was_delivered
        await self._persist(
            partial(
                lifecycle.end_run, run, state, error_message, channel_name, items, was_delivered
            )
        )
        if was_rewind_reverted:
            await self._publisher.reset_event_log()
        facts = {"session": run.session_id, "run": run.pk, "state": state, "cost": run.cost}
        logger.info("A run ended", extra={"facts": facts})
        if worker := self._preparation.worker:
            if worker.agent:  # Between runs, an extension must not be able to call the model.
                worker.agent.broker.provider = None
            self._pool.release(worker)
        if state != Run.State.STOPPED:
            is_finished = state == Run.State.FINISHED
            event = WebhookEvent.FINISHED if is_finished else WebhookEvent.NEEDS_YOU
            self._publisher.schedule_webhook(event)

"""One open session: its run queue, its history lock, and the events of its worker."""

import asyncio
import time
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

from django.db import OperationalError

from runtime_manager.common.exceptions import ApplicationError, ConflictError, ToolDeniedError
from runtime_manager.common.records import Json
from runtime_manager.pi.requests import (
    EnvironmentRequest,
    QuestionRequest,
    ResultRequest,
    StepRequest,
    ToolRequest,
)
from workbench.event_bus import commands
from workbench.executors import run_in_database_thread, run_in_worker_thread
from workbench.models import Approval, Prompt, Status
from workbench.runs.approvals import record_request
from workbench.runs.background_commands import save_background_commands
from workbench.runs.lifecycle import get_active_run, get_next_prompt
from workbench.sandbox.package_hosts import list_related_hosts
from workbench.shell.client import Command
from workbench.shell.end_reasons import EndReason
from workbench.supervisor import extension_ui
from workbench.supervisor.history_commands import execute_history_command
from workbench.supervisor.run_executor import RunExecutor
from workbench.supervisor.run_input import load_prewarm_config
from workbench.supervisor.session_publisher import SessionPublisher
from workbench.tools.network_approvals import NetworkApprovals
from workbench.workers.pool import WorkerPool

# A background process would keep writing to the files that these commands change or leave.
_SANDBOX_END_REASONS: dict[type, EndReason] = {
    commands.UndoChanges: EndReason.UNDO,
    commands.MoveSession: EndReason.SETTINGS,
    commands.DeleteSession: EndReason.USER,
}


class SessionController:
    def __init__(self, publisher: SessionPublisher, pool: WorkerPool) -> None:
        self.publisher = publisher
        self.executor: RunExecutor | None = None
        self.last_used_at = time.monotonic()
        self._session_id, self._pool = publisher.session.pk, pool
        self._network_approvals = NetworkApprovals(self._decide_host)
        self._run_lock = asyncio.Lock()
        self._stopped_run_id: int | None = None

    @property
    def is_active(self) -> bool:
        return self._run_lock.locked() or self._session_id in self._pool.workers

    @property
    def is_in_use(self) -> bool:
        return self.is_active or self._session_id in self._pool.sandboxes.managers

    async def close_sandbox_if_archived(self) -> None:
        """An archived session is not listed, so its background commands would be forgotten."""
        is_archived = self.publisher.session.archived and not self._run_lock.locked()
        if is_archived and self.publisher.list_background_commands():
            await self._pool.sandboxes.close_sandbox(self._session_id, EndReason.ARCHIVED)

    async def handle_command(self, command: commands.SessionCommand[Any]) -> Any:
        match command:
            case commands.ReadEvents(cursor=cursor):
                return self.publisher.read_events(cursor)
            case commands.GetSnapshot():
                # A directory or a model can disappear without any command being sent.
                await self.publisher.refresh_state()
                return self.publisher.event_log.take_snapshot()
            case commands.RefreshSession():
                await self.publisher.refresh_state()
            case commands.ProcessRunQueue():
                await self._process_run_queue()
            case commands.StopRun(run_id=run_id):
                self._stop_run(run_id)
            case commands.DeliverAnswer(card_key=card_key):
                if self.executor:
                    self.executor.user_input.notify_answered(card_key)
            case commands.StopBackgroundCommand(command_number=command_number):
                await self._stop_background_command(command_number)
            case commands.PrewarmWorker():
                await self._prewarm_worker()
            case commands.ListSlashCommands():
                return await self._list_slash_commands()
            case commands.HistoryCommand():
                return await self._run_with_history_lock(command)
            case _:
                raise TypeError(f"The session controller has no handler for {command}.")
        return None

    async def _process_run_queue(self) -> None:
        """Execute the waiting run, and then each run that its end starts."""
        if self._run_lock.locked():
            await self.publisher.refresh_state()  # The prompt has joined the queue.
        async with self._run_lock:
            while prompt := await run_in_database_thread(get_next_prompt, self._session_id):
                await self._execute_run(prompt)

    async def _execute_run(self, prompt: Prompt) -> None:
        assert prompt.run
        publisher, event_log = self.publisher, self.publisher.event_log
        publisher.session = prompt.run.session
        publisher.extension_output = extension_ui.clear_transient_output(publisher.extension_output)
        event_log.set_state(
            replace(event_log.state, prompt=prompt.sender_id, status=Status.WAITING)
        )
        self.executor = RunExecutor(prompt, publisher, self._pool, self, self._network_approvals)
        if prompt.run_id == self._stopped_run_id:
            self.executor.stop()
        await self.executor.task
        self.executor = None
        await publisher.reconcile_event_log()
        await publisher.refresh_state(is_run_finished=True)

    def _stop_run(self, run_id: int) -> None:
        """The run may exist in the database before it has an executor, so its id is kept."""
        self._stopped_run_id = run_id
        if self.executor and self.executor.run.pk == run_id:
            self.executor.stop()

    async def _stop_background_command(self, command_number: int) -> None:
        for command in self.publisher.list_background_commands():
            if command.number == command_number:
                await command.kill(EndReason.USER)

    async def _prewarm_worker(self) -> None:
        """A run can start during any await here, and then owns the worker."""
        if self._run_lock.locked():
            return
        if not (config := await run_in_database_thread(load_prewarm_config, self._session_id)):
            return
        if not self._run_lock.locked():
            await self._pool.sandboxes.get_manager(config, self).apply_config(config)
        worker = self._pool.workers.get(self._session_id)
        if not self._run_lock.locked():
            if not worker:
                await self._pool.evict_idle_worker()
            elif worker.config != config:
                await worker.close()
        if not self._run_lock.locked() and not self.publisher.is_deleted:
            self._pool.prewarm(config, self)

    async def _list_slash_commands(self) -> list[tuple[str, str]]:
        await self._prewarm_worker()
        with suppress(ApplicationError):
            if worker := self._pool.workers.get(self._session_id):
                return (await worker.wait_until_ready()).commands
        return []

    async def _run_with_history_lock(self, command: commands.HistoryCommand[Any]) -> Any:
        is_deletion = isinstance(command, commands.DeleteSession)
        if is_deletion:
            if run := await run_in_database_thread(get_active_run, self._session_id):
                self._stop_run(run.pk)
        elif self.executor:
            raise ConflictError(
                "session_busy", "This session has a run. Stop it or let it finish, then retry."
            )
        async with self._run_lock:
            await self._pool.close_worker(self._session_id)
            if reason := _SANDBOX_END_REASONS.get(type(command)):
                await self._pool.sandboxes.close_sandbox(self._session_id, reason)
            result = await run_in_worker_thread(execute_history_command, command)
            if not is_deletion:
                await self.publisher.reset_event_log()
                await self.publisher.refresh_state()
        return result

    # WorkerEventHandler

    async def handle_record(self, record: Json) -> None:
        if extension_ui.is_dialog_request(record):
            self.publisher.spawn_task(self._answer_extension_dialog(record))
        elif extension_ui.is_extension_record(record):
            output = extension_ui.apply_extension_record(self.publisher.extension_output, record)
            self.publisher.set_extension_output(output)
        elif self.executor and self.executor.dispatcher:
            await self.executor.handle_record(record)

    async def handle_tool_request(self, request: ToolRequest) -> Json:
        if not (self.executor and self.executor.dispatcher):
            raise ToolDeniedError("no_active_run", "Tools can be used only during a run.")
        try:
            if isinstance(request, StepRequest):
                await self.executor.prepare_next_step(request.more)
            if isinstance(request, StepRequest | EnvironmentRequest):
                return asdict(self.executor.environment)
            if isinstance(request, QuestionRequest):
                return await self.executor.ask_question(request)
            if isinstance(request, ResultRequest):
                return await self.executor.dispatcher.mask_delegated_result(request)
            return await self.executor.dispatcher.dispatch(request)
        except OperationalError as error:
            raise ToolDeniedError(
                "database_write_failed",
                "The panel cannot save the request ({cause}). Check that its disk has room.",
                cause=error,
            ) from None

    async def authorize_host(self, host: str, is_private: bool) -> None:
        await self._network_approvals.authorize_host(host, is_private)

    def handle_background_change(self, command: Command) -> None:
        self.publisher.spawn_task(self._save_background_change(command))

    async def _save_background_change(self, command: Command) -> None:
        running_texts = [other.text for other in self.publisher.list_background_commands()]
        with suppress(OperationalError):  # On a full disk, the page must still list the command.
            await run_in_database_thread(
                save_background_commands,
                self._session_id,
                running_texts,
                command.text,
                command.end_reason,
            )
        await self.publisher.refresh_state()

    async def _answer_extension_dialog(self, request: Json) -> None:
        """Outside a run no user is waiting for the session, so the dialog is cancelled."""
        worker = self._pool.workers.get(self._session_id)
        response: Json = {"cancelled": True}
        if self.executor and self.executor.dispatcher:
            response = await extension_ui.ask_extension_dialog(
                self.executor.user_input, self._session_id, request
            )
        if worker and worker.agent:
            worker.pi.send({"type": "extension_ui_response", "id": request.get("id"), **response})

    async def _decide_host(self, host: str, is_private: bool) -> None:
        approval = Approval(
            session_id=self._session_id,
            project=self.publisher.session.project.path,
            tool="network",
            kind=Approval.Kind.HOST,
            target=host,
            sandboxed=True,
            risk=Approval.Risk.PRIVATE if is_private else "",
        )
        dispatcher = self.executor.dispatcher if self.executor else None
        if dispatcher and dispatcher.is_open:
            approval.run = dispatcher.context.run
            related_hosts = await asyncio.to_thread(list_related_hosts, host)
            approval.uncovered_parts = [(other, approval.kind, other) for other in related_hosts]
            await dispatcher.approvals.authorize_request(approval)
            return
        await run_in_database_thread(record_request, approval)
        if approval.state != Approval.State.ALLOWED:
            raise ToolDeniedError("denied_by_policy", "{reason}", reason=approval.reason)

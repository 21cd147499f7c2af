"""The one sequence for every tool call: validate, authorize, checkpoint, execute, record, mask."""

import asyncio
from typing import Any

from django.utils.translation import gettext

from runtime_manager.common.exceptions import ApplicationError, RunAbortedError
from runtime_manager.common.records import Json
from runtime_manager.pi.requests import (
    BashRequest,
    CallRequest,
    CommandToolRequest,
    ExtensionToolRequest,
    ReadRequest,
    ResultRequest,
    WriteRequest,
)
from workbench.checkpoints.retention import prune_if_full
from workbench.executors import run_in_database_thread, run_in_worker_thread
from workbench.models import Approval
from workbench.runs.approvals import record_outcome
from workbench.tools.approval_coordinator import ApprovalCoordinator
from workbench.tools.context import RunContext
from workbench.tools.handlers.base import ToolHandler
from workbench.tools.handlers.bash import BashHandler
from workbench.tools.handlers.command_tool import CommandToolHandler
from workbench.tools.handlers.extension_tool import ExtensionToolHandler
from workbench.tools.handlers.read import ReadHandler
from workbench.tools.handlers.write import WriteHandler
from workbench.transcript.pi_messages import USER_COMMAND_TOOL

TOOL_HANDLERS: dict[type[CallRequest], type[ToolHandler[Any]]] = {
    ReadRequest: ReadHandler,
    WriteRequest: WriteHandler,
    BashRequest: BashHandler,
    CommandToolRequest: CommandToolHandler,
    ExtensionToolRequest: ExtensionToolHandler,
}
MAX_CAUTION_LENGTH = 300


class ToolDispatcher:
    """Serves one run."""

    def __init__(self, context: RunContext) -> None:
        self.context = context
        self.approvals = ApprovalCoordinator(context)
        self.is_open = True
        self._tasks: set[asyncio.Task[Any]] = set()
        self._delegated_approval_ids: dict[str, list[int]] = {}
        """By call id, for the calls that Pi executes itself."""
        self._unmasked_call_ids: set[str] = set()
        """The calls that are allowed to show a secret file."""

    @property
    def has_active_requests(self) -> bool:
        return bool(self._tasks)

    async def dispatch(self, request: CallRequest) -> Json:
        if not self.context.translator.is_call_identified(request.call):
            # Requests and records use separate sockets. An RPC response follows earlier records.
            await self.context.worker.pi.call("get_state")
        if not self.is_open:
            raise RunAbortedError
        handler = TOOL_HANDLERS[type(request)](request, self.context)
        task = asyncio.create_task(self._run_masked_pipeline(handler))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        try:
            return await task
        except asyncio.CancelledError:
            if self.is_open:  # Pi has closed the connection.
                raise
            raise RunAbortedError from None

    async def mask_delegated_result(self, request: ResultRequest) -> Json:
        """The response is empty if the result needs no change."""
        if request.call in self._unmasked_call_ids:
            self._unmasked_call_ids.remove(request.call)
            return {}
        result = await self.context.output_masker.mask_result(request.result)
        result = await self.context.output_masker.mask_mcp_secrets(request.tool, result)
        return {} if result == request.result else {"result": result}

    def record_delegated_outcome(self, call_id: str, has_failed: bool) -> None:
        if approval_ids := self._delegated_approval_ids.pop(call_id, None):
            self.context.spawn_task(
                run_in_database_thread(record_outcome, approval_ids, has_failed)
            )

    def cancel_requests(self) -> None:
        """Reject future requests, cancel pending approvals, and kill running commands."""
        if self.is_open:
            self.is_open = False
            for task in self._tasks:
                task.cancel()
            self._tasks.update(self.context.network_approvals.cancel_pending())

    async def close(self) -> str:
        """Closes the run's checkpoint. Returns a warning for the user, or ""."""
        context = self.context
        self.cancel_requests()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        try:
            return await context.quarantine_git_files(everywhere=True)
        finally:
            if context.recorder.checkpoint:
                await run_in_worker_thread(context.recorder.close)
                context.spawn_task(run_in_worker_thread(prune_if_full, context.run.session.project))

    async def _run_masked_pipeline(self, handler: ToolHandler[Any]) -> Json:
        masker, approval = self.context.output_masker, handler.approval
        try:
            result = await self._run_pipeline(handler)
            if (approval.kind, approval.risk) == (Approval.Kind.READ, Approval.Risk.SECRET):
                self._unmasked_call_ids.add(handler.request.call)
            return result if handler.is_delegated else await masker.mask_result(result)
        finally:
            self.context.spawn_task(masker.mask_audit_record(approval))

    async def _run_pipeline(self, handler: ToolHandler[Any]) -> Json:
        approval = handler.approval
        async with self.approvals.record_validation_failure(approval):
            await handler.validate()
        await self.approvals.authorize_request(approval)
        if approval.kind in (Approval.Kind.COMMAND, Approval.Kind.TOOL):
            # A program can rename or delete a secret file before it prints the content.
            await self.context.output_masker.refresh_index()
        if handler.needs_checkpoint:
            await self._take_checkpoint(handler)
        if handler.is_delegated:
            self._delegated_approval_ids.setdefault(handler.request.call, []).append(approval.pk)
            return await handler.execute()
        try:
            async with self.approvals.track_execution(approval):
                result = await handler.execute()
        except asyncio.CancelledError:
            if (partial_result := handler.get_cancelled_result()) is None:
                raise
            return partial_result
        return await handler.complete_result(result)

    async def _take_checkpoint(self, handler: ToolHandler[Any]) -> None:
        """If that fails, the request needs a user's approval, whatever had allowed it before."""
        approval = handler.approval
        try:
            await handler.take_checkpoint()
        except ApplicationError as error:
            if approval.tool != USER_COMMAND_TOOL:
                approval.state, approval.risk = Approval.State.PENDING, Approval.Risk.NO_UNDO
                template = gettext(
                    "This cannot be undone: there is no checkpoint, because {cause}."
                )
                warning = template.format(cause=error)
                approval.caution = f"{approval.caution} {warning}".strip()[:MAX_CAUTION_LENGTH]
                await self.approvals.authorize_request(approval)
            gap = (
                f"Some changes are not listed and cannot be undone, because {error.model_message}."
            )
            await run_in_worker_thread(self.context.recorder.add_gap, gap)

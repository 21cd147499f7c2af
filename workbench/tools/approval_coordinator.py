"""Gets each request of a run decided, and keeps its audit record and its card current."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from django.db import OperationalError

from runtime_manager.common.exceptions import ApplicationError, RunAbortedError, ToolDeniedError
from runtime_manager.database_durability import sync_on_commit
from workbench.executors import run_in_database_thread
from workbench.models import Approval
from workbench.runs.approvals import record_request
from workbench.tools.context import RunContext
from workbench.transcript.items import CallState

State, Outcome = Approval.State, Approval.Outcome


class ApprovalCoordinator:
    def __init__(self, context: RunContext) -> None:
        self._context, self._translator = context, context.translator

    @asynccontextmanager
    async def record_validation_failure(self, approval: Approval) -> AsyncIterator[None]:
        """An ApplicationError in the block is recorded, and raised, as a denial by the panel."""
        try:
            yield
        except ApplicationError as error:
            approval.state, approval.decided_by = State.DENIED, "panel"
            approval.reason = error.model_message
            await self.authorize_request(approval)

    async def authorize_request(self, approval: Approval) -> None:
        """Returns once the policy or a user has allowed the request, and raises otherwise."""
        await run_in_database_thread(record_request, approval)
        if was_asked := approval.state == State.PENDING:
            await self._ask_user(approval)
            # The answer can be seen here before the request that stored it has synced it.
            await run_in_database_thread(sync_on_commit)
        if approval.state == State.ALLOWED:
            return
        self._translator.update_call(approval.call_key, state=CallState.DENIED, started=None)
        if not was_asked:
            raise ToolDeniedError("denied_by_policy", "{reason}", reason=approval.reason)
        if not approval.reason:
            raise ToolDeniedError("denied_by_user", "The user denied this. They gave no reason.")
        raise ToolDeniedError(
            "denied_by_user", "The user denied this. Their reason: {reason}", reason=approval.reason
        )

    @asynccontextmanager
    async def track_execution(self, approval: Approval) -> AsyncIterator[None]:
        """Records the outcome and the duration of the block."""
        started_at = time.monotonic()
        approval.outcome = Outcome.FAILED
        try:
            yield
            approval.outcome = Outcome.FAILED if approval.exit_code else Outcome.DONE
        except asyncio.CancelledError:
            # After a worker crash the outcome stays unknown, because no result reaches the model.
            approval.outcome = Outcome.STOPPED if self._context.is_stopped else ""
            self._translator.update_call(approval.call_key, state=CallState.STOPPED, started=None)
            raise
        finally:
            approval.seconds = time.monotonic() - started_at
            result_fields = ["outcome", "exit_code", "output", "seconds"]
            # Returning an error instead of the result would make the model repeat the call.
            with suppress(OperationalError):
                await run_in_database_thread(approval.save, update_fields=result_fields)

    async def _ask_user(self, approval: Approval) -> None:
        call_key = approval.call_key
        self._translator.update_call(call_key, state=CallState.WAITING, started=None)
        try:
            await self._context.user_input.ask_approval(approval)
            if approval.state not in (State.ALLOWED, State.DENIED):
                raise RunAbortedError
        except asyncio.CancelledError, RunAbortedError:
            self._translator.update_call(call_key, state=CallState.NOT_RUN)
            raise
        self._translator.update_call(call_key, state=CallState.RUNNING, started=time.time())

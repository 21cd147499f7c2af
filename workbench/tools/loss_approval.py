"""Asks the user before a running command replaces a file of which no copy can be kept."""

import asyncio
import os
from concurrent.futures import CancelledError

from django.utils.translation import gettext

from runtime_manager.common.exceptions import ApplicationError
from workbench.checkpoints.object_store import format_path
from workbench.models import Approval
from workbench.tools.approval_coordinator import ApprovalCoordinator
from workbench.tools.context import RunContext
from workbench.transcript.pi_messages import USER_COMMAND_TOOL

MAX_CAUTION_LENGTH = 300


class LossApproval:
    """Serves one command. Once that has returned, its background processes are refused."""

    def __init__(self, context: RunContext, tool_name: str) -> None:
        self._context, self._tool_name = context, tool_name
        self._loop = asyncio.get_running_loop()
        self._task: asyncio.Task[object] | None = None
        self._is_closed = False
        self.note = ""
        """Tells the model why a change failed."""

    def approve_loss(self, path: bytes, cause: ApplicationError) -> bool:
        """Blocks the journal's thread, and with it the command."""
        if self._tool_name == USER_COMMAND_TOOL:
            return True
        name = format_path(path.removeprefix(os.fsencode(self._context.project_directory) + b"/"))
        try:
            coroutine = self._ask_user(name or "?", cause)
            return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()
        except CancelledError:
            return False

    async def close(self) -> None:
        self._is_closed = True
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _ask_user(self, name: str, cause: ApplicationError) -> bool:
        if self._is_closed:
            return False
        self._task, run = asyncio.current_task(), self._context.run
        template = gettext(
            "The command is paused. What it does to this and to later files cannot be undone, "
            "because no checkpoint can be taken: {cause}."
        )
        approval = Approval(
            session_id=run.session_id,
            run=run,
            project=str(self._context.project_directory),
            tool=self._tool_name,
            kind=Approval.Kind.WRITE,
            target=name,
            sandboxed=True,
            risk=Approval.Risk.NO_UNDO,
            caution=template.format(cause=cause)[:MAX_CAUTION_LENGTH],
        )
        self.note = f"[{name} was not changed, because the change could not have been undone.]"
        try:
            await ApprovalCoordinator(self._context).authorize_request(approval)
        except ApplicationError as error:
            self.note += f"\n[{error.model_message}]"
            return False
        self.note = ""
        return True

"""A profile's command tools, which run outside the sandbox."""

import shlex

from runtime_manager.common.exceptions import ToolDeniedError
from runtime_manager.common.records import Json
from runtime_manager.pi.requests import CommandToolRequest
from workbench.executors import run_in_database_thread, run_in_worker_thread
from workbench.models import Approval
from workbench.policy.secret_masker import reject_placeholders
from workbench.tools.command_tools import prepare_command_tool_call
from workbench.tools.handlers.base import ToolHandler
from workbench.workers.scratch import get_worker_process_registry

EXTERNAL_EFFECTS_GAP = "What a command tool did outside the project cannot be undone."


class CommandToolHandler(ToolHandler[CommandToolRequest]):
    kind = Approval.Kind.TOOL

    async def validate(self) -> None:
        approval, tool_name = self.approval, self.request.tool
        arguments = [each.encode(errors="replace").decode() for each in self.request.arguments]
        approval.target, approval.arguments, approval.sandboxed = tool_name, arguments, False
        approval.detail = shlex.join([tool_name, *arguments])
        if not (tool := self.config.profile.spec.commands.get(tool_name)):
            raise ToolDeniedError("tool_not_in_profile", "This session's profile has no such tool.")
        reject_placeholders(approval.detail)
        subcommand = tool.get_subcommand(arguments)
        approval.target += f" {subcommand}"
        self._call = await run_in_database_thread(
            prepare_command_tool_call, self.config, tool_name, arguments
        )
        approval.only_reads = subcommand in tool.read

    @property
    def needs_checkpoint(self) -> bool:
        return not self.approval.only_reads

    async def take_checkpoint(self) -> None:
        await run_in_worker_thread(self.context.recorder.prepare_scan)

    async def execute(self) -> Json:
        if not self.approval.only_reads:
            await run_in_worker_thread(self.context.recorder.add_gap, EXTERNAL_EFFECTS_GAP)
        result = await self._call.run(get_worker_process_registry())
        if not self.approval.only_reads:
            await run_in_worker_thread(self.context.recorder.record_scan, is_command_tool=True)
        self.approval.exit_code = result.exit_code
        return {"output": result.output, "exit_code": result.exit_code}

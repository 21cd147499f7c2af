"""bash, inside or outside the sandbox, PowerShell, and the user's own "!" command."""

import asyncio
import os
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress

from django.db import OperationalError

from runtime_manager.common.exceptions import ToolDeniedError
from runtime_manager.common.records import Json
from runtime_manager.pi.requests import BashRequest
from workbench.checkpoints.command_journal import CommandJournal, RecorderSlot
from workbench.executors import run_in_database_thread, run_in_worker_thread
from workbench.history.pagination import build_prompt_item
from workbench.models import Approval
from workbench.models.profile_spec import POWERSHELL_TOOL_NAME
from workbench.policy.hidden_paths import list_hidden_paths
from workbench.policy.secret_masker import reject_placeholders
from workbench.runs.approvals import get_read_patterns
from workbench.runs.background_commands import take_model_notice
from workbench.shell.client import MAX_COMMAND_BYTES
from workbench.tools.git_changes import GitChanges
from workbench.tools.handlers.base import ToolHandler
from workbench.tools.loss_approval import LossApproval
from workbench.transcript.pi_messages import USER_COMMAND_TOOL
from workbench.workers.config import UNSANDBOXED_BASH_TOOL
from workbench.workers.journal_probe import is_journal_available

BACKGROUND_PROCESS_GAP = "What a process that was left running changes later cannot be undone."
HIDDEN_PATHS_NOTE = (
    "[This command only inspects, so these protected paths appeared empty to it: {names}. They are "
    "unchanged. The read tool can ask the user for a secret file.]"
)
READ_ONLY_NOTE = (
    "[This command seemed only to inspect, so it ran with the project read-only. "
    "Make the change with a separate command or a file tool.]"
)
GIT_CONFIG_NOTE = (
    "[Git could not save a setting, because this repository's config is read-only in the sandbox. "
    "Set it with bash_outside_sandbox.]"
)
MAX_NAMED_PATHS = 10
POWERSHELL_PREFIX = (
    "POWERSHELL_TELEMETRY_OPTOUT=1 POWERSHELL_UPDATECHECK=Off "
    "pwsh -NoProfile -NonInteractive -Command"
)


class BashHandler(ToolHandler[BashRequest]):
    kind = Approval.Kind.COMMAND
    _journal: CommandJournal | None = None
    _loss_approval: LossApproval | None = None
    _hidden_names: Sequence[str] = ()

    async def validate(self) -> None:
        approval, context, command = self.approval, self.context, self.request.command
        approval.target = command
        prompt = context.user_command
        if prompt and (prompt.text, USER_COMMAND_TOOL) == (command, self.request.tool):
            context.user_command, approval.call_key = None, build_prompt_item(prompt).key
            approval.state, approval.decided_by = Approval.State.ALLOWED, prompt.sent_by
        elif self.request.tool == UNSANDBOXED_BASH_TOOL.name:
            approval.risk, approval.sandboxed = Approval.Risk.OUTSIDE, False
            await context.quarantine_git_files(everywhere=True)  # The command may run Git.
        elif not approval.sandboxed:
            approval.risk = Approval.Risk.UNCONFINED
        self.require_tool(POWERSHELL_TOOL_NAME if self._is_powershell else "bash")
        reject_placeholders(command)
        if len(self._shell_command.encode()) > MAX_COMMAND_BYTES or "\0" in command:
            raise ToolDeniedError(
                "invalid_command",
                "A command is text of up to {max_bytes:,} bytes. Use a file.",
                max_bytes=MAX_COMMAND_BYTES,
            )

    @property
    def _is_powershell(self) -> bool:
        return self.request.tool == POWERSHELL_TOOL_NAME

    @property
    def _shell_command(self) -> str:
        command = self.request.command
        return f"{POWERSHELL_PREFIX} {shlex.quote(command)}" if self._is_powershell else command

    @property
    def needs_checkpoint(self) -> bool:
        return not self.approval.only_reads

    async def take_checkpoint(self) -> None:
        recorder = self.context.recorder
        # Outside the sandbox the journal's filter would disable set-user-ID programs such as sudo.
        if not (self.approval.sandboxed and await is_journal_available()):
            await run_in_worker_thread(recorder.prepare_scan)
            return
        is_user_command = self.request.tool == USER_COMMAND_TOOL
        slot = RecorderSlot() if is_user_command else self.context.worker.shells.recorder_slot
        if slot.recorder is not recorder:
            await run_in_worker_thread(slot.activate_recorder, recorder)
        self._loss_approval = LossApproval(self.context, self.request.tool)
        self._journal = CommandJournal(slot, self._loss_approval.approve_loss)

    async def execute(self) -> Json:
        context, request = self.context, self.request
        shell = await context.worker.shells.get_shell(self.approval.sandboxed)
        hidden_paths = await self._list_hidden_paths() if self.approval.only_reads else None
        if protection := context.worker.shells.git_protection:
            await asyncio.to_thread(protection.refresh_copies)
        context.network_approvals.begin_command()
        try:
            async with context.output_masker.mask_live_output(self._show_output) as on_output:
                result = await shell.run(
                    self._shell_command, request.timeout, on_output, self._journal, hidden_paths
                )
        finally:
            if self._loss_approval:
                await self._loss_approval.close()
        if self.needs_checkpoint and not self._journal:
            await run_in_worker_thread(context.recorder.record_scan)
            if result.has_background_processes:
                await run_in_worker_thread(context.recorder.add_gap, BACKGROUND_PROCESS_GAP)
        self.approval.exit_code, self.approval.output = result.exit_code, ""
        return {"output": result.output, "exit_code": result.exit_code}

    async def _list_hidden_paths(self) -> list[str]:
        project_directory, session_id = self.context.project_directory, self.config.session_id
        allowed_patterns, denied_patterns = await run_in_database_thread(
            lambda: (get_read_patterns(session_id, True), get_read_patterns(session_id, False))
        )
        await self.context.output_masker.refresh_index()
        self._hidden_names = await asyncio.to_thread(
            list_hidden_paths, project_directory, allowed_patterns, denied_patterns
        )
        return [f"{project_directory}/{name}" for name in self._hidden_names]

    def _describe_isolation(self, output: str) -> str:
        """Without this note, the model would take a hidden file for an empty one."""
        text = f"{self.request.command}\n{output}"
        if names := [name for name in self._hidden_names if os.path.basename(name) in text]:
            return HIDDEN_PATHS_NOTE.format(names=", ".join(names[:MAX_NAMED_PATHS]))
        return READ_ONLY_NOTE if self.approval.only_reads and "Read-only file" in output else ""

    async def _apply_git_changes(self, result: Json) -> list[str]:
        """A change that is not applied fails the command, by the exit code in `result`."""
        protection = self.context.worker.shells.git_protection
        if not (protection and self.approval.sandboxed) or self.approval.only_reads:
            return []
        changes = GitChanges(self.context, protection)
        await changes.apply_changes()
        if re.search(r"could not write config file .*: Device or resource busy", result["output"]):
            changes.notes.append(GIT_CONFIG_NOTE)
        if changes.notes:
            result["exit_code"] = result["exit_code"] or 1
        return changes.notes

    async def complete_result(self, result: Json) -> Json:
        notes = [
            *await self._apply_git_changes(result),
            self._describe_isolation(result["output"]),
            self._loss_approval.note if self._loss_approval else "",
            await self.context.quarantine_git_files(everywhere=False),
            *await self.context.network_approvals.end_command(),
        ]
        with suppress(OperationalError):  # A full disk must not withhold the result.
            session_id = self.config.session_id
            notes.append(await run_in_database_thread(take_model_notice, session_id, False))
        return result | {"output": "\n".join(filter(None, [result["output"], *notes]))}

    def get_cancelled_result(self) -> Json | None:
        """Stop is the normal end of a user's command such as `!tail -f`."""
        return {"output": self.approval.output} if self.request.tool == USER_COMMAND_TOOL else None

    def _show_output(self, output: str) -> None:
        self.approval.output = output
        self.context.translator.update_call(self.approval.call_key, output=output)

"""The steps that the dispatcher calls for one tool request."""

import asyncio
from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar

from runtime_manager.common.exceptions import InvalidInputError, ToolDeniedError
from runtime_manager.common.records import Json
from runtime_manager.pi.requests import CallRequest
from workbench.filesystem import reject_key_file, resolve_project_path
from workbench.models import Approval
from workbench.shell.client import Shell
from workbench.tools.context import RunContext
from workbench.tools.sandbox_reads import SandboxReader

MAX_TOOL_NAME_LENGTH = 200


class ToolHandler[Request: CallRequest](ABC):
    kind: ClassVar[Approval.Kind]
    is_delegated: ClassVar[bool] = False
    """Whether Pi executes the call itself, so that its outcome comes from Pi's record."""
    was_resolved_in_sandbox = False
    shell: Shell
    reader: SandboxReader | None = None
    """Set, with `shell`, if the target is a path of the sandbox outside the project."""

    def __init__(self, request: Request, context: RunContext) -> None:
        self.request, self.context, self.config = request, context, context.worker.config
        self.approval = Approval(
            session_id=context.run.session_id,
            run=context.run,
            project=str(context.project_directory),
            call_key=context.translator.get_call_key(request.call),
            tool=request.tool[:MAX_TOOL_NAME_LENGTH],
            kind=self.kind,
            sandboxed=self.config.bubblewrap is not None,
        )

    @abstractmethod
    async def validate(self) -> None:
        """Describe the request in `approval`, starting with its target. Raise to deny it."""

    @property
    def needs_checkpoint(self) -> bool:
        return False

    async def take_checkpoint(self) -> None:
        """Called if `needs_checkpoint`. Raises if the effects could not be undone."""
        raise NotImplementedError

    @abstractmethod
    async def execute(self) -> Json:
        """The response to the relay."""

    async def complete_result(self, result: Json) -> Json:
        """Runs after the outcome is recorded, so it does not count as execution time."""
        return result

    def get_cancelled_result(self) -> Json | None:
        """The response if `execute` is cancelled. None reports the call as aborted."""
        return None

    def require_tool(self, *tool_names: str) -> None:
        """An extension can send a request for which the profile has no tool."""
        if set(tool_names).isdisjoint(self.config.profile.spec.tools):
            raise ToolDeniedError(
                "tool_not_in_profile",
                "This session's profile does not have the tool {tool_name}.",
                tool_name=tool_names[0],
            )

    async def resolve_target_path(self) -> Path:
        """Follows every link in `approval.target`. A target in the project becomes relative."""
        try:
            return await self._resolve_project_target()
        except InvalidInputError as error:
            if error.code != "path_outside_project" or not self.config.bubblewrap:
                raise
        return await self.resolve_sandbox_target()

    async def resolve_sandbox_target(self, only_reads: bool = True) -> Path:
        project_directory = self.context.project_directory
        self.shell, self.reader = await self.context.worker.shells.get_shell(True, only_reads), None
        view = self.shell.view
        assert view
        path = await asyncio.to_thread(view.resolve_path, project_directory / self.approval.target)
        self.approval.target, self.was_resolved_in_sandbox = str(path), True
        if path.is_relative_to(project_directory):
            return await self._resolve_project_target()
        reject_key_file(path, str(path), self.config.key_files)
        self.reader = SandboxReader(view, project_directory, self.context.output_masker.index)
        return path

    async def _resolve_project_target(self) -> Path:
        project_directory = self.context.project_directory
        path = await asyncio.to_thread(
            resolve_project_path, project_directory, self.approval.target, self.config.key_files
        )
        self.approval.target = str(path.relative_to(project_directory))
        return path

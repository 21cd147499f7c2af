"""edit and write."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

from django.utils.translation import gettext, ngettext

from runtime_manager.common.exceptions import ApplicationError, ToolDeniedError
from runtime_manager.common.records import Json
from runtime_manager.pi.requests import WriteRequest
from workbench.executors import run_in_worker_thread
from workbench.models import Approval
from workbench.policy.secret_files import is_secret_file
from workbench.policy.secret_masker import SecretMasker
from workbench.sandbox.git_protection import is_run_by_git
from workbench.shell.sandbox_view import ROOT
from workbench.tools.file_writes import FileChangedError, PreparedWrite, prepare_write
from workbench.tools.handlers.base import ToolHandler

TEMPORARY_DIRECTORIES = (Path("/tmp"), Path("/var/tmp"))


class WriteHandler(ToolHandler[WriteRequest]):
    kind = Approval.Kind.WRITE
    _listed_directory: Path | None = None
    """The writable directory of the project's page that contains the target."""

    async def validate(self) -> None:
        request, project_directory = self.request, self.context.project_directory
        self.approval.target, self.approval.sandboxed = request.path, False
        self.require_tool("edit", "write")
        path = await self.resolve_target_path()
        if self.reader and self._find_listed_directory(path):
            # As for a command, the mounts must protect the Git files that exist now.
            path = await self.resolve_sandbox_target(only_reads=False)
        if reader := self.reader:
            await self._validate_sandbox_path(path)

        def prepare_masked_write(masker: SecretMasker) -> tuple[PreparedWrite, str, bool]:
            requested_path = project_directory / request.path
            if reader:
                root, view = ROOT, reader.view
                is_secret = reader.is_secret_file(path, request.path)
            else:
                root, view = project_directory, None
                is_secret = is_secret_file(project_directory, path, request.path)
                if self.was_resolved_in_sandbox:  # Its link does not exist for the panel.
                    requested_path = path
            write = prepare_write(
                root, str(requested_path), path, request.content, request.base, masker, view
            )
            return write, write.build_masked_diff(output_masker.index, is_secret), is_secret

        output_masker = self.context.output_masker
        self._write, self.approval.detail, is_secret = await output_masker.run_with_masker(
            prepare_masked_write
        )
        if is_secret and self._write.before is not None:
            self.approval.risk = Approval.Risk.SECRET
            self.approval.caution = gettext(
                "This changes a secret file. Each [secret:…] stands for a value that it has now."
            )
        if not reader and await asyncio.to_thread(is_run_by_git, project_directory, path):
            self.approval.risk, self.approval.caution = Approval.Risk.GIT, ""
            # Now, so that a later quarantine does not remove the file that the user approves.
            await self.context.quarantine_git_files(everywhere=True)
        if link_count := self._write.other_link_count:
            warning = ngettext(
                "This breaks a hard link: the file's other name keeps the old content.",
                "This breaks hard links: the file's {count} other names keep the old content.",
                link_count,
            ).format(count=link_count)
            risk_label = Approval.Risk(self.approval.risk).label if self.approval.risk else ""
            self.approval.caution = f"{self.approval.caution or risk_label} {warning}".strip()

    def _find_listed_directory(self, path: Path) -> Path | None:
        directories = (each for each, is_writable in self.config.extra_directories if is_writable)
        return next(filter(path.is_relative_to, directories), None)

    async def _validate_sandbox_path(self, path: Path) -> None:
        directory = self._listed_directory = self._find_listed_directory(path)
        if not (directory or any(map(path.is_relative_to, TEMPORARY_DIRECTORIES))):
            raise ToolDeniedError(
                "path_not_writable",
                "{path} is outside the project. File tools write only in {project}, in /tmp, and "
                "in the folders that the project's page lists as writable.",
                path=path,
                project=self.context.project_directory,
            )
        is_git_file = directory is not None and await asyncio.to_thread(
            is_run_by_git, directory, path
        )
        if is_git_file:
            raise ToolDeniedError(
                "git_file_outside_project",
                "Git would run or obey {path}, which is outside the project. "
                "Ask the user to make this change.",
                path=path,
            )

    @property
    def needs_checkpoint(self) -> bool:
        """Like a command's, a change in a listed directory is recorded as a gap."""
        return not self.reader or self._listed_directory is not None

    async def take_checkpoint(self) -> None:
        await run_in_worker_thread(self._store_previous_version)

    def _store_previous_version(self) -> None:
        self.context.worker.shells.recorder_slot.activate_recorder(self.context.recorder)
        if self._listed_directory:
            self.context.recorder.add_shared_directory_gap(os.fsencode(self._listed_directory))
        else:
            self.context.recorder.prepare_write(self._write.path)

    async def execute(self) -> Json:
        if self.reader and not self.shell.is_alive:
            raise FileChangedError(self._write.path)
        # A write cannot be interrupted, so a cancellation must not record it as stopped.
        task = asyncio.create_task(run_in_worker_thread(self._write_file))
        try:
            await asyncio.shield(task)
        except asyncio.CancelledError:
            await task
        return {}

    def _write_file(self) -> None:
        try:
            self._write.execute()
        finally:
            if not self.reader:
                with suppress(ApplicationError):
                    self.context.recorder.release_writer()

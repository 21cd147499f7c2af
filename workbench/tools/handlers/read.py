"""read, grep, find and ls, and the read with which an edit starts."""

import asyncio
import os
import stat
from contextlib import suppress
from functools import partial
from pathlib import Path

from runtime_manager.common.exceptions import InvalidInputError
from runtime_manager.common.records import Json
from runtime_manager.pi.requests import ReadRequest, SearchOptions
from workbench.executors import run_in_database_thread
from workbench.models import Approval
from workbench.policy import secret_files
from workbench.policy.path_patterns import build_exact_pattern
from workbench.runs.approvals import get_read_patterns
from workbench.shell.sandbox_view import ROOT
from workbench.tools.file_writes import build_masked_file
from workbench.tools.handlers.base import ToolHandler
from workbench.tools.sandbox_reads import SandboxReader
from workbench.tools.sandbox_search import SandboxSearch


class ReadHandler(ToolHandler[ReadRequest]):
    kind = Approval.Kind.READ
    is_delegated = True

    async def validate(self) -> None:
        project_directory, requested_path = self.context.project_directory, self.request.path
        self.approval.target = requested_path
        self.require_tool("read", "grep", "find", "ls", "edit")
        unresolved_path = project_directory / requested_path.replace("\0", "")
        self._path = Path(await asyncio.to_thread(os.path.realpath, unresolved_path))
        skill_paths = (*self.config.profile.skills, *self.config.launch.resources.global_paths)
        if any(map(self._path.is_relative_to, skill_paths)):
            return
        self._path = await self.resolve_target_path()
        is_secret = await asyncio.to_thread(self._classify_file)
        # An edit sees only masked content, and its write needs the approval.
        if is_secret and self.request.replaced_texts is None:
            self.approval.risk = Approval.Risk.SECRET

    def _classify_file(self) -> bool:
        """Returns whether it is a secret file. Rejects a FIFO, whose reader would block."""
        path, requested_path, mode = self._path, self.request.path, 0
        with suppress(OSError):
            mode = self.reader.view.get_mode(path) if self.reader else path.stat().st_mode
        if mode and not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
            raise InvalidInputError(
                "not_a_regular_file", "{path} is not a regular file.", path=path
            )
        if self.reader:
            return self.reader.is_secret_file(path, requested_path)
        return secret_files.is_secret_file(self.context.project_directory, path, requested_path)

    async def execute(self) -> Json:
        response: Json = {"path": str(self._path)}
        root, root_fd, is_file = self.context.project_directory, None, True
        if reader := self.reader:
            entry = await asyncio.to_thread(reader.describe_entry, self._path, self.request.tool)
            if self.request.search and entry["type"] != "missing":
                is_directory = entry["type"] == "directory"
                entry["search_output"] = await self._search(
                    reader, self.request.search, is_directory
                )
            response["sandbox_entry"] = entry
            root, root_fd, is_file = ROOT, reader.view.root_fd, "content" in entry
        else:
            response["hidden"] = await self._list_hidden_patterns()
        if (replaced_texts := self.request.replaced_texts) is not None and is_file:
            response["masked_file"] = await self.context.output_masker.run_with_masker(
                partial(build_masked_file, root, self._path, replaced_texts, root_fd=root_fd)
            )
        return response

    async def _search(
        self, reader: SandboxReader, options: SearchOptions, is_directory: bool
    ) -> str:
        is_grep = self.request.tool == "grep"
        denied_patterns = await run_in_database_thread(
            get_read_patterns, self.config.session_id, allows=False
        )

        def is_hidden(path: str) -> bool:
            # The policy has already decided on a file that the call names.
            is_authorized = is_grep and not is_directory and path == str(self._path)
            return not is_authorized and reader.is_hidden_from_search(
                path, denied_patterns, is_grep
            )

        def is_in_repository() -> bool:
            directories = (self._path, *self._path.parents)
            return any(reader.view.get_mode(directory / ".git") for directory in directories)

        toolchain = self.config.launch.runtime.toolchain
        search = SandboxSearch(self.shell, toolchain, self._path, is_hidden)
        if is_grep:
            return await search.search_content(options, self.request.glob, is_directory)
        return await search.search_names(options, await asyncio.to_thread(is_in_repository))

    async def _list_hidden_patterns(self) -> list[str]:
        """What a search of a directory must skip."""
        tool = self.request.tool
        if tool not in ("grep", "find") or not await asyncio.to_thread(self._path.is_dir):
            return []
        denied = await run_in_database_thread(
            get_read_patterns, self.config.session_id, allows=False
        )
        patterns = [
            *secret_files.SEARCH_EXCLUDED_PATTERNS,
            *secret_files.rebase_patterns(Path(self.approval.target), denied),
        ]
        if tool == "grep":
            masker = self.context.output_masker
            await masker.refresh_index()
            secret_patterns = map(build_exact_pattern, masker.index.list_secret_paths())
            patterns += secret_files.rebase_patterns(Path(self.approval.target), secret_patterns)
            ripgrep = self.config.launch.runtime.toolchain / "bin/rg"
            patterns += await asyncio.to_thread(
                secret_files.find_key_files, ripgrep, self._path, self.request.glob
            )
        return patterns

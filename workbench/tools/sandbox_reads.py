"""Reads the sandbox's files outside the project, and applies the policy for secret files."""

import base64
import stat
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from runtime_manager.common.exceptions import ApplicationError, ToolDeniedError
from runtime_manager.common.records import Json
from workbench.policy import secret_files
from workbench.policy.rules import matches_path_pattern
from workbench.policy.secret_index import SecretIndex
from workbench.shell.sandbox_view import KERNEL_DIRECTORIES, SandboxView

MAX_READ_BYTES = 20 * 2**20


@dataclass(frozen=True)
class SandboxReader:
    """Its methods block, and take resolved paths."""

    view: SandboxView
    project_directory: Path
    index: SecretIndex

    def is_secret_file(self, path: Path, requested_path: str = "") -> bool:
        """Also indexes the credentials in `path`, so that they are masked from now on."""
        if not stat.S_ISREG(self.view.get_mode(path)):
            return False
        name = self._get_rule_path(path)
        is_candidate = secret_files.may_contain_secrets(name)
        max_bytes = MAX_READ_BYTES if is_candidate else secret_files.MAX_KEY_FILE_BYTES
        content = self.view.read_file(path, max_bytes)
        has_private_key = secret_files.contains_private_key(content)
        if is_candidate or has_private_key:
            self.index.add_content(name, content)
        return has_private_key or any(map(secret_files.is_secret_path, (name, requested_path)))

    def is_hidden_from_search(
        self, raw_path: str, denied_patterns: Sequence[str], shows_content: bool
    ) -> bool:
        """`raw_path` is a search result. It ends with a slash if it is a directory."""
        path = Path(raw_path)
        name = self._get_rule_path(path) + "/" * raw_path.endswith("/")
        patterns = (*secret_files.SEARCH_EXCLUDED_PATTERNS, *denied_patterns)
        if any(map(path.is_relative_to, KERNEL_DIRECTORIES)) or any(
            matches_path_pattern(pattern, name) for pattern in patterns
        ):
            return True
        with suppress(ApplicationError):
            return shows_content and self.is_secret_file(path)
        return True

    def describe_entry(self, path: Path, tool: str) -> Json:
        """What the relay's file operations need for a call of `tool`."""
        if not (mode := self.view.get_mode(path)):
            return {"type": "missing"}
        if stat.S_ISDIR(mode):
            entries = self.view.list_directory(path) if tool == "ls" else {}
            return {"type": "directory", "entries": list(entries.items())}
        if tool in ("ls", "grep", "find"):
            return {"type": "file"}
        if len(content := self.view.read_file(path, MAX_READ_BYTES + 1)) > MAX_READ_BYTES:
            raise ToolDeniedError(
                "file_too_large_to_read",
                "Outside the project, file tools read files of up to {max_megabytes} MB. "
                "Use grep, or a command such as tail.",
                max_megabytes=MAX_READ_BYTES >> 20,
            )
        return {"type": "file", "content": base64.b64encode(content).decode()}

    def _get_rule_path(self, path: Path) -> str:
        """A search of the project's parent directory has results in the project."""
        is_in_project = path.is_relative_to(self.project_directory)
        return str(path.relative_to(self.project_directory) if is_in_project else path)

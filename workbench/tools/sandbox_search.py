"""Runs rg and fd in the sandbox, with the options that Pi's grep and find would pass.

The arguments are built here, because one from the relay could make either program run a command.
"""

import asyncio
import base64
import os
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path

from runtime_manager.common.exceptions import ToolDeniedError
from runtime_manager.common.records import get_object_field, get_string_field, parse_record
from runtime_manager.pi.requests import SearchOptions
from workbench.shell.client import Shell
from workbench.shell.sandbox_view import KERNEL_DIRECTORIES, ROOT

SEARCH_TIMEOUT_SECONDS = 60
MAX_OUTPUT_BYTES = 32 * 2**20
CHUNK_BYTES = 2**18
MAX_ERROR_LENGTH = 2000
DEFAULT_MATCH_LIMIT = 100
DEFAULT_PATH_LIMIT = 1000


class SandboxSearch:
    """One search. Its result is the program's standard output, without the hidden paths."""

    def __init__(
        self, shell: Shell, toolchain: Path, root: Path, is_hidden: Callable[[str], bool]
    ) -> None:
        self._shell, self._toolchain, self._root = shell, toolchain, root
        self._is_hidden = cache(is_hidden)
        self._excluded_directories = KERNEL_DIRECTORIES if root == ROOT else ()
        self._lines: list[str] = []
        self._error_lines: list[bytes] = []
        self._result_count = 0

    async def search_content(
        self, options: SearchOptions, glob: str | None, is_directory: bool
    ) -> str:
        context_count = max(0, int(options.context or 0))
        argv = [f"{self._toolchain}/bin/rg", "--no-config", "--json", "--line-number", "--hidden"]
        argv += ["--no-messages", "--no-ignore-messages", f"--context={context_count}"]
        argv += ["--ignore-case"] * options.ignore_case + ["--fixed-strings"] * options.literal
        argv += ["--glob=" + re.sub(r"^(!?)(\./)+", r"\1", glob)] if glob else []
        argv += [f"--glob=!{directory}" for directory in self._excluded_directories]
        argv += ["--", options.pattern, "." if is_directory else str(self._root)]
        limit = max(1, int(DEFAULT_MATCH_LIMIT if options.limit is None else options.limit))
        directory = self._root if is_directory else ROOT
        return await self._run(argv, directory, b"\n", self._add_match, limit + context_count)

    async def search_names(self, options: SearchOptions, is_in_repository: bool) -> str:
        argv = [f"{self._toolchain}/bin/fd", "--color=never", "--hidden", "--glob", "--print0"]
        argv += [] if is_in_repository else ["--no-require-git"]
        argv += [f"--exclude={directory}" for directory in self._excluded_directories]
        pattern = re.sub(r"^(\./)+", "", options.pattern)
        argv += ["--full-path"] if "/" in pattern else []
        if "/" in pattern and not pattern.startswith("/"):  # fd matches the absolute path.
            argv += ["--ignore-case"] if pattern == pattern.lower() else []
            escaped_root = re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", str(self._root).rstrip("/"))
            pattern = f"{escaped_root}/{pattern}"
        argv += ["--", pattern, str(self._root)]
        limit = max(1, int(DEFAULT_PATH_LIMIT if options.limit is None else options.limit))
        return await self._run(argv, ROOT, b"\0", self._add_path, limit)

    def _add_match(self, line: bytes) -> None:
        if not (record := parse_record(line)):
            self._error_lines.append(line)
        elif record.get("type") in ("match", "context"):
            path = get_object_field(get_object_field(record, "data"), "path")
            encoded_name = get_string_field(path, "bytes")
            name = get_string_field(path, "text") or os.fsdecode(base64.b64decode(encoded_name))
            if not self._is_hidden(str(self._root / name)):
                self._lines.append(line.decode(errors="replace"))
                self._result_count += record["type"] == "match"

    def _add_path(self, line: bytes) -> None:
        if not line.startswith(b"/"):
            self._error_lines.append(line)
        elif not self._is_hidden(os.fsdecode(line)):
            self._lines.append(line.decode(errors="replace"))
            self._result_count += 1

    async def _run(
        self,
        argv: list[str],
        directory: Path,
        separator: bytes,
        add_line: Callable[[bytes], None],
        limit: int,
    ) -> str:
        """Stops after `limit` + 1 results, from which Pi can tell that there are more."""

        def add_lines(lines: list[bytes]) -> None:
            for line in lines:
                if line and self._result_count <= limit:
                    add_line(line)

        partial_line, total_bytes = b"", 0
        try:
            async with (
                asyncio.timeout(SEARCH_TIMEOUT_SECONDS),
                self._shell.stream_output(argv, directory) as output,
            ):
                while self._result_count <= limit and (chunk := await output.read(CHUNK_BYTES)):
                    if (total_bytes := total_bytes + len(chunk)) > MAX_OUTPUT_BYTES:
                        raise _build_size_error()
                    *lines, partial_line = (partial_line + chunk).split(separator)
                    await asyncio.to_thread(add_lines, lines)
        except TimeoutError:
            raise _build_size_error() from None
        if not self._lines and (message := b"\n".join([*self._error_lines, partial_line]).strip()):
            cause = message.decode(errors="replace")[:MAX_ERROR_LENGTH]
            raise ToolDeniedError("search_failed", "The search failed: {cause}", cause=cause)
        return "".join(f"{line}\n" for line in self._lines)


def _build_size_error() -> ToolDeniedError:
    return ToolDeniedError(
        "search_too_large",
        "The search exceeded {seconds} seconds or {max_megabytes} MB of output. "
        "Use a smaller directory or a narrower pattern.",
        seconds=SEARCH_TIMEOUT_SECONDS,
        max_megabytes=MAX_OUTPUT_BYTES >> 20,
    )

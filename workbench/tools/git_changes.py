"""Applies what a command changed in the sandbox's copies of Git's config and hooks."""

import asyncio
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from django.utils.translation import gettext

from runtime_manager.common.exceptions import ApplicationError, ToolDeniedError
from runtime_manager.common.redaction import redact
from workbench.executors import run_in_worker_thread
from workbench.models import Approval
from workbench.rendering.diffs import build_unified_diff
from workbench.sandbox import git_settings
from workbench.sandbox.git_protection import GitProtection, resolve_git_directory
from workbench.sandbox.git_settings import Settings
from workbench.sandbox.git_staging import (
    CONFIG_COPY_NAME,
    FileEntry,
    Snapshot,
    StagedDirectory,
    list_changed_names,
    read_snapshot,
    write_entry,
)
from workbench.tools.approval_coordinator import ApprovalCoordinator
from workbench.tools.context import RunContext

HOOKS_PATH_KEY = "core.hookspath"
_EMPTY_FILE = FileEntry(b"")


class GitChanges:
    """Serves one command, after it has exited."""

    def __init__(self, context: RunContext, protection: GitProtection) -> None:
        self._context, self._protection = context, protection
        self._project = context.project_directory
        self.notes: list[str] = []
        """For the model, one for each change that was not applied."""

    async def apply_changes(self) -> None:
        async with self._protection.staging_lock:
            copies = await asyncio.to_thread(self._read_changed_copies)
            for staged, copy in copies.items():
                await self._apply_hooks(staged, copy)
            for staged, copy in copies.items():
                if staged.config_file:
                    await self._apply_config(staged, copy.get(CONFIG_COPY_NAME))
            if copies:
                await asyncio.to_thread(self._protection.refresh_copies)

    def _read_changed_copies(self) -> dict[StagedDirectory, Snapshot]:
        copies = {}
        for staged in self._protection.staged_directories:
            try:
                copy = staged.read_copy()
                if staged.config_file and CONFIG_COPY_NAME not in copy:
                    # Such as `rm -rf .git`, which has failed on the mount. The real files stay.
                    staged.reset_copy()
                elif copy != staged.baseline:
                    copies[staged] = copy
            except (ApplicationError, OSError) as error:
                self._report_failure(staged.directory, error)
                with suppress(ApplicationError, OSError):
                    staged.reset_copy()
        return copies

    async def _apply_hooks(self, staged: StagedDirectory, copy: Snapshot) -> None:
        baseline = staged.baseline
        changes = {
            name: copy.get(name)
            for name in list_changed_names(baseline, copy)
            if name != CONFIG_COPY_NAME or not staged.config_file
        }
        if not changes:
            return
        paths = {staged.directory / name: entry for name, entry in changes.items()}

        def write_hooks() -> None:
            original = staged.read_original()
            if any(original.get(name) != baseline.get(name) for name in changes):
                raise _build_conflict_error()
            # Removals come first, because a file can take the name of a directory.
            for path in sorted(paths, key=lambda path: paths[path] is not None):
                write_entry(path, paths[path])

        try:
            _reject_symlinks(changes.values())
            diff = "".join(
                _build_file_diff(name, baseline.get(name), entry) for name, entry in changes.items()
            )
            await self._ask_user(next(iter(paths)) if len(paths) == 1 else staged.directory, diff)
            await run_in_worker_thread(self._write_with_checkpoint, paths, write_hooks)
        except (ApplicationError, OSError) as error:
            self._report_failure(staged.directory, error)
        for name, entry in changes.items():
            staged.mark_synchronized(name, entry)

    async def _apply_config(self, staged: StagedDirectory, entry: FileEntry | None) -> None:
        assert staged.config_file
        baseline = staged.baseline.get(CONFIG_COPY_NAME, _EMPTY_FILE)

        def split_changes(content: bytes) -> tuple[Settings, Settings, Settings]:
            before, after = map(git_settings.parse_settings, (baseline.content, content))
            changes = git_settings.diff_settings(before, after)
            current = git_settings.parse_settings(staged.read_original()[CONFIG_COPY_NAME].content)
            return current, changes, git_settings.select_plain_changes(current, changes)

        try:
            if entry and entry != baseline:
                _reject_symlinks([entry])
                current, changes, plain = await asyncio.to_thread(split_changes, entry.content)
                await run_in_worker_thread(self._write_settings, staged, plain)
                if others := {key: changes[key] for key in changes if key not in plain}:
                    await self._approve_settings(staged.config_file, current, others)
                    await run_in_worker_thread(self._write_settings, staged, others)
        except (ApplicationError, OSError) as error:
            self._report_failure(staged.config_file, error)
        staged.mark_synchronized(CONFIG_COPY_NAME, entry)

    async def _approve_settings(self, file: Path, current: Settings, changes: Settings) -> None:
        for key, values in changes.items():
            if values and key.startswith(("include.", "includeif.")):
                raise _build_unsupported_error(key)
        before = redact(_format_settings({key: current.get(key, []) for key in changes}))
        diff = build_unified_diff(os.fsencode(before), os.fsencode(_format_settings(changes)))
        if not changes.get(HOOKS_PATH_KEY):
            await self._ask_user(file, diff)
            return
        read_hooks = partial(self._read_new_hooks, file, changes[HOOKS_PATH_KEY][-1])
        hooks = await asyncio.to_thread(read_hooks)
        # Husky's own stubs in `_` come last.
        for name in sorted(hooks, key=lambda name: ("/_/" in name, name)):
            diff += _build_file_diff(name, None, hooks[name])
        await self._ask_user(file, diff)
        # This sandbox can write to the new hook directory. The next one cannot.
        await self._context.worker.shells.close_sandbox()
        if await asyncio.to_thread(read_hooks) != hooks:
            raise _build_conflict_error()

    def _read_new_hooks(self, config_file: Path, hooks_path: str) -> Snapshot:
        """Only a directory of the project's own repository can be protected afterwards."""
        directory = self._project / hooks_path
        is_supported = (
            resolve_git_directory(self._project / ".git") == config_file.parent
            and not hooks_path.startswith(("~", "%", ":"))
            and directory.is_dir()
            and directory.resolve() == directory
        )
        directory = directory.parent if directory.name == "_" else directory
        if not is_supported or self._project not in directory.parents or ".git" in directory.parts:
            raise _build_unsupported_error(f"core.hooksPath={hooks_path}")
        hooks = read_snapshot(directory)
        _reject_symlinks(hooks.values())
        if any(path.is_relative_to(directory) for path in self._context.worker.config.key_files):
            raise _build_unsupported_error(f"core.hooksPath={hooks_path}")
        return {f"{self._format_path(directory)}/{name}": entry for name, entry in hooks.items()}

    def _write_settings(self, staged: StagedDirectory, changes: Settings) -> None:
        assert staged.config_file
        content = staged.read_original()[CONFIG_COPY_NAME].content
        if (new_content := git_settings.apply_settings(content, changes)) != content:
            write = partial(staged.write_config, content, new_content)
            self._write_with_checkpoint([staged.config_file], write)

    def _write_with_checkpoint(self, paths: Iterable[Path], write: Callable[[], None]) -> None:
        recorder = self._context.recorder
        try:
            for path in paths:
                if path.is_relative_to(self._project):
                    recorder.prepare_write(path)
                else:
                    template = gettext("Changes in {path} stay, because it is outside the project.")
                    recorder.add_gap(template.format(path=path.parent))
            write()
        finally:
            with suppress(ApplicationError):
                recorder.release_writer()

    async def _ask_user(self, path: Path, diff: str) -> None:
        run = self._context.run
        approval = Approval(
            session_id=run.session_id,
            run=run,
            project=str(self._project),
            tool="bash",
            kind=Approval.Kind.WRITE,
            target=self._format_path(path),
            detail=diff,
            sandboxed=True,
            risk=Approval.Risk.GIT,
        )
        try:
            await ApprovalCoordinator(self._context).authorize_request(approval)
        finally:
            self._context.spawn_task(self._context.output_masker.mask_audit_record(approval))

    def _report_failure(self, path: Path, error: ApplicationError | OSError) -> None:
        cause = error.model_message if isinstance(error, ApplicationError) else f"{error}."
        self.notes.append(
            f"[The command's change to {self._format_path(path)} was reverted, so Git does not use "
            f"it. Its other effects stay. {cause}]"
        )

    def _format_path(self, path: Path) -> str:
        name = path.relative_to(self._project) if path.is_relative_to(self._project) else path
        return os.fsencode(name).decode(errors="replace")


def _format_settings(settings: Settings) -> str:
    return "".join(f"{key} = {value}\n" for key, values in settings.items() for value in values)


def _build_file_diff(name: str, before: FileEntry | None, after: FileEntry | None) -> str:
    state = "removed" if not after else "executable" if after.is_executable else "not executable"
    header = os.fsencode(f"==> {name} ({state}) <==\n")
    diff = build_unified_diff(
        (before or _EMPTY_FILE).content, header + (after or _EMPTY_FILE).content
    )
    return diff.removesuffix("\n") + "\n"


def _reject_symlinks(entries: Iterable[FileEntry | None]) -> None:
    if any(entry and entry.is_symlink for entry in entries):
        raise ToolDeniedError(
            "hook_is_symlink",
            "A symlink's target could change after its approval. Copy the file instead.",
        )


def _build_conflict_error() -> ToolDeniedError:
    return ToolDeniedError("hooks_changed", "The hooks changed meanwhile. Run the command again.")


def _build_unsupported_error(setting: str) -> ToolDeniedError:
    return ToolDeniedError(
        "git_setting_unsupported",
        "{setting} cannot be set from the sandbox. Use bash_outside_sandbox.",
        setting=setting,
    )

"""Prepares a file write for approval, and then executes exactly the approved write."""

import codecs
import hashlib
import os
import stat
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from runtime_manager.common.atomic_files import open_atomic_writer
from runtime_manager.common.exceptions import ToolDeniedError
from runtime_manager.common.records import Json
from workbench.filesystem import open_parent_directory, read_file, resolve_project_path
from workbench.policy.secret_files import may_contain_secrets
from workbench.policy.secret_index import SecretIndex
from workbench.policy.secret_masker import SecretMasker
from workbench.rendering.diffs import build_unified_diff
from workbench.shell.sandbox_view import ROOT, SandboxView, suspend_capabilities

MAX_WRITE_BYTES = 20 * 2**20


class FileChangedError(ToolDeniedError):
    def __init__(self, path: Path) -> None:
        super().__init__(
            "file_changed",
            "{path} changed while the edit was waiting, so nothing was written. Read it again.",
            path=path,
        )


@dataclass(frozen=True)
class PreparedWrite:
    project: Path
    requested_path: str
    path: Path
    before: bytes | None
    after: bytes
    other_link_count: int = 0
    """The file's other hard links, which keep the old content after an atomic write."""
    view: SandboxView | None = None
    """Set for a path outside the project. `project` is then the sandbox's root."""

    def build_masked_diff(self, index: SecretIndex, is_secret_file: bool) -> str:
        """Masks the values that the file has now. The user must see all that the model adds."""
        relative_path, before = str(_get_display_path(self.project, self.path)), self.before or b""
        if is_secret_file or may_contain_secrets(relative_path):
            index.add_content(relative_path, before)
            index.add_content(relative_path, self.after)
        if is_secret_file and b"\0" in before:
            before = b"[binary or UTF-16 secret file]\n"
        masker, old_text = index.get_masker(), before.decode(errors="surrogateescape")
        masked_texts = (
            masker.mask_text(text, should_mask=lambda value: value in old_text)
            for text in (old_text, self.after.decode())
        )
        return build_unified_diff(*(text.encode(errors="surrogateescape") for text in masked_texts))

    def execute(self) -> None:
        if self.view:
            current_path = self.view.resolve_path(self.project / self.requested_path)
        else:
            current_path = resolve_project_path(self.project, self.requested_path)
        if current_path != self.path:
            raise FileChangedError(_get_display_path(self.project, self.path))
        with suspend_capabilities() if self.view else nullcontext():
            self._replace_file(self.view.root_fd if self.view else None)

    def _replace_file(self, root_fd: int | None) -> None:
        relative_path = _get_display_path(self.project, self.path)
        existing = read_file(self.project, self.path, MAX_WRITE_BYTES + 1, root_fd)
        if (existing[0] if existing else None) != self.before:
            raise FileChangedError(relative_path)
        mode = stat.S_IMODE(existing[1].st_mode) if existing else None
        try:
            with (
                open_parent_directory(self.project, self.path, True, root_fd) as directory_fd,
                open_atomic_writer(
                    Path(self.path.name), mode, directory_fd, keep_attributes=True
                ) as file,
            ):
                file.write(self.after)
                if existing:
                    # Only root may change a file's owner.
                    with suppress(PermissionError):
                        os.fchown(file.fileno(), existing[1].st_uid, existing[1].st_gid)
        except OSError as error:
            raise ToolDeniedError(
                "file_write_failed",
                "{path} could not be written: {reason}.",
                path=relative_path,
                reason=error.strerror,
            ) from None


def _get_display_path(project: Path, path: Path) -> Path:
    return path if project == ROOT else path.relative_to(project)


def build_masked_file(
    project: Path,
    path: Path,
    replaced_texts: Sequence[str],
    masker: SecretMasker,
    root_fd: int | None = None,
) -> Json | None:
    """Return the content to which an edit applies, or None if that is the file itself.

    A value that `replaced_texts` spell out is known to the model, and is not masked.
    """
    if root_fd is None and not (path.is_relative_to(project) and path.is_file()):
        return None
    content = (read_file(project, path, MAX_WRITE_BYTES + 1, root_fd) or (b"",))[0]
    text, known_text = content.decode(errors="replace"), "\n".join(replaced_texts)
    masked_text = masker.mask_text(text, should_mask=lambda value: value not in known_text)
    if masked_text == text:
        return None
    return {"content": masked_text, "base": hashlib.sha256(content).hexdigest()}


def prepare_write(
    project: Path,
    requested_path: str,
    path: Path,
    content: str,
    base_digest: str | None,
    masker: SecretMasker | None = None,
    view: SandboxView | None = None,
) -> PreparedWrite:
    """`masker` replaces the placeholders in `content` with the file's own values."""
    relative_path = _get_display_path(project, path)
    existing = read_file(project, path, MAX_WRITE_BYTES + 1, view.root_fd if view else None)
    before, after = existing[0] if existing else None, content.encode()
    if max(len(before or b""), len(after)) > MAX_WRITE_BYTES:
        raise ToolDeniedError(
            "file_too_large",
            "File tools write files of up to {max_megabytes} MB. Use a command.",
            max_megabytes=MAX_WRITE_BYTES >> 20,
        )
    if base_digest is not None and (
        before is None or hashlib.sha256(before).hexdigest() != base_digest
    ):
        raise FileChangedError(relative_path)
    # Pi reads every file as UTF-8, so `content` has U+FFFD or a guess for each other character.
    if before and before.decode(errors="replace").encode() != before:
        raise ToolDeniedError(
            "file_not_utf8",
            "{path} is not UTF-8, and an edit or a write would damage its other characters. "
            "Change it with a command that keeps its encoding.",
            path=relative_path,
        )
    if masker:
        after = masker.restore_values(content, (before or b"").decode(errors="replace")).encode()
    # The model cannot see a BOM, and without it Windows programs assume a legacy encoding.
    if before and before.startswith(codecs.BOM_UTF8):
        after = codecs.BOM_UTF8 + after.removeprefix(codecs.BOM_UTF8)
    other_link_count = existing[1].st_nlink - 1 if existing else 0
    return PreparedWrite(project, requested_path, path, before, after, other_link_count, view)

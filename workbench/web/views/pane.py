"""The side pane: changes, undo, and the project's files."""

import os
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote, unquote
from uuid import UUID

from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import render
from django.utils.http import content_disposition_header
from django.views.decorators.http import require_POST

from runtime_manager.channels.credentials import get_key_files
from runtime_manager.common.config import get_config
from runtime_manager.common.exceptions import ConflictError, UnavailableError
from runtime_manager.permissions import get_request_actor
from runtime_manager.views.responses import build_success_response
from workbench.actions import changes
from workbench.checkpoints.object_store import Persistence, format_path, get_object_store
from workbench.checkpoints.summary import (
    compute_net_changes,
    count_net_lines,
    describe_mode_change,
    diff_versions,
    filter_file_changes,
    list_git_changes,
)
from workbench.documents.decoding import decode_text, list_encoding_previews
from workbench.filesystem import open_file, open_parent_directory, read_file, resolve_project_path
from workbench.lookups import get_change, get_session
from workbench.models import Checkpoint, Session
from workbench.models.changes import get_undo_states
from workbench.projects.validation import validate_project_directory
from workbench.rendering.highlighting import detect_language
from workbench.web.forms import ChangeSelectorForm, DiffForm, EncodingForm, PathForm, UndoForm
from workbench.web.views.history import stream_in_batches

MAX_LISTED_CHANGES = 500
MAX_DIRECTORY_ENTRIES = 2000
MAX_PREVIEW_BYTES = 300_000
# An SVG can contain scripts, so it is shown as source.
IMAGE_MEDIA_TYPES = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".gif": "image/gif",
    ".webp": "image/webp",
}


def list_changes(request: HttpRequest, session_id: UUID) -> HttpResponse:
    session = get_session(get_request_actor(request), session_id)
    selector = ChangeSelectorForm(request.GET).build_selector()
    checkpoints, store = selector.select_checkpoints(session), get_object_store(session.project_id)
    all_changes = compute_net_changes(checkpoints)
    net_changes, undo_states = filter_file_changes(all_changes), get_undo_states(session.pk)
    turns = session.checkpoints.filter(state=Checkpoint.State.CLOSED, changes__isnull=False)
    turns = turns.filter(project=session.project_id).distinct().order_by("-id")[:100]
    files = [
        (change, *count_net_lines(store, change)) for change in net_changes[:MAX_LISTED_CHANGES]
    ]
    context = {
        "session": session,
        "selector": selector,
        "turns": [(turn, undo_states.get(turn.pk, "")) for turn in turns],
        "git_changes": list_git_changes(all_changes)[:MAX_LISTED_CHANGES],
        "files": files,
        "omitted_count": len(net_changes) - len(files),
        "expired": any(checkpoint.state == Checkpoint.State.EXPIRED for checkpoint in checkpoints),
        "gaps": list(dict.fromkeys(gap for checkpoint in checkpoints for gap in checkpoint.gaps)),
    }
    return render(request, "pane/changes.html", context)


def show_coverage(request: HttpRequest, session_id: UUID) -> HttpResponse:
    session = get_session(get_request_actor(request), session_id)
    context = {
        "config": get_config(),
        "used_bytes": get_object_store(session.project_id).used_bytes,
    }
    return render(request, "pane/coverage.html", context)


def show_diff(request: HttpRequest, session_id: UUID, first: int, last: int) -> HttpResponse:
    actor = get_request_actor(request)
    old = get_change(actor, session_id, first).old_version
    change = get_change(actor, session_id, last)
    store, new = get_object_store(change.checkpoint.project_id), change.new_version
    if DiffForm.parse(request.GET)["undo"]:
        with store.lock:
            current = store.try_store_version(
                change.checkpoint.project.directory, bytes(change.path), Persistence.SMALL
            )
        old, new = current, old
    context = {
        "text": diff_versions(store, old, new),
        "note": describe_mode_change(old, new),
        "language": detect_language(format_path(bytes(change.path))),
    }
    return render(request, "pane/diff.html", context)


def preview_undo(request: HttpRequest, session_id: UUID) -> HttpResponse:
    actor = get_request_actor(request)
    session = get_session(actor, session_id)
    selector = ChangeSelectorForm(request.GET).build_selector()
    plan = changes.preview_undo(actor, session, selector)
    steps = sorted(
        (step for step in plan.steps if step.conflict or not step.is_directory),
        key=lambda step: not step.conflict,
    )
    context = {
        "session": session,
        "selector": selector,
        "plan": plan,
        "steps": steps[:MAX_LISTED_CHANGES],
        "omitted_count": len(steps[MAX_LISTED_CHANGES:]),
    }
    return render(request, "pane/undo.html", context)


@require_POST
def undo_changes(request: HttpRequest, session_id: UUID) -> HttpResponse:
    actor, form = get_request_actor(request), UndoForm(request.POST)
    values, session = form.get_values(), get_session(actor, session_id)
    selector, overwrite = form.build_selector(), values["overwrite"]
    if values["overwrite_all"]:  # The page lists only the first conflicts.
        plan = changes.preview_undo(actor, session, selector)
        overwrite = {step.change.last for step in plan.steps}
    changes.undo_changes(actor, session, selector, values["digest"], overwrite, values["rewind"])
    return build_success_response(request)


def _resolve_requested_path(request: HttpRequest, session: Session) -> Path:
    """The parameter `path` is percent-encoded twice, because a file name need not be UTF-8."""
    validate_project_directory(session.project.directory)
    requested_path = unquote(PathForm.parse(request.GET)["path"], errors="surrogateescape")
    return resolve_project_path(session.project.directory, requested_path or ".", get_key_files())


def _format_name(path: Path) -> str:
    return format_path(os.fsencode(path.name))


def _encode_path(path: Path) -> str:
    return quote(quote(os.fsencode(path)))


def browse_files(request: HttpRequest, session_id: UUID) -> HttpResponse:
    session = get_session(get_request_actor(request), session_id)
    project_directory, path = session.project.directory, _resolve_requested_path(request, session)
    relative_path = path.relative_to(project_directory)
    ancestors = reversed([relative_path, *relative_path.parents][:-1])
    context: dict[str, object] = {
        "session": session,
        "breadcrumbs": [(_format_name(ancestor), _encode_path(ancestor)) for ancestor in ancestors],
        "path": _encode_path(relative_path),
    }
    if path.is_dir():
        children = _list_directory(project_directory, path)
        entries = [
            (_format_name(relative_path / name), _encode_path(relative_path / name), is_file)
            for is_file, _, name in children[:MAX_DIRECTORY_ENTRIES]
        ]
        context |= {"entries": entries, "omitted_count": len(children) - len(entries)}
        return render(request, "pane/directory.html", context)
    if not (result := read_file(project_directory, path, MAX_PREVIEW_BYTES)):
        raise ConflictError(
            "file_not_found",
            "There is no {path} in the project.",
            path=format_path(os.fsencode(relative_path)),
        )
    content, status = result
    is_truncated = status.st_size > MAX_PREVIEW_BYTES
    encoding = EncodingForm.parse(request.GET)["encoding"]
    decoded = decode_text(content, encoding, is_truncated=is_truncated)
    if decoded and (decoded.is_uncertain or encoding):
        context |= {
            "decoded": decoded,
            "encoding_previews": list_encoding_previews(content, decoded, is_truncated),
        }
    context |= {
        "size": status.st_size,
        "is_truncated": is_truncated,
        "is_image": path.suffix.lower() in IMAGE_MEDIA_TYPES,
        "text": decoded.text if decoded and "\0" not in decoded.text else None,
        "language": detect_language(_format_name(relative_path)),
    }
    return render(request, "pane/file.html", context)


def _list_directory(project_directory: Path, directory: Path) -> list[tuple[bool, str, str]]:
    """(is_file, lowercase name, name) of each entry, with directories first."""
    try:
        # Opening the parent of any child opens `directory` without following symbolic links.
        with (
            open_parent_directory(project_directory, directory / "child") as descriptor,
            os.scandir(descriptor) as entries,
        ):
            return sorted(
                (not entry.is_dir(follow_symlinks=False), entry.name.lower(), entry.name)
                for entry in entries
            )
    except OSError as error:
        raise UnavailableError(
            "directory_unreadable", "That folder cannot be read: {reason}.", reason=error.strerror
        ) from None


def download_file(request: HttpRequest, session_id: UUID) -> StreamingHttpResponse:
    session = get_session(get_request_actor(request), session_id)
    path = _resolve_requested_path(request, session)
    if not (file := open_file(session.project.directory, path)):
        raise ConflictError("file_not_found", "That file is gone. Reload the list.")

    def read_chunks() -> Iterator[bytes]:
        with file:
            yield from iter(lambda: file.read(2**15), b"")

    name = "".join(filter(str.isprintable, _format_name(path)))
    headers = {
        "Content-Disposition": content_disposition_header(True, name) or "",
        "Content-Security-Policy": "default-src 'none'; sandbox",
        "Cross-Origin-Resource-Policy": "same-origin",
        "Cache-Control": "no-store",
    }
    media_type = IMAGE_MEDIA_TYPES.get(path.suffix.lower(), "application/octet-stream")
    return StreamingHttpResponse(stream_in_batches(read_chunks()), media_type, headers=headers)

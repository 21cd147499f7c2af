"""Endpoints for the composer, and for the source text and images of messages."""

import base64
from collections.abc import Iterable
from dataclasses import asdict
from uuid import UUID

from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.utils.translation import gettext
from django.views.decorators.http import require_POST

from runtime_manager.common.exceptions import ConflictError, InvalidInputError
from runtime_manager.common.records import get_object_field, get_string_field
from runtime_manager.permissions import get_request_actor
from runtime_manager.views.responses import build_success_response
from workbench.actions import prompts
from workbench.event_bus.bus import event_bus
from workbench.event_bus.commands import GetSnapshot, ListSlashCommands
from workbench.history.index import read_entries
from workbench.history.pagination import find_item
from workbench.lookups import get_session
from workbench.models import Attachment
from workbench.projects.file_search import search_file_names
from workbench.projects.validation import validate_project_directory
from workbench.runs.attachments import IMAGE_TYPES, MAX_UPLOAD_BYTES
from workbench.transcript.items import Text
from workbench.transcript.pi_messages import get_image_blocks
from workbench.web.forms import AttachmentForm, QueuedPromptForm, ReplySourceForm, SearchForm


def _serialize_attachment(attachment: Attachment) -> dict[str, object]:
    return {"id": attachment.pk, "name": attachment.name, "image": attachment.is_image}


def _build_draft_response(
    text: str, attachments: Iterable[Attachment], replaces: int | None
) -> JsonResponse:
    serialized_attachments = list(map(_serialize_attachment, attachments))
    return JsonResponse({"text": text, "attachments": serialized_attachments, "replaces": replaces})


@require_POST
def edit_message(request: HttpRequest, session_id: UUID, seq: int) -> JsonResponse:
    actor = get_request_actor(request)
    text, attachments = prompts.copy_message(actor, get_session(actor, session_id), seq)
    return _build_draft_response(prompts.format_composer_input(text), attachments, seq)


@require_POST
def edit_queued_prompt(request: HttpRequest, session_id: UUID) -> JsonResponse:
    actor, sender_id = get_request_actor(request), QueuedPromptForm.parse(request.POST)["id"]
    prompt = prompts.hold_prompt(actor, get_session(actor, session_id), sender_id)
    text = prompts.format_composer_input(prompt.text, prompt.kind)
    attachments = prompt.attachments.defer("content").order_by("pk")
    return _build_draft_response(text, attachments, prompt.replaces)


@require_POST
def send_queued_prompt(request: HttpRequest, session_id: UUID) -> HttpResponse:
    actor, sender_id = get_request_actor(request), QueuedPromptForm.parse(request.POST)["id"]
    prompts.resubmit_prompt(actor, get_session(actor, session_id), sender_id)
    return build_success_response(request)


@require_POST
def discard_queued_prompt(request: HttpRequest, session_id: UUID) -> HttpResponse:
    actor, sender_id = get_request_actor(request), QueuedPromptForm.parse(request.POST)["id"]
    prompts.recall_prompt(actor, get_session(actor, session_id), sender_id)
    return build_success_response(request)


@require_POST
def upload_attachment(request: HttpRequest, session_id: UUID) -> JsonResponse:
    actor = get_request_actor(request)
    fields = AttachmentForm.parse(request.POST, request.FILES)
    if not (files := fields["file"]):
        raise InvalidInputError("file_required", "Choose a file first.")
    name, content = files[0].name or "", files[0].read(MAX_UPLOAD_BYTES + 1)
    session, charset = get_session(actor, session_id), files[0].charset or ""
    upload = prompts.upload_attachment(actor, session, name, content, fields["encoding"], charset)
    previews = list(map(asdict, upload.encoding_previews))
    return JsonResponse(
        _serialize_attachment(upload.attachment)
        | {"warnings": upload.warnings, "encoding_previews": previews}
    )


def list_completions(request: HttpRequest, session_id: UUID) -> JsonResponse:
    session = get_session(get_request_actor(request), session_id)
    query = SearchForm.parse(request.GET)["q"]
    if query.startswith("/"):
        commands = [
            ("compact", gettext("Summarise the earlier conversation to free context")),
            *event_bus.request_blocking(ListSlashCommands(session.pk)),
        ]
        completions = [
            (f"/{name}", description)
            for name, description in commands
            if query[1:].lower() in name.lower()
        ]
    else:
        validate_project_directory(session.project.directory)
        names = search_file_names(session.project.directory, query.removeprefix("@"))
        completions = [(f'@"{name}"' if " " in name else f"@{name}", "") for name in names]
    return JsonResponse(completions, safe=False)


def get_reply_source(request: HttpRequest, session_id: UUID, key: str) -> HttpResponse:
    """A reply's Markdown, for copying."""
    session = get_session(get_request_actor(request), session_id)
    snapshot = event_bus.request_blocking(GetSnapshot(session.pk))
    live_item = next((item for item in snapshot.items if item.key == key), None)
    item = live_item or find_item(session, key, ReplySourceForm.parse(request.GET)["near"])
    if not isinstance(item, Text):
        raise ConflictError("reply_not_found", "That reply is no longer here. Reload the page.")
    return HttpResponse(item.text, "text/plain; charset=utf-8")


def get_image(request: HttpRequest, session_id: UUID, seq: int, index: int) -> HttpResponse:
    session = get_session(get_request_actor(request), session_id)
    for _, record in read_entries(session, session.entries.filter(seq=seq)):
        images = get_image_blocks(get_object_field(record, "message"))
        if index < len(images) and (media_type := images[index].get("mimeType")) in IMAGE_TYPES:
            try:
                content = base64.b64decode(get_string_field(images[index], "data"))
            except ValueError:
                break
            return HttpResponse(
                content, media_type, headers={"Cache-Control": "private, max-age=86400"}
            )
    raise Http404

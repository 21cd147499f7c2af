"""Routes for prompts, the queue and runs."""

from typing import Any, Literal
from uuid import UUID

from django.http import HttpRequest
from ninja import Query, Router, Schema, Status
from pydantic import Field

from panel.api.authentication import (
    PROMPT,
    READ,
    build_route_options,
    get_token_actor,
)
from panel.api.schemas import (
    SESSION_PATH,
    Listing,
    Number,
    Paging,
    RequestBody,
    build_responses,
    serialize_page,
)
from panel.api.sessions import SessionOut
from runtime_manager.permissions import Permission
from workbench import lookups
from workbench.actions import prompts
from workbench.models import Prompt, Session
from workbench.pagination import paginate_by_id
from workbench.runs.attachments import MAX_UPLOAD_BYTES, Upload
from workbench.runs.lifecycle import get_reply_texts
from workbench.transcript.items import Text

router = Router(tags=["prompts"])
_FILE_CONTENT = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
_UPLOAD_OPTIONS = build_route_options(
    Permission.PROMPT, requestBody={"required": True, "content": _FILE_CONTENT}
)


class NewPrompt(RequestBody):
    id: str = Field(min_length=1, max_length=100, description="Your idempotency key.")
    text: str
    steer: bool = Field(False, description="Join the current run after its current step.")
    attachments: list[Number] = Field([], max_length=100)


class PromptOut(Schema):
    id: str = Field(validation_alias="sender_id")
    text: str
    state: Literal[
        "queued",
        "held",
        "recalled",
        "waiting",
        "running",
        "finished",
        "stopped",
        "failed",
        "interrupted",
    ]
    error: str = Field("", validation_alias="run.error")

    @staticmethod
    def resolve_state(prompt: Prompt) -> str:
        return prompt.run.state if prompt.run else prompt.state


class QueuedPromptOut(PromptOut):
    @staticmethod
    def resolve_state(prompt: Prompt) -> str:
        """The state in the queue, even if the prompt has returned from a run."""
        return prompt.state


class PromptDetail(PromptOut):
    reply: list[Text] = Field(description="The stored replies of its run.")

    @staticmethod
    def resolve_reply(prompt: Prompt) -> list[Text]:
        return get_reply_texts(prompt.run) if prompt.run else []


class EncodingPreviewOut(Schema):
    encoding: str
    preview: str


class AttachmentOut(Schema):
    id: int = Field(validation_alias="attachment.id")
    name: str = Field(validation_alias="attachment.name")
    media_type: str = Field(validation_alias="attachment.media_type")
    warnings: list[str] = Field(description="What was left out, or is uncertain.")
    encoding_previews: list[EncodingPreviewOut] = Field(
        description="Empty unless the encoding is uncertain. The first one was used. "
        "To choose one, upload the file again with `encoding`."
    )


@router.post(f"{SESSION_PATH}/prompts", response=build_responses(PromptOut, 202), **PROMPT)
def send_prompt(request: HttpRequest, session_id: UUID, body: NewPrompt) -> Status[Prompt]:
    """The prompt is stored before the response, and runs now or after the active run."""
    actor = get_token_actor(request)
    session = lookups.get_session(actor, session_id, Permission.PROMPT)
    kind = Prompt.Kind.STEER if body.steer else Prompt.Kind.MESSAGE
    prompt = prompts.submit_prompt(actor, session, body.id, body.text, kind, body.attachments)
    return Status(202, prompt)


@router.get(
    f"{SESSION_PATH}/prompts/{{path:prompt_id}}", response=build_responses(PromptDetail), **READ
)
def get_prompt(request: HttpRequest, session_id: UUID, prompt_id: str) -> Prompt:
    return lookups.get_prompt(get_token_actor(request), session_id, prompt_id)


@router.get(f"{SESSION_PATH}/queue", response=build_responses(Listing[QueuedPromptOut]), **READ)
def list_queue(request: HttpRequest, session_id: UUID, paging: Query[Paging]) -> dict[str, Any]:
    """A held prompt does not run unless it is sent again."""
    session = lookups.get_session(get_token_actor(request), session_id)
    rows = session.prompts.filter(state__in=[Prompt.State.QUEUED, Prompt.State.HELD])
    return serialize_page(paginate_by_id(rows, paging.cursor, paging.limit))


@router.delete(
    f"{SESSION_PATH}/queue/{{path:prompt_id}}", response=build_responses(QueuedPromptOut), **PROMPT
)
def recall_prompt(request: HttpRequest, session_id: UUID, prompt_id: str) -> Prompt:
    actor = get_token_actor(request)
    session = lookups.get_session(actor, session_id, Permission.PROMPT)
    return prompts.recall_prompt(actor, session, prompt_id)


@router.post(
    f"{SESSION_PATH}/attachments",
    response=build_responses(AttachmentOut, 201),
    operation_id="upload",
    **_UPLOAD_OPTIONS,
)
def upload_attachment(
    request: HttpRequest, session_id: UUID, name: str, encoding: str = ""
) -> Status[Upload]:
    """The body is the file. Pass the returned `id` in a prompt's `attachments`."""
    actor, content = get_token_actor(request), request.read(MAX_UPLOAD_BYTES + 1)
    session = lookups.get_session(actor, session_id, Permission.PROMPT)
    charset = (request.content_params or {}).get("charset", "")
    return Status(201, prompts.upload_attachment(actor, session, name, content, encoding, charset))


@router.post(
    f"{SESSION_PATH}/stop", response=build_responses(SessionOut), operation_id="stop", **PROMPT
)
def stop_run(request: HttpRequest, session_id: UUID) -> Session:
    """The status changes asynchronously. Queued prompts are held."""
    actor = get_token_actor(request)
    session = lookups.get_session(actor, session_id, Permission.PROMPT)
    prompts.stop_run(actor, session)
    return session


@router.post(
    f"{SESSION_PATH}/continue",
    response=build_responses(SessionOut),
    operation_id="carry_on",
    **PROMPT,
)
def continue_run(request: HttpRequest, session_id: UUID) -> Session:
    """Resume an interrupted or failed run."""
    actor = get_token_actor(request)
    prompts.continue_run(actor, lookups.get_session(actor, session_id, Permission.PROMPT))
    return lookups.get_session(actor, session_id, Permission.PROMPT)

"""Routes for checkpoints, file changes and undo."""

from datetime import datetime
from typing import Any, Literal
from uuid import UUID

from django.http import HttpRequest
from ninja import Query, Router, Schema
from pydantic import BaseModel, Field

from panel.api.authentication import (
    APPROVE,
    READ,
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
from runtime_manager.permissions import Actor
from workbench import lookups
from workbench.actions import changes
from workbench.checkpoints.object_store import get_object_store
from workbench.checkpoints.selection import ChangeSelector
from workbench.checkpoints.summary import (
    NetFileChange,
    compute_net_changes,
    diff_versions,
    filter_file_changes,
)
from workbench.models import Session
from workbench.pagination import Page, paginate_by_id, paginate_by_offset
from workbench.policy.secret_files import is_secret_path
from workbench.policy.secret_index import get_secret_index

router = Router(tags=["changes"])


class CheckpointOut(Schema):
    id: int
    label: str
    state: Literal["open", "closed", "expired"]
    gaps: list[str] = Field(description="What it cannot restore.")
    caches: list[str] = Field(description="The regenerable caches that it leaves out.")
    commits: list[tuple[str, str]] = Field(description="The id and subject of each new commit.")
    created_at: datetime


class FileChange(BaseModel):
    id: int
    path: str
    verb: Literal["added", "changed", "deleted"]
    diff: str | None = Field(
        description="Secrets are masked. Null for a binary, large or secret file."
    )


class Extent(Schema):
    turn: Number = Field(0, description="A checkpoint's id.")
    since: Number = Field(0, description="The `seq` of a user's message.")
    change: Number = Field(0, description="The id of one file's change.")


class Undo(RequestBody):
    turn: Number = 0
    since: Number = 0
    change: Number = 0
    digest: str = Field("", description="The preview's. Without it, any conflict rejects the undo.")
    overwrite: list[Number] = Field([], description="The conflicting changes to undo regardless.")
    rewind: bool = Field(False, description="With `since`: rewind the conversation too.")


class Step(Schema):
    id: int = Field(validation_alias="change.last")
    path: str = Field(validation_alias="change.name")
    verb: str
    conflict: str
    paths: list[str] = Field(
        validation_alias="names", description="The first few paths that go back together."
    )
    restores_user_version: bool = Field(
        description="Whether, without `overwrite`, the conflict goes back to the version that "
        "someone else left between two of the agent's changes. Otherwise it stays as it is."
    )


class Preview(Schema):
    digest: str
    steps: list[Step]
    gaps: list[str]


class Undone(BaseModel):
    checkpoint: int = Field(description="Undo this turn to undo the undo.")
    files: list[str]
    gaps: list[str]


def _build_selector(actor: Actor, session: Session, parameters: Extent | Undo) -> ChangeSelector:
    """Defaults to the last turn that changed a file."""
    selector = ChangeSelector(parameters.turn, parameters.since, parameters.change)
    return changes.select_last_turn(actor, session) if selector == ChangeSelector() else selector


@router.get(f"{SESSION_PATH}/checkpoints", response=build_responses(Listing[CheckpointOut]), **READ)
def list_checkpoints(
    request: HttpRequest, session_id: UUID, paging: Query[Paging]
) -> dict[str, Any]:
    """One for each turn with effects and each undo, the newest first."""
    rows = lookups.get_session(get_token_actor(request), session_id).checkpoints.all()
    return serialize_page(paginate_by_id(rows, paging.cursor, paging.limit, newest_first=True))


@router.get(f"{SESSION_PATH}/changes", response=build_responses(Listing[FileChange]), **READ)
def list_changes(
    request: HttpRequest, session_id: UUID, query: Query[Extent], paging: Query[Paging]
) -> dict[str, Any]:
    """Net file changes of the whole session, unless a parameter narrows the selection."""
    session = lookups.get_session(get_token_actor(request), session_id)
    checkpoints = ChangeSelector(query.turn, query.since).select_checkpoints(session)
    net_changes = [
        change
        for change in filter_file_changes(compute_net_changes(checkpoints))
        if query.change in (0, change.last)
    ]
    page = paginate_by_offset(net_changes, paging.cursor, paging.limit)
    store, secret_index = (
        get_object_store(session.project_id),
        get_secret_index(session.project.directory),
    )
    secret_index.refresh(poll_all=True)

    def build_masked_diff(change: NetFileChange) -> str | None:
        if is_secret_path(change.name):
            return None
        diff = diff_versions(store, change.old, change.new)
        return diff and secret_index.get_masker().mask_text(diff)

    items = [
        {
            "id": change.last,
            "path": change.name,
            "verb": change.verb,
            "diff": build_masked_diff(change),
        }
        for change in page.items
    ]
    return serialize_page(Page(items, page.next_cursor))


@router.get(f"{SESSION_PATH}/undo", response=build_responses(Preview), **READ)
def preview_undo(request: HttpRequest, session_id: UUID, query: Query[Extent]) -> object:
    actor = get_token_actor(request)
    session = lookups.get_session(actor, session_id)
    return changes.preview_undo(actor, session, _build_selector(actor, session, query))


@router.post(
    f"{SESSION_PATH}/undo", response=build_responses(Undone), operation_id="undo", **APPROVE
)
def undo_changes(request: HttpRequest, session_id: UUID, body: Undo = Undo()) -> Undone:  # noqa: B008
    """Without a body, it restores the files of the last turn that changed any."""
    actor = get_token_actor(request)
    session = lookups.get_session(actor, session_id)
    selector = _build_selector(actor, session, body)
    checkpoint = changes.undo_changes(
        actor, session, selector, body.digest, body.overwrite, body.rewind
    )
    files = [change.name for change in filter_file_changes(compute_net_changes([checkpoint]))]
    return Undone(checkpoint=checkpoint.pk, files=files, gaps=checkpoint.gaps)

"""Schemas that all routes share. Schema class names are part of the OpenAPI document."""

from typing import Annotated, Any

from ninja import Path, Schema
from pydantic import BaseModel, ConfigDict, Field

from panel.api.errors import Error
from workbench.pagination import DEFAULT_PAGE_SIZE, Page

Number = Annotated[int, Field(ge=0, lt=2**53)]
PathNumber = Annotated[int, Path(ge=0, lt=2**53)]
CURSOR_PATTERN = r"^[0-9]{0,18}$"
SESSION_PATH = "/sessions/{uuid:session_id}"


class RequestBody(BaseModel):
    # A length limit also makes pydantic reject a string with lone surrogates.
    model_config = ConfigDict(extra="forbid", str_max_length=2**20)


class Listing[T](BaseModel):
    items: list[T]
    next: str | None = Field(None, description="Pass it as `cursor` to get the next page.")


class Paging(Schema):
    cursor: str = Field("", pattern=CURSOR_PATTERN)
    limit: int = Field(DEFAULT_PAGE_SIZE, ge=1, le=200)


def serialize_page(page: Page[Any]) -> dict[str, Any]:
    """The fields of a `Listing`."""
    return {"items": page.items, "next": page.next_cursor}


def build_responses(schema: object, *statuses: int) -> dict[Any, object]:
    """A route's `response` argument: `schema` for `statuses` (default 200), and the errors."""
    error_statuses = frozenset([400, 401, 403, 404, 409, 413, 422])
    return {frozenset(statuses or [200]): schema, error_statuses: Error}

"""Cursor pagination of lists, for pages and the API. Callers validate a cursor's syntax."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from django.db.models import Model, Q, QuerySet

from workbench.models import Session

DEFAULT_PAGE_SIZE = 50
_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)


@dataclass(frozen=True)
class Page[T]:
    items: list[T]
    next_cursor: str | None = None
    """None on the last page."""


def paginate_by_id[M: Model](
    rows: QuerySet[M], cursor: str = "", limit: int = DEFAULT_PAGE_SIZE, newest_first: bool = False
) -> Page[M]:
    """`cursor` is the last row's id, so insertions and deletions do not shift the next page."""
    if cursor:
        rows = rows.filter(**{"pk__lt" if newest_first else "pk__gt": int(cursor)})
    rows = rows.order_by("-pk" if newest_first else "pk")
    return _build_page(rows[: limit + 1], limit, lambda row: str(row.pk))


def paginate_by_offset[T](
    rows: Sequence[T] | QuerySet[Model, T], cursor: str = "", limit: int = DEFAULT_PAGE_SIZE
) -> Page[T]:
    """`cursor` is the index of the page's first row."""
    start = int(cursor or 0)
    return _build_page(rows[start : start + limit + 1], limit, lambda _: str(start + limit))


def paginate_by_creation_time(
    sessions: QuerySet[Session], cursor: str = "", limit: int = DEFAULT_PAGE_SIZE
) -> Page[Session]:
    """Newest first. `cursor` is MICROSECONDS.ID of the last session, because UUIDs are random."""
    microseconds, _, last_id = cursor.partition(".")
    if last_id:
        created_at = _EPOCH + int(microseconds) * _MICROSECOND
        sessions = sessions.filter(created_at__lte=created_at).exclude(
            Q(created_at=created_at, id__gte=last_id)
        )
    return _build_page(
        sessions.order_by("-created_at", "-id")[: limit + 1],
        limit,
        lambda session: f"{(session.created_at - _EPOCH) // _MICROSECOND}.{session.pk.hex}",
    )


def _build_page[T](rows: Iterable[T], limit: int, build_cursor: Callable[[T], str]) -> Page[T]:
    """`rows` has up to `limit` + 1 items. The extra item shows that there is a next page."""
    items = list(rows)
    return Page(items[:limit], build_cursor(items[limit - 1]) if len(items) > limit else None)

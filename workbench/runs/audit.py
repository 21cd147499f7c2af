"""Filters and exports the audit log of requests and decisions."""

from collections.abc import AsyncIterator
from datetime import date, datetime, time, timedelta, tzinfo
from uuid import UUID

from django.db.models import Case, Q, QuerySet, TextField, Value, When
from django.db.models.functions import Concat, Left, Length, Replace, Substr
from pydantic import BaseModel
from pydantic_core import to_json

from workbench.models import Approval, Session

EXPORTED_FIELDS = (
    *("id", "created_at", "project", "session", "run", "tool", "kind", "target", "detail", "risk"),
    *("sandboxed", "state", "decided_by", "decided_at", "reason"),
    *("outcome", "exit_code", "seconds"),
)
EXPORT_BATCH_SIZE = 200
# One more than the list displays, so that it can mark a truncation.
SUMMARY_LENGTH = 201
# Beyond these dates, the conversion to UTC could overflow.
MIN_DATE, MAX_DATE = date(1970, 1, 1), date(9998, 1, 1)


class AuditFilter(BaseModel):
    q: str = ""
    project: str = ""
    session: UUID | None = None
    kind: Approval.Kind | None = None
    state: Approval.State | None = None
    sandboxed: bool | None = None
    since: date | None = None
    until: date | None = None

    def filter_records(self, records: QuerySet[Approval], time_zone: tzinfo) -> QuerySet[Approval]:
        """`since` and `until` are inclusive dates in `time_zone`."""
        records = records.filter(
            **self.model_dump(exclude_defaults=True, exclude={"q", "since", "until"})
        )
        if self.since:
            records = records.filter(created_at__gte=_get_day_start(self.since, time_zone))
        if self.until:
            end = _get_day_start(self.until, time_zone) + timedelta(days=1)
            records = records.filter(created_at__lt=end)
        return _filter_by_text(records, text) if (text := self.q.strip()) else records


def _get_day_start(day: date, time_zone: tzinfo) -> datetime:
    return datetime.combine(min(max(day, MIN_DATE), MAX_DATE), time.min, time_zone)


def _filter_by_text(records: QuerySet[Approval], text: str) -> QuerySet[Approval]:
    # A command tool's `detail` is quoted by `shlex.join`, so single quotes are ignored in it.
    unquoted_detail = Replace(
        Replace("detail", Value("'\"'\"'"), output_field=TextField()),
        Value("'"),
        output_field=TextField(),
    )
    unquoted_text = text.replace("'\"'\"'", "").replace("'", "") or text
    return records.alias(unquoted_detail=unquoted_detail).filter(
        Q(target__icontains=text)
        | Q(decided_by__icontains=text)
        | Q(kind=Approval.Kind.TOOL, unquoted_detail__icontains=unquoted_text)
    )


def annotate_summaries(records: QuerySet[Approval]) -> QuerySet[Approval]:
    """Add `summary`: the start of a tool's arguments, or of any other request's target."""
    has_arguments = Q(kind=Approval.Kind.TOOL) & ~Q(detail="")
    starts_with_tool = Q(detail__startswith=Concat("tool", Value(" ")))
    summary = Case(
        When(
            has_arguments & starts_with_tool,
            then=Substr("detail", Length("tool") + 2, SUMMARY_LENGTH),
        ),
        When(has_arguments, then=Left("detail", SUMMARY_LENGTH)),
        default=Left("target", SUMMARY_LENGTH),
        output_field=TextField(),
    )
    return records.annotate(summary=summary)


def erase_audit_content(session: Session) -> None:
    """Delete the diffs, tool arguments and outputs of `session`, and keep its records."""
    session.approvals.update(detail="", arguments=[], output="")


async def stream_json_lines(records: QuerySet[Approval]) -> AsyncIterator[bytes]:
    last_id = 0
    while rows := [
        row
        async for row in records.filter(pk__gt=last_id)
        .order_by("pk")
        .values(*EXPORTED_FIELDS)[:EXPORT_BATCH_SIZE]
    ]:
        last_id = rows[-1]["id"]
        yield b"".join(to_json(row) + b"\n" for row in rows)

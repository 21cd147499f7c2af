"""Records token usage and cost during indexing, and aggregates them for the Usage page."""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Any

from django.db.models import QuerySet, Sum
from django.utils import timezone

from runtime_manager.common.records import (
    Json,
    get_content_text,
    get_object_field,
    get_string_field,
)
from runtime_manager.permissions import Actor
from workbench.lookups import list_visible
from workbench.models import HistoryIndex, Project, Session, Usage
from workbench.transcript.pi_messages import get_channel_name

INTERVAL_MINUTES = 15
# An earlier timestamp is corrupt, and would stretch the "All time" chart.
MIN_TIMESTAMP = datetime(2020, 1, 1, tzinfo=UTC)


def _get_amount(record: Json, name: str) -> float:
    value = record.get(name)
    return value if isinstance(value, int | float) and 0 < value < 1e8 else 0


def count_tokens(usage: Json) -> int:
    return int(
        sum(_get_amount(usage, name) for name in ("input", "output", "cacheRead", "cacheWrite"))
    )


def parse_timestamp(record: Json) -> datetime | None:
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(get_string_field(record, "timestamp")).astimezone(UTC)
    return None


def record_usage(session: Session, index: HistoryIndex, records: Iterable[Json]) -> None:
    """Add the usage in `records` to `index`, and store each request that has no row yet."""
    rows, fingerprints = [], []
    for record in records:
        source = get_object_field(record, "message") or record
        if model_name := get_string_field(source, "model"):
            index.is_model_free = get_object_field(source, "pilothouse").get("free") is True
        if not (usage := get_object_field(source, "usage")):
            continue
        tokens, costs = count_tokens(usage), get_object_field(usage, "cost")
        cost = _get_amount(costs, "total")
        fingerprints.append(_compute_fingerprint(record, tokens))
        if get_string_field(record, "timestamp") < index.forked_at:
            continue
        has_price = cost or costs.get("totalFromProvider") or index.is_model_free
        row = Usage(
            session=session,
            project_id=session.project_id,
            fingerprint=fingerprints[-1],
            interval_start=_get_interval_start(record, session),
            model=f"{get_channel_name(source)}/{model_name}"[:400] if model_name else session.model,
            tokens=tokens,
            cost=cost,
            unpriced_tokens=0 if has_price else tokens,
        )
        index.tokens += row.tokens
        index.cost += row.cost
        index.unpriced_tokens += row.unpriced_tokens
        rows.append(row)
    Usage.objects.filter(fingerprint__in=fingerprints).exclude(session=session).update(
        is_shared=True
    )
    Usage.objects.bulk_create(rows, ignore_conflicts=True)


def _compute_fingerprint(record: Json, tokens: int) -> str:
    """Hash only the fields that a fork, an import's repair and Pi's rewrites all preserve."""
    text = get_content_text(get_object_field(record, "message").get("content"))
    fields = [get_string_field(record, "id"), get_string_field(record, "timestamp"), tokens, text]
    return hashlib.blake2b(json.dumps(fields).encode(), digest_size=16).hexdigest()


def _get_interval_start(record: Json, session: Session) -> datetime:
    timestamp = parse_timestamp(record)
    if not timestamp or timestamp < MIN_TIMESTAMP:
        timestamp = session.created_at
    timestamp = min(timestamp, timezone.now())
    minute = timestamp.minute - timestamp.minute % INTERVAL_MINUTES
    return timestamp.replace(minute=minute, second=0, microsecond=0)


def delete_imported_usage(session: Session) -> None:
    """Deleting an import reverts it, unless it was continued or another session shares it."""
    if session.origin and not session.runs.exists():
        session.usage.filter(is_shared=False).delete()


@dataclass(frozen=True)
class UsageTotal:
    label: str
    tokens: int = 0
    cost: float = 0
    unpriced_tokens: int = 0


@dataclass(frozen=True)
class UsageReport:
    whole: UsageTotal
    first_day: date
    day_count: int
    days: dict[int, UsageTotal]
    """The days that have usage, in order, by their offset from `first_day`."""
    models: list[UsageTotal]
    projects: list[UsageTotal]


def build_usage_report(actor: Actor, day_count: int | None, time_zone: tzinfo = UTC) -> UsageReport:
    """Aggregate the last `day_count` days in `time_zone`, including today. None means all time."""
    today, rows = timezone.now().astimezone(time_zone).date(), list_visible(actor, Usage)
    first_day = today - timedelta(days=(day_count or 1) - 1)
    if day_count:
        rows = rows.filter(interval_start__gte=datetime.combine(first_day, time.min, time_zone))
    intervals_by_day: dict[date, list[UsageTotal]] = {}
    for start, *sums in _sum_by_field(rows, "interval_start").order_by("interval_start"):
        day = min(start.astimezone(time_zone).date(), today)
        intervals_by_day.setdefault(day, []).append(UsageTotal("", *sums))
    first_day = min([first_day, *intervals_by_day])
    days = {
        (day - first_day).days: _add_totals(str(day), totals)
        for day, totals in intervals_by_day.items()
    }
    paths = {str(project.pk): project.path for project in Project.objects.all()}
    return UsageReport(
        whole=_add_totals("", list(days.values())),
        first_day=first_day,
        day_count=(today - first_day).days + 1,
        days=days,
        models=_aggregate_usage(rows, "model"),
        projects=[
            replace(total, label=paths[total.label]) for total in _aggregate_usage(rows, "project")
        ],
    )


def _add_totals(label: str, totals: list[UsageTotal]) -> UsageTotal:
    return UsageTotal(
        label,
        sum(total.tokens for total in totals),
        sum(total.cost for total in totals),
        sum(total.unpriced_tokens for total in totals),
    )


def _sum_by_field(rows: QuerySet[Usage], field: str) -> QuerySet[Any, Any]:
    return rows.values_list(field).annotate(
        total_tokens=Sum("tokens"), total_cost=Sum("cost"), total_unpriced=Sum("unpriced_tokens")
    )


def _aggregate_usage(rows: QuerySet[Usage], field: str) -> list[UsageTotal]:
    groups = _sum_by_field(rows, field).order_by("-total_cost", "-total_tokens")
    return [UsageTotal(str(label), *sums) for label, *sums in groups]

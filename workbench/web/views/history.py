"""Search, archived sessions, import, export and usage."""

from collections.abc import AsyncIterator, Collection, Iterator
from itertools import islice
from uuid import UUID

from asgiref.sync import sync_to_async
from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import redirect, render
from django.utils.http import content_disposition_header
from django.utils.text import slugify
from django.views.decorators.http import require_POST
from django.views.decorators.vary import vary_on_headers

from runtime_manager.common.exceptions import InvalidInputError
from runtime_manager.permissions import get_request_actor
from workbench.actions.imports import ImportOutcome, import_file
from workbench.history.branches import ensure_history
from workbench.history.export import EXPORT_FORMATS
from workbench.history.index import update_index
from workbench.history.search import search_sessions
from workbench.history.usage import UsageTotal, build_usage_report
from workbench.lookups import get_session, list_visible
from workbench.models import Session
from workbench.pagination import paginate_by_offset
from workbench.web.forms import HistoryForm, HistoryImportForm, UsageForm
from workbench.web.time_zone import get_request_time_zone

# The day count for each value of the `days` parameter.
USAGE_PERIODS = {"7": 7, "30": 30, "90": 90, "365": 365, "all": None}
DEFAULT_USAGE_PERIOD = "30"
MIN_BAR_WIDTH_FRACTION = 0.002


@vary_on_headers("HX-Request")
def show_history(request: HttpRequest) -> HttpResponse:
    values = HistoryForm.parse(request.GET)
    context: dict[str, object] = {"query": values["q"].strip()}
    if context["query"]:
        context["results"] = search_sessions(
            get_request_actor(request), values["q"], values["before"]
        )
    else:
        sessions = (
            list_visible(get_request_actor(request), Session)
            .filter(archived=True)
            .select_related("project")
        )
        page = paginate_by_offset(sessions.order_by("-active_at"), str(values["start"]))
        context |= {"archived": page.items, "start": page.next_cursor}
    template_name = "results" if "HX-Request" in request.headers else "page"
    return render(request, f"history/{template_name}.html", context)


@require_POST
def import_histories(request: HttpRequest) -> HttpResponse:
    actor = get_request_actor(request)
    if not (files := HistoryImportForm.parse(request.POST, request.FILES)["files"]):
        raise InvalidInputError("file_required", "Choose one or more .jsonl files first.")
    results = [import_file(actor, file.name or "", file.file) for file in files if file.file]
    for result in results:
        level = messages.ERROR if result.outcome == ImportOutcome.REJECTED else messages.SUCCESS
        messages.add_message(request, level, str(result))
    if len(results) == 1 and results[0].session:
        return redirect("session", results[0].session)
    return redirect("history")


async def stream_in_batches(parts: Iterator[str | bytes]) -> AsyncIterator[bytes]:
    """Under ASGI, Django buffers the whole of a synchronous iterator before it sends anything."""
    while batch := await sync_to_async(lambda: list(islice(parts, 100)))():
        yield b"".join(part.encode() if isinstance(part, str) else part for part in batch)


def export_session(request: HttpRequest, session_id: UUID, suffix: str) -> StreamingHttpResponse:
    if suffix not in EXPORT_FORMATS:
        raise Http404
    session = get_session(get_request_actor(request), session_id)
    generate_export, media_type = EXPORT_FORMATS[suffix]
    ensure_history(session)
    update_index(session)
    name = f"{slugify(session.label, allow_unicode=True)[:60] or 'session'}.{suffix}"
    headers = {"Content-Disposition": content_disposition_header(True, name) or ""}
    content = stream_in_batches(generate_export(session))
    return StreamingHttpResponse(content, media_type, headers=headers)


def show_usage(request: HttpRequest) -> HttpResponse:
    values, time_zone = UsageForm.parse(request.GET), get_request_time_zone(request)
    period = values["days"] if values["days"] in USAGE_PERIODS else DEFAULT_USAGE_PERIOD
    report = build_usage_report(get_request_actor(request), USAGE_PERIODS[period], time_zone)
    by_cost = bool(report.whole.cost) if values["by"] is None else values["by"] == "cost"

    def get_amount(total: UsageTotal) -> float:
        return total.cost if by_cost else total.tokens

    def add_percentages(totals: Collection[UsageTotal]) -> list[tuple[UsageTotal, float]]:
        maximum = max(map(get_amount, totals), default=0) or 1
        return [(total, round(100 * get_amount(total) / maximum, 2)) for total in totals]

    days = add_percentages(report.days.values())
    context = {
        "report": report,
        "periods": USAGE_PERIODS,
        "selected_period": period,
        "time_zone": time_zone,
        "by_cost": by_cost,
        "days": days,
        "bars": [(offset, *day) for offset, day in zip(report.days, days, strict=True)],
        "bar_width": max(0.8, report.day_count * MIN_BAR_WIDTH_FRACTION),
        "models": add_percentages(report.models),
        "projects": add_percentages(report.projects),
        "peak": max(report.days.values(), key=get_amount, default=None),
    }
    return render(request, "history/usage.html", context)

"""Prometheus metrics. No label identifies a session, project or customer."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from django.contrib.auth.decorators import login_not_required
from django.db.models import Count, QuerySet, Sum
from django.http import HttpRequest, HttpResponse

from panel.accounts.tokens import find_token
from panel.error_responses import build_json_error
from panel.inbox.models import Draft, Mail
from runtime_manager.common.config import get_config
from runtime_manager.permissions import Actor, Permission, get_metrics_actor, has_permission
from workbench.event_bus.bus import event_bus
from workbench.event_bus.commands import ListWorkers
from workbench.lookups import list_visible
from workbench.models import Approval, HistoryIndex, Run, Session, Status
from workbench.notifications.pending_items import count_pending_items

if TYPE_CHECKING:
    from prometheus_client import Metric


class _PanelCollector:
    def __init__(self, actor: Actor) -> None:
        self._actor = actor

    def collect(self) -> Iterator[Metric]:
        from prometheus_client.core import GaugeMetricFamily

        def build_count_gauge(
            name: str, description: str, queryset: QuerySet[Any], field: str, values: Iterable[str]
        ) -> Metric:
            counts = dict(queryset.values_list(field).annotate(Count("pk")))
            family = GaugeMetricFamily(f"pilothouse_{name}", description, labels=[field])
            for value in values:
                family.add_metric([value], counts.get(value, 0))
            return family

        actor = self._actor
        sessions = list_visible(actor, Session)
        yield build_count_gauge("sessions", "Sessions.", sessions, "status", Status.values)
        for name, description, model in (
            ("runs", "Runs of the sessions that exist.", Run),
            ("approvals", "Requests of agents.", Approval),
            ("mails", "Mails in the inbox.", Mail),
            ("drafts", "Drafts in the inbox.", Draft),
        ):
            yield build_count_gauge(
                name, description, list_visible(actor, model), "state", model.State.values
            )
        usage = list_visible(actor, HistoryIndex).aggregate(tokens=Sum("tokens"), cost=Sum("cost"))
        worker_session_ids = [
            worker.session for worker in event_bus.request_blocking(ListWorkers())
        ]
        for name, description, value in (
            ("needs_you", "Things that wait for a person.", count_pending_items(actor)),
            ("workers", "Live workers.", sessions.filter(pk__in=worker_session_ids).count()),
            ("workers_limit", "PILOTHOUSE_MAX_WORKERS.", get_config().max_workers),
            ("tokens", "Tokens of the sessions that exist.", usage["tokens"] or 0),
            ("cost_dollars", "Cost of the sessions that exist.", usage["cost"] or 0),
        ):
            yield GaugeMetricFamily(f"pilothouse_{name}", description, value)


@login_not_required
def export_metrics(request: HttpRequest) -> HttpResponse:
    token = find_token(request.headers.get("Authorization", "").removeprefix("Bearer "))
    if not token:
        return build_json_error(401)
    actor = token.actor
    if not has_permission(actor, Permission.READ):
        return build_json_error(403, "This needs the scope read.")
    from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

    registry = CollectorRegistry()
    registry.register(_PanelCollector(get_metrics_actor(actor)))
    ProcessCollector(registry=registry)
    return HttpResponse(generate_latest(registry), "text/plain; version=0.0.4; charset=utf-8")

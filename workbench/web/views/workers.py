"""The worker table of the runtime page."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from runtime_manager.common.config import get_config
from workbench.event_bus.bus import event_bus
from workbench.event_bus.commands import ListWorkers
from workbench.models import Session
from workbench.workers.metrics import measure_workers


def list_workers(request: HttpRequest) -> HttpResponse:
    reports = measure_workers(event_bus.request_blocking(ListWorkers()))
    sessions = Session.objects.in_bulk([report.facts.session for report in reports])
    rows = [
        (sessions[report.facts.session], report)
        for report in reports
        if report.facts.session in sessions
    ]
    return render(request, "runtime/workers.html", {"rows": rows, "config": get_config()})

"""Mail ingestion and the inbox's pages, in a small and a large inbox that run concurrently.

Of ten stored mails, four are dismissed, one needs a customer, one has an open draft and four have a
sent one. The inbox has no profile, so that no model is timed.
"""

import multiprocessing
import os
import secrets
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import mkdtemp

import django
import httpx
from django.core.management import call_command
from django.db import transaction
from django.utils import timezone
from playwright.sync_api import Browser

from benchmarks.application import Application
from benchmarks.pilothouse import PilothouseApplication
from benchmarks.rows import Limit, Row, Samples
from benchmarks.timing import time_call, time_requests

MAIL_COUNTS = (1_000, 10_000)
CUSTOMER_COUNT, REQUEST_COUNT = 50, 9
# The path of each page, and a text that its response must contain.
PAGES = {
    "mail": ("/inbox/", "Request"),
    "mail that waits": ("/inbox/?show=waiting", "Needs a customer"),
    "cases": ("/inbox/cases/", "QC-"),
    "drafts": ("/inbox/drafts/", "QC-"),
    "sent drafts": ("/inbox/drafts/?show=sent", "QC-"),
    "one case": ("/inbox/cases/1/", "Sources of its"),
    "Needs you": ("/needs-you/", "ready to check"),
}


def build_email(domain: str, is_bulk: bool = False) -> bytes:
    name = secrets.token_hex(8)
    headers = f"From: buyer@{domain}\nSubject: Request {name}\nMessage-ID: <{name}@{domain}>\n"
    headers += "Precedence: bulk\n" * is_bulk
    return (headers + "\nPlease quote 20 x HP-200, to be delivered by 1 March.\n" * 20).encode()


def populate_database(data_directory: Path, mail_count: int) -> None:
    os.environ |= {
        "PILOTHOUSE_DATA_DIR": str(data_directory),
        "DJANGO_SETTINGS_MODULE": "panel.settings",
    }
    django.setup()
    call_command("migrate", verbosity=0)
    from panel.inbox.actions.drafts import add_agent_version
    from panel.inbox.actions.ingestion import ingest_mail
    from panel.inbox.actions.routing import route_mail
    from panel.inbox.models import Customer, Draft, Mail
    from workbench.models import Project, Run

    project = Project.objects.create(path=str(data_directory.parent))
    for number in range(CUSTOMER_COUNT):
        customer = Customer.objects.create(name=f"Customer {number}", reference=str(number))
        customer.routes.create(sender=f"c{number}.example")
    with transaction.atomic():
        for number in range(mail_count):
            kind = number % 10
            domain = "unknown.example" if kind == 5 else f"c{number // 10 % CUSTOMER_COUNT}.example"
            mail = ingest_mail(build_email(domain, is_bulk=kind > 5))[0]
            if mail.state == Mail.State.NEW:
                route_mail(mail)
            if case := mail.case:
                case.session = project.sessions.create(title=case.number, embedded=True)
                run = case.session.runs.create(state=Run.State.FINISHED, ended_at=timezone.now())
                case.last_run = run.pk
                case.save()
                add_agent_version(mail, "20 x HP-200 at €1,850.00, by 1 March.", "", 0)
                mail.drafts.update(state=Draft.State.SENT if kind else Draft.State.OPEN)
        Mail.objects.exclude(case=None).update(state=Mail.State.HANDED)


def _time_ingestion(api: httpx.Client) -> float:
    post = partial(api.post, "inbox/messages")
    return time_call(lambda: post(content=build_email("c0.example")).raise_for_status())


def _time_routing(app: PilothouseApplication, api: httpx.Client) -> float:
    mail = api.post("inbox/messages", content=build_email("c0.example")).json()["id"]
    elapsed_ms = time_call(partial(app.panel.post, f"/inbox/mail/{mail}/decide/", action="accept"))
    assert api.get(f"inbox/messages/{mail}").json()["case"]
    return elapsed_ms


def _build_timers(app: PilothouseApplication) -> dict[str, Callable[[], float]]:
    def time_page(page_path: str, expected: str) -> float:
        return median(time_requests(app, app.url + page_path, expected, REQUEST_COUNT))

    api = app.panel.open_api_client()
    return {
        f"Inbox, {name}": partial(time_page, *arguments) for name, arguments in PAGES.items()
    } | {
        "Inbox, take a mail in": lambda: median(_time_ingestion(api) for _ in range(REQUEST_COUNT)),
        "Inbox, open a case": lambda: median(_time_routing(app, api) for _ in range(REQUEST_COUNT)),
    }


def collect_samples(app: Application, browser: Browser, run_count: int) -> Samples:
    small, large = (
        PilothouseApplication(Path(mkdtemp(dir=app.directory)), app.model, app.seed)
        for _ in MAIL_COUNTS
    )
    with closing(small), closing(large):
        for instance, mail_count in zip((small, large), MAIL_COUNTS, strict=True):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
                executor.submit(
                    populate_database, instance.panel.data_directory, mail_count
                ).result()
            instance.start()
        timers_by_size = _build_timers(small), _build_timers(large)
        for name in [*timers_by_size[0]] * run_count:
            durations = [timers[name]() for timers in timers_by_size]
            for mail_count, elapsed_ms in zip(MAIL_COUNTS, durations, strict=True):
                yield Row(f"{name}: {mail_count:,} mails", "ms"), elapsed_ms
            yield Row(f"{name}: ten times the mails", "×", Limit(2)), durations[1] / durations[0]

"""Each model request is counted once, on the viewer's day."""

import io
import json
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from runtime_manager.permissions import SYSTEM_ACTOR
from tests.support.histories import build_conversation, build_history, build_message_entry
from workbench.actions.history import fork_session
from workbench.actions.imports import import_file
from workbench.event_bus import commands
from workbench.history.branches import append_entry, ensure_history
from workbench.history.index import update_index
from workbench.history.usage import build_usage_report
from workbench.models import HistoryIndex, Project, Session, Usage
from workbench.runs.recovery import list_unindexed_sessions
from workbench.supervisor.history_commands import execute_history_command

pytestmark = pytest.mark.django_db


def import_session(content):
    result = import_file(SYSTEM_ACTOR, "h.jsonl", io.BytesIO("".join(content).encode()))
    return Session.objects.get(pk=result.session)


def import_reply():
    return import_session(build_history(build_conversation("question", "answer")))


def add_reply(session):
    """Spend $0.25 in a run of the panel."""
    session.runs.create(ended_at=datetime.now(UTC))
    append_entry(session, build_message_entry("assistant", "more"))


def export_and_delete(session):
    content = session.history_file.read_text()
    execute_history_command(commands.DeleteSession(session.pk))
    return content


def get_total_cost():
    return build_usage_report(SYSTEM_ACTOR, None).whole.cost


def test_deleting_an_unused_import_reverts_its_usage():
    content = export_and_delete(import_reply())
    assert get_total_cost() == 0
    import_session(content)
    assert get_total_cost() == 0.25


def test_continued_import_keeps_its_usage_through_deletion_and_reimport():
    add_reply(session := import_reply())
    for _ in range(2):
        content = export_and_delete(session)
        assert get_total_cost() == 0.5
        session = import_session(content)
        assert get_total_cost() == 0.5
        assert update_index(session).cost == 0.5  # Its spending limit covers the whole history.


def test_exports_of_a_session_and_its_fork_are_not_counted_again():
    source = Session.objects.create(project=Project.objects.create(path="/gone"))
    ensure_history(source)
    add_reply(source)
    add_reply(fork := fork_session(SYSTEM_ACTOR, source))
    for content in [export_and_delete(fork), export_and_delete(source)]:
        import_session(content)
        assert get_total_cost() == 0.5


def test_copy_with_another_id_is_not_counted_again():
    header, *lines = import_reply().history_file.read_text().splitlines(keepends=True)
    import_session([json.dumps(json.loads(header) | {"id": "copy"}), "\n", *lines])
    assert (Session.objects.count(), get_total_cost()) == (2, 0.25)


def test_import_keeps_the_usage_that_its_fork_shares():
    add_reply(fork_session(SYSTEM_ACTOR, source := import_reply()))
    export_and_delete(source)
    assert get_total_cost() == 0.5


def test_reindexing_replaces_a_migrated_daily_total():
    session = import_reply()
    Usage.objects.update(fingerprint=None)
    HistoryIndex.objects.update(inode="")
    assert list_unindexed_sessions() == [session]
    update_index(session)
    assert (Usage.objects.exclude(fingerprint=None).count(), get_total_cost()) == (1, 0.25)


@pytest.mark.parametrize(
    ("time_zone", "expected_days"),
    [
        ("UTC", ["2024-03-09"]),
        ("Asia/Katmandu", ["2024-03-09", "2024-03-10"]),  # Its midnight is at 18:15 UTC.
        ("Pacific/Auckland", ["2024-03-10"]),
    ],
)
def test_all_time_groups_by_local_day(time_zone, expected_days):
    replies = [
        build_message_entry("assistant", "x") | {"timestamp": f"2024-03-09T{time}Z"}
        for time in ("18:14:59", "18:15:00")
    ]
    import_session(build_history(replies))
    report = build_usage_report(SYSTEM_ACTOR, None, ZoneInfo(time_zone))
    assert [day.label for day in report.days.values()] == expected_days
    assert (str(report.first_day), report.whole.cost) == (expected_days[0], 0.5)
    last_day = report.first_day + timedelta(days=report.day_count - 1)
    assert last_day == datetime.now(ZoneInfo(time_zone)).date()
    assert build_usage_report(SYSTEM_ACTOR, 365).whole.cost == 0

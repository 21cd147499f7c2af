"""The audit list's days and text search."""

import json
import shlex
from datetime import datetime

import pytest
from asgiref.sync import async_to_sync

from tests.support.tab import extract_visible_text
from workbench.models import Approval


def list_targets(client, **query):
    """Return the targets that match `query`, and check that the page and the export agree."""

    async def read_body(response):
        return b"".join([chunk async for chunk in response.streaming_content])

    lines = async_to_sync(read_body)(client.get("/audit/export/", query)).splitlines()
    rows = [json.loads(line) for line in lines]
    listed_ids = [row.pk for row in client.get("/audit/", query).context["rows"]]
    assert sorted(listed_ids) == [row["id"] for row in rows]
    return [row["target"] for row in rows]


@pytest.mark.parametrize(
    ("time_zone", "expected"),
    [
        ("America/Los_Angeles", ["09T08:00", "09T23:59", "10T06:59"]),  # A day of 23 hours.
        ("Asia/Calcutta", ["09T07:59", "09T08:00"]),
        *((name, ["09T07:59", "09T08:00", "09T23:59"]) for name in ("", "../x", "Asia", "x" * 300)),
    ],
)
def test_day_filter_uses_the_time_zone_cookie(owner_client, time_zone, expected):
    for time in ("09T07:59", "09T08:00", "09T23:59", "10T06:59", "10T07:00"):
        Approval.objects.create(target=time, created_at=datetime.fromisoformat(f"2025-03-{time}Z"))
    owner_client.cookies["time_zone"] = time_zone
    assert list_targets(owner_client, since="2025-03-09", until="2025-03-09") == expected
    assert len(list_targets(owner_client, since="0001-01-01", until="9999-12-31")) == 5


def test_tool_arguments_are_listed_and_searched(owner_client):
    detail = shlex.join(["crm", "search", "Zoë O'Brien"])
    Approval.objects.create(kind="tool", tool="crm", target="crm search", detail=detail)
    Approval.objects.create(kind="tool", tool="tide", target="tide", detail='{"port": "Kiel"}')
    Approval.objects.create(kind="write", tool="write", target="a.txt", detail="+Kiel")
    for text in ("o'brien", "search Zoë", detail):
        assert list_targets(owner_client, q=text) == ["crm search"]
    assert list_targets(owner_client, q="kiel") == ["tide"]
    page_text = extract_visible_text(owner_client.get("/audit/").text)
    assert detail in page_text
    assert 'tide {"port": "Kiel"}' in page_text
    assert "+Kiel" not in page_text

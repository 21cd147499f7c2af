"""Every reader of history files accepts corrupt input."""

import io
import json
from random import Random

import pytest
from django.template.loader import render_to_string

from runtime_manager.common.atomic_files import ensure_private_directory
from runtime_manager.common.records import parse_record
from runtime_manager.permissions import SYSTEM_ACTOR
from tests.support.corruption import build_history_records, corrupt_records
from workbench.history import export, pagination
from workbench.history.index import delete_index, update_index
from workbench.history.repair import HistoryRepair
from workbench.history.tool_calls import read_call_detail
from workbench.history.usage import build_usage_report
from workbench.models import Session
from workbench.rendering.patch_renderer import render_items
from workbench.runs.recovery import get_or_create_project, set_metadata_from_history
from workbench.transcript.items import ToolCall

SEEDS = [*range(40), 108]  # Seed 108 produces a line above the nesting limit.


def generate_corrupt_histories():
    for seed in SEEDS:
        yield seed, corrupt_records(build_history_records(), Random(seed))


def create_session(content):
    session = Session.objects.create(project=get_or_create_project("/gone"))
    ensure_private_directory(session.directory)
    session.history_file.write_bytes(content)
    return session


def repair_history(content):
    return b"".join(HistoryRepair().repair_lines(io.BytesIO(content)))


@pytest.mark.django_db
def test_corrupt_history_is_indexed_rendered_and_exported():
    for seed, content in generate_corrupt_histories():
        session = create_session(content)
        index = update_index(session)
        set_metadata_from_history(session)
        items = pagination.read_page(session).items
        assert len({item.key for item in items}) == len(items), seed
        seq = Random(seed).randint(0, index.last_seq + 1)
        items += (
            pagination.read_page_around(session, seq).items
            + pagination.read_page_after(session, seq).items
        )
        rendered = [render_items(session.pk, items), *export.export_html(session)]
        for call in {item for item in items if isinstance(item, ToolCall)}:
            context = {
                "call": read_call_detail(session, call.seq, call.key),
                "session_id": session.pk,
            }
            assert context["call"], seed
            rendered.append(render_to_string("session/call_detail.html", context))
        assert b"<script>" not in "".join(rendered).encode(), seed
        assert "".join(export.export_markdown(session)).encode().startswith(b"# "), seed
        token_count = sum(row.tokens for row in session.usage.all())
        uids = list(session.entries.values_list("uid", flat=True))
        has_duplicates = len(set(uids)) < len(uids)  # A duplicated line is counted once.
        assert token_count <= index.tokens if has_duplicates else token_count == index.tokens, seed
        session.usage.update(fingerprint=None)  # The next history has the same entries.
    assert 0 <= build_usage_report(SYSTEM_ACTOR, 3000).whole.cost < float("inf")


@pytest.mark.django_db
def test_incremental_index_equals_a_rebuilt_index():
    def read_index_state(session):
        index = update_index(session)
        rows = session.entries.order_by("seq")
        rows = rows.values_list("uid", "offset", "length", "role", "turn", "on_path")
        return index.leaf, index.tokens, index.unreadable_lines, list(rows)

    for seed, content in generate_corrupt_histories():
        session, source, rng = create_session(b""), io.BytesIO(content), Random(seed)
        while chunk := source.read(rng.randint(1, len(content) // 2)):
            with session.history_file.open("ab") as file:
                file.write(chunk)
            incremental_state = read_index_state(session)
        delete_index(session)
        assert read_index_state(session) == incremental_state, seed


def test_repair_produces_a_valid_tree_and_is_idempotent():
    for seed, content in generate_corrupt_histories():
        repaired, known_ids = repair_history(content), {None}
        for line in repaired.split(b"\n"):
            if entry := parse_record(line):
                json.loads(line, parse_constant=pytest.fail)
                assert entry["id"] not in known_ids and entry["parentId"] in known_ids, seed
                known_ids.add(entry["id"])
        assert repair_history(repaired) == repaired, seed

"""The record parser, translator and renderer accept corrupt output from Pi."""

from random import Random
from uuid import uuid4

from hypothesis import given
from hypothesis import strategies as st

from runtime_manager.common.records import encode_record, parse_record
from tests.support.corruption import build_stream_records, corrupt_records
from workbench.rendering.patch_renderer import PatchRenderer
from workbench.transcript.event_log import SessionEventLog
from workbench.transcript.events import SessionState, apply_event
from workbench.transcript.items import ITEM_LIST_ADAPTER
from workbench.transcript.record_translator import RecordTranslator

SEEDS = range(150)


@given(st.binary() | st.text('{}[]":,\\ud83c0 e1-').map(lambda text: f'{{"a":"{text}"}}'.encode()))
def test_parsed_record_round_trips_through_encoding(line):
    if (record := parse_record(line)) is not None:
        assert parse_record(encode_record(record)) == record


def test_corrupt_stream_is_rendered_and_serialized():
    for seed in SEEDS:
        event_log, renderer = (
            SessionEventLog(SessionState("", "", "", ""), [], None),
            PatchRenderer(uuid4()),
        )
        translator, client_items = RecordTranslator(event_log), []
        lines = corrupt_records(build_stream_records(), Random(seed)).split(b"\n")
        for record in filter(None, map(parse_record, lines)):
            cursor = event_log.cursor
            translator.translate(record)
            events = event_log.get_events_after(cursor)
            for event in events:
                client_items = apply_event(client_items, event)
            for operation in renderer.render_events(events, event_log.items):
                # The first three fields hold keys, which are not HTML.
                assert "<script>" not in str(operation[3:]), seed
        assert client_items == list(event_log.items.values()), seed
        assert (
            ITEM_LIST_ADAPTER.validate_json(ITEM_LIST_ADAPTER.dump_json(client_items))
            == client_items
        ), seed

"""Snapshots and cursors of the session event log."""

from hypothesis import given
from hypothesis import strategies as st

from workbench.transcript.event_log import MAX_BUFFERED_EVENTS, SessionEventLog
from workbench.transcript.events import SessionState, StateSet, apply_event
from workbench.transcript.items import Text

keys = st.sampled_from("abcdef")
items = st.builds(Text, keys, st.text("xy", max_size=2))
states = st.builds(SessionState, st.text("t", max_size=2), *[st.just("")] * 3)
pages = st.lists(items, unique_by=lambda item: item.key)
sorted_pages = pages.map(lambda page: sorted(page, key=lambda item: item.key))
operations = st.one_of(
    st.tuples(st.just("put_item"), items),
    st.tuples(st.just("add_text"), keys, st.just("z")),
    st.tuples(st.just("remove_item"), keys),
    st.tuples(st.just("set_state"), states),
    st.tuples(st.just("reconcile"), pages | sorted_pages, st.none() | st.just(7)),
)


def create_empty_log():
    return SessionEventLog(SessionState("", "", "", ""), [], None)


@given(st.lists(operations, max_size=25))
def test_snapshot_plus_later_events_equals_the_latest_snapshot(changes):
    event_log = create_empty_log()
    snapshots = [event_log.take_snapshot()]
    for name, *arguments in changes:
        getattr(event_log, name)(*arguments)
        snapshots.append(event_log.take_snapshot())
    latest = snapshots[-1]
    for old_snapshot in snapshots:
        if (events := event_log.get_events_after(old_snapshot.cursor)) is not None:
            client_items, state = list(old_snapshot.items), old_snapshot.state
            for event in events:
                client_items = apply_event(client_items, event)
                state = event.state if isinstance(event, StateSet) else state
            # A client retains items that the log has dropped from its snapshot.
            assert (tuple(client_items[len(client_items) - len(latest.items) :]), state) == (
                latest.items,
                latest.state,
            )
            if not any(snapshot.earlier for snapshot in snapshots):
                assert len(client_items) == len(latest.items)


def test_expired_or_unknown_cursor_returns_none():
    event_log = create_empty_log()
    initial_cursor = event_log.cursor
    event_log.put_item(Text("a", ""))
    for _ in range(MAX_BUFFERED_EVENTS):
        event_log.add_text("a", "x")
    cursors = [initial_cursor, create_empty_log().cursor, "", "invalid", f"{event_log.cursor}9"]
    assert [event_log.get_events_after(cursor) for cursor in cursors] == [None] * 5
    assert event_log.get_events_after(event_log.cursor) == []

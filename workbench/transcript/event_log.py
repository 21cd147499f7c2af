"""The in-memory tail of one session's transcript, and its sequence of events."""

import secrets
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice

from workbench.transcript.events import (
    Event,
    ItemRemoved,
    ItemSet,
    SessionState,
    Snapshot,
    StateSet,
    TextAdded,
)
from workbench.transcript.items import Item, Text

# A few seconds of the fastest stream. A client that is further behind takes a snapshot.
MAX_BUFFERED_EVENTS = 4000


def list_cursors(last_cursor: str, count: int) -> list[str]:
    """The cursors of the `count` events that end at `last_cursor`."""
    epoch, _, number = last_cursor.partition("-")
    return [
        f"{epoch}-{event_number}"
        for event_number in range(int(number) - count + 1, int(number) + 1)
    ]


class SessionEventLog:
    """Publishes every change, so a snapshot plus later events equals a later snapshot."""

    def __init__(self, state: SessionState, items: Sequence[Item], earlier: int | None) -> None:
        self.state = state
        self.items = {item.key: item for item in items}
        self.listeners: set[Callable[[Event | None], None]] = set()
        """Called with each event, or with None when they must take a new snapshot."""
        self._earlier = earlier
        self._epoch = secrets.token_hex(4)
        self._event_count = 0
        self._events: deque[Event] = deque(maxlen=MAX_BUFFERED_EVENTS)

    @property
    def cursor(self) -> str:
        return f"{self._epoch}-{self._event_count}"

    def take_snapshot(self) -> Snapshot:
        return Snapshot(self.cursor, self.state, tuple(self.items.values()), self._earlier)

    def get_events_after(self, cursor: str) -> list[Event] | None:
        """None if the cursor is stale."""
        epoch, _, count = cursor.partition("-")
        if epoch != self._epoch or not count.isdecimal() or len(count) > 18:
            return None
        missed_count = self._event_count - int(count)
        if not 0 <= missed_count <= len(self._events):
            return None
        return list(islice(reversed(self._events), missed_count))[::-1]

    def set_state(self, state: SessionState) -> None:
        if state != self.state:
            self.state = state
            self._publish(StateSet(state))

    def put_item(self, item: Item) -> None:
        """Replace the item with the same key, or append `item`."""
        if self.items.get(item.key) != item:
            last_key = next(reversed(self.items), None)
            self.items[item.key] = item
            self._publish(ItemSet(item, last_key))

    def add_text(self, key: str, text: str) -> None:
        if isinstance(old := self.items.get(key), Text):
            self.items[key] = replace(old, text=old.text + text)
            self._publish(TextAdded(key, text))

    def remove_item(self, key: str) -> None:
        if self.items.pop(key, None):
            self._publish(ItemRemoved(key))

    def reconcile(self, items: Sequence[Item], earlier: int | None) -> None:
        """Replace the items with `items` from the history, and publish the differences.

        Items before the first of `items` are dropped without an event, so clients retain them.
        """
        old, new = self.items, {item.key: item for item in items}
        common_keys = [key for key in old if key in new]
        is_same_order = common_keys == [key for key in new if key in old]
        if not is_same_order or (
            earlier and (not common_keys or common_keys[0] != next(iter(new)))
        ):
            self.reset(items, earlier)
            return
        self.items, self._earlier = new, earlier
        keys = list(old)
        for key in keys[keys.index(common_keys[0]) if earlier else 0 :]:
            if key not in new:
                self._publish(ItemRemoved(key))
        after = None
        for key, item in new.items():
            if old.get(key) != item:
                self._publish(ItemSet(item, after))
            after = key

    def reset(self, items: Sequence[Item], earlier: int | None) -> None:
        """Replace all items and start a new epoch, which invalidates every cursor."""
        self.items, self._earlier = {item.key: item for item in items}, earlier
        self._epoch = secrets.token_hex(4)
        self._events.clear()
        for listener in list(self.listeners):
            listener(None)

    def _publish(self, event: Event) -> None:
        self._event_count += 1
        self._events.append(event)
        for listener in list(self.listeners):
            listener(event)

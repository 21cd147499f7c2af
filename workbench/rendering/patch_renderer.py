"""Converts a session's events into the DOM operations that one browser tab applies."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, replace
from uuid import UUID

from django.template.loader import render_to_string

from workbench.rendering.markdown import IncrementalMarkdown
from workbench.transcript.events import (
    Event,
    ItemRemoved,
    ItemSet,
    SessionState,
    StateSet,
    TextAdded,
)
from workbench.transcript.items import Item, Text

Operation = Sequence[object]


def render_items(session_id: UUID, items: Iterable[object]) -> str:
    return render_to_string("session/items.html", {"session_id": session_id, "items": items})


class PatchRenderer:
    """Tracks how much of each streaming text the tab has, so each tab needs its own instance."""

    def __init__(self, session_id: UUID) -> None:
        self._session_id = session_id
        self._streaming_renderers: dict[str, IncrementalMarkdown] = {}

    def render_snapshot(
        self, items: Iterable[object], earlier: int | None, state: SessionState
    ) -> list[Operation]:
        self._streaming_renderers.clear()
        html = render_items(self._session_id, items)
        return [("snapshot", html, earlier), self._render_state(state)]

    def render_events(
        self, events: Sequence[Event], current_items: Mapping[str, Item]
    ) -> list[Operation]:
        """Render each item once, in its current state, however many events changed it."""
        latest_items = {
            event.item.key: event.item for event in events if isinstance(event, ItemSet)
        } | dict(current_items)
        operations: list[Operation] = []
        rendered_keys: set[str] = set()
        state = None
        for event in events:
            match event:
                case StateSet():
                    state = event.state
                case ItemRemoved(key=key):
                    rendered_keys.discard(key)
                    self._streaming_renderers.pop(key, None)
                    operations.append(("drop", key))
                case ItemSet(item=item, after=after) if item.key not in rendered_keys:
                    rendered_keys.add(item.key)
                    operations += self._render_item(latest_items[item.key], after, is_new=True)
                case TextAdded(key=key) if key not in rendered_keys and key in latest_items:
                    rendered_keys.add(key)
                    operations += self._render_item(latest_items[key], None, is_new=False)
        return [*operations, self._render_state(state)] if state else operations

    def _render_item(self, item: Item, after: str | None, is_new: bool) -> list[Operation]:
        if not isinstance(item, Text) or not (
            item.streaming or item.key in self._streaming_renderers
        ):
            return [("set", item.key, after, render_items(self._session_id, [item]))]
        operations: list[Operation] = []
        if is_new and item.key not in self._streaming_renderers:
            empty_html = render_items(self._session_id, [replace(item, text="")])
            operations.append(("set", item.key, after, empty_html))
        renderer = self._streaming_renderers.setdefault(item.key, IncrementalMarkdown())
        patch = renderer.update(item.text, final=not item.streaming)
        if not item.streaming:
            del self._streaming_renderers[item.key]
        return [*operations, ("grow", item.key, *astuple(patch), item.streaming)]

    def _render_state(self, state: SessionState) -> Operation:
        context = {"session_id": self._session_id, "state": state}
        return ("state", render_to_string("session/state.html", context))

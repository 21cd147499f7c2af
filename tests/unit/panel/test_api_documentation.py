"""docs/api.md covers the event stream."""

from typing import get_args

from tests.support.runtime import REPOSITORY_ROOT
from workbench.transcript.events import Event, Snapshot
from workbench.transcript.items import Item

API_DOCUMENT = REPOSITORY_ROOT / "docs/api.md"


def test_every_event_and_item_is_documented():
    names = [kind.__dataclass_fields__["type"].default for kind in (Snapshot, *get_args(Event))]
    names += [kind.__dataclass_fields__["kind"].default for kind in get_args(get_args(Item)[0])]
    assert [name for name in names if f"| `{name}` |" not in API_DOCUMENT.read_text()] == []

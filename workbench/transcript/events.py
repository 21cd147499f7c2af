"""The client protocol for a session: a snapshot, followed by the events that update it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from workbench.transcript.items import Item, Notice, Text


@dataclass(frozen=True, slots=True)
class QueuedPrompt:
    id: str
    text: str
    """A prefix of the prompt's text."""
    kind: str
    held: bool
    attachments: tuple[str, ...] = ()
    """The names of its attachments."""


@dataclass(frozen=True, slots=True)
class Meter:
    context: int = 0
    window: int = 0
    tokens: int = 0
    cost: float = 0
    limit: float | None = None
    unpriced_tokens: int = 0
    """The tokens whose price is unknown, and which `cost` omits."""
    token_limit: int | None = None
    has_price: bool = True
    """Whether the current model has a price."""


@dataclass(frozen=True, slots=True)
class ExtensionOutput:
    notices: tuple[Notice, ...] = ()
    statuses: tuple[tuple[str, str], ...] = ()
    widgets: tuple[tuple[str, str], ...] = ()
    draft: str = ""
    """Text for the composer. A client applies it once per `draft_id`."""
    draft_id: str = ""


@dataclass(frozen=True, slots=True)
class EndedCommand:
    """A background command that the panel has ended."""

    command: str
    reason: str


@dataclass(frozen=True)
class LeftRunning:
    """A command that has exited, and whose background processes are still running."""

    id: int
    command: str


@dataclass(frozen=True, slots=True)
class SessionState:
    title: str
    status: str
    mode: str
    model: str
    prompt: str = ""
    """The id of the prompt that started the current run."""
    activity: str = ""
    """A description of what the run is waiting for."""
    retry_at: float | None = None
    """Unix time of the next attempt, while `activity` names a provider's failure."""
    model_name: str = ""
    problem: str = ""
    """The reason why a prompt would be rejected, if any."""
    thinking: str = ""
    thinking_levels: tuple[str, ...] = ()
    """The levels that the model supports."""
    reasoning: bool = False
    images: bool = False
    meter: Meter = Meter()
    extensions: ExtensionOutput = ExtensionOutput()
    untrusted: tuple[str, ...] = ()
    """Kinds of executable resource that are disabled because their content changed."""
    sharing: tuple[str, ...] = ()
    """Other sessions that are currently writing to the same directory."""
    unread: bool = False
    has_worker: bool = False
    queue: tuple[QueuedPrompt, ...] = ()
    left_running: tuple[LeftRunning, ...] = ()
    ended_commands: tuple[EndedCommand, ...] = ()
    unreadable_lines: int = 0

    @property
    def busy(self) -> bool:
        return self.status in ("waiting", "running", "needs-you")


@dataclass(frozen=True, slots=True)
class ItemSet:
    """Replaces the item with this key. A new one goes after the item `after`, or first."""

    item: Item
    after: str | None
    type: Literal["item"] = "item"


@dataclass(frozen=True, slots=True)
class TextAdded:
    key: str
    text: str
    type: Literal["delta"] = "delta"


@dataclass(frozen=True, slots=True)
class ItemRemoved:
    key: str
    type: Literal["removed"] = "removed"


@dataclass(frozen=True, slots=True)
class StateSet:
    state: SessionState
    type: Literal["state"] = "state"


Event = ItemSet | TextAdded | ItemRemoved | StateSet


@dataclass(frozen=True, slots=True)
class Snapshot:
    cursor: str
    state: SessionState
    items: tuple[Item, ...]
    """The most recent items, oldest first."""
    earlier: int | None
    """The cursor for the previous page: the seq of the first entry, if earlier ones exist."""
    type: Literal["snapshot"] = "snapshot"


def apply_event(items: Iterable[Item], event: Event) -> list[Item]:
    """Return `items` with `event` applied. This is the reference semantics for clients."""
    result = list(items)
    index_by_key = {item.key: index for index, item in enumerate(result)}
    match event:
        case ItemSet(item=item) if item.key in index_by_key:
            result[index_by_key[item.key]] = item
        case ItemSet(item=item, after=after):
            result.insert(index_by_key.get(after, len(result)) + 1 if after else 0, item)
        case TextAdded(key=key, text=text):
            if key in index_by_key and isinstance(old := result[index_by_key[key]], Text):
                result[index_by_key[key]] = replace(old, text=old.text + text)
        case ItemRemoved(key=key) if key in index_by_key:
            del result[index_by_key[key]]
    return result

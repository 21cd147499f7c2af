"""The item types of a transcript. An item has the same key while streaming and in history."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter


@dataclass(frozen=True, slots=True)
class Branches:
    """A message's 1-based position among its sibling branches, and the adjacent ones' seqs."""

    place: int
    count: int
    previous: int | None
    next: int | None


@dataclass(frozen=True, slots=True)
class UserMessage:
    key: str
    text: str
    files: tuple[str, ...] = ()
    images: int = 0
    seq: int = 0
    """The seq of its history entry, or 0 until it is persisted."""
    branches: Branches | None = None
    kind: Literal["user"] = "user"


@dataclass(frozen=True, slots=True)
class Text:
    key: str
    text: str
    thinking: bool = False
    streaming: bool = False
    partial: bool = False
    """Its reply was interrupted."""
    kind: Literal["text"] = "text"


class CallState(StrEnum):
    PREPARING = "preparing"
    WAITING = "waiting"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    DENIED = "denied"
    STOPPED = "stopped"
    NOT_RUN = "not-run"
    UNKNOWN = "unknown"


@dataclass(frozen=True, slots=True)
class ToolCall:
    key: str
    name: str
    target: str
    state: CallState
    seconds: float | None = None
    started: float | None = None
    """Unix time, while it runs."""
    output: str = ""
    """The tail of the output, while it runs."""
    seq: int = 0
    """The seq of the entry that contains the call, or 0 until it is persisted."""
    kind: Literal["call"] = "call"


@dataclass(frozen=True, slots=True)
class UncoveredPart:
    """A part of a request that needs approval, and the rule that would cover it."""

    text: str
    kind: str
    pattern: str
    """Empty if no rule can cover it."""


def list_suggested_rules(parts: Iterable[UncoveredPart]) -> list[tuple[str, str]]:
    """The distinct (kind, pattern) pairs."""
    return list(dict.fromkeys((part.kind, part.pattern) for part in parts if part.pattern))


@dataclass(frozen=True, slots=True)
class ApprovalCard:
    key: str
    id: int
    tool: str
    action: str
    """An `Approval.Kind`."""
    target: str
    detail: str
    caution: str
    sandboxed: bool
    risk: str
    pattern: str
    """The pattern of the first suggested rule, if there is one."""
    parts: tuple[UncoveredPart, ...] = ()
    kind: Literal["approval"] = "approval"

    @property
    def suggested_rules(self) -> list[tuple[str, str]]:
        return list_suggested_rules(self.parts)

    @property
    def part_texts(self) -> list[str]:
        """Empty if the whole request needs approval."""
        texts = list(dict.fromkeys(part.text for part in self.parts))
        return [] if texts == [self.target.strip()] else texts


@dataclass(frozen=True, slots=True)
class DialogCard:
    key: str
    id: int
    method: str
    """A `Dialog.Method`."""
    title: str
    text: str
    options: tuple[str, ...]
    expires: float | None
    """Unix time."""
    kind: Literal["dialog"] = "dialog"


@dataclass(frozen=True, slots=True)
class ChangedFile:
    path: str
    verb: str
    added: int
    removed: int


@dataclass(frozen=True, slots=True)
class RanCommand:
    text: str
    exit_code: int | None
    by: str


@dataclass(frozen=True, slots=True)
class Commit:
    id: str
    subject: str


@dataclass(frozen=True, slots=True)
class Receipt:
    key: str
    seconds: float
    cost: float
    checkpoint: int | None = None
    """None for a turn without effects, whose file and command fields are then empty."""
    can_undo: bool = False
    file_count: int = 0
    added: int = 0
    removed: int = 0
    files: tuple[ChangedFile, ...] = ()
    """The first few of the `file_count` changed files."""
    commands: tuple[RanCommand, ...] = ()
    approvers: tuple[str, ...] = ()
    gaps: tuple[str, ...] = ()
    unpriced_tokens: int = 0
    """The tokens whose price is unknown, and which `cost` omits."""
    commits: tuple[Commit, ...] = ()
    git_changes: tuple[str, ...] = ()
    """The first few of the changed refs, HEAD and index."""
    caches: tuple[str, ...] = ()
    """The regenerable caches that an undo leaves as they are."""
    undo_state: str = ""
    """Empty, "undone" or "partly-undone"."""
    kind: Literal["receipt"] = "receipt"


class Tone(StrEnum):
    PLAIN = "plain"
    WARNING = "warning"
    ERROR = "error"


@dataclass(frozen=True, slots=True)
class Notice:
    key: str
    title: str
    text: str = ""
    tone: Tone = Tone.PLAIN
    channel: str = ""
    """The model channel that the error came from."""
    body: str = ""
    """Markdown, collapsed by default."""
    checkpoint: int | None = None
    """The checkpoint id of the undo that it reports."""
    kind: Literal["notice"] = "notice"


Item = Annotated[
    UserMessage | Text | ToolCall | ApprovalCard | DialogCard | Receipt | Notice,
    Field(discriminator="kind"),
]

ITEM_LIST_ADAPTER: TypeAdapter[list[Item]] = TypeAdapter(list[Item])

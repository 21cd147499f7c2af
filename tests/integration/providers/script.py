"""The scripted steps of a stand-in, independent of the protocol."""

from dataclasses import dataclass
from enum import Enum, auto


@dataclass(frozen=True)
class Usage:
    """Token counts. The three input counts are disjoint, and `output` includes `reasoning`."""

    input: int = 0
    cache_write: int = 0
    cache_read: int = 0
    output: int = 0
    reasoning: int = 0
    billed_cost: float | None = None
    """In dollars. Only OpenRouter reports it."""

    @property
    def total_input(self):
        return self.input + self.cache_write + self.cache_read


@dataclass(frozen=True)
class ToolCall:
    id: str
    """Nine letters and digits, to which a protocol adds its prefix."""
    name: str
    arguments: dict


class Delivery(Enum):
    COMPLETE = auto()
    GZIP = auto()
    CLOSED_BEFORE_HEADERS = auto()
    CLOSED_IN_STREAM = auto()


@dataclass(frozen=True)
class Reply:
    thinking: str
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    usage: Usage = Usage()
    delivery: Delivery = Delivery.COMPLETE
    expires_thread: bool = False
    """Anthropic discards the thread before the next request can continue it."""


@dataclass(frozen=True)
class ErrorReply:
    status: int
    body: dict

"""Result rows, their targets and benchmark groups."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from playwright.sync_api import Browser

from benchmarks.application import Application


@dataclass(frozen=True)
class Ratio:
    """An upper bound on Pilothouse's value divided by the peer's."""

    maximum: float


@dataclass(frozen=True)
class Limit:
    """An upper bound on Pilothouse's value, in the row's unit."""

    maximum: float


@dataclass(frozen=True)
class Row:
    label: str
    unit: str
    target: Ratio | Limit | None = None


Samples = Iterator[tuple[Row, float]]


@dataclass(frozen=True)
class Group:
    """`collect_samples` takes an unstarted application, a browser and the run count."""

    collect_samples: Callable[[Application, Browser, int], Samples]
    has_peer: bool = True
    restarts: bool = False  # Start a new application for each run, if one affects the next.

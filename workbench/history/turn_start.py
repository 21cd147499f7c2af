"""Extends a transcript page back to the prompt of its first turn, for the browser.

The middle of a long turn is replaced by `OmittedSteps`, which keeps the page's size bounded.
"""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import batched, chain
from typing import Literal

from workbench.history.index import HistoryUnreadableError
from workbench.history.pagination import (
    PAGE_ENTRY_COUNT,
    TOOL_RESULT_ROLE,
    TranscriptPage,
    build_items,
    deduplicate_keys,
    list_entries_before,
)
from workbench.models import Entry, Session
from workbench.transcript.items import CallState, Item, ToolCall

TURN_START_ROLES = ("user", "bashExecution")
# A quote inside a JSON string is escaped, so these match only keys.
_CALL_PATTERN = re.compile(rb'"type": ?"toolCall"')
_ERROR_PATTERN = re.compile(rb'"isError": ?true')


@dataclass(frozen=True)
class OmittedSteps:
    """The entries between a turn's prompt and the entry `before`."""

    before: int
    call_count: int
    failed_count: int
    denied_count: int
    kind: Literal["omitted"] = "omitted"


@dataclass(frozen=True)
class ExtendedPage:
    items: list[Item | OmittedSteps]
    earlier: int | None


def extend_to_turn_start(session: Session, page: TranscriptPage) -> ExtendedPage:
    if page.earlier:
        with suppress(HistoryUnreadableError, OSError):  # `SessionState.problem` reports it.
            return _extend_page(session, page.items, page.earlier)
    return ExtendedPage([*page.items], page.earlier)


def _extend_page(session: Session, page_items: list[Item], first_seq: int) -> ExtendedPage:
    branch_entries = session.entries.filter(on_path=True).order_by("seq")
    prompt = branch_entries.filter(role__in=TURN_START_ROLES, seq__lte=first_seq).last()
    if not prompt or prompt.seq == first_seq:
        return ExtendedPage([*page_items], first_seq)
    # The page may begin after the turn's reply, so one more page is always included.
    rows = [row for row in list_entries_before(session, first_seq)[0] if row.seq > prompt.seq]
    end_seq = rows[0].seq if rows else first_seq
    omitted_rows = list(branch_entries.filter(seq__gt=prompt.seq, seq__lt=end_seq))
    has_earlier = branch_entries.filter(seq__lt=prompt.seq).exists()
    is_first_turn = not branch_entries.filter(
        seq__lt=prompt.seq, role__in=(*TURN_START_ROLES, "assistant", "compaction")
    ).exists()
    if is_first_turn:  # Only settings precede it, so "Show earlier" would load nothing.
        prompt_rows, has_earlier = list(branch_entries.filter(seq__lte=prompt.seq)), False
    else:
        prompt_rows = [prompt]
    head = build_items(session, prompt_rows, is_first_page=not has_earlier)
    tail = build_items(session, rows, is_first_page=False)
    # The page's keys stay as they are, because live events refer to them.
    added = deduplicate_keys([*page_items, *head, *tail])[len(page_items) :]
    omitted = [_count_steps(session, omitted_rows, end_seq)] if omitted_rows else []
    return ExtendedPage(
        [*added[: len(head)], *omitted, *added[len(head) :], *page_items],
        prompt.seq if has_earlier else None,
    )


def _count_steps(session: Session, rows: list[Entry], before: int) -> OmittedSteps:
    """Parses only the steps that may have a failed or missing result. The others are scanned."""
    states: Counter[CallState] = Counter()
    irregular_steps = []
    with session.history_file.open("rb") as file:
        for step in _group_steps(rows):
            lines = []
            for row in step:
                file.seek(row.offset)
                lines.append(file.read(row.length))
            call_count = len(_CALL_PATTERN.findall(lines[0]))
            result_count = sum(row.role == TOOL_RESULT_ROLE for row in step)
            if call_count != result_count or any(map(_ERROR_PATTERN.search, lines[1:])):
                irregular_steps.append(step)
            else:
                states[CallState.DONE] += call_count
    for steps in batched(irregular_steps, PAGE_ENTRY_COUNT, strict=False):
        items = build_items(session, list(chain.from_iterable(steps)), is_first_page=False)
        states.update(item.state for item in items if isinstance(item, ToolCall) and item.seq)
    return OmittedSteps(before, states.total(), states[CallState.FAILED], states[CallState.DENIED])


def _group_steps(rows: list[Entry]) -> Iterator[list[Entry]]:
    """Yield each assistant message with the entries that follow it."""
    step: list[Entry] = []
    for row in rows:
        if row.role == "assistant" and step:
            yield step
            step = []
        step.append(row)
    yield step

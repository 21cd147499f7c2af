"""Builds transcript pages from Pi's entries and the panel's runs and approvals."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice, takewhile

from django.db.models import Q
from django.utils.translation import gettext

from runtime_manager.common.records import (
    Json,
    get_content_blocks,
    get_content_text,
    get_object_field,
    get_string_field,
)
from workbench.history.index import read_entries
from workbench.models import Approval, Entry, Prompt, Run, Session
from workbench.models.changes import get_undo_states
from workbench.transcript.items import (
    ITEM_LIST_ADAPTER,
    Branches,
    CallState,
    Item,
    Notice,
    Receipt,
    Tone,
    ToolCall,
    UserMessage,
)
from workbench.transcript.pi_messages import (
    MAX_TARGET_LENGTH,
    UNDO_MESSAGE_TYPE,
    USER_COMMAND_TOOL,
    build_message_items,
    build_stop_reason_notice,
    get_message_key,
    is_interrupted,
)

# Two or three screens.
PAGE_ENTRY_COUNT = 40
TOOL_RESULT_ROLE = "toolResult"


@dataclass(frozen=True)
class TranscriptPage:
    items: list[Item]
    earlier: int | None
    """The seq of the page's first entry, if earlier entries exist."""
    later: int | None = None
    """The seq of the page's last entry, if later entries exist."""
    requested_key: str = ""
    """The key of the requested item."""
    off_branch_seq: int | None = None
    """The seq of the requested entry, if it is not on the active branch."""


def read_page(session: Session, before: int | None = None) -> TranscriptPage:
    rows, has_earlier = list_entries_before(session, before)
    return TranscriptPage(
        build_items(session, rows, is_first_page=not has_earlier),
        rows[0].seq if has_earlier else None,
    )


def list_entries_before(session: Session, before: int | None) -> tuple[list[Entry], bool]:
    """Return one page of entries, oldest first, and whether earlier entries exist."""
    branch_entries = session.entries.filter(on_path=True).order_by("-seq")
    rows = list(
        (branch_entries if before is None else branch_entries.filter(seq__lt=before))[
            : PAGE_ENTRY_COUNT + 1
        ]
    )
    has_earlier, rows = len(rows) > PAGE_ENTRY_COUNT, rows[:PAGE_ENTRY_COUNT]
    # A result belongs on the page of its call.
    if has_earlier and rows[-1].role == TOOL_RESULT_ROLE:
        older_entries = branch_entries.filter(seq__lt=rows[-1].seq)
        call = older_entries.exclude(role=TOOL_RESULT_ROLE).first()
        rows += older_entries.filter(seq__gte=call.seq if call else 0)
    return rows[::-1], has_earlier


def read_page_after(session: Session, after: int) -> TranscriptPage:
    branch_entries = session.entries.filter(on_path=True).order_by("seq")
    boundary_seq = (
        branch_entries.filter(seq__gt=after)[PAGE_ENTRY_COUNT - 1 :]
        .values_list("seq", flat=True)
        .first()
    )
    # A result belongs on the page of its call.
    next_entry = (
        branch_entries.filter(seq__gt=boundary_seq).exclude(role=TOOL_RESULT_ROLE).first()
        if boundary_seq
        else None
    )
    rows = list(
        branch_entries.filter(seq__gt=after, seq__lt=next_entry.seq if next_entry else 2**31)
    )
    return TranscriptPage(
        build_items(session, rows, is_first_page=False), None, rows[-1].seq if next_entry else None
    )


def read_page_around(session: Session, seq: int) -> TranscriptPage:
    """The page that contains the entry `seq`."""
    preceding_entries = session.entries.filter(seq__lte=seq).order_by("-seq")
    if not (entry := preceding_entries.exclude(role=TOOL_RESULT_ROLE).first()):
        return read_page(session)
    requested_key = _find_hit_key(session, entry, seq)
    if not entry.on_path:
        turn = entry.seq if entry.role == "user" else entry.turn
        nearby_entries = session.entries.filter(
            seq__range=(seq - PAGE_ENTRY_COUNT, seq + PAGE_ENTRY_COUNT)
        )
        rows = list(
            nearby_entries.filter(Q(seq=turn) | Q(turn=turn) & ~Q(role="user")).order_by("seq")
        )
        return TranscriptPage(
            build_items(session, rows, is_first_page=False), None, None, requested_key, entry.seq
        )
    previous_page = read_page(session, entry.seq)
    next_page = read_page_after(session, entry.seq - 1)
    items = deduplicate_keys(previous_page.items + next_page.items)
    return TranscriptPage(items, previous_page.earlier, next_page.later, requested_key)


def _find_hit_key(session: Session, entry: Entry, seq: int) -> str:
    """Thinking is not searched, and a result is shown in its call. Results come in call order."""
    items = build_items(session, [entry], is_first_page=False)
    calls = [item for item in items if isinstance(item, ToolCall)] if seq > entry.seq else []
    searchable_items = [item for item in items if not getattr(item, "thinking", False)]
    return "".join(
        item.key for item in (calls[seq - entry.seq - 1 :] or searchable_items or items)[:1]
    )


def find_item(session: Session, key: str, near_seq: int) -> Item | None:
    return next(
        (item for item in read_page_around(session, near_seq).items if item.key == key), None
    )


def _find_branches(session: Session, rows: list[Entry]) -> dict[int, Branches]:
    groups: dict[int, list[int]] = defaultdict(list)
    if turns := [row.turn for row in rows if row.role == "user"]:
        for turn, seq in session.entries.filter(role="user", turn__in=turns).values_list(
            "turn", "seq"
        ):
            groups[turn].append(seq)
    branches_by_seq = {}
    for group in (sorted(group) for group in groups.values() if len(group) > 1):
        padded_group = [None, *group, None]
        for position, seq in enumerate(group, 1):
            branches_by_seq[seq] = Branches(
                position, len(group), padded_group[position - 1], padded_group[position + 1]
            )
    return branches_by_seq


def build_items(session: Session, rows: list[Entry], is_first_page: bool) -> list[Item]:
    seqs = [row.seq for row in rows] + [0] * is_first_page
    runs: dict[int | None, list[Run]] = defaultdict(list)
    for run in session.runs.filter(last_seq__in=seqs).order_by("id"):
        runs[run.last_seq].append(run)

    items: list[Item] = [item for run in runs[0] for item in _build_run_items(run)]
    records = read_entries(session, rows)
    for index, (row, record) in enumerate(records):
        # A run that did not finish has its own notice, which replaces the stop reason.
        has_run_notice = any(run.state != Run.State.FINISHED for run in runs[row.seq][:1])
        entry_items = list(_build_entry_items(row, record, get_tool_results(records, index)))
        # Pi removes a failed attempt from the context before it retries or compacts.
        was_retried = any(
            next_record.get("targetId") == row.uid
            for _, next_record in records[index + 1 : index + 2]
        )
        message = get_object_field(record, "message")
        items += entry_items
        if not has_run_notice and (entry_items or not was_retried):
            items += filter(
                None, [build_stop_reason_notice(get_message_key(message, row.seq), message)]
            )
        for run in runs[row.seq]:
            items += _build_run_items(run)
    if branches := _find_branches(session, rows):
        items = [
            replace(item, branches=branches.get(item.seq))
            if isinstance(item, UserMessage)
            else item
            for item in items
        ]
    return _apply_undo_states(session, _apply_approvals(session, deduplicate_keys(items)))


def _apply_undo_states(session: Session, items: list[Item]) -> list[Item]:
    if not any(isinstance(item, Receipt) and item.can_undo for item in items):
        return items
    states = get_undo_states(session.pk)
    return [
        replace(item, undo_state=states[item.checkpoint])
        if isinstance(item, Receipt) and item.checkpoint in states
        else item
        for item in items
    ]


def get_tool_results(records: list[tuple[Entry, Json]], index: int) -> list[Json]:
    """The results of the tool calls in `records[index]`."""
    results = []
    for row, record in records[index + 1 :]:
        if row.role in ("assistant", "user"):
            break
        if row.role == TOOL_RESULT_ROLE:
            results.append(get_object_field(record, "message"))
    return results


def find_result(message: Json, key: str, results: list[Json]) -> Json | None:
    """The result of the call with this key. Calls that share an id have their results in order."""
    block = get_call_block(message, key)
    earlier_blocks = takewhile(
        lambda candidate: candidate is not block, get_content_blocks(message.get("content"))
    )
    occurrence = sum(candidate.get("id") == block.get("id") for candidate in earlier_blocks)
    matching_results = (
        candidate
        for candidate in results
        if get_string_field(candidate, "toolCallId") == get_string_field(block, "id")
    )
    return next(islice(matching_results, occurrence, None), None)


def _build_entry_items(row: Entry, record: Json, results: list[Json]) -> Iterator[Item]:
    message, key = get_object_field(record, "message"), f"e{row.seq}"
    if row.role == "compaction":
        yield Notice(key, gettext("Context compacted"), body=get_string_field(record, "summary"))
    elif row.role == "branch_summary":
        yield Notice(
            key, gettext("Summary of another branch"), body=get_string_field(record, "summary")
        )
    elif record.get("customType") == UNDO_MESSAGE_TYPE:
        checkpoint_id = get_object_field(record, "details").get("checkpoint")
        # The first line is an instruction for the model.
        _, *lines = get_content_text(record.get("content")).split("\n")
        files = "".join(f"\n{line.removeprefix('- ')}" for line in lines)
        yield Notice(
            key,
            gettext("Undone"),
            files,
            checkpoint=checkpoint_id if isinstance(checkpoint_id, int) else None,
        )
    elif row.role == "custom_message" and record.get("display"):
        yield Notice(
            key, get_string_field(record, "customType"), get_content_text(record.get("content"))
        )
    key = get_message_key(message, row.seq)
    for item in build_message_items(key, message):
        if isinstance(item, UserMessage | ToolCall):
            item = replace(item, seq=row.seq)
        if isinstance(item, ToolCall) and row.role == "assistant":
            result = find_result(message, item.key, results)
            item = _apply_result(item, result, is_interrupted(message))
        yield item


def get_call_block(message: Json, key: str) -> Json:
    """The content block that `key` refers to, or an empty dict."""
    blocks = dict(enumerate(get_content_blocks(message.get("content"))))
    index = key.rstrip("_").rpartition("-")[2]
    return blocks.get(int(index), {}) if index.isdecimal() and len(index) < 9 else {}


def _apply_result(call: ToolCall, result: Json | None, was_interrupted: bool) -> ToolCall:
    if result is None:
        return replace(call, state=CallState.NOT_RUN if was_interrupted else CallState.UNKNOWN)
    duration_ms = result.get("durationMs")
    return replace(
        call,
        state=CallState.FAILED if result.get("isError") else CallState.DONE,
        seconds=duration_ms / 1000
        if isinstance(duration_ms, int | float) and 0 <= duration_ms < 1e10
        else None,
    )


def _apply_approvals(session: Session, items: list[Item]) -> list[Item]:
    keys = [item.key for item in items if isinstance(item, ToolCall)]
    approvals = session.approvals.filter(call_key__in=keys).only(
        "session", "call_key", "state", "outcome", "seconds"
    )
    latest_approvals = (
        {approval.call_key: approval for approval in approvals.order_by("id")} if keys else {}
    )
    return [
        _apply_approval(item, latest_approvals[item.key])
        if isinstance(item, ToolCall) and item.key in latest_approvals
        else item
        for item in items
    ]


def _apply_approval(call: ToolCall, approval: Approval) -> ToolCall:
    """Correct Pi's result, which reports denials and stops as errors and includes wait time."""
    if approval.state == Approval.State.DENIED:
        return replace(call, state=CallState.DENIED, seconds=None)
    if approval.state != Approval.State.ALLOWED:
        return replace(call, state=CallState.NOT_RUN, seconds=None)
    if approval.outcome == Approval.Outcome.STOPPED:
        call = replace(call, state=CallState.STOPPED)
    return call if approval.seconds is None else replace(call, seconds=approval.seconds)


def deduplicate_keys(items: list[Item]) -> list[Item]:
    """Keys derive from timestamps, which can repeat in an imported history."""
    items_by_key: dict[str, Item] = {}
    for item in items:
        while item.key in items_by_key:
            item = replace(item, key=item.key + "_")
        items_by_key[item.key] = item
    return list(items_by_key.values())


def build_prompt_item(prompt: Prompt) -> Item:
    """The item for a prompt that is not in the history file."""
    key = f"p{prompt.run_id}"
    if prompt.kind == Prompt.Kind.COMMAND:
        return ToolCall(key, USER_COMMAND_TOOL, prompt.text[:MAX_TARGET_LENGTH], CallState.UNKNOWN)
    return UserMessage(
        key, f"/compact {prompt.text}" if prompt.kind == Prompt.Kind.COMPACT else prompt.text
    )


def _build_run_items(run: Run) -> Iterator[Item]:
    yield from ITEM_LIST_ADAPTER.validate_python(run.unsaved)
    key = f"r{run.pk}"
    match run.state:
        case Run.State.STOPPED:
            yield Notice(key, gettext("Stopped"), run.error)
        case Run.State.INTERRUPTED:
            yield Notice(key, gettext("Interrupted"), run.error, Tone.WARNING)
        case Run.State.FAILED:
            yield Notice(key, gettext("Failed"), run.error, Tone.ERROR, run.channel)

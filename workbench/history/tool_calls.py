"""Loads the arguments, diff and output of one tool call, for its expanded card."""

import json
from dataclasses import dataclass

from runtime_manager.common.records import (
    Json,
    get_content_text,
    get_object_field,
    get_string_field,
)
from workbench.history.index import read_entries
from workbench.history.pagination import find_result, get_call_block, get_tool_results
from workbench.models import Approval, Session

MAX_ENTRIES_PER_CALL = 500


@dataclass(frozen=True)
class CallDetail:
    arguments: str
    diff: str
    output: str
    approval: Approval | None
    path: str = ""


def format_arguments(block: Json) -> str:
    arguments = get_object_field(block, "arguments")
    return get_string_field(arguments, "command") or json.dumps(
        arguments, indent=2, ensure_ascii=False
    )


def read_call_detail(session: Session, seq: int, key: str) -> CallDetail | None:
    rows = session.entries.filter(seq__gte=seq).order_by("seq")
    next_message = rows.filter(seq__gt=seq, role__in=["assistant", "user"]).first()
    call_entries = rows.filter(seq__lt=next_message.seq) if next_message else rows
    records = read_entries(session, call_entries[:MAX_ENTRIES_PER_CALL])
    message = get_object_field(records[0][1], "message") if records else {}
    if message.get("role") == "bashExecution":
        return CallDetail(
            get_string_field(message, "command"), "", get_string_field(message, "output"), None
        )
    block = get_call_block(message, key)
    if block.get("type") != "toolCall":
        return None
    result = find_result(message, key, get_tool_results(records, 0)) or {}
    approval = session.approvals.filter(call_key=key).order_by("id").last()
    diff = approval.detail if approval and approval.kind == Approval.Kind.WRITE else ""
    arguments = (
        ""
        if diff or set(get_object_field(block, "arguments")) <= {"path"}
        else format_arguments(block)
    )
    output = (
        approval.output if approval and approval.output else get_content_text(result.get("content"))
    )
    return CallDetail(
        arguments,
        diff,
        output,
        approval,
        get_string_field(get_object_field(block, "arguments"), "path"),
    )

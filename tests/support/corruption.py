"""Valid records of every type that Pi writes, and seeded corruption of them."""

import copy
import json

from runtime_manager.common.records import MAX_JSON_DEPTH

TIMESTAMP = "2026-01-02T03:04:05.000Z"
USAGE = {"input": 9, "output": 1, "cacheRead": 0, "cacheWrite": 0, "cost": {"total": 0.25}}
EDIT_CALL = {
    "type": "toolCall",
    "id": "c1",
    "name": "edit",
    "arguments": {"path": "a", "edits": [1]},
}
COMMAND_CALL = {"type": "toolCall", "id": "c2", "name": "crm", "arguments": {"args": ["list"]}}
TEXT = {"type": "text", "text": "Some **words**"}
IMAGE = {"type": "image", "data": "AAAA", "mimeType": "image/png"}
REPLY = {"role": "assistant", "provider": "p", "model": "m", "usage": USAGE, "stopReason": "stop"}
MESSAGES = [
    {"role": "user", "content": [TEXT, IMAGE]},
    REPLY | {"content": [{"type": "thinking", "thinking": "Hm"}, TEXT, EDIT_CALL, COMMAND_CALL]},
    {"role": "toolResult", "toolCallId": "c1", "content": [TEXT], "durationMs": 5},
    {"role": "bashExecution", "command": "ls", "output": "a", "exitCode": 0},
    {"role": "custom", "customType": "note", "display": True, "content": "A note"},
    {"role": "user", "content": '<file name="a.txt">\nbody\n</file>'},
    REPLY | {"content": [TEXT], "stopReason": "error", "errorMessage": "terminated"},
]
MESSAGES = [message | {"timestamp": 1000 + index} for index, message in enumerate(MESSAGES)]
ENTRIES = [
    *({"type": "message", "message": message} for message in MESSAGES),
    {"type": "compaction", "summary": "The gist", "firstKeptEntryIndex": 1, "usage": USAGE},
    {"type": "branch_summary", "summary": "Elsewhere"},
    {"type": "session_info", "name": "A name"},
    {"type": "custom_message", "customType": "pilothouse-undo", "details": {"checkpoint": 1}},
]
NESTING_PLACEHOLDER = "deeply nested"
EDGE_CASE_VALUES = [
    *(None, True, -1, 0, 2**63, -(10**400), 1e308, float("nan"), float("inf")),
    *("", " ", "\0", "\ud83d", "\u2028\r", "../a/b?", "x" * 5000, "<script>", "```", "漢字"),
    *("user", "assistant", "toolResult", "bashExecution", "session", "message", "toolCall", "text"),
    *("e1", "e3", "line-3", "0001-01-01T00:00:00+23:00", "9999-12-31T23:59:59-23:00"),
    *(
        [],
        {},
        [None],
        [[]],
        [{}],
        {"type": []},
        [EDIT_CALL, EDIT_CALL],
        NESTING_PLACEHOLDER,
        NESTING_PLACEHOLDER,
    ),
]


def build_history_records():
    header = {"type": "session", "version": 3, "id": "h", "timestamp": TIMESTAMP, "cwd": "/gone"}
    entries = [
        {
            "type": "",
            "id": f"e{index}",
            "parentId": f"e{index - 1}" if index else None,
            "timestamp": TIMESTAMP,
        }
        | entry
        for index, entry in enumerate(ENTRIES)
    ]
    return [header, *entries]


def build_stream_records():
    updates = [
        {"type": "thinking_delta", "contentIndex": 0, "delta": "Hm"},
        {"type": "thinking_end", "contentIndex": 0, "content": "Hm"},
        {"type": "text_delta", "contentIndex": 1, "delta": "Some **wo"},
        {"type": "text_delta", "contentIndex": 1, "delta": "rds**"},
        {"type": "text_end", "contentIndex": 1, "content": TEXT["text"]},
        {"type": "toolcall_start", "contentIndex": 2, "toolName": "edit"},
        {"type": "toolcall_end", "contentIndex": 2, "toolCall": EDIT_CALL},
    ]
    records = []
    for message in MESSAGES:
        records.append({"type": "message_start", "message": message})
        if message["role"] == "assistant":
            records += [
                {"type": "message_update", "assistantMessageEvent": update} for update in updates
            ]
        records.append({"type": "message_end", "message": message})
        records += [
            {"type": f"tool_execution_{phase}", "toolCallId": "c1"} for phase in ("start", "end")
        ]
    return records


def _iterate_fields(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _iterate_fields(value[key])


def _corrupt_field(record, rng):
    record = json.loads(json.dumps(record))
    container, key = rng.choice(list(_iterate_fields(record)))
    if rng.random() < 0.15:
        del container[key]
    else:
        container[key] = copy.deepcopy(rng.choice(EDGE_CASE_VALUES))
    depth = rng.choice([90, *range(MAX_JSON_DEPTH - 10, MAX_JSON_DEPTH + 2), 50_000])
    return (
        json.dumps(record).replace(f'"{NESTING_PLACEHOLDER}"', "[" * depth + "]" * depth).encode()
        + b"\n"
    )


def _corrupt_bytes(line, rng):
    offset = rng.randrange(len(line))
    noise = rng.randbytes(rng.randint(1, 20))
    return rng.choice(
        [b"", line * 2, line[:-1], line[:offset], line[:offset] + noise + line[offset:]]
    )


def corrupt_records(records, rng):
    """Return `records` as JSON Lines, with about half of them corrupted."""
    lines = []
    for record in records:
        should_corrupt = rng.random() < 0.5
        line = (
            _corrupt_field(record, rng) if should_corrupt else json.dumps(record).encode() + b"\n"
        )
        lines.append(_corrupt_bytes(line, rng) if rng.random() < 0.1 else line)
    if rng.random() < 0.1:
        rng.shuffle(lines)
    return b"".join(lines)

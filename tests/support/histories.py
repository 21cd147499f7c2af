"""Builds and imports Pi history files."""

import json
import re
import secrets
from datetime import UTC, datetime, timedelta

from tests.support.tab import extract_visible_text

START_TIME = datetime.now(UTC) - timedelta(hours=1)
USAGE = {"input": 90, "output": 10, "cacheRead": 0, "cacheWrite": 0, "cost": {"total": 0.25}}


def build_message_entry(role, text, **fields):
    message = {"role": role, "content": [{"type": "text", "text": text}]}
    if role == "assistant":
        message |= {"provider": "old", "model": "one", "usage": USAGE, "stopReason": "stop"}
    return {"type": "message", "message": message | fields}


def build_conversation(*texts):
    return [
        build_message_entry(("user", "assistant")[index % 2], text)
        for index, text in enumerate(texts)
    ]


def build_history(entries, version=3, cwd="/gone/project"):
    """Return the lines of a history file in format `version`."""
    header = {"type": "session", "id": secrets.token_hex(8), "cwd": cwd}
    records = [header | ({"version": version} if version > 1 else {})]
    for index, entry in enumerate(entries, 1):
        base_fields = {"type": entry["type"]}
        base_fields["timestamp"] = f"{START_TIME + timedelta(seconds=index):%Y-%m-%dT%H:%M:%S}.000Z"
        if version > 1:
            base_fields |= {"id": f"e{index}", "parentId": f"e{index - 1}" if index > 1 else None}
        records.append(base_fields | entry)
    return [json.dumps(record, ensure_ascii=False) + "\n" for record in records]


def upload_histories(panel, *files):
    contents = [file if isinstance(file, bytes) else "".join(file).encode() for file in files]
    parts = [("files", ("h.jsonl", content)) for content in contents]
    return panel.http.post("/history/import/", files=parts, headers={"X-CSRFToken": panel.csrf})


def import_history(panel, file):
    """Return a tab for the imported session, and the import's result message."""
    page = upload_histories(panel, file)
    tab = panel.open_tab(re.fullmatch(r"/sessions/(.+)/", page.url.path)[1])
    return tab, extract_visible_text(re.search(r"h\.jsonl: [^<]*", page.text)[0])


def build_long_run(prompt, step_count, failed_indexes=(), reply="All done.", output="ok"):
    """Return the entries of a run with `step_count` commands. An empty `reply` adds no reply."""
    entries = [build_message_entry("user", prompt)]
    for index in range(step_count):
        arguments = {"command": f"step {index}"}
        call = {"type": "toolCall", "id": f"c{index}", "name": "bash", "arguments": arguments}
        entries += [
            build_message_entry("assistant", "", content=[call], stopReason="toolUse"),
            build_message_entry(
                "toolResult", output, toolCallId=f"c{index}", isError=index in failed_indexes
            ),
        ]
    return [*entries, build_message_entry("assistant", reply)] if reply else entries

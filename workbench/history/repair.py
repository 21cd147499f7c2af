"""Converts a Pi history of any version, possibly corrupt, to entries of the current version."""

import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO

from django.utils.translation import gettext

from runtime_manager.common.exceptions import InvalidInputError
from runtime_manager.common.records import (
    Json,
    encode_record,
    get_content_blocks,
    get_object_field,
    get_string_field,
    parse_record,
)

MAX_LINE_LENGTH = 128 * 2**20
MAX_ENTRIES_PER_LINE = 1000
MAX_PARSE_FAILURES = 20
KNOWN_TYPES = {"message", "model_change", "thinking_level_change", "usage", "compaction", "label"}
KNOWN_TYPES |= {"context_edit", "branch_summary", "custom", "custom_message", "session_info"}
_ENTRY_START = re.compile(
    r'\{\s*"type"\s*:\s*"(?!text"|thinking"|toolCall"|image"|object"|string")'
)
_USAGE_FIELDS = ("input", "output", "cacheRead", "cacheWrite")
_ZERO_COST = dict.fromkeys([*_USAGE_FIELDS, "total"], 0)


def _split_line(line: str) -> Iterator[Json | str]:
    """Yield the entries on `line`, and the fragments of truncated entries between them."""
    if (record := parse_record(line.encode())) is not None:
        yield record if get_string_field(record, "type") else line
        return
    decoder, consumed, position, failure_count = json.JSONDecoder(), 0, 0, 0
    for _ in range(MAX_ENTRIES_PER_LINE):
        if failure_count > MAX_PARSE_FAILURES or not (start := _ENTRY_START.search(line, position)):
            break
        try:
            candidate, end = decoder.raw_decode(line, start.start())
        except ValueError, RecursionError:
            candidate, end, failure_count = {}, start.end(), failure_count + 1
        is_entry = get_string_field(candidate, "type") and (
            "timestamp" in candidate or "parentId" in candidate
        )
        if is_entry and (entry := parse_record(line[start.start() : end].encode())):
            yield from filter(None, [line[consumed : start.start()].strip()])
            yield entry
            consumed = end
        position = end
    yield from filter(None, [line[consumed:].strip()])


@dataclass
class HistoryRepair:
    header: Json = field(default_factory=dict)
    message_count: int = 0
    unreadable_line_count: int = 0
    repaired_count: int = 0
    unknown_types: Counter[str] = field(default_factory=Counter)
    _ids: list[str] = field(default_factory=list)
    _known_ids: set[str] = field(default_factory=set)

    def repair_lines(self, file: IO[bytes]) -> Iterator[bytes]:
        """Yield every line except the header.

        The output is deterministic, and appending to `file` only appends to the output.
        """
        encoding = json.detect_encoding(file.read(4))
        file.seek(0)
        text = io.TextIOWrapper(file, encoding, errors="replace")
        while line := text.readline(MAX_LINE_LENGTH):
            if len(line) == MAX_LINE_LENGTH:
                raise InvalidInputError(
                    "history_line_too_long",
                    "It has a line of over {max_mb} MB, so it is no history.",
                    max_mb=MAX_LINE_LENGTH >> 20,
                )
            for segment in _split_line(line.strip()) if line.strip() else ():
                if isinstance(segment, str):
                    self.unreadable_line_count += 1
                    yield f"unreadable: {segment.removeprefix('unreadable: ')}\n".encode()
                elif segment["type"] != "session":
                    yield encode_record(self._repair_entry(segment))
                elif not self.header:
                    self.header = segment
        text.detach()

    def list_notes(self) -> list[str]:
        unknown_label = gettext("entries of unknown types, kept and not shown ({types})").format(
            types=", ".join(list(self.unknown_types)[:5])
        )
        counts = {
            gettext("unreadable lines, left out"): self.unreadable_line_count,
            gettext("entries with missing fields, filled in"): self.repaired_count,
            unknown_label: self.unknown_types.total(),
        }
        return [f"{label}: {count}" for label, count in counts.items() if count]

    def _repair_entry(self, entry: Json) -> Json:
        previous_id, parent = self._ids[-1] if self._ids else None, entry.get("parentId", "")
        if not 0 < len(get_string_field(entry, "id")) <= 100 or entry["id"] in self._known_ids:
            entry["id"] = f"line-{len(self._ids) + 1}"
        if parent is not None and get_string_field(entry, "parentId") not in self._known_ids:
            # Version 1 has no parent ids, and a truncated line breaks the chain.
            entry["parentId"] = previous_id
        self._ids.append(entry["id"])
        self._known_ids.add(entry["id"])
        if isinstance(first_kept_index := entry.pop("firstKeptEntryIndex", None), int):
            entry["firstKeptEntryId"] = self._ids[min(max(first_kept_index, 1), len(self._ids)) - 1]
        if entry["type"] == "message":
            self._fill_required_fields(entry)
        elif entry["type"] not in KNOWN_TYPES:
            self.unknown_types[entry["type"][:40]] += 1
        return entry

    def _fill_required_fields(self, entry: Json) -> None:
        """Add defaults for the message fields that Pi requires."""
        message = get_object_field(entry, "message")
        if message.get("role") == "hookMessage":
            message["role"] = "custom"
        original = dict(message)
        role = get_string_field(message, "role")
        content = message.get("content")
        if not role:
            entry |= {"type": "custom", "customType": "pilothouse-unreadable"}
            self.repaired_count += 1
            return
        if role in ("assistant", "toolResult") or (role == "user" and not isinstance(content, str)):
            message["content"] = [
                block for block in get_content_blocks(content) if _is_complete_block(block)
            ]
        if role == "assistant":
            usage = get_object_field(message, "usage")
            cost = get_object_field(usage, "cost") or _ZERO_COST
            missing_usage = {
                name: 0 for name in _USAGE_FIELDS if not isinstance(usage.get(name), int | float)
            }
            message["usage"] = usage | missing_usage | {"cost": cost}
            message.setdefault("stopReason", "stop")
        self.message_count += 1
        self.repaired_count += message != original


def _is_complete_block(block: Json) -> bool:
    required_fields = {"text": "text", "thinking": "thinking", "toolCall": "id", "image": "data"}
    return isinstance(block.get(required_fields.get(get_string_field(block, "type"), "type")), str)

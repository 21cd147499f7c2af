"""Parsing and encoding of Pi's JSON Lines, for RPC and history files."""

import json
import re
from typing import Any

Json = dict[str, Any]

# Python's JSON decoder accepts deeper nesting than its encoder can serialize.
MAX_JSON_DEPTH = 900
THINK_START, THINK_END = "<think>", "</think>"
_ESCAPED_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
# Python would serialize NaN and Infinity again, and Pi cannot parse a line that contains them.
_DECODER = json.JSONDecoder(parse_constant=lambda _: None)


def parse_record(line: bytes) -> Json | None:
    """Return the JSON object in `line`, or None for any other content."""
    try:
        record = _DECODER.decode(line.decode("utf-8-sig", "replace"))
        if _ESCAPED_SURROGATE.search(line):
            # JavaScript strings can contain lone surrogates, which UTF-8 cannot encode.
            record = json.loads(json.dumps(record, ensure_ascii=False).encode("utf-8", "replace"))
    except ValueError, RecursionError:
        return None
    is_too_deep = len(line) > 2 * MAX_JSON_DEPTH and _is_too_deep(record)
    return record if isinstance(record, dict) and not is_too_deep else None


def _is_too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MAX_JSON_DEPTH):
        containers = (node for node in level if isinstance(node, dict | list))
        level = [
            child
            for node in containers
            for child in (node.values() if isinstance(node, dict) else node)
        ]
        if not level:
            return False
    return True


def encode_record(record: Json) -> bytes:
    return json.dumps(record, separators=(",", ":"), ensure_ascii=False).encode() + b"\n"


def get_content_text(content: object) -> str:
    """The text of a message's `content`, which is a string or a list of blocks."""
    if isinstance(content, str):
        return content
    texts = (
        block.get("text") for block in get_content_blocks(content) if block.get("type") == "text"
    )
    return "\n".join(text for text in texts if isinstance(text, str))


def split_think_tags(text: str) -> tuple[str, str]:
    """Split `text` into (reasoning, reply), for a model that emits both as text.

    Only a leading block is reasoning. Some chat templates supply its opening tag themselves.
    """
    if (stripped := text.lstrip()).startswith(THINK_START):
        reasoning, _, reply = stripped.removeprefix(THINK_START).partition(THINK_END)
    else:
        reasoning, separator, reply = text.partition(f"\n{THINK_END}\n")
        if not separator or THINK_START in reasoning or reasoning.count("```") % 2:
            return "", text
    return reasoning.strip(), reply.lstrip()


def get_content_blocks(content: object) -> list[Json]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    if not isinstance(content, list):
        return []
    return [block if isinstance(block, dict) else {} for block in content]


def get_string_field(record: Json, name: str) -> str:
    value = record.get(name)
    return value if isinstance(value, str) else ""


def get_object_field(record: Json, name: str) -> Json:
    value = record.get(name)
    return value if isinstance(value, dict) else {}
